/* SPDX-License-Identifier: MIT */
/* Calls the daemon's API on its Unix socket, and blocks until the reply is there. */
#pragma once

#include <stdbool.h>

#include "base/json.h"
#include "base/paths.h"

struct request {
	const char *method; /* "POST", or NULL for GET. */
	const char *path;
	const json_t *body; /* It may be NULL. */
	int timeout_s;	    /* How long the daemon may take; 0 means a minute. */
};

/* Appends KEY=VALUE to the query in *@path, which is allocated. A NULL @value adds nothing. */
void path_add(char **path, const char *key, const char *value);

/* Appends `since`. A date goes in UTC, because the daemon may have another time zone. */
void path_add_since(char **path, const char *since);

/*
 * On success the caller owns *@reply. Fails with -ECONNREFUSED if no daemon runs, -ETIMEDOUT if it
 * does not answer, -ECONNRESET if it dies first, and -EREMOTEIO if it answers with an error.
 */
int client_call(const struct paths *paths, const struct request *request, json_t **reply,
		struct error *err);

/* The same, for a reply that is too long to be worth a tree. */
int client_call_for_text(const struct paths *paths, const struct request *request, char **reply,
			 struct error *err);

/*
 * Whether a call failed for lack of a working daemon, so that a command may use the pins instead.
 */
bool client_found_no_daemon(int rc);
