// SPDX-License-Identifier: MIT
#include "dataplane/hooks/links.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <string.h>

#include "base/log.h"
#include "dataplane/hooks/members.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/host/advice.h"
#include "dataplane/identity.h"
#include "dataplane/pins.h"

/*
 * Attaches in one mode. If the result is LINK_REFUSED with no cause given, the driver has refused,
 * and errno says why.
 */
static struct link_result attach_in_mode(const struct dataplane *dataplane,
					 const struct interface *interface,
					 const struct config *config, bool generic)
{
	struct link_result result = { .state = LINK_REFUSED };

	if (config->libxdp) {
		const int rc = member_add(dataplane, interface, config->libxdp_priority, generic,
					  &result.why);

		if (rc >= 0)
			result.state = rc ? LINK_CREATED : LINK_KEPT;
		errno = -rc;
		return result;
	}

	LIBBPF_OPTS(bpf_link_create_opts, options,
		    .flags = generic ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE);
	CLEANUP(close)
	int fd = bpf_link_create(dataplane->programs[PROGRAM_XDP], interface->index, BPF_XDP,
				 &options);

	if (fd >= 0)
		result.state = pin_replace(fd, pin_of_link(dataplane->pin_dir, interface->name).s,
					   &result.why) ?
				       LINK_UNPINNABLE :
				       LINK_CREATED;
	return result;
}

static bool driver_refused(const struct link_result *result)
{
	return result->state == LINK_REFUSED && !*result->why.text;
}

static struct link_result link_create(const struct dataplane *dataplane,
				      const struct interfaces *all, struct hg_interface *wanted,
				      const struct config *config)
{
	const struct interface *interface = interfaces_by_name(all, wanted->name);
	struct link_result result = { .state = LINK_REFUSED };
	struct error native_refusal = { "" };

	if (!interface) {
		interface_check(all, wanted->name, &result.why);
		return result;
	}
	/* A dispatcher keeps its mode, and a device for bare IP has no native one. */
	wanted->generic = interface->xdp_program_id ?
				  interface->xdp_generic :
				  config->mode == MODE_GENERIC || interface->is_ip_only;
	if (!wanted->generic) {
		if (interface_would_lose_frames(all, interface))
			errno = EOPNOTSUPP;
		else
			result = attach_in_mode(dataplane, interface, config, false);
		if (!driver_refused(&result))
			return result;
		advice_native_refused(all, interface, errno, &native_refusal);
		if (config->mode == MODE_NATIVE || interface->xdp_program_id) {
			error_set(&result.why, "%s%s", native_refusal.text,
				  interface->xdp_program_id ? "" :
							      ". `mode: generic` works everywhere");
			return result;
		}
		wanted->generic = true;
	}
	result = attach_in_mode(dataplane, interface, config, true);
	if (driver_refused(&result))
		error_set(&result.why, "cannot attach to %s: %m", wanted->name);
	else if (link_succeeded(&result))
		result.why = native_refusal;
	return result;
}

/* Attaching takes the carrier down too, so this reads the interfaces afresh. */
static void note_driver_has_program(struct hg_interface *wanted)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	wanted->program_losses =
		interface_program_losses(&all, interfaces_by_name(&all, wanted->name));
}

/* A link that was kept may have lost its program while no daemon ran. */
static void keep_program_losses(const struct hg_globals *globals, struct hg_interface *wanted)
{
	for (size_t i = 0; i < globals->interface_count; i++)
		if (!strcmp(globals->interfaces[i].name, wanted->name))
			wanted->program_losses = globals->interfaces[i].program_losses;
}

/* What links_attach() has done to one interface, so that it can be undone. */
struct attempt {
	struct hg_interface interface;
	int old_link; /* It is kept open, so that a rollback can pin it again. */
	bool created, swapped;
};

struct attempts {
	struct attempt items[HG_MAX_INTERFACES];
	size_t count;
};

static void cleanup_attempts(struct attempts *attempts)
{
	for (size_t i = 0; i < attempts->count; i++)
		cleanup_close(&attempts->items[i].old_link);
}

