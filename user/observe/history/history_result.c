// SPDX-License-Identifier: MIT
#include "observe/history/history_result.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/keywords.h"
#include "base/units.h"

bool history_date_parse(const char *text, time_t *out)
{
	static const char *const formats[] = {
		"%F", "%F %R", "%FT%R", "%F %T", "%FT%T", "%FT%T%z"
	};

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		struct tm fields = { .tm_isdst = -1 };
		const char *rest = strptime(text, formats[i], &fields);
		const long offset_s = fields.tm_gmtoff;

		if (rest && !*rest) {
			*out = strchr(formats[i], 'z') ? timegm(&fields) - offset_s :
							 mktime(&fields);
			return true;
		}
	}
	return false;
}

int history_since_parse(const char *text, int64_t *since_ms, struct error *err)
{
	const uint64_t now_ns = unix_ns();
	uint64_t ago_ns;
	time_t date;

	if (history_date_parse(text, &date)) {
		*since_ms = 1000 * date;
		return 0;
	}
	if (duration_parse(text, &ago_ns, err))
		return fail(err, EINVAL,
			    "since takes a time such as 2h or \"2026-03-01 14:00\", not %s",
			    quoted(text).s);
	*since_ms = (int64_t)((now_ns - MIN(ago_ns, now_ns)) / NS_PER_MS);
	return 0;
}

void history_result_add(struct history_result *result, const struct episode *episode,
			int64_t now_ms)
{
	const int64_t until_ms = episode->is_open ? now_ms : episode->latest_ms;

	*array_append(result->rows, result->row_count) = (struct history_row){
		.source = episode->has_source ? xstrdup(prefix_text(&episode->source).s) : NULL,
		.rule = xstrdup(episode->rule),
		.kind = xstrdup(episode_is_ban(episode)		 ? "banned" :
				episode->kind == EPISODE_LIMITED ? "limited" :
								   "observed"),
		.started_s = episode->started_ms / 1000,
		.ended_s = episode->is_open ? 0 : episode->latest_ms / 1000,
		.seconds = MAX(until_ms / 1000 - episode->started_ms / 1000, 0),
		.packets = episode->packets,
	};
}

static void row_members(struct codec *codec, void *object)
{
	struct history_row *row = object;

	codec_string(codec, "source", &row->source, NULL_IF_EMPTY);
	codec_string(codec, "rule", &row->rule, REQUIRED);
	codec_string(codec, "kind", &row->kind, REQUIRED);
	codec_time(codec, "started", &row->started_s, REQUIRED);
	codec_time(codec, "ended", &row->ended_s, NULL_IF_EMPTY);
	codec_count(codec, "seconds", &row->seconds, REQUIRED);
	codec_count(codec, "packets", &row->packets, REQUIRED);
}

static void result_members(struct codec *codec, void *object)
{
	struct history_result *result = object;

	codec_bool(codec, "off", &result->is_off, OMIT_IF_EMPTY);
	codec_bool(codec, "sampling_off", &result->is_sampling_off, OMIT_IF_EMPTY);
	codec_bool(codec, "more", &result->has_more, OMIT_IF_EMPTY);
	codec_string(codec, "problem", &result->problem, OMIT_IF_EMPTY);
	codec_array(codec, "episodes", &result->rows, &result->row_count, row_members, REQUIRED);
}

json_t *history_result_encode(const struct history_result *result)
{
	return codec_encode(result_members, result);
}

int history_result_decode(const json_t *json, struct history_result *result, struct error *err)
{
	return codec_decode(result_members, json, result, err);
}

void cleanup_history_result(struct history_result *result)
{
	codec_free(result_members, result);
}
