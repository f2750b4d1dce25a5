// SPDX-License-Identifier: MIT
#include "observe/floods/report.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/clock.h"
#include "observe/floods/wording.h"
#include "observe/traffic/top_keys.h"

#define SCREEN_COLUMNS 80
#define SCREEN_LINES 23 /* The last line is the prompt's. */
#define HARMS_SHOWN 3

/* How much of a diagnosis the file has. */
struct layout {
	const struct diagnosis *diagnosis;
	bool enforce;
	bool is_terse; /* A rule's only comment is its harm, and a finding without one has none. */
	size_t count;  /* of the findings, from the first */
};

/* A text in the making. */
struct draft {
	FILE *out;
	char *text;
	size_t size;
};

static FILE *draft_begin(struct draft *draft)
{
	return draft->out = open_memstream(&draft->text, &draft->size);
}

/* The caller frees the result. */
static char *draft_end(struct draft *draft)
{
	fclose(draft->out);
	return draft->text;
}

/* Ends @draft, and prints it with line breaks at those spaces that follow @breaks, if given. */
static void print_wrapped(FILE *out, struct draft *draft, const char *first, const char *later,
			  const char *breaks)
{
	CLEANUP(free) char *text = draft_end(draft);

	for (const char *rest = text, *indent = first; *rest; indent = later) {
		const size_t room = SCREEN_COLUMNS - 1 - strlen(indent);
		size_t length = strlen(rest);

		for (size_t i = 1, whole = length; whole > room && i < whole; i++)
			if (rest[i] == ' ' && (!breaks || strchr(breaks, rest[i - 1])) &&
			    (i <= room || length == whole))
				length = i;
		fprintf(out, "%s%.*s\n", indent, (int)length, rest);
		rest += length + (rest[length] == ' ');
	}
}

static double share(double part, double whole)
{
	return whole > 0 ? round(fmin(part / whole, 1) * 1e5) / 1e5 : 0;
}

static double excess_per_s(const struct diagnosis *diagnosis)
{
	return diagnosis->passing_per_s - diagnosis->calm_per_s;
}

/* The name fits SUGGESTED_RULE_NAMES, and is the same for the same rule against the same flood. */
static struct text name_of(const struct finding *finding)
{
	CLEANUP(free) char *match = signature_text(&finding->signature, NULL);
	const int port = signature_value(&finding->signature, FIELD_PORT);
	const int source_port = signature_value(&finding->signature, FIELD_SOURCE_PORT);
	struct text where = { "" };
	unsigned char digest[SHA256_DIGEST_LENGTH];

	if (port >= 0)
		where = text_format("-%d", port);
	else if (source_port >= 0)
		where = text_format("-from-%d", source_port);
	SHA256((const unsigned char *)match, strlen(match), digest);
	return text_format("flood-%s%s-%02x%02x",
			   protocol_text(signature_value(&finding->signature, FIELD_PROTO)).s,
			   where.s, digest[0], (uint8_t)(digest[1] + finding->remedy));
}

static char *match_of(const struct finding *finding)
{
	const struct list exempt = { .ranges = (struct range *)finding->exempt,
				     .count = finding->exempt_count,
				     .parts = &(struct list_part){ 0 } };

	return signature_text(&finding->signature, exempt.count ? &exempt : NULL);
}

static struct text spares_of(const struct finding *finding)
{
	const int protocol = signature_value(&finding->signature, FIELD_PROTO);
	const bool opens = role_of(&finding->signature) == ROLE_OPENS;
	const bool is_cap = finding->remedy != REMEDY_LIMIT_SOURCES;
	const bool can_be_established =
		protocol == IPPROTO_UDP ? is_cap || !opens : protocol == IPPROTO_TCP && !opens;

	/* Real bots are returning and seen, so a rate for each source spares neither. */
	return text_format("trusted%s%s%s", can_be_established ? ", established" : "",
			   is_cap ? ", returning" : "",
			   finding->remedy == REMEDY_CAP_NEWCOMERS ? ", seen" : "");
}

