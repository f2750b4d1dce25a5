// SPDX-License-Identifier: MIT
#include "dataplane/identity.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/memory.h"
#include "dataplane/host/network.h"
#include "dataplane/map.h"
#include "dataplane/object.h"
#include "dataplane/pins.h"

#define MAP_NAME "identity"
#define NO_DIGEST "cannot compute the SHA-256 of the XDP program"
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
 * Constants are in read-only maps that each load creates anew, so those are hashed by content.
 */
int identity_hash_code(const struct bpf_object *object, struct program_source *source,
		       struct error *err)
{
	CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *hash = EVP_MD_CTX_new();
	bool ok = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) &&
		  EVP_DigestUpdate(hash, object_start, object_end - object_start);
	struct bpf_map *map;

	bpf_object__for_each_map(map, object) {
		if (bpf_map__map_flags(map) & BPF_F_RDONLY_PROG && bpf_map__is_internal(map)) {
			size_t size = 0;
			const void *constants = bpf_map__initial_value(map, &size);

			ok = ok && constants && EVP_DigestUpdate(hash, constants, size);
		}
	}
	if (!ok || !EVP_DigestFinal_ex(hash, source->code_digest, NULL))
		return fail(err, EIO, NO_DIGEST);
	return 0;
}

static bool describe(const struct program_source *source, const char *pin_dir, int program,
		     struct identity *out)
{
	struct {
		uint8_t code_digest[SHA256_DIGEST_LENGTH];
		uint32_t map_ids[MAP_COUNT];
	} hashed;

	memcpy(hashed.code_digest, source->code_digest, sizeof(hashed.code_digest));
	for (size_t i = 0; i < MAP_COUNT; i++)
		hashed.map_ids[i] = map_info(bpf_map__fd(source->maps[i])).id;
	*out = (struct identity){ .program_id = program_id_of(program) };
	snprintf(out->pin_dir, sizeof(out->pin_dir), "%s", pin_dir);
	return EVP_Digest(&hashed, sizeof(hashed), out->digest, NULL, EVP_sha256(), NULL);
}

static bool read_identity(int map, struct identity *out)
{
	return map_info(map).value_size == sizeof(*out) &&
	       !bpf_map_lookup_elem(map, &only_slot, out);
}

int identity_adopt(const struct program_source *source, const char *pin_dir, int *program)
{
	CLEANUP(close) int pinned_program = bpf_obj_get(pin_of_program(pin_dir).s);
	CLEANUP(close) int pinned_map = bpf_obj_get(pin_of_map(pin_dir, MAP_NAME).s);
	struct identity wanted, pinned;

	if (!read_identity(pinned_map, &pinned) ||
	    !describe(source, pin_dir, pinned_program, &wanted) ||
	    memcmp(&pinned, &wanted, sizeof(wanted)) != 0)
		return -ENOENT;
	*program = take_fd(pinned_program);
	return take_fd(pinned_map);
}

int identity_bind(const struct program_source *source, const char *pin_dir, int program,
		  struct error *err)
{
	struct identity identity;

	if (!describe(source, pin_dir, program, &identity))
		return fail(err, EIO, NO_DIGEST);

	CLEANUP(close)
	int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, MAP_NAME, sizeof(only_slot), sizeof(identity),
				 1, NULL);

	if (map < 0 || bpf_map_update_elem(map, &only_slot, &identity, BPF_ANY) ||
	    bpf_prog_bind_map(program, map, NULL))
		return fail(err, errno, "cannot bind a map to the XDP program: %m");
	return take_fd(map);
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
