// SPDX-License-Identifier: MIT
#include "control/attach/reattach.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "dataplane/hooks/links.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/host/advice.h"

/*
 * Polling is needed because rtnetlink does not report that another program's link has gone, or that
 * a driver's channels have changed.
 */
#define POLL_S 1
#define MAX_BACKOFF_NS (64 * NS_PER_S)

/*
 * A driver may reset its device before it refuses XDP, and the reset is an interface change that
 * would trigger the next attempt. So attempts on the same device at the same MTU back off
 * exponentially. So do those on a device whose driver loses the program at each reset.
 */
struct backoff {
	int index;
	uint32_t mtu;
	uint64_t wait_ns, until_ns;
};

struct reattach {
	struct dataplane *dataplane;
	const struct rules_in_force *rules;
	void (*on_change)(void *context);
	void *context;

	struct event *changed, *poll;
	/* Both are in the order of hg_globals.interfaces. */
	struct link_result results[HG_MAX_INTERFACES];
	struct backoff backoffs[HG_MAX_INTERFACES];
};

static bool is_due(struct backoff *backoff, const struct interface *interface)
{
	if (!interface || interface->index != backoff->index || interface->mtu != backoff->mtu)
		*backoff = (struct backoff){ 0 };
	return monotonic_ns() >= backoff->until_ns;
}

static void back_off(struct backoff *backoff, const struct interface *interface)
{
	uint64_t wait_ns = MIN(2 * backoff->wait_ns ?: NS_PER_S, MAX_BACKOFF_NS);

	*backoff = (struct backoff){ interface->index, interface->mtu, wait_ns,
				     monotonic_ns() + wait_ns };
}

/*
 * Returns whether `mode: auto` has left interface @i in generic mode. If so, @out gets the cause
 * and the remedy.
 */
static bool explain_fallback(const struct reattach *reattach, const struct interfaces *all,
			     size_t i, struct error *out)
{
	const struct hg_interface *wanted = &reattach->dataplane->globals->interfaces[i];
	const struct interface *interface = interfaces_by_name(all, wanted->name);
	const struct link_result *result = &reattach->results[i];
	struct error cause = result->why;

	if (!interface || interface->is_ip_only || !link_succeeded(result) || !wanted->generic ||
	    reattach->rules->file->mode != MODE_AUTO)
		return false;
	if (!*cause.text && reattach->rules->file->libxdp)
		error_set(&cause,
			  "libxdp's dispatcher was attached so, and stays while it has members");
	if (!*cause.text && !advice_native_obstacle(all, interface, &cause))
		error_set(&cause, "an earlier start attached it so, and a restart keeps the mode");
	error_set(
		out,
		"%s is in generic mode, which is slower and turns its own GRO off: %s. To try native mode again, run `headgate detach` and start again; `mode: generic` accepts it as it is",
		wanted->name, cause.text);
	return true;
}

static void log_attachment(const struct reattach *reattach, const struct interfaces *all, size_t i,
			   const char *suffix)
{
	const struct hg_interface *wanted = &reattach->dataplane->globals->interfaces[i];
	const struct interface *interface = interfaces_by_name(all, wanted->name);
	const struct link_result *result = &reattach->results[i];
	struct error fallback;

	if (!link_succeeded(result)) {
		log_warning("%s is not filtered until this is mended: %s", wanted->name,
			    result->why.text);
		return;
	}
	log_info("attached to %s%s in %s mode%s", wanted->name, suffix,
		 wanted->generic ? "generic" : "native",
		 reattach->rules->file->libxdp ? ", through libxdp" : "");
	if (explain_fallback(reattach, all, i, &fallback))
		log_warning("%s", fallback.text);
	else if (wanted->generic && !(interface && interface->is_ip_only))
		log_warning("%s is in generic mode, which is slower and turns its own GRO off",
			    wanted->name);
	if (!interface)
		return;

	struct advice advice =
		advice_for(all, interface, wanted->generic,
			   policy_sends_frames(dataplane_policy(reattach->dataplane)));

	for (size_t line = 0; line < advice.count; line++)
		log_warning("%s", advice.lines[line].message.text);
}

