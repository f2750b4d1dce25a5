/* SPDX-License-Identifier: MIT */
/* Reads QUIC's connection IDs (RFC 8999), from an XDP frame or from an outgoing socket buffer. */
#pragma once

#include "connection/tables.h"

#define QUIC_LONG_HEADER 0x80
#define QUIC_MIN_ID_BYTES 4 /* A shorter one can be guessed. */
#define QUIC_MAX_ID_BYTES 20

enum direction {
	INCOMING,
	OUTGOING,
};

/* Each is a digest of a connection ID, or 0 if the packet has none that can serve as a proof. */
struct quic_ids {
	__u64 destination, source;
};

HG_INLINE bool load_bytes(void *ctx, enum direction direction, __u32 offset, void *to, __u32 size)
{
	return direction == OUTGOING ? !bpf_skb_load_bytes(ctx, offset, to, size) :
				       !bpf_xdp_load_bytes(ctx, offset, to, size);
}

/* Reads the ID whose length is at *@offset, and moves that past it. */
HG_INLINE __u64 read_quic_id(void *ctx, enum direction direction, __u32 *offset)
{
	struct {
		union hg_address start;
		__u32 rest;
	} id = {};
	const __u32 start = *offset + 1;
	__u8 bytes = 0;

	load_bytes(ctx, direction, *offset, &bytes, sizeof(bytes));
	*offset = start + bytes;
	if (bytes < QUIC_MIN_ID_BYTES ||
	    !load_bytes(ctx, direction, start, &id, bounded_size(bytes, QUIC_MAX_ID_BYTES)))
		return 0;
	return hg_source_hash(&globals.seed, id.rest, 0, &id.start);
}

/*
 * Only a long header says how long its IDs are. Version Negotiation is left out, since it repeats
 * the client's.
 */
HG_INLINE bool is_long_header(const struct quic_header *header)
{
	return (header->type & QUIC_LONG_HEADER) &&
	       (header->version == bpf_htonl(QUIC_V1) || header->version == bpf_htonl(QUIC_V2));
}

HG_INLINE struct quic_ids read_quic_ids(void *ctx, enum direction direction, __u32 offset)
{
	struct quic_ids ids = {};
	struct quic_header header;

	if (load_bytes(ctx, direction, offset, &header, sizeof(header)) &&
	    is_long_header(&header)) {
		offset += sizeof(header);
		ids.destination = read_quic_id(ctx, direction, &offset);
		ids.source = read_quic_id(ctx, direction, &offset);
	}
	return ids;
}
