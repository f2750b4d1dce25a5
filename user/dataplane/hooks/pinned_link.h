/* SPDX-License-Identifier: MIT */
/* Finds out whether headgate is attached to an interface, and removes its links. */
#pragma once

#include <linux/bpf.h>

#include "abi/globals.h"
#include "dataplane/host/network.h"

struct link_status {
	bool attached;
	bool is_member; /* of libxdp's dispatcher */
	bool pinned;	/* If not, the link ends when its last holder closes it. */
	uint32_t index; /* of the interface, in whichever namespace; 0 if it is missing */
	const struct interface *interface; /* NULL if it is missing, or in another namespace */
};

/*
 * Says whether headgate runs on the interface called @name. @program is headgate's descriptor, or
 * -1 if that is unknown. A renamed interface still counts under its old name, until another
 * interface takes that name.
 */
struct link_status link_status(const struct interfaces *all, const char *pin_dir, int program,
			       const char *name);

/* Returns whether the driver may have stopped running the program that @wanted's link has. */
bool link_has_lost_program(const struct interfaces *all, const struct hg_interface *wanted);

/* Detaches and unpins the link of the interface called @name. Having none is no error. */
int link_remove(const char *pin_dir, const char *name, struct error *err);

/*
 * Detaches and unpins everything in @pin_dir, whichever version pinned it. Returns 1 if there was
 * anything, 0 if not, or a negative errno.
 */
int links_remove_all(const char *pin_dir, struct error *err);

/*
 * Detaches the links whose pins are out of sight, as after `umount -l`. Returns whether there were
 * any.
 */
bool links_detach_unpinned(const char *pin_dir);
