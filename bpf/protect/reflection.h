/* SPDX-License-Identifier: MIT */
/*
 * Reflectors repeat, as clients do. They are told by the port of the abused service, which they all
 * send from, and by the server's silence. A real sender may draw such a port by chance, but then it
 * is alone.
 *
 * One-way senders may share a port too, as encoders do. So a port that is no known amplifier's
 * counts only at a DNS or HTTP/3 server, and not against a stream.
 */
#pragma once

#include "connection/protocols.h"
#include "connection/requests.h"
#include "protect/stream.h"

/* Sources that share a port are counted in 16 groups, for 4 s. It takes some 25 to fill 13. */
#define SHARERS_SHIFT 32
#define SHARERS_OF_AN_AMPLIFIERS_PORT 2
#define SHARERS_OF_ANY_PORT 13

/*
 * Devices send SNMP traps and CoAP readings from an amplifier's port, and expect no answer. A
 * receiver of traps that lacks privileges takes a port such as 1162 or 10162.
 */
HG_INLINE bool may_be_a_report(const struct hg_headers *headers)
{
	return headers->source_port == COAP_PORT ||
	       (headers->source_port == SNMP_PORT && headers->port % 1000 == SNMP_TRAP_PORT);
}

/* A returning source is no reflector, but may be a QUIC client whose port has changed. */
HG_INLINE bool is_a_stranger_at_dns_or_quic(const struct packet *packet)
{
	return (packet->headers.port == DNS_PORT || packet->headers.port == HTTPS_PORT) &&
	       packet->cache.standing <= STANDING_STRANGER;
}

/* Takes a known source's datagram, which has no proof. Its service may be one that @answers. */
VERIFIED_ALONE int is_reflected(struct xdp_md *ctx, const struct packet *packet, __u32 answers,
				__u64 now_ns)
{
	if (!packet)
		return false;

	const struct hg_headers *headers = &packet->headers;
	const __u32 port = headers->source_port;
	const bool is_suspect = hg_is_amplifier(port) && !may_be_a_report(headers);
	const bool is_misplaced = answers && is_a_stranger_at_dns_or_quic(packet);

	if (!(is_suspect || is_misplaced) || is_a_request(ctx, headers) ||
	    is_overlay(ctx, headers) ||
	    (is_suspect && (is_wireguard(ctx, headers) || is_a_known_peer(packet->flow))) ||
	    (may_be_a_connection(packet->flow) && find_connection(packet->flow) != NO_CONNECTION))
		return false;
	if (is_suspect && port < WELL_KNOWN_PORTS)
		return true;

	/* A VPN's peers share a port too, so a flow counts only once the server has ignored it. */
	const bool counts = is_suspect || is_noted(NOTE_ARRIVAL, packet->flow, 0, REQUEST_LASTS);
	const __u64 address = hg_source_hash(&globals.seed, 0, 0, &headers->source);
	const int sharers = count_groups(NOTE_SHARERS, port, now_ns >> SHARERS_SHIFT,
					 counts ? group_of(address) : 0);

	if (is_suspect && sharers >= SHARERS_OF_AN_AMPLIFIERS_PORT)
		return true;
	return is_misplaced && (is_suspect || sharers >= SHARERS_OF_ANY_PORT) &&
	       !is_a_stream(ctx, headers, packet->flow);
}
