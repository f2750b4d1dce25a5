// SPDX-License-Identifier: MIT
#include "config/lists/row_kind.h"

#include <ctype.h>
#include <string.h>

#define MARKS "!+-%*~^<>"
#define WORD_ENDS " =()[]{}'\":" TABLE_SEPARATORS

static bool is(struct slice word, const char *text)
{
	return (size_t)(word.end - word.start) == strlen(text) &&
	       !memcmp(word.start, text, strlen(text));
}

/* Takes the next word off @rest. What is in double quotes is one word. */
static struct slice take_word(struct slice *rest)
{
	const char *start = slice_skip(*rest, " =()[]{}':" TABLE_SEPARATORS), *end = start;

	if (start < rest->end && *start == '"') {
		end = memchr(start + 1, '"', rest->end - start - 1);
		rest->start = end ? end + 1 : start + 1;
		return (struct slice){ start + 1, end ?: start + 1 };
	}
	while (end < rest->end && (isalnum((unsigned char)*end) || !strchr(WORD_ENDS, *end)))
		end++;
	rest->start = end;
	return (struct slice){ start, end };
}

/* Returns the character before @place, apart from blanks and quotes; or a separator. */
static char before(struct slice line, const char *place)
{
	while (place > line.start && strchr(" \"'", place[-1]))
		place--;
	return place > line.start ? place[-1] : ',';
}

static bool is_whole_field(struct slice line, struct slice word)
{
	const char *next = slice_skip((struct slice){ word.end, line.end }, " \"'");

	return strchr(":" TABLE_SEPARATORS, before(line, word.start)) &&
	       (next == line.end || strchr(":" TABLE_SEPARATORS, *next));
}

/* An exception outweighs the command that it is part of. */
static void note_word(struct row_kind *row, struct slice word, enum kind kind)
{
	if (kind && (!row->kind || kind == KIND_EXCEPTION)) {
		row->kind = kind;
		row->word = word;
	}
}

/*
 * Names and remarks may hold any word. So a word counts only as a field of its own, right after the
 * entry, or in a command: a line in which words and blanks lead up to the entry.
 */
struct row_kind row_kind_of(struct slice line, struct slice entry, size_t chosen_length)
{
	const char last_of_lead = before(line, entry.start);
	const bool is_command = !strchr(":" TABLE_SEPARATORS, last_of_lead);
	struct slice rest = line, previous = { line.start, line.start };
	struct row_kind row = { .set = previous, .lead = previous };

	if (entry.start > line.start && strchr(MARKS, *line.start) && is_command)
		row.mark = *line.start;
	for (struct slice word; rest.start < rest.end; previous = word) {
		word = take_word(&rest);
		if (word.start == word.end || (word.start >= entry.start && word.start < entry.end))
			continue;

		const bool leads = word.start < entry.start;
		const bool follows_entry = !leads && previous.start < entry.end &&
					   before(line, word.start) == entry.end[-1];

		if (is_command && is(previous, "list") && *previous.end == '=')
			row.set = word;
		else if (is_command && leads &&
			 (is(word, "add") || is(word, "-A") || is(word, "-I")) &&
			 !memchr(line.start, '=', entry.start - line.start))
			row.set = row.lead = (struct slice){ line.start, entry.start };
		if (word.start < line.start + chosen_length ||
		    !(is_command || follows_entry || is_whole_field(line, word)))
			continue;

		/* All that stands before "NAME:" is the name, with any commas. */
		if (leads && last_of_lead == ':' && *word.end != ':')
			continue;

		const enum kind kind = is(word, "!") ? KIND_EXCEPTION : kind_of_word(word);

		/* A blocklist's remarks say "blocked" or nothing, which is the same. */
		if ((kind == KIND_DENY && !leads) ||
		    (rest.end - word.end >= 3 && !strncmp(word.end, "=no", 3)))
			continue;
		note_word(&row, word, kind);
		if (kind && word.start == line.start)
			row.lead = word;
	}
	if (last_of_lead == '!')
		note_word(&row, (struct slice){ line.start, entry.start }, KIND_EXCEPTION);
	return row;
}

bool row_kinds_agree(const struct row_kind *a, const struct row_kind *b, bool same_family)
{
	const size_t length = a->set.end - a->set.start;

	return a->kind == b->kind && a->mark == b->mark &&
	       (!same_family || (length == (size_t)(b->set.end - b->set.start) &&
				 !memcmp(a->set.start, b->set.start, length)));
}
