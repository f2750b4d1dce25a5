// SPDX-License-Identifier: MIT
#include "config/lists/rows.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/keywords.h"
#include "config/prefix/wide_entries.h"

#define FIRST_MULTICAST_IPV4 0xe0000000
#define PADDED_IPV4 "000.000.000.000"
#define BETWEEN_FIELDS " \"'" TABLE_SEPARATORS
#define REWRITE "no option settles that; write one entry on each line, and a range with a dash"

void rows_take_header(struct rows *rows, struct slice title)
{
	const char separator = fields_separator(title);
	size_t name_count = 0;

	memset(rows->roles, 0, sizeof(rows->roles));
	rows->length_column = 0;
	for (rows->header_columns = 0; title.start && rows->header_columns < MAX_NAMED_COLUMNS;) {
		const struct slice name = fields_take(&title, separator);

		name_count += name.start < name.end;
		rows->roles[++rows->header_columns] = role_of_name(name);
		if (rows->roles[rows->header_columns] == ROLE_LENGTH)
			rows->length_column = rows->header_columns;
	}
	rows->separator = name_count > 1 ? separator : '\0';
}

/* A title has words too, so blanks make a header only if the row has as many fields. */
static bool has_header(const struct rows *rows, const struct row *row)
{
	if (rows->separator != BLANK_SEPARATOR)
		return rows->separator && slice_find(row->text, rows->separator) < row->text.end;
	return fields_column_at(row->text, BLANK_SEPARATOR, row->text.end) == rows->header_columns;
}

static enum role role_at(const struct rows *rows, const struct row *row, const char *place)
{
	const uint32_t column =
		has_header(rows, row) ? fields_column_at(row->text, rows->separator, place) : 0;

	return column <= MAX_NAMED_COLUMNS ? rows->roles[column] : ROLE_UNKNOWN;
}

static const char *next_field(const struct row *row, const struct entry *entry)
{
	return slice_skip((struct slice){ entry->text.end, row->text.end }, BETWEEN_FIELDS);
}

static bool follows(const struct row *row, const struct entry *entry)
{
	return next_field(row, entry - 1) == entry->text.start;
}

/* "sshd: A, B", "{ A, B }" and "A, B," enumerate addresses. They are no table, and have no columns.
 */
static bool is_enumeration(const struct row *row)
{
	const struct slice lead =
		slice_trim((struct slice){ row->text.start, row->entries->text.start });
	const char *last_end = row->entries[row->count - 1].text.end;

	for (size_t i = 1; i < row->count; i++)
		if (!follows(row, &row->entries[i]))
			return false;
	return row->count > 1 && ((lead.end > lead.start && strchr(":={[", lead.end[-1])) ||
				  (row->text.end == last_end + 1 && *last_end == ',' &&
				   row->entries[1].text.start[-1] == ' '));
}

static void remove_entry(struct row *row, size_t index)
{
	row->count--;
	memmove(&row->entries[index], &row->entries[index + 1],
		(row->count - index) * sizeof(*row->entries));
}

/* Makes one entry of an address and the netmask after it, or of an address that is repeated. */
static void join_entries(const struct rows *rows, struct row *row)
{
	for (size_t i = 1; i < row->count; i++) {
		struct entry *first = &row->entries[i - 1], *second = &row->entries[i];
		const struct slice gap =
			slice_trim((struct slice){ next_field(row, first), second->text.start });
		const int length = netmask_length(&second->range);

		if (!first->is_lone || !second->is_lone || first->is_malformed ||
		    second->is_malformed)
			continue;
		/* A table of all addresses starts with 0.255.255.255, and ends with a netmask. */
		const bool is_range =
			rows->pair_count ||
			(!first->range.first && first->text.start <= row->text.start + 1);

		if (length >= 0 && !is_range && first->range.family == HG_IPV4 &&
		    first->range.first < FIRST_MULTICAST_IPV4 &&
		    (gap.start == gap.end || role_of_name(gap) == ROLE_LENGTH) &&
		    role_at(rows, row, second->text.start) != ROLE_LAST &&
		    widen_to_prefix(&first->range, length)) {
			first->is_lone = false;
			first->text.end = second->text.end;
			remove_entry(row, i--);
		} else if (!rows->column && gap.start < gap.end &&
			   range_contains(&first->range, &second->range)) {
			remove_entry(row, i--);
		}
	}
}

/* Leaves the entries in the chosen column. Blanks may separate, with a comma only in a remark. */
static void keep_column(const struct rows *rows, struct row *row)
{
	const char separators[] = { has_header(rows, row) ? rows->separator :
							    fields_separator(row->text),
				    BLANK_SEPARATOR };
	size_t kept = 0;

	for (size_t s = 0; !kept && s < sizeof(separators); s++)
		for (size_t i = 0; i < row->count; i++)
			if (fields_column_at(row->text, separators[s],
					     row->entries[i].text.start) == rows->column)
				row->entries[kept++] = row->entries[i];
	row->count = kept;
}

