// SPDX-License-Identifier: MIT
#include "dataplane/compile/fit.h"

#include <string.h>
#include <sys/param.h>

bool match_fits_protocol(const struct match *match, enum hg_family family, uint8_t protocol)
{
	if (match_needs_tcp_or_udp(match) && protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
		return false;
	if (match_has_tcp_flags(match) && protocol != IPPROTO_TCP)
		return false;
	if (match_has_icmp_types(match) && protocol != icmp_protocol(family))
		return false;
	return match->protocols[family][protocol / 64] >> protocol % 64 & 1;
}

bool match_fits_traits(const struct match *match, unsigned int traits)
{
	if (match->only_new && !(traits & HG_TRAIT_NEW))
		return false;
	if (match->only_fragments && !(traits & HG_TRAIT_FRAGMENT))
		return false;
	return !(traits & HG_TRAIT_LATER_FRAGMENT) || !match_needs_first_fragment(match);
}

bool match_fits_tcp_flags(const struct match *match, uint8_t flags)
{
	return (flags & (match->tcp_flags_set | match->tcp_flags_clear)) == match->tcp_flags_set;
}

bool match_fits_icmp_type(const struct match *match, enum hg_family family, uint8_t type)
{
	return !match_has_icmp_types(match) || icmp_types_hold(&match->icmp_types, family, type);
}

bool match_fits_interface(const struct match *match, const char *name)
{
	for (size_t i = 0; i < match->interfaces.count; i++)
		if (!strcmp(match->interfaces.items[i], name))
			return true;
	return !match->interfaces.count;
}

struct hg_pattern compile_pattern(const struct pattern *pattern)
{
	struct hg_pattern compiled = { .offset = pattern->offset,
				       .end = pattern->offset + pattern->length };

	memcpy(compiled.value.bytes + pattern->offset, pattern->bytes, pattern->length);
	memset(compiled.mask.bytes + pattern->offset, 0xff, pattern->length);
	return compiled;
}

struct packet_facts packet_facts_of(const struct hg_headers *headers, const uint8_t *head,
				    size_t head_bytes)
{
	struct packet_facts packet = { .headers = *headers };
	const size_t offset = payload_offset(headers);

	if (!has_ports(headers) || offset >= head_bytes)
		return packet;
	packet.payload_bytes =
		MIN(MIN(payload_bytes(headers), head_bytes - offset), sizeof(packet.payload));
	memcpy(&packet.payload, head + offset, packet.payload_bytes);
	return packet;
}
