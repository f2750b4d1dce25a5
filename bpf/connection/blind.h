/* SPDX-License-Identifier: MIT */
/*
 * Finds out where the egress program cannot see what this side sends: replies may take another way
 * out, or something may have removed the program. A proof that nobody could have seen must not
 * count as missing.
 *
 * A mistake here ends by itself. The packets that it spares draw answers, and those show that the
 * program sees.
 */
#pragma once

#include "connection/tables.h"

#define SILENT_AFTER NOTE_MS(2000)
#define BLIND_LASTS_S 300
#define BLIND_LASTS NOTE_MS(BLIND_LASTS_S * 1000)

HG_INLINE void note_sender(const struct hg_headers *outgoing)
{
	const union hg_address *local = &outgoing->source;

	put_note(NOTE_SENDER, note_key(NOTE_SENDER, local->halves[0], local->halves[1]),
		 note_time());
}

HG_INLINE bool has_sent_within(const union hg_address *local, __u32 within)
{
	return is_noted(NOTE_SENDER, local->halves[0], local->halves[1], within);
}

/* `status` reads this time. Every packet reads its cache line, so it is seldom written. */
HG_INLINE void report_blindness(void)
{
	const __u32 until_s = flow_time_s() + BLIND_LASTS_S;

	if (globals.blind_until_s != until_s)
		globals.blind_until_s = until_s;
}

/* Call this for a SYN that passes. */
HG_INLINE void note_unanswered(__u64 flow, __u32 sequence)
{
	write_note(NOTE_UNANSWERED, flow, 0, sequence + 1);
}

/* This is flipped in the key of a flow's note once this side has sent on that flow. */
#define ANSWERED_BIT (1ULL << 63)

#define RESPONSE_DUE NOTE_MS(5000)

/* Such a note holds the time at which this side asked for a response, or else this time. */
HG_INLINE __u32 long_ago(void)
{
	return note_time() - NOTE_VALUE_MASK / 2;
}

/*
 * Call this for a segment that leaves, unless it goes on with an established connection.
 *
 * Two stacks that disagree about a connection settle that with one more segment: a reset for a
 * SYN-ACK or an ACK that was not expected, or an ACK that doubts a SYN or a reset (RFC 5961).
 * Nothing proves that response, but without it a client hangs.
 */
VERIFIED_ALONE int note_answered(__u64 flow, __u32 awaits_response)
{
	const __u64 key = note_key(NOTE_UNANSWERED, flow, 0);

	if (awaits_response || value_of_note(NOTE_UNANSWERED, key) >= 0)
		put_note(NOTE_UNANSWERED, key ^ ANSWERED_BIT,
			 awaits_response ? note_time() : long_ago());
	return 0;
}

/* Returns true once for each awaited response. A stack answers any number that lack both flags. */
HG_INLINE bool takes_awaited_response(const struct hg_headers *headers, __u64 flow)
{
	const __u64 key = note_key(NOTE_UNANSWERED, flow, 0) ^ ANSWERED_BIT;

	if (likely(!is_fresh(value_of_unlikely_note(NOTE_UNANSWERED, key), RESPONSE_DUE)) ||
	    !(headers->tcp_flags & (TCP_ACK | TCP_RST)))
		return false;
	put_note(NOTE_UNANSWERED, key, long_ago());
	return true;
}

/* @key is that of the flow's NOTE_UNANSWERED. */
HG_INLINE bool has_syn_passed(__u64 key)
{
	const __u64 *place = place_of_note(NOTE_UNANSWERED, key);

	return !place || !(((READ_ONCE(*place) ^ key) & ~ANSWERED_BIT) >> HG_NOTE_INDEX_BITS);
}

/*
 * Returns whether a segment at @sequence goes on from a SYN whose answer nobody saw. If its address
 * has sent nothing else either, all of that address's flows are taken to be unseen.
 */
HG_INLINE bool follows_unseen_answer(const struct hg_headers *headers, __u64 flow, __u32 sequence)
{
	const union hg_address *local = &headers->destination;

	if (read_note(NOTE_UNANSWERED, flow, 0) != (int)(sequence & NOTE_VALUE_MASK))
		return false;
	if (!has_sent_within(local, SILENT_AFTER))
		note(NOTE_UNSEEN, local->halves[0], local->halves[1]);
	report_blindness();
	return true;
}

VERIFIED_ALONE int look_for_blind_spot(const struct hg_headers *headers)
{
	const __u32 now_s = flow_time_s();

	if (!headers || globals.lacks_egress || !table_in(&connection_table))
		return true;

	const union hg_address *local = &headers->destination;

	if (globals.egress_sure_until_s <= now_s && !has_sent_within(local, SILENT_AFTER))
		return true;
	if (likely(globals.blind_until_s <= now_s))
		return false;

	const int since = read_note(NOTE_UNSEEN, local->halves[0], local->halves[1]);
	const __u32 age = (note_time() - since) & NOTE_VALUE_MASK;

	if (since < 0 || age > BLIND_LASTS || has_sent_within(local, age))
		return false;
	note(NOTE_UNSEEN, local->halves[0], local->halves[1]);
	report_blindness();
	return true;
}

HG_INLINE bool sees_all_replies(void)
{
	const __u32 now_s = flow_time_s();

	return likely(!globals.lacks_egress) && likely(globals.egress_sure_until_s > now_s) &&
	       likely(globals.blind_until_s <= now_s) && likely(table_in(&connection_table));
}

/* Returns whether nothing is known of what leaves from the packet's destination. */
HG_INLINE bool is_blind_at(const struct hg_headers *headers)
{
	return !sees_all_replies() && look_for_blind_spot(headers);
}
