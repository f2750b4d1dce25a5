// SPDX-License-Identifier: MIT
/* `headgate incident ID` shows one attack on a screen, or writes it out for others. */
#include <errno.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <pcap/pcap.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "control/status/status.h"
#include "observe/incidents/chart.h"
#include "observe/incidents/flowspec.h"
#include "observe/incidents/frames.h"
#include "observe/incidents/page.h"
#include "observe/incidents/wording.h"

/* The rows of all sections add up to 22 at most, which leaves two for the prompt. */
#define COLUMNS 80
#define LABEL_COLUMNS 10
#define TEXT_COLUMNS (COLUMNS - LABEL_COLUMNS)
#define CHART_ROWS 4
#define VECTOR_ROWS 6
#define CHANGE_ROWS 3

DEFINE_CLEANUP(pcap_t *, pcap_close)

/* Prints one row, and cuts off what does not fit. */
static void print_row(const char *label, const char *text)
{
	printf("%-*s%s\n", LABEL_COLUMNS, label, text_cut(text, TEXT_COLUMNS).s);
}

static void print_chart(const struct incident *incident)
{
	CLEANUP(chart) struct chart chart = chart_of(incident, TEXT_COLUMNS, MEASURE_PACKETS);

	for (int row = CHART_ROWS; chart.count && row--;) {
		const double level = (double)chart.highest * (row + 0.5) / CHART_ROWS;
		char cells[TEXT_COLUMNS + 1] = "";
		size_t end = 0;

		for (size_t i = 0; i < chart.count; i++) {
			const struct bar *bar = &chart.bars[i];

			cells[i] = (char)((double)bar->admitted >= level ? '+' :
					  (double)bar->total >= level	 ? '#' :
					  !row && bar->is_known		 ? '_' :
									   ' ');
			end = cells[i] == ' ' ? end : i + 1;
		}
		cells[end] = '\0';
		printf("%*s %s\n", LABEL_COLUMNS - 1,
		       row == CHART_ROWS - 1 ?
			       text_format("%s/s", text_scaled((double)chart.highest).s).s :
			       "",
		       cells);
	}
	if (chart.count)
		print_row("", text_format("from %s, %s a column; + passed, # %s",
					  text_local_time(chart.first_s, "%T").s,
					  text_rough_time(chart.bar_s * NS_PER_S).s,
					  incident_is_observed(incident) ? "would be refused" :
									   "refused")
				      .s);
}

static void print_vectors(const struct incident *incident)
{
	const size_t count = incident->vector_count;
	const size_t rows = VECTOR_ROWS - is_upper_bound(incident); /* Its note takes one. */
	const size_t shown = count > rows ? rows - 1 : count;
	uint64_t packets = 0;

	for (size_t i = 0; i < count; i++)
		packets += incident->vectors[i].packets;
	for (size_t i = 0; i < shown; i++) {
		CLEANUP(free)
		char *text =
			xasprintf("%4s %s", percent_text(incident->vectors[i].packets, packets).s,
				  incident->vectors[i].text);

		print_row(i ? "" : "vectors", text);
	}
	if (shown < count)
		print_row("", text_format("     and %zu more", count - shown).s);
	if (!count)
		print_row("vectors", "not known");
}

/* Prints as many as fit in one row. */
static void print_tallies(const char *label, const struct tallies *tallies)
{
	struct text row = { "" };
	size_t shown = 0;

	for (; shown < tallies->count; shown++) {
		const struct text longer = text_format(
			"%s%s%s %s", row.s, shown ? ", " : "", tallies->items[shown].name,
			text_scaled((double)tallies->items[shown].packets).s);

		if (shown && strlen(longer.s) > TEXT_COLUMNS - strlen(", and 99 more"))
			break;
		row = longer;
	}
	if (shown < tallies->count)
		row = text_format("%s, and %zu more", row.s, tallies->count - shown);
	if (shown)
		print_row(label, row.s);
}

static void print_changes(const struct incident *incident)
{
	const size_t count = incident->change_count + incident->changes_left_out;
	const size_t shown =
		MIN(count > CHANGE_ROWS ? CHANGE_ROWS - 1 : count, incident->change_count);

	for (size_t i = 0; i < shown; i++) {
		CLEANUP(free)
		char *text =
			xasprintf("%s %s", text_local_time(incident->changes[i].time_s, "%T").s,
				  incident->changes[i].text);

		print_row(i ? "" : "changes", text);
	}
	if (shown < count)
		print_row("", text_format("and %zu more", count - shown).s);
}

