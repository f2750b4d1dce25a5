// SPDX-License-Identifier: MIT
#include "dataplane/optional.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/param.h>

#include "base/log.h"
#include "dataplane/connections.h"
#include "dataplane/counters.h"
#include "dataplane/pins.h"

static const uint32_t only_slot;

static bool keeps_logs(const struct rule *rule)
{
	return rule->algorithm == ALGORITHM_SLIDING_LOG;
}

static bool spares_returning(const struct rule *rule)
{
	return rule->spare & SPARE_RETURNING;
}

static bool escalates_bans(const struct rule *rule)
{
	return rule->ban_up_to_ns;
}

/* A SYN that gets no cookie passes when it comes again. */
static bool looks_for_repeats(const struct rule *rule)
{
	return (rule->spare & SPARE_SEEN) || rule_sends_cookies(rule);
}

static uint32_t count_one(uint32_t sources)
{
	return 1;
}

static uint32_t count_notes(uint32_t sources)
{
	return HG_NOTE_WORDS;
}

static uint32_t count_seen_lines(uint32_t sources)
{
	return hg_first_packet_lines(sources) + hg_came_back_lines(sources);
}

#define LRU(key_type, value_type) BPF_MAP_TYPE_LRU_HASH, 0, sizeof(key_type), sizeof(value_type)
#define FLAT(flags, value_type) BPF_MAP_TYPE_ARRAY, flags, sizeof(uint32_t), sizeof(value_type)
#define LINES(line_type) FLAT(BPF_F_MMAPABLE, line_type)

static const struct table {
	const char *name, *contents;
	enum dataplane_map holder;
	enum bpf_map_type type;
	uint32_t flags, key_bytes, value_bytes;
	bool (*is_needed_by)(const struct rule *rule); /* or NULL */
	uint32_t sources_per_key; /* gives its capacity; 0 if it has none that users need know */
	uint32_t (*array_size)(uint32_t sources); /* NULL for an LRU table */
	bool serves_protect;
} tables[HG_OPTIONAL_TABLES] = {
	[HG_OPTIONAL_LOGS] = { "logs", "sliding logs", MAP_LOG_TABLE,
			       LRU(struct hg_source_key, struct hg_log), keeps_logs,
			       .sources_per_key = HG_SOURCES_PER_LOG },
	[HG_OPTIONAL_RETURNING] = { "returning", "returning sources", MAP_RETURNING_TABLE,
				    LINES(struct hg_timed_set), spares_returning, 1,
				    hg_returning_sets, true },
	[HG_OPTIONAL_CONNECTIONS] = { "connections", "connections", MAP_CONNECTION_TABLE,
				      LINES(struct hg_timed_set), rule_follows_connections, 1,
				      hg_connection_lines, true },
	[HG_OPTIONAL_OFFENCES] = { "offences", "earlier bans", MAP_OFFENCE_TABLE,
				   LRU(struct hg_source_key, struct hg_offence), escalates_bans,
				   .sources_per_key = HG_SOURCES_PER_OFFENCE },
	[HG_OPTIONAL_NOTES] = { "notes", "handshakes and requests", MAP_NOTE_TABLE,
				FLAT(BPF_F_MMAPABLE, uint64_t), rule_follows_connections, 0,
				count_notes, true },
	[HG_OPTIONAL_SEEN] = { "seen", "seen sources", MAP_SEEN_TABLE, LINES(union hg_seen_line),
			       looks_for_repeats, 1, count_seen_lines, true },
	[HG_OPTIONAL_PROTECT] = { "protect", "services", MAP_PROTECT_TABLE,
				  FLAT(BPF_F_MMAPABLE, struct hg_protect), NULL, 0, count_one,
				  true },
};

static uint32_t capacity_of(const struct table *table, uint32_t sources)
{
	return table->sources_per_key ? sources / table->sources_per_key : 0;
}

/* Returns the table's size under @config, or 0 if no rule needs it. */
static uint32_t entries_of(const struct table *table, const struct config *config)
{
	if (!(table->serves_protect && config->protect.mode) &&
	    !(table->is_needed_by && config_any_rule(config, table->is_needed_by)))
		return 0;
	return table->array_size ? table->array_size(config->sources) :
				   capacity_of(table, config->sources);
}

