/* SPDX-License-Identifier: MIT */
/*
 * The rules in force are a function of the file, the amendments, this host's addresses and the
 * time. Nothing else decides whether an amendment applies, so the order of events cannot matter.
 */
#pragma once

#include "control/rules/amendments.h"
#include "dataplane/host/network.h"

struct resolution {
	struct config *base;	  /* the file, with the added rules that are in force */
	struct config *config;	  /* that, with the settings that are in force */
	struct outcome *outcomes; /* one for each amendment, in their order */
	size_t count;
	struct error deny_fault; /* how `deny` would have cut this host off, or "" */
};

void cleanup_resolution(struct resolution *resolution);

/* It changes nothing, and reads no clock, disk or kernel. It fails only if memory is short. */
int resolve(const struct config *file, const struct amendments *all,
	    const struct neighbourhood *near, uint64_t now_unix_ns, struct resolution *out,
	    struct error *err);

/* Whether resolve() would look at this host's addresses. */
bool resolve_needs_neighbourhood(const struct config *file, const struct amendments *all);

/*
 * Resolves, and writes into @all what must outlast the occasion: each outcome, which amendments
 * have ended, and the value that a new setting replaces. While a revert is pending, @earlier is the
 * file that would return. An amendment then ends only if it would under both.
 */
int resolve_and_settle(const struct config *file, const struct config *earlier,
		       struct amendments *all, const struct neighbourhood *near,
		       uint64_t now_unix_ns, struct resolution *out, struct error *err);

/* Whether @amendment's fate is one that ends it, unless a revert could bring it back. */
bool fate_is_final(const struct amendment *amendment, enum fate fate);