/* A link that runs @program already is left alone, because some drivers reset on every swap. */
static int swap_program(struct attempt *attempt, int program, struct error *err)
{
	struct bpf_link_info link = link_info(attempt->old_link);

	if (!link.xdp.ifindex || link.prog_id == program_id_of(program))
		return 0;
	if (bpf_link_update(attempt->old_link, program, NULL))
		return fail(err, errno, "cannot replace the program on %s: %m",
			    attempt->interface.name);
	attempt->swapped = true;
	return 0;
}

/* Adds this program's member beside the old one, which goes on filtering until it is replaced. */
static int add_member(const struct dataplane *dataplane, const struct interfaces *all,
		      const struct config *config, struct attempt *attempt, struct error *err)
{
	const struct link_result result = link_create(dataplane, all, &attempt->interface, config);

	attempt->created = result.state == LINK_CREATED;
	return link_succeeded(&result) ? 0 : fail(err, EIO, "%s", result.why.text);
}

static int undo(const char *pin_dir, struct attempt *attempt, int old_program, struct error *err)
{
	if (attempt->swapped)
		return swap_program(attempt, old_program, err);
	if (!attempt->created)
		return 0;

	int rc = link_remove(pin_dir, attempt->interface.name, err);

	if (rc || attempt->old_link < 0)
		return rc;
	return pin_replace(attempt->old_link, pin_of_link(pin_dir, attempt->interface.name).s, err);
}

static void roll_back(const char *pin_dir, struct attempts *attempts)
{
	CLEANUP(close) int old_program = bpf_obj_get(pin_of_program(pin_dir).s);
	struct error err;

	for (size_t i = 0; i < attempts->count; i++)
		if (undo(pin_dir, &attempts->items[i], old_program, &err))
			log_warning("while going back: %s", err.text);
}

/* The new members are still standing by, so the old ones have filtered all along. */
static void roll_back_members(const char *pin_dir, const struct interfaces *all,
			      const struct attempts *attempts)
{
	struct error err;

	for (size_t i = 0; i < attempts->count; i++)
		if (attempts->items[i].created &&
		    members_remove(interfaces_by_name(all, attempts->items[i].interface.name),
				   pin_dir, MEMBERS_STANDING_BY, 0, &err) < 0)
			log_warning("while going back: %s", err.text);
}

static bool is_listed(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->interface_count; i++)
		if (!strcmp(name, config->interfaces[i]))
			return true;
	return false;
}

/* The file may name an interface by an alternative name. */
static bool is_listed_by_any_name(const struct config *config, const struct interfaces *all,
				  const struct interface *interface)
{
	for (size_t i = 0; i < config->interface_count; i++)
		if (interfaces_by_name(all, config->interfaces[i]) == interface)
			return true;
	return false;
}

static void log_removal(const char *name, int rc, const struct error *err)
{
	if (rc < 0)
		log_warning("%s", err->text);
	else
		log_info("detached from %s, which is no longer listed", name);
}

static void remove_other_links(const char *pin_dir, const struct config *config)
{
	struct pins pins = { 0 };
	struct error err;

	pins_list(pin_dir, &pins, &err);
	for (size_t i = 0; i < pins.link_count; i++)
		if (!is_listed(config, pins.links[i]))
			log_removal(pins.links[i], link_remove(pin_dir, pins.links[i], &err), &err);
}

static void remove_other_members(const char *pin_dir, const struct interfaces *all,
				 const struct config *config, uint64_t key)
{
	struct error err;

	for_each_interface(interface, all) {
		if (!interface->xdp_program_id)
			continue;
		if (is_listed_by_any_name(config, all, interface)) {
			if (members_remove(interface, pin_dir, MEMBERS_WITH_OTHER_KEYS, key, &err) <
			    0)
				log_warning("%s", err.text);
			continue;
		}

		const int rc = members_remove(interface, pin_dir, ALL_MEMBERS, 0, &err);

		if (rc)
			log_removal(interface->name, rc, &err);
	}
}

