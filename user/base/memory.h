/* SPDX-License-Identifier: MIT */
/*
 * Allocation that cannot fail, and scope-bound cleanup. Running out of memory ends the process,
 * which leaves the XDP program enforcing. What grows with the lists uses headroom.h instead.
 */
#pragma once

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* An empty array may be NULL, which takes no offset. */
#define for_each_in(each, items, count) \
	for (typeof(*(items)) *(each) = (items); (each) && (each) < (items) + (count); (each)++)
#define for_each_item(each, all) for_each_in(each, (all)->items, (all)->count)
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* for qsort() */

void memory_exhausted(void) __attribute__((noreturn));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) __attribute__((returns_nonnull, format(printf, 1, 2)));

void *array_grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

/* Appends a zeroed element and gives its address. @items must only ever have grown this way. */
#define array_append(items, count)                                                \
	({                                                                        \
		(items) = array_grow(items, count, sizeof(__typeof__(*(items)))); \
		&(items)[(count)++];                                              \
	})

/* DEFINE_CLEANUP(FILE *, fclose) makes `CLEANUP(fclose) FILE *file = ...` close at scope end. */
#define DEFINE_CLEANUP(type, release)                                   \
	static inline void cleanup_##release(__typeof__(type) *pointer) \
	{                                                               \
		if (*pointer)                                           \
			release(*pointer);                              \
	}
#define CLEANUP(release) __attribute__((cleanup(cleanup_##release), unused))

DEFINE_CLEANUP(FILE *, fclose)

static inline void cleanup_free(void *pointer)
{
	free(*(void **)pointer);
}

static inline void cleanup_close(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

#define SWAP(a, b)                         \
	do {                               \
		__typeof__(a) held_ = (a); \
		(a) = (b);                 \
		(b) = held_;               \
	} while (0)

/* These hand a resource over: they return the variable's value, and disarm its cleanup. */
#define take_pointer(variable) TAKE(variable, NULL)
#define take_fd(variable) TAKE(variable, -1)
#define TAKE(variable, nothing)                           \
	({                                                \
		__typeof__(variable) taken_ = (variable); \
		(variable) = (nothing);                   \
		taken_;                                   \
	})
