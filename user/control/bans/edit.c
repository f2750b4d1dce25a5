// SPDX-License-Identifier: MIT
#include "control/bans/edit.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/units.h"

#define ROW_BYTES 36 /* about what a ban takes in the store, without its owner and reason */

static enum ban_trust_map map_of(const struct ban_trust_change *change, size_t i)
{
	return ban_trust_map_for((enum hg_ban_trust_table)change->kind, &change->prefixes.items[i]);
}

/* Whether @change extends, replaces or lifts @row. */
static bool names_row(const struct ban_trust_change *change, const struct ban_row *row)
{
	const char *owner = ban_trust_change_owner(change);

	/* All of the fleet's entries are read again at a start, and bring back the true rows. */
	if (change->origin == ORIGIN_FLEET && !strcmp(row->reason, ENTRY_RECOVERED_TEXT))
		return true;
	if (owner && strcmp(owner, row->owner) != 0)
		return false;
	if (row->host == change->host)
		return true;
	/* The fleet has an entry for each row, and lifts each by itself. */
	return change->origin == ORIGIN_LOCAL && !change->for_ns && !(row->host && change->host);
}

/*
 * A command never shortens an entry. What comes from the fleet is no command but its result, which
 * Redis has worked out, and so replaces the entry.
 */
static bool only_extends(const struct ban_trust_change *change)
{
	return change->for_ns && change->origin == ORIGIN_LOCAL;
}

void ban_edit_enlist(struct ban_edit *edit)
{
	LIST_INSERT_HEAD(&edit->editor->long_edits, edit, node);
}

void ban_edit_delist(struct ban_edit *edit)
{
	LIST_REMOVE(edit, node);
	json_decref(take_pointer(edit->overtaken));
}

/* Names the entry of @owner for the prefix at @index. A NULL @owner stands for all owners. */
static struct text overtaken_key(size_t index, const char *owner)
{
	return owner ? text_format("%zu %s", index, owner) : text_format("%zu", index);
}

/* Whether a short edit has changed the entry of @owner for the prefix that @edit has reached. */
static bool is_overtaken(const struct ban_edit *edit, const char *owner)
{
	return edit->overtaken &&
	       (json_object_get(edit->overtaken, overtaken_key(edit->next, NULL).s) ||
		json_object_get(edit->overtaken, overtaken_key(edit->next, owner).s));
}

void ban_edit_prepare(struct ban_edit *edit)
{
	const struct ban_trust_change *change = edit->change;
	/*
	 * The log need not outlast a crash if the fleet will send the change again, or if the
	 * change is a single write to the kernel.
	 */
	bool pinned = change->origin == ORIGIN_LOCAL &&
		      (change->kind == KIND_BAN || change->prefixes.count > 1);
	struct pin_path pin = recovery_log_pin(edit->editor->tables, change->kind, edit->length);

	undo_log_create(&edit->log, pinned ? pin.s : NULL, change->prefixes.count);
	for (size_t i = 0; change->for_ns && i < change->prefixes.count; i++)
		edit->wanted[map_of(change, i)]++;
}

static enum step enter_phase(struct ban_edit *edit, enum edit_phase phase)
{
	edit->phase = phase;
	edit->next = 0;
	edit->give_up_ns = 0;
	return STEP_MORE;
}

/* The first call starts the wait. Returns false once it has lasted @edit->patience_ns. */
static bool may_wait(struct ban_edit *edit)
{
	edit->give_up_ns = edit->give_up_ns ?: monotonic_ns() + edit->patience_ns;
	return monotonic_ns() < edit->give_up_ns;
}

static bool is_at_end(const struct ban_edit *edit)
{
	return edit->next == edit->change->prefixes.count;
}

/* A short edit ignores @until_ns, so that it needs only one transaction. */
static bool has_next(const struct ban_edit *edit, uint64_t until_ns)
{
	return !is_at_end(edit) && (edit->length == EDIT_SHORT || monotonic_ns() < until_ns);
}

