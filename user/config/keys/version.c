// SPDX-License-Identifier: MIT
/* Reads and prints `version`, which the rules file and each included file may have. */
#include "config/schema.h"

#define FORMAT_VERSION 1

int read_version(struct reader *reader, const struct node *value, void *config)
{
	uint32_t version;

	if (read_number(reader, value, 1, UINT32_MAX, &version))
		return fail_value(reader, value, "the number 1");
	if (version > FORMAT_VERSION)
		return fail_at(
			reader, value,
			"version \"%u\" is newer than this headgate reads (%d); upgrade headgate",
			version, FORMAT_VERSION);
	return 0;
}

int write_version(struct writer *writer, const void *config)
{
	return write_number(writer, FORMAT_VERSION);
}
