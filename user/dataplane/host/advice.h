/* SPDX-License-Identifier: MIT */
/* What an operator should know about filtering on an interface, for `run`, `check` and `status`. */
#pragma once

#include "abi/policy.h"
#include "abi/reasons.h"
#include "abi/replies.h"
#include "dataplane/host/network.h"

struct advice {
	struct advice_line {
		struct error message;
		bool misses_traffic; /* some packets never meet the rules */
	} lines[4];
	size_t count;
};

/* These return whether XDP itself sends a frame, for that verdict or for any rule. */
bool verdict_sends_frames(enum hg_verdict verdict);
bool policy_sends_frames(const struct hg_policy *policy);

/* Returns what limits the frames that XDP sends back on @interface. */
struct hg_sender sender_for(const struct interfaces *all, const struct interface *interface,
			    bool generic);

/* As driver_sending_cpus(), but for a bond too. */
unsigned int interface_sending_cpus(const struct interfaces *all,
				    const struct interface *interface);

/*
 * Returns a number that changes whenever a driver may have lost @interface's native program. It is
 * always 0 with drivers that never do.
 */
uint16_t interface_program_losses(const struct interfaces *all, const struct interface *interface);

/* As driver_would_lose_frames(), but for a bond too. */
bool interface_would_lose_frames(const struct interfaces *all, const struct interface *interface);

/* Returns the warnings for filtering @interface, in @generic mode or native mode. */
struct advice advice_for(const struct interfaces *all, const struct interface *interface,
			 bool generic, bool sends_frames);

/*
 * Returns whether a setting of the interface, or of a member, rules out native XDP. If so, @cause
 * names it.
 */
bool advice_native_obstacle(const struct interfaces *all, const struct interface *interface,
			    struct error *cause);

/* As driver_first_attach(), but for the members of a bond or of an Azure NIC too. */
bool advice_first_attach(const struct interfaces *all, const struct interface *interface,
			 struct error *effects);

/* Explains in @err why a native attach failed with the errno @code, and returns -@code. */
int advice_native_refused(const struct interfaces *all, const struct interface *interface, int code,
			  struct error *err);
