/* SPDX-License-Identifier: MIT */
/*
 * What automatic bans have beyond ban_trust.h: bans on one rule's traffic, the record of earlier
 * bans, and the prefixes that XDP must not ban.
 */
#pragma once

#include "config/prefix/prefixes.h"
#include "dataplane/maps/ban_trust.h"

/* Whether @rule's `per` counts exactly @prefix as one source. */
bool is_source_of_rule(const struct dataplane *dataplane, const struct hg_rule *rule,
		       const struct prefix *prefix);

/* Gets @rule's ban with `blocks: rule` on exactly @prefix. Returns false if none is in force. */
bool rule_ban_get(const struct dataplane *dataplane, const struct hg_rule *rule,
		  const struct prefix *prefix, struct hg_ban_trust_entry *out);

/* Adds such a ban that another host has made, until @expires_ns. Returns 0 or a negative errno. */
int rule_ban_add(struct dataplane *dataplane, const struct hg_rule *rule,
		 const struct prefix *prefix, uint64_t expires_ns);
void rule_ban_remove(struct dataplane *dataplane, const struct hg_rule *rule,
		     const struct prefix *prefix);

/* Writes @ban over the automatic ban of its kind and rule on exactly @prefix, if there is one. */
void auto_ban_replace(struct dataplane *dataplane, const struct prefix *prefix,
		      const struct hg_ban_trust_entry *ban);

/* Gets the earliest automatic ban in force on exactly @prefix, whatever it blocks. */
bool auto_ban_find(const struct dataplane *dataplane, const struct prefix *prefix,
		   struct hg_ban_trust_entry *out);

/*
 * Returns when that ban began. If none is in force, it is the earliest that `up_to` remembers, or
 * else UINT64_MAX.
 */
uint64_t auto_ban_began_ns(const struct dataplane *dataplane, const struct prefix *prefix);

/*
 * Ends every automatic ban on exactly @prefix, and makes the next one start from `for` again,
 * even if the last has ended. Returns whether one was in force, and then that ban in @out.
 */
bool auto_bans_lift(struct dataplane *dataplane, const struct prefix *prefix,
		    struct hg_ban_trust_entry *out);

/* Makes the sorted @prefixes the only guarded ones. Returns 0 or a negative errno. */
int auto_bans_guard(const struct dataplane *dataplane, const struct prefixes *prefixes);
bool auto_bans_is_guarded(const struct dataplane *dataplane, const struct prefix *prefix);
