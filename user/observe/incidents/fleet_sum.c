// SPDX-License-Identifier: MIT
#include "observe/incidents/fleet_sum.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/keywords.h"

#define QUESTION "incidents1 "
#define ANSWER_ROOM_BYTES (256 << 10)
#define LONGEST_ADDED_S (24 * 3600) /* A longer incident's peak is the sum of the hosts' peaks. */
#define LONGEST_STEP_S 64

struct inquiry {
	fleet_sum_handler *done;
	void *context;
};

/* A share is one host's incident. Its timeline, if it has one, has all arrivals as passed. */
struct shares {
	struct incident *items;
	size_t count;
};

static void cleanup_shares(struct shares *shares)
{
	for (size_t i = 0; i < shares->count; i++)
		cleanup_incident(&shares->items[i]);
	free(shares->items);
}

/* Returns [TIME, PACKETS, BITS] for each step of the attack. */
static json_t *arrivals_of(const struct incident *incident)
{
	json_t *rows = json_array();

	for_each_in(moment, incident->timeline, incident->moment_count) {
		const struct load load = moment_arrivals(moment);

		if (moment->time_s + incident->step_s > incident->started_s &&
		    moment->time_s < incident->latest_s)
			json_array_append_new(
				rows, json_pack("[I, I, I]", (json_int_t)moment->time_s,
						(json_int_t)load.packets, (json_int_t)load.bits));
	}
	return rows;
}

static bool spend(size_t *room, const json_t *json)
{
	const size_t size = json_dumpb(json, NULL, 0, JSON_COMPACT);

	if (size > *room)
		return false;
	*room -= size;
	return true;
}

char *fleet_sum_answer(const json_t *incidents)
{
	CLEANUP(json_decref) json_t *answer = json_array();
	size_t brief_room = ANSWER_ROOM_BYTES, timeline_room = ANSWER_ROOM_BYTES, i;
	const json_t *json;

	json_array_foreach(incidents, i, json) {
		CLEANUP(incident) struct incident incident = { 0 };
		struct error ignored;

		if (incident_decode(json, &incident, &ignored))
			continue;

		CLEANUP(json_decref) json_t *share = incident_encode(&incident, INCIDENT_BRIEF);
		CLEANUP(json_decref) json_t *arrivals = arrivals_of(&incident);

		if (!spend(&brief_room, share))
			break;
		json_object_set_new(share, "step_seconds",
				    json_integer((json_int_t)incident.step_s));
		if (spend(&timeline_room, arrivals))
			json_object_set(share, "arrivals", arrivals);
		json_array_append(answer, share);
	}
	return json_dumps(answer, JSON_COMPACT);
}

static void read_share(struct shares *shares, const json_t *json)
{
	CLEANUP(incident) struct incident share = { 0 };
	json_int_t time_s, packets, bits;
	struct error ignored;
	json_t *row;
	size_t i;

	if (incident_decode(json, &share, &ignored) || share.latest_s < share.started_s)
		return;
	share.step_s = MIN(MAX(member_integer(json, "step_seconds"), 1), LONGEST_STEP_S);
	json_array_foreach(json_object_get(json, "arrivals"), i, row)
		if (!json_unpack(row, "[I, I, I]", &time_s, &packets, &bits))
			*array_append(share.timeline, share.moment_count) =
				(struct moment){ time_s, .passed = { packets, bits } };
	*array_append(shares->items, shares->count) = TAKE(share, (struct incident){ 0 });
}

static void add_load(struct load *to, struct load more)
{
	to->packets += more.packets;
	to->bits += more.bits;
}

/* A share without a timeline is taken to have had its peak at the same time as the others. */
static struct load peak_of(const struct incident *sum, const struct incident *shares, size_t count)
{
	const uint64_t length_s = sum->latest_s - sum->started_s;
	const size_t added_s = length_s <= LONGEST_ADDED_S ? length_s : 0;
	CLEANUP(free) struct load *seconds = xcalloc(added_s + 1, sizeof(*seconds));
	struct load peak = { 0 }, untimed = { 0 };

