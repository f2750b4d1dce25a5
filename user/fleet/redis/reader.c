// SPDX-License-Identifier: MIT
/* Wraps hiredis's function that allocates an array with a check of its length. */
#include "fleet/redis/reader.h"

/* hiredis allocates a whole array when it reads the header, before any element has arrived. */
#define MAX_ELEMENTS 4096

#if HIREDIS_MAJOR
typedef size_t element_count;
#else
typedef int element_count;
#endif

static redisReplyObjectFunctions plain, bounded;

static void *create_array(const redisReadTask *task, element_count count)
{
	/*
	 * Nested arrays are short: a master's replicas in ROLE's reply, or the fields of one host.
	 */
	element_count most = task->parent ? 64 : MAX_ELEMENTS;

	return count > most ? NULL : plain.createArray(task, count);
}

redisReader *reader_new(void)
{
	redisReader *reader = redisReaderCreate();

	bounded = plain = *reader->fn;
	bounded.createArray = create_array;
	reader->fn = &bounded;
	return reader;
}
