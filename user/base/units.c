// SPDX-License-Identifier: MIT
/* Parsing and printing use integers throughout, so that a value survives both exactly. */
#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "abi/bounds.h"
#include "base/clock.h"
#include "base/keywords.h"
#include "base/memory.h"

#define KILO UINT64_C(1000)
#define MEGA (KILO * KILO)
#define GIGA (KILO * MEGA)
#define TERA (KILO * GIGA)

#define MAX_PACKETS_PER_S (100 * MEGA)
#define MAX_BYTES_PER_S (400 * GIGA / 8)
#define MIN_BYTE_BURST 65536 /* the largest IP packet must fit */
#define MAX_REFILL_DAYS 1100
#define MAX_DURATION_DAYS 36500

#define RATE_CHOICES \
	"write packets as 100/s, 100/min or 20k/s, and bytes as 10mbit/s, 2MB/s or 512KiB/s"
#define BURST_CHOICES "write packets as 100 or 20k, and bytes as 512KiB or 2MB"

/* Numbers are read as millionths, so a decimal stays exact. */
typedef unsigned __int128 wide_t;
#define ONE MEGA

struct scale {
	const char *name;
	uint64_t factor;
};

/* Scales are listed largest first, because printing takes the first that fits. */
static const struct scale bit_scales[] = {
	{ "tbit", TERA }, { "gbit", GIGA }, { "mbit", MEGA }, { "kbit", KILO }, { "bit", 1 }, { 0 },
};
static const struct scale byte_scales[] = {
	{ "TiB", 1ULL << 40 },
	{ "TB", TERA },
	{ "GiB", 1 << 30 },
	{ "GB", GIGA },
	{ "MiB", 1 << 20 },
	{ "MB", MEGA },
	{ "KiB", 1 << 10 },
	{ "kB", KILO },
	{ "B", 1 },
	{ "byte", 1 },
	{ 0 },
};
static const struct scale packet_scales[] = {
	{ "G", GIGA }, { "M", MEGA }, { "k", KILO }, { "", 1 }, { "packet", 1 }, { 0 },
};
static const struct scale time_scales[] = {
	{ "ms", NS_PER_MS },	    { "s", NS_PER_S },	     { "sec", NS_PER_S },
	{ "second", NS_PER_S },	    { "min", NS_PER_MIN },   { "m", NS_PER_MIN },
	{ "minute", NS_PER_MIN },   { "h", NS_PER_HOUR },    { "hr", NS_PER_HOUR },
	{ "hour", NS_PER_HOUR },    { "day", NS_PER_DAY },   { "d", NS_PER_DAY },
	{ "week", 7 * NS_PER_DAY }, { "w", 7 * NS_PER_DAY }, { 0 },
};

/* Returns the factor of the scale @name, or 0. A name of three letters or more may be plural. */
static uint64_t find_scale(const struct scale *scales, const char *name, size_t length)
{
	bool plural = length > 3 && tolower((unsigned char)name[length - 1]) == 's';

	for (; scales->name; scales++) {
		size_t own = strlen(scales->name);

		if ((own == length || own == length - plural) &&
		    !strncasecmp(name, scales->name, own))
			return scales->factor;
	}
	return 0;
}

static bool copy_without_spaces(const char *text, struct text *out)
{
	size_t length = 0;

	*out = (struct text){ "" };
	for (; *text && length + 1 < sizeof(out->s); text++)
		if (!isspace((unsigned char)*text))
			out->s[length++] = *text;
	return !*text;
}

/*
 * Reads a decimal number, and advances *@cursor. It saturates at 2^64, which is past every limit
 * and leaves room to multiply by a scale.
 */
static bool take_decimal(const char **cursor, wide_t *millionths)
{
	const char *at = *cursor;
	wide_t whole = 0, fraction = 0;

	for (; isdigit((unsigned char)*at); at++) {
		whole = whole * 10 + (*at - '0');
		if (whole > UINT64_MAX)
			whole = UINT64_MAX;
	}
	if (*at == '.' && isdigit((unsigned char)at[1])) {
		at++;
		for (uint64_t place = ONE / 10; place && isdigit((unsigned char)*at); place /= 10)
			fraction += (wide_t)place * (*at++ - '0');
	}
	if (at == *cursor)
		return false;
	*millionths = whole * ONE + fraction;
	*cursor = at;
	return true;
}

/* A count of packets or bytes. */
struct amount {
	wide_t numerator;
	uint32_t divisor;
	enum unit unit;
	bool in_bits;
};

