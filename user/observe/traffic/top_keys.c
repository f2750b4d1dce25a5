// SPDX-License-Identifier: MIT
#include "observe/traffic/top_keys.h"

#include <string.h>
#include <sys/param.h>

#include "dataplane/compile/fit.h"
#include "dataplane/maps/sampler.h"

#define PAYLOAD_KEY_BYTES 4

const char *const top_by_names[TOP_BY_COUNT] = {
	"source", "network", "destination", "proto",   "port", "source_port",
	"length", "ttl",     "tcp_flags",   "payload", "rule",
};

int top_by_parse(const char *name, enum top_by *out, struct error *err)
{
	for (*out = 0; *out < TOP_BY_COUNT; ++*out)
		if (!strcasecmp(name, top_by_names[*out]))
			return 0;
	return fail_unknown_word("grouping", name, top_by_names, TOP_BY_COUNT, err);
}

static struct top_key number_key(bool is_set, uint32_t number)
{
	struct top_key key = { .is_set = is_set };

	memcpy(key.bytes, &(uint32_t){ is_set ? htobe32(number) : 0 }, sizeof(number));
	return key;
}

static struct top_key prefix_key(enum hg_family family, const union hg_address *address,
				 uint8_t length)
{
	struct top_key key = { .is_set = true, .family = family, .length = length };

	memcpy(key.bytes, address, length / 8);
	return key;
}

static struct top_key payload_key(const struct hg_sample *sample)
{
	const struct packet_facts packet =
		packet_facts_of(&sample->headers, sample->head, sample->head_bytes);
	struct top_key key = { .is_set = packet.payload_bytes > 0,
			       .length = MIN(packet.payload_bytes, PAYLOAD_KEY_BYTES) };

	memcpy(key.bytes, &packet.payload, key.length);
	return key;
}

struct top_key top_key_of(enum top_by by, const struct hg_sample *sample)
{
	/* A NAT64 address stands for one IPv4 host. */
	static const uint8_t source_lengths[HG_ADDRESS_KINDS] = { 32, 64, 128 };
	static const uint8_t network_lengths[HG_ADDRESS_KINDS] = { 24, 48, 120 };
	const struct hg_headers *headers = &sample->headers;
	const bool is_sound = sample_is_sound(sample), ports = is_sound && has_ports(headers);

	switch (by) {
	case BY_SOURCE:
		return prefix_key(headers->family, &headers->source,
				  source_lengths[headers->address_kind]);
	case BY_NETWORK:
		return prefix_key(headers->family, &headers->source,
				  network_lengths[headers->address_kind]);
	case BY_DESTINATION:
		return prefix_key(headers->family, &headers->destination,
				  headers->family == HG_IPV4 ? 32 : 128);
	case BY_PROTO:
		return number_key(true, headers->protocol == IPPROTO_ICMPV6 ? IPPROTO_ICMP :
									      headers->protocol);
	case BY_PORT:
		return number_key(ports, headers->port);
	case BY_SOURCE_PORT:
		return number_key(ports, headers->source_port);
	case BY_LENGTH:
		return number_key(is_sound, headers->bytes);
	case BY_TTL:
		return number_key(true, headers->ttl);
	case BY_TCP_FLAGS:
		return number_key(ports && headers->protocol == IPPROTO_TCP, headers->tcp_flags);
	case BY_PAYLOAD:
		return is_sound ? payload_key(sample) : number_key(false, 0);
	case BY_RULE:
	case TOP_BY_COUNT:
		break;
	}
	return number_key(true, sample->reason);
}

struct text protocol_text(uint8_t protocol)
{
	static const char *const names[UINT8_MAX + 1] = {
		[IPPROTO_ICMP] = "icmp", [IPPROTO_TCP] = "tcp", [IPPROTO_UDP] = "udp",
		[IPPROTO_GRE] = "gre",	 [IPPROTO_ESP] = "esp", [IPPROTO_ICMPV6] = "icmp",
	};

	return names[protocol] ? text_format("%s", names[protocol]) : text_format("%u", protocol);
}

static struct text tcp_flags_text(uint8_t flags)
{
	static const char *const names[] = {
		"fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"
	};
	struct text text = { "" };

	for (size_t bit = 0; bit < ARRAY_SIZE(names); bit++)
		if (flags >> bit & 1)
			text = text_format("%s%s%s", text.s, *text.s ? "," : "", names[bit]);
	return flags ? text : text_format("no flags");
}

struct text top_key_text(enum top_by by, const struct top_key *key, const struct hg_policy *policy)
{
	struct text text = { "none" };
	uint32_t number;

	memcpy(&number, key->bytes, sizeof(number));
	number = be32toh(number);
	if (!key->is_set)
		return text;
	if (by <= BY_DESTINATION) {
		const struct prefix prefix =
			prefix_from_bytes(key->family, key->bytes, key->length);

		return by == BY_DESTINATION ? address_text(&prefix) : prefix_text(&prefix);
	}
	if (by == BY_PROTO)
		return protocol_text(number);
	if (by == BY_TCP_FLAGS)
		return tcp_flags_text(number);
	if (by == BY_RULE)
		return text_format("%s", sample_reason_name(policy, number));
	if (by != BY_PAYLOAD)
		return text_format("%u", number);
	text_hex(text.s, key->bytes, key->length);
	return text;
}
