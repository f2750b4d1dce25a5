// SPDX-License-Identifier: MIT
#include "control/bans/query.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "control/status/codec.h"

#define PAGE_ENTRIES 1000 /* a page ends with the slice of a map that takes it past this */

/* Collects one entry for each origin that is in force in the kernel's entries of @map. */
struct collector {
	const struct ban_tables *tables;
	enum ban_trust_map map;
	uint64_t now_ns;
	struct ban_trust_page page;
	/* For a search of what applies to packets. Then a suspended ban does not count. */
	bool only_applying, only_firm;
};

static bool map_holds(enum ban_trust_map map, enum ban_trust_kind kind)
{
	return (map == TABLE_TRUSTED || map == TABLE_TRUSTED_TRIE) == (kind == KIND_TRUST);
}

static struct ban_trust_entry *add_entry(struct collector *collector, const struct prefix *prefix,
					 enum origin origin, uint64_t expires_ns)
{
	struct ban_trust_entry *entry =
		array_append(collector->page.entries, collector->page.count);

	entry->prefix = *prefix;
	entry->origin = origin;
	entry->left_ns = expires_ns == FOREVER_NS ? FOREVER_NS : expires_ns - collector->now_ns;
	return entry;
}

/* A ban on one rule's traffic does nothing once that rule is gone, or bans otherwise. */
static void collect_automatic(struct collector *collector, const struct prefix *prefix,
			      const struct hg_ban_trust_entry *value)
{
	const struct hg_rule *rule = ban_trust_rule(collector->tables->dataplane, value);
	const bool blocks_rule = value->flags & HG_AUTO_BAN_BLOCKS_RULE;

	if (blocks_rule && !(rule && ban_fits_rule(collector->tables->dataplane, rule, prefix)))
		return;

	struct ban_trust_entry *entry =
		add_entry(collector, prefix, ORIGIN_AUTO, value->expires_ns);

	entry->blocks_rule = blocks_rule;
	snprintf(entry->rule, sizeof(entry->rule), "%s", rule ? rule->name : "");
}

static void collect(const struct prefix *prefix, const struct hg_ban_trust_entry *value,
		    void *argument)
{
	struct collector *collector = argument;

	if (value->expires_ns <= collector->now_ns ||
	    (collector->only_applying && (value->flags & HG_BAN_SUSPENDED)))
		return;
	if (collector->map == TABLE_AUTO_BANNED) {
		if (!collector->only_firm)
			collect_automatic(collector, prefix, value);
		return;
	}
	for (enum origin origin = 0; origin < HG_BAN_TRUST_ORIGINS; origin++) {
		const uint64_t expires_ns = value->origins.expires_ns[origin];
		const uint64_t firm_ns = hg_firm_until_ns(value, origin);

		if ((collector->only_firm ? firm_ns : expires_ns) <= collector->now_ns)
			continue;

		struct ban_trust_entry *entry = add_entry(collector, prefix, origin, expires_ns);

		entry->suspended = value->flags & HG_BAN_SUSPENDED;
		if (map_holds(collector->map, KIND_TRUST) && firm_ns < expires_ns)
			memcpy(entry->owner, GATEWAY_OWNER, sizeof(GATEWAY_OWNER));
	}
}

/* Returns the entry of @owner among those of @page from @first on. It is added if there is none. */
static struct ban_trust_entry *entry_of_owner(struct ban_trust_page *page, size_t first,
					      const char *owner)
{
	for (size_t i = first; i < page->count; i++)
		if (!strcmp(page->entries[i].owner, owner))
			return &page->entries[i];
	return array_append(page->entries, page->count);
}

/* Appends an entry for each owner of the kernel's @ban, the longest first. */
static int add_owners(struct ban_store *stored, const struct ban_trust_entry *ban,
		      struct ban_trust_page *out)
{
	struct error ignored; /* `headgate status` reports the store's errors */
	int rc = ban_store_read(stored, &ban->prefix, ban->origin, &ignored);
	const size_t first = out->count;

