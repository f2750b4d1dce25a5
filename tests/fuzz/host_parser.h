/* SPDX-License-Identifier: MIT */
/* A reader for the parser that holds a frame in two buffers, as some drivers do. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The parser reads headers in place, aligned or not, which BPF allows. */
#include "abi/address.h"
#undef HG_INLINE
#define HG_INLINE static inline __attribute__((no_sanitize("alignment")))
#include "parse/tunnel.h"

#define ARENA_BYTES 0x20000UL

struct host_frame {
	const uint8_t *bytes;
	size_t size;
};

HG_INLINE bool hg_frame_load(void *handle, __u32 offset, void *to, __u32 size)
{
	const struct host_frame *frame = handle;

	if (offset + size > frame->size)
		return false;
	memcpy(to, frame->bytes + offset, size);
	return true;
}

HG_INLINE __u32 hg_frame_bytes(void *handle)
{
	return ((const struct host_frame *)handle)->size;
}

HG_INLINE const struct hg_nat64 *hg_nat64_prefixes(void)
{
	static const struct hg_nat64 zero_prefix = { .count = 1 };

	return &zero_prefix;
}

struct parsed {
	enum hg_parsed result;
	struct hg_headers headers;
};

/* The first buffer ends where the arena does, so that a read past it faults. */
static uint8_t *arena;

static void map_arena(void)
{
	arena = mmap(NULL, 2 * ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (arena == MAP_FAILED || mprotect(arena, ARENA_BYTES, PROT_READ | PROT_WRITE))
		abort();
}

/* With @short_cut it tries hg_parse_plain() first, as the XDP program does. */
static void parse_split(const uint8_t *bytes, size_t size, size_t first_bytes, bool short_cut,
			struct parsed *out)
{
	uint8_t *end = arena + ARENA_BYTES, *start = memcpy(end - first_bytes, bytes, first_bytes);
	struct hg_frame frame = { &(struct host_frame){ bytes, size }, start, end };

	memset(out, 0, sizeof(*out));
	if (short_cut && hg_parse_plain(frame, &out->headers))
		out->result = HG_PARSED_IP;
	else
		out->result = hg_parse(frame, &out->headers);
}
