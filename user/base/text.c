// SPDX-License-Identifier: MIT
/* Formats short strings, and filters text by character in the C.UTF-8 locale. */
#include "base/text.h"

#include <inttypes.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/clock.h"
#include "base/memory.h"

struct text text_format(const char *format, ...)
{
	struct text text;
	va_list args;

	va_start(args, format);
	vsnprintf(text.s, sizeof(text.s), format, args);
	va_end(args);
	return text;
}

struct text text_bytes(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double amount = (double)bytes;
	size_t unit = 0;

	while (amount >= 1024) {
		amount /= 1024;
		unit++;
	}
	return text_format("%.*f %s", unit ? 1 : 0, amount, units[unit]);
}

/* The callers' formats are checked, but gcc cannot see that here. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
static struct text format_time(const struct tm *fields, const char *format)
{
	struct text text = { "" };

	if (fields)
		strftime(text.s, sizeof(text.s), format, fields);
	return text;
}
#pragma GCC diagnostic pop

struct text text_utc(uint64_t unix_s, const char *format)
{
	return format_time(gmtime_r(&(time_t){ (time_t)unix_s }, &(struct tm){ 0 }), format);
}

struct text text_local_time(uint64_t unix_s, const char *format)
{
	return format_time(localtime_r(&(time_t){ (time_t)unix_s }, &(struct tm){ 0 }), format);
}

struct text text_rough_time(uint64_t ns)
{
	static const struct {
		uint64_t ns;
		const char *name;
	} units[] = {
		{ NS_PER_DAY, "d" }, { NS_PER_HOUR, "h" }, { NS_PER_MIN, "m" }, { NS_PER_S, "s" }
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		uint64_t whole = ns / units[i].ns;
		uint64_t rest = i + 1 < ARRAY_SIZE(units) ? ns % units[i].ns / units[i + 1].ns : 0;

		if (whole && rest)
			return text_format("%" PRIu64 "%s%" PRIu64 "%s", whole, units[i].name, rest,
					   units[i + 1].name);
		if (whole)
			return text_format("%" PRIu64 "%s", whole, units[i].name);
	}
	return text_format("%" PRIu64 "ms", ns / NS_PER_MS);
}

/* Returns whether a terminal would hide or obey @character: a format character or a filler. */
static bool is_invisible(wchar_t character)
{
	static const struct {
		wchar_t first, last;
	} ranges[] = {
		{ 0xad, 0xad },	      { 0x34f, 0x34f },	    { 0x600, 0x605 },
		{ 0x61c, 0x61c },     { 0x6dd, 0x6dd },	    { 0x70f, 0x70f },
		{ 0x890, 0x891 },     { 0x8e2, 0x8e2 },	    { 0x115f, 0x1160 },
		{ 0x17b4, 0x17b5 },   { 0x180b, 0x180f },   { 0x200b, 0x200f },
		{ 0x2028, 0x202e },   { 0x2060, 0x206f },   { 0x3164, 0x3164 },
		{ 0xfeff, 0xfeff },   { 0xffa0, 0xffa0 },   { 0xfff9, 0xfffb },
		{ 0x110bd, 0x110bd }, { 0x110cd, 0x110cd }, { 0x13430, 0x1343f },
		{ 0x1bca0, 0x1bca3 }, { 0x1d173, 0x1d17a }, { 0xe0000, 0xe0fff },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges) && character >= ranges[i].first; i++)
		if (character <= ranges[i].last)
			return true;
	return false;
}

static locale_t utf8;

static void load_utf8(void)
{
	utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

/* Without @names_invisible the text never grows, so @out may be @text. */
static void copy_printable(char *out, size_t size, const char *text, bool names_invisible)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_utf8);

	locale_t before = uselocale(utf8);
	const char *end = text + strlen(text);

	while (text < end) {
		mbstate_t state = { 0 };
		wchar_t character;
		size_t length = mbrtowc(&character, text, end - text, &state);
		bool valid = length <= (size_t)(end - text);
		char shown[sizeof("<U+7FFFFFFF>")] = "?";

		if (valid && is_invisible(character)) {
			if (names_invisible)
				snprintf(shown, sizeof(shown), "<U+%04X>", (unsigned int)character);
		} else if (valid && iswprint(character)) {
			memcpy(shown, text, length);
		} else {
			length = 1;
		}
		if (strlen(shown) >= size)
			break;
		size -= strlen(shown);
		out = mempcpy(out, shown, strlen(shown));
		text += length;
	}
	*out = '\0';
	uselocale(before);
}

void text_make_printable(char *text)
{
	copy_printable(text, strlen(text) + 1, text, false);
}

void text_escape(char *out, size_t size, const char *text)
{
	copy_printable(out, size, text, true);
}

const char *text_skip_bom(const char *text)
{
	static const char bom[] = "\xef\xbb\xbf";

	return strncmp(text, bom, strlen(bom)) ? text : text + strlen(bom);
}

void text_hex(char *out, const void *bytes, size_t count)
{
	for (const uint8_t *byte = bytes; count--; byte++) {
		*out++ = "0123456789abcdef"[*byte >> 4];
		*out++ = "0123456789abcdef"[*byte & 15];
	}
	*out = '\0';
}

struct text text_scaled(double number)
{
	const char *unit = " kMGT";

	if (number < 999.5)
		return text_format("%.0f", number);
	for (; number >= 999.5 && unit[1]; unit++)
		number /= 1000;
	return text_format("%.*f%c", number < 9.995 ? 2 : number < 99.95, number, *unit);
}
