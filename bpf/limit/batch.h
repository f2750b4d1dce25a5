/* SPDX-License-Identifier: MIT */
/*
 * Under a flood from many sources, most of a packet's cost is the wait for its source's cache set.
 * A light source is admitted whatever that set says, so its charge can wait in a batch, whose sets
 * are then fetched all at once. docs/dev/datapath.md lists the guards that keep this exact.
 */
#pragma once

#include "limit/bucket.h"

/* A CPU batches only in a tick in which it has already charged this many packets directly. */
#define UNBATCHED_PER_TICK 128

/* All discounts together are kept to about this part of a source's rate. */
#define DISCOUNT_DIVISOR 64

HG_INLINE struct batch *batch_at(struct cpu_state *cpu, __u32 position)
{
	return in_register(&cpu->batches[opaque(position) & (HG_MAX_RULES - 1)]);
}

HG_INLINE struct batch *batch_of(struct cpu_state *cpu)
{
	return batch_at(cpu, cpu->args.position);
}

HG_INLINE __u64 limit_key_of(const struct hg_tier *tier)
{
	return tier->generation_key + tier->bucket_id;
}

HG_INLINE __u64 *queued_word(struct batch *batch, __u64 hash)
{
	return &batch->queued[hash >> 6 & (BATCH_QUEUED_WORDS - 1)];
}

HG_INLINE bool may_be_queued(struct batch *batch, __u64 hash)
{
	return *queued_word(batch, hash) >> (hash & 63) & 1;
}

HG_INLINE struct queued_packet *packet_at(struct batch *batch, __u32 index)
{
	return &batch->packets[opaque(index) & (BATCH_PACKETS - 1)];
}

HG_INLINE struct queued_packet packet_in(const struct charge_args *args)
{
	return (struct queued_packet){ args->hash, args->source, args->address_kind };
}

HG_INLINE void set_packet(struct charge_args *args, const struct queued_packet *packet)
{
	args->hash = packet->hash;
	args->source = packet->source;
	args->address_kind = packet->address_kind;
}

/* A replay must be exact, so it batches from a rule's second packet on, in batches of one. */
HG_INLINE bool is_open(const struct batch *batch, const struct hg_tier *tier)
{
	return (constants.replay ||
		(batch->tick == kernel_tick() && batch->unbatched >= UNBATCHED_PER_TICK)) &&
	       batch->limit_key == limit_key_of(tier);
}

HG_INLINE bool is_full(const struct batch *batch)
{
	return constants.replay || batch->count >= BATCH_PACKETS;
}

/* Returns whether the packet is admitted, and its charge waits. A source has one place at most. */
HG_INLINE bool try_to_queue(struct batch *batch, const struct hg_tier *tier,
			    const struct charge_args *args)
{
	if (constants.replay)
		batch->since_ns = replay.now_ns;
	if (!is_open(batch, tier) || may_be_queued(batch, args->hash) ||
	    may_be_near_limit(args->hash, batch->since_ns))
		return false;
	*queued_word(batch, args->hash) |= 1ULL << (args->hash & 63);
	*packet_at(batch, batch->count++) = packet_in(args);
	return true;
}

/* A direct charge must see what its source has queued on this CPU. */
HG_INLINE bool must_flush_before(struct batch *batch, const struct charge_args *args)
{
	return batch->count && (batch->tick != kernel_tick() || may_be_queued(batch, args->hash));
}

HG_INLINE void clear_batch(struct batch *batch)
{
	batch->count = 0;
	__builtin_memset(__builtin_assume_aligned(batch->queued, 8), 0, sizeof(batch->queued));
}

/* Call this after a direct charge. What was queued under another limit is forgiven. */
HG_INLINE void count_unbatched(struct batch *batch, const struct hg_tier *tier,
			       const struct charge_args *args)
{
	if (unlikely(batch->limit_key != limit_key_of(tier))) {
		batch->limit_key = limit_key_of(tier);
		clear_batch(batch);
	}
	batch->unbatched = batch->tick == args->tick ? batch->unbatched + 1 : 1;
	batch->tick = args->tick;
	if (!batch->count)
		batch->since_ns = args->now_ns;
}

/*
 * Returns what the tier has refilled while the batch waited, up to @cost. It is taken off each
 * charge, since a source that keeps to its limit may have counted on that refill.
 */
HG_INLINE __u64 discount_for(const struct batch *batch, const struct charge *charge, __u64 cost)
{
	const struct hg_tier *tier = charge->tier;
	const __u64 waited_ns = charge->now_ns - batch->since_ns;
	const __u64 refill = hg_virtual_time(tier, tier->since_ns + waited_ns) - tier->virtual_time;

	return waited_ns < tier->wrap_ns && refill < cost ? refill : cost;
}

/* Charges the source directly for so long that @gain is under 1/DISCOUNT_DIVISOR of its rate. */
HG_INLINE void bar_from_batches(const struct charge *charge, __u64 gain)
{
	mark_near_limit(charge, gain * DISCOUNT_DIVISOR * constants.online_cpus);
}

