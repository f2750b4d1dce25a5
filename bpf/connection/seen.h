/* SPDX-License-Identifier: MIT */
/*
 * `spare: [seen]`: finds whoever comes back. TCP, QUIC and resolvers repeat a packet that got no
 * answer, and a flow goes on sending, but a forger of random sources uses each once. This needs no
 * socket and no reply, so it holds behind any NAT, balancer or firewall. An error only spares.
 */
#pragma once

#include "connection/tables.h"
#include "limit/seen_key.h"

enum sighting {
	SIGHTING_UNASKED,
	SIGHTING_FIRST,	 /* Its like has not come before. */
	SIGHTING_LATE,	 /* Its like came too long ago, but its ring still has it. */
	SIGHTING_BURST,	 /* Its like came just now, sooner than any client retries. */
	SIGHTING_EARLY,	 /* Its like came under 0.2 s ago, which is too soon to count as seen. */
	SIGHTING_SERVED, /* `protect` has let its source in at this port, while there was no flood.
			  */

	/* The rest count as seen. */
	SIGHTING_REPEAT,   /* Its like came a moment ago. */
	SIGHTING_SEQUEL,   /* A regular client sent its like a moment ago, so it is no retry. */
	SIGHTING_FAMILIAR, /* Its source has come back to this port before. */
	SIGHTING_UNSURE,   /* There was no room to remember, so it may be a repeat. */
};

HG_INLINE bool is_seen(enum sighting sighting)
{
	return sighting >= SIGHTING_REPEAT;
}

/*
 * The states of a source that was served once. Each is the number of hours by which the entry's
 * time is early, so that it evicts no better entry. A source that was served in a flood may be
 * forged.
 */
enum served {
	SERVED_WHILE_CALM = 1,
	SERVED_WHILE_BUSY,
};

/* A first packet's time is in steps of 8 ms, and wraps after 137 s. */
#define SEEN_STEP_SHIFT 23
#define SEEN_TIME_BITS 14
#define SEEN_TIME_MASK ((1U << SEEN_TIME_BITS) - 1)

/* The coarse clock can be this far behind, and another CPU's entry this far ahead. */
#define LONGEST_TICK_NS 10000000ULL
#define SEEN_SKEW_STEPS 2

#define SEEN_AFTER_STEPS ((HG_SEEN_AFTER_NS - LONGEST_TICK_NS) >> SEEN_STEP_SHIFT)

#define BURST_STEPS (70000000ULL >> SEEN_STEP_SHIFT)

/* A repeat that comes too soon leaves no entry, so the first one lasts for both. */
#define SEEN_LASTS_NS (HG_FIRST_PACKET_LASTS_NS + HG_SEEN_AFTER_NS + 2 * LONGEST_TICK_NS)
#define SEEN_LASTS_STEPS (SEEN_LASTS_NS >> SEEN_STEP_SHIFT)
#define SEEN_LASTS_S ((SEEN_LASTS_NS >> HG_FLOW_TIME_SHIFT) + 1)

/* TCP and QUIC repeat their first packet after a second, and older stacks after three. */
#define FIRST_RETRY_STEPS (3200000000ULL >> SEEN_STEP_SHIFT)

#define CAME_BACK_LASTS_S ((HG_CAME_BACK_LASTS_NS >> HG_FLOW_TIME_SHIFT) + 1)

#define RING_ENTRIES HG_FIRST_PACKETS_PER_LINE

/* From its low bits up, a ring's head has the next place, the count of fresh entries and a time. */
#define RING_FIELD_BITS 4
#define RING_FIELD_MASK ((1U << RING_FIELD_BITS) - 1)
#define RING_TIME_SHIFT (2 * RING_FIELD_BITS)

HG_INLINE union hg_seen_line *seen_line(__u32 index)
{
	void *lines = table_in(&seen_table);

	return lines ? bpf_map_lookup_elem(lines, &index) : NULL;
}

HG_INLINE struct hg_first_packets *ring_of(__u64 key)
{
	return (void *)seen_line(hg_line_of(key, hg_first_packet_lines(constants.sources)));
}