void ban_edit_take_outcome(struct ban_edit *edit, int rc, const struct error *err)
{
	if (edit->phase >= EDIT_FINISH)
		return;
	if (rc) {
		edit->rc = rc;
		if (err != &edit->err)
			edit->err = *err;
		enter_phase(edit, EDIT_UNDO);
	} else if (is_at_end(edit)) {
		enter_phase(edit, EDIT_FINISH);
	}
	if (edit->phase >= EDIT_FINISH && edit->length == EDIT_LONG)
		edit->editor->tables->batch = 0;
}

static enum step end_step(struct ban_edit *edit, int rc)
{
	ban_edit_take_outcome(edit, rc, &edit->err);
	return STEP_MORE;
}

static enum step step_sweep(struct ban_edit *edit, uint64_t until_ns)
{
	const struct ban_editor *editor = edit->editor;
	const struct ban_tables *tables = editor->tables;

	for (enum ban_trust_map map = 0; map < BAN_TRUST_MAPS; map++)
		if (!sweeper_make_room(tables->sweeper, map, edit->wanted[map], until_ns) &&
		    may_wait(edit))
			return STEP_MORE;
	/*
	 * Lifting a ban that the kernel lacks needs no disk, unless the store may have it all the
	 * same: before the restore has ended, or while a long edit's batch is unfinished.
	 */
	edit->needs_store = edit->change->kind == KIND_BAN && edit->change->prefixes.count &&
			    (edit->change->for_ns || editor->upkeep->restoring ||
			     (tables->batch && editor->long_edit != edit));
	return enter_phase(edit, EDIT_COUNT);
}

static int fail_full(struct ban_edit *edit, enum ban_trust_map map)
{
	edit->editor->tables->failures[map]++;
	return fail(
		&edit->err, ENOSPC,
		"the table of %s is full: it holds %u of %u, and this adds %zu; lift some, or use wider prefixes",
		ban_trust_maps[map].contents, sweeper_count(edit->editor->tables->sweeper, map),
		ban_trust_maps[map].capacity, edit->added[map]);
}

/* Looks the prefixes up, if that is needed to know whether they fit or a lift needs the store. */
static enum step step_count(struct ban_edit *edit, uint64_t until_ns)
{
	const struct ban_trust_change *change = edit->change;
	bool must_look = change->kind == KIND_BAN && !edit->needs_store;

	for (enum ban_trust_map map = 0; map < BAN_TRUST_MAPS; map++)
		must_look |= !ban_tables_fit(edit->editor->tables, map, edit->wanted[map]);
	for (; must_look && has_next(edit, until_ns); edit->next++) {
		struct hg_ban_trust_entry entry = ban_tables_get(
			edit->editor->tables, change->kind, &change->prefixes.items[edit->next]);

		edit->added[map_of(change, edit->next)] += change->for_ns && !entry.expires_ns;
		edit->needs_store |=
			change->kind == KIND_BAN && entry.origins.expires_ns[change->origin];
	}
	if (must_look && !is_at_end(edit))
		return STEP_MORE;
	for (enum ban_trust_map map = 0; map < BAN_TRUST_MAPS; map++)
		if (edit->added[map] &&
		    !ban_tables_fit(edit->editor->tables, map, edit->added[map]))
			return end_step(edit, fail_full(edit, map));
	return enter_phase(edit, EDIT_WRITE);
}

/* Counts an entry that had @had_ns left, and of which the change asks @asked_ns. */
static void count_outcome(struct ban_edit *edit, const struct prefix *prefix, uint64_t had_ns,
			  uint64_t asked_ns)
{
	if (only_extends(edit->change) && had_ns > asked_ns) {
		ban_trust_outcome_keep(&edit->outcome, prefix, had_ns);
	} else if (had_ns != asked_ns || (edit->change->for_ns && !had_ns)) {
		edit->outcome.changed++;
		edit->outcome.renewed += had_ns && asked_ns;
	}
}

