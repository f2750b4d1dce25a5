/* SPDX-License-Identifier: MIT */
/* Sends a frame out of another interface, as it was on the wire. */
#pragma once

#include "action/reply_path.h"

/* A frame up to this size is gathered in its first buffer, whose headroom can hold it. */
#define GATHERED_FRAME_BYTES 192

/* Of a longer frame, drivers read or inline the Ethernet header and a tag from the first buffer. */
#define GATHERED_HEADER_BYTES 32

/* What fits one page of 4 KiB, beside XDP's headroom and the kernel's tailroom. */
#define SINGLE_BUFFER_BYTES 3520

#define MOVE_CHUNK_BYTES 128

HG_INLINE bool is_tagged(struct xdp_md *ctx)
{
	__be16 type;

	return !bpf_xdp_load_bytes(ctx, 2 * ETH_ALEN, &type, sizeof(type)) && is_vlan(type);
}

HG_INLINE __u32 bytes_to_gather(__u32 frame)
{
	return frame <= GATHERED_FRAME_BYTES ? frame : GATHERED_HEADER_BYTES;
}

/*
 * Returns false if the frame cannot be made what it was on the wire. Otherwise the route to its
 * destination in @reply has the tag that the NIC took off, if any.
 */
VERIFIED_ALONE int can_restore(struct xdp_md *ctx, const struct hg_headers *headers,
			       struct reply *reply)
{
	const struct hg_ingress *device = ingress_of(ctx);

	if (!headers || !reply)
		return false;

	const struct hg_sender *sender = device ? sender_of(device) : NULL;
	struct hg_route *own = &reply->to_destination;

	own->tag_count = 0;
	if ((IS_MEMBER || (sender && sender->keeps_buffers)) &&
	    first_buffer_bytes(frame_of(ctx)) < bytes_to_gather(bpf_xdp_get_buff_len(ctx)))
		return false;
	if (!sender || !sender->strips_tags)
		return true;
	find_route(device->position, headers->family, &headers->destination, own);
	return is_own_address_here(own) && !sender->filters_vlans && !(IS_MEMBER && own->tag_count);
}

/* The kernel would drop a frame that does not suit the target without a count, so test it here. */
HG_INLINE enum hg_action_result redirect_validate(struct xdp_md *ctx,
						  const struct hg_headers *headers, __u32 slot)
{
	if (constants.replay)
		return HG_ACTION_DONE;

	struct scratch *scratch = this_scratch();
	const __u32 *index = bpf_map_lookup_elem(&targets, &slot);
	__u32 frame = bpf_xdp_get_buff_len(ctx);
	/* The first VLAN tag does not count against the MTU. */
	__u32 bytes = frame - ETH_HLEN - (is_tagged(ctx) ? sizeof(struct vlan_tag) : 0);

	if (!index || !*index || (headers->traits & HG_TRAIT_NO_ETHERNET))
		return HG_ACTION_NO_TARGET;
	if (bpf_check_mtu(ctx, *index, &bytes, 0, 0))
		return HG_ACTION_TOO_LONG;
	if (!has_send_queue(replies.target_cpus[bounded(slot, HG_TARGET_SLOTS)]) || !scratch ||
	    !can_restore(ctx, headers, &scratch->reply))
		return HG_ACTION_NO_TARGET;
	if (frame <= GATHERED_FRAME_BYTES || frame == first_buffer_bytes(frame_of(ctx)) ||
	    policies.target_takes_buffers[bounded(slot, HG_TARGET_SLOTS)])
		return HG_ACTION_DONE;
	return frame > SINGLE_BUFFER_BYTES ? HG_ACTION_TOO_LONG : HG_ACTION_NO_TARGET;
}

struct move {
	struct xdp_md *ctx;
	__u32 distance;
	__u32 left_bytes;
};

/* A callback of bpf_loop(): moves the next chunk towards the front of the frame. */
static long move_chunk(__u32 index, struct move *move)
{
	__u8 chunk[MOVE_CHUNK_BYTES];
	__u64 size = bounded_size(move->left_bytes, sizeof(chunk));
	__u32 offset = index * sizeof(chunk);

	if (bpf_xdp_load_bytes(move->ctx, offset + move->distance, chunk, size) ||
	    bpf_xdp_store_bytes(move->ctx, offset, chunk, size))
		return 1;
	move->left_bytes -= size;
	return 0;
}

/*
 * Makes the first buffer at least @bytes long, and returns 0 if it is. Before Linux 6.18 no helper
 * takes bytes off the front of a later buffer, so the whole frame moves into the headroom.
 */
HG_INLINE long gather(struct xdp_md *ctx, __u32 frame, __u32 bytes)
{
	int distance = (int)(bytes - first_buffer_bytes(frame_of(ctx)));
	struct move move = { .ctx = ctx, .distance = distance, .left_bytes = frame };

	if (distance <= 0)
		return 0;
	if (IS_MEMBER || bpf_xdp_adjust_head(ctx, -distance))
		return -1;
	bpf_loop((frame + MOVE_CHUNK_BYTES - 1) / MOVE_CHUNK_BYTES, move_chunk, &move, 0);
	return move.left_bytes || bpf_xdp_adjust_tail(ctx, -distance);
}

/* Returns 0 once the frame has @tag as its outermost. */
HG_INLINE long push_tag(struct xdp_md *ctx, __be32 tag)
{
	__be32 start[MAC_PAIR_BYTES / sizeof(tag) + 1] = { [MAC_PAIR_BYTES / sizeof(tag)] = tag };

	return IS_MEMBER || bpf_xdp_load_bytes(ctx, 0, start, MAC_PAIR_BYTES) ||
	       bpf_xdp_adjust_head(ctx, -(int)sizeof(tag)) ||
	       bpf_xdp_store_bytes(ctx, 0, start, sizeof(start));
}

/* Returns the XDP action. */
VERIFIED_ALONE int redirect(struct xdp_md *ctx, __u32 slot)
{
	const struct scratch *scratch = this_scratch();
	__u32 frame = bpf_xdp_get_buff_len(ctx);

	if (!scratch || gather(ctx, frame, bytes_to_gather(frame)))
		return XDP_DROP;

	const struct hg_route *own = &scratch->reply.to_destination;

	if (own->tag_count && push_tag(ctx, own->tags[0]))
		return XDP_DROP;
	if (!IS_MEMBER)
		return (int)bpf_redirect_map(&targets, slot, XDP_DROP);

	const __u32 *index = bpf_map_lookup_elem(&targets, &slot);

	return index ? (int)bpf_redirect(*index, 0) : XDP_DROP;
}
