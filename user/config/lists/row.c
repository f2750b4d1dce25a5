// SPDX-License-Identifier: MIT
/* Reduces the addresses of a row to one entry, or refuses it. */
#include "config/lists/row.h"

#include <errno.h>
#include <string.h>

#include "config/prefix/wide_entries.h"

static struct entry *entry_at(struct row *row, size_t index)
{
	return &row->record.entries[index].entry;
}

char row_before(const struct row *row, const char *place)
{
	while (place > row->text.start && strchr(" \"'", place[-1]))
		place--;
	return place > row->text.start ? place[-1] : ',';
}

struct name row_column_name(const struct row *row, uint32_t column)
{
	return row->header && column <= row->header->count ? row->header->names[column - 1] :
							     (struct name){ 0 };
}

/* Returns the words between the entry at @index and the one before it. */
static struct slice gap_before(struct row *row, size_t index)
{
	struct slice gap = { entry_at(row, index - 1)->text.end, entry_at(row, index)->text.start };

	gap.start = slice_skip(gap, BETWEEN_FIELDS);
	return gap;
}

/* A title has words too, so blanks make a header only if the row has as many fields. */
static bool header_fits(const struct header *header, struct slice text)
{
	if (header->separator == BLANK_SEPARATOR)
		return fields_separator(text) == BLANK_SEPARATOR &&
		       fields_column_at(text, BLANK_SEPARATOR, text.end) == header->count;
	return header->separator && slice_find(text, header->separator) < text.end;
}

/* Two unrelated addresses hardly ever span whole /24s or /64s, or exactly one prefix. */
static bool is_block(const struct range *range)
{
	const address_t host_bits = range->family == HG_IPV4 ? UINT8_MAX : UINT64_MAX;
	const address_t span = range->last - range->first;

	return (!(range->first & host_bits) && !(~range->last & host_bits)) ||
	       (span != 1 && !(span & (span + 1)) && !(range->first & span));
}

/* Gives the range of a row that has just two addresses, side by side and rising. */
static bool is_pair(struct row *row, struct entry *out)
{
	*out = *entry_at(row, 0);
	return row->record.count == 2 && slice_is_empty(gap_before(row, 1)) &&
	       entry_extend(out, entry_at(row, 1));
}

/* "sshd: A, B" and "{ A, B }" have no columns. */
static bool is_enumeration(struct row *row)
{
	return row->record.count > 1 && slice_is_empty(gap_before(row, 1)) &&
	       strchr(":={[", row_before(row, entry_at(row, 0)->text.start));
}

/* Returns whether the row's pair is a range because the file is a table of such rows. */
static bool is_table_row(const struct rows *rows, struct row *row, const struct entry *pair)
{
	if (rows->column || is_enumeration(row))
		return false;
	/* A table's ranges are narrow and apart. "deny A B" and a first "A, B," are no table. */
	return is_block(&pair->range) ||
	       (!row->header && !range_is_wide(&pair->range) &&
		strchr(TABLE_SEPARATORS, row_before(row, pair->text.start)) &&
		(rows->pair_count ? !range_overlaps(&pair->range, &rows->last_pair) :
				    row->text.end[-1] != ','));
}

/* A table of all addresses starts with a router's wildcard, and ends with a netmask. */
static bool continues_ranges(const struct rows *rows, struct row *row)
{
	struct entry pair;

	return !rows->single_count && is_pair(row, &pair) && is_table_row(rows, row, &pair) &&
	       (rows->pair_count || row->separator != BLANK_SEPARATOR);
}

/* Returns whether the entry at @index is the netmask of the one before, which it then widens. */
static bool join_netmask(const struct rows *rows, struct row *row, size_t index)
{
	const int length = netmask_length(entry_at(row, index));
	const struct slice gap = gap_before(row, index);
	struct entry *address = entry_at(row, index - 1);

	if (length < 0 || row->record.entries[index].role == ROLE_LAST ||
	    address->range.family != HG_IPV4 ||
	    !(slice_is_empty(gap) || role_of_name(gap) == ROLE_MASK) ||
	    continues_ranges(rows, row) || !entry_widen(address, length))
		return false;
	address->text.end = entry_at(row, index)->text.end;
	return true;
}

/* Apart from the entry before, a version number or the same address is only part of a remark. */
static bool is_remark(const struct rows *rows, struct row *row, size_t index)
{
	const struct entry *entry = entry_at(row, index), *before = entry_at(row, index - 1);

	return !rows->column && !slice_is_empty(gap_before(row, index)) &&
	       (entry->is_malformed || range_contains(&before->range, &entry->range));
}

