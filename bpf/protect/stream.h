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

/* The value of a NOTE_STREAM, which describes the flow's last datagram. */
union stream_note {
	struct {
		__u32 first_byte : 8;
		__u32 digest : 7;
		__u32 run : 3;
	};
	__u32 value;
};

/* The checksum covers the rest of the datagram, if the sender sets one. */
union datagram_start {
	struct {
		__be16 length;
		__sum16 checksum;
		__u8 first_byte;
	};
	struct {
		union hg_address front;
		__u64 rest;
	};
};

/* A flow that has become a stream stays one. */
VERIFIED_ALONE int is_a_stream(struct xdp_md *ctx, const struct hg_headers *headers, __u64 flow)
{
	const __u64 key = note_key(NOTE_STREAM, flow, 0);
	const int noted = value_of_note(NOTE_STREAM, key);
	const union stream_note last = { .value = noted < 0 ? 0 : noted };
	union datagram_start start = {};

	if (!headers || last.run == STREAM_RUN)
		return true;
	bpf_xdp_load_bytes(
		ctx, headers->transport_offset + offsetof(struct udphdr, len), &start,
		bounded_size(offsetof(union datagram_start, first_byte) + payload_bytes(headers),
			     sizeof(start)));
	start.front.halves[1] += start.rest * globals.seed.multipliers[0];

	union stream_note next = { .first_byte = start.first_byte,
				   .digest = hg_source_hash(&globals.seed, 0, 0, &start.front) };

	if (noted >= 0 && next.first_byte == last.first_byte)
		next.run = last.run + (next.digest != last.digest);
	put_note(NOTE_STREAM, key, next.value);
	return false;
}