static int write_trust(struct ban_edit *edit, const struct prefix *prefix,
		       const struct hg_ban_trust_entry *before)
{
	const struct ban_trust_change *change = edit->change;
	const uint64_t now_ns = monotonic_ns();
	const uint64_t had_until_ns = before->origins.expires_ns[change->origin];
	const uint64_t was_firm_ns = hg_firm_until_ns(before, change->origin);
	uint64_t until_ns = edit->expires_ns, firm_ns = change->by_gateway ? 0 : until_ns;

	if (change->by_gateway && !change->for_ns && was_firm_ns > now_ns)
		until_ns = firm_ns = was_firm_ns;
	count_outcome(edit, prefix, ban_trust_left_ns(now_ns, had_until_ns),
		      ban_trust_left_ns(now_ns, until_ns));
	if (only_extends(change)) {
		until_ns = MAX(until_ns, had_until_ns);
		firm_ns = MAX(firm_ns, was_firm_ns);
	}
	return ban_tables_put(edit->editor->tables, KIND_TRUST, prefix, before, change->origin,
			      until_ns, firm_ns, &edit->err);
}

/* Gives @ban the later end of the two, and the reason that came with it unless there is none. */
static void extend_ban(struct ban_row *ban, const struct ban_row *earlier)
{
	const bool is_kept = earlier->left_ns >= ban->left_ns;

	if (is_kept) {
		ban->for_ns = earlier->for_ns;
		ban->left_ns = earlier->left_ns;
	}
	if (*earlier->reason && (is_kept || !*ban->reason))
		memcpy(ban->reason, earlier->reason, sizeof(ban->reason));
	ban->guarded &= earlier->guarded;
}

/*
 * Lifts those of the rows just read that the change names, and leaves them with no time. What they
 * had goes into @ban if the change only extends, and the most time into *@had_ns.
 */
static int lift_named_rows(struct ban_edit *edit, struct ban_store *stored,
			   const struct prefix *prefix, struct ban_row *ban, uint64_t *had_ns)
{
	const struct ban_trust_change *change = edit->change;
	int rc = 0;

	for (size_t i = 0; !rc && i < stored->row_count; i++) {
		struct ban_row *row = &stored->rows[i];

		if (!names_row(change, row))
			continue;
		/* A lift of every owner's ban leaves those that a short edit has made since. */
		if (is_overtaken(edit, row->owner)) {
			edit->log.record->entries[edit->next].state = UNDO_SUPERSEDED;
			continue;
		}
		if (row->left_ns && only_extends(change))
			extend_ban(ban, row);
		*had_ns = MAX(*had_ns, row->left_ns);
		row->left_ns = 0;
		edit->replaced_rows = true;
		rc = ban_store_lift(stored, prefix, change->origin, row, edit->length == EDIT_LONG,
				    &edit->err);
	}
	/* A batch may have lifted rows that the read did not show, and may yet be taken back. */
	if (!rc && stored->batch && edit->length == EDIT_SHORT)
		rc = ban_store_lift(stored, prefix, change->origin,
				    ban_trust_change_owner(change) ? ban : NULL, false, &edit->err);
	return rc;
}

/* Gives the kernel's entry the longest of the @stored rows. A forced ban ends a suspension. */
static int put_longest_row(struct ban_edit *edit, const struct ban_store *stored,
			   const struct prefix *prefix, struct hg_ban_trust_entry entry,
			   uint64_t now_ns)
{
	uint64_t left_ns = 0;

	for (size_t i = 0; i < stored->row_count; i++)
		left_ns = MAX(left_ns, stored->rows[i].left_ns);
	if (edit->change->force)
		entry.flags &= ~HG_BAN_SUSPENDED;
	return ban_tables_put(edit->editor->tables, KIND_BAN, prefix, &entry, edit->change->origin,
			      ban_trust_deadline_ns(now_ns, left_ns),
			      ban_trust_deadline_ns(now_ns, ban_store_firm_left_ns(stored)),
			      &edit->err);
}

/* Replaces the rows that the change names with @ban, or with nothing for a lift. */
static int write_ban(struct ban_edit *edit, struct ban_store *stored, struct ban_row ban,
		     const struct prefix *prefix, const struct hg_ban_trust_entry *before)
{
	const struct ban_trust_change *change = edit->change;
	const uint64_t now_ns = monotonic_ns();
	const uint64_t asked_ns = ban_trust_left_ns(now_ns, edit->expires_ns);
	uint64_t had_ns = 0;
	int rc = ban_store_read(stored, prefix, change->origin, &edit->err);

	ban.left_ns = asked_ns;
	ban_store_align(stored,
			ban_trust_left_ns(now_ns, before->origins.expires_ns[change->origin]));
	rc = rc ?: lift_named_rows(edit, stored, prefix, &ban, &had_ns);
	if (!rc && change->for_ns)
		rc = ban_store_add(stored, prefix, change->origin, &ban, edit->length == EDIT_LONG,
				   &edit->err);
	if (rc)
		return rc;
	if (change->force && (before->flags & HG_BAN_SUSPENDED))
		had_ns = 0;
	count_outcome(edit, prefix, had_ns, asked_ns);
	*array_append(stored->rows, stored->row_count) = ban;
	return put_longest_row(edit, stored, prefix, *before, now_ns);
}