static uint64_t bytes_of(const struct table *table, uint32_t entries)
{
	if (table->array_size)
		return (uint64_t)entries * table->value_bytes;
	return entries ? dataplane_lru_bytes(entries, table->key_bytes, table->value_bytes) : 0;
}

static uint32_t sources_of(const struct dataplane *dataplane)
{
	return map_info(dataplane->maps[MAP_BUCKETS4]).max_entries;
}

static void publish_capacity(const struct dataplane *dataplane, size_t which)
{
	dataplane->globals->optional_capacities[which] =
		dataplane->optional_tables[which] < 0 ?
			0 :
			capacity_of(&tables[which], sources_of(dataplane));
}

static int create(const struct table *table, uint32_t entries)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = table->flags);

	return bpf_map_create(table->type, table->name, table->key_bytes, table->value_bytes,
			      entries, &options);
}

int optional_tables_size(struct dataplane *dataplane, struct bpf_map *const holders[MAP_COUNT],
			 uint32_t sources)
{
	for (size_t i = 0; i < HG_OPTIONAL_TABLES; i++) {
		const struct table *table = &tables[i];
		struct bpf_map *holder = holders[table->holder];

		if (!table->array_size || !table->sources_per_key ||
		    dataplane->adopted[table->holder])
			continue;

		const int fd = create(table, table->array_size(sources));

		if (fd < 0)
			return fd;
		dataplane->next_optional_tables[i] = fd;
		bpf_map__set_inner_map_fd(holder, fd);
	}
	return 0;
}

/*
 * Makes a new table of a released one, if there is one of that @version. The new program does
 * not run yet, so its first packet finds all that the old one knew.
 */
static void convert(struct dataplane *dataplane, size_t which, unsigned int version,
		    void (*fill)(int table, int old_table, const struct hg_seed *seed))
{
	const struct table *table = &tables[which];
	CLEANUP(close)
	int old = bpf_obj_get(pin_of_version(dataplane->pin_dir, version, table->name).s);
	CLEANUP(close)
	int fd = old < 0 ? -1 : create(table, table->array_size(sources_of(dataplane)));

	if (fd < 0 || bpf_map_update_elem(dataplane->maps[table->holder], &only_slot, &fd, BPF_ANY))
		return;
	fill(fd, old, &dataplane->globals->seed);
	dataplane->optional_tables[which] = take_fd(fd);
}

/* A pin is stale unless the holder contains that same table. The table is then created anew. */
void optional_tables_adopt(struct dataplane *dataplane)
{
	for (size_t i = 0; i < HG_OPTIONAL_TABLES; i++) {
		CLEANUP(close)
		int fd = bpf_obj_get(pin_of_map(dataplane->pin_dir, tables[i].name).s);
		uint32_t held_id = 0;

		if (dataplane->adopted[tables[i].holder] &&
		    !bpf_map_lookup_elem(dataplane->maps[tables[i].holder], &only_slot, &held_id) &&
		    held_id == map_info(fd).id)
			dataplane->optional_tables[i] = take_fd(fd);
	}
	if (dataplane->adopted[MAP_GLOBALS] && !dataplane->adopted[MAP_CONNECTION_TABLE])
		convert(dataplane, HG_OPTIONAL_CONNECTIONS, 2, connections_convert_v2);
	if (dataplane->adopted[MAP_GLOBALS] && !dataplane->adopted[MAP_NOTE_TABLE])
		convert(dataplane, HG_OPTIONAL_NOTES, 2, notes_convert_v2);
	if (!dataplane->adopted[MAP_RETURNING_TABLE])
		convert(dataplane, HG_OPTIONAL_RETURNING, 1, returning_convert_v1);
}

static int update_pin(const struct dataplane *dataplane, size_t which, struct error *err)
{
	struct pin_path path = pin_of_map(dataplane->pin_dir, tables[which].name);

	if (dataplane->optional_tables[which] >= 0)
		return pin_replace(dataplane->optional_tables[which], path.s, err);
	unlink(path.s);
	return 0;
}

