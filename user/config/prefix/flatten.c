// SPDX-License-Identifier: MIT
/*
 * A sweep over each family's addresses, in ascending order. It stops wherever an entry begins or a
 * list's narrowest entry ends. There it works out each layer's label (which of its lists wins),
 * finds the class with those labels, and adds a boundary if the class has changed.
 */
#include "config/prefix/flatten.h"

#include <errno.h>
#include <string.h>

#include "base/headroom.h"
#include "config/prefix/intervals.h"

#define LAST_ADDRESS (~(address_t)0)

/*
 * The entries of one list that the sweep has reached, with the narrowest on top. An entry that has
 * ended is removed only when it comes to the top.
 */
struct heap {
	const struct interval **items;
	size_t count, capacity;
};

struct use {
	uint32_t layer;
	uint8_t label;
};

/* A list, with the layers that use it. It is swept once, however many those are. */
struct swept_list {
	const struct list *list;
	struct use *uses;
	size_t use_count;
	struct heap heap;
	/* The class of addresses that are in this list alone, or 0 until one is found. */
	int class_alone;
};

/* One pass over a family's addresses, in ascending order. */
struct sweep {
	struct interval *entries; /* sorted by first address */
	size_t entry_count;
	struct swept_list *lists;
	size_t list_count;
	uint32_t *open_lists; /* indexes of the lists that hold the current address */
	size_t open_count;
	uint8_t *labels;   /* each layer's label at the current address */
	address_t *widths; /* the width of the entry that gave each layer its label */
};

struct classes {
	uint8_t *labels;
	size_t layer_count;
	size_t count;
	uint16_t sorted[HG_MAX_CLASSES]; /* class ids, ordered by their labels */
};

static address_t width_of(const struct interval *entry)
{
	return entry->last - entry->first;
}

static bool is_narrower(const struct interval *a, const struct interval *b)
{
	return width_of(a) < width_of(b);
}

