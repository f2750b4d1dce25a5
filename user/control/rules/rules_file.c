// SPDX-License-Identifier: MIT
#include "control/rules/rules_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "config/shrinkage.h"
#include "control/rules/guard.h"
#include "control/rules/reverted_lists.h"

static int load(const char *path, const char *base_dir, const struct config_files *copies,
		struct config **out, struct error *err)
{
	struct config_files *files;
	struct stat status;

	/* A dangling link or an unreadable folder is an error, not a reason to run other rules. */
	if (!path && lstat(CONFIG_DEFAULT_PATH, &status) && errno == ENOENT) {
		*out = config_builtin();
		return 0;
	}

	int rc = files_open(path ?: CONFIG_DEFAULT_PATH, base_dir, &files, err);

	if (rc)
		return rc;
	files_fall_back_on(files, copies);
	rc = config_read(files, out, err) ?: shrinkage_hold_back_saved(out, copies, err);
	for (size_t i = 0; !rc && i < (*out)->warning_count; i++)
		log_warning("%s", (*out)->warnings[i]);
	return rc;
}

int rules_file_load(const char *path, const char *base_dir, struct config **out, struct error *err)
{
	return load(path, base_dir, NULL, out, err);
}

int rules_file_certificate(const struct config *config, struct certificate **out, struct error *err)
{
	const struct responder_tls *tls = &config->responder_tls;
	int rc = certificate_read(tls->cert, tls->key, out, err);

	return rc ? fail(err, -rc, "%s:%u: %s", config->path, tls->line, err->text) : 0;
}

/*
 * Fails if the deny list covers a neighbour of this host. @cut_off, unless NULL, gets that
 * neighbour.
 */
static int check_deny(const struct config *config, struct range *cut_off, struct error *err)
{
	if (!config->deny)
		return 0;

	CLEANUP(neighbourhood) struct neighbourhood near = { 0 };
	int rc = neighbourhood_read(config->interfaces, config->interface_count, &near, err);

	for (size_t i = 0; !rc && i < near.count; i++) {
		rc = guard_neighbour(config, &near.entries[i], err);
		if (rc && cut_off)
			*cut_off = prefix_range(&near.entries[i].prefix);
	}
	return rc;
}

/*
 * Falls back on the last good copy of a list that may have cut off @cut_off: either a deny list has
 * gained an entry, or an allow list has lost one. Returns false if there is no copy left to try.
 */
static bool use_copy_of_culprit(const struct config *config, const struct range *cut_off,
				const char *fault)
{
	const struct range *denied = list_find_holder(config->deny, cut_off);

	if (denied && files_use_copy(config->files, config->deny->parts[denied->part].path, fault))
		return true;
	for (size_t i = 0; denied && config->allow && i < config->allow->part_count; i++)
		if (files_use_copy(config->files, config->allow->parts[i].path, fault))
			return true;
	return false;
}

void rules_file_take_interfaces(const struct rules_source *source, struct config *config)
{
	if (source->interface_count) {
		memcpy(config->interfaces, source->interfaces, sizeof(config->interfaces));
		config->interface_count = source->interface_count;
	}
	default_route_apply(&source->default_route, config);
}

int rules_file_load_for_host(const struct rules_source *source, const struct config_files *copies,
			     struct config **out, struct error *err)
{
	CLEANUP(config_free) struct config *config = NULL;
	int rc = load(source->path, NULL, copies, &config, err);

	while (!rc) {
		struct range cut_off = { .family = HG_FAMILIES };

		rules_file_take_interfaces(source, config);
		if (config_check_interfaces(config, err))
			return -EINVAL;
		rc = check_deny(config, &cut_off, err);
		if (!rc)
			break;
		/* A host that has run before must start. resolve() then spares the neighbour. */
		if (!use_copy_of_culprit(config, &cut_off, err->text)) {
			rc = copies ? 0 : rc;
			break;
		}

		struct config_files *files = files_reread(config->files);

		config_free(take_pointer(config));
		rc = config_read(files, &config, err);
	}
	if (!rc)
		*out = take_pointer(config);
	return rc;
}

static bool same_text(const char *a, const char *b)
{
	return !strcmp(a ?: "", b ?: "");
}

static bool same_interfaces(const struct config *a, const struct config *b)
{
	size_t in_both = 0;

	for (size_t i = 0; i < a->interface_count; i++)
		for (size_t j = 0; j < b->interface_count; j++)
			in_both += !strcmp(a->interfaces[i], b->interfaces[j]);
	return in_both == a->interface_count && in_both == b->interface_count;
}

static const char *key_that_needs_restart(const struct config *a, const struct config *b)
{
	if (!same_interfaces(a, b))
		return "interfaces";
	if (a->mode != b->mode)
		return "mode";
	if (a->libxdp != b->libxdp || a->libxdp_priority != b->libxdp_priority)
		return "libxdp";
	if (!same_text(config_metrics_text(a).s, config_metrics_text(b).s))
		return "metrics";
	if (a->sources != b->sources)
		return "sources";
	if (!same_text(a->api_group, b->api_group) ||
	    !same_text(a->api_gateway_group, b->api_gateway_group))
		return "api";
	if (!a->fleet != !b->fleet || (a->fleet && !fleet_config_equal(a->fleet, b->fleet)))
		return "fleet";
	return NULL;
}

int rules_file_reload(const struct rules_source *source, const struct config *running,
		      struct config **out, struct error *err)
{
	CLEANUP(config_free) struct config *config = NULL;
	struct rules_source again = *source;

	/* A default file that has gone missing is an error, not a switch to the built-in rules. */
	if (running->path && !again.path)
		again.path = CONFIG_DEFAULT_PATH;

	int rc = rules_file_load_for_host(&again, NULL, &config, err);
	const char *key = rc ? NULL : key_that_needs_restart(config, running);

	if (key)
		return fail(err, EINVAL,
			    "%s: `%s` has changed, which needs a restart; restart, or put it back",
			    config->path ?: "the built-in set", key);
	if (rc)
		return rc;
	/* XDP knows an interface by its place in the list that the start had. */
	memcpy(config->interfaces, running->interfaces, sizeof(config->interfaces));
	*out = take_pointer(config);
	return 0;
}

int rules_file_reload_lists(const struct config *running, const struct config_files *reverted,
			    struct config **out, struct error *err)
{
	CLEANUP(config_free) struct config *config = NULL;
	struct config_files *files = files_same_rules(running->files);

	if (reverted)
		reverted_lists_hold_back(files, running->files, reverted);

	int rc = config_read(files, &config, err);

	rc = rc ?: shrinkage_hold_back(&config, running, err);
	if (rc)
		return rc;
	for (size_t i = 0; i < config->warning_count; i++)
		log_warning("%s", config->warnings[i]);
	config_take_restart_keys(config, running);
	rc = check_deny(config, NULL, err);
	if (!rc)
		*out = take_pointer(config);
	return rc;
}
