/* SPDX-License-Identifier: MIT */
/*
 * Remembers the UDP flows that this side began. A busy resolver awaits thousands of answers, and
 * nothing else would prove one whose note is lost. So such a note may take any place in its cache
 * line, and replaces the oldest there.
 */
#pragma once

#include "connection/tables.h"
#include "match/ports.h"

#define REQUEST_WAYS 8

#define PEER_LASTS NOTE_MS(3600000)

/* Adding a way's number gives the key of that place. */
HG_INLINE __u64 key_of_request(__u64 flow)
{
	return note_key(NOTE_REQUEST, flow, 0) / REQUEST_WAYS * REQUEST_WAYS;
}

VERIFIED_ALONE int note_request(__u64 flow)
{
	const __u64 key = key_of_request(flow);
	const __u32 now = note_time();
	__u64 oldest = 0; /* an age, above the number of its way */

#pragma unroll
	for (__u32 way = 0; way < REQUEST_WAYS; way++) {
		const __u64 *place = place_of_note(NOTE_REQUEST, key + way);
		const __u64 entry = place ? READ_ONCE(*place) : 0;
		/* Another CPU's time may be one ahead. */
		const __u64 age = !((entry ^ key) >> HG_NOTE_INDEX_BITS) ? NOTE_VALUE_MASK + 2 :
				  !entry				 ? NOTE_VALUE_MASK + 1 :
					   (now + 1 - entry) & NOTE_VALUE_MASK;

		oldest = opaque(hg_max(oldest, age * REQUEST_WAYS + way));
	}
	put_note(NOTE_REQUEST, key + oldest % REQUEST_WAYS, now);
	return 0;
}

HG_INLINE bool may_be_requested(__u64 flow)
{
	const __u64 key = key_of_request(flow);
	const __u64 *tags = tags_near_note(NOTE_REQUEST, key);

	return unlikely(!tags) || hg_has_tag(READ_ONCE(*tags), hg_note_tag(key));
}

VERIFIED_ALONE int was_requested(__u64 flow, __u32 within)
{
	const __u64 key = key_of_request(flow);

	if (!may_be_requested(flow))
		return false;
#pragma unroll
	for (__u32 way = 0; way < REQUEST_WAYS; way++)
		if (is_fresh(value_of_note(NOTE_REQUEST, key + way), within))
			return true;
	return false;
}

/*
 * Remembers that a peer at an amplifier's port is no reflector. The note is stored as a request is,
 * under another key, so that it replaces only the oldest one and no awaited answer is lost.
 */
HG_INLINE void note_peer(const struct hg_headers *outgoing, __u64 flow)
{
	if (hg_is_amplifier(outgoing->port))
		note_request(~flow);
}

HG_INLINE bool is_a_known_peer(__u64 flow)
{
	return was_requested(~flow, PEER_LASTS);
}
