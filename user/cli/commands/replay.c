// SPDX-License-Identifier: MIT
/* The command `replay`, which runs a capture through a private copy of the XDP program. */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>

#include "base/log.h"
#include "cli/capture.h"
#include "cli/commands/stats.h"
#include "control/rules/rules_file.h"
#include "control/status/stats.h"
#include "dataplane/counters.h"

struct replay {
	struct dataplane *dataplane;
	bool verdicts;
};

/* In a replay, every packet arrives on the config's first interface. */
static int choose_interface(const char *name, struct config *config, struct error *err)
{
	if (name && strlen(name) >= IF_NAMESIZE)
		return fail(err, EINVAL, "--interface takes a name of up to %d characters",
			    IF_NAMESIZE - 1);
	if (name)
		memcpy(config->interfaces[0], name, strlen(name) + 1);
	for (size_t i = 0; !*config->interfaces[0] && i < config->rule_count; i++)
		for (const struct match *match = &config->rules[i].match; match;
		     match = match->excepted)
			if (match->interfaces.count)
				return fail(
					err, EINVAL,
					"rule \"%s\" names an interface; say with --interface where the capture was taken",
					config->rules[i].name);
	return 0;
}

static int load_private_copy(const struct invocation *invocation, struct dataplane **out,
			     struct error *err)
{
	CLEANUP(config_free) struct config *config = NULL;
	CLEANUP(ruleset_free) struct ruleset *ruleset = NULL;
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	int rc = rules_file_load(option_value(invocation, "config"), NULL, &config, err);

	rc = rc ?: choose_interface(option_value(invocation, "interface"), config, err);
	rc = rc ?: dataplane_check_host(err);
	rc = rc	   ?:
		     dataplane_load(&(struct dataplane_options){ .sources = config->sources },
				    &dataplane, err);
	rc = rc ?: ruleset_build(take_pointer(config), NULL, &ruleset, err);
	rc = rc ?: publish_prepare(dataplane, ruleset, err);
	if (rc)
		return rc;
	publish_commit(dataplane, ruleset, false);
	dataplane->globals->egress_sure_until_s = UINT32_MAX;
	*out = take_pointer(dataplane);
	return 0;
}

static int on_frame(const struct frame *frame, void *argument, struct error *err)
{
	const struct replay *replay = argument;
	struct hg_replay *packet = replay->dataplane->replay;

	packet->now_ns = frame->time_ns;
	packet->frame_bytes = frame->wire_bytes;

	int rc = frame->is_arriving ? dataplane_replay(replay->dataplane, PROGRAM_XDP, frame->head,
						       frame->head_bytes, err) :
				      0;

	/* The kernel refuses to run it on some frames that are cut short, and those prove nothing.
	 */
	if (frame->is_leaving && dataplane_policy(replay->dataplane)->notes)
		dataplane_replay(replay->dataplane, PROGRAM_EGRESS, frame->head, frame->head_bytes,
				 &(struct error){ "" });
	if (!rc && frame->is_arriving && replay->verdicts)
		printf("%" PRIu64 " %s %s\n", frame->number, verdict_names[packet->verdict],
		       reason_name(dataplane_policy(replay->dataplane), packet->reason));
	return rc;
}

/* An LRU table keeps free entries for each CPU, so which one it evicts depends on where it runs. */
static void stay_on_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

/* A connection shows only in both directions together. */
static void warn_of_missing_replies(const struct dataplane *dataplane)
{
	const struct hg_policy *policy = dataplane_policy(dataplane);
	struct hg_counters counters;
	uint64_t limited = 0, spared = 0;

	counters_read(dataplane, &counters);
	for (const struct hg_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++) {
		if (!(rule->flags & (HG_RULE_SPARE_ESTABLISHED | HG_RULE_SPARE_RETURNING)))
			continue;
		limited += counters.rules[rule->id].limited;
		spared += counters.rules[rule->id].spared;
	}
	if (dataplane->globals->blind_until_s)
		log_warning(
			"the capture lacks the replies to some handshakes, so replay cannot follow those connections, and spares them; capture both directions");
	else if (limited && !spared)
		log_warning(
			"replay cannot follow any connection in this capture, so `established` and `returning` spared nothing; if it has real clients, capture both directions");
}

static int replay(const struct invocation *invocation, struct error *err)
{
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	CLEANUP(capture_close) struct capture *capture = NULL;
	bool verdicts = option_value(invocation, "verdicts");

	if (verdicts && invocation->json)
		return usage_error(invocation, "choose --verdicts or --json");

	int rc = load_private_copy(invocation, &dataplane, err);

	stay_on_this_cpu();
	rc = rc ?: capture_open(invocation, invocation->arguments[0], &capture, err);
	if (rc)
		return rc;
	capture_keep_replies(capture);
	rc = capture_read(capture, !verdicts || !isatty(STDOUT_FILENO), on_frame,
			  &(struct replay){ dataplane, verdicts }, err);
	if (!rc)
		warn_of_missing_replies(dataplane);
	if (rc || verdicts)
		return rc;

	CLEANUP(json_decref) json_t *stats = stats_json(dataplane);

	print_result(invocation, stats, render_stats);
	return 0;
}

const struct command replay_command = {
	.name = "replay",
	.arguments = "CAPTURE",
	.summary = "Run a capture (- is standard input) through a copy of the program",
	.examples = { "replay -c rules.yaml traffic.pcap" },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = replay,
	.options = {
		OPTION_CONFIG,
		{ "interface", 'i', "IFACE", "the packets arrive here (default: the file's first)" },
		OPTION_TO,
		{ "verdicts", 0, NULL, "print only NUMBER VERDICT REASON for each packet" },
		OPTION_JSON,
	},
};
