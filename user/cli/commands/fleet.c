// SPDX-License-Identifier: MIT
/* The command `fleet`, and the line about the sync that `status` and `explain` print. */
#include "cli/commands/fleet.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "control/status/hosts.h"

static struct text time_ago(double seconds)
{
	return text_format("%s ago", text_rough_time((uint64_t)(seconds * NS_PER_S)).s);
}

void render_sync_health(const char *label, const struct sync_health *health, const char *shards,
			const char *remark)
{
	const struct optional_real *last_sync = &health->last_sync_seconds;

	printf("%-10s %s%s, %" PRIu64 " host%s, last sync %s%s\n", label,
	       fleet_state_names[health->state], shards, health->hosts,
	       health->hosts == 1 ? "" : "s",
	       last_sync->is_set ? time_ago(last_sync->value).s : "never", remark);
}

static int compare_names(const void *left, const void *right)
{
	return strverscmp(((const struct fleet_host *)left)->name,
			  ((const struct fleet_host *)right)->name);
}

static const char *agreement(const struct fleet_host *host)
{
	if (host->self)
		return "this host";
	return host->rules_agree ? "agree" : "DIFFER";
}

static void render_hosts(struct fleet_hosts *hosts)
{
	int width = (int)strlen("HOST");

	for (size_t i = 0; i < hosts->count; i++)
		width = MAX(width, (int)strlen(hosts->items[i].name));
	if (hosts->count)
		qsort(hosts->items, hosts->count, sizeof(*hosts->items), compare_names);
	printf("%-*s  %-12s  %s\n", width, "HOST", "LAST SYNC", "RULES");
	for (size_t i = 0; i < hosts->count; i++) {
		const struct fleet_host *host = &hosts->items[i];

		printf("%-*s  %-12s  %s  %s%s\n", width, host->name,
		       time_ago(host->last_sync_seconds).s, host->rules_digest, agreement(host),
		       host->live ? "" : ", gone");
	}
}

static int fleet(const struct invocation *invocation, struct error *err)
{
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(fleet_hosts) struct fleet_hosts hosts = { 0 };
	int rc = client_call(&invocation->paths, &(struct request){ .path = "/v1/fleet" }, &reply,
			     err);

	rc = rc ?: fleet_hosts_decode(reply, &hosts, err);
	if (rc)
		return rc;
	if (invocation->json)
		print_result(invocation, reply, NULL);
	else
		render_hosts(&hosts);
	return 0;
}

const struct command fleet_command = {
	.name = "fleet",
	.summary = "List the hosts that share this Redis, and whether their rules agree",
	.examples = { "fleet --json" },
	.run = fleet,
	.options = { OPTION_JSON },
};
