// SPDX-License-Identifier: MIT
#include "dataplane/hooks/members.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <xdp/libxdp.h>

#include "base/log.h"
#include "dataplane/dispatcher.h"
#include "dataplane/hooks/egress.h"
#include "dataplane/identity.h"
#include "dataplane/object.h"

#define PROGRAM_NAME "headgate"

/* What a child process is to do to one dispatcher. */
struct request {
	const struct interface *interface;
	const struct dataplane *dataplane;
	uint32_t priority;
	bool generic;
	const struct members *leaving;
};

/*
 * libxdp 1.3 leaks the descriptors of the programs that it meets, which would keep them and their
 * maps loaded. So it runs in a child, and @work need free nothing.
 */
static int in_child(int (*work)(const struct request *, struct error *),
		    const struct request *request, struct error *err)
{
	struct answer {
		int rc;
		struct error err;
	} *answer = mmap(NULL, sizeof(*answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			 -1, 0);

	if (answer == MAP_FAILED)
		return fail(err, errno, "cannot run libxdp: %m");
	answer->rc = fail(&answer->err, ECHILD, "the process that runs libxdp did not finish");

	const pid_t child = fork();

	if (!child) {
		struct error cause = { "" };

		answer->rc = work(request, &cause);
		answer->err = cause;
		_exit(0);
	}
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));

	const int rc = answer->rc;

	*err = answer->err;
	munmap(answer, sizeof(*answer));
	return rc;
}

uint64_t member_key(const struct dataplane *dataplane, uint32_t priority)
{
	return (uint64_t)program_id_of(dataplane->programs[PROGRAM_XDP]) << 32 | priority;
}

/* A part is found by its descriptor, since an adopted map may have been made under another name. */
static int share_map(struct bpf_map *map, const struct dataplane *dataplane)
{
	for (size_t i = 0; i < MAP_COUNT; i++)
		if (!strcmp(bpf_map__name(map), parts[i].map_name))
			return bpf_map__reuse_fd(map, dataplane->maps[i]);

	CLEANUP(close)
	int fd = program_open_map(dataplane->programs[PROGRAM_XDP],
				  text_format("%.*s", BPF_OBJ_NAME_LEN - 1, bpf_map__name(map)).s);

	return fd >= 0 ? bpf_map__reuse_fd(map, fd) : 0;
}

/* Readies @object for libxdp to load, with the XDP program alone and the dataplane's maps. */
static int prepare_member(struct bpf_object *object, const struct dataplane *dataplane,
			  uint32_t priority)
{
	struct hg_member member = { .key = member_key(dataplane, priority) };
	struct bpf_map *mark = bpf_object__find_map_by_name(object, HG_MEMBER_SECTION), *map;
	struct bpf_program *program;

	snprintf(member.pin_dir, sizeof(member.pin_dir), "%s", dataplane->pin_dir);

	int rc = bpf_map__set_initial_value(mark, &member, sizeof(member));

	bpf_object__for_each_map(map, object)
		if (!rc && map != mark)
			rc = share_map(map, dataplane);
	bpf_object__for_each_program(program, object)
		bpf_program__set_autoload(program,
					  !strcmp(bpf_program__name(program), PROGRAM_NAME));
	/*
	 * Where the kernel cannot run a dispatcher, libxdp attaches the program bare, which could
	 * not be upgraded. With this type that fails. libxdp clears the type for a real member.
	 */
	program = bpf_object__find_program_by_name(object, PROGRAM_NAME);
	return rc ?: bpf_program__set_expected_attach_type(program, BPF_XDP_DEVMAP);
}

static int explain_refusal(struct xdp_program *member, const struct interface *interface, int rc,
			   struct error *err)
{
	const struct bpf_program *program =
		bpf_object__find_program_by_name(xdp_program__bpf_obj(member), PROGRAM_NAME);

	if (rc == -E2BIG)
		return fail(
			err, E2BIG,
			"libxdp's dispatcher on %s has no room; a start needs one of its %d slots",
			interface->name, MAX_DISPATCHER_ACTIONS);
	if (bpf_program__type(program) != BPF_PROG_TYPE_EXT || xdp_program__fd(member) < 0)
		return fail(
			err, ENOTSUP,
			"libxdp cannot add headgate to a dispatcher on %s; HEADGATE_DEBUG=1 shows why. Without `libxdp`, headgate owns the hook instead",
			interface->name);
	return rc;
}

