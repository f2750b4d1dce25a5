// SPDX-License-Identifier: MIT
#include "dataplane/maps/undo_log.h"

#include <bpf/bpf.h>
#include <sys/mman.h>

#include "abi/sources/ban_trust.h"
#include "base/log.h"
#include "base/memory.h"
#include "dataplane/dataplane.h"

_Static_assert(sizeof(struct undo_entry) == 32 && sizeof(struct undo_record) == 8, "pinned layout");

static size_t bytes_for(size_t count)
{
	return sizeof(struct undo_record) + count * sizeof(struct undo_entry);
}

static bool map_record(struct undo_log *log, int fd, size_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory != MAP_FAILED)
		*log = (struct undo_log){ .record = memory, .mapped_bytes = bytes };
	return memory != MAP_FAILED;
}

static void create_pinned(struct undo_log *log, const char *pin, size_t count)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
	CLEANUP(close)
	int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "undo_log", sizeof(uint32_t), bytes_for(count),
				1, &options);

	if (fd >= 0 && map_record(log, fd, bytes_for(count)) && !bpf_obj_pin(fd, pin))
		log->pin = xstrdup(pin);
	else
		log_warning("cannot pin %s: %m; a crash could leave this change half made", pin);
}

void undo_log_create(struct undo_log *log, const char *pin, size_t count)
{
	*log = (struct undo_log){ 0 };
	if (pin)
		create_pinned(log, pin, count);
	if (!log->record)
		log->record = xcalloc(1, bytes_for(count));
	log->record->count = count;
}

bool undo_log_open(struct undo_log *log, const char *pin)
{
	CLEANUP(close) int fd = bpf_obj_get(pin);

	*log = (struct undo_log){ 0 };
	if (fd < 0)
		return false;
	if (!map_record(log, fd, map_info(fd).value_size) ||
	    bytes_for(log->record->count) > log->mapped_bytes) {
		log_warning("cannot read %s, so an interrupted change may stay half made", pin);
		undo_log_close(log);
		unlink(pin);
		return false;
	}
	log->pin = xstrdup(pin);
	return true;
}

void undo_log_remove(struct undo_log *log)
{
	if (log->pin)
		unlink(log->pin);
	undo_log_close(log);
}

void undo_log_close(struct undo_log *log)
{
	if (log->mapped_bytes)
		munmap(log->record, log->mapped_bytes);
	else
		free(log->record);
	free(log->pin);
	*log = (struct undo_log){ 0 };
}

void undo_entry_set(struct undo_entry *entry, const struct prefix *prefix, uint64_t expires_ns,
		    uint64_t firm_ns)
{
	prefix_to_bytes(prefix, entry->address);
	entry->family = prefix->family;
	entry->length = prefix->length;
	entry->expires_ns = expires_ns;
	entry->firm_until_s = hg_firm_seconds(firm_ns);
	/* The state comes last, because the process may be killed between any two stores. */
	__atomic_store_n(&entry->state, UNDO_WRITTEN, __ATOMIC_RELEASE);
}

struct prefix undo_entry_prefix(const struct undo_entry *entry)
{
	return prefix_from_bytes(entry->family, entry->address, entry->length);
}