HG_INLINE bool is_large_discount(__u64 discount, const struct charge *charge)
{
	return discount * DISCOUNT_DIVISOR > charge->cost + discount;
}

/* Returns whether the source's bucket may have been less than full while the batch waited. */
HG_INLINE bool may_have_owed(const struct way *way, const struct charge *charge, __u64 since_time)
{
	return !charge->cost || (way->known && hg_debt(*state_of(way) ^ charge->hash, since_time));
}

/* Returns false if the source is not light, or lost a race. */
HG_INLINE bool charge_if_light(const struct charge *charge, __u64 virtual_time, __u64 discount)
{
	struct hg_cache_set *set = set_of(charge->hash);

	if (!set || may_be_promoted(set, charge->hash))
		return false;

	struct balance balance = { .virtual_time = virtual_time };
	struct way way = find_way(set, charge->hash);

	if (unlikely(is_large_discount(discount, charge)) &&
	    may_have_owed(&way, charge, virtual_time - discount))
		bar_from_batches(charge, discount);
	return charge_way(&way, charge, &balance, false) == ADMITTED;
}

/*
 * Charges the light sources, and empties the batch. Returns the number of the other packets, which
 * it leaves at the start of the array, with their discounted cost in @args.
 */
VERIFIED_ALONE int charge_light_sources(struct batch *batch, struct charge_args *args,
					struct hg_counters *counters)
{
	if (!batch || !args || !counters)
		return 0;
	for (__u32 i = 0; i < BATCH_PACKETS; i++)
		fetch_set(batch->packets[i].hash);

	struct charge charge = begin_charge(args, counters);
	const __u64 cost = cost_under(charge.rule, charge.tier, 1);
	const __u64 discount = discount_for(batch, &charge, cost);
	const __u64 virtual_time = hg_virtual_time(charge.tier, charge.now_ns);
	const __u32 count = batch->limit_key == limit_key_of(charge.tier) ? batch->count : 0;

	args->cost = charge.cost = cost - discount;
	counters->tables.batched_packets += count;
	batch->since_ns = charge.now_ns;
	batch->count = 0;
	for (__u32 i = 0; i < BATCH_PACKETS && i < count; i++) {
		charge.hash = batch->packets[i].hash;
		if (unlikely(!charge_if_light(&charge, virtual_time, discount)))
			*packet_at(batch, batch->count++) = batch->packets[i];
	}

	const __u32 others = batch->count;

	clear_batch(batch);
	return (int)others;
}

/* A charge that is refused is a packet gained, since the packet has passed already. */
VERIFIED_ALONE int bar_if_gained(struct charge_args *args, struct hg_counters *counters,
				 __u32 outcome)
{
	if (!args || !counters)
		return 0;

	const struct charge charge = begin_charge(args, counters);
	const __u64 cost = cost_under(charge.rule, charge.tier, 1);

	if (outcome == LIMITED || is_large_discount(cost - charge.cost, &charge))
		bar_from_batches(&charge, outcome == LIMITED ? cost : cost - charge.cost);
	return 0;
}

VERIFIED_ALONE int charge_other_sources(struct batch *batch, __u32 count, struct charge_args *args,
					struct hg_counters *counters)
{
	if (!batch || !args || !counters)
		return 0;

	batch->current = packet_in(args);
	for (__u32 i = 0; i < BATCH_PACKETS && i < count; i++) {
		set_packet(args, &batch->packets[i]);

		bar_if_gained(args, counters, follow_bucket(args, counters, TRY_LRU, 0));
	}
	set_packet(args, &batch->current);
	return 0;
}

/* This overwrites what set_cost() fills in. The calls are side by side, to save stack. */
HG_INLINE void flush_batch(struct batch *batch, struct charge_args *args,
			   struct hg_counters *counters)
{
	args->may_ban = false;

	const __u32 others = charge_light_sources(batch, args, counters);

	if (unlikely(others))
		charge_other_sources(batch, others, args, counters);
}

/* Call this after set_source(). If it returns false, the packet must be charged directly. */
HG_INLINE bool batch_admits(struct cpu_state *cpu, const struct hg_rule *rule,
			    struct hg_counters *counters)
{
	struct batch *batch = batch_of(cpu);
	const bool is_queued = try_to_queue(batch, rule->tiers, &cpu->args);

	if (unlikely(is_queued ? is_full(batch) : must_flush_before(batch, &cpu->args)))
		flush_batch(batch, &cpu->args, counters);
	else if (is_queued)
		cpu->packet.waits_under = cpu->args.position + 1;
	return is_queued;
}

/* A packet that `protect` sheds gains its source nothing, so a charge that still waits is dropped.
 */
HG_INLINE void cancel_queued_charge(struct cpu_state *cpu)
{
	if (!cpu->packet.waits_under)
		return;

	struct batch *batch = batch_at(cpu, cpu->packet.waits_under - 1);
	const __u64 hash = packet_at(batch, --batch->count)->hash;

	*queued_word(batch, hash) &= ~(1ULL << (hash & 63));
}
