// SPDX-License-Identifier: MIT
#include "observe/traffic/monitor.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/thinning.h"
#include "dataplane/counters.h"
#include "observe/traffic/top_keys.h"

#define BACKLOG_SIZE 4096
#define IDLE_TIMEOUT_NS (2 * NS_PER_S) /* Sampling ends this long after the last call. */
#define ROUND_NS (100 * NS_PER_MS)
#define ROUND_BUDGET 256 /* samples */

struct backlog {
	struct watcher watcher;
	LIST_ENTRY(backlog) list;
	bool all;    /* It has the packets that exceed no limit too. */
	char *match; /* or NULL */

	/* The samples are thinned to the budget of each round. */
	uint64_t round, round_packets;
	uint32_t threshold, left;
	unsigned short random[3];

	uint64_t first, next;			/* the numbers of the first and next sample */
	struct hg_sample samples[BACKLOG_SIZE]; /* indexed by number, modulo the size */
};

/*
 * A round starts with the threshold that would have fitted the last one. Once its budget is spent,
 * the threshold doubles with each further quarter of it. Returns 0 for a sample that is left out.
 */
static uint32_t thin(struct backlog *backlog, const struct hg_sample *sample)
{
	const uint64_t round = sample->time_ns / ROUND_NS;

	if (round > backlog->round) {
		const uint64_t expected = round == backlog->round + 1 ? backlog->round_packets : 0;

		backlog->round = round;
		backlog->round_packets = 0;
		backlog->threshold = MIN(expected / ROUND_BUDGET + 1, HG_MAX_SAMPLE_WEIGHT);
		backlog->left = ROUND_BUDGET;
	}
	backlog->round_packets += sample->weight;

	const uint32_t weight =
		(uint32_t)thinned_weight(sample->weight, backlog->threshold, backlog->random);

	if (weight && !--backlog->left) {
		backlog->left = ROUND_BUDGET / 4;
		backlog->threshold = 2 * MIN(weight, HG_MAX_SAMPLE_WEIGHT);
	}
	return weight;
}

static void on_sample(struct watcher *watcher, const struct hg_sample *sample)
{
	struct backlog *backlog = (struct backlog *)watcher;
	const uint32_t weight = backlog->all || sample->exceeded ? thin(backlog, sample) : 0;

	if (!weight)
		return;

	struct hg_sample *kept = &backlog->samples[backlog->next++ % BACKLOG_SIZE];

	*kept = *sample;
	kept->weight = weight;
}

static void on_end(struct watcher *watcher)
{
	struct backlog *backlog = (struct backlog *)watcher;

	LIST_REMOVE(backlog, list);
	free(backlog->match);
	free(backlog);
}

/* Gives the backlog of this selection, which it starts if there is none. */
static int find_backlog(struct monitor *monitor, bool all, const char *match, struct backlog **out,
			struct error *err)
{
	LIST_FOREACH(*out, &monitor->backlogs, list)
		if ((*out)->all == all && !strcmp((*out)->match ?: "", match ?: ""))
			return 0;

	CLEANUP(free) struct backlog *backlog = xcalloc(1, sizeof(*backlog));

	backlog->watcher = (struct watcher){ .on_sample = on_sample, .on_end = on_end };
	backlog->all = all;
	arc4random_buf(backlog->random, sizeof(backlog->random));
	/*
	 * Numbering starts at the time, which is above every number of an earlier backlog. So a
	 * caller that paused until that one ended can go on with its old number.
	 */
	backlog->first = backlog->next = monotonic_ns() / NS_PER_US;

	int rc = sampling_watch(monitor->sampling, &backlog->watcher, match, err);

	if (rc)
		return rc;
	backlog->match = match ? xstrdup(match) : NULL;
	LIST_INSERT_HEAD(&monitor->backlogs, backlog, list);
	*out = take_pointer(backlog);
	return 0;
}

static json_t *tcp_flags_json(uint8_t flags)
{
	char letters[9] = "", *end = letters;

	for (int bit = 0; bit < 8; bit++)
		if (flags >> bit & 1)
			*end++ = "FSRPAUEC"[bit];
	return json_string(letters);
}

static json_t *address_json(const struct hg_headers *headers, const union hg_address *address)
{
	char text[INET6_ADDRSTRLEN];

	return json_string(inet_ntop(headers->family == HG_IPV4 ? AF_INET : AF_INET6, address, text,
				     sizeof(text)));
}

