// SPDX-License-Identifier: MIT
#include "dataplane/hooks/egress.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/pkt_sched.h>
#include <string.h>
#include <zlib.h>

#include "dataplane/identity.h"
#include "dataplane/pins.h"

/* The headers of Linux 6.1 lack BPF_TCX_EGRESS and BPF_F_BEFORE, and these are their values. */
#define TCX_EGRESS ((enum bpf_attach_type)47)
#define TCX_FIRST (1U << 3)
#define TCX_MAX_PROGRAMS 64

/* 0.2.0 gave every filter this handle. */
#define HANDLE_PREFIX 0x6867 /* "hg" */

/* It should run before filters that take packets away, but a priority holds one kind of filter. */
#define LAST_PRIORITY 8

/* Two daemons with different pins may watch one interface, so each has a handle of its own. */
static uint32_t handle_of(const char *pin_dir)
{
	return HANDLE_PREFIX << 16 | (uint16_t)crc32(0, (const Bytef *)pin_dir, strlen(pin_dir));
}

static struct bpf_tc_hook hook_of(int index, enum bpf_tc_attach_point point)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = index, .attach_point = point);

	return hook;
}

/* Removes the qdisc with its last filter, because it stands in the way of an `ingress` qdisc. */
static void remove_filter(int index, uint32_t handle)
{
	struct bpf_tc_hook hook = hook_of(index, BPF_TC_EGRESS);
	const struct tc_filters filters = tc_filters_read(index, TC_H_MIN_EGRESS, handle);
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle, .priority = filters.priority);

	if (!filters.priority || bpf_tc_detach(&hook, &filter) || filters.count > 1 ||
	    tc_filters_read(index, TC_H_MIN_INGRESS, handle).count)
		return;
	hook.attach_point |= BPF_TC_INGRESS;
	bpf_tc_hook_destroy(&hook);
}

static int add_filter(const struct bpf_tc_hook *hook, int program, uint32_t handle,
		      uint32_t priority)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program, .handle = handle, .priority = priority,
		    .flags = BPF_TC_F_REPLACE);

	return bpf_tc_attach(hook, &filter);
}

static int attach_filter(const struct interface *interface, int program, uint32_t handle,
			 struct error *err)
{
	struct bpf_tc_hook hook = hook_of(interface->index, BPF_TC_EGRESS);
	const uint32_t found = tc_filters_read(interface->index, TC_H_MIN_EGRESS, handle).priority;
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle, .priority = found);
	int rc = found ? 0 : bpf_tc_hook_create(&hook);

	if (found && !bpf_tc_query(&hook, &filter) && filter.prog_id == program_id_of(program))
		return 0;
	if (rc && rc != -EEXIST)
		return fail(err, -rc, "cannot add a clsact qdisc to %s: %s", interface->name,
			    strerror(-rc));
	rc = -EINVAL;
	for (filter.priority = found ?: 1; rc == -EINVAL && filter.priority <= LAST_PRIORITY;
	     filter.priority++)
		rc = add_filter(&hook, program, handle, filter.priority);
	if (rc)
		return fail(err, -rc, "cannot add a tc filter to %s: %s", interface->name,
			    strerror(-rc));

	/* The older `ingress` qdisc has clsact's handle, and takes every filter for its own. */
	if (!tc_filters_read(interface->index, TC_H_MIN_INGRESS, handle).priority)
		return 0;
	remove_filter(interface->index, handle);
	return fail(err, EEXIST,
		    "%s has an `ingress` qdisc, which has no egress hook; replace it with `clsact`",
		    interface->name);
}

/* Returns -1 if there is no such link, or its interface is gone. */
static int open_link(const char *pin_dir, int index)
{
	CLEANUP(close) int link = bpf_obj_get(pin_of_egress(pin_dir, index).s);

	/* A tcx link has its interface where an XDP link does. */
	return link_info(link).xdp.ifindex ? take_fd(link) : -1;
}

static void remove_link(const char *path)
{
	CLEANUP(close) int link = bpf_obj_get(path);

	if (link >= 0)
		bpf_link_detach(link);
	unlink(path);
}

static bool runs_first(int index, uint32_t program_id)
{
	uint32_t ids[TCX_MAX_PROGRAMS], count = ARRAY_SIZE(ids), flags;

	return !bpf_prog_query(index, TCX_EGRESS, 0, &flags, ids, &count) && count &&
	       ids[0] == program_id;
}

static bool attach_link(const char *pin_dir, int index, int program)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .flags = TCX_FIRST);
	CLEANUP(close) int old = open_link(pin_dir, index);
	const uint32_t old_id = link_info(old).prog_id;
	struct error ignored;

	if (old >= 0 && runs_first(index, old_id))
		return old_id == program_id_of(program) || !bpf_link_update(old, program, NULL);
	/* A chain holds a program only once, so it must leave before it can go first again. */
	if (old >= 0)
		bpf_link_detach(old);

	CLEANUP(close) int link = bpf_link_create(program, index, TCX_EGRESS, &options);

	return link >= 0 && !pin_replace(link, pin_of_egress(pin_dir, index).s, &ignored);
}

int egress_attach(const struct dataplane *dataplane, const struct interface *interface,
		  struct error *err)
{
	const int program = dataplane->programs[PROGRAM_EGRESS], index = interface->index;
	const uint32_t handle = handle_of(dataplane->pin_dir);
	const bool has_link = attach_link(dataplane->pin_dir, index, program);
	const int rc = has_link ? 0 : attach_filter(interface, program, handle, err);

	if (rc)
		return rc;
	remove_filter(index, HANDLE_PREFIX);
	if (has_link)
		return EGRESS_LINK;
	return tc_filters_read(index, TC_H_MIN_EGRESS, handle).is_first ? EGRESS_FILTER :
									  EGRESS_BEHIND;
}

bool egress_is_attached(const char *pin_dir, int index)
{
	CLEANUP(close) int link = open_link(pin_dir, index);

	return link >= 0 || tc_filters_read(index, TC_H_MIN_EGRESS, handle_of(pin_dir)).priority ||
	       tc_filters_read(index, TC_H_MIN_EGRESS, HANDLE_PREFIX).priority;
}

void egress_detach(const char *pin_dir, int index)
{
	remove_link(pin_of_egress(pin_dir, index).s);
	remove_filter(index, handle_of(pin_dir));
	remove_filter(index, HANDLE_PREFIX);
}

void egress_detach_all(const char *pin_dir)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;
	struct pins pins = { 0 };

	pins_list(pin_dir, &pins, &ignored);
	for (size_t i = 0; i < pins.egress_count; i++)
		remove_link(pin_of_egress(pin_dir, pins.egress_indexes[i]).s);
	interfaces_read(&all, &ignored);
	for_each_interface(interface, &all)
		remove_filter(interface->index, handle_of(pin_dir));
}
