// SPDX-License-Identifier: MIT
#include "observe/traffic/top_result.h"

#include <string.h>

const char *const top_measure_names[TOP_MEASURES] = { "packets", "bytes", "refused", "observed" };

bool top_measure_parse(const char *name, enum top_measure *out)
{
	for (enum top_measure measure = 0; measure < TOP_MEASURES; measure++) {
		if (!strcmp(name, top_measure_names[measure])) {
			*out = measure;
			return true;
		}
	}
	return false;
}

static void measure_members(struct codec *codec, struct top_row *row)
{
	codec_string(codec, "verdict", &row->verdict, REQUIRED);
	codec_string(codec, "reason", &row->reason, REQUIRED);
	codec_count(codec, "packets", &row->packets, REQUIRED);
	codec_count(codec, "samples", &row->samples, REQUIRED);
	codec_real(codec, "packets_per_second", &row->per_second[TOP_PACKETS], REQUIRED);
	codec_real(codec, "bytes_per_second", &row->per_second[TOP_BYTES], REQUIRED);
	codec_real(codec, "refused_per_second", &row->per_second[TOP_REFUSED], REQUIRED);
	codec_real(codec, "observed_per_second", &row->per_second[TOP_OBSERVED], REQUIRED);
}

static void source_members(struct codec *codec, void *row)
{
	codec_string(codec, "source", &((struct top_row *)row)->key, REQUIRED);
	measure_members(codec, row);
}

static void row_members(struct codec *codec, void *row)
{
	codec_string(codec, "key", &((struct top_row *)row)->key, REQUIRED);
	measure_members(codec, row);
}

static void step_members(struct codec *codec, void *object)
{
	struct top_step *step = object;

	codec_real(codec, "packets_per_second", &step->packets_per_second, REQUIRED);
}

static void sources_member(struct codec *codec, void *object)
{
	struct top_result *result = object;

	codec_array(codec, "sources", &result->rows, &result->row_count, source_members, REQUIRED);
}

static void result_members(struct codec *codec, void *object)
{
	struct top_result *result = object;

	codec_string(codec, "by", &result->by, OMIT_IF_EMPTY);
	codec_real(codec, "seconds", &result->seconds, REQUIRED);
	codec_enum(codec, "sort", &result->sort, top_measure_names);
	codec_bool(codec, "paused", &result->paused, REQUIRED);
	codec_bool(codec, "observing", &result->observing, REQUIRED);
	codec_real(codec, "packets_per_second", &result->packets_per_second, REQUIRED);
	codec_real(codec, "bytes_per_second", &result->bytes_per_second, REQUIRED);
	codec_real(codec, "refused_per_second", &result->refused_per_second, REQUIRED);
	codec_real(codec, "scattered_per_second", &result->scattered_per_second, REQUIRED);
	codec_real(codec, "tunnelled_per_second", &result->tunnelled_per_second, OMIT_IF_EMPTY);
	codec_count(codec, "one_in", &result->one_in, REQUIRED);
	codec_optional_real(codec, "matched_per_second", &result->matched_per_second,
			    OMIT_IF_EMPTY);
	codec_count(codec, "hosts", &result->hosts, OMIT_IF_EMPTY);
	codec_strings(codec, "silent_hosts", &result->silent_hosts, OMIT_IF_EMPTY);
	codec_array(codec, "timeline", &result->timeline, &result->step_count, step_members,
		    OMIT_IF_EMPTY);
	if (result->by)
		codec_array(codec, "rows", &result->rows, &result->row_count, row_members,
			    REQUIRED);
	else
		sources_member(codec, result);
}

json_t *top_result_encode(const struct top_result *result)
{
	json_t *json = codec_encode(result_members, result);

	if (result->by && !strcmp(result->by, top_by_names[BY_SOURCE]))
		json_object_update_new(json, codec_encode(sources_member, result));
	return json;
}

int top_result_decode(const json_t *json, struct top_result *result, struct error *err)
{
	return codec_decode(result_members, json, result, err);
}

void cleanup_top_result(struct top_result *result)
{
	codec_free(result_members, result);
}
