// SPDX-License-Identifier: MIT
#include "fleet/entries/apply.h"

#include <sys/param.h>

#include "base/log.h"
#include "base/memory.h"
#include "fleet/entries/owners.h"

#define RETRY_AFTER_NS NS_PER_S

/*
 * Converts an entry's version, which is a time on Redis's clock, to CLOCK_MONOTONIC. That is exact
 * only to within a round trip. A new entry gets the latest possible time. One that is read again
 * gets the earliest, so that a repeated `unban` never lifts an automatic ban that came after it.
 */
static uint64_t issued_ns_of(const struct exchanger *exchanger, const struct entry *entry)
{
	const int64_t age_us = exchanger->last_answer.redis_us - entry->version;
	const uint64_t read_ns = entry->seen_before ? exchanger->last_answer.sent_ns :
						      exchanger->last_answer.received_ns;

	if (age_us < 0)
		return entry->seen_before ? 0 : read_ns;
	return read_ns - MIN(read_ns, (uint64_t)age_us * NS_PER_US);
}

static const char *cause_of(const struct exchanger *exchanger, const struct queued_name *item)
{
	return item->note ?: exchanger->unapplied_cause.text;
}

void exchanger_apply(struct exchanger *exchanger, struct entry *entries, size_t count)
{
	if (!count)
		return;
	for (size_t i = 0; i < count; i++)
		entries[i].issued_ns = issued_ns_of(exchanger, &entries[i]);
	exchanger->hooks.apply(exchanger->hooks.context, entries, count,
			       exchanger_mirror_ms(exchanger), &exchanger->unapplied_cause);
	for (size_t i = 0; i < count; i++)
		if (entries[i].failed)
			name_queue_add(&exchanger->unapplied, entries[i].name,
				       take_pointer(entries[i].own_cause));
		else
			name_queue_remove(&exchanger->unapplied, entries[i].name);
}

const char *exchanger_take_entries(struct exchanger *exchanger, struct entry *entries, size_t count)
{
	const bool stored = mirror_merge(exchanger->mirror, entries, &count);
	const size_t unapplied = exchanger->unapplied.count;
	const char *problem = NULL;
	char name[ENTRY_NAME_SIZE];

	for (size_t i = 0; i < count; i++) {
		struct entry *entry = &entries[i];

		entry->fresh = (entry->fresh || exchanger->caught_up_once) && !entry->seen_before;
		/*
		 * An entry that never came into force here is still new, though the mirror has it.
		 */
		if (name_queue_remove(&exchanger->unapplied, entry->name))
			entry->seen_before = false;
		if (owners_need_deriving(exchanger->mirror, entry, name))
			name_queue_add(&exchanger->to_derive, name, NULL);
	}
	exchanger_apply(exchanger, entries, count);
	if (!unapplied && exchanger->unapplied.count)
		log_warning("fleet: cannot apply an entry here, and will keep trying: %s",
			    cause_of(exchanger, exchanger->unapplied.first));
	for (size_t i = 0; i < count; i++)
		if (entries[i].own && entries[i].failed && exchanger->unapplied.last)
			problem = cause_of(exchanger, exchanger->unapplied.last);
		else if (entries[i].own && !stored && !problem)
			problem = mirror_problem(exchanger->mirror);
	return problem;
}

bool exchanger_retry_unapplied(struct exchanger *exchanger)
{
	const uint64_t now_ns = exchanger_now_ns(exchanger);
	const size_t before = exchanger->unapplied.count;
	char name[ENTRY_NAME_SIZE];
	size_t count = 0;

	if (!exchanger->retries_left && now_ns >= exchanger->retry_due_ns) {
		exchanger->retries_left = before;
		exchanger->retry_due_ns = now_ns + RETRY_AFTER_NS;
	}
	exchanger->retries_left = MIN(exchanger->retries_left, before);
	if (!exchanger->retries_left)
		return false;

	CLEANUP(free) struct entry *entries = xcalloc(exchanger->batch_size, sizeof(*entries));

	while (count < MIN(exchanger->batch_size, exchanger->retries_left) &&
	       name_queue_take(&exchanger->unapplied, name, sizeof(name))) {
		struct entry *entry = &entries[count++];

		/* If the mirror has pruned it, apply an empty entry, which lifts it. */
		if (!mirror_find(exchanger->mirror, name, entry))
			memcpy(entry->name, name, sizeof(name));
	}
	exchanger->retries_left -= count;
	exchanger_apply(exchanger, entries, count);
	if (!exchanger->unapplied.count)
		log_info("fleet: all of its bans and trust are in force here again");
	return exchanger->unapplied.count < before;
}
