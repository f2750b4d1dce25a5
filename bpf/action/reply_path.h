/* SPDX-License-Identifier: MIT */
/*
 * Finds the Ethernet header with which a reply arrives. That is the one that the kernel would use:
 * the station that delivered a frame may be a balancer, and the NIC may have hidden its VLAN tag.
 * bpf_fib_lookup() serves only hosts that forward, so the daemon keeps a copy of the routes.
 */
#pragma once

#include "lib/ingress.h"
#include "lib/packet.h"
#include "lib/scratch.h"

#define MAC_PAIR_BYTES (2 * ETH_ALEN)

/* Without a route, *@route is all zeros. */
VERIFIED_ALONE int find_route(__u32 position, __u32 family, const union hg_address *address,
			      struct hg_route *route)
{
	if (!address || !route)
		return 0;

	const struct hg_route_key key = { HG_ROUTE_KEY_BITS + 128, position, family, *address };
	const struct hg_route *found = bpf_map_lookup_elem(&routes, &key);

	if (found)
		*route = *found;
	else
		*route = (struct hg_route){};
	return 0;
}

HG_INLINE const struct hg_sender *sender_of(const struct hg_ingress *device)
{
	return &replies.senders[opaque(device->position) & (HG_MAX_INTERFACES - 1)];
}

/* Some drivers have a queue for each of the first @cpus only, and discard what the others send. */
HG_INLINE bool has_send_queue(__u32 cpus)
{
	return !cpus || bpf_get_smp_processor_id() < cpus;
}

HG_INLINE bool is_own_address_here(const struct hg_route *route)
{
	return (route->flags & HG_ROUTE_OWN) && (route->flags & HG_ROUTE_HERE);
}

/* Starts @reply with the frame's own Ethernet header and tags, addressed to its sender. */
HG_INLINE bool return_to_sender(struct xdp_md *ctx, const struct hg_headers *headers,
				struct reply *reply)
{
	reply->link_bytes = network_offset(headers);
	if (bpf_xdp_load_bytes(ctx, 0, reply->link,
			       bounded_size(network_offset(headers), sizeof(reply->link))))
		return false;
#pragma unroll
	for (int i = 0; i < ETH_ALEN / 2; i++) {
		const __u16 destination = reply->link[i];

		reply->link[i] = reply->link[ETH_ALEN / 2 + i];
		reply->link[ETH_ALEN / 2 + i] = destination;
	}
	return true;
}

HG_INLINE void use_tags_of(const struct hg_route *route, __u32 family, struct reply *reply)
{
	const __u64 count = bounded(route->tag_count, HG_MAX_ROUTE_TAGS + 1);

	__builtin_memcpy(&reply->link[ETH_ALEN], route->tags, sizeof(route->tags));
	reply->link[ETH_ALEN + 2 * count] = bpf_htons(family == HG_IPV4 ? ETH_P_IP : ETH_P_IPV6);
	reply->link_bytes = ETH_HLEN + count * sizeof(struct vlan_tag);
}

/* Fills in the link header and the routes of @reply. Returns false if no reply would arrive. */
VERIFIED_ALONE int find_reply_path(struct xdp_md *ctx, const struct hg_headers *headers,
				   struct reply *reply)
{
	const struct hg_ingress *device = ingress_of(ctx);

	if (!headers || !reply || !return_to_sender(ctx, headers, reply))
		return false;

	const struct hg_route *back = &reply->to_source, *own = &reply->to_destination;
	const __u32 position = device ? device->position : HG_MAX_INTERFACES;

	find_route(position, headers->family, &headers->source, &reply->to_source);
	find_route(position, headers->family, &headers->destination, &reply->to_destination);
	if (!device)
		return true;

	const struct hg_sender *sender = sender_of(device);

	if (!has_send_queue(sender->cpus) ||
	    (sender->keeps_buffers &&
	     bpf_xdp_get_buff_len(ctx) != first_buffer_bytes(frame_of(ctx))))
		return false;

	/* Generic XDP puts a hidden tag back by itself, so there a reply stays in its VLAN. */
	const bool keeps_tags = device->generic || sender->filters_vlans;
	const bool changes_vlan = is_own_address_here(own) &&
				  (own->tags[0] != back->tags[0] || own->tags[1] != back->tags[1]);

	if ((back->flags & HG_ROUTE_HAS_MAC) && !(keeps_tags && changes_vlan))
		__builtin_memcpy(reply->link, back->mac, ETH_ALEN);
	else if (own->flags & HG_ROUTE_VIRTUAL)
		return false;
	if (keeps_tags)
		return !sender->strips_tags;
	if (back->flags & HG_ROUTE_HERE)
		use_tags_of(back, headers->family, reply);
	else if (sender->strips_tags && is_own_address_here(own))
		use_tags_of(own, headers->family, reply);
	else
		return !sender->strips_tags;
	return true;
}