static void restore(struct reattach *reattach, const struct interfaces *all, size_t i)
{
	struct hg_interface *wanted = &reattach->dataplane->globals->interfaces[i];
	const struct interface *interface = interfaces_by_name(all, wanted->name);
	struct link_result *last = &reattach->results[i];
	struct backoff *backoff = &reattach->backoffs[i];

	if (!is_due(backoff, interface))
		return;

	struct link_result result =
		link_restore(reattach->dataplane, all, wanted, reattach->rules->file);
	bool is_news = result.state == LINK_CREATED || strcmp(result.why.text, last->why.text) != 0;

	if (result.state == LINK_KEPT && link_succeeded(last))
		return;
	if (interface && (result.state == LINK_REFUSED || result.state == LINK_UNPINNABLE ||
			  wanted->program_losses))
		back_off(backoff, interface);
	*last = result;
	if (is_news)
		log_attachment(reattach, all, i, " again");
}

static void poll_if_needed(const struct reattach *reattach)
{
	const struct hg_globals *globals = reattach->dataplane->globals;
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	for (size_t i = 0; i < globals->interface_count; i++)
		if ((!link_succeeded(&reattach->results[i]) &&
		     reattach->results[i].state != LINK_MISSING) ||
		    link_has_lost_program(&all, &globals->interfaces[i]))
			evtimer_add(reattach->poll, &(struct timeval){ .tv_sec = POLL_S });
}

static void on_change(evutil_socket_t fd, short what, void *argument)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct reattach *reattach = argument;
	struct error err;

	interface_watch_drain(event_get_fd(reattach->changed));
	if (interfaces_read(&all, &err)) {
		log_warning("%s", err.text);
		evtimer_add(reattach->poll, &(struct timeval){ .tv_sec = POLL_S });
		return;
	}
	for (size_t i = 0; i < reattach->dataplane->globals->interface_count; i++)
		restore(reattach, &all, i);
	poll_if_needed(reattach);
	reattach->on_change(reattach->context);
}

int reattach_open(const struct reattach_options *options, struct reattach **out, struct error *err)
{
	int fd = interface_watch_open(err);

	if (fd < 0)
		return fd;

	struct reattach *reattach = xcalloc(1, sizeof(*reattach));

	reattach->dataplane = options->dataplane;
	reattach->rules = options->rules;
	reattach->on_change = options->on_change;
	reattach->context = options->context;
	reattach->poll = evtimer_new(options->events, on_change, reattach);
	reattach->changed =
		event_new(options->events, fd, EV_READ | EV_PERSIST, on_change, reattach);
	event_add(reattach->changed, NULL);
	*out = reattach;
	return 0;
}

void reattach_close(struct reattach *reattach)
{
	if (!reattach)
		return;

	CLEANUP(close) int fd = event_get_fd(reattach->changed);

	event_free(reattach->changed);
	event_free(reattach->poll);
	free(reattach);
}

int reattach_all(struct reattach *reattach, struct error *err)
{
	int rc = links_attach(reattach->dataplane, reattach->rules->file, reattach->results, err);

	if (!rc)
		poll_if_needed(reattach);
	return rc;
}

void reattach_log_all(const struct reattach *reattach)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	for (size_t i = 0; i < reattach->dataplane->globals->interface_count; i++)
		log_attachment(reattach, &all, i, "");
}

void reattach_report(const struct reattach *reattach, struct status *status)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error message;

	interfaces_read(&all, &message);
	for (size_t i = 0; i < reattach->dataplane->globals->interface_count; i++) {
		const struct link_result *result = &reattach->results[i];

		if (explain_fallback(reattach, &all, i, &message))
			status_warning(status, "%s", message.text);
		else if (!link_succeeded(result) && result->state != LINK_MISSING)
			status_problem(status, "%s", result->why.text);
	}
}
