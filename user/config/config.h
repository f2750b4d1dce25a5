/* SPDX-License-Identifier: MIT */
/*
 * The rules file, parsed and validated. Nothing in this folder touches the kernel or a socket.
 *
 *   top_level.c  loads the file, and has its top-level keys
 *   keys/        the other keys: a rule, its parts, address lists and the sections
 *   include.c    joins the included files to it
 *   excerpt.c    reads rules and matches that come without a file, as from `headgate rule add`
 *   reader.c     walks the YAML tree by the tables of keys that schema.h describes
 *   writer.c     prints a config by the same tables
 *   setting.c    applies `headgate set` on top of the file
 */
#pragma once

#include <net/if.h>
#include <sys/socket.h>

#include "abi/policy.h"
#include "abi/protect.h"
#include "base/memory.h"
#include "base/units.h"
#include "config/fleet_config.h"
#include "config/notify.h"
#include "config/prefix/list.h"

#define CONFIG_DEFAULT_PATH "/etc/headgate/headgate.yaml"

enum xdp_mode {
	MODE_AUTO,
	MODE_NATIVE,
	MODE_GENERIC,
};

enum action {
	ACTION_DROP,
	ACTION_OBSERVE,
	ACTION_REJECT,
	ACTION_REDIRECT,
	ACTION_RESPOND,
	ACTION_SYNCOOKIE,
};

enum always {
	ALWAYS_NONE, /* the rule has a rate */
	ALWAYS_DROP,
	ALWAYS_PASS,
};

enum algorithm {
	ALGORITHM_TOKEN_BUCKET,
	ALGORITHM_LEAKY_BUCKET,
	ALGORITHM_FIXED_WINDOW,
	ALGORITHM_SLIDING_WINDOW,
	ALGORITHM_SLIDING_LOG,
};

enum spare {
	SPARE_TRUSTED = 1 << 0,
	SPARE_ESTABLISHED = 1 << 1,
	SPARE_RETURNING = 1 << 2,
	SPARE_SEEN = 1 << 3,
};

enum ban_blocks {
	BLOCKS_ALL,
	BLOCKS_RULE,
};

struct span {
	uint16_t first, last;
};

/* With a count of zero, the key was not given. */
struct spans {
	struct span *items;
	size_t count;
};

/* One of the patterns in `payload`. */
struct pattern {
	uint8_t bytes[HG_PAYLOAD_BYTES];
	uint32_t length, offset;
	bool is_text; /* It was written as `text`. */
};

struct patterns {
	struct pattern *items;
	size_t count;
};

struct icmp_types {
	uint32_t names; /* a bit for each entry of the table in keys/icmp.c */
	struct spans numbers;
};

struct interface_names {
	const char **items;
	size_t count;
	const char *path; /* where they are written */
	uint32_t line;
};

struct match {
	/*
	 * For each family, a bit per IP protocol. `icmp` sets bit 1 for IPv4 and bit 58 for IPv6.
	 * By default all are set.
	 */
	uint64_t protocols[HG_FAMILIES][4];
	struct spans ports, source_ports;
	struct spans length; /* IP length */
	struct spans ttl;
	struct icmp_types icmp_types;
	struct patterns payload;
	struct interface_names interfaces;
	bool only_new;
	bool only_fragments;
	uint8_t tcp_flags_set, tcp_flags_clear; /* bits as in the TCP header */
	const struct list *from, *to;		/* NULL: any */
	const struct match *excepted;		/* its `not`, or NULL */
};

struct override {
	const struct list *from; /* NULL: `from: trusted` */
	struct limit limit;	 /* in the rule's unit */
};

