/* SPDX-License-Identifier: MIT */
/*
 * Reads libxdp's dispatchers. To share an XDP hook, libxdp attaches a *dispatcher*, which calls its
 * *members* in the order of their priorities. headgate's member is a copy of the loaded program
 * that uses the same maps; hooks/members.h adds and removes it.
 *
 * Telling headgate's members from others' needs CAP_SYS_ADMIN.
 */
#pragma once

#include <xdp/prog_dispatcher.h>

#include "dataplane/host/network.h"

/* The members of one interface's dispatcher that were loaded for one pin folder. */
struct members {
	bool has_dispatcher;
	size_t count;
	struct member {
		int fd;
		uint64_t key;	/* see struct hg_member */
		bool is_active; /* If not, it passes every packet. */
	} items[MAX_DISPATCHER_ACTIONS];
};

struct members members_read(int interface_index, const char *pin_dir);
void cleanup_members(struct members *members);

enum membership {
	NO_DISPATCHER,
	NOT_A_MEMBER, /* or none that is active */
	A_MEMBER,
};

enum membership dispatcher_membership(const struct interface *interface, const char *pin_dir);

/* Opens an active member of @pin_dir, from any interface. Returns -ENOENT if there is none. */
int dispatcher_open_member(const char *pin_dir);
