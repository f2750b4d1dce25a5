/* SPDX-License-Identifier: MIT */
/* Connects the shared parser in include/parse to XDP's frames. */
#pragma once

#include <bpf/bpf_endian.h>

#include "lib/compiler.h"
#include "lib/maps.h"
#include "parse/frame.h"

HG_INLINE bool hg_frame_load(void *ctx, __u32 offset, void *to, __u32 size)
{
	return !bpf_xdp_load_bytes(ctx, offset, to, size);
}

HG_INLINE __u32 hg_frame_bytes(void *ctx)
{
	return constants.replay ? replay.frame_bytes : bpf_xdp_get_buff_len(ctx);
}

HG_INLINE const struct hg_nat64 *hg_nat64_prefixes(void)
{
	return &nat64;
}

HG_INLINE struct hg_frame frame_of(struct xdp_md *ctx)
{
	return (struct hg_frame){ ctx, (void *)(long)ctx->data, (void *)(long)ctx->data_end };
}

/* Returns NULL unless the header is in the first buffer. */
HG_INLINE const void *header_at(struct xdp_md *ctx, __u32 offset, __u32 bytes)
{
	return peek(&(struct cursor){ .frame = frame_of(ctx), .offset = offset }, bytes);
}

/* Returns an enum hg_parsed. */
VERIFIED_ALONE int parse(struct xdp_md *ctx, struct hg_headers *headers, __u32 type, __u32 offset,
			 __u32 outer_end)
{
	const struct hg_layer layer = { .outer_end = outer_end, .offset = offset, .type = type };

	return headers ? hg_parse_layer(frame_of(ctx), layer, headers) : HG_PARSED_MALFORMED;
}
