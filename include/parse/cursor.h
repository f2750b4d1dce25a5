/* SPDX-License-Identifier: MIT */
/*
 * Bounded reads from a frame, and the reader that XDP and user space each provide for them.
 *
 * A frame may lie in several buffers, and the first may end anywhere: idpf ends it after the
 * headers, and mlx5 with a jumbo MTU leaves it empty. A header is read in place if it is wholly in
 * the first buffer, and is copied out otherwise.
 */
#pragma once

#include <stddef.h>

#include "abi/verifier.h"
#include "abi/nat64.h"

/* A frame as the parser's caller hands it over. */
struct hg_frame {
	void *handle;	   /* passed to the two functions below */
	void *start, *end; /* the first buffer, which is read in place and may be empty */
};

/* The reader: whoever includes the parser defines these three functions. */

/* Copies @size bytes from any of the frame's buffers. Returns false if the frame ends first. */
HG_INLINE bool hg_frame_load(void *handle, __u32 offset, void *to, __u32 size);

/* Returns the length that the whole frame had on the wire. */
HG_INLINE __u32 hg_frame_bytes(void *handle);

HG_INLINE const struct hg_nat64 *hg_nat64_prefixes(void);

#define MAX_HEADER_OFFSET 0x7fff

/* Holds any one header, or all those of a plain frame: Ethernet, IPv6 and TCP. */
struct header_copy {
	__u64 words[10];
};

struct cursor {
	struct hg_frame frame;
	struct header_copy *copy; /* or NULL, to read only the first buffer */
	__u32 offset;
	__u32 ip_end;	 /* the offset at which padding starts */
	__u32 outer_end; /* that of a tunnel's outer packet, or 0 */
	bool more_fragments;
};

/* Returns the next @size bytes, valid until the next call, or NULL if the frame ends first. */
HG_INLINE void *peek(const struct cursor *cursor, __u32 size)
{
	__u64 offset =
		__builtin_constant_p(cursor->offset) ? cursor->offset : opaque(cursor->offset);

	if (offset > MAX_HEADER_OFFSET)
		return NULL;

	void *header = cursor->frame.start + offset;

	/* This saves the callers a test for NULL. */
	if (!header)
		__builtin_unreachable();
	if (header + size <= cursor->frame.end)
		return header;
	if (!cursor->copy || !hg_frame_load(cursor->frame.handle, offset, cursor->copy, size))
		return NULL;
	return cursor->copy;
}

/* Like peek(), but it does not read the padding after the IP packet. */
HG_INLINE void *peek_in_ip(const struct cursor *cursor, __u32 size)
{
	return cursor->offset + size <= cursor->ip_end ? peek(cursor, size) : NULL;
}

HG_INLINE bool is_in_first_buffer(const struct cursor *cursor, __u32 bytes)
{
	return cursor->offset + bytes <= cursor->frame.end - cursor->frame.start;
}

/* Without opaque(), clang would narrow the pointers themselves, which the verifier refuses. */
HG_INLINE __u32 first_buffer_bytes(struct hg_frame frame)
{
	return opaque(frame.end - frame.start);
}
