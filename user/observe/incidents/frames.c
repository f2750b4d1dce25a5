// SPDX-License-Identifier: MIT
#include "observe/incidents/frames.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"

#define MAX_FRAMES 1000
#define ICMP_HEADER_BYTES 8

/* What follows the IP header of another protocol, or of a later fragment, counts as payload. */
static size_t header_bytes(const struct hg_headers *headers)
{
	if (has_ports(headers))
		return payload_offset(headers);
	if (headers->protocol == icmp_protocol(headers->family) &&
	    !(headers->traits & HG_TRAIT_LATER_FRAGMENT))
		return headers->transport_offset + MIN(ICMP_HEADER_BYTES, transport_bytes(headers));
	return headers->transport_offset;
}

void frame_pool_offer(struct frame_pool *pool, const struct hg_sample *sample)
{
	const uint64_t place =
		pool->offered < POOL_FRAMES ? pool->offered : random() % (pool->offered + 1);

	pool->offered++;
	if (place >= POOL_FRAMES)
		return;

	struct pooled_frame *frame = &pool->frames[place];
	const size_t added = sample->headers.traits & HG_TRAIT_NO_ETHERNET ? ETH_HLEN : 0;
	const size_t kept = MIN(MIN(header_bytes(&sample->headers), sample->head_bytes),
				FRAME_HEADER_BYTES - added);
	const struct ethhdr blank = { .h_proto = htons(sample->head[0] >> 4 == 6 ? ETH_P_IPV6 :
										   ETH_P_IP) };

	frame->time_ns = sample->time_ns;
	frame->bytes = added + sample->frame_bytes;
	frame->kept_bytes = added + kept;
	memcpy(frame->headers, &blank, added);
	memcpy(frame->headers + added, sample->head, kept);
}

void frame_pool_pour(const struct frame_pool *pool, struct incident *incident,
		     uint64_t unix_offset_ns)
{
	const uint64_t chances = MAX(incident->attack_seconds * POOL_FRAMES, MAX_FRAMES);

	for (size_t i = 0; i < MIN(pool->offered, POOL_FRAMES); i++) {
		const struct pooled_frame *pooled = &pool->frames[i];
		size_t place = random() % chances;

		if (incident->frame_count < MAX_FRAMES) {
			place = incident->frame_count;
			*array_append(incident->frames, incident->frame_count) =
				(struct sampled_frame){ 0 };
		}
		if (place >= MAX_FRAMES)
			continue;
		free(incident->frames[place].hex);
		incident->frames[place] = (struct sampled_frame){
			.time_us = (pooled->time_ns + unix_offset_ns) / NS_PER_US,
			.bytes = pooled->bytes,
			.hex = xcalloc(2 * pooled->kept_bytes + 1, 1),
		};
		text_hex(incident->frames[place].hex, pooled->headers, pooled->kept_bytes);
	}
}
