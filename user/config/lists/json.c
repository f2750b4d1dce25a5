// SPDX-License-Identifier: MIT
/*
 * Reads a list that is one JSON document, or one on each line. It follows YAJL's events, because a
 * tree can take eighty times the memory of its text. A member may come after the addresses that it
 * qualifies, so they wait as candidates until their document ends.
 */
#include <errno.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "base/headroom.h"
#include "base/keywords.h"
#include "config/lists/entries.h"
#include "config/lists/places.h"

#define MAX_DEPTH 64
#define MAX_NUMBERS 16

DEFINE_CLEANUP(yajl_handle, yajl_free)

struct candidate {
	struct range range;
	uint64_t conditions; /* a bit for each of `where` that an object around it fulfils */
	uint16_t place;
	uint8_t kind; /* by a value in an object around it */
	bool is_lone, is_prefix;
	struct size_fit size; /* of the numbers beside it */
	enum {
		CLEAR,
		ODD_ENDS,
		ODD_LENGTH,
		BARE_PAIR
	} doubt : 8;
};

/* What an object's or array's own values have shown. Indexes of candidates count from 1. */
struct record {
	size_t start; /* how many candidates came before it */
	size_t item_count, number_count;
	size_t lone, first, last;
	uint64_t conditions, length;
	enum kind kind;
	bool is_array;
};

struct level {
	struct record record;
	struct text name; /* of the member that is being read */
	struct text first_name;
	uint64_t numbers[MAX_NUMBERS];
};

struct walk {
	struct list_reading *reading;
	struct error *err;
	int rc;
	yajl_handle parser;
	const char *parsed_from;
	const char *at; /* how far lines have been counted */
	uint32_t line;
	const char *document; /* where the one that is being read may start */
	uint32_t document_line;
	bool follows_a_line, has_array, has_items;

	struct level levels[MAX_DEPTH + 1]; /* the first is outside any document */
	size_t depth;
	struct candidate *candidates;
	size_t count, capacity;
	struct places places;
	struct size_tally sizes;
	struct text examples[KIND_EXCEPTION + 1]; /* for each kind, a `where` that selects it */
	bool has_kind[KIND_EXCEPTION + 1];
};

static struct slice slice_of(const char *text)
{
	return (struct slice){ text, text + strlen(text) };
}

static void advance(struct walk *walk, const char *to)
{
	for (; walk->at < to; walk->at++)
		walk->line += *walk->at == '\n';
}

static void catch_up(struct walk *walk)
{
	advance(walk, walk->parsed_from + yajl_get_bytes_consumed(walk->parser));
}

static int fail_here(struct walk *walk, int rc)
{
	catch_up(walk);
	return fail(walk->err, -rc, "%s:%u: %s", walk->reading->options->name, walk->line,
		    walk->err->text);
}

static int check_candidate(struct walk *walk, const struct candidate *candidate)
{
	static const char *const doubts[] = {
		[ODD_ENDS] = "the first and the last address of a record make no range; mend it",
		[ODD_LENGTH] =
			"an address does not start a prefix of the length beside it; mend it, or take the address alone with `key`",
		[BARE_PAIR] =
			"two addresses in an array may be a range, or just those two, and no option settles that; write a range with a dash",
	};
	const bool allows = candidate->kind == KIND_ALLOW;

	walk->has_kind[allows ? KIND_ALLOW : KIND_DENY] = true;
	if (candidate->doubt)
		error_set(walk->err, "%s", doubts[candidate->doubt]);
	else if (candidate->kind == KIND_EXCEPTION)
		error_set(walk->err,
			  "a record with %s may not be on the list; choose the others with `where`",
			  walk->examples[KIND_EXCEPTION].s);
	else if (walk->has_kind[KIND_ALLOW] && walk->has_kind[KIND_DENY])
		error_set(
			walk->err,
			"only some records have %s, so they are of different kinds; choose one kind with `where`",
			walk->examples[KIND_ALLOW].s);
	else
		return 0;
	if (!candidate->doubt && walk->examples[KIND_DENY].s[0])
		error_set(walk->err, "%s, as in `where: {%s}`", walk->err->text,
			  walk->examples[KIND_DENY].s);
	return reading_doubt(walk->reading, candidate->range.line, walk->err);
}

static int end_document(struct walk *walk)
{
	const size_t count = TAKE(walk->count, 0);
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++) {
		const struct candidate *candidate = &walk->candidates[i];
		struct place *place = &walk->places.items[candidate->place];
		uint32_t *first_line = &place->first_line[candidate->range.family];

		if ((size_t)__builtin_popcountll(candidate->conditions) <
		    walk->reading->options->where.count)
			continue;
		*first_line = *first_line ?: candidate->range.line;
		place->has_prefixes |= candidate->is_prefix;
		if (candidate->is_lone)
			size_tally_add(&walk->sizes, candidate->size, candidate->range.line);
		rc = check_candidate(walk, candidate) ?:
			     reading_add(walk->reading, candidate->range, candidate->range.line,
					 walk->err);
	}
	catch_up(walk);
	walk->follows_a_line = walk->line <= walk->document_line + 1;
	walk->document = walk->at;
	walk->document_line = walk->line;
	return rc;
}

