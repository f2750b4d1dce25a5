// SPDX-License-Identifier: MIT
#include "config/lists/objects.h"

#include <errno.h>
#include <string.h>

#include "base/headroom.h"
#include "base/keywords.h"
#include "config/lists/places.h"

#define MAX_DEPTH 64

/* A member may come after the entries that it qualifies, so they wait until their document ends. */
struct candidate {
	struct range range;
	uint64_t conditions; /* a bit for each of `where` that an object around it fulfils */
	uint16_t place;
	uint8_t kind;  /* of the nearest record around it that has one */
	uint8_t fault; /* enum record_fault */
	struct size_fit size;
};

/* An object or array that is open. */
struct level {
	bool is_array;
	size_t start; /* how many candidates came before it */
	uint64_t conditions;
	struct text name; /* of the member that is being read */
	struct record record;
};

struct objects {
	struct list_reading *reading;
	struct error *err;
	struct level levels[MAX_DEPTH + 1]; /* the first is outside any document */
	struct level *level;
	struct candidate *candidates;
	size_t count, capacity;
	bool has_array, has_items;
	struct places places;
	struct agreement agreement;
	struct text examples[KIND_EXCEPTION + 1]; /* for each kind, a `where` that selects it */
};

struct objects *objects_new(struct list_reading *reading, struct error *err)
{
	struct objects *objects = xcalloc(1, sizeof(*objects));

	objects->reading = reading;
	objects->err = err;
	objects->level = objects->levels;
	objects->places.keys = &reading->options->keys;
	return objects;
}

void objects_free(struct objects *objects)
{
	places_release(&objects->places);
	free(objects->candidates);
	free(objects);
}

static int add_candidate(struct objects *objects, struct candidate candidate)
{
	if (objects->count == LIST_MAX_ENTRIES)
		return fail(
			objects->err, E2BIG,
			"the JSON document has more than the limit of %d addresses; put one object on each line",
			LIST_MAX_ENTRIES);
	if (objects->count == objects->capacity) {
		const int rc = array_reserve(objects->candidates, objects->capacity, objects->err);

		if (rc)
			return rc;
		objects->capacity++;
	}
	objects->candidates[objects->count++] = candidate;
	return 0;
}

/* Turns the entries of the open record into candidates. */
static int empty_record(struct objects *objects, enum record_fault fault)
{
	struct record *record = &objects->level->record;
	int rc = 0;

	fault = fault ?: record_join(record);
	for (const struct record_entry *at = record->entries;
	     !rc && at < record->entries + record->count; at++)
		rc = add_candidate(
			objects, (struct candidate){ .range = at->entry.range,
						     .place = at->place,
						     .fault = fault,
						     .size = record_size_fit(record, &at->entry) });
	record->count = 0;
	return rc;
}

static int open_level(struct objects *objects, bool is_array)
{
	if (objects->level == &objects->levels[MAX_DEPTH])
		return fail(objects->err, E2BIG,
			    "the JSON is nested deeper than the limit of %d levels", MAX_DEPTH);

	/* An array's entries keep their order. An object's may yet meet their other half. */
	const int rc = objects->level->is_array ? empty_record(objects, RECORD_SOUND) : 0;
	struct level *level = ++objects->level;

	objects->has_array |= is_array;
	level->is_array = is_array;
	level->start = objects->count;
	level->conditions = 0;
	level->name.s[0] = '\0';
	record_clear(&level->record);
	return rc;
}

/* The rows of a table are arrays in an array, and a member such as "ip_range" names one thing. */
static bool is_bare_pair(const struct objects *objects)
{
	const struct level *level = objects->level, *outer = level - 1;
	const struct record *record = &level->record;
	const char *range = strcasestr(outer->name.s, "range");

	return level->is_array && level->start == objects->count && record->count == 2 &&
	       record->entries[0].entry.is_lone && record->entries[1].entry.is_lone &&
	       (outer->is_array || (range && !range[strlen("range")]));
}

static int close_level(struct objects *objects)
{
	const int rc =
		empty_record(objects, is_bare_pair(objects) ? RECORD_BARE_PAIR : RECORD_SOUND);
	const struct level *level = objects->level--;

	for (size_t i = level->start;
	     (level->conditions || level->record.kind) && i < objects->count; i++) {
		objects->candidates[i].conditions |= level->conditions;
		objects->candidates[i].kind = objects->candidates[i].kind ?: level->record.kind;
	}
	return rc;
}