static void print_rule(FILE *out, const struct finding *finding, bool enforce)
{
	CLEANUP(free) char *match = match_of(finding);
	struct draft draft;

	fprintf(draft_begin(&draft), "{name: %s, match: %s, %srate: %" PRIu64 "/s, ",
		name_of(finding).s, match,
		finding->remedy != REMEDY_LIMIT_SOURCES ? "per: all, " :
		finding->per_network			? "per: {ipv4: 24, ipv6: 48}, " :
							  "",
		finding->rate_per_s);
	if (finding->burst != finding->rate_per_s)
		fprintf(draft.out, "burst: %" PRIu64 ", ", finding->burst);
	fprintf(draft.out, "spare: [%s]%s}", spares_of(finding).s,
		!enforce ? ", action: observe" : "");
	print_wrapped(out, &draft, "- ", "   ", ",");
}

static void print_finding(FILE *out, const struct finding *finding, const struct layout *layout)
{
	struct draft draft;

	if (!layout->is_terse) {
		say_finding(draft_begin(&draft), finding);
		if (finding_has_rule(finding))
			say_payload(draft.out, finding);
		print_wrapped(out, &draft, "# ", "# ", NULL);
	}
	if (!finding_has_rule(finding))
		return;
	say_harm(draft_begin(&draft), finding, layout->is_terse ? 1 : HARMS_SHOWN);
	print_wrapped(out, &draft, "# ", "# ", NULL);
	print_rule(out, finding, layout->enforce);
}

struct totals {
	size_t rules, rules_left_out;
	double caught_per_s, harm_per_s;
	bool delays;
};

static struct totals totals_of(const struct layout *layout)
{
	struct totals totals = { 0 };

	for (size_t i = 0; i < layout->diagnosis->count; i++) {
		const struct finding *finding = &layout->diagnosis->findings[i];

		if (!finding_has_rule(finding))
			continue;
		if (i >= layout->count) {
			totals.rules_left_out++;
			continue;
		}
		totals.rules++;
		totals.caught_per_s += finding->caught_per_s;
		totals.harm_per_s += finding->harm_per_s;
		totals.delays |= (finding->remedy == REMEDY_CAP_NEWCOMERS &&
				  role_of(&finding->signature) != ROLE_CONTINUES);
	}
	return totals;
}

static const char *why_no_rules(const struct diagnosis *diagnosis)
{
	const double excess = excess_per_s(diagnosis);
	double examined_per_s = 0;

	for (size_t i = 0; i < diagnosis->count; i++)
		examined_per_s += diagnosis->findings[i].passing_per_s;
	if (excess - examined_per_s >= fmax(diagnosis->calm_per_s, LEAST_FLOOD_PER_S))
		return "the excess is of many protocols. Try a `per: all` rate that spares `seen`, for {not: {proto: [tcp, udp, icmp]}}.";
	if (!diagnosis->count && diagnosis->calm_samples >= ENOUGH_CALM_SAMPLES)
		return "there is no great excess, so no rule is needed.";
	switch (diagnosis->count ? diagnosis->findings->remedy : NO_RULE_TOO_LITTLE_CALM) {
	case NO_RULE_CONTAINED:
		return "the flood is contained already, so no rule is needed.";
	case NO_RULE_TOO_LITTLE_CALM:
		return "no rule, since there is too little calm traffic to judge.";
	case NO_RULE_LIKE_CLIENTS:
		return "no rule. This may be a crowd, or an attack that packets cannot tell from clients. `headgate top --by network` shows whether a few networks send it.";
	case NO_RULE_MODEST_FORGERY:
		return "no rule, since one with room for calm traffic would refuse little. `protect` sheds such packets above its floor, so turn that on or lower the floor.";
	case NO_RULE_ODD_REPEATS:
		return "no rule, since a client that retries looks the same. If they have a pattern that no client needs, write a `per: all` rate for it that does not spare `seen`.";
	case NO_RULE_FEW_FLOWS:
		return "no rule, since any could slow a real transfer. If that source is no client, `headgate ban` it.";
	default:
		return "no rule, since any could also refuse real clients.";
	}
}

static void say_verdict(FILE *out, const struct layout *layout)
{
	const struct totals totals = totals_of(layout);
	const bool is_one = totals.rules == 1;

	if (!totals.rules) {
		fputs(why_no_rules(layout->diagnosis), out);
		return;
	}
	fprintf(out, "%s%s %s %s of the excess.%s", layout->enforce ? "" : "with --enforce, ",
		is_one ? "this rule" : "these rules",
		!layout->enforce ? "would refuse" :
		is_one		 ? "refuses" :
				   "refuse",
		share_text(share(totals.caught_per_s, excess_per_s(layout->diagnosis))).s,
		totals.delays ? " A new client may need one retry." : "");
	if (totals.rules_left_out)
		fprintf(out, " Then ask again, for %zu more.", totals.rules_left_out);
}

