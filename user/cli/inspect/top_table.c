// SPDX-License-Identifier: MIT
#include "cli/inspect/top_table.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "observe/traffic/rates.h"

#define LINE_SIZE 256
#define RATE_WIDTH 9
#define MIN_REASON_WIDTH 10
#define FEW_SAMPLES 10

/* A narrow terminal loses columns from the right, except the one that the list is sorted by. */
static const struct column {
	const char *heading;
	enum top_measure measure;
	int factor;
} columns[] = {
	{ "PACKETS/s", TOP_PACKETS, 1 },
	{ "REFUSED/s", TOP_REFUSED, 1 },
	{ "BITS/s", TOP_BYTES, 8 },
};

/* Observed packets have no column of their own, and share that of the refused ones. */
static bool column_shows(const struct column *column, enum top_measure measure)
{
	return column->measure == (measure == TOP_OBSERVED ? TOP_REFUSED : measure);
}

/* Shows both texts on one line if they fit, and else on two. */
static void show_pair(struct text first, struct text second, int width, line_handler *handler)
{
	struct text both = text_format("%s; %s", first.s, second.s);

	if ((int)strlen(both.s) <= width) {
		handler(both.s, LINE_PLAIN);
	} else {
		handler(first.s, LINE_PLAIN);
		handler(second.s, LINE_PLAIN);
	}
}

static bool is_by_source(const struct top_result *top)
{
	return !top->by || !strcmp(top->by, top_by_names[BY_SOURCE]);
}

static void show_hosts(const struct top_result *top, line_handler *handler)
{
	const struct strings *silent = &top->silent_hosts;
	char line[LINE_SIZE];
	int length = sprintf(line, "%" PRIu64 " host%s", top->hosts, top->hosts == 1 ? "" : "s");

	if (silent->count)
		length += sprintf(line + length, "; no answer from %.64s", silent->items[0]);
	if (silent->count > 1)
		sprintf(line + length, " and %zu more", silent->count - 1);
	handler(line, silent->count ? LINE_ALERT : LINE_PLAIN);
}

/*
 * Draws as many of the latest steps as fit, each as a character that is heavier for a higher rate.
 */
static void show_timeline(const struct top_result *top, int width, line_handler *handler)
{
	static const char levels[] = "_.:-=+*#";
	const int room = MAX(width - (int)sizeof("0m00s [] peak 0.00M"), 1);
	const size_t count = MIN(top->step_count, (size_t)MIN(room, TIMELINE_STEPS));
	const struct top_step *steps = top->timeline + top->step_count - count;
	char bar[TIMELINE_STEPS + 1] = "";
	double peak = 1;

	for (size_t i = 0; i < count; i++)
		peak = fmax(peak, steps[i].packets_per_second);
	for (size_t i = 0; i < count; i++)
		bar[i] = levels[(int)ceil(fmax(steps[i].packets_per_second, 0) / peak *
					  (sizeof(levels) - 2))];
	handler(text_format("%s [%s] peak %s",
			    text_rough_time(count * TIMELINE_STEP_S * NS_PER_S).s, bar,
			    text_scaled(peak).s)
			.s,
		LINE_PLAIN);
}

/* A list whose rows are a small part of the traffic must not look like the answer. */
static struct text describe_exact_count(const struct top_result *top)
{
	const double total = top->matched_per_second.is_set ? top->matched_per_second.value :
							      top->packets_per_second;
	double unlisted = total;

	for (size_t i = 0; i < top->row_count; i++)
		unlisted -= top->rows[i].per_second[TOP_PACKETS];
	if (unlisted < 10 || unlisted < total / 2)
		return text_format("every packet counted");
	return text_format("every packet counted; %s/s in other rows", text_scaled(unlisted).s);
}

static struct text describe_matches(const struct top_result *top)
{
	const double per_second = top->matched_per_second.value;

	if (top->one_in == 1)
		return text_format("%s packets/s match", text_scaled(per_second).s);
	if (per_second > 0)
		return text_format("about %s packets/s match", text_scaled(per_second).s);
	/* Traffic that is due three samples gets none one time in twenty. */
	return text_format("no sample matches; up to about %s packets/s can go unseen",
			   text_scaled(3 * (double)top->one_in / fmax(top->seconds, 0.1)).s);
}