static void print_incident(const struct incident *incident)
{
	CLEANUP(free) char *other = say_other_traffic(incident);

	print_row("incident", text_format("%s on %s, %s", incident->id,
					  incident->hosts.count ? incident->hosts.items[0] : "",
					  incident->ended_s ? "ended" : "open")
				      .s);
	print_row("time", text_format("%s for %s; %s of attack in %" PRIu64 " pulse%s",
				      text_local_time(incident->started_s, "%F %T %Z").s,
				      length_text(incident).s,
				      text_rough_time(incident->attack_seconds * NS_PER_S).s,
				      incident->pulses, incident->pulses == 1 ? "" : "s")
				  .s);
	print_row("peak", say_peak(incident).s);
	print_row("packets", text_format("%s: %s", text_scaled((double)incident->packets).s,
					 say_refused(incident).s)
				     .s);
	print_chart(incident);
	print_vectors(incident);
	print_tallies("sources", &incident->sources);
	print_tallies("refused", &incident->refusers);
	print_tallies("observed", &incident->observers);
	if (is_upper_bound(incident))
		print_row("", PROTECT_RETRY_NOTE);
	print_row("others", other);
	print_changes(incident);
}

static int earliest_first(const void *left, const void *right)
{
	return COMPARE(((const struct sampled_frame *)left)->time_us,
		       ((const struct sampled_frame *)right)->time_us);
}

static void print_capture(FILE *out, const struct incident *incident)
{
	const uint64_t us_per_s = NS_PER_S / NS_PER_US;
	CLEANUP(pcap_close) pcap_t *format = pcap_open_dead(DLT_EN10MB, FRAME_HEADER_BYTES);
	pcap_dumper_t *capture = pcap_dump_fopen(format, out);

	if (incident->frame_count)
		qsort(incident->frames, incident->frame_count, sizeof(*incident->frames),
		      earliest_first);
	else
		log_warning("the incident has no samples, so the capture is empty");
	for (size_t i = 0; capture && i < incident->frame_count; i++) {
		const struct sampled_frame *frame = &incident->frames[i];
		uint8_t headers[FRAME_HEADER_BYTES];
		size_t size;

		if (OPENSSL_hexstr2buf_ex(headers, sizeof(headers), &size, frame->hex, '\0'))
			pcap_dump((u_char *)capture,
				  &(struct pcap_pkthdr){ { (time_t)(frame->time_us / us_per_s),
							   (long)(frame->time_us % us_per_s) },
							 size,
							 frame->bytes },
				  headers);
	}
}

/* A NULL @path writes nothing, and "-" is standard output. */
static int write_out(const char *path, void (*print)(FILE *out, const struct incident *incident),
		     const struct incident *incident, struct error *err)
{
	if (!path)
		return 0;

	CLEANUP(fclose) FILE *file = strcmp(path, "-") ? fopen(path, "we") : NULL;
	FILE *out = strcmp(path, "-") ? file : stdout;

	if (out)
		print(out, incident);
	return out && !fflush(out) && !ferror(out) ? 0 :
						     fail(err, errno, "cannot write %s: %m", path);
}

static int incident(const struct invocation *invocation, struct error *err)
{
	const char *pcap = option_value(invocation, "pcap"),
		   *html = option_value(invocation, "html");
	const bool flowspec = option_value(invocation, "flowspec");
	const int printers = (pcap && !strcmp(pcap, "-")) + (html && !strcmp(html, "-")) +
			     (flowspec || invocation->json);
	CLEANUP(incident) struct incident incident = { 0 };
	CLEANUP(json_decref) json_t *reply = NULL;
	CLEANUP(free) char *path = xstrdup("/v1/incident");

	if (printers > 1)
		return usage_error(invocation, "only one thing can go to standard output");
	path_add(&path, "id", invocation->arguments[0]);
	path_add(&path, "frames", option_flag(invocation, "pcap"));

	int rc = client_call(&invocation->paths, &(struct request){ .path = path }, &reply, err);

	rc = rc ?: incident_decode(reply, &incident, err);
	rc = rc ?: write_out(pcap, print_capture, &incident, err);
	rc = rc ?: write_out(html, page_print, &incident, err);
	if (rc)
		return rc;
	json_object_del(reply, "frames");
	if (invocation->json)
		print_result(invocation, reply, NULL);
	else if (flowspec)
		flowspec_print(stdout, &incident);
	else if (!pcap && !html)
		print_incident(&incident);
	return 0;
}

const struct command incident_command = {
	.name = "incident",
	.arguments = "ID",
	.summary = "Show one attack, or write it out for a manager or an upstream",
	.examples = { "incident 20270102-031500" },
	.min_arguments = 1,
	.max_arguments = 1,
	.run = incident,
	.options = {
		{ "html", 0, "FILE", "write one page, which needs no other file" },
		{ "pcap", 0, "FILE", "write its sampled headers as a capture" },
		{ "flowspec", 0, NULL, "print rules for an upstream, in BIRD's syntax" },
		OPTION_JSON,
	},
};