/* Returns NULL, or a phrase that says what is wrong with @text. */
static const char *parse_amount(const char *text, struct amount *out)
{
	struct amount amount = { .divisor = ONE, .unit = UNIT_BYTES };
	uint64_t factor;
	size_t length;

	if (!take_decimal(&text, &amount.numerator))
		return "does not start with a positive number";
	length = strlen(text);
	if (isdigit((unsigned char)*text))
		return "has more than six decimals";
	if (*text == ',')
		return "has a comma, which could mean thousands or decimals";
	if (length && length <= 2 && text[length - 1] == 'b')
		return "could mean bits or bytes";
	if ((factor = find_scale(packet_scales, text, length))) {
		amount.unit = UNIT_PACKETS;
	} else if ((factor = find_scale(bit_scales, text, length))) {
		amount.in_bits = true;
		amount.divisor *= 8;
	} else if (!(factor = find_scale(byte_scales, text, length))) {
		return "has an unknown unit";
	}
	amount.numerator *= factor;
	/* Reduce the fraction. The divisor's only prime factors are 2 and 5. */
	for (uint32_t prime = 2; prime <= 5; prime += 3) {
		while (amount.divisor % prime == 0 && amount.numerator % prime == 0) {
			amount.divisor /= prime;
			amount.numerator /= prime;
		}
	}
	*out = amount;
	return NULL;
}

/* Parses a sum of terms such as "1h30m", with six decimals of each. It saturates at UINT64_MAX. */
static bool parse_time(const char *text, uint64_t *out_ns)
{
	wide_t total_ns = 0;

	do {
		size_t length = 0;
		wide_t millionths;
		uint64_t unit_ns;

		if (!take_decimal(&text, &millionths))
			return false;
		text += strspn(text, "0123456789");
		while (isalpha((unsigned char)text[length]))
			length++;
		unit_ns = find_scale(time_scales, text, length);
		if (!unit_ns)
			return false;
		total_ns += millionths * (unit_ns / ONE);
		text += length;
	} while (*text);
	*out_ns = total_ns > UINT64_MAX ? UINT64_MAX : total_ns;
	return true;
}

int duration_parse(const char *text, uint64_t *out_ns, struct error *err)
{
	struct text bare;
	bool fits = copy_without_spaces(text, &bare);
	uint64_t ns;

	if (!strcasecmp(bare.s, "forever")) {
		*out_ns = FOREVER_NS;
		return 0;
	}
	if (!fits || !parse_time(bare.s, &ns) || !ns)
		return fail(
			err, EINVAL,
			"%s is not a length of time; write one above zero with a unit, such as 500ms, 30s, 10m, 1h30m or 7d",
			quoted(text).s);
	if (ns > MAX_DURATION_DAYS * NS_PER_DAY)
		return fail(err, ERANGE, "%s is too long a time; the most is %dd", quoted(text).s,
			    MAX_DURATION_DAYS);
	*out_ns = (ns + NS_PER_MS - 1) / NS_PER_MS * NS_PER_MS;
	return 0;
}

/* Parses the period at the end of @text, and cuts it off. Returns NULL, or what is wrong. */
static const char *take_period(char *text, uint64_t *out_ns)
{
	char *slash = strchr(text, '/');
	size_t length = strlen(text);
	char *suffix = text + (length > 3 ? length - 3 : length);

	if (slash) {
		*slash++ = '\0';
		*out_ns = find_scale(time_scales, slash, strlen(slash));
		if (*out_ns || (parse_time(slash, out_ns) && *out_ns &&
				(*out_ns % NS_PER_MS == 0 || *out_ns == UINT64_MAX)))
			return NULL;
		return "needs a period such as s, 10s, min, h or day after the slash";
	}
	if (!strcasecmp(suffix, "bps"))
		return "could mean bits or bytes";
	if (strcasecmp(suffix, "pps") != 0)
		return "has no unit of time";
	*suffix = '\0';
	*out_ns = NS_PER_S;
	return NULL;
}

static const char *check_rate(const struct amount *amount, uint64_t period_ns)
{
	uint64_t most_per_s = amount->unit == UNIT_PACKETS ? MAX_PACKETS_PER_S : MAX_BYTES_PER_S;
	wide_t divided_ns = (wide_t)amount->divisor * period_ns;

	if (!amount->numerator)
		return "is zero; to refuse every packet, write `always: drop` in the file instead";
	if (period_ns > MAX_REFILL_DAYS * NS_PER_DAY)
		return "has too long a period; the most is 1100d";
	if (amount->numerator > divided_ns * most_per_s / NS_PER_S)
		return "is too high; the most is 100M/s in packets and 400gbit/s in bytes";
	if (amount->numerator > UINT64_MAX || amount->numerator / amount->divisor > HG_MAX_BURST)
		return "has too large a count; write it for a shorter period";
	if (amount->numerator * NS_PER_DAY < divided_ns)
		return "is too low; the least is 1/day";
	return NULL;
}

int rate_parse(const char *text, struct rate *out, struct error *err)
{
	struct amount amount;
	const char *problem;
	uint64_t period_ns;
	struct text bare;

	problem =
		copy_without_spaces(text, &bare) ? take_period(bare.s, &period_ns) : "is too long";
	if (!problem)
		problem = parse_amount(bare.s, &amount);
	if (problem)
		return fail(err, EINVAL, "rate %s %s; " RATE_CHOICES, quoted(text).s, problem);
	problem = check_rate(&amount, period_ns);
	if (problem)
		return fail(err, ERANGE, "rate %s %s", quoted(text).s, problem);
	*out = (struct rate){ amount.numerator, amount.divisor, period_ns, amount.unit,
			      amount.in_bits };
	return 0;
}

