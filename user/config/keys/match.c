// SPDX-License-Identifier: MIT
/* Reads, checks and prints a rule's `match`. */
#include <ctype.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/memory.h"
#include "config/schema.h"

#define ICMP_OF_EACH_FAMILY 256 /* stands for `icmp`; above every protocol number */
#define MIN_IP_LENGTH 20
#define CLEAR(flag) ((flag) << 8)
#define TCP_FLAG(word, bit)            \
	{ word, bit },                 \
	{                              \
		"no-" word, CLEAR(bit) \
	}

static const struct keyword protocol_keywords[] = {
	{ "tcp", IPPROTO_TCP },
	{ "udp", IPPROTO_UDP },
	{ "icmp", ICMP_OF_EACH_FAMILY },
	{ 0 },
};

static const struct keyword tcp_flag_keywords[] = {
	TCP_FLAG("syn", TH_SYN), TCP_FLAG("ack", TH_ACK),  TCP_FLAG("fin", TH_FIN),
	TCP_FLAG("rst", TH_RST), TCP_FLAG("psh", TH_PUSH), TCP_FLAG("urg", TH_URG),
	TCP_FLAG("ece", 0x40),	 TCP_FLAG("cwr", 0x80),	   { 0 },
};

const struct keyword boolean_keywords[] = {
	{ "true", true }, { "false", false }, { "yes", true }, { "no", false },
	{ "on", true },	  { "off", false },   { 0 },
};

static void add_protocol(struct match *match, unsigned int protocol)
{
	static const unsigned int icmp[HG_FAMILIES] = { IPPROTO_ICMP, IPPROTO_ICMPV6 };

	for (int family = 0; family < HG_FAMILIES; family++) {
		unsigned int number = protocol == ICMP_OF_EACH_FAMILY ? icmp[family] : protocol;

		match->protocols[family][number / 64] |= UINT64_C(1) << number % 64;
	}
}

static bool has_protocol(const struct match *match, enum hg_family family, unsigned int number)
{
	return match->protocols[family][number / 64] >> number % 64 & 1;
}

bool match_only_opens(const struct match *match)
{
	return match->only_new ||
	       ((match->tcp_flags_set & TH_SYN) && (match->tcp_flags_clear & TH_ACK));
}

static bool fits_all_tcp(const struct match *match)
{
	return match_has_protocol(match, IPPROTO_TCP) && !match_needs_first_fragment(match) &&
	       !match->length.count && !match->ttl.count && !match->interfaces.count &&
	       !match->only_new && !match->only_fragments && !match->from && !match->to;
}

bool match_fits_open_tcp(const struct match *match)
{
	return match_has_protocol(match, IPPROTO_TCP) && !match_only_opens(match) &&
	       !(match->excepted && fits_all_tcp(match->excepted));
}

void match_everything(struct match *match)
{
	memset(match->protocols, 0xff, sizeof(match->protocols));
}

void match_only_protocol(struct match *match, uint8_t protocol)
{
	const bool is_icmp = protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6;

	memset(match->protocols, 0, sizeof(match->protocols));
	add_protocol(match, is_icmp ? ICMP_OF_EACH_FAMILY : protocol);
}

static int read_protocol(struct reader *reader, const struct node *value, void *match)
{
	unsigned int keyword = 0;
	uint32_t number = 0;

	if (isdigit((unsigned char)value->text[0])) {
		if (read_number(reader, value, 0, UINT8_MAX, &number))
			return -EINVAL;
	} else if (keyword_parse(protocol_keywords, "proto", value->text, &keyword, reader->err)) {
		return fail_value(reader, value, "tcp, udp, icmp or a protocol number");
	}
	add_protocol(match, keyword ?: number);
	return 0;
}

static int read_proto(struct reader *reader, const struct node *value, void *match)
{
	return read_some(reader, value, read_protocol, match);
}

