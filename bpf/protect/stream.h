/* SPDX-License-Identifier: MIT */
/*
 * Tells a one-way stream from junk. Video, syslog and tunnels keep their source port and their
 * first byte, while what follows changes. A flood repeats one datagram, is random throughout, or
 * changes its port.
 */
#pragma once

#include "connection/tables.h"

/* So many datagrams must each go on from the last. A random one does so once in 256 times. */
#define STREAM_RUN 5

/* The value of a NOTE_STREAM. The first two are digests of the last datagram. */
union stream_note {
	struct {
		__u32 kind : 8;
		__u32 content : 7;
		__u32 run : 3;
	};
	__u32 value;
};

/* The checksum covers the rest of the datagram, if the sender sets one. */
union datagram_start {
	struct {
		struct udphdr udp;
		__u8 first_byte;
	};
	union hg_address parts[2];
};

/* Once a source has sent a stream to a port, all that it sends there counts as one. */
VERIFIED_ALONE int is_a_stream(struct xdp_md *ctx, const struct hg_headers *headers, __u64 visit)
{
	const __u64 key = note_key(NOTE_STREAM, visit, 0);
	const int noted = value_of_note(NOTE_STREAM, key);
	const union stream_note last = { .value = noted < 0 ? 0 : noted };
	union datagram_start start = {};

	if (!headers || last.run == STREAM_RUN)
		return true;
	bpf_xdp_load_bytes(ctx, headers->transport_offset, &start,
			   bounded_size(sizeof(start.udp) + payload_bytes(headers), sizeof(start)));

	union stream_note next = {
		.kind = note_key(NOTE_STREAM, start.udp.source, start.first_byte),
		.content = hg_source_hash(&globals.seed, 0, 0, &start.parts[0]) +
			   hg_source_hash(&globals.seed, 1, 0, &start.parts[1]),
	};

	if (next.kind == last.kind)
		next.run = last.run + (next.content != last.content);
	put_note(NOTE_STREAM, key, next.value);
	return false;
}