HG_INLINE struct hg_timed_set *visits_of(__u64 visit)
{
	return (void *)seen_line(hg_came_back_line_of(visit, constants.sources));
}

HG_INLINE int age_in_steps(__u32 entry, __u32 now_steps)
{
	return (int)((now_steps + SEEN_SKEW_STEPS - entry) & SEEN_TIME_MASK) - SEEN_SKEW_STEPS;
}

/* An idle ring has none, so no fresh entry gets old enough for its time to wrap. */
HG_INLINE __u32 fresh_entries(__u32 head, __u32 now_s)
{
	const int idle_s = (int)((now_s << RING_TIME_SHIFT) - (head & -(1U << RING_TIME_SHIFT))) >>
			   RING_TIME_SHIFT;

	return idle_s < -1 || idle_s > (int)SEEN_LASTS_S ?
		       0 :
		       head >> RING_FIELD_BITS & RING_FIELD_MASK;
}

HG_INLINE bool is_fresh_entry(__u32 place, __u32 head, __u32 now_s)
{
	return ((head & RING_FIELD_MASK) + RING_ENTRIES - 1 - place) % RING_ENTRIES <
	       fresh_entries(head, now_s);
}

/* Writes @entry over the oldest, unless that is within @kept_steps or another CPU takes its place.
 */
HG_INLINE bool add_to_ring(struct hg_first_packets *ring, __u32 head, __u32 entry, __u32 now_s,
			   int kept_steps)
{
	const __u32 place = head & RING_FIELD_MASK, fresh = fresh_entries(head, now_s);
	const __u32 next = now_s << RING_TIME_SHIFT |
			   (fresh + (fresh < RING_ENTRIES)) << RING_FIELD_BITS |
			   (place + 1 < RING_ENTRIES ? place + 1 : 0);
	__u32 *oldest = &ring->entries[bounded(place, RING_ENTRIES)];

	if (fresh == RING_ENTRIES && age_in_steps(READ_ONCE(*oldest), entry) <= kept_steps)
		return false;
	if (__sync_val_compare_and_swap(&ring->head, head, next) != head)
		return false;
	WRITE_ONCE(*oldest, entry);
	return true;
}

HG_INLINE __u32 ring_entry(__u64 key, __u64 now_ns)
{
	return key << SEEN_TIME_BITS | (now_ns >> SEEN_STEP_SHIFT & SEEN_TIME_MASK);
}

/* Returns whether any entry has the key's fingerprint, however old it is. */
HG_INLINE bool may_be_in_ring(const struct hg_first_packets *ring, __u64 key)
{
	const __u32 entry = ring_entry(key, 0);

#pragma unroll
	for (__u32 i = 0; i < RING_ENTRIES; i++)
		if (unlikely((READ_ONCE(ring->entries[i]) ^ entry) <= SEEN_TIME_MASK))
			return true;
	return false;
}

/* This records nothing. */
HG_INLINE bool is_surely_unsighted(__u64 key)
{
	const struct hg_first_packets *ring = ring_of(key);

	return ring && READ_ONCE(ring->full_until_s) <= flow_time_s() && !may_be_in_ring(ring, key);
}

HG_INLINE enum sighting add_first_packet(struct hg_first_packets *ring, __u64 key, __u64 now_ns)
{
	const __u32 now_s = now_ns >> HG_FLOW_TIME_SHIFT;
	const bool was_full = READ_ONCE(ring->full_until_s) > now_s;

	if (likely(add_to_ring(ring, READ_ONCE(ring->head), ring_entry(key, now_ns), now_s,
			       SEEN_LASTS_STEPS)))
		return was_full ? SIGHTING_UNSURE : SIGHTING_FIRST;
	if (READ_ONCE(ring->full_until_s) != now_s + SEEN_LASTS_S + 1)
		WRITE_ONCE(ring->full_until_s, now_s + SEEN_LASTS_S + 1);
	return SIGHTING_UNSURE;
}

