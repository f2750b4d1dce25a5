// SPDX-License-Identifier: MIT
#include "observe/incidents/page.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "observe/incidents/chart.h"
#include "observe/incidents/wording.h"

#define MOST_BARS 450
#define PLOT_HEIGHT 1000
#define MOST_LEVELS 4
#define MOST_TICKS 7
#define TICK_MARGIN 0.04 /* of the width, which a label needs on its right */
#define MARK_GAP 0.03	 /* of the width, between two marks of changes */
#define SHOWN_SOURCES 10

extern const char page_css[];

__asm__(".pushsection .rodata\n"
	"page_css: .incbin \"user/observe/incidents/page.css\"\n.byte 0\n"
	".popsection");

/* Prints @text as text, whatever it holds, between two pieces of markup. */
static void print_text(FILE *out, const char *before, const char *text, const char *after)
{
	fputs(before, out);
	for (; *text; text++)
		if (strchr("&<>\"'", *text))
			fprintf(out, "&#%d;", *text);
		else
			fputc(*text, out);
	fputs(after, out);
}

static const char *host_of(const struct incident *incident)
{
	return incident->hosts.count ? incident->hosts.items[0] : "";
}

static void print_head(FILE *out, const struct incident *incident)
{
	fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
	      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	      "<meta http-equiv=\"Content-Security-Policy\""
	      " content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
	      out);
	print_text(out, "<title>Incident ", incident->id, "");
	print_text(out, " on ", host_of(incident), "</title>\n");
	fprintf(out, "<style>%s</style>\n</head>\n", strchr(page_css, '\n'));
}

/* The unit of @value is what follows its first space. */
static void print_figure(FILE *out, const char *name, struct text value)
{
	const int digits = (int)strcspn(value.s, " ");

	fprintf(out, "<div><dt>%s</dt><dd>%.*s <small>%s</small></dd></div>\n", name, digits,
		value.s, value.s + digits);
}

static void print_summary(FILE *out, const struct incident *incident)
{
	CLEANUP(free) char *summary = say_summary(incident);

	print_text(out, "<header>\n<p class=\"faint\">Incident ", incident->id, " ");
	fprintf(out, "<span class=\"state %1$s\">%1$s</span></p>\n",
		incident->ended_s ? "ended" : "open");
	print_text(out,
		   incident->refused || incident->would_refuse ? "<h1>Flood on " : "<h1>Surge on ",
		   host_of(incident), "");
	fprintf(out, ", %s</h1>\n", text_utc(incident->started_s, "%-d %B %Y, %R&nbsp;UTC").s);
	print_text(out, "<p class=\"summary\">", summary, "</p>\n<dl>\n");
	print_figure(out, "Peak packet rate",
		     text_format("%s packets/s", text_scaled((double)incident->peak.packets).s));
	print_figure(out, "Peak bit rate", bit_rate_text(incident->peak.bits));
	print_figure(out, "Duration",
		     incident->pulses > 1 ? text_format("%s in %" PRIu64 " pulses",
							length_text(incident).s, incident->pulses) :
					    length_text(incident));
	print_figure(out, incident_is_observed(incident) ? "Would be refused" : "Refused",
		     refused_share_text(incident));
	fputs("</dl>\n</header>\n", out);
}

/* Returns 1, 2 or 5 times a power of ten, of which at most @most reach @highest. */
static double round_step(double highest, int most)
{
	const double power = pow(10, floor(log10(fmax(highest / most, 1))));
	const double needed = highest / most / power;

	return power * (needed <= 1 ? 1 : needed <= 2 ? 2 : needed <= 5 ? 5 : 10);
}

static struct text level_text(double level)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T" };
	const int thousands = level < 1 ? 0 : (int)fmin(log10(level) / 3, 4);

	return text_format("%g%s", level / pow(1000, thousands), prefixes[thousands]);
}

static double position_of(const struct chart *chart, uint64_t time_s)
{
	return ((double)time_s - (double)chart->first_s) / (double)(chart->bar_s * chart->count);
}

static void print_ticks(FILE *out, const struct chart *chart)
{
	static const uint64_t gaps_s[] = {
		1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600
	};
	const uint64_t least_s = chart->bar_s * chart->count / MOST_TICKS + 1;
	uint64_t gap_s = roundup(least_s, 3600);

	for (size_t i = ARRAY_SIZE(gaps_s); i-- && gaps_s[i] >= least_s;)
		gap_s = gaps_s[i];
	for (uint64_t time_s = roundup(chart->first_s, gap_s);
	     position_of(chart, time_s) <= 1 - TICK_MARGIN; time_s += gap_s)
		fprintf(out,
			"<div class=\"axis x%s\" style=\"left:%.2f%%\"><span>%s</span></div>\n",
			time_s / gap_s % 2 ? " wide" : "", 100 * position_of(chart, time_s),
			gap_s < 60 ? text_utc(time_s, "%T").s : text_utc(time_s, "%R").s);
}