static int write_prefixes(struct ban_edit *edit, struct ban_store *stored, uint64_t until_ns)
{
	const struct ban_trust_change *change = edit->change;
	struct ban_row ban = { .for_ns = change->for_ns,
			       .host = change->host,
			       .guarded = !change->force };
	int rc = 0;

	snprintf(ban.owner, sizeof(ban.owner), "%s", change->owner ?: "");
	snprintf(ban.reason, sizeof(ban.reason), "%s", change->reason ?: "");
	if (!edit->next)
		edit->expires_ns = ban_trust_deadline_ns(monotonic_ns(), change->for_ns);
	for (; !rc && has_next(edit, until_ns); edit->next++) {
		const struct prefix *prefix = &change->prefixes.items[edit->next];
		struct undo_entry *entry = &edit->log.record->entries[edit->next];
		struct hg_ban_trust_entry before =
			ban_tables_get(edit->editor->tables, change->kind, prefix);

		if (is_overtaken(edit, ban_trust_change_owner(change))) {
			entry->state = UNDO_SKIPPED;
			continue;
		}
		undo_entry_set(entry, prefix, before.origins.expires_ns[change->origin],
			       hg_firm_until_ns(&before, change->origin));
		if (change->kind == KIND_TRUST)
			rc = write_trust(edit, prefix, &before);
		else if (edit->needs_store)
			rc = write_ban(edit, stored, ban, prefix, &before);
	}
	if (!rc && is_at_end(edit))
		edit->log.record->lifts_automatic = change->lifts_automatic;
	return rc;
}

/*
 * Begins the batch if need be, after checking that the rest of it fits the disk: a batch that
 * filled the disk would leave no room for the purge that clears it away.
 */
static int continue_batch(struct ban_edit *edit, struct ban_store *stored)
{
	const struct ban_trust_change *change = edit->change;
	size_t row_bytes = ROW_BYTES + strlen(change->reason ?: "") + strlen(change->owner ?: "");
	size_t rows = change->for_ns ? change->prefixes.count - edit->next : 0;
	int rc = store_check_room(stored->store, rows * row_bytes, &edit->err);

	if (!rc && !stored->batch)
		rc = ban_store_begin_batch(stored, &edit->err);
	edit->editor->tables->batch = stored->batch;
	return rc;
}

static int write_in_transaction(struct ban_edit *edit)
{
	struct ban_tables *tables = edit->editor->tables;
	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(tables);
	int rc = edit->length == EDIT_LONG ? continue_batch(edit, &stored) : 0;

	if (!rc && !edit->next)
		rc = ban_upkeep_count_rows(edit->editor->upkeep, &stored,
					   edit->change->prefixes.count, &edit->err);
	rc = rc ?: write_prefixes(edit, &stored, monotonic_ns() + STEP_NS);
	if (!rc && edit->length == EDIT_LONG && is_at_end(edit))
		rc = ban_store_finish_batch(&stored, &edit->err);
	return rc;
}

static enum step step_write(struct ban_edit *edit, uint64_t until_ns)
{
	struct store *store = edit->editor->tables->store;

	if (!edit->needs_store)
		return end_step(edit, write_prefixes(edit, NULL, until_ns));

	int rc = store_begin(store, &edit->err);

	if (rc)
		return rc == -EAGAIN && may_wait(edit) ? STEP_WAIT : end_step(edit, rc);
	edit->give_up_ns = 0;
	rc = write_in_transaction(edit);
	return rc ? end_step(edit, store_end(store, rc, &edit->err)) : STEP_COMMIT;
}

/*
 * Tells the long edit @earlier which of its prefixes the short @edit has changed. It must not take
 * back one that it has written, nor change the same owner's entry once it reaches the others. If
 * both only extend, their order does not matter, and @earlier goes on.
 */