static int write_proto(struct writer *writer, const void *object)
{
	const struct match *match = object;
	int list = 0, item = 0, count = 0;
	struct match any;

	match_everything(&any);
	if (!memcmp(match->protocols, any.protocols, sizeof(any.protocols)))
		return 0;
	for (unsigned int number = 0; number <= ICMP_OF_EACH_FAMILY; number++) {
		bool given = number == ICMP_OF_EACH_FAMILY ?
				     memcmp(match->protocols[HG_IPV4], match->protocols[HG_IPV6],
					    sizeof(match->protocols[0])) != 0 :
				     has_protocol(match, HG_IPV4, number) &&
					     has_protocol(match, HG_IPV6, number);

		if (!given)
			continue;
		item = write_text(writer, keyword_text(protocol_keywords, number)) ?:
			       write_number(writer, number);
		list = write_item(writer, list, item);
		count++;
	}
	return count == 1 ? item : list;
}

static bool parse_bound(const char *text, size_t length, uint16_t *out)
{
	struct text digits;
	uint64_t number;

	if (!copy_trimmed(text, length, &digits) || !number_parse(digits.s, UINT16_MAX, &number))
		return false;
	*out = number;
	return true;
}

static int read_span(struct reader *reader, const struct node *value, void *object)
{
	const char *text = value->text, *dash = strchrnul(text, '-');
	const char *last = *dash ? dash + 1 : text;
	struct spans *spans = object;
	struct span span;

	if (!parse_bound(text, dash - text, &span.first) ||
	    !parse_bound(last, strlen(last), &span.last))
		return fail_value(
			reader, value,
			"numbers and ranges from 0 to 65535, such as [80, 443, 8000-8100]");
	if (span.first > span.last)
		return fail_at(reader, value, "range %s runs backwards; write %u-%u",
			       quoted(text).s, span.last, span.first);
	*array_append(spans->items, spans->count) = span;
	return 0;
}

int read_spans(struct reader *reader, const struct node *value, void *field)
{
	struct spans *spans = field;
	int rc = read_some(reader, value, read_span, spans);

	files_keep(reader->config->files, spans->items);
	return rc;
}

int write_spans(struct writer *writer, const void *field)
{
	const struct spans *spans = field;
	int list = 0;

	for (size_t i = 0; i < spans->count; i++) {
		struct span span = spans->items[i];

		list = write_item(
			writer, list,
			span.first == span.last ?
				write_number(writer, span.first) :
				write_text(writer, text_format("%u-%u", span.first, span.last).s));
	}
	return list;
}

bool spans_hold(const struct spans *spans, uint16_t value)
{
	for (size_t i = 0; i < spans->count; i++)
		if (spans->items[i].first <= value && value <= spans->items[i].last)
			return true;
	return false;
}

static int read_length(struct reader *reader, const struct node *value, void *field)
{
	struct spans *length = field;
	int rc = read_spans(reader, value, length);

	for (size_t i = 0; !rc && i < length->count; i++)
		if (length->items[i].last < MIN_IP_LENGTH)
			rc = fail_at(
				reader, value,
				"length \"%u\" can never match; count the IP header too, which is at least %d bytes",
				length->items[i].last, MIN_IP_LENGTH);
	return rc;
}

static int read_ttl(struct reader *reader, const struct node *value, void *field)
{
	struct spans *ttl = field;
	int rc = read_spans(reader, value, ttl);

	for (size_t i = 0; !rc && i < ttl->count; i++)
		if (ttl->items[i].last > UINT8_MAX)
			rc = fail_at(reader, value, "ttl \"%u\" is too high; the most is %d",
				     ttl->items[i].last, UINT8_MAX);
	return rc;
}

static int read_interface_name(struct reader *reader, const struct node *value, void *object)
{
	struct interface_names *names = object;

	if (!is_interface_name(value->text) || names->count == HG_MAX_INTERFACES)
		return fail_value(reader, value, "names of filtered interfaces, such as [eth0]");
	*array_append(names->items, names->count) =
		files_keep(reader->config->files, xstrdup(value->text));
	return 0;
}

