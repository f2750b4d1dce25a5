/* SPDX-License-Identifier: MIT */
/* What each key of a `match` means. matches.c fills the matchers' tables from these functions. */
#pragma once

#include "config/config.h"
#include "layout.h"

bool match_fits_protocol(const struct match *match, enum hg_family family, uint8_t protocol);
bool match_fits_traits(const struct match *match, unsigned int traits);
bool match_fits_tcp_flags(const struct match *match, uint8_t flags);
bool match_fits_icmp_type(const struct match *match, enum hg_family family, uint8_t type);
bool match_fits_interface(const struct match *match, const char *name);

struct hg_pattern compile_pattern(const struct pattern *pattern);

/* All that a `match` can ask of a sound IP packet. */
struct packet_facts {
	struct hg_headers headers;
	union hg_payload payload;
	uint32_t payload_bytes; /* how many of @payload are valid */
	bool payload_is_lost;	/* It was not kept, so it might have had any pattern. */
};

/* @head is the start of the frame in which the parser found @headers. */
struct packet_facts packet_facts_of(const struct hg_headers *headers, const uint8_t *head,
				    size_t head_bytes);

static inline struct prefix packet_address(const struct hg_headers *headers,
					   const union hg_address *address)
{
	return prefix_from_bytes(headers->family, address, headers->family == HG_IPV4 ? 32 : 128);
}
