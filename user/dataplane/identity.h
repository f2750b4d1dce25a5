/* SPDX-License-Identifier: MIT */
/*
 * The identity map is bound to the XDP program, and holds a digest of the program and the path of
 * its pin folder. A restart reads it to learn that the running program needs no swap. The CLI reads
 * it to find a program whose pins are out of sight, as after `umount -l`.
 */
#pragma once

#include <openssl/sha.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "dataplane/parts.h"

struct bpf_map;
struct bpf_object;

/* What tells one load of the program from another. */
struct program_source {
	uint8_t code_digest[SHA256_DIGEST_LENGTH];
	struct bpf_map *const *maps; /* MAP_COUNT of them */
};

/* Sets the code's digest. Call it before @object is loaded, since libbpf may then free constants.
 */
int identity_hash_code(const struct bpf_object *object, struct program_source *source,
		       struct error *err);

/*
 * Opens the pinned program as *@program, if it was loaded from the same @source. Returns the
 * descriptor of its identity map, or -ENOENT.
 */
int identity_adopt(const struct program_source *source, const char *pin_dir, int *program);

/* @program was just loaded from @source. Returns its new identity map, or a negative errno. */
int identity_bind(const struct program_source *source, const char *pin_dir, int program,
		  struct error *err);

int identity_pin(int identity, const char *pin_dir, struct error *err);

/*
 * The next three look objects up by id, which needs CAP_SYS_ADMIN. Each returns a descriptor, or
 * -ENOENT.
 */

/* Opens the program with this id, if it was loaded for @pin_dir. */
int identity_open_program(uint32_t program_id, const char *pin_dir);

/* Opens the program that was loaded for @pin_dir, if it runs on any interface. */
int identity_find_program(const char *pin_dir);

/* Opens the program's map whose name ends in @suffix. */
int program_open_map(int program, const char *suffix);

/* Returns the kernel's id of @program, or 0 if the descriptor is not open. */
uint32_t program_id_of(int program);
