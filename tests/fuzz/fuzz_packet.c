// SPDX-License-Identifier: MIT
/* The XDP program's parser, compiled for the host. The input is an Ethernet frame. */
#include "host_parser.h"

#include "fuzz.h"

#define ADDRESS_BYTES (2 * ETH_ALEN)
#define DENSE_SPLIT_BYTES 256

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	map_arena();
	return 0;
}

/* Parses @frame with @extra put in at @offset. */
static struct parsed parse_with(const uint8_t *frame, size_t size, size_t offset, const void *extra,
				size_t extra_size)
{
	static uint8_t joined[ARENA_BYTES];
	struct parsed parsed;

	memcpy(mempcpy(mempcpy(joined, frame, offset), extra, extra_size), frame + offset,
	       size - offset);
	parse_split(joined, size + extra_size, size + extra_size, false, &parsed);
	return parsed;
}

/* Neither the first buffer's length nor the short cut, taken or given up, changes anything. */
static void assert_alike_when_split(const uint8_t *frame, size_t size)
{
	struct parsed whole, split;

	parse_split(frame, size, size, false, &whole);
	for (size_t first = 0;; first += first < DENSE_SPLIT_BYTES ? 1 : (size - first + 1) / 2) {
		parse_split(frame, size, first, true, &split);
		assert(!memcmp((uint8_t *)&whole, (uint8_t *)&split, sizeof(whole)));
		if (first == size)
			break;
	}
}

static struct parsed parse_inside(const uint8_t *bytes, size_t size, size_t first_bytes,
				  const struct hg_headers *outer, enum hg_tunnel_type type)
{
	uint8_t *end = arena + ARENA_BYTES, *start = memcpy(end - first_bytes, bytes, first_bytes);
	struct hg_frame frame = { &(struct host_frame){ bytes, size }, start, end };
	struct parsed inner;

	memset(&inner, 0, sizeof(inner));

	const struct hg_layer layer = hg_inner_layer(frame, outer, type);

	inner.result = hg_parse_plain_layer(frame, layer, &inner.headers) ?
			       HG_PARSED_IP :
			       hg_parse_layer(frame, layer, &inner.headers);
	return inner;
}

/* Any UDP packet is tried as each tunnel over UDP. */
static void check_tunnels(const uint8_t *frame, size_t size, const struct hg_headers *outer)
{
	for (enum hg_tunnel_type type = 0; type <= HG_TUNNEL_GENEVE; type++) {
		if (!hg_is_of_tunnel(outer, (struct hg_tunnel){ type, outer->port }))
			continue;

		const struct parsed whole = parse_inside(frame, size, size, outer, type);
		const struct hg_headers *inner = &whole.headers;

		for (size_t first = 0; first < size && first < DENSE_SPLIT_BYTES; first += 7) {
			const struct parsed split = parse_inside(frame, size, first, outer, type);

			assert(!memcmp((const uint8_t *)&whole, (const uint8_t *)&split,
				       sizeof(whole)));
		}
		if (whole.result != HG_PARSED_IP)
			continue;
		assert(outer->transport_offset <= network_offset(inner));
		assert(frame[network_offset(inner)] >> 4 == (inner->family == HG_IPV4 ? 4 : 6));
		assert((outer->traits & HG_TRAIT_FRAGMENT) ||
		       network_offset(inner) + inner->bytes <=
			       network_offset(outer) + outer->bytes);
	}
}

/* No rule could tell the two apart. */
static void assert_alike(const struct parsed *one, const struct parsed *other)
{
	const struct hg_headers *a = &one->headers, *b = &other->headers;

	assert(one->result == other->result && a->family == b->family);
	assert(!memcmp(a->source.words, b->source.words, sizeof(a->source.words)));
	assert(a->protocol == b->protocol && a->traits == b->traits);
	assert(a->port == b->port && a->source_port == b->source_port);
	assert(a->tcp_flags == b->tcp_flags && a->essential == b->essential);
	assert(a->bytes == b->bytes && a->datagram_bytes == b->datagram_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t tag[] = { 0x81, 0x00, 0x00, 0x64 }, padding[] = { 0xc0, 0, 0, 0, 1 };

	if (size > ARENA_BYTES / 2)
		return 0;

	const struct parsed plain = parse_with(data, size, 0, "", 0);
	const struct hg_headers *headers = &plain.headers;

	assert_alike_when_split(data, size);
	if (plain.result != HG_PARSED_IP) {
		assert(plain.result == HG_PARSED_MALFORMED || plain.result == HG_PARSED_NOT_IP);
		assert(headers->bytes == size);
		return 0;
	}

	size_t ip_end = network_offset(headers) + headers->bytes;

	check_tunnels(data, size, headers);
	assert(network_offset(headers) < headers->transport_offset);
	assert(headers->transport_offset <= ip_end && ip_end <= size);
	assert(headers->datagram_bytes == headers->bytes);
	if (headers->port) {
		const uint8_t *port = data + headers->transport_offset + 2;

		assert(headers->port == (port[0] << 8 | port[1]));
	}

	const uint8_t *length =
		data + network_offset(headers) + (headers->family == HG_IPV4 ? 2 : 4);

	/*
	 * Neither padding nor a tag is a way around a rule. Without a length, nothing is padding.
	 */
	if (length[0] || length[1]) {
		struct parsed padded = parse_with(data, size, ip_end, padding, sizeof(padding));

		assert_alike(&plain, &padded);
	}
	if (network_offset(headers) < ETH_HLEN + MAX_VLAN_TAGS * sizeof(tag)) {
		struct parsed tagged = parse_with(data, size, ADDRESS_BYTES, tag, sizeof(tag));

		assert_alike(&plain, &tagged);
	}
	return 0;
}