/* A malformed word that stands apart after an entry, such as a version, is only a remark. */
static const struct entry *find_malformed(struct row *row)
{
	for (size_t i = 0; i < row->count; i++) {
		if (!row->entries[i].is_malformed)
			continue;
		if (!i || follows(row, &row->entries[i]))
			return &row->entries[i];
		remove_entry(row, i--);
	}
	return NULL;
}

static int fail_malformed(struct rows *rows, const struct row *row, const struct entry *entry,
			  struct error *err)
{
	const struct text text = slice_text(entry->text);

	entries_fail(entry->text, err);
	/* A file that pads every address would lose most of its lines to `skip_bad`. */
	if (strspn(text.s, "0123456789.") == strlen(PADDED_IPV4) && strstr(err->text, "octal"))
		return reading_doubt(rows->reading, row->line, err);
	return reading_skip(rows->reading, row->line, err);
}

static bool make_range(const struct entry *first, const struct entry *last, struct range *out)
{
	if (!first->is_lone || !last->is_lone || first->range.family != last->range.family ||
	    first->range.first > last->range.first)
		return false;
	*out = first->range;
	out->last = last->range.first;
	return true;
}

static bool is_range_by_header(const struct rows *rows, const struct row *row, struct range *out)
{
	const struct entry *ends[ROLE_LAST + 1] = { 0 };

	for (size_t i = 0; i < row->count; i++) {
		const enum role role = role_at(rows, row, row->entries[i].text.start);

		if (role <= ROLE_LAST)
			ends[role] = &row->entries[i];
	}
	return ends[ROLE_FIRST] && ends[ROLE_LAST] &&
	       make_range(ends[ROLE_FIRST], ends[ROLE_LAST], out);
}

/* Two unrelated addresses hardly ever span whole /24s or /64s, or exactly one prefix. */
static bool is_block(const struct range *range)
{
	const address_t host_bits = range->family == HG_IPV4 ? UINT8_MAX : UINT64_MAX;
	const address_t span = range->last - range->first;

	return (!(range->first & host_bits) && !(~range->last & host_bits)) ||
	       (span != 1 && !(span & (span + 1)) && !(range->first & span));
}

static int doubt_shape(struct rows *rows, uint32_t line, struct error *err)
{
	error_set(
		err,
		"two addresses on a line may be a range, or just those two; unless a header such as \"start,end\" says which, " REWRITE);
	return reading_doubt(rows->reading, line, err);
}

/* The ranges of a table are narrow and apart. A comma after the first pair continues a list. */
static bool could_be_table_row(const struct rows *rows, const struct row *row,
			       const struct range *pair)
{
	return !has_header(rows, row) && !range_is_wide(pair) &&
	       (rows->pair_count ? !range_overlaps(pair, &rows->last_pair) :
				   row->text.end[-1] != ',');
}

/* `column` would misread a range, or a line that has nothing but entries. */
static bool has_columns_to_choose(const struct rows *rows, const struct row *row, bool is_pair)
{
	const char separator = fields_separator(row->text);
	const char *after = next_field(row, &row->entries[row->count - 1]);

	if (rows->column || is_enumeration(row) ||
	    fields_column_at(row->text, separator, row->entries[0].text.start) ==
		    fields_column_at(row->text, separator, row->entries[1].text.start))
		return false;
	return has_header(rows, row) || !follows(row, &row->entries[1]) ||
	       (!is_pair && after < row->text.end && isalnum((unsigned char)*after));
}

/* Gives the entry of a row that has several. They are a range only if the file says so. */
static int read_several(struct rows *rows, const struct row *row, struct range *out,
			struct error *err)
{
	if (!rows->column && is_range_by_header(rows, row, out))
		return 0;

	const bool is_pair = !rows->column && row->count == 2 && follows(row, &row->entries[1]) &&
			     make_range(&row->entries[0], &row->entries[1], out);

	if (is_pair && !is_enumeration(row) &&
	    (is_block(out) || could_be_table_row(rows, row, out))) {
		rows->pair_count++;
		rows->last_pair = *out;
		rows->last_pair.line = row->line;
		rows->last_pair_is_block = is_block(out);
		return rows->other_count ? doubt_shape(rows, row->line, err) : 0;
	}
	error_set(err, "the line has both %s and %s, which may be %s; %s",
		  slice_text(row->entries[0].text).s, slice_text(row->entries[1].text).s,
		  is_pair ? "a range, or just those two" : "entries, or only one of them",
		  has_columns_to_choose(rows, row, is_pair) ?
			  "if one field holds the entries, choose it with `column`" :
			  REWRITE);
	return reading_doubt(rows->reading, row->line, err);
}

/* Returns the field that the header calls a length, or else the one after the entry. */
static const char *field_of_size(const struct rows *rows, const struct row *row)
{
	struct slice rest = row->text, field = { 0 };

	if (rows->length_column && has_header(rows, row))
		for (uint32_t column = 0; column < rows->length_column && rest.start; column++)
			field = fields_take(&rest, rows->separator);
	return field.start < field.end && slice_skip(field, "0123456789") == field.end ?
		       field.start :
		       next_field(row, row->entries);
}