	for_each_in(share, shares, count) {
		if (!added_s || !share->moment_count)
			add_load(&untimed, share->peak);
		for (size_t i = 0; i < share->moment_count * share->step_s; i++) {
			const struct moment *moment = &share->timeline[i / share->step_s];
			const uint64_t second = moment->time_s + i % share->step_s - sum->started_s;

			if (second < added_s)
				add_load(&seconds[second], moment->passed);
		}
	}
	for (size_t i = 0; i < added_s; i++) {
		peak.packets = MAX(peak.packets, seconds[i].packets);
		peak.bits = MAX(peak.bits, seconds[i].bits);
	}
	add_load(&peak, untimed);
	return peak;
}

static void add_host(struct incident *sum, const char *name)
{
	for (size_t i = 0; i < sum->hosts.count; i++)
		if (!strcmp(sum->hosts.items[i], name))
			return;
	strings_add(&sum->hosts, name);
}

static void add_share(struct incident *sum, const struct incident *share)
{
	if (share->hosts.count)
		add_host(sum, share->hosts.items[0]);
	sum->latest_s = MAX(sum->latest_s, share->latest_s);
	sum->ended_s = sum->ended_s && share->ended_s ? sum->latest_s : 0;
	sum->attack_seconds = MAX(sum->attack_seconds, share->attack_seconds);
	sum->pulses = MAX(sum->pulses, share->pulses);
	sum->packets += share->packets;
	sum->refused += share->refused;
	sum->would_refuse += share->would_refuse;
	for (size_t i = 0; i < share->vector_count; i++)
		incident_add_vector(sum, &share->vectors[i]);
}

static int earliest_first(const void *left, const void *right)
{
	return COMPARE(((const struct incident *)left)->started_s,
		       ((const struct incident *)right)->started_s);
}

static json_t *add_up(struct shares *shares)
{
	json_t *sums = json_array();

	if (shares->count)
		qsort(shares->items, shares->count, sizeof(*shares->items), earliest_first);
	for (size_t first = 0, end = 0; first < shares->count; first = end) {
		const struct incident *earliest = &shares->items[first];
		CLEANUP(incident)
		struct incident sum = { .id = xstrdup(earliest->id),
					.started_s = earliest->started_s,
					.latest_s = earliest->latest_s,
					.ended_s = earliest->ended_s };

		do
			add_share(&sum, &shares->items[end++]);
		while (end < shares->count && incident_covers(&sum, shares->items[end].started_s));
		sum.peak = peak_of(&sum, earliest, end - first);
		json_array_insert_new(sums, 0, incident_encode(&sum, INCIDENT_BRIEF));
	}
	return sums;
}

json_t *fleet_sum_of(const struct answer *answers, size_t count)
{
	CLEANUP(shares) struct shares shares = { 0 };
	json_t *silent = json_array();

	for_each_in(answer, answers, count) {
		CLEANUP(json_decref) json_t *json = json_loadb(answer->data, answer->size, 0, NULL);

		if (!json_is_array(json))
			json_array_append_new(silent, json_text(answer->host.s));
		for (size_t i = 0; i < MIN(json_array_size(json), FLEET_SUM_INCIDENTS); i++)
			read_share(&shares, json_array_get(json, i));
	}

	json_t *sum = json_pack("{s:o}", "incidents", add_up(&shares));

	json_object_set_filled(sum, "silent_hosts", silent);
	return sum;
}

static void on_answers(void *context, const struct answer *answers, size_t count, int rc,
		       const struct error *err)
{
	CLEANUP(free) struct inquiry *inquiry = context;
	CLEANUP(json_decref) json_t *sum = rc ? NULL : fleet_sum_of(answers, count);

	inquiry->done(inquiry->context, sum, rc, err);
}

int fleet_sum_ask(struct fleet *fleet, uint64_t since_s, fleet_sum_handler *done, void *context,
		  struct error *err)
{
	struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));

	*inquiry = (struct inquiry){ done, context };

	const int rc = questions_ask(fleet->questions, text_format(QUESTION "%" PRIu64, since_s).s,
				     0, on_answers, inquiry, err);

	if (rc)
		free(inquiry);
	return rc;
}

bool fleet_sum_is_asked(const char *question, uint64_t *since_s)
{
	return !strncmp(question, QUESTION, strlen(QUESTION)) &&
	       number_parse(question + strlen(QUESTION), UINT32_MAX, since_s);
}
