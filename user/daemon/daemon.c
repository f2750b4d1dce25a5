// SPDX-License-Identifier: MIT
/* The daemon's life cycle: read the rules, load, take over, serve, and leave. */
#include "daemon/daemon.h"

#include <errno.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/log.h"
#include "base/realtime.h"
#include "control/attach/ingress_watch.h"
#include "control/attach/pause.h"
#include "control/attach/reattach.h"
#include "control/rules/changes.h"
#include "control/store/store.h"
#include "daemon/rules_hooks.h"
#include "dataplane/hooks/members.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/hooks/predict.h"
#include "dataplane/maps/ingress.h"
#include "dataplane/pins.h"

DEFINE_CLEANUP(struct event *, event_free)

static void cleanup_daemon(struct daemon *daemon)
{
	modules_close(daemon);
	api_stop(daemon->api);
	store_close(daemon->store);
	dataplane_close(daemon->dataplane);
	ruleset_free(daemon->rules.ruleset);
	config_free(daemon->rules.base);
	config_free(daemon->rules.file);
	if (daemon->pin_lock >= 0)
		rmdir(daemon->options->paths.pin_dir); /* only if nothing is pinned */
	cleanup_close(&daemon->pin_lock);
	cleanup_close(&daemon->run_lock);
	event_base_free(daemon->events);
}

static int lock_paths(struct daemon *daemon, struct error *err)
{
	const struct paths *paths = &daemon->options->paths;

	daemon->run_lock = paths_lock_run_dir(paths, err);
	if (daemon->run_lock < 0)
		return daemon->run_lock;

	int rc = pins_make_dir(paths->pin_dir, err);

	if (rc)
		return rc;
	daemon->pin_lock = paths_lock_pin_dir(paths, err);
	return daemon->pin_lock < 0 ? daemon->pin_lock : 0;
}

static int load_program(struct daemon *daemon, struct error *err)
{
	struct dataplane_options options = {
		.pin_dir = daemon->options->paths.pin_dir,
		.sources = daemon->rules.file->sources,
		.fleet = daemon->rules.file->fleet,
		.libxdp = daemon->rules.file->libxdp,
		.reset = daemon->options->reset_state,
	};

	daemon->store = store_open(daemon->events, daemon->options->paths.state_dir);

	int rc = changes_restore(daemon->changes, daemon->store, err);

	return rc ?: dataplane_load(&options, &daemon->dataplane, err);
}

/*
 * Attaches the program. New maps need their rules before the first packet. Adopted maps are in use,
 * so they keep their old rules until nothing can fail any more.
 */
static int take_over(struct daemon *daemon, struct error *err)
{
	struct dataplane *dataplane = daemon->dataplane;
	bool adopted = dataplane->adopted[MAP_POLICIES];
	int rc = publish_prepare(dataplane, daemon->rules.ruleset, err);

	pause_restore(&daemon->options->paths, dataplane);
	if (!rc && !adopted)
		publish_commit(dataplane, daemon->rules.ruleset, daemon->options->observe);
	rc = rc ?: reattach_all(daemon->reattach, err);
	if (rc) {
		publish_discard(dataplane);
		return rc;
	}
	if (dataplane_pin(dataplane, err))
		log_warning("%s; the next start will reset the tables", err->text);
	if (adopted) {
		if (ingress_prepare_switch(dataplane, err))
			log_warning("%s", err->text);
		publish_commit(dataplane, daemon->rules.ruleset, daemon->options->observe);
		log_info("adopted the running state");
	}
	pause_forget(&daemon->options->paths);
	/* XDP needs to know its interfaces, so this must not wait for the modules' work on disk. */
	ingress_watch_start(daemon->ingress_watch);
	return 0;
}

static void log_ready(const struct daemon *daemon)
{
	size_t rule_count = daemon->rules.file->rule_count;

	reattach_log_all(daemon->reattach);
	if (realtime_warning())
		log_warning("%s", realtime_warning());
	log_info("ready: %s %zu rule%s from %s",
		 dataplane_policy(daemon->dataplane)->observe ? "only observing" : "enforcing",
		 rule_count, rule_count == 1 ? "" : "s",
		 daemon->rules.file->path ?: "the built-in set");
}

static int leave(const struct daemon *daemon, struct error *err)
{
	if (daemon->options->keep) {
		log_info(
			"exiting; the program stays attached and enforcing, until `headgate detach`");
		return 0;
	}

	pause_save(&daemon->options->paths, daemon->dataplane);

	int rc = members_remove_everywhere(daemon->options->paths.pin_dir, err);

	if (rc >= 0)
		rc = links_remove_all(daemon->options->paths.pin_dir, err);
	if (rc < 0)
		return rc;
	links_detach_unpinned(daemon->options->paths.pin_dir);
	log_info("detached");
	return 0;
}

static void on_stop(evutil_socket_t signal, short what, void *events)
{
	event_base_loopbreak(events);
}

static void on_hangup(evutil_socket_t signal, short what, void *daemon)
{
	struct error ignored;

	reloads_submit(&((struct daemon *)daemon)->changes->reloads, NULL, &ignored);
}

static struct event *catch_signal(struct daemon *daemon, int signal, event_callback_fn callback,
				  void *argument)
{
	struct event *event = evsignal_new(daemon->events, signal, callback, argument);

	evsignal_add(event, NULL);
	return event;
}

int daemon_run(const struct daemon_options *options, struct error *err)
{
	CLEANUP(daemon)
	struct daemon daemon = {
		.options = options,
		.rules.observe = options->observe,
		.events = event_base_new(),
		.run_lock = -1,
		.pin_lock = -1,
	};
	/* Signals are caught from the start, so that one cannot cut a take-over in half. */
	CLEANUP(event_free)
	struct event *interrupt = catch_signal(&daemon, SIGINT, on_stop, daemon.events);
	CLEANUP(event_free)
	struct event *terminate = catch_signal(&daemon, SIGTERM, on_stop, daemon.events);
	CLEANUP(event_free)
	struct event *hangup = catch_signal(&daemon, SIGHUP, on_hangup, &daemon);

	signal(SIGPIPE, SIG_IGN);

	int rc = rules_hooks_open(&daemon, err);

	rc = rc ?: dataplane_check_host(err);
	rc = rc ?: default_route_check(&options->source.default_route, daemon.rules.file, err);
	rc = rc ?: lock_paths(&daemon, err);
	rc = rc ?: links_check(options->paths.pin_dir, daemon.rules.file, err);
	rc = rc ?: load_program(&daemon, err);
	rc = rc ?: api_start(daemon.events, &options->paths, daemon.rules.file, &daemon.api, err);
	rc = rc ?: modules_open(&daemon, err);
	rc = rc ?: take_over(&daemon, err);
	if (rc)
		return rc;
	modules_start(&daemon);
	log_ready(&daemon);
	sd_notify(0, "READY=1");
	event_base_dispatch(daemon.events);
	return leave(&daemon, err);
}
