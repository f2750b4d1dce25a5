// SPDX-License-Identifier: MIT
/* Runs the XDP program's own parser, so that `suggest` counts exactly what its rules will match. */
#include "observe/limits/request.h"

#include <string.h>

#include "parse/frame.h"

HG_INLINE bool hg_frame_load(void *handle, __u32 offset, void *to, __u32 size)
{
	const struct captured_frame *captured = handle;

	if (offset + size > captured->head_bytes)
		return false;
	memcpy(to, captured->head + offset, size);
	return true;
}

HG_INLINE __u32 hg_frame_bytes(void *handle)
{
	return ((const struct captured_frame *)handle)->wire_bytes;
}

/* A capture comes without a rules file. */
HG_INLINE const struct hg_nat64 *hg_nat64_prefixes(void)
{
	static const struct hg_nat64 none;

	return &none;
}

/* Returns SERVICE_KINDS for a packet that no suggested rule would match. */
static enum service_kind service_kind_of(const struct hg_headers *headers)
{
	bool is_new = headers->traits & HG_TRAIT_NEW;

	if (headers->traits & HG_TRAIT_LATER_FRAGMENT)
		return SERVICE_KINDS;
	if (headers->protocol == IPPROTO_UDP)
		return is_new ? SERVICE_QUIC : SERVICE_UDP;
	if (!is_new)
		return SERVICE_KINDS;
	return headers->protocol == IPPROTO_TCP ? SERVICE_TCP : SERVICE_PING;
}

bool captured_parse(struct captured_frame captured, struct hg_headers *headers)
{
	/* An empty first buffer makes the parser copy each header, which aligns it. */
	struct hg_frame frame = { &captured, (void *)captured.head, (void *)captured.head };
	const enum hg_parsed parsed = hg_parse(frame, headers);

	return parsed != HG_PARSED_NOT_IP && parsed != HG_PARSED_MALFORMED;
}

bool request_parse(struct captured_frame captured, struct service_request *out)
{
	struct hg_headers headers = { 0 };
	const enum service_kind kind =
		captured_parse(captured, &headers) ? service_kind_of(&headers) : SERVICE_KINDS;

	if (kind == SERVICE_KINDS)
		return false;
	if (headers.address_kind == HG_ADDRESS_IPV6)
		headers.source.halves[1] = 0;
	*out = (struct service_request){
		.source = headers.source,
		.address_kind = headers.address_kind,
		.kind = kind,
		.port = headers.port,
		.source_port = headers.source_port,
	};
	return true;
}
