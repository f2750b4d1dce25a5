/* SPDX-License-Identifier: MIT */
/* The log. Each call writes one line to standard error, made printable by text_escape(). */
#pragma once

#define log_info(...) log_line("", __VA_ARGS__)
#define log_warning(...) log_line("warning: ", __VA_ARGS__)
#define log_error(...) log_line("error: ", __VA_ARGS__)

void log_line(const char *level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Logs a change to what is in force, such as a ban. Call it only on the event loop. */
void log_change(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef void change_observer(void *context, const char *text);

/* Gives @observer, which may be NULL, each later line of log_change(). */
void log_observe_changes(change_observer *observer, void *context);
