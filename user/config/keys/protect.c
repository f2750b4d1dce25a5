// SPDX-License-Identifier: MIT
/* Reads and prints `protect`, which is a mode or else a mapping. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "config/schema.h"

static int read_mode(struct reader *reader, const struct node *value, void *object)
{
	struct protect_config *protect = object;
	unsigned int is_on;

	if (value->type == NODE_SCALAR && !strcasecmp(value->text, "observe"))
		protect->mode = HG_PROTECT_OBSERVE;
	else if (value->type == NODE_SCALAR &&
		 !keyword_parse(boolean_keywords, "value", value->text, &is_on, reader->err))
		protect->mode = is_on ? HG_PROTECT_ON : HG_PROTECT_OFF;
	else
		return fail_value(reader, value, "`on`, `observe` or `off`");
	return 0;
}

static int write_mode(struct writer *writer, const void *protect)
{
	return write_text(writer,
			  protect_mode_text(((const struct protect_config *)protect)->mode));
}

static int read_floor(struct reader *reader, const struct node *value, void *object)
{
	struct protect_config *protect = object;

	if (read_rate(reader, value, &protect->floor))
		return -EINVAL;

	const double per_s = rate_per_second(&protect->floor.rate);

	if (protect->floor.rate.unit == UNIT_BYTES || per_s < HG_MIN_FLOOR_PER_S ||
	    per_s > HG_MAX_FLOOR_PER_S)
		return fail_value(reader, value, "a rate of packets from 10/s to 10M/s");
	return 0;
}

static const struct key protect_keys[] = {
	{ "mode", read_mode, write_mode, WHOLE },
	{ "floor", read_floor, write_rate, WHOLE },
	{ 0 },
};

_Static_assert(offsetof(struct protect_config, floor) == 0, "write_rate() gets the whole struct");

int read_protect(struct reader *reader, const struct node *value, void *protect)
{
	((struct protect_config *)protect)->mode = HG_PROTECT_ON;
	return value->type == NODE_MAPPING ? read_mapping(reader, value, protect_keys, protect) :
					     read_mode(reader, value, protect);
}

int write_protect(struct writer *writer, const void *object)
{
	const struct protect_config *protect = object;

	if (protect->floor.rate.count)
		return write_mapping(writer, protect_keys, protect, LAYOUT_INLINE);
	return protect->mode ? write_mode(writer, protect) : 0;
}

const char *protect_mode_text(enum hg_protect_mode mode)
{
	return mode == HG_PROTECT_ON ? "on" : mode == HG_PROTECT_OBSERVE ? "observe" : "off";
}

uint32_t protect_floor_per_s(const struct protect_config *protect)
{
	return protect->floor.rate.count ? (uint32_t)ceil(rate_per_second(&protect->floor.rate)) :
					   HG_DEFAULT_FLOOR_PER_S;
}