static void heap_push(struct heap *heap, const struct interval *entry)
{
	size_t at = heap->count++;

	for (; at && is_narrower(entry, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
		heap->items[at] = heap->items[(at - 1) / 2];
	heap->items[at] = entry;
}

static void heap_pop(struct heap *heap)
{
	const struct interval *moved = heap->items[--heap->count];
	size_t at = 0;

	for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
		if (child + 1 < heap->count &&
		    is_narrower(heap->items[child + 1], heap->items[child]))
			child++;
		if (!is_narrower(heap->items[child], moved))
			break;
		heap->items[at] = heap->items[child];
	}
	heap->items[at] = moved;
}

/* Returns the class with these labels, which it adds if it is new; or -1 if there is no room. */
static int class_for(struct classes *classes, const uint8_t *labels)
{
	size_t size = classes->layer_count, low = 0, high = classes->count;

	while (low < high) {
		size_t middle = (low + high) / 2;
		int order = memcmp(labels, &classes->labels[classes->sorted[middle] * size], size);

		if (!order)
			return classes->sorted[middle];
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	if (classes->count == HG_MAX_CLASSES)
		return -1;
	memmove(&classes->sorted[low + 1], &classes->sorted[low],
		(classes->count - low) * sizeof(classes->sorted[0]));
	classes->sorted[low] = classes->count;
	memcpy(&classes->labels[classes->count * size], labels, size);
	return (int)classes->count++;
}

static void add_use(struct sweep *sweep, const struct list *list, struct use use)
{
	size_t i = 0;

	while (i < sweep->list_count && sweep->lists[i].list != list)
		i++;
	if (i == sweep->list_count)
		array_append(sweep->lists, sweep->list_count)->list = list;
	*array_append(sweep->lists[i].uses, sweep->lists[i].use_count) = use;
}

static int gather_entries(struct sweep *sweep, enum hg_family family, struct error *err)
{
	size_t count = 0;

	for (size_t i = 0; i < sweep->list_count; i++)
		for (size_t j = 0; j < sweep->lists[i].list->count; j++)
			count += sweep->lists[i].list->ranges[j].family == family;
	if (headroom_grow(&sweep->entries, 0, count * sizeof(*sweep->entries), err))
		return -ENOMEM;
	for (size_t i = 0; i < sweep->list_count; i++) {
		const struct list *list = sweep->lists[i].list;

		for_each_in(at, list->ranges, list->count)
			if (at->family == family)
				sweep->entries[sweep->entry_count++] =
					(struct interval){ at->first, at->last, i };
	}
	intervals_sort(sweep->entries, sweep->entry_count);
	return 0;
}

static int open_entry(struct sweep *sweep, const struct interval *entry, struct error *err)
{
	struct heap *heap = &sweep->lists[entry->list].heap;

	if (heap->count == heap->capacity) {
		size_t capacity = heap->capacity * 2 + 1;

		if (headroom_grow(&heap->items, heap->count * sizeof(void *),
				  capacity * sizeof(void *), err))
			return -ENOMEM;
		heap->capacity = capacity;
	}
	if (!heap->count)
		sweep->open_lists[sweep->open_count++] = entry->list;
	heap_push(heap, entry);
	return 0;
}

/*
 * Removes the entries that ended before @address. Returns the last address up to which no list's
 * narrowest entry ends.
 */
static address_t close_entries(struct sweep *sweep, address_t address)
{
	address_t last = LAST_ADDRESS;

	for (size_t i = sweep->open_count; i--;) {
		struct heap *heap = &sweep->lists[sweep->open_lists[i]].heap;

		while (heap->count && heap->items[0]->last < address)
			heap_pop(heap);
		if (!heap->count)
			sweep->open_lists[i] = sweep->open_lists[--sweep->open_count];
		else if (heap->items[0]->last < last)
			last = heap->items[0]->last;
	}
	return last;
}

/* In each layer the narrowest entry wins, and the later list on a tie. */
static void pick_labels(struct sweep *sweep, size_t layer_count)
{
	memset(sweep->labels, 0, layer_count);
	for (size_t i = 0; i < sweep->open_count; i++) {
		const struct swept_list *list = &sweep->lists[sweep->open_lists[i]];
		const address_t width = width_of(list->heap.items[0]);

		for_each_in(use, list->uses, list->use_count) {
			uint8_t *label = &sweep->labels[use->layer];
			address_t *best = &sweep->widths[use->layer];

			if (!*label || width < *best || (width == *best && use->label > *label)) {
				*label = use->label;
				*best = width;
			}
		}
	}
}

/*
 * Returns the class of the current address, or -1 as class_for() does. Most addresses of a long
 * list are in no other, so that case is cached.
 */
static int current_class(struct sweep *sweep, struct classes *classes)
{
	if (!sweep->open_count)
		return 0;

	struct swept_list *first = &sweep->lists[sweep->open_lists[0]];
	const bool alone = sweep->open_count == 1;

	if (alone && first->class_alone)
		return first->class_alone;
	pick_labels(sweep, classes->layer_count);

	int class_id = class_for(classes, sweep->labels);

	if (alone)
		first->class_alone = class_id;
	return class_id;
}

static int add_boundary(struct boundaries *out, address_t address, int class_id, struct error *err)
{
	if (class_id < 0)
		return fail(err, E2BIG,
			    "the address lists overlap in more than %d different ways; "
			    "use fewer lists, or let rules share one",
			    HG_MAX_CLASSES);
	if (out->count && out->items[out->count - 1].class_id == (uint32_t)class_id)
		return 0;
	if (array_reserve(out->items, out->count, err))
		return -ENOMEM;
	out->items[out->count++] = (struct boundary){ address, class_id };
	return 0;
}

static int run_sweep(struct sweep *sweep, address_t end, struct classes *classes,
		     struct boundaries *out, struct error *err)
{
	const struct interval *entries = sweep->entries;
	address_t address = 0, last;
	size_t next = 0;
	int rc = 0;

	do {
		while (!rc && next < sweep->entry_count && entries[next].first == address)
			rc = open_entry(sweep, &entries[next++], err);
		last = close_entries(sweep, address);
		if (next < sweep->entry_count && entries[next].first <= last)
			last = entries[next].first - 1;
		rc = rc ?: add_boundary(out, address, current_class(sweep, classes), err);
		address = last + 1;
	} while (!rc && last < end);
	return rc;
}

static void cleanup_sweep(struct sweep *sweep)
{
	for (size_t i = 0; i < sweep->list_count; i++) {
		free(sweep->lists[i].uses);
		free(sweep->lists[i].heap.items);
	}
	free(sweep->entries);
	free(sweep->lists);
	free(sweep->open_lists);
	free(sweep->labels);
	free(sweep->widths);
}

static int flatten_family(const struct prefix_layer *layers, enum hg_family family,
			  struct classes *classes, struct boundaries *out, struct error *err)
{
	CLEANUP(sweep) struct sweep sweep = { 0 };

	for (size_t i = 0; i < classes->layer_count; i++)
		for (size_t j = 0; j < layers[i].list_count; j++)
			if (layers[i].lists[j] && layers[i].lists[j]->count)
				add_use(&sweep, layers[i].lists[j], (struct use){ i, j + 1 });
	sweep.open_lists = xcalloc(sweep.list_count, sizeof(*sweep.open_lists));
	sweep.labels = xcalloc(classes->layer_count, sizeof(*sweep.labels));
	sweep.widths = xcalloc(classes->layer_count, sizeof(*sweep.widths));

	int rc = gather_entries(&sweep, family, err);

	if (rc || !sweep.entry_count)
		return rc;
	return run_sweep(&sweep, family == HG_IPV4 ? UINT32_MAX : LAST_ADDRESS, classes, out, err);
}

int prefix_flatten(const struct prefix_layer *layers, size_t layer_count, struct flat_lists *out,
		   struct error *err)
{
	struct flat_lists flat = { .labels = xcalloc(HG_MAX_CLASSES * layer_count, 1) };
	struct classes classes = { .labels = flat.labels, .layer_count = layer_count, .count = 1 };
	int rc = 0;

	for (enum hg_family family = HG_IPV4; !rc && family < HG_FAMILIES; family++)
		rc = flatten_family(layers, family, &classes, &flat.families[family], err);
	flat.class_count = classes.count;
	if (rc)
		flat_lists_release(&flat);
	else
		*out = flat;
	return rc;
}

void flat_lists_release(struct flat_lists *flat)
{
	for (size_t i = 0; i < HG_FAMILIES; i++)
		free(flat->families[i].items);
	free(flat->labels);
}
