/* SPDX-License-Identifier: MIT */
/*
 * Reflectors repeat, as clients do, so they are told by the port of the abused service. A real
 * sender may draw such a port by chance, but then it is alone, while reflectors come in numbers.
 */
#pragma once

#include "connection/services.h"

#define CROWDED_LASTS NOTE_MS(1000)

/* Call this for a datagram from an amplifier's port that passes without a proof. */
VERIFIED_ALONE int note_user_of_port(__u32 source_port, __u64 flow)
{
	const int last = read_note(NOTE_LAST_USER, source_port, 0);

	if (last >= 0 && last != (int)(flow & NOTE_VALUE_MASK))
		note(NOTE_CROWDED, source_port, 0);
	return write_note(NOTE_LAST_USER, source_port, 0, flow);
}

/* A service that @answers tells its clients itself, since their flows become connections. */
HG_INLINE bool is_reflected(const struct packet *packet, bool answers)
{
	const __u32 port = packet->headers.source_port;

	if (!is_amplifier(port) || (may_be_a_connection(packet->flow) &&
				    state_of_connection(packet->flow) != NO_CONNECTION))
		return false;
	return answers || port < WELL_KNOWN_PORTS ||
	       is_fresh(value_of_note(NOTE_CROWDED, note_key(NOTE_CROWDED, port, 0)),
			CROWDED_LASTS);
}