/* Returns what YAJL wants to hear: whether to go on. */
static int end_value(struct walk *walk, int rc)
{
	struct record *record = &walk->levels[walk->depth].record;

	record->item_count++;
	walk->has_items |= record->is_array;
	walk->rc = rc ?: walk->depth ? 0 : end_document(walk);
	return !walk->rc;
}

/* Gives the place of the current value. Returns whether `key` selects it. */
static bool locate(const struct walk *walk, struct place *place)
{
	const struct words *keys = &walk->reading->options->keys;
	char *end = place->names.text;
	size_t array_count = 0;

	*place = (struct place){ 0 };
	for (const struct level *level = &walk->levels[1]; level <= &walk->levels[walk->depth];
	     level++) {
		array_count += level->record.is_array;
		if (level->record.is_array)
			continue;
		if (end + sizeof(level->name) < place->names.text + sizeof(place->names.text))
			end = stpcpy(stpcpy(end, level->name.s), "\n");
		if (words_find(keys, level->name.s))
			place->chosen_length = end - place->names.text;
		else
			place->kind = kind_of_name(slice_of(level->name.s)) ?: place->kind;
	}
	place->is_plain_list = array_count == 1 && walk->levels[walk->depth].record.is_array;
	return !keys->count || place->chosen_length;
}

static int add_candidate(struct walk *walk, const struct entry *entry, struct place *place)
{
	if (walk->count == LIST_MAX_ENTRIES)
		return fail_here(
			walk,
			fail(walk->err, E2BIG,
			     "the JSON document has more than the limit of %d addresses; put one object on each line",
			     LIST_MAX_ENTRIES));
	if (walk->count == walk->capacity &&
	    array_reserve(walk->candidates, walk->capacity, walk->err))
		return fail_here(walk, -ENOMEM);
	walk->capacity += walk->count == walk->capacity;
	walk->candidates[walk->count] =
		(struct candidate){ .range = entry->range,
				    .place = places_find(&walk->places, place),
				    .is_lone = entry->is_lone,
				    .is_prefix = !entry->is_lone };
	catch_up(walk);
	walk->candidates[walk->count++].range.line = walk->line;
	return 0;
}

static int take_entry(struct walk *walk, const struct entry *entry)
{
	struct level *level = &walk->levels[walk->depth];
	struct record *record = &level->record;
	const enum role role =
		entry->is_lone ? role_of_name(slice_of(level->name.s)) : ROLE_UNKNOWN;
	struct place place;

	if (role == ROLE_LENGTH && netmask_length(&entry->range) >= 0) {
		record->length = netmask_length(&entry->range);
		return 0;
	}
	if (!locate(walk, &place))
		return 0;
	if (entry->is_malformed) {
		catch_up(walk);
		if (!*walk->reading->warning.text && entries_fail(entry->text, walk->err))
			error_set(&walk->reading->warning, "%s:%u: left out a string: %s",
				  walk->reading->options->name, walk->line, walk->err->text);
		return 0;
	}

	/* The other end is in the same object, so both become one candidate. */
	const size_t other_end = role == ROLE_FIRST ? record->last :
				 role == ROLE_LAST  ? record->first :
						      0;

	if (other_end) {
		struct candidate *pair = &walk->candidates[other_end - 1];
		struct place *shared = &walk->places.items[pair->place];

		*(role == ROLE_FIRST ? &pair->range.first : &pair->range.last) = entry->range.first;
		pair->is_lone = false;
		if (pair->range.family != entry->range.family ||
		    pair->range.first > pair->range.last) {
			pair->range.first = pair->range.last =
				role == ROLE_FIRST ? pair->range.last : pair->range.first;
			pair->doubt = ODD_ENDS;
		}
		if (!shared->pair.s[0])
			shared->pair = text_format("%s, %s", level->first_name.s, level->name.s);
		record->first = record->last = record->lone = 0;
		return 0;
	}
	if (role == ROLE_FIRST || role == ROLE_LAST) {
		*(role == ROLE_FIRST ? &record->first : &record->last) = walk->count + 1;
		level->first_name = level->name;
	}
	if (entry->is_lone && !record->lone)
		record->lone = walk->count + 1;
	return add_candidate(walk, entry, &place);
}