/* Puts @entry into the open record, if `key` selects its place. One with a @fault stays apart. */
static int take_entry(struct objects *objects, const struct entry *entry, enum role role,
		      enum record_fault fault)
{
	struct list_reading *reading = objects->reading;
	struct record *record = &objects->level->record;
	char names[MAX_DEPTH * sizeof(struct text) + 1], *end = names;
	struct place place = { .names = names };
	size_t array_count = 0;

	*end = '\0';
	for (const struct level *level = objects->levels + 1; level <= objects->level; level++) {
		array_count += level->is_array;
		if (level->is_array)
			continue;
		end = stpcpy(stpcpy(end, level->name.s), "\n");
		if (words_find(objects->places.keys, level->name.s))
			place.chosen_length = end - names;
	}
	place.is_plain_list = array_count == 1 && objects->level->is_array;
	if (objects->places.keys->count && !place.chosen_length)
		return 0;
	if (fault)
		return add_candidate(objects, (struct candidate){ entry->range, .fault = fault });
	if (entry->is_malformed) {
		if (!*reading->warning.text && entries_fail(entry->text, objects->err))
			error_set(&reading->warning, "%s:%u: left out a string: %s",
				  reading->options->name, entry->range.line, objects->err->text);
		return 0;
	}

	const int rc = record->count == RECORD_MAX_VALUES ? empty_record(objects, RECORD_SOUND) : 0;

	if (!rc)
		record->entries[record->count++] =
			(struct record_entry){ *entry, role,
					       places_add(&objects->places, place, entry) };
	return rc;
}

static bool value_equals(struct slice value, const char *wanted, bool is_string)
{
	const struct text literal = slice_text(value);
	char *end;

	if (is_string)
		return slice_equals(value, slice_of(wanted));
	if (strchr("tf", *literal.s))
		return !strcasecmp(literal.s, wanted);
	return strtod(wanted, &end) == strtod(literal.s, NULL) && !*end;
}

/* Notes which of `where` a member's value, or an item of it, fulfils. Returns if one names it. */
static bool test_conditions(struct objects *objects, struct slice value, bool is_string)
{
	const struct member_tests *where = &objects->reading->options->where;
	struct level *level = objects->level - objects->level->is_array;

	for (size_t i = 0; !level->is_array && i < where->count; i++) {
		if (strcmp(where->items[i].member, level->name.s) != 0)
			continue;
		for (size_t j = 0; j < where->items[i].values.count; j++)
			if (value_equals(value, where->items[i].values.items[j], is_string))
				level->conditions |= 1ULL << i;
		return true;
	}
	return false;
}

/* An address in a name or among words may be an entry too, so it is never passed over. */
static int take_text(struct objects *objects, struct slice text, bool is_name, uint32_t line)
{
	struct slice rest = slice_trim(text), near_miss;
	const char *start = slice_skip(rest, "[");
	struct name name = { slice_of(objects->level->name.s), ROLE_UNKNOWN };
	struct entry entry;

	if (!entries_take(&rest, &entry, &near_miss))
		return 0;
	entry.range.line = line;
	if (is_name || entry.text.start != start ||
	    slice_skip(rest, "]" PORT_CHARACTERS) < rest.end)
		return entry.is_malformed ? 0 :
					    take_entry(objects, &entry, name.role, RECORD_EMBEDDED);
	if (entry.is_lone)
		name.role = role_of_name(name.text);
	if (record_note_mask(&objects->level->record, name, &entry))
		return 0;
	return take_entry(objects, &entry, name.role, RECORD_SOUND);
}

static void note_value(struct objects *objects, struct slice value, bool is_string)
{
	struct level *level = objects->level;
	const bool is_tested = test_conditions(objects, value, is_string);
	const enum kind kind_before = level->record.kind;
	struct name name = { slice_of(level->name.s), ROLE_UNKNOWN };

	if (slice_skip(value, "0123456789") == value.end)
		name.role = role_of_name(name.text);

	const enum kind kind = record_note(&level->record, name, value);

	/* What `where` has chosen is meant, whatever its kind. */
	if (is_tested)
		level->record.kind = kind_before;
	else if (kind && !objects->examples[kind].s[0])
		objects->examples[kind] =
			text_format("%s: %s", quoted(level->name.s).s, slice_text(value).s);
}