static int read_interface_names(struct reader *reader, const struct node *value, void *field)
{
	struct interface_names *names = field;
	int rc = read_some(reader, value, read_interface_name, names);

	files_keep(reader->config->files, names->items);
	names->path = files_keep(reader->config->files, xstrdup(value->path));
	names->line = value->line;
	return rc;
}

static int write_interface_names(struct writer *writer, const void *field)
{
	const struct interface_names *names = field;
	int list = 0;

	for (size_t i = 0; i < names->count; i++)
		list = write_item(writer, list, write_text(writer, names->items[i]));
	return list;
}

static bool has_interface(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->interface_count; i++)
		if (!strcmp(config->interfaces[i], name))
			return true;
	return false;
}

int match_check_interfaces(const struct match *match, const struct config *config,
			   struct error *err)
{
	for (; match && config->interface_count; match = match->excepted)
		for (size_t i = 0; i < match->interfaces.count; i++)
			if (!has_interface(config, match->interfaces.items[i]))
				return fail(
					err, EINVAL,
					"%s:%u: interface %s is not filtered; name one that is, such as %s",
					match->interfaces.path, match->interfaces.line,
					quoted(match->interfaces.items[i]).s,
					config->interfaces[0]);
	return 0;
}

static int read_not(struct reader *reader, const struct node *value, void *field)
{
	struct match *excepted = files_keep(reader->config->files, xcalloc(1, sizeof(*excepted)));

	if (value->type == NODE_MAPPING && !value->count)
		return fail_at(
			reader, value,
			"not is empty, so the rule could never match; give it a key, or leave it out");
	if (node_key(value, "not"))
		return fail_at(reader, node_key(value, "not"),
			       "not cannot hold another; put an `always: pass` rule first instead");
	*(const struct match **)field = excepted;
	return read_match(reader, value, excepted);
}

static int write_not(struct writer *writer, const void *field)
{
	const struct match *excepted = *(const struct match *const *)field;

	if (!excepted)
		return 0;
	return write_match(writer, excepted);
}

/* `false` could mean "only the others" or "either", so it is refused. */
static int read_true(struct reader *reader, const struct node *value, void *flag)
{
	unsigned int truth;

	if (keyword_parse(boolean_keywords, "value", value->text, &truth, reader->err) || !truth)
		return fail_value(reader, value,
				  "only true (leave the key out to match either kind)");
	*(bool *)flag = true;
	return 0;
}

static int write_true(struct writer *writer, const void *flag)
{
	return *(const bool *)flag ? write_text(writer, "true") : 0;
}

static int read_tcp_flag(struct reader *reader, const struct node *value, void *object)
{
	struct match *match = object;
	unsigned int flag;

	if (read_keyword(reader, value, tcp_flag_keywords, &flag))
		return -EINVAL;
	match->tcp_flags_set |= flag & UINT8_MAX;
	match->tcp_flags_clear |= flag >> 8;
	if (match->tcp_flags_set & match->tcp_flags_clear)
		return fail_at(reader, value, "tcp_flags has both %s and its opposite; keep one",
			       quoted(value->text).s);
	return 0;
}

static int read_tcp_flags(struct reader *reader, const struct node *value, void *match)
{
	return read_some(reader, value, read_tcp_flag, match);
}

static int write_tcp_flags(struct writer *writer, const void *object)
{
	const struct match *match = object;

	return write_flags(writer, tcp_flag_keywords,
			   match->tcp_flags_set | CLEAR(match->tcp_flags_clear));
}

const struct key match_keys[] = {
	{ "proto", read_proto, write_proto, WHOLE },
	{ "ports", read_spans, write_spans, FIELD(match, ports) },
	{ "source_ports", read_spans, write_spans, FIELD(match, source_ports) },
	{ "new", read_true, write_true, FIELD(match, only_new) },
	{ "tcp_flags", read_tcp_flags, write_tcp_flags, WHOLE },
	{ "fragment", read_true, write_true, FIELD(match, only_fragments) },
	{ "length", read_length, write_spans, FIELD(match, length) },
	{ "ttl", read_ttl, write_spans, FIELD(match, ttl) },
	{ "icmp_types", read_icmp_types, write_icmp_types, FIELD(match, icmp_types) },
	{ "payload", read_payload, write_payload, FIELD(match, payload) },
	{ "interface", read_interface_names, write_interface_names, FIELD(match, interfaces) },
	{ "from", read_selection, write_addresses, FIELD(match, from) },
	{ "to", read_selection, write_addresses, FIELD(match, to) },
	{ "not", read_not, write_not, FIELD(match, excepted) },
	{ 0 },
};

