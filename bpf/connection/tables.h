/* SPDX-License-Identifier: MIT */
/* Reads and writes the connections and the notes; see include/abi/sources/connections.h. */
#pragma once

#include "lib/clock.h"
#include "lib/packet.h"
#include "limit/connection_table.h"

#define NOTE_VALUE_MASK ((1U << HG_NOTE_INDEX_BITS) - 1)

/* A note's time is in units of 67 ms. It wraps after five hours, which revives the note. */
#define NOTE_TIME_SHIFT 26
#define NOTE_MS(ms) ((ms)*1000000ULL >> NOTE_TIME_SHIFT)

#define REQUEST_LASTS NOTE_MS(30000)	/* from the last datagram that this side sent */
#define CHALLENGE_LASTS NOTE_MS(120000) /* as long as a SYN cookie */

#define NO_CONNECTION (-1)

#define WELL_KNOWN_PORTS 1024

/* kind / 16 is the area of the table (enum hg_note_area) that holds such notes. */
enum note_kind {
	/* A datagram that nobody asked for has passed. */
	NOTE_ARRIVAL = HG_NOTES_OF_ARRIVALS * 16,
	NOTE_SENDERS_ID, /* Its sender already knew this QUIC connection ID. */
	NOTE_UNANSWERED, /* A SYN has passed. The value is the sequence number that follows it. */
	NOTE_CHARGED,	 /* The value is the budget of `protect` that the flow has drawn on. */
	NOTE_FRAGMENTS,	 /* A known source may send fragments to this address. */
	NOTE_PORTS,	 /* A source has sent to these unused ports; see protect/listeners.h. */
	NOTE_SHARERS,	 /* These sources have sent from one port; see protect/reflection.h. */
	NOTE_STREAM,	 /* The value describes the last datagram; see protect/stream.h. */
	NOTE_RETRIED,	 /* A source has retried too early or too late to count as seen. */

	/* This side has sent a number that no forger can know. */
	NOTE_CHALLENGE = HG_NOTES_OF_CHALLENGES * 16,
	NOTE_ERROR,   /* This side has told a source that something is unreachable. */
	NOTE_CLOSED,  /* It has said so of this target; see protect/unreachable.h. */
	NOTE_TARGETS, /* These are the targets of a source's last errors. */

	/* This side has sent the flow's first datagram. */
	NOTE_REQUEST = HG_NOTES_OF_THIS_SIDE * 16,
	NOTE_SERVER,  /* This local port answers others. */
	NOTE_SYN_ACK, /* This listener has answered; see action/syn_ack_model.h. */
	NOTE_SENDER,  /* A packet has left from this local address. */
	NOTE_UNSEEN,  /* This local address has answered, and no packet was seen to leave. */
	NOTE_SYN_ACK_OPTIONS,
	NOTE_SYN_ACK_WINDOW,
	NOTE_LAST_ANSWERED, /* The value is a union answered_run; see egress.h. */
	NOTE_ANSWERED_SINCE,
};

HG_INLINE __u64 key_of_incoming(const struct hg_headers *headers)
{
	return hg_flow_key(&globals.seed, (struct hg_flow){ &headers->source, &headers->destination,
							    headers->source_port, headers->port,
							    headers->family, headers->protocol });
}

HG_INLINE __u64 key_of_port(const union hg_address *address, __u16 port, __u32 family)
{
	return hg_source_hash(&globals.seed, port, family, address);
}

HG_INLINE __u64 note_key(__u32 kind, __u64 subject, __u64 detail)
{
	return hg_source_hash(&globals.seed, kind, 0,
			      &(union hg_address){ .halves = { subject, detail } });
}

/* The low bits of a key choose the place, so the entry keeps a value in their stead. */
HG_INLINE __u32 index_of_note(__u32 kind, __u64 key)
{
	return kind / 16 << HG_NOTE_INDEX_BITS | (key & NOTE_VALUE_MASK);
}

HG_INLINE __u64 *note_word(__u32 index)
{
	void *notes = table_in(&note_table);

	return notes ? bpf_map_lookup_elem(notes, &index) : NULL;
}

HG_INLINE __u64 *place_of_note(__u32 kind, __u64 key)
{
	return note_word(index_of_note(kind, key));
}

/* One word has the tags of all notes in a cache line. */
HG_INLINE __u64 *tags_near_note(__u32 kind, __u64 key)
{
	return note_word(HG_NOTES + index_of_note(kind, key) / 8);
}

HG_INLINE __u8 *tag_of_note(__u32 kind, __u64 key)
{
	__u8 *tags = (__u8 *)tags_near_note(kind, key);

	return tags ? tags + opaque(key) % 8 : NULL;
}

HG_INLINE bool may_be_noted(__u32 kind, __u64 key)
{
	const __u8 *tag = tag_of_note(kind, key);

	return unlikely(!tag) || READ_ONCE(*tag) == hg_note_tag(key);
}

HG_INLINE void put_note(__u32 kind, __u64 key, __u32 value)
{
	const __u64 entry = (key & ~(__u64)NOTE_VALUE_MASK) | (value & NOTE_VALUE_MASK);
	__u64 *place = place_of_note(kind, key);

	/* A busy flow would otherwise take the cache line from the other CPUs each time. */
	if (!place || likely(READ_ONCE(*place) == entry))
		return;
	WRITE_ONCE(*place, entry);

	__u8 *tag = tag_of_note(kind, key);

	if (tag && READ_ONCE(*tag) != hg_note_tag(key))
		WRITE_ONCE(*tag, hg_note_tag(key));
}

VERIFIED_ALONE int write_note(__u32 kind, __u64 subject, __u64 detail, __u32 value)
{
	put_note(kind, note_key(kind, subject, detail), value);
	return 0;
}

