// SPDX-License-Identifier: MIT
/* The command `suggest`, and the form of it that prints per-source rates that fit a capture. */
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/capture.h"
#include "cli/inspect/suggest_floods.h"
#include "observe/limits/advice.h"

#define LISTED_OUTLIERS 1000
#define PRINTED_OUTLIERS 20
#define BAR "========================================"

static const struct {
	const char *name, *proto, *counted;
} kinds[SERVICE_KINDS] = {
	[SERVICE_TCP] = { "tcp", "tcp", "new connections" },
	[SERVICE_QUIC] = { "quic", "udp", "QUIC Initials" },
	[SERVICE_UDP] = { "udp", "udp", "datagrams" },
	[SERVICE_PING] = { "ping", "icmp", "echo requests" },
};

struct capture_totals {
	struct census *census;
	uint64_t packets, first_ns, last_ns;
};

static int on_frame(const struct frame *frame, void *argument, struct error *err)
{
	struct capture_totals *totals = argument;
	struct captured_frame captured = { frame->head, frame->head_bytes, frame->wire_bytes };
	struct service_request request;

	if (!totals->packets++)
		totals->first_ns = frame->time_ns;
	totals->last_ns = frame->time_ns;
	if (request_parse(captured, &request))
		census_count(totals->census, &request, frame->time_ns / NS_PER_S);
	return 0;
}

static json_t *describe_histogram(const struct service *service)
{
	json_t *bins = json_array();
	int first = 0, end = PEAK_BINS;

	while (!service->histogram[end - 1])
		end--;
	while (!service->histogram[first])
		first++;
	for (int bin = first; bin < end; bin++)
		json_array_append_new(
			bins,
			json_pack("{s:i, s:o, s:I}", "from", 1 << bin, "to",
				  bin < PEAK_BINS - 1 ? json_integer((2 << bin) - 1) : json_null(),
				  "sources", (json_int_t)service->histogram[bin]));
	return bins;
}

static json_t *describe_outliers(const struct advice *advice)
{
	static const unsigned int lengths[HG_ADDRESS_KINDS] = { 32, 64, 128 };
	json_t *outliers = json_array();

	for (size_t i = 1; i <= MIN(advice->outlier_count, LISTED_OUTLIERS); i++) {
		const struct source_stats *stats = &advice->outliers[advice->outlier_count - i];
		struct prefix source = prefix_from_bytes(
			stats->address_kind == HG_ADDRESS_IPV4 ? HG_IPV4 : HG_IPV6, &stats->source,
			lengths[stats->address_kind]);

		json_array_append_new(outliers,
				      json_pack("{s:s, s:I, s:I}", "source", prefix_text(&source).s,
						"peak", (json_int_t)stats->peak, "packets",
						(json_int_t)stats->packets));
	}
	return outliers;
}

static json_t *describe_rule(const struct advice *advice)
{
	const char *name = kinds[advice->kind].name;
	json_t *match = json_pack("{s:s}", "proto", kinds[advice->kind].proto);

	if (advice->port)
		json_object_set_new(match, "ports", json_integer(advice->port));
	if (advice->kind != SERVICE_UDP)
		json_object_set_new(match, "new", json_true());
	return json_pack("{s:s, s:o, s:s, s:s}", "name",
			 advice->port ? text_format("%s-%u", name, advice->port).s : name, "match",
			 match, "rate", text_format("%llu/s", (unsigned long long)advice->rate).s,
			 "action", "observe");
}

static json_t *describe_service(const struct advice *advice)
{
	const struct service *service = advice->service;

	return json_pack("{s:o, s:s, s:I, s:I, s:b, s:o, s:I, s:I, s:o}", "rule",
			 describe_rule(advice), "counted", kinds[advice->kind].counted, "packets",
			 (json_int_t)service->packets, "sources", (json_int_t)service->sources,
			 "exact", !service->forgotten, "histogram", describe_histogram(service),
			 "ordinary_peak", (json_int_t)advice->ordinary_peak, "outlier_count",
			 (json_int_t)advice->outlier_count, "outliers", describe_outliers(advice));
}

static json_t *describe(const struct capture_totals *totals)
{
	struct advice advice[ADVICE_MAX_SERVICES];
	size_t count = advise(totals->census, advice);
	json_t *services = json_array();
	uint64_t covered = 0;

	for (size_t i = 0; i < count; i++) {
		covered += advice[i].service->packets;
		json_array_append_new(services, describe_service(&advice[i]));
	}
	return json_pack("{s:I, s:I, s:f, s:o}", "packets", (json_int_t)totals->packets,
			 "unmatched", (json_int_t)(totals->packets - covered), "seconds",
			 (double)(totals->last_ns - totals->first_ns) / NS_PER_S, "services",
			 services);
}

static void render_histogram(const json_t *bins)
{
	const int width = sizeof(BAR) - 1;
	long long most = 1;
	const json_t *bin;
	size_t i;

	json_array_foreach(bins, i, bin)
		most = MAX(most, member_integer(bin, "sources"));
	printf("  # %17s %9s\n", "peak a second", "sources");
	json_array_foreach(bins, i, bin) {
		long long from = member_integer(bin, "from"), to = member_integer(bin, "to");
		long long sources = member_integer(bin, "sources");
		struct text peaks = to > from ? text_format("%lld-%lld", from, to) :
						text_format("%lld%s", from, to ? "" : "+");

		printf("  # %17s %9lld%s%.*s\n", peaks.s, sources, sources ? "  " : "",
		       (int)((sources * width + most - 1) / most), BAR);
	}
}

