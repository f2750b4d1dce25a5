/* SPDX-License-Identifier: MIT */
/*
 * What a command is, and what it is given. To add one, define `const struct command NAME_command`
 * in commands/, and list NAME in main.c. --help, the man page and the completion follow from that.
 */
#pragma once

#include <stdbool.h>

#include "base/json.h"
#include "base/paths.h"

enum exit_code {
	EXIT_FAILED = 1,
	EXIT_USAGE = 2,
	EXIT_INACTIVE = 3,
};

struct command_option {
	const char *name;
	char letter;	   /* The short form, or 0. */
	const char *value; /* The placeholder in --help, or NULL for a flag. */
	const char *help;  /* It has at most 54 characters, so that --help fits 80 columns. */
};

#define OPTION_JSON                           \
	{                                     \
		"json", 0, NULL, "print JSON" \
	}
#define OPTION_FLEET                                                     \
	{                                                                \
		"fleet", 0, NULL, "on every host that shares this Redis" \
	}
#define OPTION_MATCH                                                                   \
	{                                                                              \
		"match", 'm', "MATCH", "only packets that fit, such as '{ports: 443}'" \
	}
#define OPTION_CONFIG                                                                 \
	{                                                                             \
		"config", 'c', "FILE", "the rules (default: " CONFIG_DEFAULT_PATH ")" \
	}

#define MAX_COMMAND_OPTIONS 8
#define ANY_NUMBER 0x7fffffff

struct invocation {
	const struct command *command;
	struct paths paths;
	bool json;
	char **arguments;
	int argument_count;
	struct given_option {
		const char *name, *value;
	} * options; /* They are in the order given. */
	size_t option_count;
};

struct command {
	const char *name;
	const char *arguments; /* The end of the usage line, or NULL. */
	const char *summary;   /* It has at most 68 characters. */
	/* Each is what follows "headgate ", in at most 62 characters. The second is optional. */
	const char *examples[2];
	int min_arguments, max_arguments;
	/* Returns an exit code, or a negative errno: then @err is printed, and the code is 1. */
	int (*run)(const struct invocation *invocation, struct error *err);
	struct command_option options[MAX_COMMAND_OPTIONS];
};

/* Returns the last value given to the option @name, "" for a flag, or NULL if it is absent. */
const char *option_value(const struct invocation *invocation, const char *name);

/* Returns "true" for a flag that was given, and else NULL, as path_add() takes it. */
static inline const char *option_flag(const struct invocation *invocation, const char *name)
{
	return option_value(invocation, name) ? "true" : NULL;
}

/* Prints the message and the usage line, and returns EXIT_USAGE. */
int usage_error(const struct invocation *invocation, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Prints @value as JSON with --json, and else through @render. */
void print_result(const struct invocation *invocation, const json_t *value,
		  void (*render)(const json_t *value));

/* Runs the command that @argv names, and returns the exit code. @commands ends with NULL. */
int command_dispatch(const struct command *const *commands, int argc, char **argv);