static void show_totals(const struct top_result *top, int width, line_handler *handler)
{
	double packets = top->packets_per_second;
	double refused = top->refused_per_second;
	struct text arriving = text_format("%s packets/s, %s bits/s", text_scaled(packets).s,
					   text_scaled(8 * top->bytes_per_second).s);
	struct text outcome =
		text_format("%s passed, %s refused (%.1f%%)", text_scaled(packets - refused).s,
			    text_scaled(refused).s, packets ? 100 * refused / packets : 0);

	show_pair(arriving, outcome, width, handler);
	if (top->hosts || top->silent_hosts.count)
		show_hosts(top, handler);
	if (top->step_count)
		show_timeline(top, width, handler);
	if (top->matched_per_second.is_set)
		handler(describe_matches(top).s, LINE_PLAIN);
	if (top->tunnelled_per_second > packets / 4)
		handler(text_format("%s/s pass inside tunnels, unseen; name those under `tunnels`",
				    text_scaled(top->tunnelled_per_second).s)
				.s,
			LINE_ALERT);
	if (top->paused)
		handler(top->hosts ? "PAUSED on some hosts" : "PAUSED: everything passes",
			LINE_ALERT);
	else if (top->observing)
		handler(top->hosts ? "only observing on some hosts" :
				     "observing: everything passes",
			LINE_ALERT);
	if (top->one_in == 1 && top->scattered_per_second <= 0)
		handler(describe_exact_count(top).s, LINE_PLAIN);
	else
		show_pair(text_format("1 in %" PRIu64 " sampled", top->one_in),
			  text_format("%s/s %s too light to list",
				      text_scaled(top->scattered_per_second).s,
				      is_by_source(top) ? "from sources" : "in rows"),
			  width, handler);
}

struct layout {
	struct text heading; /* of the keys */
	int key_width;
	bool hidden[ARRAY_SIZE(columns)];
};

/* Packets that only `observe` let through are shown in brackets, in place of the refusals. */
static struct text cell(const struct top_row *row, const struct column *column)
{
	double rate = row->per_second[column->measure], observed = row->per_second[TOP_OBSERVED];

	if (!rate && observed && column_shows(column, TOP_OBSERVED))
		return text_format("(%s)", text_scaled(observed).s);
	return text_scaled(rate * column->factor);
}

/* Shows the headings if @row is NULL. */
static void show_row(const struct top_row *row, struct layout layout, line_handler *handler)
{
	bool observed = row && row->per_second[TOP_OBSERVED] && !strcmp(row->verdict, "pass");
	enum line_style style = row && row->per_second[TOP_REFUSED] ? LINE_ALERT : LINE_PLAIN;
	char line[LINE_SIZE];
	char *end = line +
		    sprintf(line, "%-*.50s", layout.key_width, row ? row->key : layout.heading.s);

	for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
		if (!layout.hidden[i])
			end += sprintf(end, " %*.20s", RATE_WIDTH,
				       row ? cell(row, &columns[i]).s : columns[i].heading);
	sprintf(end, "  %.64s%s", row ? row->reason : "REASON", observed ? " (observed)" : "");
	handler(line, row ? style : LINE_HEADING);
}

static const char *why_no_rows(const struct top_result *top)
{
	if (top->one_in > 1 && top->matched_per_second.is_set &&
	    top->matched_per_second.value * top->seconds < FEW_SAMPLES * (double)top->one_in)
		return "too few samples match to tell";
	if (top->one_in > 1 || top->scattered_per_second > 0)
		return is_by_source(top) ?
			       "no source stands out; try --by port, or `headgate suggest --live`" :
			       "nothing stands out";
	return top->matched_per_second.is_set ? "no packet matches" : "no IP traffic";
}

void top_table(const struct top_result *top, int width, line_handler *handler)
{
	struct layout layout = { .key_width = sizeof("255.255.255.255") - 1 };

	layout.heading = text_format("%.15s", top->by ?: top_by_names[BY_SOURCE]);
	for (char *letter = layout.heading.s; *letter; letter++)
		*letter = (char)toupper(*letter);
	for (size_t i = 0; i < top->row_count; i++)
		layout.key_width = MAX(layout.key_width, (int)strnlen(top->rows[i].key, 50));

	int needed =
		layout.key_width + (int)ARRAY_SIZE(columns) * (RATE_WIDTH + 1) + MIN_REASON_WIDTH;

	for (size_t i = ARRAY_SIZE(columns); needed > width && i--;) {
		layout.hidden[i] = !column_shows(&columns[i], top->sort);
		needed -= layout.hidden[i] * (RATE_WIDTH + 1);
	}

	show_totals(top, width, handler);
	handler("", LINE_PLAIN);
	show_row(NULL, layout, handler);
	for (size_t i = 0; i < top->row_count; i++)
		show_row(&top->rows[i], layout, handler);
	if (!top->row_count)
		handler(why_no_rows(top), LINE_PLAIN);
}