static struct attempt begin_attempt(const struct interfaces *all, const char *pin_dir,
				    const char name[IF_NAMESIZE], enum xdp_mode mode)
{
	struct link_status status = link_status(all, pin_dir, -1, name);
	struct attempt attempt = { .old_link = bpf_obj_get(pin_of_link(pin_dir, name).s) };

	memcpy(attempt.interface.name, name, IF_NAMESIZE);
	attempt.interface.generic = status.attached && status.interface ?
					    status.interface->xdp_generic :
					    mode == MODE_GENERIC;
	return attempt;
}

int links_attach(struct dataplane *dataplane, const struct config *config,
		 struct link_result *results, struct error *err)
{
	CLEANUP(attempts) struct attempts attempts = { 0 };
	CLEANUP(interfaces) struct interfaces all = { 0 };
	const size_t count = config->interface_count;
	const char *pin_dir = dataplane->pin_dir;
	const uint64_t key = member_key(dataplane, config->libxdp_priority);
	int rc = interfaces_read(&all, err) ?: links_predict(&all, pin_dir, config, results, err);

	if (rc)
		return rc;
	/* Create new links first, so that no program is swapped if one of them fails. */
	for (size_t i = 0; i < count; i++) {
		struct attempt *attempt = &attempts.items[attempts.count++];

		*attempt = begin_attempt(&all, pin_dir, config->interfaces[i], config->mode);
		if (results[i].state == LINK_CREATED)
			results[i] = link_create(dataplane, &all, &attempt->interface, config);
		attempt->created = results[i].state == LINK_CREATED;
	}
	rc = links_check_results(results, count, err);
	for (size_t i = 0; !rc && i < count; i++) {
		struct attempt *attempt = &attempts.items[i];

		if (!config->libxdp && !attempt->created)
			rc = swap_program(attempt, dataplane->programs[PROGRAM_XDP], err);
		else if (config->libxdp && results[i].state == LINK_KEPT)
			rc = add_member(dataplane, &all, config, attempt, err);
	}
	if (rc) {
		if (config->libxdp)
			roll_back_members(pin_dir, &all, &attempts);
		else
			roll_back(pin_dir, &attempts);
		return rc;
	}

	__atomic_store_n(&dataplane->globals->active_member, config->libxdp ? key : 0,
			 __ATOMIC_SEQ_CST);
	remove_other_links(pin_dir, config);
	remove_other_members(pin_dir, &all, config, key);
	for_each_in(each, attempts.items, count) {
		if (each->created || each->swapped)
			note_driver_has_program(&each->interface);
		else
			keep_program_losses(dataplane->globals, &each->interface);
	}
	for (size_t i = 0; i < count; i++)
		dataplane->globals->interfaces[i] = attempts.items[i].interface;
	dataplane->globals->interface_count = count;
	return 0;
}

/* The kernel skips the driver when a link is given the program that it has, so the link must go. */
static struct link_result link_renew(struct dataplane *dataplane, struct hg_interface *wanted,
				     const struct config *config)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct link_result result = { .state = LINK_UNPINNABLE };

	if (link_remove(dataplane->pin_dir, wanted->name, &result.why) ||
	    interfaces_read(&all, &result.why))
		return result;
	result = link_create(dataplane, &all, wanted, config);
	note_driver_has_program(wanted);
	return result;
}

struct link_result link_restore(struct dataplane *dataplane, const struct interfaces *all,
				struct hg_interface *wanted, const struct config *config)
{
	const char *pin_dir = dataplane->pin_dir;
	const struct link_status status =
		link_status(all, pin_dir, dataplane->programs[PROGRAM_XDP], wanted->name);

	/* libxdp's dispatcher is not headgate's to take off. */
	if (status.attached && !status.is_member && link_has_lost_program(all, wanted))
		return link_renew(dataplane, wanted, config);
	if (status.attached)
		return (struct link_result){ .state = LINK_KEPT };

	struct link_result result = link_predict(all, pin_dir, wanted->name, config);

	if (result.state != LINK_CREATED)
		return result;
	result = link_create(dataplane, all, wanted, config);
	note_driver_has_program(wanted);
	return result;
}
