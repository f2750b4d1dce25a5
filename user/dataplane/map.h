/* SPDX-License-Identifier: MIT */
/* Small operations on the descriptor of any BPF map or link. */
#pragma once

#include <linux/bpf.h>
#include <stddef.h>

/* These return all zeros if @fd is not open. A detached link has the interface index 0. */
struct bpf_map_info map_info(int fd);
struct bpf_link_info link_info(int fd);

/*
 * Maps an array of @count values into memory. Returns NULL with errno set on failure, which is
 * EPROTO if the array has another shape or @fd is not open.
 */
void *map_memory(int fd, size_t value_size, size_t count);

/* Unmaps @size bytes, unless @memory is NULL. */
void map_memory_release(void *memory, size_t size);

/* Creates an array for the lines of a prefix table, and returns its descriptor. */
int map_create_prefix_lines(size_t line_count);
