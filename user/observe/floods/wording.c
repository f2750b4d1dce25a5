// SPDX-License-Identifier: MIT
#include "observe/floods/wording.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define LEAST_TEXT_BYTES 3
#define COUNTABLE_SOURCES 100 /* A sample misses some of any more. */

struct text share_text(double fraction)
{
	if (fraction <= 0)
		return text_format("none");
	if (fraction < 0.01)
		return text_format("under 1%%");
	return text_format("%.0f%%", 100 * fmin(fraction, 1));
}

static const char *why_flood(const struct finding *finding)
{
	switch (finding->remedy) {
	case REMEDY_LIMIT_SOURCES:
		return finding->per_network ? "A few networks send far more than any calm one." :
					      "Some sources send far more than any calm one.";
	case REMEDY_CAP_UNASKED:
		return role_of(&finding->signature) == ROLE_ANSWERS ?
			       "They are replies, as from reflectors." :
			       "They are unlike those of any calm connection.";
	default:
		return "Most never come back: they look forged.";
	}
}

static void say_odd_repeats(FILE *out, const struct finding *finding)
{
	CLEANUP(free) char *match = signature_text(&finding->signature, NULL);

	fputs(role_of(&finding->service) == ROLE_OPENS ?
		      "They come back, but few finish a handshake: a forger who repeats, or clients that get no answer." :
		      "They come back: bots, a forger who repeats, or a new kind of client.",
	      out);
	if (finding->signature.count > finding->service.count)
		fprintf(out, " Unlike calm traffic, nearly all fit %s.", match);
}

static void say_why_no_rule(FILE *out, const struct finding *finding)
{
	const struct text heaviest = prefix_text(&finding->heaviest_source);
	const char *refuser = *finding->refuser ? finding->refuser : "(removed)";

	switch (finding->remedy) {
	case NO_RULE_CONTAINED:
		fprintf(out, "Contained already by %s: %s/s pass.",
			finding->refuser_reason == HG_REASON_PROTECT ?
				"`protect`" :
				text_format("rule %s", refuser).s,
			text_scaled(finding->passing_per_s).s);
		if (finding->refuser_needs_seen)
			fputs(" Add `seen` to its `spare`, or new clients compete with the flood.",
			      out);
		break;
	case NO_RULE_MODEST_FORGERY:
		fputs(role_of(&finding->service) == ROLE_ASKS ?
			      "Most never come back: they are forged, or clients that ask only once." :
			      "Most never come back or finish a handshake: they look forged.",
		      out);
		break;
	case NO_RULE_ODD_REPEATS:
		say_odd_repeats(out, finding);
		break;
	case NO_RULE_FEW_FLOWS:
		fprintf(out, "A few flows, which may be real transfers; %s sends most.",
			heaviest.s);
		break;
	case NO_RULE_KNOWN_SOURCE:
		fprintf(out,
			"%s sends most, but calm traffic has it too: it is a client, or forged as one.",
			heaviest.s);
		break;
	case NO_RULE_LONG_EXEMPTION:
		fprintf(out,
			"Some sources are heavy, but rule %s exempts too many to repeat here; tighten it with `headgate set`.",
			refuser);
		break;
	case NO_RULE_TOO_LITTLE_CALM:
		fputs("There is too little calm traffic to judge them.", out);
		if (finding->sources < MANY_SOURCES)
			fprintf(out, " %s sends most.", heaviest.s);
		break;
	default:
		fputs(role_of(&finding->service) == ROLE_CONTINUES ?
			      "They look like open connections." :
			      "Packets cannot tell them from clients.",
		      out);
	}
}

void say_finding(FILE *out, const struct finding *finding)
{
	fprintf(out, "%s: %s %s/s (calm: %s) from %zu%s source%s. ",
		service_name(&finding->service).s, text_scaled(finding->arriving_per_s).s,
		service_unit(&finding->service), text_scaled(finding->calm_per_s).s,
		finding->sources, finding->sources > COUNTABLE_SOURCES ? "+" : "",
		finding->sources == 1 ? "" : "s");
	if (finding_has_rule(finding))
		fputs(why_flood(finding), out);
	else
		say_why_no_rule(out, finding);
	if (finding->essential_per_s >= 1)
		fprintf(out, " %s/s are essential to the network, and pass before any rule.",
			text_scaled(finding->essential_per_s).s);
}

/* Returns the pattern's letters and digits, with one @gap wherever other bytes part them. */
static struct text words_in(const struct condition *pattern, char gap, size_t *longest)
{
	struct text words = { "" };
	size_t length = 0, run = 0;

	*longest = 0;
	for (size_t i = 0; i < pattern->length; i++) {
		const uint8_t byte = pattern->bytes[i];

		run = isascii(byte) && (isalnum(byte) || byte == '-') ? run + 1 : 0;
		if (run == 1 && length)
			words.s[length++] = gap;
		if (run)
			words.s[length++] = (char)byte;
		*longest = hg_max(*longest, run);
	}
	return words;
}

void say_payload(FILE *out, const struct finding *finding)
{
	static const uint8_t zeros[CONDITION_BYTES], type_any[] = { 0, 0, 255 };
	const struct condition *pattern = signature_find(&finding->signature, FIELD_PAYLOAD);
	const bool is_dns = signature_value(&finding->service, FIELD_PORT) == DNS_PORT;
	size_t longest;

	if (!pattern)
		return;

	const struct text words = words_in(pattern, is_dns ? '.' : ' ', &longest);

	if (is_dns && memmem(pattern->bytes, pattern->length, type_any, sizeof(type_any)))
		fputs(" They ask for the record type ANY.", out);
	else if (longest >= LEAST_TEXT_BYTES && is_dns)
		fprintf(out, " They ask for names with \"%s\" in them.", words.s);
	else if (longest >= LEAST_TEXT_BYTES)
		fprintf(out, " The payload has the text \"%s\".", words.s);
	else
		fprintf(out, " The payload has %u %s byte%s at offset %u.", pattern->length,
			memcmp(pattern->bytes, zeros, pattern->length) ? "fixed binary" : "zero",
			pattern->length == 1 ? "" : "s", pattern->offset);
}

static void say_harm_to(FILE *out, const struct harm *harm)
{
	const char *unit = service_unit(&harm->service);

	fprintf(out, " %s: ", service_name(&harm->service).s);
	if (harm->calm_samples < ENOUGH_CALM_SAMPLES)
		fprintf(out, "too little calm traffic to judge; %s may need one retry.", unit);
	else if (harm->delayed > 0)
		fprintf(out, "%s of %s may need one retry.", share_text(harm->delayed).s, unit);
	else
		fprintf(out, "none, by %zu calm %s.", harm->calm_samples, unit);
}

void say_harm(FILE *out, const struct finding *finding, size_t most)
{
	const enum packet_role role = role_of(&finding->signature);

	if (role == ROLE_ANSWERS) {
		fputs("Harm: none to queries, or to replies that this host asked for.", out);
		return;
	}
	if (role == ROLE_CONTINUES) {
		fprintf(out, "Harm to %s: none to new connections, and open ones are spared.",
			service_name(&finding->service).s);
		return;
	}
	fputs("Harm to", out);
	if (!finding->harm_count)
		say_harm_to(out, &(struct harm){ finding->service, 0, finding->calm_samples });
	for (size_t i = 0; i < finding->harm_count && i < most; i++)
		say_harm_to(out, &finding->harms[i]);
	if (finding->harm_count > most)
		fprintf(out, " No more to %zu others.", finding->harm_count - most);
}
