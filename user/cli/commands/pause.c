// SPDX-License-Identifier: MIT
/* pause and resume. They go through the daemon, for its log, and to the pins if there is none. */
#include "control/attach/pause.h"

#include <errno.h>
#include <syslog.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/client.h"
#include "cli/command.h"

static int change_pins(const struct invocation *invocation, uint64_t until_ns, json_t **reply,
		       struct error *err)
{
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	bool forgot = !until_ns && pause_forget(&invocation->paths);
	int rc = dataplane_open(invocation->paths.pin_dir, &dataplane, err);

	if (rc && !forgot)
		return rc;

	bool changed = (dataplane && pause_set(dataplane, until_ns)) || forgot;

	if (changed)
		syslog(LOG_DAEMON | LOG_NOTICE, "%s, without the daemon (by uid %u, pid %d)",
		       invocation->command->name, getuid(), getpid());
	*reply = json_pack("{s:b}", "changed", changed);
	return 0;
}

static int change(const struct invocation *invocation, const json_t *body, uint64_t until_ns,
		  struct error *err)
{
	const struct request request = { "POST", until_ns ? "/v1/pause" : "/v1/resume", body, 1 };
	CLEANUP(json_decref) json_t *reply = NULL;
	int rc = client_call(&invocation->paths, &request, &reply, err);

	if (client_found_no_daemon(rc))
		rc = change_pins(invocation, until_ns, &reply, err);
	if (rc)
		return rc;
	if (!invocation->json && !member_is_true(reply, "changed"))
		log_info(until_ns ? "it is paused already" : "it was not paused");
	print_result(invocation, reply, NULL);
	return 0;
}

static int pause_all(const struct invocation *invocation, struct error *err)
{
	const char *length = option_value(invocation, "for");
	CLEANUP(json_decref)
	json_t *body = json_pack("{s:o*}", "for", length ? json_text(length) : NULL);
	uint64_t until_ns = 0;

	return api_deadline(body, "for", monotonic_ns(), &until_ns, err) ?:
		       change(invocation, body, until_ns, err);
}

const struct command pause_command = {
	.name = "pause",
	.summary = "Let everything pass, still attached; works without the daemon",
	.examples = { "pause --for 10m" },
	.run = pause_all,
	.options = { { "for", 0, "TIME", "resume after this long, such as 10m" }, OPTION_JSON },
};

static int resume(const struct invocation *invocation, struct error *err)
{
	return change(invocation, NULL, 0, err);
}

const struct command resume_command = {
	.name = "resume",
	.summary = "End a pause",
	.examples = { "resume" },
	.run = resume,
	.options = { OPTION_JSON },
};