static void render_outliers(const json_t *service)
{
	long long count = member_integer(service, "outlier_count");

	printf("  # Ordinary sources peak at %lld a second. Outliers: %s\n",
	       member_integer(service, "ordinary_peak"),
	       count ? text_format("%lld", count).s : "none");
	for (long long i = 0; i < MIN(count, PRINTED_OUTLIERS); i++) {
		const json_t *outlier = json_array_get(json_object_get(service, "outliers"), i);

		printf("  #   %-26s peak %lld a second, %lld in all\n",
		       member_text(outlier, "source"), member_integer(outlier, "peak"),
		       member_integer(outlier, "packets"));
	}
	if (count > PRINTED_OUTLIERS)
		printf("  #   and %lld more; --json lists up to %d\n", count - PRINTED_OUTLIERS,
		       LISTED_OUTLIERS);
}

static void render_rule(const json_t *rule)
{
	const json_t *match = json_object_get(rule, "match");

	printf("  - name: %s\n    match: {proto: %s", member_text(rule, "name"),
	       member_text(match, "proto"));
	if (member_integer(match, "ports"))
		printf(", ports: %lld", member_integer(match, "ports"));
	printf("%s}\n    rate: %s\n    action: %s\n",
	       member_is_true(match, "new") ? ", new: true" : "", member_text(rule, "rate"),
	       member_text(rule, "action"));
}

static void render(const json_t *result)
{
	const json_t *services = json_object_get(result, "services"), *service;
	size_t i;

	printf("# Suggested by headgate from %lld packets in %.1f s. No rule is for %lld of them:\n"
	       "# those of open connections, replies, scans and other protocols.\n"
	       "# The rules only observe. Once `headgate stats` looks right, change that to drop.\n"
	       "rules:%s\n",
	       member_integer(result, "packets"),
	       json_real_value(json_object_get(result, "seconds")),
	       member_integer(result, "unmatched"), json_array_size(services) ? "" : " []");
	json_array_foreach(services, i, service) {
		const json_t *rule = json_object_get(service, "rule");

		printf("\n  # %s. %s: %lld, sources: %s%lld\n", member_text(rule, "name"),
		       member_text(service, "counted"), member_integer(service, "packets"),
		       member_is_true(service, "exact") ? "" : "up to ",
		       member_integer(service, "sources"));
		render_histogram(json_object_get(service, "histogram"));
		render_outliers(service);
		render_rule(rule);
	}
}

static int suggest_rates(const struct invocation *invocation, struct error *err)
{
	CLEANUP(free) struct census *census = xcalloc(1, sizeof(*census));
	struct capture_totals totals = { .census = census };
	CLEANUP(capture_close) struct capture *capture = NULL;
	int rc = capture_open(invocation, invocation->arguments[0], &capture, err) ?:
			 capture_read(capture, true, on_frame, &totals, err);

	if (rc)
		return rc;
	census_finish(census);

	CLEANUP(json_decref) json_t *result = describe(&totals);

	if (!json_array_size(json_object_get(result, "services")))
		log_warning(
			"no packet%s opens a connection or asks a service, so there are no rules",
			option_value(invocation, "to") ? " that --to keeps" : "");
	print_result(invocation, result, render);
	return 0;
}

static int suggest(const struct invocation *invocation, struct error *err)
{
	const bool live = option_value(invocation, "live"),
		   relearn = option_value(invocation, "relearn");
	const bool baseline = option_value(invocation, "baseline");

	if (invocation->argument_count + live + relearn != 1)
		return usage_error(invocation,
				   "suggest needs one of CAPTURE, --live and --relearn");
	if (!invocation->argument_count && (baseline || option_value(invocation, "to")))
		return usage_error(invocation, "--baseline and --to go only with a CAPTURE");
	if (option_value(invocation, "enforce") && !live && !baseline)
		return usage_error(invocation, "--enforce goes with --baseline or --live");
	if (live)
		return suggest_live(invocation, err);
	if (relearn)
		return suggest_relearn(invocation, err);
	return baseline ? suggest_against_baseline(invocation, err) :
			  suggest_rates(invocation, err);
}

const struct command suggest_command = {
	.name = "suggest",
	.arguments = "[CAPTURE]",
	.summary = "Print rules that stop a flood, or rates that fit a capture",
	.examples = { "suggest traffic.pcap", "suggest --live --enforce > flood.yaml" },
	.max_arguments = 1,
	.run = suggest,
	.options = {
		{ "live", 0, NULL, "rules against the flood that is arriving now" },
		{ "baseline", 0, "CAPTURE", "rules against what exceeds this calm capture" },
		{ "enforce", 0, NULL, "those rules refuse, and do not only observe" },
		{ "relearn", 0, NULL, "start the daemon's record of calm traffic again" },
		OPTION_TO,
		OPTION_JSON,
	},
};
