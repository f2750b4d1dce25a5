/* SPDX-License-Identifier: MIT */
/*
 * Tells a one-way stream from junk. Video, syslog and tunnels keep their first byte, while what
 * follows changes. A flood repeats one datagram, or is random throughout.
 */
#pragma once

#include "connection/tables.h"
#include "lib/scratch.h"

/* So many datagrams must each go on from the last. A random one does so once in 256 times. */
#define STREAM_RUN 5

#define STREAM_DIGEST_BITS 7

/* The value of a NOTE_STREAM, which describes the last datagram. */
union stream_note {
	struct {
		__u32 first_byte : 8;
		__u32 digest : STREAM_DIGEST_BITS;
		__u32 run : 3;
	};
	__u32 value;
};

HG_INLINE union stream_note describe_payload(const union hg_payload *payload)
{
	__u64 digest = 0;

#pragma unroll
	for (int i = 0; i < HG_PAYLOAD_WORDS; i++)
		digest = (digest + payload->words[i]) * globals.seed.multipliers[0];
	/* Without this, a counter would hardly move the high bits under one seed in a hundred. */
	digest = (digest ^ digest >> 32) * globals.seed.multipliers[1];
	return (union stream_note){ .first_byte = payload->bytes[0],
				    .digest = digest >> (64 - STREAM_DIGEST_BITS) };
}

/* Compares the datagram with the last one of @series. What has become a stream stays one. */
VERIFIED_ALONE int is_a_stream(struct xdp_md *ctx, const struct hg_headers *headers, __u64 series)
{
	const __u64 key = note_key(NOTE_STREAM, series, 0);
	const int noted = value_of_note(NOTE_STREAM, key);
	const union stream_note last = { .value = noted < 0 ? 0 : noted };
	struct scratch *scratch = this_scratch();

	if (!headers || !scratch || last.run == STREAM_RUN)
		return true;
	scratch->payload = (union hg_payload){};
	if (payload_bytes(headers))
		bpf_xdp_load_bytes(ctx, payload_offset(headers), &scratch->payload,
				   bounded_size(payload_bytes(headers), sizeof(scratch->payload)));

	union stream_note next = describe_payload(&scratch->payload);

	if (noted >= 0 && next.first_byte == last.first_byte)
		next.run = last.run + (next.digest != last.digest);
	put_note(NOTE_STREAM, key, next.value);
	return false;
}