struct rule {
	char name[HG_NAME_SIZE]; /* letters, digits, '-', '_' and '.' */
	struct match match;
	enum always always;
	bool per_all;
	uint8_t per[HG_FAMILIES]; /* prefix lengths; 0 with per_all */
	unsigned int with;	  /* enum hg_with */
	struct limit limit;
	enum algorithm algorithm;
	enum action action;
	/* Or "". A rule with another action may have one too, for a later `set action=redirect`. */
	char redirect_to[IF_NAMESIZE];
	unsigned int spare; /* enum spare */
	uint32_t ban_after; /* 0: no automatic ban */
	uint64_t ban_for_ns;
	uint64_t ban_up_to_ns; /* or 0 */
	enum ban_blocks ban_blocks;
	enum scope ban_scope;
	enum scope scope;
	enum hg_outage on_outage;
	/* The narrowest entry wins, and the later override of two that are equally narrow. */
	struct override overrides[HG_MAX_OVERRIDES];
	size_t override_count;
};

struct tunnel {
	enum hg_tunnel_type type;
	uint32_t port;		 /* 0 unless it is over UDP */
	const struct list *from; /* the outer sources to believe */
};

/* Only the paths are kept, so that no snapshot contains the private key. */
struct responder_tls {
	struct spans ports;
	const char *cert, *key; /* absolute, or NULL */
	uint32_t line;
};

/* A list file with one set of options. All that name it in the same way share this. */
struct feed {
	struct list_options options;
	const char *text; /* the options as they are printed, by which they are compared */
	const struct file *file;
	/* Once it has been read, its entries are the @count from @start in @list. */
	const struct list *list;
	size_t start, count;
};

struct protect_config {
	struct limit floor; /* Its count is 0 for the default. */
	enum hg_protect_mode mode;
};

struct config {
	char *path; /* NULL for the built-in rules */
	char interfaces[HG_MAX_INTERFACES][IF_NAMESIZE];
	size_t interface_count;
	enum xdp_mode mode;
	bool libxdp; /* It joins libxdp's dispatcher, and does not own the hook. */
	uint32_t libxdp_priority;
	struct sockaddr_storage metrics; /* AF_UNSPEC: off */
	uint32_t sources;
	char *api_group;	 /* `api: {group:}` may use the whole API; or NULL */
	char *api_gateway_group; /* `api: {gateway_group:}` may ban and trust; or NULL */
	struct responder_tls responder_tls;
	struct protect_config protect;
	bool observe;
	bool sampling_off, history_off;
	uint64_t history_ns; /* 0 for the default; see config_history_ns() */
	struct notify_config notify;

	const struct fleet_config *fleet; /* or NULL */

	const struct list *allow, *deny; /* NULL: empty */
	struct feed **feeds;
	size_t feed_count;
	struct hg_nat64 nat64;
	struct tunnel tunnels[HG_MAX_TUNNELS];
	size_t tunnel_count;
	struct rule *rules;
	size_t rule_count;

	char **warnings; /* "FILE:LINE: ...", for the caller to show */
	size_t warning_count;

	struct config_files *files; /* owns everything pointed to above, except @rules */
};

/* Parses @files into a config. It takes over the reference to @files, even if it fails. */
int config_read(struct config_files *files, struct config **out, struct error *err);

/* Reads the files that the rules file includes, and nothing else. It passes over any error. */
void config_find_included(struct config_files *files);

struct config *config_builtin(void);
void config_free(struct config *config);
DEFINE_CLEANUP(struct config *, config_free)

/* Returns whether @port is the usual one of a tunnel over UDP. */
bool is_usual_tunnel_port(uint16_t port);

bool spans_hold(const struct spans *spans, uint16_t value);

/* Returns the bit in icmp_types.names that stands for @type, or 0 if it has no name. */
uint32_t icmp_name_bit(enum hg_family family, uint8_t type);
bool icmp_types_hold(const struct icmp_types *types, enum hg_family family, uint8_t type);
const char *on_outage_text(enum hg_outage on_outage);

static inline bool match_has_icmp_types(const struct match *match)
{
	return match->icmp_types.names || match->icmp_types.numbers.count;
}

static inline bool match_has_tcp_flags(const struct match *match)
{
	return match->tcp_flags_set || match->tcp_flags_clear;
}