static void supersede(const struct ban_edit *edit, struct ban_edit *earlier)
{
	const struct ban_trust_change *change = edit->change, *other = earlier->change;
	/* Trust has no owners, so any change of it replaces the whole entry. */
	const char *owner = change->kind == KIND_BAN ? ban_trust_change_owner(change) : NULL;

	if (change->kind != other->kind || change->origin != other->origin)
		return;
	for (size_t i = 0; i < change->prefixes.count; i++) {
		const struct prefix *same =
			prefixes_find(&other->prefixes, &change->prefixes.items[i]);

		if (!same)
			continue;

		const size_t index = same - other->prefixes.items;

		earlier->overtaken = earlier->overtaken ?: json_object();
		if (!only_extends(change) || !only_extends(other))
			json_object_set_new(earlier->overtaken, overtaken_key(index, owner).s,
					    json_true());
		/* Until an edit is under way, another thread may be creating its undo log. */
		if (earlier == edit->editor->long_edit &&
		    earlier->log.record->entries[index].state == UNDO_WRITTEN)
			earlier->log.record->entries[index].state = UNDO_SUPERSEDED;
	}
}

static enum step end_edit(struct ban_edit *edit)
{
	undo_log_remove(&edit->log);
	if (edit->length == EDIT_SHORT)
		return STEP_DONE;
	edit->editor->long_edit = NULL;
	edit->editor->tables->provisional = false;
	if (edit->needs_store && (edit->rc || edit->replaced_rows))
		ban_upkeep_purge(edit->editor->upkeep);
	return STEP_DONE;
}

static enum step step_finish(struct ban_edit *edit, uint64_t until_ns)
{
	const struct ban_trust_change *change = edit->change;

	for (; change->lifts_automatic && has_next(edit, until_ns); edit->next++)
		edit->outcome.changed += ban_tables_lift_automatic(
			edit->editor->tables, &change->prefixes.items[edit->next]);
	if (change->lifts_automatic && !is_at_end(edit))
		return STEP_MORE;
	for (struct ban_edit *earlier = LIST_FIRST(&edit->editor->long_edits);
	     earlier && edit->length == EDIT_SHORT; earlier = LIST_NEXT(earlier, node))
		supersede(edit, earlier);
	/* Renewed trust is not logged: a gateway may renew it with every request. */
	if (edit->outcome.changed > (change->kind == KIND_TRUST ? edit->outcome.renewed : 0))
		ban_trust_change_log(change);
	return end_edit(edit);
}

static enum step step_undo(struct ban_edit *edit, uint64_t until_ns)
{
	struct ban_tables *tables = edit->editor->tables;
	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(tables);

	edit->log.record->lifts_automatic = false;
	for (; has_next(edit, until_ns); edit->next++)
		recovery_take_back(tables, &stored, edit->change->kind, edit->change->origin,
				   &edit->log.record->entries[edit->next]);
	return is_at_end(edit) ? end_edit(edit) : STEP_MORE;
}

enum step ban_edit_step(struct ban_edit *edit)
{
	static enum step (*const phases[])(struct ban_edit *, uint64_t) = {
		[EDIT_SWEEP] = step_sweep,   [EDIT_COUNT] = step_count, [EDIT_WRITE] = step_write,
		[EDIT_FINISH] = step_finish, [EDIT_UNDO] = step_undo,
	};
	const uint64_t until_ns = monotonic_ns() + STEP_NS;
	enum step step;

	if (!ban_edit_is_prepared(edit))
		ban_edit_prepare(edit);
	if (edit->length == EDIT_LONG) {
		edit->editor->long_edit = edit;
		edit->editor->tables->provisional = true;
	}
	do
		step = phases[edit->phase](edit, until_ns);
	while (step == STEP_MORE && monotonic_ns() < until_ns);
	return step;
}

void ban_edit_run(struct ban_edit *edit)
{
	for (enum step step; (step = ban_edit_step(edit)) != STEP_DONE;)
		if (step == STEP_COMMIT)
			ban_edit_take_outcome(edit,
					      store_end(edit->editor->tables->store, 0, &edit->err),
					      &edit->err);
}
