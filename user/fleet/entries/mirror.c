// SPDX-License-Identifier: MIT
/* Combines the file with a database in memory, and recovers from a failed or damaged file. */
#include "fleet/entries/mirror.h"

#include <sys/param.h>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "fleet/entries/mirror_db.h"

#define RECOVERY_BATCH 500
#define PRUNE_BATCH 2000

struct mirror {
	struct mirror_db file;
	struct mirror_db memory; /* what the file could not take */
	bool uses_memory;
	struct mirror_clock clock;
	char *path;
	struct error failure; /* set until the file has every entry again */
	struct error damage;  /* set until the daemon restarts */
};

static bool is_damage(int rc)
{
	return rc == SQLITE_CORRUPT || rc == SQLITE_NOTADB;
}

static void note_failure(struct mirror *mirror, int rc)
{
	const bool known = *mirror->failure.text;

	if (rc == MIRROR_DB_NEWER)
		error_set(&mirror->failure,
			  "cannot use %s: a newer headgate wrote it; upgrade, or move it away",
			  mirror->path);
	else
		error_set(&mirror->failure, "cannot use %s: %s; %s", mirror->path,
			  sqlite3_errstr(rc),
			  rc == SQLITE_FULL ? "free some space" : "check that folder and its disk");
	if (!known)
		log_warning("%s", mirror->failure.text);
}

static bool set_aside(struct mirror *mirror)
{
	mirror_db_close(&mirror->file);

	CLEANUP(free) char *kept = set_aside_damaged(mirror->path);

	if (!kept)
		return false;
	error_set(
		&mirror->damage,
		"the copy of the fleet's entries was damaged, and is kept as %s; a new one is read from Redis, so check the disk and restart",
		kept);
	log_warning("%s", mirror->damage.text);
	return true;
}

static bool open_file(struct mirror *mirror)
{
	int rc = mirror->file.damage ?: mirror_db_open(&mirror->file, mirror->path);

	if (is_damage(rc) && set_aside(mirror))
		rc = mirror_db_open(&mirror->file, mirror->path);
	if (rc)
		note_failure(mirror, rc);
	else if (!mirror->clock.is_set)
		mirror_db_load_clock(&mirror->file, &mirror->clock.saved);
	return !rc;
}

struct mirror *mirror_open(const char *path, const char *namespace)
{
	struct mirror *mirror = xcalloc(1, sizeof(*mirror));

	mirror->file.namespace = mirror->memory.namespace = namespace;
	mirror->path = xstrdup(path);
	if (mirror_db_open(&mirror->memory, ":memory:"))
		abort(); /* out of memory */
	open_file(mirror);
	return mirror;
}

void mirror_close(struct mirror *mirror)
{
	mirror_db_close(&mirror->file);
	mirror_db_close(&mirror->memory);
	free(mirror->path);
	free(mirror);
}

const char *mirror_problem(const struct mirror *mirror)
{
	if (*mirror->failure.text)
		return mirror->failure.text;
	return *mirror->damage.text ? mirror->damage.text : NULL;
}

bool mirror_is_stored(const struct mirror *mirror)
{
	return !mirror->uses_memory;
}

static bool store_in_file(struct mirror *mirror, const struct entry *entries, size_t count)
{
	if (!mirror->file.sqlite)
		return false;

	int rc = mirror_db_store(&mirror->file, entries, count, &mirror->clock.saved);

	if (is_damage(rc))
		mirror->file.damage = rc;
	if (rc)
		note_failure(mirror, rc);
	for (size_t i = 0; !rc && mirror->uses_memory && i < count; i++)
		mirror_db_delete(&mirror->memory, entries[i].name);
	return !rc;
}

struct mirror_clock *mirror_clock(struct mirror *mirror)
{
	return &mirror->clock;
}

void mirror_save_clock(struct mirror *mirror)
{
	store_in_file(mirror, NULL, 0);
}

bool mirror_find(struct mirror *mirror, const char *name, struct entry *out)
{
	const bool found = mirror_db_find(&mirror->file, name, out);
	struct entry waiting;

	if (!mirror->uses_memory || !mirror_db_find(&mirror->memory, name, &waiting))
		return found;
	/* A file that was opened late may have a higher version. */
	if (!found || waiting.version >= out->version)
		*out = waiting;
	return true;
}

