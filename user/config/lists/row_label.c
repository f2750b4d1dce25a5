// SPDX-License-Identifier: MIT
/* Tells rows that say different things about their entries, as a firewall's commands do. */
#include <string.h>

#include "base/keywords.h"
#include "config/lists/row.h"

#define MARKS "+-%*~^<>"
#define LONGEST_PREFIX 60

/* Letter case counts: "-d" is a destination, Apache's "not" denies, and RouterOS's "X" disables. */
static bool negates(struct slice word, bool is_first)
{
	return *word.start == '!' || (is_first && slice_equals(word, slice_of("no"))) ||
	       slice_equals(word, slice_of("-D")) || slice_equals(word, slice_of("NOT")) ||
	       slice_equals(word, slice_of("X"));
}

/* Reads a line in which words lead up to the entry. Those before @from say nothing of its kind. */
static void read_command(struct row *row, const char *from, struct label *label)
{
	const struct slice lead = { row->text.start, row->record.entries->entry.text.start };
	struct slice rest = row->text, name;

	if (lead.start >= from && strchr(MARKS, *lead.start))
		label->mark = *lead.start;
	for (struct slice word, previous = { 0 }; rest.start < rest.end; previous = word) {
		word = words_take(&rest, &name);

		const struct slice key = name.start ? name : word;
		const bool leads = word.start < lead.end, is_verb = leads && !name.start;
		const enum kind kind = is_verb && negates(word, !previous.start) ?
					       KIND_EXCEPTION :
					       kind_of_value(name, word);

		if (meaning_of(is_verb ? previous : name) & WORD_SET)
			label->group = word;
		else if (is_verb && meaning_of(word) & WORD_ADDS &&
			 slice_find(lead, '=') == lead.end)
			label->group = label->lead = lead;
		if (word.start < from)
			continue;
		/* Neither a destination nor a range's end may pass for a source. */
		if ((key.start < lead.end && meaning_of(key) & KIND_TARGET) ||
		    (word.end + 1 == lead.end && role_of_name(word) == ROLE_LAST))
			label->by_name |= KIND_TARGET;
		if (!kind)
			continue;
		*(leads ? &label->by_name : &label->by_value) |= kind;
		if (kind == KIND_EXCEPTION)
			label->word =
				(struct slice){ key.start,
						*word.start == '!' ? word.start + 1 : word.end };
		if (word.start == lead.start)
			label->lead = word;
	}
}

/* Names and remarks may hold any word, so one counts only as a field, or in a command. */
void row_read_label(const struct rows *rows, struct row *row, struct label *label)
{
	const size_t chosen_length = strlen(rows->reading->options->prefix ?: "");
	const struct record_entry *first = row->record.entries;
	const struct slice entry = first->entry.text;
	const char before = row_before(row, entry.start), *from = row->text.start + chosen_length;
	struct slice rest = row->text, after = { entry.end, rest.end };
	struct name name = { 0 };
	struct slice tail = { slice_skip(after, " "), rest.end };

	if (slice_equals(entry, row->text))
		return;
	/* A dash names what follows as the end, as a header may. */
	if (tail.start < tail.end && *tail.start++ == '-')
		record_note(&row->record, (struct name){ .role = ROLE_LAST },
			    words_take(&tail, &name.text));
	/* What stands before "NAME:" is a name, with any commas, unless it is one word. */
	if (before == ':' && !row->header &&
	    *words_take(&(struct slice){ rest.start, entry.start }, &name.text).end != ':')
		from = entry.start;
	if (!strchr(TABLE_SEPARATORS, before))
		read_command(row, from, label);
	for (uint32_t column = 1; rest.start && (row->header || row->separator != BLANK_SEPARATOR);
	     column++) {
		const struct slice field = fields_take(&rest, row->separator);
		struct name title = row_column_name(row, column);

		/* Feeds put their scores after a tab or a blank. */
		if (!row->header && !rows->column && row->separator != '\t' &&
		    column == first->place + 1)
			title.role = ROLE_LOOSE_SIZE;
		if (field.start <= entry.end && entry.end <= field.end)
			after.end = field.end;
		else if (field.start >= from)
			record_note(&row->record, title, field);
	}
	/* The word after the entry, and after its port or path, is as good as a field. */
	after.start = slice_skip(after, "]/" PORT_CHARACTERS);

	const struct slice next = words_take(&after, &name.text);

	record_note(&row->record, name, next);
	label->by_value |= row->record.kind;
	/* Each column is a group, as is each value of a map in nginx's form: "ADDRESS 0;". */
	if (!label->group.start && row->separator != BLANK_SEPARATOR && first->place > 1)
		label->group = row_column_name(row, first->place).text;
	else if (entry.start == row->text.start && row->separator == BLANK_SEPARATOR &&
		 *row->text.end == ';')
		label->group = next;
}

static struct text prefix_option(const struct label *label)
{
	const int length = (int)(label->lead.end - label->lead.start);

	if (!length || length > LONGEST_PREFIX || memchr(label->lead.start, '"', length))
		return (struct text){ "" };
	return text_format("`prefix: \"%.*s\"`", length, label->lead.start);
}

static void fail_other_kind(const struct row *row, const struct label *earlier,
			    const struct label *label, struct error *err)
{
	const struct text one = prefix_option(earlier), other = prefix_option(label);

	error_set(err, "%s is of another kind than line %u", quoted(slice_text(row->text).s).s,
		  earlier->line);
	if (one.s[0] && other.s[0] && !slice_starts_with(earlier->lead, label->lead) &&
	    !slice_starts_with(label->lead, earlier->lead))
		error_set(err, "%s; choose one kind, with %s or %s", err->text, one.s, other.s);
	else
		error_set(err, "%s, and " SEPARATE_KINDS, err->text);
}

int row_check_label(struct rows *rows, const struct row *row, const struct label *label,
		    struct error *err)
{
	const struct entry *entry = &row->record.entries->entry;
	const struct label *earlier = agreement_add(&rows->agreement, entry->range.family, label,
						    record_size_fit(&row->record, entry));

	if ((label->by_name | label->by_value) & KIND_EXCEPTION)
		error_set(
			err,
			"%s makes this line an exception, which a list cannot have, and no option settles that; write the entries that remain",
			quoted(slice_text(label->word.start ? label->word : row->text).s).s);
	else if (earlier)
		fail_other_kind(row, earlier, label, err);
	else
		return 0;
	return reading_doubt(rows->reading, row->line, err);
}
