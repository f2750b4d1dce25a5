// SPDX-License-Identifier: MIT
/* Parses the command line, prints --help, and runs a command. */
#include "cli/command.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

/* getopt returns this, plus the option's index, for an option that has no letter. */
#define LONG_OPTION 256

static const struct command_option common_options[] = {
	{ "run-dir", 0, "DIR", "the socket (HEADGATE_RUN_DIR, /run/headgate)" },
	{ "pin-dir", 0, "DIR", "the pins (HEADGATE_PIN_DIR, /sys/fs/bpf/headgate)" },
	{ "state-dir", 0, "DIR", "the store (HEADGATE_STATE_DIR, /var/lib/headgate)" },
	{ "help", 'h', NULL, "print this" },
};

/* This stands in for the command until its name has been read. */
static const struct command no_command = {
	.name = "COMMAND",
	.examples = { "ban --help" },
	.options = { { "version", 'V', NULL, "print the version" } },
};

struct option_list {
	const struct command_option *items[MAX_COMMAND_OPTIONS + ARRAY_SIZE(common_options)];
	size_t count;
};

static struct option_list options_of(const struct command *command)
{
	struct option_list list = { 0 };

	for (size_t i = 0; i < MAX_COMMAND_OPTIONS && command->options[i].name; i++)
		list.items[list.count++] = &command->options[i];
	for (size_t i = 0; i < ARRAY_SIZE(common_options); i++)
		list.items[list.count++] = &common_options[i];
	return list;
}

const char *option_value(const struct invocation *invocation, const char *name)
{
	for (size_t i = invocation->option_count; i--;)
		if (!strcmp(invocation->options[i].name, name))
			return invocation->options[i].value;
	return NULL;
}

static void print_usage(FILE *out, const struct command *command)
{
	fprintf(out, "usage: headgate %s [OPTION]...%s%s\n", command->name,
		command->arguments ? " " : "", command->arguments ?: "");
}

int usage_error(const struct invocation *invocation, const char *format, ...)
{
	char message[sizeof(struct error)];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	log_info("%s; see --help", message);
	print_usage(stderr, invocation->command);
	return EXIT_USAGE;
}

static void print_help(const struct command *command, const struct command *const *commands)
{
	struct option_list list = options_of(command);

	print_usage(stdout, command);
	printf("\n%s.\n\n", command->summary ?: "Limits traffic per source address, in XDP");
	if (command == &no_command) {
		for (; *commands; commands++)
			printf("  %-9s %s\n", (*commands)->name, (*commands)->summary);
		putchar('\n');
	}
	for (size_t i = 0; i < list.count; i++) {
		const struct command_option *option = list.items[i];

		printf("  %3s %-19s %s\n",
		       option->letter ? text_format("-%c,", option->letter).s : "",
		       text_format("--%s %s", option->name, option->value ?: "").s, option->help);
	}
	putchar('\n');
	for (size_t i = 0; i < ARRAY_SIZE(command->examples) && command->examples[i]; i++)
		printf("example: headgate %s\n", command->examples[i]);
}

void print_result(const struct invocation *invocation, const json_t *value,
		  void (*render)(const json_t *value))
{
	if (invocation->json) {
		json_dumpf(value, stdout, JSON_FORMAT);
		putchar('\n');
	} else if (render) {
		render(value);
	}
}

/* Collects the options in @invocation, and leaves optind at the first argument. */
static int parse_options(struct invocation *invocation, int argc, char **argv)
{
	struct option_list list = options_of(invocation->command);
	struct option table[ARRAY_SIZE(list.items) + 1] = { 0 };
	char letters[2 * ARRAY_SIZE(list.items) + 3] = { 0 };
	char *next = stpcpy(letters, invocation->command == &no_command ? "+:" : ":");

	for (size_t i = 0; i < list.count; i++) {
		const struct command_option *option = list.items[i];

		table[i] = (struct option){ option->name, !!option->value, NULL,
					    option->letter ?: LONG_OPTION + (int)i };
		if (option->letter)
			next += sprintf(next, "%c%s", option->letter, option->value ? ":" : "");
	}
	optind = 0;
	for (int found; (found = getopt_long(argc, argv, letters, table, NULL)) != -1;) {
		const struct option *option = table;

		while (option->name && option->val != found)
			option++;
		if (found == ':' || (option->has_arg && !*optarg))
			return usage_error(invocation, "an option lacks its value");
		if (!option->name)
			return usage_error(invocation, "there is no option %s",
					   optopt && optopt < LONG_OPTION ?
						   text_format("-%c", optopt).s :
						   argv[optind - 1]);
		*array_append(invocation->options, invocation->option_count) =
			(struct given_option){ option->name, option->has_arg ? optarg : "" };
	}
	return 0;
}

static int find_command(struct invocation *invocation, const struct command *const *commands,
			const char *name)
{
	for (; *commands; commands++) {
		if (!strcmp((*commands)->name, name)) {
			invocation->command = *commands;
			return 0;
		}
	}
	return usage_error(invocation, "there is no command \"%s\"", name);
}

static int parse(struct invocation *invocation, const struct command *const *commands, int argc,
		 char **argv)
{
	int code = parse_options(invocation, argc, argv);

	if (code || optind == argc)
		return code;
	argc -= optind;
	argv += optind;
	code = find_command(invocation, commands, argv[0]) ?: parse_options(invocation, argc, argv);
	invocation->arguments = argv + optind;
	invocation->argument_count = argc - optind;
	return code;
}

static int run(struct invocation *invocation)
{
	const struct command *command = invocation->command;
	struct paths defaults = paths_default();
	struct error err;

	if (!command->run)
		return usage_error(invocation, "name a command");
	if (invocation->argument_count < command->min_arguments)
		return usage_error(invocation, "%s needs %s", command->name, command->arguments);
	if (invocation->argument_count > command->max_arguments)
		return usage_error(invocation, "\"%s\" is one argument too many",
				   invocation->arguments[command->max_arguments]);
	invocation->json = option_value(invocation, "json");
	invocation->paths = (struct paths){
		.run_dir = option_value(invocation, "run-dir") ?: defaults.run_dir,
		.pin_dir = option_value(invocation, "pin-dir") ?: defaults.pin_dir,
		.state_dir = option_value(invocation, "state-dir") ?: defaults.state_dir,
	};

	int code = command->run(invocation, &err);

	if (code >= 0 && (fflush(stdout) || ferror(stdout)))
		code = fail(&err, errno, "cannot write the output: %m");
	if (code < 0)
		log_info("%s", err.text);
	return code < 0 ? EXIT_FAILED : code;
}

int command_dispatch(const struct command *const *commands, int argc, char **argv)
{
	struct invocation invocation = { .command = &no_command };
	int code = parse(&invocation, commands, argc, argv);

	if (!code && option_value(&invocation, "help"))
		print_help(invocation.command, commands);
	else if (!code && option_value(&invocation, "version"))
		puts("headgate " HEADGATE_VERSION);
	else if (!code)
		code = run(&invocation);
	free(invocation.options);
	return code;
}