/* Looks @key up among the first packets, and records nothing. Returns an enum sighting. */
VERIFIED_ALONE int find_like(__u64 key, __u64 now_ns)
{
	struct hg_first_packets *ring = ring_of(key);

	if (!ring)
		return SIGHTING_UNSURE;

	const __u32 now_s = now_ns >> HG_FLOW_TIME_SHIFT, head = READ_ONCE(ring->head);
	const __u32 entry = ring_entry(key, now_ns);
	const bool was_full = READ_ONCE(ring->full_until_s) > now_s;

#pragma unroll
	for (__u32 i = 0; i < RING_ENTRIES; i++) {
		const __u32 held = READ_ONCE(ring->entries[i]);

		if (likely((held ^ entry) > SEEN_TIME_MASK) || !is_fresh_entry(i, head, now_s))
			continue;

		const int age_steps = age_in_steps(held, entry);

		if (age_steps < (int)SEEN_AFTER_STEPS)
			return was_full			    ? SIGHTING_UNSURE :
			       age_steps < (int)BURST_STEPS ? SIGHTING_BURST :
							      SIGHTING_EARLY;
		if (age_steps <= (int)SEEN_LASTS_STEPS)
			return SIGHTING_REPEAT;
	}
	return SIGHTING_FIRST;
}

/* Looks @key up among the first packets, and adds it if it is new. */
HG_INLINE enum sighting sight(__u64 key, __u64 now_ns)
{
	struct hg_first_packets *ring = ring_of(key);

	if (unlikely(!ring))
		return SIGHTING_UNSURE;

	const bool is_held = may_be_in_ring(ring, key);
	enum sighting sighting = unlikely(is_held) ? find_like(key, now_ns) : SIGHTING_FIRST;

	if (sighting != SIGHTING_FIRST)
		return sighting;
	sighting = add_first_packet(ring, key, now_ns);
	return unlikely(is_held) && sighting == SIGHTING_FIRST ? SIGHTING_LATE : sighting;
}

/* Does the same in a call, where that costs less than the code would. */
VERIFIED_ALONE int sight_now(__u64 key)
{
	return sight(key, coarse_time_ns());
}

VERIFIED_ALONE int remember_visit(struct hg_timed_set *set, __u64 key, __u32 now_s)
{
	return set && hg_timed_put(set, hg_timed_entry(key, 0, now_s + CAME_BACK_LASTS_S + 1));
}

/* A connection's first packet is repeated from the same port, but a resolver's query may not be. */
HG_INLINE bool repeats_its_ports(const struct hg_headers *headers)
{
	return headers->protocol == IPPROTO_TCP ||
	       (headers->protocol == IPPROTO_UDP && (headers->traits & HG_TRAIT_NEW));
}

HG_INLINE __u64 key_of_visit(const struct hg_headers *headers)
{
	const union hg_address source = hg_returning_key(headers->address_kind, &headers->source);

	return hg_visit_key(&globals.seed, &source, headers->protocol, headers->port);
}

/* Takes a packet that has been surveyed. */
HG_INLINE __u64 key_of_first_packet(const struct packet *packet)
{
	return repeats_its_ports(&packet->headers) ? packet->flow : packet->visit;
}

HG_INLINE bool was_served(__u64 entry, __u32 now_s)
{
	const __u32 hours = hg_timed_state(entry);

	return hours && hours <= SERVED_WHILE_BUSY &&
	       hg_timed_until_s(entry) + hours * CAME_BACK_LASTS_S >= now_s;
}

