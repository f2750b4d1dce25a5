// SPDX-License-Identifier: MIT
/*
 * Lays sorted boundaries out as the tree of cache lines that abi/prefix_table.h describes.
 *
 * Each 32-bit word of the address is a key. build_word() cuts a word's keys into segments, each of
 * one class. build_fan_out() divides a span of keys evenly among a run of lines, and build_line()
 * divides one line's keys among its eight slots. A slot with one segment holds its class, or leads
 * on to the next word. A slot with several gets another fan-out.
 *
 * Two choices keep walks short. A line gives its widest segments slots of their own, which answers
 * most keys at once and leaves tight ranges around the clusters. And a fan-out has more lines only
 * where the segments are dense enough to pay for the memory.
 */
#include "config/prefix/table_build.h"

#include <errno.h>
#include <string.h>

#include "base/headroom.h"

#define KEY_BITS 32
#define KEY_SPACE (1ULL << KEY_BITS)

/* A run of keys of one class, or a single key whose class depends on the later words. */
struct segment {
	uint32_t first;
	uint32_t boundary;    /* the boundary that applies at the segment's first address */
	uint32_t inner_count; /* how many boundaries lie inside that single key; 0 for a run */
};

/* The keys from @first up to @end of one word, and the segments that overlap them. */
struct span {
	const struct segment *segments;
	size_t count;
	uint64_t first, end;
	unsigned int later_words;
	unsigned int depth; /* how many lines a walk has read before it gets here */
};

/* A line's slots: slot i has the segments from starts[i] up to starts[i + 1]. */
struct slots {
	size_t starts[HG_PREFIX_SLOTS + 1];
	size_t count;
};

struct builder {
	const struct boundary *boundaries;
	struct hg_prefix_line *lines;
	size_t line_count, line_capacity;
	int rc; /* the first failure, after which nothing more is built */
	struct error *err;
};

static uint32_t build_fan_out(struct builder *builder, const struct span *span);

static int require_fit(struct builder *builder, bool fits)
{
	if (!builder->rc && !fits)
		builder->rc =
			fail(builder->err, E2BIG,
			     "the address lists are too large for one table; "
			     "shorten them, or list IPv6 networks in place of single addresses");
	return builder->rc;
}

static int grow(struct builder *builder, void *pointer, size_t old_bytes, size_t bytes)
{
	builder->rc = builder->rc ?: headroom_grow(pointer, old_bytes, bytes, builder->err);
	return builder->rc;
}

static uint64_t segment_first(const struct span *span, size_t index)
{
	if (index == span->count)
		return span->end;
	return index ? span->segments[index].first : span->first;
}

/*
 * A segment's weight is an upper bound on the segments that it expands to, in its own word and the
 * later ones.
 */
static uint64_t segment_weight(const struct span *span, size_t index)
{
	return 1 + 2ULL * span->later_words * span->segments[index].inner_count;
}

/*
 * Returns the weight that is sure to fit in the lines from @depth down, with one line set aside for
 * each later word. The deepest line holds eight segments, and each line above it can divide its
 * weight by four.
 */
static uint64_t weight_limit(unsigned int depth, unsigned int later_words)
{
	return 2ULL << 2 * (HG_PREFIX_MAX_DEPTH - depth - later_words);
}

/*
 * Makes only the cuts that keep every walk within HG_PREFIX_MAX_DEPTH. Any two neighbouring slots
 * weigh more than a quarter of the line's limit, so there are at most 7.
 */
static void cut_by_weight(const struct span *span, struct slots *slots)
{
	uint64_t limit = weight_limit(span->depth + 1, span->later_words), weight = 0;

	*slots = (struct slots){ .count = 1 };
	for (size_t i = 0; i < span->count; i++) {
		weight += segment_weight(span, i);
		if (i && weight > limit) {
			slots->starts[slots->count++] = i;
			weight = segment_weight(span, i);
		}
	}
	slots->starts[slots->count] = span->count;
}

/* Starts a new slot at @segment, unless one starts there already or the line is full. */
static void cut_before(struct slots *slots, size_t segment)
{
	size_t at = 0;

	while (slots->starts[at] < segment)
		at++;
	if (slots->starts[at] == segment || slots->count == HG_PREFIX_SLOTS)
		return;
	slots->count++;
	memmove(&slots->starts[at + 1], &slots->starts[at], (slots->count - at) * sizeof(size_t));
	slots->starts[at] = segment;
}

