/* SPDX-License-Identifier: MIT */
/* Reads the options of a SYN or a SYN-ACK. */
#pragma once

#include "lib/packet.h"
#include "lib/scratch.h"

#define MAX_TCP_HEADER_BYTES 60
#define MAX_TCP_OPTIONS 14 /* padding included; real stacks send up to ten */
#define MAX_WINDOW_SCALE 14
#define HG_NO_WINDOW_SCALE 15

enum tcp_option {
	OPTION_END,
	OPTION_NOP,
	OPTION_MSS,
	OPTION_WINDOW_SCALE,
	OPTION_SACK_PERMITTED,
	OPTION_TIMESTAMP = 8,
	OPTION_FAST_OPEN = 34, /* The kernel ignores it when it sends a cookie. */
};

struct syn_options {
	__be32 timestamp;
	__u16 mss; /* or 0 */
	__u8 has_timestamp, permits_sack;
	__u8 has_others;   /* such as a signature, or Multipath TCP */
	__u8 window_scale; /* or HG_NO_WINDOW_SCALE */
};

HG_INLINE __u64 tcp_header_bytes(const struct hg_headers *headers)
{
	return bounded_size(headers->tcp_header_words * 4U, MAX_TCP_HEADER_BYTES);
}

/* Reads the option at @offset. Returns that of the next, or the header's end. */
VERIFIED_ALONE int read_tcp_option(const union tcp_header *tcp, __u32 offset,
				   struct syn_options *options)
{
	if (!tcp || !options)
		return 0;

	const __u8 *option = &tcp->bytes[opaque(offset) & 63];
	const __u32 end = tcp->fixed.doff * 4, kind = option[0], bytes = option[1];

	if (kind == OPTION_END)
		return (int)end;
	if (kind == OPTION_NOP)
		return (int)offset + 1;
	if (bytes < 2 || offset + bytes > end)
		return (int)end;
	if (kind == OPTION_MSS && bytes == 4) {
		options->mss = option[2] << 8 | option[3];
	} else if (kind == OPTION_WINDOW_SCALE && bytes == 3) {
		options->window_scale = option[2] < MAX_WINDOW_SCALE ? option[2] : MAX_WINDOW_SCALE;
	} else if (kind == OPTION_SACK_PERMITTED && bytes == 2) {
		options->permits_sack = true;
	} else if (kind == OPTION_TIMESTAMP && bytes == 10) {
		options->has_timestamp = true;
		__builtin_memcpy(&options->timestamp, &option[2], sizeof(options->timestamp));
	} else if (kind != OPTION_FAST_OPEN) {
		options->has_others = true;
	}
	return (int)(offset + bytes);
}

HG_INLINE void read_syn_options(const union tcp_header *tcp, struct syn_options *options)
{
	__u32 offset = sizeof(tcp->fixed);

	*options = (struct syn_options){ .window_scale = HG_NO_WINDOW_SCALE };
#pragma unroll
	for (int i = 0; i < MAX_TCP_OPTIONS; i++)
		if (offset < tcp->fixed.doff * 4U)
			offset = read_tcp_option(tcp, offset, options);
	if (offset < tcp->fixed.doff * 4U)
		options->has_others = true;
}