static void fail_kind_of_value(const struct objects *objects, enum kind kind)
{
	error_set(objects->err, "records with %s %s; choose one kind with `where`",
		  objects->examples[kind].s,
		  kind == KIND_ALLOW ? "are of another kind than the rest" :
				       "may not be on the list");
	if (objects->examples[KIND_DENY].s[0])
		error_set(objects->err, "%s, as in `where: {%s}`", objects->err->text,
			  objects->examples[KIND_DENY].s);
}

static int check_label(struct objects *objects, const struct candidate *candidate)
{
	struct label label = places_label(&objects->places, candidate->place);

	label.line = candidate->range.line;
	label.by_value = candidate->kind;

	const struct label *earlier = agreement_add(&objects->agreement, candidate->range.family,
						    &label, candidate->size);

	if (label.by_value & KIND_EXCEPTION)
		fail_kind_of_value(objects, KIND_EXCEPTION);
	else if (!earlier)
		return 0;
	else if ((earlier->by_value ^ label.by_value) & KIND_ALLOW)
		fail_kind_of_value(objects, KIND_ALLOW);
	else
		places_fail(&objects->places, earlier, &label, objects->err);
	return reading_doubt(objects->reading, label.line, objects->err);
}

static int end_document(struct objects *objects)
{
	struct list_reading *reading = objects->reading;
	int rc = empty_record(objects, RECORD_SOUND);

	for (size_t i = 0; !rc && i < objects->count; i++) {
		const struct candidate *candidate = &objects->candidates[i];
		const struct range *range = &candidate->range;

		if ((size_t)__builtin_popcountll(candidate->conditions) <
		    reading->options->where.count)
			continue;
		rc = record_doubt(reading, candidate->fault, range, objects->err);
		if (candidate->fault == RECORD_EMBEDDED)
			continue;
		rc = rc ?: check_label(objects, candidate);
		rc = rc ?: reading_add(reading, *range, range->line, objects->err);
	}
	objects_discard(objects);
	return rc;
}

int objects_take(struct objects *objects, enum json_event event, struct slice text, uint32_t line)
{
	int rc = 0;

	objects->has_items |= objects->level->is_array && event != EVENT_END;
	if (event == EVENT_NAME)
		objects->level->name = slice_text(text);
	else if (event == EVENT_STRING || event == EVENT_LITERAL)
		note_value(objects, text, event == EVENT_STRING);
	if (event == EVENT_OBJECT || event == EVENT_ARRAY)
		rc = open_level(objects, event == EVENT_ARRAY);
	else if (event == EVENT_END)
		rc = close_level(objects);
	else if (event != EVENT_LITERAL)
		rc = take_text(objects, text, event == EVENT_NAME, line);
	if (rc)
		return reading_fail(objects->reading, line, rc, objects->err);
	return objects->level == objects->levels ? end_document(objects) : 0;
}

void objects_discard(struct objects *objects)
{
	objects->count = 0;
	objects->level = objects->levels;
	record_clear(&objects->level->record);
}

static int check_found(const struct objects *objects)
{
	const struct list_options *options = objects->reading->options;

	if (objects->reading->entry_count || objects->reading->skipped_count)
		return 0;
	if (options->where.count || options->keys.count)
		error_set(
			objects->err,
			"%s finds no address; check the names and values, whose letter case counts",
			!options->keys.count ? "`where`" :
			options->where.count ? "`where` with `key`" :
					       "`key`");
	/* An empty feed has only empty arrays. A server's complaint has none, or lists errors. */
	else if (!objects->has_array || objects->has_items)
		error_set(
			objects->err,
			"the JSON holds no address; check the download's address, and fetch it again");
	else
		return 0;
	return reading_fail(objects->reading, 1, -EINVAL, objects->err);
}

int objects_finish(struct objects *objects)
{
	/* Among other entries, an exception has failed with the `key` that leaves it out. */
	for (size_t family = 0; family < HG_FAMILIES; family++) {
		const struct label *first = &objects->agreement.first[family];

		if (!(first->by_name & KIND_EXCEPTION))
			continue;
		places_fail(&objects->places, first, first, objects->err);
		return reading_doubt(objects->reading, first->line, objects->err);
	}
	return check_found(objects) ?:
		       agreement_check_sizes(&objects->agreement, objects->reading, objects->err);
}
