// SPDX-License-Identifier: MIT
#include "cli/inspect/suggest_floods.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/capture.h"
#include "cli/client.h"
#include "observe/floods/report.h"
#include "observe/limits/request.h"

#define NOW_SAMPLES 16384
#define CALM_SAMPLES 65536 /* The harm is measured on these, so there are more. */
#define ENOUGH_BYTES 128   /* for the usual headers, and the start of a payload */
#define TCP_BYTES_TO_FLAGS 14
#define PORT_BYTES 4

struct reading {
	struct traffic *traffic;
	uint32_t kept_bytes;
	uint64_t first_ns, last_ns;
};

/* The zeros in place of its ports or flags would make a packet look like another kind. */
static bool is_header_cut(const struct hg_headers *headers, uint32_t kept_bytes)
{
	const uint32_t needed = headers->protocol == IPPROTO_TCP ? TCP_BYTES_TO_FLAGS : PORT_BYTES;

	return headers->transport_offset + needed > kept_bytes;
}

static int on_frame(const struct frame *frame, void *argument, struct error *err)
{
	struct reading *reading = argument;
	struct hg_headers headers = { 0 };

	if (!captured_parse(
		    (struct captured_frame){ frame->head, frame->head_bytes, frame->wire_bytes },
		    &headers) ||
	    is_header_cut(&headers, reading->kept_bytes))
		return 0;
	if (reading->traffic->packets <= 0)
		reading->first_ns = frame->time_ns;
	reading->last_ns = frame->time_ns;
	traffic_add(reading->traffic,
		    &(struct packet_sample){
			    .packet = packet_facts_of(&headers, frame->head,
						      MIN(frame->head_bytes, reading->kept_bytes)),
			    .weight = 1,
			    .time_ms = (frame->time_ns - reading->first_ns) / NS_PER_MS });
	return 0;
}

static int read_traffic(const struct invocation *invocation, const char *path,
			struct capture *capture, uint32_t kept_bytes, struct traffic *traffic,
			struct error *err)
{
	struct reading reading = { .traffic = traffic, .kept_bytes = kept_bytes };
	int rc = capture_read(capture, true, on_frame, &reading, err);

	if (!rc && !traffic->count)
		return fail(err, EINVAL, "%s has no IP packet%s, so there is nothing to compare",
			    path, option_value(invocation, "to") ? " that --to keeps" : "");
	/* A capture without times counts as one second. */
	traffic->seconds = (double)(reading.last_ns - reading.first_ns ?: NS_PER_S) / NS_PER_S;
	return rc;
}

static void render(const json_t *advice)
{
	fputs(member_text(advice, "yaml"), stdout);
}

/* The comments vanish down a pipe to `rule add`, so the verdict is also logged. */
static void print_advice(const struct invocation *invocation, const json_t *advice)
{
	struct stat output;

	print_result(invocation, advice, render);
	fflush(stdout);
	if (!invocation->json && option_value(invocation, "enforce") &&
	    !fstat(STDOUT_FILENO, &output) && S_ISFIFO(output.st_mode))
		log_info("%s", member_text(advice, "verdict"));
}

int suggest_against_baseline(const struct invocation *invocation, struct error *err)
{
	const char *path = invocation->arguments[0],
		   *baseline = option_value(invocation, "baseline");
	CLEANUP(traffic) struct traffic now = { .capacity = NOW_SAMPLES };
	CLEANUP(traffic) struct traffic calm = { .capacity = CALM_SAMPLES };

	if (!strcmp(path, "-") && !strcmp(baseline, "-"))
		return usage_error(invocation, "only one capture can come from standard input");

	CLEANUP(capture_close) struct capture *calm_capture = NULL;
	CLEANUP(capture_close) struct capture *capture = NULL;
	int rc = capture_open(invocation, baseline, &calm_capture, err) ?:
			 capture_open(invocation, path, &capture, err);

	if (rc)
		return rc;

	/* What only one capture has kept, or neither, would look like a pattern. */
	const uint32_t kept_bytes =
		MIN(capture_kept_bytes(calm_capture), capture_kept_bytes(capture));

	if (kept_bytes < ENOUGH_BYTES)
		log_warning(
			"a capture has only %u bytes of each packet, so the advice may be poor; use `tcpdump -s 256`",
			kept_bytes);
	rc = read_traffic(invocation, baseline, calm_capture, kept_bytes, &calm, err) ?:
		     read_traffic(invocation, path, capture, kept_bytes, &now, err);
	if (rc)
		return rc;

	const struct diagnosis diagnosis = diagnose(&now, &calm);
	CLEANUP(json_decref)
	json_t *advice = report_floods(&diagnosis, option_value(invocation, "enforce"));

	print_advice(invocation, advice);
	return 0;
}

int suggest_live(const struct invocation *invocation, struct error *err)
{
	CLEANUP(free) char *path = xstrdup("/v1/suggest");
	CLEANUP(json_decref) json_t *advice = NULL;

	path_add(&path, "enforce", option_flag(invocation, "enforce"));

	int rc = client_call(&invocation->paths, &(struct request){ .path = path }, &advice, err);

	if (!rc)
		print_advice(invocation, advice);
	return rc;
}

int suggest_relearn(const struct invocation *invocation, struct error *err)
{
	CLEANUP(json_decref) json_t *reply = NULL;
	int rc = client_call(&invocation->paths,
			     &(struct request){ .method = "POST", .path = "/v1/suggest/relearn" },
			     &reply, err);

	if (!rc)
		print_result(invocation, reply, NULL);
	return rc;
}
