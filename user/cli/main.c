// SPDX-License-Identifier: MIT
/* The program's entry point, and the list of its commands. */
#include <sqlite3.h>
#include <string.h>

#include "actions/responder/responder.h"
#include "cli/command.h"

/* --help lists the commands in this order. Each is defined in commands/ or inspect/. */
#define COMMANDS(X)  \
	X(run)       \
	X(check)     \
	X(status)    \
	X(stats)     \
	X(set)       \
	X(unset)     \
	X(reload)    \
	X(confirm)   \
	X(rule)      \
	X(config)    \
	X(ban)       \
	X(unban)     \
	X(trust)     \
	X(untrust)   \
	X(list)      \
	X(pause)     \
	X(resume)    \
	X(top)       \
	X(explain)   \
	X(monitor)   \
	X(history)   \
	X(incidents) \
	X(incident)  \
	X(fleet)     \
	X(replay)    \
	X(suggest)   \
	X(detach)

#define DECLARE(name) extern const struct command name##_command;
#define ADDRESS(name) &name##_command,

COMMANDS(DECLARE)

int main(int argc, char **argv)
{
	static const struct command *const commands[] = { COMMANDS(ADDRESS) NULL };

	/* Counting its memory would make SQLite take a global lock for each allocation. */
	sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
	/* The daemon starts the responder process by running this program under another name. */
	if (argc == 1 && !strcmp(argv[0], RESPONDER_NAME))
		responder_main();
	return command_dispatch(commands, argc, argv);
}
