/* SPDX-License-Identifier: MIT */
/* Short formatted strings, and making untrusted text safe to print. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A short string returned by value, so that a call can be an argument of printf(). */
struct text {
	char s[96];
};

struct text text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Formats a size, such as "12.5 MiB". */
struct text text_bytes(uint64_t bytes);

/* Formats a number with three digits, such as "1.25M". */
struct text text_scaled(double number);

/* Formats a time in its two largest units, such as "1h5m" or "250ms". */
struct text text_rough_time(uint64_t ns);

#define ISO_TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"

/* These format a time as strftime() does, in UTC and in this process's time zone. */
struct text text_utc(uint64_t unix_s, const char *format) __attribute__((format(strftime, 2, 0)));
struct text text_local_time(uint64_t unix_s, const char *format)
	__attribute__((format(strftime, 2, 0)));

/* Returns @text without the byte order mark that editors on Windows put first. */
const char *text_skip_bom(const char *text);

/* Writes two lower-case digits for each of @count bytes, and a NUL. */
void text_hex(char *out, const void *bytes, size_t count);

/*
 * Replaces control characters, invisible ones and invalid UTF-8 with '?', so that users' text
 * cannot steer a terminal, reorder or forge a log line, or break JSON.
 */
void text_make_printable(char *text);

/*
 * Copies @text to @out, cut to fit and made printable as above, except that an invisible character
 * is shown by its number, as in "<U+202E>".
 */
void text_escape(char *out, size_t size, const char *text);
#define TEXT_ESCAPE_GROWTH 4 /* the output has at most this many bytes per input byte */
