// SPDX-License-Identifier: MIT
/* Puts the fleet's entries in force on this host, and keeps trying those that fail. */
#include <sys/param.h>

#include "base/log.h"
#include "base/memory.h"
#include "fleet/control/internal.h"
#include "fleet/control/owners.h"

#define RETRY_AFTER_NS NS_PER_S

static void log_first_failure(const struct control *control)
{
	log_warning("fleet: cannot apply an entry here, and will keep trying: %s",
		    control->unapplied_cause.text);
}

static void log_recovery(void)
{
	log_info("fleet: all of its entries are in force here again");
}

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

void control_apply(struct control *control, struct entry *entries, size_t count)
{
	const uint64_t retry_ns = control_now_ns(control) + RETRY_AFTER_NS;

	if (!count)
		return;
	for (size_t i = 0; i < count; i++)
		entries[i].issued_ns = issued_ns_of(control, &entries[i]);
	control->hooks.apply(control->hooks.context, entries, count, control_now_ms(control),
			     &control->unapplied_cause);
	for (size_t i = 0; i < count; i++)
		if (entries[i].failed)
			name_queue_add(&control->unapplied, entries[i].name, retry_ns);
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
		if (name_queue_remove(&control->unapplied, entry->name) && entry->seen_before) {
			entry->seen_before = false;
			entry->fresh = true;
		}
		if (owners_need_deriving(control->mirror, entry, name))
			name_queue_add(&control->to_derive, name, 0);
	}
	control_apply(control, entries, count);
	if (!unapplied && control->unapplied.count)
		log_first_failure(control);
	for (size_t i = 0; i < count; i++)
		if (entries[i].own && entries[i].failed)
			problem = control->unapplied_cause.text;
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

	if (name_queue_due_ns(&control->unapplied) > now_ns)
		return false;

	CLEANUP(free) struct entry *entries = xcalloc(control->batch_size, sizeof(*entries));

	while (count < control->batch_size &&
	       name_queue_take(&control->unapplied, now_ns, name, sizeof(name))) {
		struct entry *entry = &entries[count++];

		/* If the mirror has pruned it, apply an empty entry, which lifts it. */
		if (!mirror_find(control->mirror, name, entry))
			memcpy(entry->name, name, sizeof(name));
		entry->fresh = true;
	}
	control_apply(control, entries, count);
	if (!control->unapplied.count)
		log_recovery();
	return control->unapplied.count < before;
}
