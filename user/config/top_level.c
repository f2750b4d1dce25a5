// SPDX-License-Identifier: MIT
/* Loads a rules file, and reads and prints its top-level keys. */
#include <arpa/inet.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/clock.h"
#include "base/headroom.h"
#include "config/include.h"
#include "config/schema.h"

#define MAX_LIBXDP_PRIORITY 1000000
#define DEFAULT_HISTORY_NS (30 * NS_PER_DAY)
#define DEFAULT_METRICS "127.0.0.1:9477"

/*
 * These limits leave room for an office behind one NAT address. QUIC's are doubled, because a
 * handshake sends several Initial packets.
 */
static const char builtin_rules[] =
	"protect: on\n"
	"rules:\n"
	"- {name: new-tcp, match: {proto: tcp, new: true}, rate: 200/s, burst: 1000}\n"
	"- {name: new-quic, match: {proto: udp, new: true}, rate: 400/s, burst: 2000}\n"
	"- {name: ping, match: {proto: icmp, new: true}, rate: 100/s, burst: 200}\n";

static const struct keyword mode_keywords[] = {
	{ "auto", MODE_AUTO },
	{ "native", MODE_NATIVE },
	{ "generic", MODE_GENERIC },
	{ 0 },
};

static int read_interface(struct reader *reader, const struct node *value, void *object)
{
	struct config *config = object;
	const char *name = value->text;

	if (!is_interface_name(name))
		return fail_value(reader, value,
				  "names of up to 15 characters, such as [eth0, eth1]");
	for (size_t i = 0; i < config->interface_count; i++)
		if (!strcmp(config->interfaces[i], name))
			return fail_at(reader, value, "interface %s is named twice; keep one",
				       quoted(name).s);
	if (config->interface_count == HG_MAX_INTERFACES)
		return fail_at(reader, value, "interface %s is past the limit of %d; name fewer",
			       quoted(name).s, HG_MAX_INTERFACES);
	memcpy(config->interfaces[config->interface_count++], name, strlen(name));
	return 0;
}

static int read_interfaces(struct reader *reader, const struct node *value, void *config)
{
	return read_each(reader, value, read_interface, config);
}

static int write_interfaces(struct writer *writer, const void *object)
{
	const struct config *config = object;
	int list = 0;

	for (size_t i = 0; i < config->interface_count; i++)
		list = write_item(writer, list, write_text(writer, config->interfaces[i]));
	return list;
}

static int read_mode(struct reader *reader, const struct node *value, void *config)
{
	return read_keyword(reader, value, mode_keywords, &((struct config *)config)->mode);
}

static int write_mode(struct writer *writer, const void *config)
{
	return write_text(writer,
			  keyword_text(mode_keywords, ((const struct config *)config)->mode));
}

static bool parse_endpoint(const char *text, struct sockaddr_storage *out)
{
	struct sockaddr_in6 *ipv6 = (void *)out;
	struct sockaddr_in *ipv4 = (void *)out;
	const char *colon = strrchr(text, ':');
	struct text host;
	uint64_t port;

	if (!colon || !number_parse(colon + 1, UINT16_MAX, &port) || !port)
		return false;
	if (text[0] == '[' && colon[-1] == ']') {
		*ipv6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		return copy_trimmed(text + 1, colon - text - 2, &host) &&
		       inet_pton(AF_INET6, host.s, &ipv6->sin6_addr) == 1;
	}
	*ipv4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
	if (!copy_trimmed(text, colon - text, &host))
		return false;
	if (!strcasecmp(host.s, "localhost"))
		host = text_format("127.0.0.1");
	return inet_pton(AF_INET, host.s, &ipv4->sin_addr) == 1;
}

static bool is_off(const struct node *value)
{
	/* Tools that write YAML 1.1 turn `off` into `false`. */
	return !strcasecmp(value->text, "off") || !strcasecmp(value->text, "false");
}

static int read_metrics(struct reader *reader, const struct node *value, void *config)
{
	struct sockaddr_storage address = { 0 };

	if (!is_off(value) && !parse_endpoint(value->text, &address))
		return fail_value(
			reader, value,
			"an address and a port, such as 127.0.0.1:9477 or \"[::]:9477\", or `off`");
	((struct config *)config)->metrics = address;
	return 0;
}

struct text config_metrics_text(const struct config *config)
{
	const struct sockaddr_in6 *ipv6 = (const void *)&config->metrics;
	const struct sockaddr_in *ipv4 = (const void *)&config->metrics;
	char host[INET6_ADDRSTRLEN];

	if (config->metrics.ss_family == AF_INET6)
		return text_format("[%s]:%u",
				   inet_ntop(AF_INET6, &ipv6->sin6_addr, host, sizeof(host)),
				   ntohs(ipv6->sin6_port));
	if (config->metrics.ss_family == AF_INET)
		return text_format("%s:%u", inet_ntop(AF_INET, &ipv4->sin_addr, host, sizeof(host)),
				   ntohs(ipv4->sin_port));
	return text_format("off");
}

