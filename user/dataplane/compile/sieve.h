/* SPDX-License-Identifier: MIT */
/* Matches packets in user space, with XDP's own code and tables. */
#pragma once

#include "dataplane/compile/fit.h"

/* One `match`, compiled. */
struct sieve;

/* @match must outlive the result, which the caller frees with free(). */
struct sieve *sieve_new(const struct match *match);

/* @interface is the filtered one that the packet came by. The lists are searched linearly. */
bool sieve_passes(const struct sieve *sieve, const struct packet_facts *packet,
		  const char *interface);

/* Returns the rules that match @packet, or would with the right interface and addresses. */
uint64_t rules_that_may_match(const struct hg_policy *policy, const struct packet_facts *packet);
