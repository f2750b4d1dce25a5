/* SPDX-License-Identifier: MIT */
/*
 * Looks up and counts by the interface that a frame came in on. Nothing here is on the common path.
 */
#pragma once

#include "lib/compiler.h"
#include "lib/maps.h"

/* Returns NULL in a replay, and until the daemon has described the interface. */
HG_INLINE struct hg_ingress *ingress_of(const struct xdp_md *ctx)
{
	return bpf_map_lookup_elem(&ingress, &(__u32){ ctx->ingress_ifindex });
}

HG_INLINE struct hg_ingress_counts *ingress_counts_of(const struct hg_ingress *device)
{
	return device ? bpf_map_lookup_elem(&ingress_counts, &(__u32){ device->position }) : NULL;
}

/* A promiscuous NIC or a bridge's port also receives frames for other MAC addresses. */
HG_INLINE bool is_for_another_station(const struct xdp_md *ctx, const __u8 *destination)
{
	const struct hg_ingress *device = ingress_of(ctx);

	if (!device)
		return false;

	struct hg_own_mac key = { .position = device->position };

	__builtin_memcpy(key.address, destination, sizeof(key.address));
	return !bpf_map_lookup_elem(&own_macs, &key);
}

VERIFIED_ALONE int count_malformed(struct xdp_md *ctx)
{
	struct hg_ingress_counts *counts = ingress_counts_of(ingress_of(ctx));

	if (counts)
		counts->malformed++;
	return 0;
}

HG_INLINE __u64 audit_bit(const struct hg_ingress *device)
{
	return 1ULL << (device->position % HG_MAX_INTERFACES);
}

/* Returns the frame's device if that is being audited, and else NULL; see struct hg_audit. */
HG_INLINE struct hg_ingress *audited_device(const struct xdp_md *ctx)
{
	if (bpf_ktime_get_coarse_ns() > globals.audit.until_ns) {
		WRITE_ONCE(globals.audit.positions, 0);
		return NULL;
	}

	struct hg_ingress *device = ingress_of(ctx);

	return device && (globals.audit.positions & audit_bit(device)) ? device : NULL;
}

/* Counts a sound frame if its interface is being audited. */
VERIFIED_ALONE int audit_frame(struct xdp_md *ctx, __u32 verdict)
{
	struct hg_ingress *device = audited_device(ctx);
	struct hg_ingress_counts *counts = ingress_counts_of(device);

	if (!device || !counts)
		return 0;
	counts->sound++;
	if (__sync_fetch_and_add(&device->sound_wanted, -1) <= 1 ||
	    (verdict == HG_PASS && __sync_fetch_and_add(&device->passes_wanted, -1) <= 1))
		__sync_fetch_and_and(&globals.audit.positions, ~audit_bit(device));
	return 0;
}