/* Draws the height at @offset in each struct bar, as one outline. */
static void print_area(FILE *out, const struct chart *chart, const char *name, size_t offset,
		       double top)
{
	long drawn = PLOT_HEIGHT;

	fprintf(out, "<path class=\"%s\" d=\"M0 %d", name, PLOT_HEIGHT);
	for (size_t i = 0; i < chart->count; i++) {
		const uint64_t *value = (const void *)((const char *)&chart->bars[i] + offset);
		const long y = lround(PLOT_HEIGHT * (1 - (double)*value / top));

		if (TAKE(drawn, y) != y)
			fprintf(out, "H%zuV%ld", i, y);
	}
	fprintf(out, "H%zuV%dZ\"/>\n", chart->count, PLOT_HEIGHT);
}

static void print_marks(FILE *out, const struct incident *incident, const struct chart *chart)
{
	double free_from = 0;

	for (size_t i = 0; i < incident->change_count; i++) {
		const double position = position_of(chart, incident->changes[i].time_s);

		if (position < free_from || position > 1)
			continue;
		free_from = position + MARK_GAP;
		fprintf(out,
			"<div class=\"mark\" style=\"left:%.2f%%\"><span class=\"number\">%zu</span></div>\n",
			100 * position, i + 1);
	}
}

static void print_legend(FILE *out, const struct incident *incident, const struct chart *chart)
{
	bool has_gap = false;

	for (size_t i = 0; i < chart->count; i++)
		has_gap |= !chart->bars[i].is_known;
	fputs("<span><i class=\"passed\"></i>Passed</span>", out);
	if (incident->would_refuse)
		fputs("<span><i class=\"observed\"></i>Would be refused</span>", out);
	if (incident->refused)
		fputs("<span><i class=\"refused\"></i>Refused</span>", out);
	if (incident->change_count)
		fputs("<span><span class=\"number\">1</span> Change</span>", out);
	if (has_gap)
		fputs("<span><i class=\"unknown\"></i>Not recorded</span>", out);
}

/* The drawing stretches to any width, so its labels are HTML around it. */
static void print_chart(FILE *out, const struct incident *incident, enum measure measure)
{
	CLEANUP(chart) struct chart chart = chart_of(incident, MOST_BARS, measure);
	const bool is_main = measure == MEASURE_PACKETS;
	const char *title = is_main ? "Packets a second" : "Bits a second";
	const double step =
		round_step((double)chart.highest, is_main ? MOST_LEVELS : MOST_LEVELS - 1);
	const int levels = (int)ceil((double)chart.highest / step);

	fprintf(out, "<figure>\n<figcaption><b>%s</b>", title);
	if (is_main)
		print_legend(out, incident, &chart);
	fprintf(out, "</figcaption>\n<div class=\"plot%s\">\n", is_main ? "" : " low");
	for (int level = 0; level <= levels; level++)
		fprintf(out, "<div class=\"axis y\" style=\"top:%.2f%%\"><span>%s</span></div>\n",
			100 - 100.0 * level / levels, level_text(level * step).s);
	fprintf(out,
		"<svg viewBox=\"0 0 %zu %d\" preserveAspectRatio=\"none\" role=\"img\" aria-label=\"%s\">\n",
		chart.count, PLOT_HEIGHT, title);
	for (size_t i = 0; i < chart.count; i++)
		if (!chart.bars[i].is_known)
			fprintf(out,
				"<path class=\"unknown\" shape-rendering=\"crispEdges\" d=\"M%zu 0h1V%dh-1Z\"/>\n",
				i, PLOT_HEIGHT);
	if (incident->refused)
		print_area(out, &chart, "refused", offsetof(struct bar, total), levels * step);
	if (incident->would_refuse)
		print_area(out, &chart, "observed", offsetof(struct bar, passed), levels * step);
	print_area(out, &chart, "passed", offsetof(struct bar, admitted), levels * step);
	fputs("</svg>\n", out);
	print_ticks(out, &chart);
	if (is_main)
		print_marks(out, incident, &chart);
	fputs("</div>\n</figure>\n", out);
}

static void print_vectors(FILE *out, const struct incident *incident)
{
	const bool observed = incident_is_observed(incident);

	if (!incident->vector_count)
		return;
	fprintf(out,
		"<section>\n<h2>What arrived</h2>\n<table>\n<tr><th>Vector</th><th class=\"wide\">Seen (UTC)</th>"
		"<th class=\"figure\">Packets</th><th class=\"figure\">%s</th></tr>\n",
		observed ? "Would refuse" : "Refused");
	for_each_in(vector, incident->vectors, incident->vector_count) {
		print_text(out, "<tr><td>", vector->text, "</td>");
		fprintf(out,
			"<td class=\"tight wide\">%s &ndash; %s</td><td class=\"figure\">%s</td>"
			"<td class=\"figure\">%s</td></tr>\n",
			text_utc(vector->started_s, "%T").s, text_utc(vector->latest_s, "%T").s,
			text_scaled((double)vector->packets).s,
			percent_text(vector->refused + (observed ? vector->would_refuse : 0),
				     vector->packets)
				.s);
	}
	fputs("</table>\n</section>\n", out);
}

