// SPDX-License-Identifier: MIT
/*
 * The command `list`. It prints page by page, so that neither side holds a million entries, and
 * follows YAJL's events, which cost a third of a tree.
 */
#include <errno.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "control/bans/bans.h"

#define ENTRY_DEPTH 2

DEFINE_CLEANUP(yajl_handle, yajl_free)

enum member {
	PREFIX,
	ORIGIN,
	SECONDS_LEFT,
	REASON,
	OWNER,
	SUSPENDED,
	NEXT,
	OTHER
};

static const char *const member_names[OTHER] = { "prefix", "origin",	"seconds_left", "reason",
						 "owner",  "suspended", "next" };

struct listing {
	bool as_json, has_reasons;
	size_t printed_count;

	yajl_handle parser;
	const char *page, *entry_start;
	int depth;
	enum member member;					      /* that is being read */
	char values[OTHER + 1][BAN_REASON_SIZE * TEXT_ESCAPE_GROWTH]; /* or "" */
};

static void print_row(const char *prefix, const char *origin, const char *left)
{
	printf("%-28s %-6s %9s", prefix, origin, left);
}

static void print_entry(const struct listing *listing)
{
	const char *left_s = listing->values[SECONDS_LEFT], *owner = listing->values[OWNER],
		   *reason = listing->values[REASON];
	const bool is_suspended = *listing->values[SUSPENDED];

	if (!listing->printed_count) {
		print_row("PREFIX", "ORIGIN", "LEFT");
		puts(listing->has_reasons ? "  REASON" : "");
	}
	print_row(listing->values[PREFIX], listing->values[ORIGIN],
		  *left_s ? text_rough_time(strtoull(left_s, NULL, 10) * NS_PER_S).s : "forever");
	if (is_suspended || *owner || *reason)
		fputs(is_suspended ? "  (suspended) " : "  ", stdout);
	/* An owner has no column of its own, so that scripts find the others where they were. */
	if (*owner)
		printf("[%s]%s", owner, *reason ? " " : "");
	puts(reason);
}

static const char *place_reached(const struct listing *listing)
{
	return listing->page + yajl_get_bytes_consumed(listing->parser);
}

static int on_object(void *argument)
{
	struct listing *listing = argument;

	listing->depth++;
	listing->entry_start = place_reached(listing) - 1;
	for (enum member member = 0; member < NEXT; member++)
		*listing->values[member] = '\0';
	return true;
}

static int on_object_end(void *argument)
{
	struct listing *listing = argument;

	if (listing->depth-- != ENTRY_DEPTH)
		return true;
	if (listing->as_json) {
		fputs(listing->printed_count ? ",\n" : "\n", stdout);
		fwrite(listing->entry_start, 1, place_reached(listing) - listing->entry_start,
		       stdout);
	} else {
		print_entry(listing);
	}
	listing->printed_count++;
	return true;
}

static int on_name(void *argument, const unsigned char *name, size_t length)
{
	struct listing *listing = argument;

	for (listing->member = 0; listing->member < OTHER; listing->member++)
		if (strlen(member_names[listing->member]) == length &&
		    !memcmp(member_names[listing->member], name, length))
			break;
	return true;
}

static int on_number(void *argument, const char *text, size_t length)
{
	struct listing *listing = argument;

	if (length >= sizeof(*listing->values))
		return false;
	*(char *)mempcpy(listing->values[listing->member], text, length) = '\0';
	return true;
}

static int on_string(void *listing, const unsigned char *text, size_t length)
{
	return on_number(listing, (const char *)text, length);
}

static int on_boolean(void *listing, int is_true)
{
	return on_number(listing, "1", is_true ? 1 : 0);
}

/* Prints the entries of @page, and leaves the next page's cursor among the values. */
static int print_page(struct listing *listing, const char *page, struct error *err)
{
	static const yajl_callbacks callbacks = {
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_object,
		.yajl_map_key = on_name,
		.yajl_end_map = on_object_end,
	};
	CLEANUP(yajl_free) yajl_handle parser = yajl_alloc(&callbacks, NULL, listing);

	listing->parser = parser;
	listing->page = page;
	*listing->values[NEXT] = '\0';
	if (yajl_parse(parser, (const unsigned char *)page, strlen(page)) ||
	    yajl_complete_parse(parser))
		return fail(err, EPROTO, "the daemon's answer is not a list; see its log");
	return 0;
}

static int list(const struct invocation *invocation, struct error *err)
{
	const char *what = invocation->arguments[0];
	const char *owner = option_value(invocation, "owner");
	struct listing listing = { .as_json = invocation->json,
				   .has_reasons = !strcmp(what, "bans"),
				   .values[NEXT] = "0" };

	if (!listing.has_reasons && strcmp(what, "trusted") != 0)
		return usage_error(invocation, "there is no list \"%s\"", what);
	if (owner && ban_owner_check(owner, err))
		return -EINVAL;
	for (bool first = true; *listing.values[NEXT] && !ferror(stdout); first = false) {
		CLEANUP(free) char *path = xasprintf("/v1/%s", what);
		CLEANUP(free) char *page = NULL;

		path_add(&path, "cursor", listing.values[NEXT]);
		path_add(&path, "owner", owner);

		int rc = client_call_for_text(&invocation->paths, &(struct request){ .path = path },
					      &page, err);

		if (!rc && first && invocation->json)
			printf("{\"%s\": [", what);
		rc = rc ?: print_page(&listing, page, err);
		if (rc)
			return rc;
	}
	if (invocation->json)
		puts("]}");
	return 0;
}

const struct command list_command = {
	.name = "list",
	.arguments = "bans|trusted",
	.summary = "List bans or trusted sources, with origin, reason and time left",
	.examples = { "list bans --owner feed" },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = list,
	.options = { { "owner", 0, "NAME", "only the entries of this owner" }, OPTION_JSON },
};
