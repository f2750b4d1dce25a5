// SPDX-License-Identifier: MIT
/* The commands `run` and `detach`. */
#include "cli/commands/lifecycle.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>

#include "base/log.h"
#include "control/attach/pause.h"
#include "daemon/daemon.h"
#include "dataplane/hooks/members.h"
#include "dataplane/hooks/pinned_link.h"

#define EXIT_PATIENCE_MS 3000

static int add_interface(const struct invocation *invocation, char names[][IF_NAMESIZE],
			 size_t *count, const char *name, struct error *err)
{
	for (size_t i = 0; i < *count; i++)
		if (!strcmp(names[i], name))
			return 0;
	if (strlen(name) >= IF_NAMESIZE)
		return fail(err, ENODEV,
			    "there is no interface \"%s\": a name has at most %d characters", name,
			    IF_NAMESIZE - 1);
	if (*count == HG_MAX_INTERFACES)
		return usage_error(invocation, "at most %d interfaces", HG_MAX_INTERFACES);
	memcpy(names[(*count)++], name, strlen(name) + 1);
	return 0;
}

int option_interfaces(const struct invocation *invocation,
		      char names[HG_MAX_INTERFACES][IF_NAMESIZE], size_t *count, struct error *err)
{
	int code = 0;

	if (option_value(invocation, "interface"))
		*count = 0;
	for (size_t i = 0; !code && i < invocation->option_count; i++)
		if (!strcmp(invocation->options[i].name, "interface"))
			code = add_interface(invocation, names, count, invocation->options[i].value,
					     err);
	return code;
}

static int run(const struct invocation *invocation, struct error *err)
{
	struct daemon_options options = {
		.paths = invocation->paths,
		.source.path = option_value(invocation, "config"),
		.source.default_route = default_route_find(),
		.observe = option_value(invocation, "observe"),
		.keep = option_value(invocation, "keep"),
		.reset_state = option_value(invocation, "reset-state"),
	};

	return option_interfaces(invocation, options.source.interfaces, &options.source.interface_count, err) ?:
		       daemon_run(&options, err);
}

const struct command run_command = {
	.name = "run",
	.summary = "Attach the limiter and run the daemon, in the foreground",
	.examples = { "run -i eth0 --observe" },
	.run = run,
	.options = {
		OPTION_CONFIG,
		{ "interface", 'i', "IFACE", "filter this one, in place of the file's; may repeat" },
		{ "observe", 0, NULL, "count as usual, and refuse nothing" },
		{ "keep", 0, NULL, "leave the program enforcing on exit" },
		{ "reset-state", 0, NULL, "take over from any version, with fresh tables" },
	},
};

/* Sends @signal, and returns whether the process has ended within EXIT_PATIENCE_MS. */
static bool ends_on(int process, int signal)
{
	struct pollfd ended = { .fd = process, .events = POLLIN };

	if (pidfd_send_signal(process, signal, NULL, 0))
		return errno == ESRCH;
	return poll(&ended, 1, EXIT_PATIENCE_MS) > 0;
}

/*
 * The daemon must stop before the program is removed, or it would attach it again. `detach` is the
 * kill switch, so a daemon that hangs is killed. Returns 1 if there was a daemon, and else 0.
 */
static int stop_daemon(const struct paths *paths, struct error *err)
{
	pid_t pid = paths_daemon(paths);
	CLEANUP(close) int process = pid > 0 ? pidfd_open(pid, 0) : -1;

	if (process < 0)
		return 0;
	if (!ends_on(process, SIGTERM) && !ends_on(process, SIGKILL))
		return fail(err, EPERM, "cannot stop the daemon (pid %d); run this as root", pid);
	return 1;
}

static int detach(const struct invocation *invocation, struct error *err)
{
	int stopped = stop_daemon(&invocation->paths, err);

	if (stopped < 0)
		return stopped;
	pause_forget(&invocation->paths);

	CLEANUP(close) int lock = paths_lock_pin_dir(&invocation->paths, err);

	if (lock < 0 && lock != -ENOENT)
		return lock;

	const int left = members_remove_everywhere(invocation->paths.pin_dir, err);

	if (left < 0)
		return left;

	int removed = lock >= 0 ? links_remove_all(invocation->paths.pin_dir, err) : 0;

	if (removed < 0)
		return removed;
	if (links_detach_unpinned(invocation->paths.pin_dir) || left)
		removed = 1;

	CLEANUP(json_decref) json_t *result = json_pack("{s:b}", "changed", stopped || removed > 0);

	if (!member_is_true(result, "changed"))
		log_info("nothing was attached from %s", invocation->paths.pin_dir);
	print_result(invocation, result, NULL);
	return 0;
}

const struct command detach_command = {
	.name = "detach",
	.summary = "Remove the program and its pins, of any version, and stop the daemon",
	.examples = { "detach" },
	.run = detach,
	.options = { OPTION_JSON },
};
