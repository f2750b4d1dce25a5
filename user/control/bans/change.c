// SPDX-License-Identifier: MIT
#include "control/bans/change.h"

#include <errno.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/units.h"

#define LOGGED_PREFIXES 8

const char *const ban_trust_kind_names[] = { [KIND_BAN] = "ban", [KIND_TRUST] = "trust" };
const char *const origin_names[] = { "local", "fleet", "auto" };

const char *ban_trust_change_owner(const struct ban_trust_change *change)
{
	return change->for_ns ? change->owner ?: "" : change->owner;
}

void ban_trust_outcome_keep(struct ban_trust_outcome *outcome, const struct prefix *prefix,
			    uint64_t left_ns)
{
	if (outcome->kept++)
		return;
	outcome->first_kept = *prefix;
	outcome->kept_left_ns = left_ns;
}

void ban_trust_change_log(const struct ban_trust_change *change)
{
	CLEANUP(free) char *line = NULL;
	size_t size;
	FILE *out = open_memstream(&line, &size);

	fprintf(out, "%s%s", change->for_ns ? "" : "un", ban_trust_kind_names[change->kind]);
	for (size_t i = 0; i < MIN(change->prefixes.count, LOGGED_PREFIXES); i++)
		fprintf(out, " %s", prefix_text(&change->prefixes.items[i]).s);
	if (change->prefixes.count > LOGGED_PREFIXES)
		fprintf(out, " and %zu more", change->prefixes.count - LOGGED_PREFIXES);
	if (change->for_ns)
		fprintf(out, " %s%s", change->for_ns == FOREVER_NS ? "" : "for ",
			duration_text(change->for_ns).s);
	if (change->owner && *change->owner)
		fprintf(out, ", owner %s", change->owner);
	fprintf(out, "%s, by %s", change->force ? ", forced" : "", change->caller);
	if (change->reason && *change->reason)
		fprintf(out, ": %s", change->reason);
	fclose(out);
	log_change("%s", line);
}

int ban_owner_check(const char *owner, struct error *err)
{
	size_t length = 0;

	while (owner[length] > ' ' && owner[length] <= '~')
		length++;
	if (length && length < BAN_OWNER_SIZE && !owner[length])
		return 0;
	return fail(
		err, EINVAL,
		"an owner's name must be 1 to %d ASCII letters, digits or punctuation marks, such as fail2ban-sshd",
		BAN_OWNER_SIZE - 1);
}

bool ban_owner_is_a_rule(const char *owner)
{
	return !strncmp(owner, AUTO_OWNER, strlen(AUTO_OWNER)) ||
	       !strncmp(owner, AUTO_RULE_OWNER, strlen(AUTO_RULE_OWNER));
}