	if (rc)
		return rc;
	ban_store_align(stored, ban->left_ns);
	for_each_in(row, stored->rows, stored->row_count) {
		if (!row->left_ns)
			continue;

		struct ban_trust_entry *entry = entry_of_owner(out, first, row->owner);

		if (entry->left_ns >= row->left_ns)
			continue;
		*entry = *ban;
		entry->left_ns = row->left_ns;
		memcpy(entry->owner, row->owner, sizeof(entry->owner));
		memcpy(entry->reason, row->reason, sizeof(entry->reason));
	}
	return 0;
}

/* Replaces each ban on @page with one for each of its owners, and fills in the reasons. */
static void add_details(const struct ban_tables *tables, enum ban_trust_kind kind,
			struct ban_trust_page *page)
{
	if (kind != KIND_BAN || !page->count)
		return;

	CLEANUP(ban_store) struct ban_store stored = ban_tables_stored(tables);
	struct ban_trust_page detailed = { .next = page->next };
	struct error ignored;
	/* The savepoint makes SQLite lock the file once, and not for each read. */
	const bool began = !store_run(tables->store, "SAVEPOINT details", &ignored);
	bool readable = began;

	for_each_in(entry, page->entries, page->count) {
		if (entry->origin == ORIGIN_AUTO)
			snprintf(entry->reason, sizeof(entry->reason),
				 "over the limit of rule %s%s",
				 *entry->rule ? entry->rule : "(removed)",
				 entry->blocks_rule ? "; blocks only its traffic" : "");
		else
			readable = readable && !add_owners(&stored, entry, &detailed);
		if (entry->origin == ORIGIN_AUTO || !readable)
			*array_append(detailed.entries, detailed.count) = *entry;
	}
	if (began)
		store_run(tables->store, "RELEASE details", &ignored);
	free(page->entries);
	*page = detailed;
}

/* Collects the entry for the prefix of @length that covers @prefix, if there is one. */
static void collect_cover(struct collector *collector, const struct prefix *prefix,
			  unsigned int length)
{
	struct prefix cover = prefix_shorten(prefix, length);
	struct hg_ban_trust_entry value;

	if (ban_trust_map_get(collector->tables->dataplane, collector->map, &cover, &value))
		collect(&cover, &value, collector);
}

static bool find_longest(const struct ban_tables *tables, enum ban_trust_kind kind, bool only_firm,
			 const struct prefix *prefix, struct ban_trust_entry *out)
{
	struct collector found = { .tables = tables,
				   .now_ns = monotonic_ns(),
				   .only_applying = true,
				   .only_firm = only_firm };

	for (found.map = 0; found.map < BAN_TRUST_MAPS; found.map++)
		if (map_holds(found.map, kind) &&
		    tables->dataplane->globals->lookups & 1U << found.map)
			for (int length = prefix->length; length >= 0; length--)
				collect_cover(&found, prefix, length);
	if (!found.page.count)
		return false;
	for (size_t i = 1; i < found.page.count; i++)
		if (found.page.entries[i].left_ns > found.page.entries[0].left_ns)
			found.page.entries[0] = found.page.entries[i];
	found.page.count = 1;
	add_details(tables, kind, &found.page);
	*out = found.page.entries[0];
	free(found.page.entries);
	return true;
}

bool ban_query_find(const struct ban_tables *tables, enum ban_trust_kind kind,
		    const struct prefix *prefix, struct ban_trust_entry *out)
{
	const bool only_firm =
		kind == KIND_BAN && find_longest(tables, KIND_TRUST, false, prefix, out);

	return find_longest(tables, kind, only_firm, prefix, out);
}

bool ban_query_get(const struct ban_tables *tables, enum ban_trust_kind kind,
		   const struct prefix *prefix, enum origin origin, const char *owner,
		   struct ban_trust_entry *out)
{
	struct collector found = { .tables = tables, .now_ns = monotonic_ns() };
	bool exists = false;

	found.map = origin == ORIGIN_AUTO ?
			    TABLE_AUTO_BANNED :
			    ban_trust_map_for((enum hg_ban_trust_table)kind, prefix);
	collect_cover(&found, prefix, prefix->length);
	add_details(tables, kind, &found.page);
	for (size_t i = 0; !exists && i < found.page.count; i++) {
		*out = found.page.entries[i];
		exists = out->origin == origin &&
			 (kind == KIND_TRUST || !strcmp(out->owner, owner ?: ""));
	}
	free(found.page.entries);
	return exists;
}

