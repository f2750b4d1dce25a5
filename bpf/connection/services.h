/* SPDX-License-Identifier: MIT */
/* What `protect` learns of each service from the traffic: whether it is open, and in real use. */
#pragma once

#include "connection/tables.h"

#define SERVICE_LASTS (24 * 3600 * 1000000000ULL >> HG_SERVICE_TIME_SHIFT)

/* A completed handshake gives back this many tokens, so a budget grows if over half are real. */
#define REFUNDED_TOKENS 2

/* Returns NULL while `protect` is off. */
HG_INLINE struct hg_protect *protect_state(void)
{
	void *table = table_in(&protect_table);

	return table ? table_in(table) : NULL;
}

HG_INLINE struct hg_budget *budget_at(struct hg_protect *state, __u32 id)
{
	return &state->budgets[bounded(id, HG_BUDGETS)];
}

HG_INLINE __u32 budget_id_of(const struct hg_headers *headers)
{
	if (headers->protocol == IPPROTO_TCP)
		return HG_BUDGET_TCP + headers->port;
	if (headers->protocol == IPPROTO_UDP)
		return HG_BUDGET_UDP + headers->port;
	return HG_BUDGET_PROTOCOL +
	       (headers->protocol == IPPROTO_ICMPV6 ? IPPROTO_ICMP : headers->protocol);
}

HG_INLINE __u16 service_time(__u64 now_ns)
{
	return now_ns >> HG_SERVICE_TIME_SHIFT | 1;
}

HG_INLINE bool is_recent(__u16 time, __u64 now_ns)
{
	return time && (__u16)(service_time(now_ns) + 2 - time) <= SERVICE_LASTS;
}

/* A busy service would otherwise take the cache line from the other CPUs each time. */
HG_INLINE void mark(__u16 *time, __u64 now_ns)
{
	if (READ_ONCE(*time) != service_time(now_ns))
		WRITE_ONCE(*time, service_time(now_ns));
}

/* The egress program calls this for a SYN-ACK, and for a reply over UDP. */
VERIFIED_ALONE int note_open_service(__u32 service)
{
	struct hg_protect *state = protect_state();

	if (state)
		mark(&budget_at(state, service)->open_at, coarse_time_ns());
	return 0;
}

/*
 * Call this when a client proves its address. If its first packet took a token, the service gets
 * that back with interest, so real traffic of any size spends nothing.
 */
VERIFIED_ALONE int credit_service(const struct hg_headers *headers, __u64 flow)
{
	struct hg_protect *state = protect_state();

	if (!state || !headers)
		return 0;

	struct hg_budget *budget = budget_at(state, budget_id_of(headers));
	const __u64 now_ns = coarse_time_ns();
	const __u64 refund_ns = REFUNDED_TOKENS * (__u64)policy_at(policies.active)->floor_cost_ns;

	if (read_note(NOTE_CHARGED, flow, 0) >= 0) {
		erase_note(NOTE_CHARGED, flow, 0);
		mark(&budget->open_at, now_ns);
		if (READ_ONCE(budget->full_ns) > hg_max(now_ns, refund_ns))
			__sync_fetch_and_add(&budget->full_ns, -refund_ns);
	}
	/* The local port of this side's own connection is no service. */
	if (is_recent(budget->open_at, now_ns))
		mark(&budget->used_at, now_ns);
	return 0;
}

/* These are the ports of servers that attackers get to answer a forged request at length. */
HG_INLINE bool is_amplifier(__u16 port)
{
	switch (port) {
	case 7:	    /* echo */
	case 17:    /* QOTD */
	case 19:    /* chargen */
	case 53:    /* DNS */
	case 69:    /* TFTP */
	case 111:   /* portmap */
	case 123:   /* NTP */
	case 137:   /* NetBIOS */
	case 161:   /* SNMP */
	case 389:   /* CLDAP */
	case 427:   /* SLP */
	case 520:   /* RIP */
	case 1434:  /* SQL Server's browser */
	case 1900:  /* SSDP */
	case 3283:  /* Apple Remote Desktop */
	case 3478:  /* STUN */
	case 3702:  /* WS-Discovery */
	case 5353:  /* mDNS */
	case 5683:  /* CoAP */
	case 10001: /* Ubiquiti's discovery */
	case 11211: /* memcached */
	case 37810: /* DHCPDiscover */
		return true;
	default:
		return false;
	}
}

HG_INLINE __u64 key_of_attempt(const union hg_address *remote, const union hg_address *local,
			       __u16 local_port, __u32 family)
{
	return hg_flow_key(&globals.seed,
			   (struct hg_flow){ remote, local, 0, local_port, family, IPPROTO_UDP });
}
