/* SPDX-License-Identifier: MIT */
/* Parses the frames of a host that has tunnels, or an interface without Ethernet headers. */
#pragma once

#include "lib/ingress.h"
#include "match/classify.h"
#include "parse/tunnel.h"

HG_INLINE __u32 may_be_wrapped(const struct hg_policy *policy)
{
	return policy->tunnel_count | globals.any_lacks_ethernet;
}

/* Returns the type of the tunnel that believes the packet's source, or -1 if there is none. */
HG_INLINE int tunnel_of(const struct packet *packet)
{
	const struct hg_policy *policy = policy_at(packet->policy);
	const struct hg_headers *outer = &packet->headers;

	for (__u32 i = 0; i < HG_MAX_TUNNELS && i < policy->tunnel_count; i++) {
		if (!hg_is_of_tunnel(outer, policy->tunnels[i]))
			continue;

		const __u32 class = prefix_class(&outer->source, outer->family, packet->policy,
						 HG_TABLE_SOURCES);

		if (policy->tunnels_by_source_class[class & (HG_MAX_CLASSES - 1)] >> i & 1)
			return policy->tunnels[i].type;
	}
	return -1;
}

/* Replaces the outer @headers. Returns false if the packet at *@inner is not plain. */
VERIFIED_ALONE int open_tunnel(struct xdp_md *ctx, struct hg_headers *headers, __u32 type,
			       struct hg_layer *inner)
{
	if (!headers || !inner)
		return false;
	*inner = hg_inner_layer(frame_of(ctx), headers, type);
	*headers = (struct hg_headers){};
	in_memory(inner);
	return hg_parse_plain_layer(frame_of(ctx), *inner, headers);
}

/* Returns an enum hg_parsed. With @is_plain, hg_parse_plain() has read the frame as Ethernet. */
VERIFIED_ALONE int unwrap(struct xdp_md *ctx, struct packet *packet, __u32 is_plain)
{
	const struct hg_ingress *device = globals.any_lacks_ethernet ? ingress_of(ctx) : NULL;
	const __u32 link_trait = device && device->lacks_ethernet ? HG_TRAIT_NO_ETHERNET : 0;
	int parsed = HG_PARSED_IP;

	if (!packet)
		return HG_PARSED_MALFORMED;

	struct hg_headers *headers = &packet->headers;

	if (link_trait)
		*headers = (struct hg_headers){};
	if (link_trait || !(is_plain || hg_is_plain_outer(headers)))
		parsed = parse(ctx, headers, link_trait ? TYPE_ANY_IP : TYPE_ETHERNET, 0, 0);

	const int type = parsed == HG_PARSED_IP ? tunnel_of(packet) : -1;

	if (type >= 0) {
		struct hg_layer inner = {};

		if (!open_tunnel(ctx, headers, type, &inner))
			parsed = parse(ctx, headers, inner.type, inner.offset, inner.outer_end);
		hg_mark_inner(headers);
	}
	headers->traits |= link_trait;
	return parsed;
}