static int write_metrics(struct writer *writer, const void *config)
{
	return write_text(writer, config_metrics_text(config).s);
}

static int read_sources(struct reader *reader, const struct node *value, void *sources)
{
	return read_number(reader, value, HG_MIN_SOURCES, HG_MAX_SOURCES, sources);
}

static int read_group(struct reader *reader, const struct node *value, void *name)
{
	if (read_scalar(reader, value, "a group's name"))
		return -EINVAL;
	*(char **)name = files_keep(reader->config->files, xstrdup(value->text));
	return 0;
}

static int write_group(struct writer *writer, const void *name)
{
	return write_text(writer, *(char *const *)name);
}

static const struct key api_keys[] = {
	{ "group", read_group, write_group, FIELD(config, api_group) },
	{ "gateway_group", read_group, write_group, FIELD(config, api_gateway_group) },
	{ 0 },
};

static int read_api(struct reader *reader, const struct node *value, void *config)
{
	return read_mapping(reader, value, api_keys, config);
}

static int write_api(struct writer *writer, const void *config)
{
	return write_mapping(writer, api_keys, config, LAYOUT_INLINE);
}

static int read_priority(struct reader *reader, const struct node *value, void *priority)
{
	return read_number(reader, value, 0, MAX_LIBXDP_PRIORITY, priority);
}

static const struct key libxdp_keys[] = {
	{ "priority", read_priority, write_uint32, FIELD(config, libxdp_priority),
	  .example = "10" },
	{ 0 },
};

static int read_libxdp(struct reader *reader, const struct node *value, void *config)
{
	((struct config *)config)->libxdp = true;
	return read_mapping(reader, value, libxdp_keys, config);
}

static int write_libxdp(struct writer *writer, const void *config)
{
	if (!((const struct config *)config)->libxdp)
		return 0;
	return write_mapping(writer, libxdp_keys, config, LAYOUT_INLINE);
}

static int read_switch(struct reader *reader, const struct node *value, void *is_on)
{
	unsigned int on;

	if (keyword_parse(boolean_keywords, "value", value->text, &on, reader->err))
		return fail_value(reader, value, "`on` or `off`");
	*(bool *)is_on = on;
	return 0;
}

static int write_observe(struct writer *writer, const void *is_on)
{
	return *(const bool *)is_on ? write_text(writer, "on") : 0;
}

static int read_sampling(struct reader *reader, const struct node *value, void *off)
{
	const int rc = read_switch(reader, value, off);

	*(bool *)off = !*(bool *)off;
	return rc;
}

static int write_sampling(struct writer *writer, const void *off)
{
	return *(const bool *)off ? write_text(writer, "off") : 0;
}

static int read_history(struct reader *reader, const struct node *value, void *object)
{
	struct config *config = object;

	config->history_off = is_off(value);
	if (!config->history_off && duration_parse(value->text, &config->history_ns, reader->err))
		return fail_value(reader, value, "a length of time such as 30d, or `off`");
	return 0;
}

static int write_history(struct writer *writer, const void *object)
{
	const struct config *config = object;

	if (config->history_off)
		return write_text(writer, "off");
	return config->history_ns ? write_duration(writer, &config->history_ns) : 0;
}

uint64_t config_history_ns(const struct config *config)
{
	return config->history_off ? 0 : config->history_ns ?: DEFAULT_HISTORY_NS;
}

const struct key config_keys[] = {
	{ "version", read_version, write_version, WHOLE },
	{ "include", read_include, write_include, WHOLE },
	{ "interfaces", read_interfaces, write_interfaces, WHOLE },
	{ "mode", read_mode, write_mode, WHOLE },
	{ "libxdp", read_libxdp, write_libxdp, WHOLE },
	{ "metrics", read_metrics, write_metrics, WHOLE },
	{ "sources", read_sources, write_uint32, FIELD(config, sources) },
	{ "sampling", read_sampling, write_sampling, FIELD(config, sampling_off) },
	{ "history", read_history, write_history, WHOLE },
	{ "notify", read_notify, write_notify, FIELD(config, notify) },
	{ "api", read_api, write_api, WHOLE },
	{ "allow", read_addresses, write_addresses, FIELD(config, allow) },
	{ "deny", read_addresses, write_addresses, FIELD(config, deny) },
	{ "nat64", read_nat64, write_nat64, FIELD(config, nat64) },
	{ "tunnels", read_tunnels, write_tunnels, WHOLE },
	{ "responder", read_responder, write_responder, WHOLE },
	{ "fleet", read_fleet, write_fleet, WHOLE },
	{ "protect", read_protect, write_protect, FIELD(config, protect) },
	{ "observe", read_switch, write_observe, FIELD(config, observe) },
	{ "rules", read_rules, write_rules, WHOLE, .example = "[{name: web, rate: 100/s}]" },
	{ 0 },
};