static int attach(const struct request *request, struct error *err)
{
	struct bpf_object *object = object_open(true);
	DECLARE_LIBXDP_OPTS(xdp_program_opts, options, .obj = object, .prog_name = PROGRAM_NAME);
	int rc = object ? prepare_member(object, request->dataplane, request->priority) : -errno;
	struct xdp_program *member = rc ? NULL : xdp_program__create(&options);

	rc = rc ?: (int)libxdp_get_error(member);
	if (rc)
		return fail(err, -rc, "cannot prepare the program for libxdp: %s", strerror(-rc));
	xdp_program__set_run_prio(member, request->priority);
	rc = xdp_program__attach(member, request->interface->index,
				 request->generic ? XDP_MODE_SKB : XDP_MODE_NATIVE, 0);
	return rc ? explain_refusal(member, request->interface, rc, err) : 1;
}

int member_add(const struct dataplane *dataplane, const struct interface *interface,
	       uint32_t priority, bool generic, struct error *err)
{
	CLEANUP(members)
	struct members members = members_read(interface->index, dataplane->pin_dir);
	const struct request request = { .interface = interface,
					 .dataplane = dataplane,
					 .priority = priority,
					 .generic = generic };

	*err->text = '\0';
	for (size_t i = 0; i < members.count; i++)
		if (members.items[i].key == member_key(dataplane, priority))
			return 0;

	/* A start that was cut short leaves a member that stands by, and that takes up a slot. */
	const int rc = members_remove(interface, dataplane->pin_dir, MEMBERS_STANDING_BY, 0, err);

	return rc < 0 ? rc : in_child(attach, &request, err);
}

static int detach(const struct request *request, struct error *err)
{
	const struct members *leaving = request->leaving;
	const int index = request->interface->index;
	struct xdp_multiprog *dispatcher = xdp_multiprog__get_from_ifindex(index);
	struct xdp_program *programs[MAX_DISPATCHER_ACTIONS];
	int rc = (int)libxdp_get_error(dispatcher);

	for (size_t i = 0; !rc && i < leaving->count; i++) {
		programs[i] = xdp_program__from_fd(leaving->items[i].fd);
		rc = (int)libxdp_get_error(programs[i]);
	}
	if (!rc)
		rc = xdp_program__detach_multi(programs, leaving->count, index,
					       xdp_multiprog__attach_mode(dispatcher), 0);
	if (rc)
		return fail(err, -rc, "cannot leave libxdp's dispatcher on %s: %s",
			    request->interface->name, strerror(-rc));
	return (int)leaving->count;
}

int members_remove(const struct interface *interface, const char *pin_dir, enum which_members which,
		   uint64_t key, struct error *err)
{
	CLEANUP(members) struct members members = members_read(interface->index, pin_dir);
	struct members leaving = { 0 }; /* It borrows the descriptors. */

	for (size_t i = 0; i < members.count; i++) {
		const struct member *member = &members.items[i];

		if (which == ALL_MEMBERS ||
		    (which == MEMBERS_STANDING_BY ? !member->is_active : member->key != key))
			leaving.items[leaving.count++] = *member;
	}
	if (!leaving.count)
		return 0;
	if (which == ALL_MEMBERS)
		egress_detach(pin_dir, interface->index);
	return in_child(detach, &(struct request){ .interface = interface, .leaving = &leaving },
			err);
}

/* Returns whether a member was active. */
static bool deactivate(const char *pin_dir)
{
	CLEANUP(dataplane_close) struct dataplane *dataplane = NULL;
	struct error ignored;

	return !dataplane_open(pin_dir, &dataplane, &ignored) &&
	       __atomic_exchange_n(&dataplane->globals->active_member, 0, __ATOMIC_SEQ_CST);
}

int members_remove_everywhere(const char *pin_dir, struct error *err)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	const bool was_active = deactivate(pin_dir);
	int rc = interfaces_read(&all, err);

	for_each_interface(interface, &all) {
		struct error later;
		const int count = interface->xdp_program_id ?
					  members_remove(interface, pin_dir, ALL_MEMBERS, 0,
							 rc < 0 ? &later : err) :
					  0;

		if (count && rc >= 0)
			rc = count;
	}
	if (was_active && !rc)
		log_warning(
			"found no dispatcher of libxdp to leave; if `xdp-loader status` still lists headgate, it passes every packet");
	return rc;
}
