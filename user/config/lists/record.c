// SPDX-License-Identifier: MIT
#include "config/lists/record.h"

#include <ctype.h>
#include <string.h>

#include "base/keywords.h"

#define LARGEST_COUNT (1 << 24)
#define SMALLEST_BLOCK 4
#define LARGEST_LOOSE_SIZE 256

void record_clear(struct record *record)
{
	memset(record, 0, offsetof(struct record, entries));
}

void record_remove(struct record *record, size_t index)
{
	record->count--;
	memmove(&record->entries[index], &record->entries[index + 1],
		(record->count - index) * sizeof(*record->entries));
}

enum kind record_note(struct record *record, struct name name, struct slice value)
{
	const enum kind kind = kind_of_value(name.text, value);
	const bool has_slash = value.start < value.end && *value.start == '/';
	uint64_t number;

	record->kind |= kind;
	value.start += has_slash;
	if (value.start == value.end || !isdigit((unsigned char)*value.start) ||
	    !number_parse(slice_text(value).s, UINT32_MAX, &number))
		return kind;
	if (name.role == ROLE_LAST)
		record->end = number;
	if (name.role == ROLE_LOOSE_SIZE)
		record->has_loose_size = number && number <= LARGEST_LOOSE_SIZE;
	if (has_slash || name.role == ROLE_LENGTH || name.role == ROLE_MASK)
		record->length = number;
	else if (name.role != ROLE_NO_SIZE && record->number_count < RECORD_MAX_VALUES)
		record->numbers[record->number_count++] = number;
	return kind;
}

bool record_note_mask(struct record *record, struct name name, const struct entry *entry)
{
	if (name.role != ROLE_MASK || netmask_length(entry) < 0)
		return false;
	record->length = netmask_length(entry);
	return true;
}

/* Returns the index of the first lone address that has @role; or the count. */
static size_t find_lone(const struct record *record, enum role role)
{
	size_t i = 0;

	while (i < record->count &&
	       !(record->entries[i].entry.is_lone && (!role || record->entries[i].role == role)))
		i++;
	return i;
}

enum record_fault record_join(struct record *record)
{
	const size_t first = find_lone(record, ROLE_FIRST), last = find_lone(record, ROLE_LAST),
		     any = find_lone(record, ROLE_UNKNOWN);

	if (first < record->count && last < record->count) {
		if (!entry_extend(&record->entries[first].entry, &record->entries[last].entry))
			return RECORD_ODD_ENDS;
		record_remove(record, last);
		return RECORD_SOUND;
	}
	if (any == record->count)
		return RECORD_SOUND;

	struct entry *entry = &record->entries[any].entry;

	if (record->length)
		return entry_widen(entry, record->length) ? RECORD_SOUND : RECORD_ODD_LENGTH;
	if (entry->range.family == HG_IPV6 ?
		    record->end && record->end <= UINT16_MAX :
		    record->end > (uint8_t)entry->range.first && record->end <= UINT8_MAX)
		return RECORD_SHORT_END;
	return first < record->count && record->number_count ? RECORD_LONE_START : RECORD_SOUND;
}

int record_doubt(struct list_reading *reading, enum record_fault fault, const struct range *range,
		 struct error *err)
{
	const struct list_options *options = reading->options;
	const bool is_chosen = options->keys.count || options->column || options->column_name;

	if (fault == RECORD_ODD_ENDS)
		error_set(err, "the first and the last address make no range; mend the record");
	else if (fault == RECORD_ODD_LENGTH && !is_chosen)
		error_set(
			err,
			"%s does not start a prefix of the length beside it; mend it, or take the address alone with `%s`",
			range_text(range).s,
			list_file_format(options) == LIST_JSON ? "key" : "column");
	else if (fault == RECORD_BARE_PAIR)
		error_set(
			err,
			"two addresses without names such as \"start\" and \"end\" may be a range, or just those two; " WRITE_ONE_ENTRY);
	else if (fault == RECORD_SHORT_END || (fault == RECORD_LONE_START && !is_chosen))
		error_set(err, "the number beside %s may say where a range ends; " WRITE_ONE_ENTRY,
			  range_text(range).s);
	else if (fault == RECORD_EMBEDDED)
		error_set(
			err,
			"%s is in a member's name or a longer string, where no option reads it; if it is no entry, choose the entries' member with `key`",
			range_text(range).s);
	else
		return 0;
	return reading_doubt(reading, range->line, err);
}

static bool could_be_count(const struct range *address, uint64_t number)
{
	if (address->family != HG_IPV4 || number < 2 || number > LARGEST_COUNT)
		return false;
	/* Registries count from the start of a /24, or of a block of that size. */
	return !(uint8_t)address->first ||
	       (number >= SMALLEST_BLOCK && !((number | address->first) & (number - 1)));
}

struct size_fit record_size_fit(const struct record *record, const struct entry *entry)
{
	struct size_fit fit = { .has_number = entry->is_lone && record->number_count };

	for (size_t i = 0; fit.has_number && i < record->number_count; i++) {
		const uint32_t number = record->numbers[i];
		const bool is_host_size =
			number == 1 || number == (entry->range.family == HG_IPV4 ? 32 : 128);
		struct entry network = *entry;

		fit.is_host_size |= is_host_size;
		fit.fits |= could_be_count(&entry->range, number) ||
			    (!is_host_size && entry_widen(&network, number));
	}
	fit.is_loose = fit.has_number && record->has_loose_size && !fit.fits && !fit.is_host_size;
	fit.fits |= fit.is_loose;
	return fit;
}
