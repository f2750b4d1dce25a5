/* SPDX-License-Identifier: MIT */
/*
 * Reflectors repeat, as clients do. But they all send from the port of the abused service, and no
 * server answers them. So a source port is suspect while many send from it and none is answered.
 */
#pragma once

#include "connection/blind.h"
#include "connection/services.h"

#define SOURCES_OF_A_REFLECTION 4

/* A server may take this long to answer. */
#define ANSWER_DUE_MS 50

/* A port keeps its slot for this long. Once it has a crowd, each packet renews that. */
#define SLOT_HELD_MS 250

/* A "millisecond" here is 2^20 ns. */
HG_INLINE __u32 port_time_ms(void)
{
	return coarse_time_ns() >> 20;
}

HG_INLINE struct hg_source_port *slot_of_port(struct hg_protect *state, __u32 port)
{
	return &state->source_ports[bounded(port % HG_SOURCE_PORT_SLOTS, HG_SOURCE_PORT_SLOTS)];
}

HG_INLINE bool has_bits(__u32 set, int least)
{
#pragma unroll
	for (int i = 1; i < least; i++)
		set &= set - 1;
	return set;
}

/* Takes an unanswered datagram. Clients' random ports seldom write, so they do not contend. */
HG_INLINE bool is_from_a_crowded_port(struct hg_protect *state, const struct packet *packet)
{
	const __u32 port = packet->headers.source_port, now_ms = port_time_ms();
	const __u32 source = 1U << (packet->source_digest >> 59);
	struct hg_source_port *slot = slot_of_port(state, port);

	if (now_ms - READ_ONCE(slot->renewed_ms) > SLOT_HELD_MS)
		*slot = (struct hg_source_port){ port, source, now_ms, now_ms };
	if (slot->port != port)
		return false;
	if (!has_bits(slot->sources, SOURCES_OF_A_REFLECTION)) {
		if (!(slot->sources & source))
			slot->sources |= source;
		return false;
	}
	if (slot->renewed_ms != now_ms)
		slot->renewed_ms = now_ms;
	return now_ms - slot->answered_ms > ANSWER_DUE_MS;
}

/* The egress program calls this for an answer to a client at @port. */
HG_INLINE void acquit_port(__u32 port)
{
	struct hg_protect *state = protect_state();
	struct hg_source_port *slot = state ? slot_of_port(state, port) : NULL;

	if (slot && slot->port == port && slot->answered_ms != port_time_ms())
		slot->answered_ms = port_time_ms();
}

/*
 * Takes a datagram of a known source. @answers is whether its service answers clients. At one that
 * does not, or between equal ports, many senders from one port can be syslog's or a tunnel's.
 */
HG_INLINE bool is_reflected(struct hg_protect *state, const struct packet *packet, bool answers)
{
	const struct hg_headers *headers = &packet->headers;
	const bool is_listed = is_amplifier(headers->source_port);

	if (!(is_listed || (answers && !is_blind_at(headers))) ||
	    (may_be_a_connection(packet->flow) &&
	     state_of_connection(packet->flow) != NO_CONNECTION))
		return false;
	if (is_listed && (answers || headers->source_port < WELL_KNOWN_PORTS))
		return true;
	return headers->source_port != headers->port && is_from_a_crowded_port(state, packet);
}