size_t mirror_scan(struct mirror *mirror, const char *after, const char *before, struct entry *out,
		   size_t room)
{
	if (!mirror->uses_memory)
		return mirror_db_scan(&mirror->file, after, before, out, room);

	CLEANUP(free) struct entry *rows = xreallocarray(NULL, 2 * room, sizeof(*rows));
	const struct entry *stored = rows, *waiting = rows + room;
	const struct entry *stored_end =
		stored + mirror_db_scan(&mirror->file, after, before, rows, room);
	const struct entry *waiting_end =
		waiting + mirror_db_scan(&mirror->memory, after, before, rows + room, room);
	size_t count = 0;

	while (count < room && (stored < stored_end || waiting < waiting_end)) {
		int order = (stored == stored_end) - (waiting == waiting_end) ?:
				    strcmp(stored->name, waiting->name);

		out[count++] = order < 0 || (!order && stored->version > waiting->version) ?
				       *stored :
				       *waiting;
		stored += order <= 0;
		waiting += order >= 0;
	}
	return count;
}

/* A refill will send @known, and bring back the entry that Redis makes of the two. */
static bool must_meet_in_redis(const struct entry *known, const struct entry *entry)
{
	return !entry->own && entry->extends_from > 0 && entry->extends_from <= known->version &&
	       known->version < entry->version && !known->confirmed &&
	       known->expires_ms > entry->expires_ms && !entry_is_stand_in(known);
}

bool mirror_merge(struct mirror *mirror, struct entry *entries, size_t *count)
{
	size_t kept = 0;

	for (size_t i = 0; i < *count; i++) {
		struct entry *entry = &entries[i], known;

		if (!mirror_find(mirror, entry->name, &known))
			known.version = 0;
		if (known.version > entry->version || must_meet_in_redis(&known, entry))
			continue;
		entry->confirmed = true;
		entry->seen_before =
			known.version == entry->version && !strcmp(known.text, entry->text);
		entries[kept++] = *entry;
	}
	*count = kept;
	if (!kept || store_in_file(mirror, entries, kept))
		return true;
	mirror->uses_memory = true;
	if (mirror_db_store(&mirror->memory, entries, kept, &mirror->clock.saved))
		abort(); /* out of memory */
	return false;
}

void mirror_unconfirm_all(struct mirror *mirror)
{
	arc4random_buf(&mirror->file.era, sizeof(mirror->file.era));
	mirror->memory.era = mirror->file.era;
}

/* Failures are ignored here, because the next write of entries reports them. */
void mirror_prune(struct mirror *mirror, int64_t before_ms)
{
	mirror_db_prune(&mirror->file, before_ms, PRUNE_BATCH);
	if (mirror->uses_memory)
		mirror_db_prune(&mirror->memory, before_ms, PRUNE_BATCH);
}

enum mirror_recovery mirror_recover(struct mirror *mirror)
{
	if (!mirror->file.sqlite || mirror->file.damage)
		return open_file(mirror) ? MIRROR_REOPENED : MIRROR_IDLE;
	if (!*mirror->failure.text)
		return MIRROR_IDLE;

	CLEANUP(free) struct entry *entries = xcalloc(RECOVERY_BATCH, sizeof(*entries));
	const size_t count = mirror_db_scan(&mirror->memory, "", NULL, entries, RECOVERY_BATCH);

	for (size_t i = 0; i < count; i++)
		mirror_find(mirror, entries[i].name, &entries[i]);
	if (!store_in_file(mirror, entries, count))
		return MIRROR_IDLE;
	if (count == RECOVERY_BATCH)
		return MIRROR_STORING;
	mirror->uses_memory = false;
	*mirror->failure.text = '\0';
	log_info("%s is up to date again", mirror->path);
	return MIRROR_IDLE;
}

size_t mirror_take_foreign(struct mirror *mirror, struct entry *out, size_t room)
{
	return mirror_db_take_foreign(&mirror->file, out, room);
}
