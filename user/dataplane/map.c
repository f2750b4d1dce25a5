// SPDX-License-Identifier: MIT
#include "dataplane/map.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#include "abi/prefix_table.h"

struct bpf_map_info map_info(int fd)
{
	struct bpf_map_info info = { 0 };
	uint32_t size = sizeof(info);

	bpf_obj_get_info_by_fd(fd, &info, &size);
	return info;
}

struct bpf_link_info link_info(int fd)
{
	struct bpf_link_info info = { 0 };
	uint32_t size = sizeof(info);

	if (fd >= 0)
		bpf_obj_get_info_by_fd(fd, &info, &size);
	return info;
}

void *map_memory(int fd, size_t value_size, size_t count)
{
	struct bpf_map_info info = map_info(fd);
	void *memory = MAP_FAILED;

	errno = EPROTO;
	if (info.value_size == value_size && info.max_entries == count)
		memory = mmap(NULL, value_size * count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return memory == MAP_FAILED ? NULL : memory;
}

void map_memory_release(void *memory, size_t size)
{
	if (memory)
		munmap(memory, size);
}

int map_create_prefix_lines(size_t line_count)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE | BPF_F_INNER_MAP);

	return bpf_map_create(BPF_MAP_TYPE_ARRAY, "prefix_lines", sizeof(uint32_t),
			      sizeof(struct hg_prefix_line), line_count, &options);
}