static bool value_equals(struct slice value, const char *wanted, bool is_string)
{
	const size_t length = value.end - value.start;
	char *end;

	if (strlen(wanted) == length &&
	    !(is_string ? strncmp : strncasecmp)(value.start, wanted, length))
		return true;
	return !is_string && !strchr("tf", *value.start) &&
	       strtod(wanted, &end) == strtod(slice_text(value).s, NULL) && !*end;
}

/* Notes which of `where` a member's value, or an item of it, fulfils. Returns whether it is named.
 */
static bool test_conditions(struct walk *walk, struct slice value, bool is_string)
{
	const struct member_tests *where = &walk->reading->options->where;
	struct level *level = &walk->levels[walk->depth];

	level -= level->record.is_array;
	for (size_t i = 0; !level->record.is_array && i < where->count; i++) {
		if (strcmp(where->items[i].member, level->name.s) != 0)
			continue;
		for (size_t j = 0; j < where->items[i].values.count; j++)
			if (value_equals(value, where->items[i].values.items[j], is_string))
				level->record.conditions |= 1ULL << i;
		return true;
	}
	return false;
}

static void note_kind(struct walk *walk, enum kind kind, struct slice value)
{
	struct level *level = &walk->levels[walk->depth];

	if (!kind || level->record.is_array)
		return;
	level->record.kind = kind == KIND_DENY ? level->record.kind ?: kind : kind;
	if (!walk->examples[kind].s[0])
		walk->examples[kind] =
			text_format("%s: %s", quoted(level->name.s).s, slice_text(value).s);
}

static void note_number(struct walk *walk, struct slice value)
{
	struct level *level = &walk->levels[walk->depth];
	uint64_t number;

	if (!number_parse(slice_text(value).s, UINT32_MAX, &number) ||
	    level->record.number_count == MAX_NUMBERS)
		return;

	const enum role role = role_of_name(slice_of(level->name.s));

	if (role == ROLE_LENGTH)
		level->record.length = number;
	else if (role != ROLE_NO_SIZE)
		level->numbers[level->record.number_count++] = number;
}

static int on_string(void *argument, const unsigned char *text, size_t length)
{
	const struct slice value = { (const char *)text, (const char *)text + length };
	struct slice rest = slice_trim(value), near_miss;
	const char *start = rest.start + (rest.start < rest.end && *rest.start == '[');
	struct walk *walk = argument;
	struct entry entry;

	if (!test_conditions(walk, value, true))
		note_kind(walk, kind_of_word(value), value);
	note_number(walk, value);
	/* An address in a sentence or a URL is no entry, but one with a port is. */
	if (length < sizeof(struct text) && !memchr(text, '\0', length) &&
	    entries_take(&rest, &entry, &near_miss) && entry.text.start == start &&
	    slice_skip(rest, "]:0123456789") == rest.end)
		return end_value(walk, take_entry(walk, &entry));
	return end_value(walk, 0);
}

static int on_number(void *walk, const char *text, size_t length)
{
	test_conditions(walk, (struct slice){ text, text + length }, false);
	note_number(walk, (struct slice){ text, text + length });
	return end_value(walk, 0);
}

static int on_boolean(void *argument, int is_true)
{
	const struct slice value = slice_of(is_true ? "true" : "false");
	struct walk *walk = argument;

	if (!test_conditions(walk, value, false) && is_true)
		note_kind(walk, kind_of_name(slice_of(walk->levels[walk->depth].name.s)), value);
	return end_value(walk, 0);
}

static int on_null(void *walk)
{
	return end_value(walk, 0);
}

static int on_name(void *argument, const unsigned char *text, size_t length)
{
	struct walk *walk = argument;

	walk->levels[walk->depth].name =
		slice_text((struct slice){ (const char *)text, (const char *)text + length });
	return true;
}

static int open_level(struct walk *walk, bool is_array)
{
	if (walk->depth == MAX_DEPTH) {
		walk->rc = fail_here(walk,
				     fail(walk->err, E2BIG,
					  "the JSON is nested deeper than the limit of %d levels",
					  MAX_DEPTH));
		return false;
	}
	walk->has_array |= is_array;
	walk->levels[++walk->depth].record =
		(struct record){ .start = walk->count, .is_array = is_array };
	walk->levels[walk->depth].name.s[0] = '\0';
	return true;
}

static int on_object(void *walk)
{
	return open_level(walk, false);
}

static int on_array(void *walk)
{
	return open_level(walk, true);
}

/* Weighs what stands beside the first lone address of an object or array that has ended. */
static void weigh_lone(struct walk *walk, const struct level *level, struct candidate *lone)
{
	const struct record *record = &level->record;
	const struct level *outer = level - 1;

	if (record->length && widen_to_prefix(&lone->range, record->length))
		lone->is_lone = false;
	else if (record->length && !walk->reading->options->keys.count)
		lone->doubt = ODD_LENGTH;
	for (size_t i = 0; i < record->number_count; i++) {
		const struct size_fit fit = size_fit_of(&lone->range, level->numbers[i]);

		lone->size.fits |= fit.fits;
		lone->size.is_host_length |= fit.is_host_length;
	}
	/* The rows of a table are arrays in an array. */
	if (record->is_array && walk->count == record->lone + 1 && lone[1].is_lone &&
	    (outer->record.is_array || !strcasecmp(outer->name.s, "range")))
		lone->doubt = BARE_PAIR;
}

