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
static uint64_t issued_ns_of(const struct control *control, const struct entry *entry)
{
	const int64_t age_us = control->last_answer.redis_us - entry->version;
	const uint64_t read_ns = entry->seen_before ? control->last_answer.sent_ns :
						      control->last_answer.received_ns;

	if (age_us < 0)
		return entry->seen_before ? 0 : read_ns;
	return read_ns - MIN(read_ns, (uint64_t)age_us * NS_PER_US);
}

static const char *cause_of(const struct control *control, const struct queued_name *item)
{
	return item->note ?: control->unapplied_cause.text;
}

void control_apply(struct control *control, struct entry *entries, size_t count)
{
	if (!count)
		return;
	for (size_t i = 0; i < count; i++)
		entries[i].issued_ns = issued_ns_of(control, &entries[i]);
	control->hooks.apply(control->hooks.context, entries, count, control_mirror_ms(control),
			     &control->unapplied_cause);
	for (size_t i = 0; i < count; i++)
		if (entries[i].failed)
			name_queue_add(&control->unapplied, entries[i].name,
				       take_pointer(entries[i].own_cause));
		else
			name_queue_remove(&control->unapplied, entries[i].name);
}

const char *control_take_entries(struct control *control, struct entry *entries, size_t count)
{
	const bool stored = mirror_merge(control->mirror, entries, &count);
	const size_t unapplied = control->unapplied.count;
	const char *problem = NULL;
	char name[ENTRY_NAME_SIZE];

	for (size_t i = 0; i < count; i++) {
		struct entry *entry = &entries[i];

		entry->fresh = (entry->fresh || control->caught_up_once) && !entry->seen_before;
		/*
		 * An entry that never came into force here is still new, though the mirror has it.
		 */
		if (name_queue_remove(&control->unapplied, entry->name))
			entry->seen_before = false;
		if (owners_need_deriving(control->mirror, entry, name))
			name_queue_add(&control->to_derive, name, NULL);
	}
	control_apply(control, entries, count);
	if (!unapplied && control->unapplied.count)
		log_warning("fleet: cannot apply an entry here, and will keep trying: %s",
			    cause_of(control, control->unapplied.first));
	for (size_t i = 0; i < count; i++)
		if (entries[i].own && entries[i].failed && control->unapplied.last)
			problem = cause_of(control, control->unapplied.last);
		else if (entries[i].own && !stored && !problem)
			problem = mirror_problem(control->mirror);
	return problem;
}

bool control_retry_unapplied(struct control *control)
{
	const uint64_t now_ns = control_now_ns(control);
	const size_t before = control->unapplied.count;
	char name[ENTRY_NAME_SIZE];
	size_t count = 0;

	if (!control->retries_left && now_ns >= control->retry_due_ns) {
		control->retries_left = before;
		control->retry_due_ns = now_ns + RETRY_AFTER_NS;
	}
	control->retries_left = MIN(control->retries_left, before);
	if (!control->retries_left)
		return false;

	CLEANUP(free) struct entry *entries = xcalloc(control->batch_size, sizeof(*entries));

	while (count < MIN(control->batch_size, control->retries_left) &&
	       name_queue_take(&control->unapplied, name, sizeof(name))) {
		struct entry *entry = &entries[count++];

		/* If the mirror has pruned it, apply an empty entry, which lifts it. */
		if (!mirror_find(control->mirror, name, entry))
			memcpy(entry->name, name, sizeof(name));
	}
	control->retries_left -= count;
	control_apply(control, entries, count);
	if (!control->unapplied.count)
		log_info("fleet: all of its bans and trust are in force here again");
	return control->unapplied.count < before;
}
