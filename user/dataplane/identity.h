/* SPDX-License-Identifier: MIT */
/*
 * The identity map is bound to the XDP program, and holds a digest of the program and the path of
 * its pin folder. A restart reads it to learn that the running program needs no swap. The CLI reads
 * it to find a program whose pins are out of sight, as after `umount -l`.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct bpf_object;

/*
 * *@program was just loaded from @object. If the pinned program has the same code, constants and
 * maps, this closes *@program and replaces it with the pinned one. Returns the descriptor of the
 * identity map, or a negative errno.
 */
int identity_establish(const struct bpf_object *object, const int *maps, size_t map_count,
		       const char *pin_dir, int *program, struct error *err);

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
