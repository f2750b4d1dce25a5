// SPDX-License-Identifier: MIT
/* Collects the networks of some countries or autonomous systems from a MaxMind DB. */
#include <errno.h>
#include <maxminddb.h>
#include <string.h>
#include <sys/mman.h>

#include "base/headroom.h"
#include "config/lists/list_file.h"

#define IPV4_DEPTH 96 /* an IPv6 database keeps IPv4 in ::/96 */
#define VISITS_PER_NODE 8
#define CACHE_SLOTS 4093

/* Where MaxMind and DB-IP keep a value, and then where IPinfo and others do. */
static const char *const country_paths[][3] = {
	{ "country", "iso_code" }, { "country_code" }, { "country" }, { NULL }
};
static const char *const asn_paths[][3] = { { "autonomous_system_number" }, { "asn" }, { NULL } };

struct walk {
	struct list_reading *reading;
	struct error *err;
	MMDB_s database;
	const struct words *wanted;
	const char *const (*paths)[3];
	bool *found; /* for each of @wanted */
	unsigned int bits;
	uint64_t ipv4_node;   /* or 0 */
	uint64_t visits_left; /* A damaged tree may have loops. */
	/* Many networks share a record, and decoding it is the slow part. */
	struct {
		uint64_t record;
		size_t position;
	} cache[CACHE_SLOTS];
};

static int fail_damaged(const struct walk *walk, int status)
{
	return fail(walk->err, EINVAL, "%s: cannot read it as a MaxMind DB (%s); fetch it again",
		    walk->reading->options->name, MMDB_strerror(status));
}

/* Gives the place of the record's value among the wanted ones, from 1; or 0. */
static int find_wanted(const struct walk *walk, MMDB_entry_s *record, size_t *position)
{
	struct text text = { "" };

	for (size_t i = 0; !text.s[0] && walk->paths[i][0]; i++) {
		MMDB_entry_data_s value;
		int status = MMDB_aget_value(record, &value, walk->paths[i]);

		if (status && status != MMDB_LOOKUP_PATH_DOES_NOT_MATCH_DATA_ERROR)
			return fail_damaged(walk, status);
		if (status || !value.has_data)
			continue;
		if (value.type == MMDB_DATA_TYPE_UTF8_STRING)
			text = text_format("%.*s", (int)value.data_size, value.utf8_string);
		else if (value.type == MMDB_DATA_TYPE_UINT32)
			text = text_format("%u", value.uint32);
		else if (value.type == MMDB_DATA_TYPE_UINT16)
			text = text_format("%u", value.uint16);
	}

	const bool has_as = walk->paths == asn_paths && !strncmp(text.s, "AS", strlen("AS"));

	*position = words_find(walk->wanted, text.s + (has_as ? strlen("AS") : 0));
	return 0;
}

static int take_network(struct walk *walk, uint64_t record, MMDB_entry_s *entry,
			struct prefix network)
{
	__typeof__(walk->cache[0]) *slot = &walk->cache[record % CACHE_SLOTS];

	if (TAKE(slot->record, record) != record && find_wanted(walk, entry, &slot->position))
		return -EINVAL;
	if (!slot->position)
		return 0;
	if (network.family == HG_IPV6 && network.length >= IPV4_DEPTH && !(network.address >> 32))
		network = (struct prefix){ network.address, HG_IPV4, network.length - IPV4_DEPTH };
	walk->found[slot->position - 1] = true;
	return reading_add(walk->reading, prefix_range(&network), slot->position, walk->err);
}