/* The keys that apply only to some protocols, with the most restrictive first. */
static const struct protocol_key {
	const char *name;
	const char *protocols;
	uint64_t numbers; /* a bit for each of those protocols, which are all below 64 */
	bool implies;	  /* without `proto`, the key selects those protocols */
} protocol_keys[] = {
	{ "tcp_flags", "tcp", 1 << IPPROTO_TCP, true },
	{ "icmp_types", "icmp", 1 << IPPROTO_ICMP | 1ULL << IPPROTO_ICMPV6, true },
	{ "payload", "tcp or udp", 1 << IPPROTO_TCP | 1 << IPPROTO_UDP, true },
	{ "ports", "tcp or udp", 1 << IPPROTO_TCP | 1 << IPPROTO_UDP, true },
	{ "source_ports", "tcp or udp", 1 << IPPROTO_TCP | 1 << IPPROTO_UDP, true },
	{ "new", "tcp, udp or icmp",
	  1 << IPPROTO_TCP | 1 << IPPROTO_UDP | 1 << IPPROTO_ICMP | 1ULL << IPPROTO_ICMPV6, false },
};

static int check_protocols(struct reader *reader, const struct node *node,
			   const struct match *match, const struct protocol_key *key)
{
	for (unsigned int number = 0; number <= UINT8_MAX; number++) {
		struct text name = text_format(number == IPPROTO_ICMP ? "icmp" : "%u", number);

		if (has_protocol(match, HG_IPV4, number) &&
		    (number >= 64 || !(key->numbers >> number & 1)))
			return fail_at(
				reader, node,
				"%s can never match proto \"%s\"; it needs %s, so give that protocol a rule of its own",
				key->name, keyword_text(protocol_keywords, number) ?: name.s,
				key->protocols);
	}
	return 0;
}

int read_match(struct reader *reader, const struct node *node, void *field)
{
	struct match *match = field;
	bool has_proto = node_key(node, "proto");

	memset(match->protocols, 0, sizeof(match->protocols));
	if (read_mapping(reader, node, match_keys, match))
		return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(protocol_keys); i++) {
		const struct protocol_key *key = &protocol_keys[i];
		const struct node *given = node_key(node, key->name);

		if (given && check_protocols(reader, given, match, key))
			return -EINVAL;
		if (given && !has_proto && key->implies) {
			match->protocols[HG_IPV4][0] = key->numbers & ~(1ULL << IPPROTO_ICMPV6);
			match->protocols[HG_IPV6][0] = key->numbers & ~(1ULL << IPPROTO_ICMP);
			has_proto = true;
		}
	}
	if (!has_proto)
		match_everything(match);
	if (match->only_new && (match->tcp_flags_set & TH_ACK || match->tcp_flags_clear & TH_SYN))
		return fail_at(
			reader, node_key(node, "tcp_flags"),
			"tcp_flags \"%s\" can never match with `new`, a SYN without ACK; remove one of them",
			match->tcp_flags_set & TH_ACK ? "ack" : "no-syn");
	return 0;
}

int write_match(struct writer *writer, const void *match)
{
	return write_mapping(writer, match_keys, match, LAYOUT_INLINE);
}

char *match_summary(const struct match *match)
{
	struct match shown = *match;

	shown.from = NULL;

	CLEANUP(free) char *line = write_line(match_keys, &shown);

	return xasprintf("%.*s", (int)strlen(line) - 2, line + 1);
}

bool is_interface_name(const char *name)
{
	return name[0] && strlen(name) < IF_NAMESIZE && !strpbrk(name, "/:, \t\r\n");
}
