// SPDX-License-Identifier: MIT
#include "observe/incidents/shelf.h"

struct saving {
	struct errand errand;
	struct stored_incident stored;
	shelf_saved *done;
	void *context;
};

struct finding_errand {
	struct errand errand;
	struct incident_query query;
	json_t *found;
	shelf_found *done;
	void *context;
};

static int save(struct errand *errand, const char *path, struct error *err)
{
	return path ? history_db_write_incident(path, &((struct saving *)errand)->stored, err) : 0;
}

static void on_saved(struct errand *errand, int rc, const struct error *err)
{
	CLEANUP(free) struct saving *saving = (struct saving *)errand;

	json_decref(saving->stored.brief);
	json_decref(saving->stored.detail);
	saving->done(saving->context, rc);
}

void shelf_save(struct archive *archive, const struct incident *incident, shelf_saved *done,
		void *context)
{
	struct saving *saving = xcalloc(1, sizeof(*saving));

	*saving = (struct saving){
		{ save, on_saved, .writes = true },
		{ incident->started_s, incident->latest_s,
		  incident_encode(incident, INCIDENT_BRIEF),
		  incident_encode(incident, INCIDENT_WITH_FRAMES) },
		done,
		context,
	};
	archive_submit(archive, &saving->errand);
}

static int find(struct errand *errand, const char *path, struct error *err)
{
	struct finding_errand *finding = (struct finding_errand *)errand;

	return path ? history_db_read_incidents(path, &finding->query, finding->found, err) : 0;
}

static void on_found(struct errand *errand, int rc, const struct error *err)
{
	CLEANUP(free) struct finding_errand *finding = (struct finding_errand *)errand;

	finding->done(finding->context, rc ? NULL : finding->found, rc, err);
	json_decref(finding->found);
}

void shelf_find(struct archive *archive, const struct incident_query *query, shelf_found *done,
		void *context)
{
	struct finding_errand *finding = xcalloc(1, sizeof(*finding));

	*finding = (struct finding_errand){
		{ find, on_found, .writes = false }, *query, json_array(), done, context
	};
	archive_submit(archive, &finding->errand);
}

bool shelf_read_open(struct archive *archive, struct incident *out)
{
	const struct incident_query newest = { .until_s = INT64_MAX, .limit = 1, .details = 1 };
	CLEANUP(json_decref) json_t *found = json_array();
	struct error ignored;

	return !history_db_read_incidents(archive_path(archive), &newest, found, &ignored) &&
	       json_array_size(found) &&
	       !incident_decode(json_array_get(found, 0), out, &ignored) && !out->ended_s;
}
