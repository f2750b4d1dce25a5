// SPDX-License-Identifier: MIT
#include "dataplane/identity.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/memory.h"
#include "dataplane/host/network.h"
#include "dataplane/map.h"
#include "dataplane/object.h"
#include "dataplane/pins.h"

#define MAP_NAME "identity"
#define MAX_PROGRAM_MAPS 128

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

struct identity {
	uint32_t program_id;
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char pin_dir[PATH_MAX];
};

static const uint32_t only_slot;

uint32_t program_id_of(int program)
{
	struct bpf_prog_info info = { 0 };
	uint32_t size = sizeof(info);

	return program < 0 || bpf_obj_get_info_by_fd(program, &info, &size) ? 0 : info.id;
}

/*
 * The kernel's program tag is not enough, because it leaves out constants and which maps are used.
 * Constants are in read-only maps that each load creates anew, so those are hashed by content, and
 * all other maps by id.
 */
static bool compute_digest(const struct bpf_object *object, const int *maps, size_t map_count,
			   uint8_t digest[SHA256_DIGEST_LENGTH])
{
	CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *hash = EVP_MD_CTX_new();
	bool ok = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) &&
		  EVP_DigestUpdate(hash, object_start, object_end - object_start);
	struct bpf_map *map;

	bpf_object__for_each_map(map, object) {
		struct bpf_map_info info = map_info(bpf_map__fd(map));

		if (info.map_flags & BPF_F_RDONLY_PROG && bpf_map__is_internal(map)) {
			CLEANUP(free) void *constants = xcalloc(1, info.value_size);

			ok = ok && !bpf_map_lookup_elem(bpf_map__fd(map), &only_slot, constants) &&
			     EVP_DigestUpdate(hash, constants, info.value_size);
		}
	}
	for (size_t i = 0; i < map_count; i++) {
		uint32_t id = map_info(maps[i]).id;

		ok = ok && EVP_DigestUpdate(hash, &id, sizeof(id));
	}
	return ok && EVP_DigestFinal_ex(hash, digest, NULL);
}

static bool read_identity(int map, struct identity *out)
{
	return map_info(map).value_size == sizeof(*out) &&
	       !bpf_map_lookup_elem(map, &only_slot, out);
}

static int bind_identity(int program, struct identity *identity, struct error *err)
{
	CLEANUP(close)
	int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, MAP_NAME, sizeof(only_slot), sizeof(*identity),
				 1, NULL);

	identity->program_id = program_id_of(program);
	if (map < 0 || bpf_map_update_elem(map, &only_slot, identity, BPF_ANY) ||
	    bpf_prog_bind_map(program, map, NULL))
		return fail(err, errno, "cannot bind a map to the XDP program: %m");
	return take_fd(map);
}

int identity_establish(const struct bpf_object *object, const int *maps, size_t map_count,
		       const char *pin_dir, int *program, struct error *err)
{
	CLEANUP(close) int pinned_program = bpf_obj_get(pin_of_program(pin_dir).s);
	CLEANUP(close) int pinned_map = bpf_obj_get(pin_of_map(pin_dir, MAP_NAME).s);
	struct identity wanted = { .program_id = program_id_of(pinned_program) }, pinned;

	snprintf(wanted.pin_dir, sizeof(wanted.pin_dir), "%s", pin_dir);
	if (!compute_digest(object, maps, map_count, wanted.digest))
		return fail(err, EIO, "cannot compute the SHA-256 of the XDP program");
	if (!read_identity(pinned_map, &pinned) || memcmp(&pinned, &wanted, sizeof(wanted)) != 0)
		return bind_identity(*program, &wanted, err);
	close(*program);
	*program = take_fd(pinned_program);
	return take_fd(pinned_map);
}

int identity_pin(int identity, const char *pin_dir, struct error *err)
{
	return pin_replace(identity, pin_of_map(pin_dir, MAP_NAME).s, err);
}

int program_open_map(int program, const char *suffix)
{
	uint32_t ids[MAX_PROGRAM_MAPS] = { 0 };
	struct bpf_prog_info info = { .nr_map_ids = ARRAY_SIZE(ids), .map_ids = (uintptr_t)ids };
	uint32_t size = sizeof(info);

	bpf_obj_get_info_by_fd(program, &info, &size);
	for (size_t i = 0; i < ARRAY_SIZE(ids) && ids[i]; i++) {
		CLEANUP(close) int map = bpf_map_get_fd_by_id(ids[i]);
		struct bpf_map_info found = map_info(map);
		const char *match = strstr(found.name, suffix);

		if (match && !strcmp(match, suffix))
			return take_fd(map);
	}
	return -ENOENT;
}

int identity_open_program(uint32_t program_id, const char *pin_dir)
{
	CLEANUP(close) int program = program_id ? bpf_prog_get_fd_by_id(program_id) : -1;
	CLEANUP(close) int map = program_open_map(program, MAP_NAME);
	struct identity identity;

	if (!read_identity(map, &identity) ||
	    strncmp(identity.pin_dir, pin_dir, sizeof(identity.pin_dir)) != 0)
		return -ENOENT;
	return take_fd(program);
}

int identity_find_program(const char *pin_dir)
{
	CLEANUP(interfaces) struct interfaces all = { 0 };
	struct error ignored;

	interfaces_read(&all, &ignored);
	for_each_interface(interface, &all) {
		int program = identity_open_program(interface->xdp_program_id, pin_dir);

		if (program >= 0)
			return program;
	}
	return -ENOENT;
}