/* Records a packet, which has @key among the first packets. */
HG_INLINE enum sighting record_sighting(__u64 visit, __u64 key)
{
	struct hg_timed_set *visits = visits_of(visit);

	if (unlikely(!visits))
		return SIGHTING_UNSURE;

	const __u64 now_ns = coarse_time_ns();
	const __u32 now_s = now_ns >> HG_FLOW_TIME_SHIFT;
	const __u64 entry = hg_timed_get(visits, visit);
	const __u32 until_s = hg_timed_until_s(entry);

	if (until_s > now_s) {
		if (unlikely(until_s <= now_s + CAME_BACK_LASTS_S))
			remember_visit(visits, visit, now_s);
		return SIGHTING_FAMILIAR;
	}

	const enum sighting sighting = sight(key, now_ns);

	if (unlikely(sighting == SIGHTING_REPEAT) && remember_visit(visits, visit, now_s))
		count_insert(HG_OPTIONAL_SEEN);
	if (unlikely(entry) && was_served(entry, now_s)) {
		if (sighting < SIGHTING_SERVED)
			return SIGHTING_SERVED;
		if (key == visit && hg_timed_state(entry) == SERVED_WHILE_CALM &&
		    sighting == SIGHTING_REPEAT)
			return SIGHTING_SEQUEL;
	}
	/* A new connection may use the ports of an old one. */
	return sighting == SIGHTING_LATE && key != visit ? SIGHTING_FIRST : sighting;
}

/*
 * Takes a SYN or a QUIC Initial that was SIGHTING_UNSURE. Its ring may forget what is older than a
 * first retry, and so holds a flood twice as large. Returns an enum sighting.
 */
VERIFIED_ALONE int sight_briefly(__u64 visit, __u64 key)
{
	const struct hg_timed_set *visits = visits_of(visit);
	struct hg_first_packets *ring = ring_of(key);
	const __u64 now_ns = coarse_time_ns();
	const __u32 now_s = now_ns >> HG_FLOW_TIME_SHIFT;

	if (!visits || !ring)
		return SIGHTING_UNSURE;
	if (was_served(hg_timed_get(visits, visit), now_s))
		return SIGHTING_SERVED;
	if (may_be_in_ring(ring, key) ||
	    add_to_ring(ring, READ_ONCE(ring->head), ring_entry(key, now_ns), now_s,
			FIRST_RETRY_STEPS))
		return SIGHTING_FIRST;
	return SIGHTING_UNSURE;
}

/* Records the packet, and returns an enum sighting. */
VERIFIED_ALONE int came_back(const struct hg_headers *headers)
{
	if (!headers)
		return SIGHTING_UNSURE;

	const __u64 visit = key_of_visit(headers);

	return record_sighting(visit,
			       repeats_its_ports(headers) ? key_of_incoming(headers) : visit);
}

HG_INLINE enum sighting sighting_of(struct packet *packet)
{
	if (packet->cache.sighting == SIGHTING_UNASKED)
		packet->cache.sighting = came_back(&packet->headers);
	return packet->cache.sighting;
}

/* @served is an enum served. */
VERIFIED_ALONE int remember_served(__u64 visit, __u32 served)
{
	union hg_seen_line *line = seen_line(hg_came_back_line_of(visit, constants.sources));
	const __u32 age_s = (served - SERVED_WHILE_CALM) * CAME_BACK_LASTS_S;
	const __u32 served_s = hg_max(flow_time_s(), age_s + 1) - age_s;

	if (!line || hg_timed_until_s(hg_timed_get(&line->came_back, visit)) >= served_s)
		return 0;
#pragma unroll
	for (int way = 0; way < HG_TIMED_WAYS; way++)
		if (hg_timed_until_s(READ_ONCE(line->came_back.ways[way])) <= served_s)
			return hg_timed_try_put(&line->came_back,
						hg_timed_entry(visit, served, served_s));
	return 0;
}

/*
 * Returns whether the packet goes to a protocol and port where some rule spares the seen. Its other
 * traits do not matter: a source's open connection keeps it seen for its next SYN.
 */
HG_INLINE bool may_count_as_seen(const struct hg_policy *policy, const struct hg_headers *headers)
{
	const struct hg_matcher *matcher = &policy->matchers[HG_MUST_FIT];

	if (likely(!policy->rules_sparing_seen))
		return false;

	const __u64 rules = policy->rules_sparing_seen &
			    matcher->by_protocol[headers->family & 1][headers->protocol];

	return rules & matcher->need.port ? rules & matcher->by_port[headers->port] : rules;
}
