// SPDX-License-Identifier: MIT
/*
 * This reads the pins that libxdp's protocol prescribes. libxdp 1.3 can do that too, but it takes a
 * lock, and leaks descriptors at each call.
 */
#include "dataplane/dispatcher.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <xdp/libxdp.h>

#include "base/memory.h"
#include "dataplane/identity.h"
#include "dataplane/map.h"
#include "dataplane/parts.h"
#include "layout.h"

#define MAX_READS 5

void cleanup_members(struct members *members)
{
	while (members->count)
		close(members->items[--members->count].fd);
}

static bool read_section(int program, const char *name, void *out, size_t size)
{
	CLEANUP(close) int map = program_open_map(program, name);

	return map_info(map).value_size == size && !bpf_map_lookup_elem(map, &(uint32_t){ 0 }, out);
}

static void add_if_ours(struct members *members, const char *path, const char *pin_dir)
{
	CLEANUP(close) int fd = bpf_obj_get(path);
	struct hg_globals globals;
	struct hg_member mark;

	if (!read_section(fd, HG_MEMBER_SECTION, &mark, sizeof(mark)) ||
	    strncmp(mark.pin_dir, pin_dir, sizeof(mark.pin_dir)) != 0)
		return;

	/* Globals of another layout cannot be read, and their member may well be filtering. */
	const bool is_active =
		!read_section(fd, parts[MAP_GLOBALS].map_name, &globals, sizeof(globals)) ||
		globals.active_member == mark.key;

	members->items[members->count++] = (struct member){ take_fd(fd), mark.key, is_active };
}

static uint32_t attached_program_id(int interface_index)
{
	LIBBPF_OPTS(bpf_xdp_query_opts, found);

	bpf_xdp_query(interface_index, 0, &found);
	return found.drv_prog_id ?: found.skb_prog_id;
}

static struct members read_pins(int interface_index, uint32_t dispatcher_id, const char *pin_dir)
{
	CLEANUP(free)
	char *folder = xasprintf("%s/xdp/dispatch-%d-%u", getenv(XDP_BPFFS_ENVVAR) ?: "/sys/fs/bpf",
				 interface_index, dispatcher_id);
	struct members members = { .has_dispatcher = !access(folder, F_OK) };

	for (int slot = 0; members.has_dispatcher && slot < MAX_DISPATCHER_ACTIONS; slot++) {
		CLEANUP(free) char *path = xasprintf("%s/prog%d-prog", folder, slot);

		add_if_ours(&members, path, pin_dir);
	}
	return members;
}

/*
 * A dispatcher is pinned for as long as it is attached, so a read that no swap overlaps is whole.
 */
struct members members_read(int interface_index, const char *pin_dir)
{
	struct members members = { 0 };
	uint32_t read_id = 0, id;

	for (int i = 0; i < MAX_READS && (id = attached_program_id(interface_index)) != read_id;
	     i++) {
		cleanup_members(&members);
		members = read_pins(interface_index, id, pin_dir);
		read_id = id;
	}
	return members;
}

static struct member *find_active(struct members *members)
{
	for (size_t i = 0; i < members->count; i++)
		if (members->items[i].is_active)
			return &members->items[i];
	return NULL;
}

enum membership dispatcher_membership(const struct interface *interface, const char *pin_dir)
{
	if (!interface->xdp_program_id)
		return NO_DISPATCHER;

	CLEANUP(members) struct members members = members_read(interface->index, pin_dir);

	if (find_active(&members))
		return A_MEMBER;
	return members.has_dispatcher ? NOT_A_MEMBER : NO_DISPATCHER;
}

int dispatcher_open_member(const char *pin_dir)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	for_each_interface(interface, &all) {
		if (!interface->xdp_program_id)
			continue;

		CLEANUP(members) struct members members = members_read(interface->index, pin_dir);
		const struct member *active = find_active(&members);

		if (active)
			return fcntl(active->fd, F_DUPFD_CLOEXEC, 0);
	}
	return -ENOENT;
}