/* Reads the number after a lone address as its length if the file says so, or else tallies it. */
static int read_number_beside(struct rows *rows, const struct row *row, struct range *out,
			      struct error *err)
{
	const char *field = field_of_size(rows, row);
	const bool has_slash =
		field > row->entries->text.end && field < row->text.end && *field == '/';
	const struct slice digits = { field + has_slash,
				      slice_skip((struct slice){ field + has_slash, row->text.end },
						 "0123456789") };
	uint64_t number = 0;

	if (digits.start == digits.end ||
	    (digits.end < row->text.end && !strchr(BETWEEN_FIELDS, *digits.end)) ||
	    !number_parse(slice_text(digits).s, UINT32_MAX, &number)) {
		size_tally_add(&rows->sizes, (struct size_fit){ 0 }, row->line);
		return 0;
	}

	const enum role role = has_slash ? ROLE_LENGTH : role_at(rows, row, field);

	if (role != ROLE_LENGTH)
		size_tally_add(&rows->sizes,
			       role == ROLE_NO_SIZE ? (struct size_fit){ 0 } :
						      size_fit_of(out, number),
			       row->line);
	if (role != ROLE_LENGTH || widen_to_prefix(out, number) || rows->column)
		return 0;
	error_set(
		err,
		"%s does not start a prefix of the length beside it; mend the line, or take the address alone with `column`",
		slice_text(row->entries->text).s);
	return reading_doubt(rows->reading, row->line, err);
}

static struct text prefix_option(const struct row_kind *kind)
{
	const int length = (int)(kind->lead.end - kind->lead.start);

	if (!length || length > 60 || memchr(kind->lead.start, '"', length))
		return (struct text){ "" };
	return text_format("`prefix: \"%.*s\"`", length, kind->lead.start);
}

static int check_kind(struct rows *rows, const struct row *row, const struct range *range,
		      struct error *err)
{
	const char *chosen = rows->reading->options->prefix ?: "";
	const struct slice entry = { row->entries->text.start,
				     row->entries[row->count - 1].text.end };
	const bool is_bare = entry.start == row->text.start && entry.end == row->text.end;
	const struct row_kind kind =
		is_bare ? (struct row_kind){ .set = { entry.start, entry.start } } :
			  row_kind_of(row->text, entry, strlen(chosen));

	if (kind.kind == KIND_EXCEPTION) {
		error_set(
			err,
			"%s makes this line an exception, which a list cannot have, and no option settles that; write the entries that remain",
			quoted(slice_text(kind.word).s).s);
		return reading_doubt(rows->reading, row->line, err);
	}
	if (!rows->first[range->family].line)
		rows->first[range->family] = (struct first_row){ row->line, kind };
	for (size_t family = 0; family < HG_FAMILIES; family++) {
		const struct first_row *first = &rows->first[family];

		if (!first->line || row_kinds_agree(&first->kind, &kind, family == range->family))
			continue;

		const struct text one = prefix_option(&first->kind), other = prefix_option(&kind);

		error_set(err, "%s is of another kind than line %u",
			  quoted(slice_text(row->text).s).s, first->line);
		if (one.s[0] && other.s[0] && strcmp(one.s, other.s) != 0)
			error_set(err, "%s; choose one kind, with %s or %s", err->text, one.s,
				  other.s);
		else
			error_set(
				err,
				"%s, and no option settles that; keep each kind in a file of its own",
				err->text);
		return reading_doubt(rows->reading, row->line, err);
	}
	return 0;
}

int rows_add(struct rows *rows, struct row *row, struct error *err)
{
	join_entries(rows, row);
	if (rows->column && !is_enumeration(row))
		keep_column(rows, row);
	if (!row->count) {
		error_set(
			err,
			"the line has no address in column %u; check `column`, or choose lines with `prefix`",
			rows->column);
		return reading_skip(rows->reading, row->line, err);
	}

	const struct entry *malformed = find_malformed(row);
	struct range range = row->entries->range;
	int rc = 0;

	if (malformed)
		return fail_malformed(rows, row, malformed, err);
	if (row->count > 1)
		rc = read_several(rows, row, &range, err);
	else if (!rows->other_count++ && rows->pair_count)
		rc = doubt_shape(rows, rows->last_pair.line, err);
	if (!rc && row->count == 1 && row->entries->is_lone)
		rc = read_number_beside(rows, row, &range, err);
	rc = rc ?: check_kind(rows, row, &range, err);
	return rc ?: reading_add(rows->reading, range, row->line, err);
}

int rows_finish(struct rows *rows, struct error *err)
{
	/* One row does not make a table. */
	if (rows->pair_count == 1 && !rows->last_pair_is_block)
		return doubt_shape(rows, rows->last_pair.line, err);
	if (size_tally_check(&rows->sizes, err))
		return reading_doubt(rows->reading, rows->sizes.first_line, err);
	return 0;
}
