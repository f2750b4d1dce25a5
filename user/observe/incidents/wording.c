// SPDX-License-Identifier: MIT
#include "observe/incidents/wording.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "control/status/status.h"
#include "dataplane/counters.h"

const char *const event_names[EVENT_KINDS] = { "started", "grew", "ended" };

struct text bit_rate_text(uint64_t bits_per_s)
{
	const struct text scaled = text_scaled((double)bits_per_s);
	const int digits = (int)strspn(scaled.s, "0123456789.");

	return text_format("%.*s %sbit/s", digits, scaled.s, scaled.s + digits);
}

/* Only all is 100%, and only nothing is 0%. */
struct text percent_text(uint64_t part, uint64_t whole)
{
	const double percent = 100 * (double)part / (double)MAX(whole, 1);

	if (!part || part >= whole)
		return text_format(part ? "100%%" : "0%%");
	if (percent > 99 || percent < 1)
		return text_format("%.1f%%", fmin(fmax(percent, 0.1), 99.9));
	return text_format("%.0f%%", percent);
}

struct text length_text(const struct incident *incident)
{
	return text_rough_time(
		MAX(incident->latest_s - MIN(incident->started_s, incident->latest_s), 1) *
		NS_PER_S);
}

char *say_vectors(const struct incident *incident)
{
	const size_t count = incident->vector_count;

	if (!count)
		return xstrdup("packets of an unknown kind");
	if (count == 1)
		return xstrdup(incident->vectors->text);
	return xasprintf("%s and %zu other vector%s", incident->vectors->text, count - 1,
			 count == 2 ? "" : "s");
}

static struct text hosts_text(const struct incident *incident)
{
	return incident->hosts.count == 1 ? text_format("%s", incident->hosts.items[0]) :
					    text_format("%zu hosts", incident->hosts.count);
}

struct text say_peak(const struct incident *incident)
{
	return text_format("%s packets/s (%s)", text_scaled((double)incident->peak.packets).s,
			   bit_rate_text(incident->peak.bits).s);
}

bool is_upper_bound(const struct incident *incident)
{
	for_each_item(observer, &incident->observers)
		if (!strcmp(observer->name, reason_name(NULL, HG_REASON_PROTECT)))
			return incident_is_observed(incident);
	return false;
}

struct text say_refused(const struct incident *incident)
{
	if (incident_is_observed(incident))
		return text_format("%s refused, and %s%s more would be but for observe",
				   percent_text(incident->refused, incident->packets).s,
				   is_upper_bound(incident) ? "up to " : "",
				   percent_text(incident->would_refuse, incident->packets).s);
	return text_format("%s refused", percent_text(incident->refused, incident->packets).s);
}

/* A start is announced within its first second, which may be partly calm. */
char *say_event(enum incident_event event, const struct incident *incident)
{
	CLEANUP(free) char *vectors = say_vectors(incident);
	const struct text verb =
		event == EVENT_ENDED ?
			text_format("ended after %s", length_text(incident).s) :
			text_format(event == EVENT_GREW ? "grew tenfold" : "started");

	return xasprintf("Incident %s on %s %s: %s, %s %s, %s%s.", incident->id,
			 hosts_text(incident).s, verb.s, vectors,
			 event == EVENT_ENDED ? "peaking at" : "at least", say_peak(incident).s,
			 say_refused(incident).s,
			 is_upper_bound(incident) ? "; " PROTECT_RETRY_NOTE : "");
}

struct text refused_share_text(const struct incident *incident)
{
	const bool is_observed = incident_is_observed(incident);
	uint64_t packets = 0, refused = 0;

	for_each_in(vector, incident->vectors, incident->vector_count) {
		packets += vector->packets;
		refused += vector->refused + (is_observed ? vector->would_refuse : 0);
	}
	if (packets)
		return text_format("%s of the attack", percent_text(refused, packets).s);
	return text_format(
		"%s of all packets",
		percent_text(incident->refused + (is_observed ? incident->would_refuse : 0),
			     incident->packets)
			.s);
}

static struct text outcome_text(const struct incident *incident)
{
	if (incident_is_observed(incident))
		return text_format("headgate was observing, and would have refused %s%s",
				   is_upper_bound(incident) ? "up to " : "",
				   refused_share_text(incident).s);
	return text_format("headgate refused %s",
			   incident->refused ? refused_share_text(incident).s : "none of it");
}

static struct text usual_share_text(const struct other_traffic *other)
{
	const double percent = 100 * (double)other->passed / (double)other->usual;

	/* Samples, and traffic's own ups and downs, allow no finer statement. */
	if (percent >= 85 && percent <= 115)
		return text_format("at its usual rate");
	return percent < 200 ? text_format("at %.0f%% of its usual rate", percent) :
			       text_format("at %.0f times its usual rate", percent / 100);
}

char *say_summary(const struct incident *incident)
{
	CLEANUP(free) char *vectors = say_vectors(incident);
	const struct text pulses = text_format(" in %" PRIu64 " pulses", incident->pulses);
	const struct text other = incident->other.usual ?
					  text_format(", and other traffic passed %s",
						      usual_share_text(&incident->other).s) :
					  (struct text){ "" };

	return xasprintf("For %s%s, %s received %s,%s peaking at %s. %s%s%s.",
			 length_text(incident).s, incident->ended_s ? "" : " so far",
			 hosts_text(incident).s, vectors, incident->pulses > 1 ? pulses.s : "",
			 say_peak(incident).s, outcome_text(incident).s, other.s,
			 is_upper_bound(incident) ? "; " PROTECT_RETRY_NOTE : "");
}

char *say_other_traffic(const struct incident *incident)
{
	const struct other_traffic *other = &incident->other;
	const double seconds = (double)MAX(other->seconds, 1);
	const uint64_t all = other->passed + other->refused;

	if (!other->seconds)
		return xstrdup("Not known, since there are no samples.");
	if (!all && !other->usual)
		return xstrdup("There was none outside the vectors.");

	const struct text usual =
		text_format(" (usually %s)", text_scaled(ceil((double)other->usual / seconds)).s);

	return xasprintf("%s packets/s outside the vectors%s; %s %s.",
			 text_scaled(ceil((double)all / seconds)).s, other->usual ? usual.s : "",
			 other->refused || other->would_refuse ?
				 percent_text(other->refused + other->would_refuse, all).s :
				 "none",
			 other->would_refuse ? "would be refused" : "refused");
}
