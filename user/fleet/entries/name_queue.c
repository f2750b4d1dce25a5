// SPDX-License-Identifier: MIT
#include "fleet/entries/name_queue.h"

#include <search.h>
#include <string.h>

#include "base/memory.h"

static int compare_names(const void *first, const void *second)
{
	return strcmp(first, second);
}

void name_queue_add(struct name_queue *queue, const char *name, char *note)
{
	const size_t size = strlen(name) + 1;
	struct queued_name *item = xcalloc(1, sizeof(*item) + size);

	name_queue_remove(queue, name);
	if (!tsearch(memcpy(item->name, name, size), &queue->by_name, compare_names))
		memory_exhausted();
	item->note = note;
	item->previous = queue->last;
	*(queue->last ? &queue->last->next : &queue->first) = item;
	queue->last = item;
	queue->count++;
}

bool name_queue_remove(struct name_queue *queue, const char *name)
{
	char *const *key = tfind(name, &queue->by_name, compare_names);

	if (!key)
		return false;

	/* The tree's keys are the names inside the items. */
	CLEANUP(free)
	struct queued_name *item = (void *)(*key - offsetof(struct queued_name, name));

	tdelete(name, &queue->by_name, compare_names);
	*(item->previous ? &item->previous->next : &queue->first) = item->next;
	*(item->next ? &item->next->previous : &queue->last) = item->previous;
	queue->count--;
	free(item->note);
	return true;
}

bool name_queue_take(struct name_queue *queue, char *out, size_t size)
{
	if (!queue->first)
		return false;
	snprintf(out, size, "%s", queue->first->name);
	return name_queue_remove(queue, queue->first->name);
}

void cleanup_name_queue(struct name_queue *queue)
{
	while (queue->first)
		name_queue_remove(queue, queue->first->name);
}