static uint64_t least_burst(enum unit unit)
{
	return unit == UNIT_PACKETS ? 1 : MIN_BYTE_BURST;
}

const char *unit_name(enum unit unit)
{
	return unit == UNIT_PACKETS ? "packets" : "bytes";
}

int limit_parse_burst(struct limit *limit, const char *text, struct error *err)
{
	struct amount amount;
	const char *problem;
	struct text bare;
	wide_t burst;

	problem = copy_without_spaces(text, &bare) ? parse_amount(bare.s, &amount) : "is too long";
	if (!problem && amount.unit == UNIT_PACKETS && amount.divisor != 1)
		problem = "is not a whole number of packets";
	if (problem)
		return fail(err, EINVAL, "burst %s %s; " BURST_CHOICES, quoted(text).s, problem);
	burst = amount.numerator / amount.divisor;
	if (burst < least_burst(amount.unit))
		return fail(err, ERANGE, "burst %s is too small for one packet; the least is %s",
			    quoted(text).s, burst_text(least_burst(amount.unit), amount.unit).s);
	if (burst > HG_MAX_BURST)
		return fail(err, ERANGE, "burst %s is too large; the most is %s", quoted(text).s,
			    burst_text(HG_MAX_BURST, amount.unit).s);
	limit->burst = burst;
	limit->burst_unit = amount.unit;
	limit->burst_given = true;
	return 0;
}

int limit_complete(struct limit *limit, struct error *err)
{
	const struct rate *rate = &limit->rate;
	uint64_t burst = limit->burst_given ? limit->burst : rate->count / rate->divisor;
	wide_t most = (wide_t)rate->count * (wide_t)(MAX_REFILL_DAYS * NS_PER_DAY) /
		      rate->period_ns / rate->divisor;

	if (limit->burst_given && limit->burst_unit != rate->unit)
		return fail(err, EINVAL,
			    "burst \"%s\" is in %s, but the rate is in %s; give a burst such as %s",
			    burst_text(burst, limit->burst_unit).s, unit_name(limit->burst_unit),
			    unit_name(rate->unit),
			    rate->unit == UNIT_PACKETS ? "100" : "512KiB or 2MB");
	if (burst < least_burst(rate->unit))
		burst = least_burst(rate->unit);
	if (burst > most)
		return fail(
			err, ERANGE,
			"burst \"%s\" takes more than %d days to refill at \"%s\"; raise the rate%s",
			burst_text(burst, rate->unit).s, MAX_REFILL_DAYS, rate_text(rate).s,
			limit->burst_given ? " or lower the burst" : "");
	limit->burst = burst;
	limit->burst_unit = rate->unit;
	return 0;
}

double rate_per_second(const struct rate *rate)
{
	return (double)rate->count / rate->divisor * NS_PER_S / (double)rate->period_ns;
}

/* Prints a number in the largest of @scales in which it is whole, or else in the smallest. */
static struct text scaled_text(wide_t millionths, const struct scale *scales)
{
	struct text number;
	size_t length;

	while (scales->factor > 1 && millionths % ((wide_t)scales->factor * ONE))
		scales++;
	millionths /= scales->factor;
	number = text_format("%" PRIu64 ".%06" PRIu64, (uint64_t)(millionths / ONE),
			     (uint64_t)(millionths % ONE));
	length = strlen(number.s);
	while (number.s[length - 1] == '0')
		length--;
	if (number.s[length - 1] == '.')
		length--;
	return text_format("%.*s%s", (int)length, number.s, scales->name);
}

static struct text amount_text(const struct amount *amount)
{
	static const struct scale plain = { "", 1 };
	wide_t millionths = amount->numerator * ONE * (amount->in_bits ? 8 : 1) / amount->divisor;

	if (amount->unit == UNIT_PACKETS)
		return scaled_text(millionths, &plain);
	return scaled_text(millionths, amount->in_bits ? bit_scales : byte_scales);
}

struct text rate_text(const struct rate *rate)
{
	struct amount amount = { rate->count, rate->divisor, rate->unit, rate->in_bits };
	const struct scale *period = time_scales;

	while (period->name && period->factor != rate->period_ns)
		period++;
	if (period->name)
		return text_format("%s/%s", amount_text(&amount).s, period->name);
	return text_format("%s/%s", amount_text(&amount).s, duration_text(rate->period_ns).s);
}

struct text burst_text(uint64_t burst, enum unit unit)
{
	return amount_text(&(struct amount){ .numerator = burst, .divisor = 1, .unit = unit });
}

struct text duration_text(uint64_t ns)
{
	static const struct scale terms[] = {
		{ "d", NS_PER_DAY }, { "h", NS_PER_HOUR }, { "m", NS_PER_MIN },
		{ "s", NS_PER_S },   { "ms", NS_PER_MS },
	};
	struct text text = { "" };

	if (ns == FOREVER_NS)
		return text_format("forever");
	for (size_t i = 0; i < ARRAY_SIZE(terms); ns %= terms[i++].factor)
		if (ns >= terms[i].factor)
			text = text_format("%s%" PRIu64 "%s", text.s, ns / terms[i].factor,
					   terms[i].name);
	return text.s[0] ? text : text_format("0s");
}