/* Gives each address its column and that column's role, and removes those that are no entries. */
static void name_entries(const struct rows *rows, struct row *row)
{
	struct record *record = &row->record;

	for (size_t i = 0; i < record->count; i++) {
		struct record_entry *named = &record->entries[i];

		named->place = fields_column_at(row->text, row->separator, named->entry.text.start);

		const struct name name = row_column_name(row, named->place);

		named->role = name.role;
		if (record_note_mask(record, name, &named->entry) ||
		    (i && (join_netmask(rows, row, i) || (!name.role && is_remark(rows, row, i)))))
			record_remove(record, i--);
	}
}

/* Leaves the entries in @column. Blanks may separate, with a comma only in a remark. */
static void keep_column(struct row *row, uint32_t column)
{
	struct record *record = &row->record;
	size_t kept = 0;

	for (size_t i = 0; i < record->count; i++)
		if (record->entries[i].place == column)
			record->entries[kept++] = record->entries[i];
	for (size_t i = 0; !kept && i < record->count; i++)
		if (fields_column_at(row->text, BLANK_SEPARATOR, entry_at(row, i)->text.start) ==
		    column)
			record->entries[kept++] = record->entries[i];
	record->count = kept;
}

/* `column` would misread a range, or a line that has nothing but entries. */
static int doubt_several(struct rows *rows, struct row *row, struct error *err)
{
	const struct record *record = &row->record;
	const struct slice after = { entry_at(row, record->count - 1)->text.end, row->text.end };
	const bool has_more = !slice_is_empty(gap_before(row, 1)) || slice_has_word(after);
	struct entry pair = *entry_at(row, 0);
	const bool is_pair = record->count == 2 && entry_extend(&pair, entry_at(row, 1));
	const bool has_columns =
		!rows->column && !is_enumeration(row) &&
		record->entries[0].place != record->entries[1].place &&
		(row->header || (has_more && (!is_pair || range_is_wide(&pair.range))));

	error_set(err, "the line has both %s and %s, which may be %s; %s",
		  slice_text(entry_at(row, 0)->text).s, slice_text(entry_at(row, 1)->text).s,
		  is_pair ? "a range, or just those two" : "entries, or only one of them",
		  has_columns ? "if one field holds the entries, choose it with `column`" :
				WRITE_ONE_ENTRY);
	return reading_doubt(rows->reading, row->line, err);
}

/* Leaves the row's entry in its first place. Several are a range only if the file says so. */
static int choose_entry(struct rows *rows, struct row *row, struct error *err)
{
	struct record *record = &row->record;
	const size_t count = record->count;
	struct entry pair;

	if (record_doubt(rows->reading, record_join(record), &entry_at(row, 0)->range, err))
		return -EINVAL;
	/* Beside a range that the header has joined, other addresses only describe it. */
	for (size_t i = 0; record->count < count && i < record->count; i++)
		if (record->entries[i].role == ROLE_FIRST) {
			record->entries[0] = record->entries[i];
			record->count = 1;
		}
	if (record->count == 1) {
		rows->single_count++;
		return 0;
	}

	const bool has_pair = is_pair(row, &pair),
		   is_range = has_pair && is_table_row(rows, row, &pair);
	const int rc = is_range ? 0 : doubt_several(rows, row, err);

	if (is_range) {
		rows->pair_count++;
		rows->last_pair = pair.range;
	}
	/* A list that was in force goes on in spite of the doubt, and keeps its range. */
	if (has_pair)
		*entry_at(row, 0) = pair;
	return rc;
}

int rows_add(struct rows *rows, struct row *row, struct error *err)
{
	struct record *record = &row->record;
	const struct entry *entry = entry_at(row, 0);
	struct label label = { .line = row->line };

	row->header = header_fits(&rows->header, row->text) ? &rows->header : NULL;
	row->separator = row->header ? row->header->separator : fields_separator(row->text);
	name_entries(rows, row);
	if (rows->column && !is_enumeration(row))
		keep_column(row, rows->column);
	if (!record->count) {
		error_set(
			err,
			"the line has no address in column %u; check `column`, or choose lines with `prefix`",
			rows->column ?: 1);
		return reading_skip(rows->reading, row->line, err);
	}
	for (size_t i = 0; i < record->count; i++) {
		entry_at(row, i)->range.line = row->line;
		if (entry_at(row, i)->is_malformed && entries_fail(entry_at(row, i)->text, err))
			return reading_skip(rows->reading, row->line, err);
	}
	row_read_label(rows, row, &label);

	const int rc = choose_entry(rows, row, err) ?: row_check_label(rows, row, &label, err);

	return rc ?: reading_add(rows->reading, entry->range, row->line, err);
}

int rows_finish(struct rows *rows, struct error *err)
{
	/* Pairs make a table only if all rows are such, and one row is too few to tell. */
	if (rows->pair_count &&
	    (rows->single_count || (rows->pair_count == 1 && !is_block(&rows->last_pair))))
		return record_doubt(rows->reading, RECORD_BARE_PAIR, &rows->last_pair, err);
	return agreement_check_sizes(&rows->agreement, rows->reading, err);
}