static int on_end(void *argument)
{
	struct walk *walk = argument;
	const struct level *level = &walk->levels[walk->depth--];
	const struct record *record = &level->record;

	if (record->lone)
		weigh_lone(walk, level, &walk->candidates[record->lone - 1]);
	for (size_t i = record->start; (record->conditions || record->kind) && i < walk->count;
	     i++) {
		walk->candidates[i].conditions |= record->conditions;
		walk->candidates[i].kind = walk->candidates[i].kind ?: record->kind;
	}
	return end_value(walk, 0);
}

/* Only a file with an object on each line can lose a line and keep the meaning of the rest. */
static int skip_line(struct walk *walk)
{
	const char *end = walk->reading->data + walk->reading->size;
	unsigned char *cause = yajl_get_error(walk->parser, false, NULL, 0);

	error_set(
		walk->err,
		"this is not valid JSON (%s); fetch the file again, or add `format: lines` if it is plain text",
		slice_text(slice_of((const char *)cause)).s);
	yajl_free_error(walk->parser, cause);

	const char *start = walk->document + strspn(walk->document, " \t\r\n");
	const char *line_end = memchr(start, '\n', end - start) ?: end;

	catch_up(walk);
	/* A first line that is cut short shows by the next one, which starts another object. */
	if (!walk->follows_a_line && (*start != '{' || line_end == end || line_end[1] != '{' ||
				      walk->at > strchrnul(line_end + 1, '\n')))
		return fail_here(walk, -EINVAL);
	walk->at = walk->document;
	walk->line = walk->document_line;
	advance(walk, line_end);
	walk->depth = walk->count = 0;
	/* Files that were joined with cat may each have a byte order mark. */
	if (text_skip_bom(start) > start) {
		walk->at = text_skip_bom(start);
		return 0;
	}
	return reading_skip(walk->reading, walk->line, walk->err);
}

/* Reads on from walk->at, to the end or past the next bad line. */
static int read_documents(struct walk *walk)
{
	static const yajl_callbacks callbacks = {
		.yajl_null = on_null,
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_object,
		.yajl_map_key = on_name,
		.yajl_end_map = on_end,
		.yajl_start_array = on_array,
		.yajl_end_array = on_end,
	};
	const char *end = walk->reading->data + walk->reading->size;
	CLEANUP(yajl_free) yajl_handle parser = yajl_alloc(&callbacks, NULL, walk);

	yajl_config(parser, yajl_allow_multiple_values, true);
	walk->parser = parser;
	walk->parsed_from = walk->document = walk->at;
	walk->document_line = walk->line;

	yajl_status status = yajl_parse(parser, (const unsigned char *)walk->at, end - walk->at);

	if (status == yajl_status_ok) {
		advance(walk, end);
		status = yajl_complete_parse(parser);
	}
	return walk->rc ?: status == yajl_status_ok ? 0 : skip_line(walk);
}

static int check_found(const struct walk *walk)
{
	const struct list_options *options = walk->reading->options;

	if (walk->reading->entry_count || walk->reading->skipped_count)
		return 0;
	if (options->where.count || options->keys.count)
		return fail(
			walk->err, EINVAL,
			"%s:1: %s finds no address; check the names and values, whose letter case counts",
			options->name,
			!options->keys.count ? "`where`" :
			options->where.count ? "`where` with `key`" :
					       "`key`");
	/* An empty feed has only empty arrays. A server's complaint has none, or lists errors. */
	if (walk->has_array && !walk->has_items)
		return 0;
	return fail(
		walk->err, EINVAL,
		"%s:1: the JSON holds no address; check the download's address, and fetch it again",
		options->name);
}

int json_list_read(struct list_reading *reading, struct error *err)
{
	CLEANUP(free) struct walk *walk = xcalloc(1, sizeof(*walk));
	int rc = 0;

	walk->reading = reading;
	walk->err = err;
	walk->at = reading->data;
	walk->line = 1;
	while (!rc && walk->at + strspn(walk->at, " \t\r\n") < reading->data + reading->size)
		rc = read_documents(walk);
	rc = rc ?: check_found(walk) ?: places_check(&walk->places, reading, err);
	if (!rc && size_tally_check(&walk->sizes, err))
		rc = reading_doubt(reading, walk->sizes.first_line, err);
	free(walk->candidates);
	free(walk->places.items);
	return rc;
}
