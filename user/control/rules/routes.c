// SPDX-License-Identifier: MIT
#include "control/rules/routes.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/rules/commands.h"
#include "control/rules/report.h"

struct verb {
	const char *name;
	command_reader *read;
	enum reply_lists lists;
	bool always_works; /* It goes ahead even if that puts another amendment out of force. */
};

struct command {
	struct change change;
	struct changes *changes;
	struct api_call *call;
	const struct verb *verb;
};

static void reply(struct change *change, int rc, const struct error *err)
{
	CLEANUP(free) struct command *command = (struct command *)change;

	/* The disk has taken this command, so it may have room for the snapshot by now. */
	if (!rc && *command->changes->reloads.unsaved.text)
		reloads_save_file(&command->changes->reloads);
	if (!rc)
		command->call->reply =
			report_reply(&command->changes->reconciler, change, command->verb->lists);
	api_finish(command->call, rc, err);
	cleanup_change(change);
}

/* Any upkeep comes first, so what Redis sent back has been resolved by now. */
static int check_arrival(struct change *change, struct error *err)
{
	const struct reconciler *reconciler = &((struct command *)change)->changes->reconciler;
	const char *cause = reconciler->failure.text;

	for_each_item(edit, &change->edits) {
		const struct amendment *here = amendments_find(&reconciler->amendments, edit);

		if (here && here->outcome.rc && !fate_is_final(here, here->outcome.fate))
			cause = here->outcome.cause;
	}
	if (!*cause && *reconciler->unsaved.text)
		cause = reconciler->unsaved.text;
	if (*cause)
		return fail(err, EIO, "Redis has the change, but this host must keep trying: %s",
			    cause);
	return CHANGE_NOTHING;
}

static void on_sent(void *argument, size_t changed, const char *problem)
{
	struct command *command = argument;
	struct change *change = &command->change;
	struct error err;

	if (problem)
		return reply(change, fail(&err, EIO, "%s", problem), &err);
	change->changed |= changed > 0;
	change->plan = check_arrival;
	change->done = reply;
	change->caller = NULL; /* Its failure is not one that has changed nothing. */
	reconciler_submit(&command->changes->reconciler, change);
}

/* Exchanges the command's edits so far with Redis, and goes on with @next. Or it fails it. */
static void call_fleet(struct command *command, fleet_sent *next)
{
	const struct changes_options *options = &command->changes->options;
	struct error err = { "the daemon is stopping" };
	const int rc = command->changes->is_closing ?
			       -ECANCELED :
			       options->to_fleet(options->hooks.context, &command->change.edits,
						 next, command, &err);

	if (rc)
		reply(&command->change, rc, &err);
}

static void on_tried(struct change *change, int rc, const struct error *err)
{
	if (rc || !change->edits.count)
		return reply(change, rc, err);
	log_info("sending to the fleet: %s (by %s)", change->summary, change->caller);
	call_fleet((struct command *)change, on_sent);
}

static void on_caught_up(void *argument, size_t changed, const char *problem)
{
	struct command *command = argument;
	struct error err;

	if (problem)
		return reply(&command->change, fail(&err, EIO, "%s", problem), &err);
	command->change.dry_run = true;
	command->change.done = on_tried;
	reconciler_submit(&command->changes->reconciler, &command->change);
}

static int plan_command(struct change *change, struct error *err)
{
	const struct command *command = (struct command *)change;
	const struct reconciler *reconciler = &command->changes->reconciler;
	const struct command_request request = {
		.body = command->call->body,
		.file = reconciler->rules->file,
		.base = reconciler->rules->base,
		.earlier = reconciler->earlier,
		.present = &reconciler->amendments,
		.now_unix_ns = unix_ns(),
		.edits = &change->edits,
		.warnings = change->warnings,
	};

	change->keeps = command->verb->always_works ? KEEPS_NOTHING : KEEPS_ALL;
	return command->verb->read(&request, err) ?: change->edits.count ? 0 : CHANGE_NOTHING;
}

static int plan_confirm(struct change *change, struct error *err)
{
	const struct commit_confirm *commit_confirm =
		&((struct command *)change)->changes->reconciler.commit_confirm;

	if (commit_confirm->phase == COMMIT_CONFIRM_REVERTED ||
	    !commit_confirm_left_ns(commit_confirm))
		return fail(err, EBUSY, "too late: the earlier rules have returned; reload again");
	change->step = CONFIRM_ACCEPTS;
	return commit_confirm->phase == COMMIT_CONFIRM_PENDING ? 0 : CHANGE_NOTHING;
}

static int submit(struct api_call *call, const struct verb *verb)
{
	struct command *command = xcalloc(1, sizeof(*command));

	*command = (struct command){
		.change = { .plan = verb->read ? plan_command : plan_confirm,
			    .done = reply,
			    .caller = call->caller.s,
			    .summary = summary_of(verb->name, call->body) },
		.changes = call->module,
		.call = call,
		.verb = verb,
	};
	if (member_is_true(call->body, "fleet"))
		call_fleet(command, on_caught_up);
	else
		reconciler_submit(&command->changes->reconciler, &command->change);
	return API_LATER;
}

static int post_set(struct api_call *call, struct error *err)
{
	static const struct verb set = { .name = "set", .read = command_set };

	return submit(call, &set);
}

static int post_unset(struct api_call *call, struct error *err)
{
	static const struct verb unset = { .name = "unset", .read = command_unset };

	return submit(call, &unset);
}

static int post_rule_add(struct api_call *call, struct error *err)
{
	static const struct verb add = { "rule add", command_rule_add, LISTS_ADDED_RULES, false };

	return submit(call, &add);
}

static int post_rule_remove(struct api_call *call, struct error *err)
{
	static const struct verb remove = { "rule remove", command_rule_remove, LISTS_ADDED_RULES,
					    true };

	return submit(call, &remove);
}

static int post_confirm(struct api_call *call, struct error *err)
{
	static const struct verb confirm = { .name = "confirm" };

	return api_check_keys(call->body, "", err) ?: submit(call, &confirm);
}

static int post_reload(struct api_call *call, struct error *err)
{
	return reloads_submit(&((struct changes *)call->module)->reloads, call, err);
}

static int get_config(struct api_call *call, struct error *err)
{
	struct changes *changes = call->module;

	return printout_start(&changes->printouts, changes->options.events, call,
			      changes->options.rules->ruleset->config, err);
}

const struct api_route changes_routes[] = {
	{ EVHTTP_REQ_GET, "/v1/config", get_config, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/set", post_set, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/unset", post_unset, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/rule/add", post_rule_add, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/rule/remove", post_rule_remove, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/reload", post_reload, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/confirm", post_confirm, ROLE_OPERATOR },
	{ 0 },
};