/* Returns the widest segment that shares its slot with another. There must be one. */
static size_t widest_shared(const struct span *span, const struct slots *slots)
{
	uint64_t widest = 0;
	size_t found = 0;

	for (size_t slot = 0; slot < slots->count; slot++) {
		size_t start = slots->starts[slot], end = slots->starts[slot + 1];

		for (size_t i = start; i < end && end - start > 1; i++) {
			uint64_t width = segment_first(span, i + 1) - segment_first(span, i);

			if (width > widest) {
				widest = width;
				found = i;
			}
		}
	}
	return found;
}

static void choose_slots(const struct span *span, struct slots *slots)
{
	if (span->count <= HG_PREFIX_SLOTS) {
		*slots = (struct slots){ .count = span->count };
		for (size_t i = 0; i <= span->count; i++)
			slots->starts[i] = i;
		return;
	}
	cut_by_weight(span, slots);
	while (slots->count < HG_PREFIX_SLOTS) {
		size_t widest = widest_shared(span, slots);

		cut_before(slots, widest);
		cut_before(slots, widest + 1);
	}
}

/*
 * Cuts the next word into segments, at the boundaries inside the single key @outer. Returns the
 * reference to a fan-out over that word.
 */
static uint32_t build_word(struct builder *builder, const struct segment *outer,
			   unsigned int later_words, unsigned int depth)
{
	CLEANUP(free) struct segment *segments = NULL;
	address_t later_bits = ((address_t)1 << KEY_BITS * later_words) - 1;

	if (grow(builder, &segments, 0, (2ULL * outer->inner_count + 1) * sizeof(*outer)))
		return 0;

	struct segment *last = segments;

	*last = (struct segment){ .boundary = outer->boundary };
	for (uint32_t i = outer->boundary + 1; i <= outer->boundary + outer->inner_count; i++) {
		address_t address = builder->boundaries[i].first;
		uint32_t key = address >> KEY_BITS * later_words;

		/* A key with inner boundaries stands alone, so the keys after it need a segment. */
		if (last->inner_count && key > last->first + 1ULL) {
			last[1] = (struct segment){ .first = last->first + 1, .boundary = i - 1 };
			last++;
		}
		if (key != last->first)
			*++last = (struct segment){ .first = key, .boundary = i - 1 };
		if (address & later_bits)
			last->inner_count++;
		else
			last->boundary = i;
	}
	if (last->inner_count && last->first != UINT32_MAX) {
		last[1] = (struct segment){ .first = last->first + 1,
					    .boundary = last->boundary + last->inner_count };
		last++;
	}
	return build_fan_out(builder, &(struct span){ .segments = segments,
						      .count = last - segments + 1,
						      .end = KEY_SPACE,
						      .later_words = later_words,
						      .depth = depth });
}

static uint32_t build_reference(struct builder *builder, const struct span *span)
{
	const struct segment *segment = span->segments;

	if (span->count > 1)
		return build_fan_out(builder, span);
	if (segment->inner_count)
		return HG_PREFIX_NEXT_WORD |
		       build_word(builder, segment, span->later_words - 1, span->depth);
	return HG_PREFIX_CLASS | builder->boundaries[segment->boundary].class_id;
}

static struct hg_prefix_line build_line(struct builder *builder, const struct span *span)
{
	struct hg_prefix_line line = { 0 };
	struct slots slots;

	choose_slots(span, &slots);
	for (size_t i = 0; i < slots.count; i++) {
		struct span part = {
			.segments = &span->segments[slots.starts[i]],
			.count = slots.starts[i + 1] - slots.starts[i],
			.first = segment_first(span, slots.starts[i]),
			.end = segment_first(span, slots.starts[i + 1]),
			.later_words = span->later_words,
			.depth = span->depth + 1,
		};

		line.keys[i] = part.first;
		line.references[i] = build_reference(builder, &part);
	}
	for (size_t i = slots.count; i < HG_PREFIX_SLOTS; i++) {
		line.keys[i] = line.keys[i - 1];
		line.references[i] = line.references[i - 1];
	}
	return line;
}

static uint64_t child_count(const struct span *span, unsigned int shift)
{
	return ((span->end - 1 - span->first) >> shift) + 1;
}