static inline bool match_needs_tcp_or_udp(const struct match *match)
{
	return match->ports.count || match->source_ports.count || match->payload.count;
}

/* Returns whether @match names a field that a later fragment lacks. */
static inline bool match_needs_first_fragment(const struct match *match)
{
	return match_needs_tcp_or_udp(match) || match_has_tcp_flags(match) ||
	       match_has_icmp_types(match);
}

static inline bool rule_counts_ports(const struct rule *rule)
{
	return rule->with & (HG_WITH_PORT | HG_WITH_SOURCE_PORT);
}

/* Returns false if all sources share the rule's budgets. */
static inline bool rule_counts_sources(const struct rule *rule)
{
	return !rule->per_all && !(rule->with && !rule->per[HG_IPV4] && !rule->per[HG_IPV6]);
}

static inline bool config_any_rule(const struct config *config,
				   bool (*fits)(const struct rule *rule))
{
	for (size_t i = 0; i < config->rule_count; i++)
		if (fits(&config->rules[i]))
			return true;
	return false;
}

static inline bool rule_sends_cookies(const struct rule *rule)
{
	return rule->action == ACTION_SYNCOOKIE;
}

/* A reply needs the frame resized, which the kernel lets no member of libxdp's dispatcher do. */
static inline bool rule_drops_instead(const struct config *config, const struct rule *rule)
{
	return config->libxdp && rule->action == ACTION_REJECT;
}

/* Returns whether the rule needs to see what leaves this host. */
static inline bool rule_follows_connections(const struct rule *rule)
{
	return (rule->spare & (SPARE_ESTABLISHED | SPARE_RETURNING)) || rule_sends_cookies(rule);
}

static inline bool config_follows_connections(const struct config *config)
{
	return config->protect.mode || config_any_rule(config, rule_follows_connections);
}

const char *protect_mode_text(enum hg_protect_mode mode);
uint32_t protect_floor_per_s(const struct protect_config *protect);

static inline bool match_has_protocol(const struct match *match, uint8_t protocol)
{
	return match->protocols[HG_IPV4][protocol / 64] >> protocol % 64 & 1;
}

/* Returns whether the only TCP segments that fit @match are those that open a connection. */
bool match_only_opens(const struct match *match);

/* Returns whether a segment of an open TCP connection can fit @match. */
bool match_fits_open_tcp(const struct match *match);

/* Fills in a zeroed @match so that it fits every IP packet. */
void match_everything(struct match *match);

/* Makes @match fit only @protocol. Either family's ICMP stands for both. */
void match_only_protocol(struct match *match, uint8_t protocol);

/* Returns for how long `history` keeps an episode, or 0 if it is off. */
uint64_t config_history_ns(const struct config *config);

/* Fails if @config has interfaces, and a rule names another. */
int config_check_interfaces(const struct config *config, struct error *err);

/* Returns NULL if no rule has that name. */
const struct rule *config_find_rule(const struct config *config, const char *name);

/*
 * Returns the keys of @match, except `from`, on one line as the file would have them; or "" if
 * there are none. The caller frees it.
 */
char *match_summary(const struct match *match);

/* Returns a text such as "127.0.0.1:9477", "[::1]:9477" or "off". */
struct text config_metrics_text(const struct config *config);

/* Returns a rules file that loads, from any folder, as the same rules. The caller frees it. */
char *config_text(const struct config *config);

/*
 * Like config_text(), but fails on a name that is not UTF-8 instead of altering it. The caller
 * frees *@out in either case.
 */
int config_exact_text(const struct config *config, char **out, struct error *err);

/*
 * Returns a short digest by which hosts compare their rules. It leaves out the interfaces, `allow`,
 * `deny` and the `fleet` section, which may rightly differ between hosts.
 */
struct text config_rules_digest(const struct config *config);

/*
 * Copies the keys that only a restart can change from @from to @config. If that leaves no fleet,
 * every rule gets `scope: host`.
 */
void config_take_restart_keys(struct config *config, const struct config *from);
