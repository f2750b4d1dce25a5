// SPDX-License-Identifier: MIT
/* Parses a request's body, and reads the members that many routes have in common. */
#include <errno.h>
#include <string.h>

#include "base/keywords.h"
#include "control/api/api.h"

/* Beside "prefixes", no request takes more than a few short members. */
#define MAX_VALUES 10000
#define SHORTEST_ADDRESS "1.1.1.1"

static int read_prefixes(const json_t *texts, const struct hg_nat64 *nat64,
			 struct prefixes *prefixes, struct error *err)
{
	bool well_formed = json_is_array(texts);
	int rc = 0;

	for (size_t i = 0; !rc && well_formed && i < json_array_size(texts); i++) {
		const char *text = json_string_value(json_array_get(texts, i));

		well_formed = text;
		rc = text ? prefixes_add(prefixes, text, nat64, err) : 0;
	}
	if (!well_formed)
		return fail(err, EINVAL,
			    "\"prefixes\" must be an array of strings, such as [\"192.0.2.1\"]");
	prefixes_sort(prefixes);
	return rc;
}

/* The recursion is bounded, because jansson limits the depth of what it parses. */
static size_t count_values(json_t *value) // NOLINT(misc-no-recursion)
{
	size_t count = 1, i;
	const char *key;
	json_t *inner;

	json_array_foreach(value, i, inner)
		count += count_values(inner);
	json_object_foreach(value, key, inner)
		count += count_values(inner);
	return count;
}

/*
 * Jansson takes up to 80 times the size of a text such as [{},{},...], so the values are counted
 * while it reads. Only strings as long as an address can be many, and those take ten times at most.
 */
struct metered_input {
	struct evbuffer *bytes;
	size_t values, long_strings;
	size_t string_bytes; /* of the string that is being read, with its opening quote; or 0 */
	bool escaped, after_string;
};

static void meter_byte(struct metered_input *input, char byte)
{
	if (!input->string_bytes) {
		input->string_bytes = byte == '"';
		input->values += byte == '{' || byte == '[' || byte == ':' ||
				 (byte == ',' && !TAKE(input->after_string, false));
	} else if (byte != '"' || input->escaped) {
		input->escaped = byte == '\\' && !input->escaped;
		input->string_bytes++;
	} else {
		input->after_string = TAKE(input->string_bytes, 0) > strlen(SHORTEST_ADDRESS);
		input->long_strings += input->after_string;
	}
}

static bool has_too_many_values(const struct metered_input *input)
{
	/* One value can be counted for its key, its bracket and its comma. */
	return input->values > 3 * MAX_VALUES ||
	       input->long_strings > PREFIXES_MAX + 2 * MAX_VALUES;
}

static size_t take_bytes(void *out, size_t size, void *argument)
{
	struct metered_input *input = argument;
	const int count = evbuffer_remove(input->bytes, out, size);

	for (int i = 0; i < count; i++)
		meter_byte(input, ((const char *)out)[i]);
	return has_too_many_values(input) ? (size_t)-1 : (size_t)count;
}

/* Returns the last half of a bare IPv6 address that @prefixes, read from @texts, has as its /64. */
static uint64_t only_host_of(const json_t *texts, const struct prefixes *prefixes)
{
	struct prefix address;
	struct error ignored;

	if (json_array_size(texts) != 1 || prefixes->count != 1 || prefixes->items->length != 64 ||
	    prefix_parse(json_string_value(json_array_get(texts, 0)), &address, &ignored))
		return 0;
	return (uint64_t)address.address;
}

int api_read_body(struct api_call *call, struct evbuffer *input, struct error *err)
{
	struct metered_input metered = { .bytes = input };
	json_error_t problem;
	CLEANUP(json_decref)
	json_t *body =
		evbuffer_get_length(input) ?
			json_load_callback(take_bytes, &metered, JSON_REJECT_DUPLICATES, &problem) :
			json_object();

	if (has_too_many_values(&metered))
		return fail(
			err, E2BIG,
			"the body has more than %d prefixes, or more than %d values beside \"prefixes\"",
			PREFIXES_MAX, MAX_VALUES);
	if (!body)
		return fail(err, EINVAL, "the body is not JSON: %s", problem.text);
	if (!json_is_object(body))
		return fail(err, EINVAL, "the body must be a JSON object");
	read_prefixes(json_object_get(body, "prefixes"), &call->nat64, &call->prefixes,
		      &call->prefixes_error);
	call->only_host = only_host_of(json_object_get(body, "prefixes"), &call->prefixes);
	if (json_object_get(body, "prefixes"))
		json_object_set_new(body, "prefixes", json_null());
	if (count_values(body) > MAX_VALUES)
		return fail(err, E2BIG, "the body has more than %d values beside \"prefixes\"",
			    MAX_VALUES);
	call->body = take_pointer(body);
	return 0;
}

int api_take_prefixes(struct api_call *call, struct prefixes *out, struct error *err)
{
	if (*call->prefixes_error.text)
		return fail(err, EINVAL, "%s", call->prefixes_error.text);
	*out = TAKE(call->prefixes, (struct prefixes){ 0 });
	return 0;
}

int api_check_keys(const json_t *body, const char *keys, struct error *err)
{
	CLEANUP(free) char *padded = xasprintf(" %s ", keys);
	const json_t *value;
	const char *key;

	json_object_foreach((json_t *)body, key, value) {
		if (!*key || strchr(key, ' ') || !strstr(padded, text_format(" %s ", key).s))
			return fail(err, EINVAL, "unknown member %s; this request takes: %s",
				    quoted(key).s, *keys ? keys : "none");
	}
	return 0;
}

int api_deadline(const json_t *body, const char *key, uint64_t now_ns, uint64_t *out_ns,
		 struct error *err)
{
	uint64_t length_ns = FOREVER_NS;
	int rc = json_object_get(body, key) ?
			 duration_parse(member_text(body, key), &length_ns, err) :
			 0;

	if (!rc)
		*out_ns = length_ns < FOREVER_NS - now_ns ? now_ns + length_ns : FOREVER_NS;
	return rc;
}

int api_flag(const json_t *body, const char *key, bool *out, struct error *err)
{
	const json_t *value = json_object_get(body, key);

	if (value && !json_is_boolean(value))
		return fail(err, EINVAL, "\"%s\" must be true or false", key);
	*out = json_is_true(value);
	return 0;
}
