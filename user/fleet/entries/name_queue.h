/* SPDX-License-Identifier: MIT */
/* A set of names, which come out in the order in which they went in. A zeroed struct is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct queued_name {
	struct queued_name *previous, *next;
	char *note; /* or NULL; it is freed with the name */
	char name[];
};

struct name_queue {
	void *by_name; /* a tsearch() tree */
	struct queued_name *first, *last;
	size_t count;
};

/* Puts @name at the end, even if it is there already. It takes @note, which may be NULL. */
void name_queue_add(struct name_queue *queue, const char *name, char *note);

/* Returns whether @name was in the queue. */
bool name_queue_remove(struct name_queue *queue, const char *name);

/* Removes the first name and copies it to @out. Returns false if there is none. */
bool name_queue_take(struct name_queue *queue, char *out, size_t size);

void cleanup_name_queue(struct name_queue *queue);