/*
 * Estimates the cost of a fan-out whose lines have 1 << @shift keys each, in eighths of a line. It
 * adds to their memory a penalty for the lines that have more segments than slots. That is half a
 * line for each segment, and more for a fuller line, whose walks are likely to be longer still.
 */
static uint64_t fan_out_cost(const struct span *span, unsigned int shift)
{
	uint64_t cost = 8 * child_count(span, shift);

	for (size_t i = 1; i < span->count;) {
		uint64_t child = (span->segments[i].first - span->first) >> shift;
		uint64_t first = span->first + (child << shift), end = first + (1ULL << shift);
		uint64_t count = span->segments[i].first > first;

		for (; i < span->count && span->segments[i].first < end; i++)
			count++;
		if (count > HG_PREFIX_SLOTS)
			cost += count * (64 - __builtin_clzll(count));
	}
	return cost;
}

/* Starts with about one line for each segment, and halves the lines while that costs no more. */
static unsigned int choose_shift(const struct span *span)
{
	unsigned int shift = 0;
	uint64_t cost;

	if (span->count <= HG_PREFIX_SLOTS)
		return KEY_BITS;
	while (child_count(span, shift) > span->count)
		shift++;
	for (cost = fan_out_cost(span, shift); child_count(span, shift) > 1; shift++) {
		uint64_t coarser = fan_out_cost(span, shift + 1);

		if (coarser > cost)
			break;
		cost = coarser;
	}
	return shift;
}

/* Appends the lines that divide @span evenly, and returns the reference to them. */
static uint32_t build_fan_out(struct builder *builder, const struct span *span)
{
	unsigned int shift = choose_shift(span);
	size_t base = builder->line_count, count = child_count(span, shift);
	const struct segment *end = span->segments + span->count;
	struct span child = *span;

	if (require_fit(builder, base + count <= HG_PREFIX_MAX_LINES))
		return 0;
	if (base + count > builder->line_capacity) {
		size_t capacity = (base + count) * 3 / 2;

		if (grow(builder, &builder->lines, base * sizeof(*builder->lines),
			 capacity * sizeof(*builder->lines)))
			return 0;
		builder->line_capacity = capacity;
	}
	builder->line_count += count;

	for (size_t i = 0; i < count; i++, child.first = child.end) {
		struct hg_prefix_line line;

		child.end = i + 1 < count ? child.first + (1ULL << shift) : span->end;
		while (child.segments + 1 < end && child.segments[1].first <= child.first)
			child.segments++;
		child.count = 1;
		while (child.segments + child.count < end &&
		       child.segments[child.count].first < child.end)
			child.count++;
		line = build_line(builder, &child); /* this may reallocate builder->lines */
		builder->lines[base + i] = line;
	}
	return shift << HG_PREFIX_LINE_BITS | base;
}

static struct hg_prefix_root build_root(struct builder *builder,
					const struct boundaries *boundaries, unsigned int words)
{
	struct segment everything = { .inner_count = boundaries->count - 1 };

	builder->boundaries = boundaries->items;
	if (require_fit(builder, 2ULL * words * boundaries->count <= weight_limit(0, words - 1)) ||
	    !boundaries->count)
		return (struct hg_prefix_root){ 0 };
	return (struct hg_prefix_root){ .any = 1,
					.fan_out = build_word(builder, &everything, words - 1, 0) };
}

int prefix_table_build(const struct prefix_layer *layers, size_t layer_count,
		       struct prefix_table *out, struct error *err)
{
	struct builder builder = { .err = err };
	struct prefix_table table = { 0 };
	struct flat_lists flat;
	int ret;

	ret = prefix_flatten(layers, layer_count, &flat, err);
	if (ret)
		return ret;
	table.roots[HG_IPV4] = build_root(&builder, &flat.families[HG_IPV4], 1);
	table.roots[HG_IPV6] = build_root(&builder, &flat.families[HG_IPV6], 4);
	table.lines = builder.lines;
	table.line_count = builder.line_count;
	table.labels = take_pointer(flat.labels);
	table.class_count = flat.class_count;
	table.layer_count = layer_count;
	flat_lists_release(&flat);
	if (builder.rc)
		prefix_table_release(&table);
	else
		*out = table;
	return builder.rc;
}

void prefix_table_release(struct prefix_table *table)
{
	free(table->lines);
	free(table->labels);
	*table = (struct prefix_table){ 0 };
}