/* Returns -1 if there is no such note. */
HG_INLINE int value_of_note(__u32 kind, __u64 key)
{
	const __u64 *place = place_of_note(kind, key);
	const __u64 entry = place ? READ_ONCE(*place) : ~key;

	return (entry ^ key) >> HG_NOTE_INDEX_BITS ? -1 : (int)(entry & NOTE_VALUE_MASK);
}

/* Does the same for a note that is likely to be missing, as a forged packet's is. */
HG_INLINE int value_of_unlikely_note(__u32 kind, __u64 key)
{
	return unlikely(may_be_noted(kind, key)) ? value_of_note(kind, key) : -1;
}

VERIFIED_ALONE int read_note(__u32 kind, __u64 subject, __u64 detail)
{
	return value_of_note(kind, note_key(kind, subject, detail));
}

VERIFIED_ALONE int erase_note(__u32 kind, __u64 subject, __u64 detail)
{
	const __u64 key = note_key(kind, subject, detail);
	__u64 *place = place_of_note(kind, key);

	if (place && !((READ_ONCE(*place) ^ key) >> HG_NOTE_INDEX_BITS))
		WRITE_ONCE(*place, 0);
	return 0;
}

HG_INLINE __u32 note_time(void)
{
	return coarse_time_ns() >> NOTE_TIME_SHIFT;
}

/* For these two, the value is the time. */
HG_INLINE void note(enum note_kind kind, __u64 subject, __u64 detail)
{
	write_note(kind, subject, detail, note_time());
}

HG_INLINE bool is_fresh(int noted, __u32 within)
{
	return noted >= 0 && ((note_time() - noted) & NOTE_VALUE_MASK) <= within;
}

HG_INLINE bool is_noted(enum note_kind kind, __u64 subject, __u64 detail, __u32 within)
{
	return is_fresh(read_note(kind, subject, detail), within);
}

/* Some notes estimate a count of different things. They have a bit for each of 16 groups. */
HG_INLINE __u32 group_of(__u64 digest)
{
	return 1U << (digest >> 60);
}

/* Adds the @groups to such a note, and returns how many it has then. */
VERIFIED_ALONE int count_groups(__u32 kind, __u64 subject, __u64 detail, __u32 groups)
{
	const __u64 key = note_key(kind, subject, detail);
	const int before = value_of_note(kind, key);

	groups |= before < 0 ? 0 : before;
	if (groups)
		put_note(kind, key, groups);
	return __builtin_popcount(groups);
}

/* Lets the later fragments from @remote to @local overtake their first ones. */
HG_INLINE void expect_fragments(const union hg_address *remote, const union hg_address *local,
				const struct hg_headers *headers)
{
	note(NOTE_FRAGMENTS,
	     hg_flow_key(&globals.seed, (struct hg_flow){ remote, local, 0, 0, headers->family,
							  headers->protocol }),
	     0);
}

/* XDP can interrupt the egress program on the same CPU, so this counter is atomic. */
HG_INLINE void count_insert(enum hg_optional_table table)
{
	struct hg_counters *counters = this_counters();

	if (counters)
		__sync_fetch_and_add(&counters->tables.optional_inserts[table], 1);
}

HG_INLINE struct hg_timed_set *connection_line(__u32 index)
{
	void *lines = table_in(&connection_table);

	return lines ? bpf_map_lookup_elem(lines, &index) : NULL;
}

HG_INLINE struct hg_timed_set *set_of_connection(__u64 flow)
{
	return connection_line(hg_line_of(flow, hg_connection_sets(constants.sources)));
}

HG_INLINE __u64 *tags_of_connection(__u64 flow)
{
	const __u32 sets = hg_connection_sets(constants.sources), set = hg_line_of(flow, sets);
	struct hg_timed_set *line = connection_line(sets + set / 8);

	return line ? &line->ways[opaque(set) % 8] : NULL;
}

HG_INLINE bool may_be_a_connection(__u64 flow)
{
	const __u64 *tags = tags_of_connection(flow);

	return unlikely(!tags) || hg_has_tag(READ_ONCE(*tags), hg_connection_tag(flow));
}

/* Returns an enum hg_flow_state, or NO_CONNECTION. */
HG_INLINE int state_of_connection(__u64 flow)
{
	const struct hg_timed_set *set = set_of_connection(flow);
	const __u64 entry = set ? hg_timed_get(set, flow) : 0;

	return entry && hg_connection_lasts(entry, flow_time_s()) ? (int)hg_timed_state(entry) :
								    NO_CONNECTION;
}

VERIFIED_ALONE int find_connection(__u64 flow)
{
	return state_of_connection(flow);
}

/* Gives the flow @state, from now on. A busy flow writes its line only once a second. */
VERIFIED_ALONE int keep_connection(__u64 flow, __u32 state)
{
	const __u64 entry = hg_connection_entry(flow, state, flow_time_s());
	struct hg_timed_set *set = set_of_connection(flow);
	const __u64 before = set ? hg_timed_get(set, flow) : entry;
	__u64 *tags = before != entry ? tags_of_connection(flow) : NULL;

	if (set && tags && hg_connection_put(set, (__u8 *)tags, entry) &&
	    state >= HG_FLOW_TALKING && hg_timed_state(before) < HG_FLOW_TALKING)
		count_insert(HG_OPTIONAL_CONNECTIONS);
	return 0;
}

VERIFIED_ALONE int remove_connection(__u64 flow)
{
	struct hg_timed_set *set = set_of_connection(flow);

	return set && hg_timed_put(set, hg_timed_entry(flow, 0, 0));
}