static int read_root(struct reader *reader, const struct node *root)
{
	CLEANUP(joined_tree) struct joined_tree tree = { 0 };
	const struct node *version;

	if (!root)
		return fail(
			reader->err, EINVAL,
			"%s:1: the file is empty; it needs `rules`, which `headgate config --default` shows",
			reader->path);
	/* Check the version first, or a newer file would be refused for its unknown keys. */
	reader->key = "version";
	version = node_value(root, reader->key);
	if (version && read_version(reader, version, reader->config))
		return -EINVAL;
	reader->key = "the file";
	if (root->type != NODE_MAPPING)
		return fail_value(reader, root,
				  "keys and values, such as `rules:` and a list of rules");
	if (include_join(reader, &root, &tree) || feed_find_all(reader, root) ||
	    read_mapping(reader, root, config_keys, reader->config))
		return -EINVAL;
	warn_of_idle_fleet(reader, root);
	return 0;
}

/* It starts again at most once for each list file. */
// NOLINTNEXTLINE(misc-no-recursion)
int config_read(struct config_files *files, struct config **out, struct error *err)
{
	const struct file *file = files_rules(files);
	struct config *config = xcalloc(1, sizeof(*config));
	struct reader reader = {
		.config = config,
		.path = file->path,
		.err = err,
		.entry_room = LIST_MAX_ENTRIES,
	};
	struct document document = { 0 };
	int rc;

	config->files = files;
	config->path = file->path[0] ? file->path : NULL;
	config->sources = HG_DEFAULT_SOURCES;
	parse_endpoint(DEFAULT_METRICS, &config->metrics);

	rc = headroom_check(file->size * DOCUMENT_BYTES_PER_BYTE, err);
	rc = rc ?: document_parse(file, &document, err);
	rc = file_check_unchanged(file, err) ?: rc;
	rc = rc ?: read_root(&reader, document.root);
	document_release(&document);
	free(reader.lists);
	files_keep(files, config->feeds);
	files_keep(files, config->warnings);
	if (!rc && reader.mixes_copies) {
		files = files_reread(files);
		config_free(config);
		return config_read(files, out, err);
	}
	return config_hand_over(config, rc, out);
}

struct config *config_builtin(void)
{
	struct config *config;
	struct error err;

	if (config_read(files_from_text(builtin_rules), &config, &err))
		abort();
	return config;
}

int config_hand_over(struct config *config, int rc, struct config **out)
{
	if (rc)
		config_free(config);
	else
		*out = config;
	return rc;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	files_release(config->files);
	free(config->rules);
	free(config);
}

int config_check_interfaces(const struct config *config, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < config->rule_count; i++)
		rc = match_check_interfaces(&config->rules[i].match, config, err);
	return rc;
}

char *config_text(const struct config *config)
{
	return write_document(config_keys, config, NULL);
}

int config_exact_text(const struct config *config, char **out, struct error *err)
{
	err->text[0] = '\0';
	*out = write_document(config_keys, config, err);
	return err->text[0] ? -EILSEQ : 0;
}

struct text config_rules_digest(const struct config *config)
{
	const struct config rules = { .rules = config->rules,
				      .rule_count = config->rule_count,
				      .protect = config->protect };
	CLEANUP(free) char *text = config_text(&rules);
	unsigned char digest[SHA256_DIGEST_LENGTH];

	SHA256((const unsigned char *)text, strlen(text), digest);
	return text_format("%02x%02x%02x%02x", digest[0], digest[1], digest[2], digest[3]);
}

static char *keep_text(struct config *config, const char *text)
{
	return text ? files_keep(config->files, xstrdup(text)) : NULL;
}

void config_take_restart_keys(struct config *config, const struct config *from)
{
	memcpy(config->interfaces, from->interfaces, sizeof(from->interfaces));
	config->interface_count = from->interface_count;
	config->mode = from->mode;
	config->libxdp = from->libxdp;
	config->libxdp_priority = from->libxdp_priority;
	config->metrics = from->metrics;
	config->sources = from->sources;
	config->api_group = keep_text(config, from->api_group);
	config->api_gateway_group = keep_text(config, from->api_gateway_group);
	config->fleet = NULL;
	if (from->fleet) {
		struct fleet_config *fleet = files_keep(config->files, xcalloc(1, sizeof(*fleet)));

		*fleet = *from->fleet;
		config->fleet = fleet;
	}
	for (size_t i = 0; !config->fleet && i < config->rule_count; i++) {
		config->rules[i].scope = config->rules[i].ban_scope = SCOPE_HOST;
		config->rules[i].on_outage = HG_OUTAGE_LOCAL;
	}
}
