/* SPDX-License-Identifier: MIT */
/*
 * Stands in for the kernel under user/control/bans, through the linker's --wrap. The tables are in
 * shared memory and the undo logs are files, so both outlast a child process as pins outlast a
 * daemon.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "dataplane/maps/ban_trust.h"
#include "dataplane/maps/undo_log.h"
#include "dataplane/host/network.h"

#define FAKE_SLOTS 4096
#define FAKE_ROUTER "198.51.100.1"
#define CRASH_STATUS 42

static struct fake_kernel {
	struct fake_slot {
		struct prefix prefix;
		bool taken, present; /* a slot keeps its prefix after a delete */
		struct hg_ban_trust_entry entry;
	} tables[BAN_TRUST_MAPS][FAKE_SLOTS];
	struct hg_globals globals;
	/* Each counts the writes down, and strikes at the one that takes it to 0. */
	int fail_in, crash_in;
} * kernel;

static struct fake_slot *fake_slot(enum ban_trust_map map, const struct prefix *prefix)
{
	struct fake_slot *table = kernel->tables[map];
	uint8_t bytes[16];
	size_t i = 0;

	prefix_to_bytes(prefix, bytes);
	for (size_t k = 0; k < 4; k++)
		i = (i << 8 | bytes[k]) % FAKE_SLOTS;
	while (table[i].taken && !prefix_equal(&table[i].prefix, prefix))
		i = (i + 1) % FAKE_SLOTS;
	return &table[i];
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
typeof(ban_trust_map_get) __wrap_ban_trust_map_get;
typeof(ban_trust_map_set) __wrap_ban_trust_map_set;
typeof(ban_trust_map_reap) __wrap_ban_trust_map_reap;
typeof(ban_trust_map_visit) __wrap_ban_trust_map_visit;
typeof(dataplane_ban_trust_table) __wrap_dataplane_ban_trust_table;
typeof(undo_log_create) __wrap_undo_log_create, __real_undo_log_create;
typeof(undo_log_open) __wrap_undo_log_open;
typeof(neighbourhood_read) __wrap_neighbourhood_read;

bool __wrap_ban_trust_map_get(const struct dataplane *dataplane, enum ban_trust_map map,
			      const struct prefix *prefix, struct hg_ban_trust_entry *out)
{
	const struct fake_slot *slot = fake_slot(map, prefix);

	if (slot->present)
		*out = slot->entry;
	return slot->present;
}

int __wrap_ban_trust_map_set(struct dataplane *dataplane, enum ban_trust_map map,
			     const struct prefix *prefix, const struct hg_ban_trust_entry *entry)
{
	struct fake_slot *slot = fake_slot(map, prefix);

	if (!--kernel->fail_in)
		return -ENOMEM;
	*slot = (struct fake_slot){ .prefix = *prefix, .taken = true, .present = entry };
	if (entry)
		slot->entry = *entry;
	if (!--kernel->crash_in)
		_exit(CRASH_STATUS);
	return 0;
}

bool __wrap_ban_trust_map_reap(struct dataplane *dataplane, enum ban_trust_map map,
			       const struct prefix *prefix, const struct hg_ban_trust_entry *seen,
			       uint64_t now_ns)
{
	return TAKE(fake_slot(map, prefix)->present, false);
}

int __wrap_ban_trust_map_visit(const struct dataplane *dataplane, enum ban_trust_map map,
			       uint32_t *cursor, ban_trust_visitor *visit, void *argument,
			       struct error *err)
{
	for (size_t i = 0; i < FAKE_SLOTS; i++)
		if (kernel->tables[map][i].present)
			visit(&kernel->tables[map][i].prefix, &kernel->tables[map][i].entry,
			      argument);
	*cursor = 0;
	return 0;
}

int __wrap_dataplane_ban_trust_table(struct dataplane *dataplane, enum hg_ban_trust_table table,
				     struct error *err)
{
	return 0;
}

/* The file has the pin's last name, in the working directory. */
static bool fake_map_log(struct undo_log *log, const char *pin, size_t create_bytes)
{
	const char *path = strrchr(pin, '/') + 1;
	CLEANUP(close) int fd = open(path, O_RDWR | (create_bytes ? O_CREAT | O_EXCL : 0), 0600);

	*log = (struct undo_log){ 0 };
	if (fd < 0 || (create_bytes && ftruncate(fd, (off_t)create_bytes)))
		return false;
	log->mapped_bytes = lseek(fd, 0, SEEK_END);
	log->record = mmap(NULL, log->mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	log->pin = xstrdup(path);
	return true;
}

void __wrap_undo_log_create(struct undo_log *log, const char *pin, size_t count)
{
	if (!pin)
		return __real_undo_log_create(log, NULL, count);
	if (!fake_map_log(log, pin, sizeof(struct undo_record) + count * sizeof(struct undo_entry)))
		abort(); /* an earlier log was never removed */
	log->record->count = count;
}

bool __wrap_undo_log_open(struct undo_log *log, const char *pin)
{
	return fake_map_log(log, pin, 0);
}

int __wrap_neighbourhood_read(const char names[][IF_NAMESIZE], size_t name_count,
			      struct neighbourhood *out, struct error *err)
{
	struct neighbourhood_entry *router = array_append(out->entries, out->count);

	router->kind = OWN_ROUTER;
	return prefix_parse(FAKE_ROUTER, &router->prefix, err);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