static void add_headers(json_t *row, const struct hg_headers *headers)
{
	json_object_set_new(row, "source", address_json(headers, &headers->source));
	json_object_set_new(row, "destination", address_json(headers, &headers->destination));
	json_object_set_new(row, "protocol", json_string(protocol_text(headers->protocol).s));
	json_object_set_new(row, "ttl", json_integer(headers->ttl));
	if (!headers->source_port && !headers->port)
		return;
	json_object_set_new(row, "source_port", json_integer(headers->source_port));
	json_object_set_new(row, "port", json_integer(headers->port));
	if (headers->protocol == IPPROTO_TCP)
		json_object_set_new(row, "tcp_flags", tcp_flags_json(headers->tcp_flags));
}

/* A capture has one link type, so a frame without an Ethernet header is shown with a blank one. */
static size_t added_bytes(const struct hg_sample *sample)
{
	return sample->headers.traits & HG_TRAIT_NO_ETHERNET ? ETH_HLEN : 0;
}

static json_t *head_json(const struct hg_sample *sample)
{
	const struct ethhdr blank = { .h_proto = htons(*sample->head >> 4 == 6 ? ETH_P_IPV6 :
										 ETH_P_IP) };
	const size_t added = added_bytes(sample);
	char hex[2 * HG_SAMPLE_HEAD_BYTES + 1];

	text_hex(hex, &blank, added);
	text_hex(hex + 2 * added, sample->head,
		 MIN(sample->head_bytes, sizeof(sample->head) - added));
	return json_string_nocheck(hex);
}

/* Holds what is looked up once for a whole reply, and not for each packet. */
struct batch {
	const struct hg_policy *policy;
	uint64_t unix_offset_ns;
	uint32_t interface; /* the index that @interface_name belongs to */
	char interface_name[IF_NAMESIZE];
};

static json_t *sample_json(const struct hg_sample *sample, struct batch *batch)
{
	if (batch->interface != sample->interface) {
		batch->interface = sample->interface;
		if (!if_indextoname(batch->interface, batch->interface_name))
			snprintf(batch->interface_name, IF_NAMESIZE, "if%u", batch->interface);
		text_make_printable(batch->interface_name);
	}

	/* The time is in microseconds, because a JSON reader's double cannot hold nanoseconds. */
	json_t *row = json_pack(
		"{s:I, s:s, s:s, s:s, s:b, s:I, s:I, s:I}", "time_us",
		(json_int_t)((sample->time_ns + batch->unix_offset_ns) / NS_PER_US), "interface",
		batch->interface_name, "verdict", verdict_names[sample->verdict], "reason",
		sample_reason_name(batch->policy, sample->reason), "exceeded", sample->exceeded,
		"one_in", (json_int_t)sample->weight, "length", (json_int_t)sample->headers.bytes,
		"frame_length", (json_int_t)sample->frame_bytes + (json_int_t)added_bytes(sample));

	if (sample->headers.has_addresses)
		add_headers(row, &sample->headers);
	json_object_set_new(row, "head", head_json(sample));
	return row;
}

static int get_monitor(struct api_call *call, struct error *err)
{
	struct monitor *monitor = call->module;
	uint64_t from = UINT64_MAX;
	struct backlog *backlog;
	bool all;
	int rc = query_number(&call->query, "from", 0, INT64_MAX, &from, err);

	rc = rc ?: query_flag(&call->query, "all", &all, err);
	rc = rc	   ?:
		     find_backlog(monitor, all, evhttp_find_header(&call->query, "match"), &backlog,
				  err);
	if (rc)
		return rc;
	sampling_drain(monitor->sampling);

	uint64_t oldest = backlog->next - MIN(backlog->next - backlog->first, BACKLOG_SIZE);
	struct batch batch = {
		.policy = dataplane_policy(monitor->dataplane),
		.unix_offset_ns = unix_ns() - monotonic_ns(),
	};
	json_t *packets = json_array();

	backlog->watcher.until_ns = monotonic_ns() + IDLE_TIMEOUT_NS;
	for (uint64_t number = MAX(from, oldest); number < backlog->next; number++)
		json_array_append_new(
			packets, sample_json(&backlog->samples[number % BACKLOG_SIZE], &batch));
	call->reply = json_pack("{s:I, s:b, s:o}", "next", (json_int_t)backlog->next, "gap",
				from < oldest, "packets", packets);
	return 0;
}

const struct api_route monitor_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/monitor", get_monitor, ROLE_OPERATOR },
	{ 0 },
};
