// SPDX-License-Identifier: MIT
#include "dataplane/hooks/predict.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "dataplane/dispatcher.h"
#include "dataplane/hooks/pinned_link.h"
#include "dataplane/identity.h"
#include "dataplane/pins.h"

static enum link_state explain_occupied(const char *pin_dir, const struct interface *interface,
					bool libxdp, struct error *why)
{
	struct pins pins = { 0 };

	pins_list(pin_dir, &pins, why);
	for (size_t i = 0; i < pins.link_count; i++) {
		CLEANUP(close) int fd = bpf_obj_get(pin_of_link(pin_dir, pins.links[i]).s);
		struct bpf_link_info link = link_info(fd);

		if ((int)link.xdp.ifindex == interface->index &&
		    link.prog_id == interface->xdp_program_id) {
			error_set(
				why,
				"headgate attached to %s under the name %s; run `headgate detach` first",
				interface->name, pins.links[i]);
			return LINK_INVALID;
		}
	}

	CLEANUP(close) int ours = identity_open_program(interface->xdp_program_id, pin_dir);
	CLEANUP(close) int fd = bpf_prog_get_fd_by_id(interface->xdp_program_id);
	struct bpf_prog_info info = { .name = "(unknown)" };
	uint32_t size = sizeof(info);

	if (fd >= 0)
		bpf_obj_get_info_by_fd(fd, &info, &size);
	if (ours >= 0)
		error_set(
			why,
			"%s runs headgate, but its pins are gone from %s; run `headgate detach` first",
			interface->name, pin_dir);
	else
		error_set(
			why,
			"%s already runs another XDP program, %s (id %u), which headgate will not remove; detach that first, or %s",
			interface->name, info.name, interface->xdp_program_id,
			libxdp ? "load it with an `xdp-loader` of this host's libxdp" :
				 "share the hook through libxdp with `libxdp: {priority: 10}`");
	return LINK_OCCUPIED;
}

static bool has_other_mode(const struct interface *interface, enum xdp_mode mode)
{
	return !interface->is_ip_only &&
	       mode == (interface->xdp_generic ? MODE_NATIVE : MODE_GENERIC);
}

/* For an interface that runs a program, but not headgate. */
static enum link_state predict_sharing(const char *pin_dir, const struct interface *interface,
				       const struct config *config, struct error *why)
{
	if (!config->libxdp || dispatcher_membership(interface, pin_dir) == NO_DISPATCHER)
		return explain_occupied(pin_dir, interface, config->libxdp, why);
	if (!has_other_mode(interface, config->mode))
		return LINK_CREATED;
	error_set(why, "libxdp's dispatcher on %s is in %s mode; `mode: auto` accepts that",
		  interface->name, interface->xdp_generic ? "generic" : "native");
	return LINK_OCCUPIED;
}

struct link_result link_predict(const struct interfaces *all, const char *pin_dir, const char *name,
				const struct config *config)
{
	struct link_status status = link_status(all, pin_dir, -1, name);
	const struct interface *interface = status.interface;
	struct link_result result = { .state = LINK_KEPT };

	if (!interface || !status.attached) {
		int rc = interface_check(all, name, &result.why);

		if (rc)
			result.state = rc == -ENODEV ? LINK_MISSING : LINK_INVALID;
		else if (interface && interface->xdp_program_id)
			result.state = predict_sharing(pin_dir, interface, config, &result.why);
		else
			result.state = LINK_CREATED;
	} else if (status.is_member != config->libxdp) {
		result.state = LINK_INVALID;
		error_set(
			&result.why,
			"%s is attached %s `libxdp`, and changing that leaves a gap; run `headgate detach` first",
			name, status.is_member ? "with" : "without");
	} else if (has_other_mode(interface, config->mode)) {
		result.state = LINK_INVALID;
		error_set(
			&result.why,
			"%s is attached in %s mode, and a change of mode leaves a gap; run `headgate detach` first",
			name, interface->xdp_generic ? "generic" : "native");
	}
	return result;
}

int links_check_results(const struct link_result *results, size_t count, struct error *err)
{
	bool any = false;

	for (size_t i = 0; i < count; i++) {
		if (results[i].state == LINK_INVALID || results[i].state == LINK_UNPINNABLE)
			return fail(err, EINVAL, "%s", results[i].why.text);
		any |= link_succeeded(&results[i]);
	}
	return any ? 0 : fail(err, ENODEV, "%s", results[0].why.text);
}

int links_predict(const struct interfaces *all, const char *pin_dir, const struct config *config,
		  struct link_result *results, struct error *err)
{
	for (size_t i = 0; i < config->interface_count; i++)
		results[i] = link_predict(all, pin_dir, config->interfaces[i], config);
	return links_check_results(results, config->interface_count, err);
}

int link_check(const char *pin_dir, const char *name, const struct config *config,
	       struct error *err)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	int rc = interfaces_read(&all, err);

	if (rc)
		return rc;

	struct link_result result = link_predict(&all, pin_dir, name, config);

	return links_check_results(&result, 1, err);
}

int links_check(const char *pin_dir, const struct config *config, struct error *err)
{
	CLEANUP(free) struct link_result *results = xcalloc(HG_MAX_INTERFACES, sizeof(*results));
	CLEANUP(interfaces) struct interfaces all = { 0 };

	if (!config->interface_count)
		return fail(err, EINVAL,
			    "no interface to filter; add -i IFACE, or `interfaces:` to the file");
	if (config->libxdp && dataplane_check_libxdp_privileges(err))
		return -EPERM;
	return interfaces_read(&all, err) ?: links_predict(&all, pin_dir, config, results, err);
}