/* The length of an address bounds the depth. */
// NOLINTNEXTLINE(misc-no-recursion)
static int take_node(struct walk *walk, uint64_t number, struct prefix network)
{
	MMDB_search_node_s node;

	/* The mapped, 6to4 and Teredo ranges are only aliases of the IPv4 tree. */
	if (network.length == IPV4_DEPTH && !network.address)
		walk->ipv4_node = number;
	else if (walk->ipv4_node && number == walk->ipv4_node && network.address >> 32)
		return 0;
	if (network.length == walk->bits || !walk->visits_left--)
		return fail_damaged(walk, MMDB_CORRUPT_SEARCH_TREE_ERROR);

	int status = MMDB_read_node(&walk->database, number, &node), rc = 0;

	if (status)
		return fail_damaged(walk, status);
	network.length++;
	for (unsigned int right = 0; !rc && right <= 1; right++) {
		const uint8_t type = right ? node.right_record_type : node.left_record_type;
		const uint64_t record = right ? node.right_record : node.left_record;
		MMDB_entry_s *entry = right ? &node.right_record_entry : &node.left_record_entry;

		network.address |= (address_t)right << (walk->bits - network.length);
		if (type == MMDB_RECORD_TYPE_SEARCH_NODE)
			rc = take_node(walk, record, network);
		else if (type == MMDB_RECORD_TYPE_DATA)
			rc = take_network(walk, record, entry, network);
		else if (type != MMDB_RECORD_TYPE_EMPTY)
			rc = fail_damaged(walk, MMDB_CORRUPT_SEARCH_TREE_ERROR);
	}
	return rc;
}

/* libmaxminddb opens only paths, and the bytes may be from a snapshot or from gzip. */
static int open_database(struct walk *walk)
{
	const struct list_reading *reading = walk->reading;
	CLEANUP(close) int fd = memfd_create("list", MFD_CLOEXEC);

	if (headroom_check(reading->size, walk->err))
		return -ENOMEM;
	if (fd < 0 || write(fd, reading->data, reading->size) != (ssize_t)reading->size)
		return fail(walk->err, ENOMEM, "%s: cannot copy it in memory: %m",
			    reading->options->name);

	int status =
		MMDB_open(text_format("/proc/self/fd/%d", fd).s, MMDB_MODE_MMAP, &walk->database);

	return status ? fail_damaged(walk, status) : 0;
}

/* A small network may drop out of one edition, so only finding nothing at all is an error. */
static int check_found(const struct walk *walk)
{
	struct list_reading *reading = walk->reading;
	const char *key = walk->paths == asn_paths ? "asn" : "country";
	struct error missing = { "" };

	for (size_t i = 0; i < walk->wanted->count; i++)
		if (!walk->found[i])
			error_set(&missing, "%s%s%s", missing.text, missing.text[0] ? ", " : "",
				  walk->wanted->items[i]);
	if (!missing.text[0])
		return 0;
	error_set(
		&reading->warning,
		"%s: this %s database has no network for %s %s; check the value, and the kind of database",
		reading->options->name, walk->database.metadata.database_type, key, missing.text);
	return reading->entry_count ? 0 : fail(walk->err, EINVAL, "%s", reading->warning.text);
}

int mmdb_read(struct list_reading *reading, struct error *err)
{
	const struct list_options *options = reading->options;
	const struct words *wanted = options->asns.count ? &options->asns : &options->countries;
	CLEANUP(free) bool *found = xcalloc(wanted->count + 1, sizeof(*found));
	CLEANUP(free) struct walk *walk = xcalloc(1, sizeof(*walk));

	walk->reading = reading;
	walk->err = err;
	walk->wanted = wanted;
	walk->paths = options->asns.count ? asn_paths : country_paths;
	walk->found = found;

	int rc = open_database(walk);

	if (rc)
		return rc;

	const bool has_ipv6 = walk->database.metadata.ip_version == 6;

	walk->bits = has_ipv6 ? 128 : 32;
	walk->visits_left = (uint64_t)walk->database.metadata.node_count * VISITS_PER_NODE;
	rc = take_node(walk, 0, (struct prefix){ .family = has_ipv6 ? HG_IPV6 : HG_IPV4 });
	rc = rc ?: check_found(walk);
	MMDB_close(&walk->database);
	return rc;
}