static struct text other_rate_text(uint64_t packets, const struct other_traffic *other)
{
	return text_scaled(ceil((double)packets / (double)other->seconds));
}

static void print_other_traffic(FILE *out, const struct other_traffic *other)
{
	const uint64_t all = other->passed + other->refused;

	if (!other->seconds || (!all && !other->usual))
		return;
	fprintf(out,
		"<section>\n<h2>How other traffic fared</h2>\n<p>During the attack, <b>%s packets/s</b> passed outside these vectors",
		other_rate_text(other->passed, other).s);
	if (other->usual)
		fprintf(out, ", against %s before it", other_rate_text(other->usual, other).s);
	fprintf(out, ". <b>%s</b> of that traffic %s refused.</p>\n",
		other->refused || other->would_refuse ?
			percent_text(other->refused + other->would_refuse, all).s :
			"None",
		other->would_refuse ? "would have been" : "was");
	fputs("<p class=\"faint\">A real packet of the same kind as a vector, and to the same target, is counted with that vector.</p>\n</section>\n",
	      out);
}

static void print_tallies(FILE *out, const char *title, const char *column,
			  const struct tallies *tallies, uint64_t whole)
{
	if (!tallies->count)
		return;
	fprintf(out,
		"<section>\n<h2>%s</h2>\n<table>\n<tr><th>%s</th><th class=\"figure\">Packets</th>"
		"<th class=\"figure\">Of all</th></tr>\n",
		title, column);
	for (size_t i = 0; i < MIN(tallies->count, SHOWN_SOURCES); i++) {
		print_text(out, "<tr><td>", tallies->items[i].name, "</td>");
		fprintf(out, "<td class=\"figure\">%s</td><td class=\"figure\">%s</td></tr>\n",
			text_scaled((double)tallies->items[i].packets).s,
			percent_text(tallies->items[i].packets, whole).s);
	}
	fputs("</table>\n</section>\n", out);
}

static void print_changes(FILE *out, const struct incident *incident)
{
	if (!incident->change_count)
		return;
	fputs("<section>\n<h2>Changes by operators</h2>\n<table>\n", out);
	for (size_t i = 0; i < incident->change_count; i++) {
		fprintf(out,
			"<tr><td class=\"tight\"><span class=\"number\">%zu</span>&ensp;%s</td>",
			i + 1, text_utc(incident->changes[i].time_s, "%T").s);
		print_text(out, "<td>", incident->changes[i].text, "</td></tr>\n");
	}
	fputs("</table>\n", out);
	if (incident->changes_left_out)
		fprintf(out, "<p class=\"faint\">The host's log has %" PRIu64 " more.</p>\n",
			incident->changes_left_out);
	fputs("</section>\n", out);
}

static void print_upstream_rules(FILE *out, const struct incident *incident)
{
	size_t count = 0;

	for_each_in(vector, incident->vectors, incident->vector_count) {
		for (size_t i = 0; i < vector->rule_count; i++) {
			if (vector->rules[i].is_harmful)
				continue;
			if (!count++)
				fputs("<section>\n<h2>What an upstream could drop</h2>\n<table>\n",
				      out);
			print_text(out, "<tr><td><code>", vector->rules[i].flow, "</code><br>");
			print_text(out, "<span class=\"faint\">Against ", vector->kind, ". ");
			print_text(out, "Expected harm: ", vector->rules[i].harm,
				   ".</span></td></tr>\n");
		}
	}
	fputs(count ? "</table>\n</section>\n" : "", out);
}

void page_print(FILE *out, const struct incident *incident)
{
	print_head(out, incident);
	fputs("<body>\n", out);
	print_summary(out, incident);
	if (incident->moment_count) {
		fputs("<section>\n<h2>Timeline (UTC)</h2>\n", out);
		print_chart(out, incident, MEASURE_PACKETS);
		print_chart(out, incident, MEASURE_BITS);
		fputs("</section>\n", out);
	}
	print_vectors(out, incident);
	print_other_traffic(out, &incident->other);
	fputs("<div class=\"pair\">\n", out);
	print_tallies(out, "What refused it", "Rule or reason", &incident->refusers,
		      incident->packets);
	print_tallies(out, "What would have refused it", "Rule or reason", &incident->observers,
		      incident->packets);
	print_tallies(out, "Heaviest sources", "Source", &incident->sources, incident->packets);
	fputs("</div>\n", out);
	print_changes(out, incident);
	print_upstream_rules(out, incident);
	fputs("<footer>Times are in UTC. Peaks, totals and the timeline are exact counts of the IP"
	      " packets that reached this host. Vectors, sources and other traffic are estimated from"
	      " samples. Written by headgate " HEADGATE_VERSION ".</footer>\n</body>\n</html>\n",
	      out);
}