static char *file_of(const struct layout *layout)
{
	const struct diagnosis *diagnosis = layout->diagnosis;
	struct draft file, verdict;
	FILE *out = draft_begin(&file);

	fprintf(out, "# Now %s packets/s. Calm traffic has %s/s, by %zu samples over %s.\n",
		text_scaled(diagnosis->arriving_per_s).s, text_scaled(diagnosis->calm_per_s).s,
		diagnosis->calm_samples,
		text_rough_time((uint64_t)ceil(diagnosis->calm_seconds) * NS_PER_S).s);
	fputs(totals_of(layout).rules ? "rules:\n" : "rules: []\n", out);
	for (size_t i = 0; i < layout->count; i++)
		print_finding(out, &diagnosis->findings[i], layout);
	fputs("Verdict: ", draft_begin(&verdict));
	say_verdict(verdict.out, layout);
	print_wrapped(out, &verdict, "# ", "# ", NULL);
	return draft_end(&file);
}

static bool fits_screen(const struct layout *layout)
{
	CLEANUP(free) char *file = file_of(layout);
	size_t lines = 0;

	for (const char *at = file; (at = strchr(at, '\n')); at++)
		lines++;
	return lines <= SCREEN_LINES;
}

/* The last findings go first if they have no rule, then the evidence, and then the last rules. */
static struct layout fit_to_screen(const struct diagnosis *diagnosis, bool enforce)
{
	struct layout layout = { diagnosis, enforce, false, diagnosis->count };

	while (layout.count > 1 && !fits_screen(&layout))
		if (!layout.is_terse && finding_has_rule(&diagnosis->findings[layout.count - 1]))
			layout.is_terse = true;
		else
			layout.count--;
	return layout;
}

static json_t *describe_harms(const struct finding *finding)
{
	json_t *harms = json_array();

	for_each_in(harm, finding->harms, finding->harm_count)
		json_array_append_new(harms, json_pack("{s:s, s:s, s:I, s:f}", "service",
						       service_name(&harm->service).s, "counted",
						       service_unit(&harm->service), "calm_samples",
						       (json_int_t)harm->calm_samples, "retried",
						       share(harm->delayed, 1)));
	return harms;
}

static json_t *describe_rule(const struct finding *finding, const struct diagnosis *diagnosis)
{
	CLEANUP(free) char *match = match_of(finding);

	return json_pack("{s:s, s:s, s:s, s:f, s:f, s:I, s:f, s:f, s:o}", "name",
			 name_of(finding).s, "match", match, "remedy",
			 finding->remedy == REMEDY_LIMIT_SOURCES ? "source-rate" : "shared-rate",
			 "packets_per_second", round(finding->arriving_per_s), "calm_per_second",
			 round(finding->calm_per_s * 100) / 100, "sources",
			 (json_int_t)finding->sources, "caught",
			 share(finding->caught_per_s, excess_per_s(diagnosis)), "harm",
			 share(finding->harm_per_s, diagnosis->calm_per_s), "services",
			 describe_harms(finding));
}

json_t *report_floods(const struct diagnosis *diagnosis, bool enforce)
{
	const struct layout layout = fit_to_screen(diagnosis, enforce);
	const struct totals totals = totals_of(&layout);
	CLEANUP(free) char *yaml = file_of(&layout);
	json_t *rules = json_array();
	struct draft draft;

	for (size_t i = 0; i < layout.count; i++)
		if (finding_has_rule(&diagnosis->findings[i]))
			json_array_append_new(rules,
					      describe_rule(&diagnosis->findings[i], diagnosis));
	say_verdict(draft_begin(&draft), &layout);

	CLEANUP(free) char *verdict = draft_end(&draft);

	return json_pack("{s:f, s:f, s:f, s:f, s:f, s:o, s:s, s:s}", "packets_per_second",
			 round(diagnosis->arriving_per_s), "calm_per_second",
			 round(diagnosis->calm_per_s), "calm_seconds",
			 round(diagnosis->calm_seconds), "caught",
			 share(totals.caught_per_s, excess_per_s(diagnosis)), "harm",
			 share(totals.harm_per_s, diagnosis->calm_per_s), "rules", rules, "verdict",
			 verdict, "yaml", yaml);
}
