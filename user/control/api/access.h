/* SPDX-License-Identifier: MIT */
/* Decides who may use the API, by the credentials that the kernel recorded at connect(). */
#pragma once

#include <sys/types.h>

#include "config/config.h"

/* Each role may do all that the ones before it may. */
enum role {
	ROLE_NONE,
	ROLE_GATEWAY,  /* may ban and trust */
	ROLE_OPERATOR, /* may do everything */
};

#define NO_GROUP ((gid_t)-1)

struct access {
	gid_t operators, gateways;
};

/* Looks up the groups that @config names. It fails if one does not exist, and leaves that one out.
 */
int access_resolve(const struct config *config, struct access *out, struct error *err);

/* Lets the groups connect to @socket_path, which until now only its owner could. */
int access_grant(const struct access *access, const char *socket_path, struct error *err);

/* Root and the daemon's own user are always operators. */
enum role access_role(const struct access *access, int connection);

/* Names the caller for the log, as in "uid 0, pid 812". */
struct text access_caller(int connection);