int optional_tables_pin(const struct dataplane *dataplane, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < HG_OPTIONAL_TABLES; i++) {
		publish_capacity(dataplane, i);
		rc = update_pin(dataplane, i, err);
	}
	return rc;
}

static int prepare(struct dataplane *dataplane, size_t which, uint32_t entries, struct error *err)
{
	const struct table *table = &tables[which];
	int *next = &dataplane->next_optional_tables[which];

	if (!entries || entries == map_info(dataplane->optional_tables[which]).max_entries)
		return 0;
	*next = create(table, entries);
	if (*next < 0)
		return fail(err, errno, "cannot create the table of %s (%s): %m; lower `sources`",
			    table->contents, text_bytes(bytes_of(table, entries)).s);
	return 0;
}

void optional_tables_discard(struct dataplane *dataplane)
{
	for (size_t i = 0; i < HG_OPTIONAL_TABLES; i++) {
		cleanup_close(&dataplane->next_optional_tables[i]);
		dataplane->next_optional_tables[i] = -1;
	}
}

int optional_tables_prepare(struct dataplane *dataplane, const struct config *config,
			    struct error *err)
{
	int rc = 0;

	optional_tables_discard(dataplane);
	for (size_t i = 0; !rc && i < HG_OPTIONAL_TABLES; i++)
		rc = prepare(dataplane, i, entries_of(&tables[i], config), err);
	return rc;
}

static int install(struct dataplane *dataplane, size_t which, struct error *err)
{
	CLEANUP(close) int fd = take_fd(dataplane->next_optional_tables[which]);
	const struct table *table = &tables[which];
	struct hg_counters counters;

	if (fd < 0)
		return 0;
	counters_read(dataplane, &counters);
	if (bpf_map_update_elem(dataplane->maps[table->holder], &only_slot, &fd, BPF_ANY))
		return fail(err, errno, "cannot install the table of %s: %m", table->contents);
	dataplane_user_counters(dataplane)->earlier_inserts[which] =
		counters.tables.optional_inserts[which];
	cleanup_close(&dataplane->optional_tables[which]);
	dataplane->optional_tables[which] = take_fd(fd);
	publish_capacity(dataplane, which);
	return dataplane->pinned ? update_pin(dataplane, which, err) : 0;
}

void optional_tables_commit(struct dataplane *dataplane)
{
	struct error err;

	for (size_t i = 0; i < HG_OPTIONAL_TABLES; i++)
		if (install(dataplane, i, &err))
			log_warning("%s", err.text);
}

void optional_tables_trim(struct dataplane *dataplane, const struct config *config)
{
	for (size_t i = 0; i < HG_OPTIONAL_TABLES; i++) {
		if (entries_of(&tables[i], config))
			continue;
		dataplane->globals->optional_capacities[i] = 0;
		if (dataplane->optional_tables[i] < 0)
			continue;
		bpf_map_delete_elem(dataplane->maps[tables[i].holder], &only_slot);
		close(take_fd(dataplane->optional_tables[i]));
		unlink(pin_of_map(dataplane->pin_dir, tables[i].name).s);
	}
}

/* The use is taken as the number of inserts, up to the capacity. Few entries are ever removed. */
struct optional_use optional_table_use(const struct dataplane *dataplane,
				       const struct hg_counters *counters,
				       enum hg_optional_table which)
{
	uint64_t capacity = dataplane->globals->optional_capacities[which];
	uint64_t inserts = counters->tables.optional_inserts[which];
	uint64_t earlier_inserts = counters->earlier_inserts[which];

	return (struct optional_use){
		.name = tables[which].name,
		.used = MIN(inserts - earlier_inserts, capacity),
		.capacity = capacity,
		.inserts = inserts,
	};
}

uint64_t optional_tables_bytes(const struct config *config)
{
	uint64_t bytes = 0;

	for (const struct table *table = tables; table < tables + HG_OPTIONAL_TABLES; table++)
		bytes += bytes_of(table, entries_of(table, config));
	return bytes;
}
