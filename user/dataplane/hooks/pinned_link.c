// SPDX-License-Identifier: MIT
#include "dataplane/hooks/pinned_link.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>

#include "dataplane/dispatcher.h"
#include "dataplane/hooks/egress.h"
#include "dataplane/host/advice.h"
#include "dataplane/identity.h"
#include "dataplane/pins.h"

struct link_status link_status(const struct interfaces *all, const char *pin_dir, int program,
			       const char *name)
{
	CLEANUP(close) int fd = bpf_obj_get(pin_of_link(pin_dir, name).s);
	const struct bpf_link_info link = link_info(fd);
	const struct interface *named = interfaces_by_name(all, name);
	const struct interface *linked = interfaces_by_index(all, (int)link.xdp.ifindex);

	/* A link's index may be that of an interface in another namespace. */
	if (linked && linked->xdp_program_id != link.prog_id)
		linked = NULL;
	if (!named)
		return (struct link_status){ .attached = link.xdp.ifindex,
					     .pinned = link.xdp.ifindex,
					     .index = link.xdp.ifindex,
					     .interface = linked };

	const bool is_member = named != linked && dispatcher_membership(named, pin_dir) == A_MEMBER;

	return (struct link_status){
		.attached =
			named == linked || is_member ||
			(named->xdp_program_id && named->xdp_program_id == program_id_of(program)),
		.is_member = is_member,
		.pinned = named == linked || is_member,
		.index = named->index,
		.interface = named,
	};
}

bool link_has_lost_program(const struct interfaces *all, const struct hg_interface *wanted)
{
	const struct interface *interface = interfaces_by_name(all, wanted->name);

	return interface && interface->is_running && interface->xdp_program_id &&
	       interface_program_losses(all, interface) != wanted->program_losses;
}

/* Takes the egress program off too, if the link's interface is in this network namespace. */
static int detach_link(const char *pin_dir, int fd)
{
	const struct bpf_link_info link = link_info(fd);
	uint32_t program_id = 0;

	for (uint32_t mode = XDP_FLAGS_SKB_MODE; mode <= XDP_FLAGS_DRV_MODE; mode *= 2)
		if (link.xdp.ifindex &&
		    !bpf_xdp_query_id((int)link.xdp.ifindex, (int)mode, &program_id) &&
		    program_id == link.prog_id)
			egress_detach(pin_dir, (int)link.xdp.ifindex);
	return bpf_link_detach(fd);
}

/* The link is detached first, because unpinning alone would not end it while it is held open. */
int link_remove(const char *pin_dir, const char *name, struct error *err)
{
	struct pin_path path = pin_of_link(pin_dir, name);
	CLEANUP(close) int fd = bpf_obj_get(path.s);

	if (fd >= 0)
		detach_link(pin_dir, fd);
	if (unlink(path.s) && errno != ENOENT)
		return fail(err, errno, "cannot remove %s: %m", path.s);
	return 0;
}

bool links_detach_unpinned(const char *pin_dir)
{
	CLEANUP(close) int program = identity_find_program(pin_dir);
	const uint32_t program_id = program_id_of(program);
	bool any = false;

	for (uint32_t id = 0; program_id && !bpf_link_get_next_id(id, &id);) {
		CLEANUP(close) int fd = bpf_link_get_fd_by_id(id);

		if (link_info(fd).prog_id == program_id)
			any |= !detach_link(pin_dir, fd);
	}
	egress_detach_all(pin_dir);
	return any;
}

int links_remove_all(const char *pin_dir, struct error *err)
{
	/* Outside a bpffs, files that are named like pins belong to someone else. */
	if (pins_check_dir(pin_dir, err))
		return 0;

	struct pins pins = { 0 };
	int rc = pins_list(pin_dir, &pins, err);

	for (size_t i = 0; !rc && i < pins.link_count; i++)
		rc = link_remove(pin_dir, pins.links[i], err);
	egress_detach_all(pin_dir);
	rc = rc ?: pins_remove_parts(pin_dir, NULL, err);
	if (rc)
		return rc;
	unlink(pin_of_program(pin_dir).s);
	rmdir(pin_dir); /* This fails, as it should, if others keep pins there. */
	return pins.link_count || pins.has_maps;
}
