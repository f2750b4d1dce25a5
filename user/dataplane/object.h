/* SPDX-License-Identifier: MIT */
#pragma once

#include <bpf/libbpf.h>

#include "base/memory.h"

/* The bytes of the embedded objects. */
extern const char object_start[], object_end[];

/*
 * Opens the BPF object that is embedded in this program, or the one for a @member of libxdp's
 * dispatcher. Returns NULL, with errno set, on failure.
 */
struct bpf_object *object_open(bool member);
DEFINE_CLEANUP(struct bpf_object *, bpf_object__close)