static int compare_entries(const void *first, const void *second)
{
	const struct ban_trust_entry *a = first, *b = second;

	return prefix_compare(&a->prefix, &b->prefix) ?: (int)a->origin - (int)b->origin;
}

/* A cursor has the map's number in its high 32 bits, and that map's own cursor in the low. */
int ban_query_list(const struct ban_tables *tables, enum ban_trust_kind kind, uint64_t cursor,
		   struct ban_trust_page *out, struct error *err)
{
	struct collector found = { .tables = tables,
				   .map = cursor >> 32,
				   .now_ns = monotonic_ns() };
	uint32_t map_cursor = cursor;
	int rc = 0;

	while (!rc && found.map < BAN_TRUST_MAPS && found.page.count < PAGE_ENTRIES) {
		if (map_holds(found.map, kind))
			rc = sweeper_visit(tables->sweeper, found.map, &map_cursor, collect, &found,
					   err);
		else
			map_cursor = 0;
		found.map += !map_cursor;
	}
	if (rc) {
		free(found.page.entries);
		return rc;
	}
	if (found.page.count)
		qsort(found.page.entries, found.page.count, sizeof(struct ban_trust_entry),
		      compare_entries);
	add_details(tables, kind, &found.page);
	found.page.next = found.map < BAN_TRUST_MAPS ? (uint64_t)found.map << 32 | map_cursor : 0;
	*out = found.page;
	return 0;
}

uint64_t ban_query_prefixes_cursor(void)
{
	return (uint64_t)TABLE_BANNED_TRIE << 32;
}

/* Returns the members that follow "seconds_left", as text. */
static char *remarks_of(enum ban_trust_kind kind, const struct ban_trust_entry *entry)
{
	CLEANUP(json_decref) json_t *object = json_object();

	if (kind == KIND_BAN)
		json_object_set_new(object, "reason", json_text(entry->reason));
	if (*entry->owner)
		json_object_set_new(object, "owner", json_text(entry->owner));
	if (*entry->rule)
		json_object_set_new(object, "rule", json_string(entry->rule));
	if (entry->blocks_rule)
		json_object_set_new(object, "blocks", json_string("rule"));
	if (entry->suspended)
		json_object_set_new(object, "suspended", json_true());
	return json_dumps(object, JSON_EMBED) ?: xstrdup("");
}

static bool same_remarks(const struct ban_trust_entry *a, const struct ban_trust_entry *b)
{
	return !strcmp(a->reason, b->reason) && !strcmp(a->owner, b->owner) &&
	       !strcmp(a->rule, b->rule) && a->blocks_rule == b->blocks_rule &&
	       a->suspended == b->suspended;
}

/* A tree for each of a million entries would take as long as finding them. Neighbours are alike. */
void ban_query_write(const struct ban_trust_page *page, enum ban_trust_kind kind, const char *owner,
		     struct evbuffer *out)
{
	const struct ban_trust_entry *previous = NULL;
	CLEANUP(free) char *remarks = NULL;

	evbuffer_add_printf(out, "{\"%s\": [", kind == KIND_BAN ? "bans" : "trusted");
	for_each_in(entry, page->entries, page->count) {
		const struct optional_integer left = seconds_until(entry->left_ns, 0);

		if (owner && strcmp(entry->owner, owner) != 0)
			continue;
		if (!previous || !same_remarks(previous, entry)) {
			free(remarks);
			remarks = remarks_of(kind, entry);
		}
		evbuffer_add_printf(
			out, "%s{\"prefix\": \"%s\", \"origin\": \"%s\", \"seconds_left\": %s%s%s}",
			previous ? ", " : "", prefix_text(&entry->prefix).s,
			origin_names[entry->origin],
			left.is_set ? text_format("%" PRId64, left.value).s : "null",
			*remarks ? ", " : "", remarks);
		previous = entry;
	}
	evbuffer_add_printf(out, "], \"next\": %s}",
			    page->next ? text_format("\"%" PRIu64 "\"", page->next).s : "null");
}
