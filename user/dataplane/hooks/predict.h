/* SPDX-License-Identifier: MIT */
/* Predicts what attaching to each interface would do, and changes nothing. */
#pragma once

#include "dataplane/dataplane.h"
#include "dataplane/host/network.h"

enum link_state {
	LINK_KEPT,	 /* The program was attached already. */
	LINK_CREATED,	 /* The program is newly attached. */
	LINK_MISSING,	 /* No interface has the name. */
	LINK_OCCUPIED,	 /* The interface runs another XDP program. */
	LINK_REFUSED,	 /* The driver or the kernel refused. */
	LINK_INVALID,	 /* The configuration is at fault, and not the interface. */
	LINK_UNPINNABLE, /* The pin folder is at fault. */
};

struct link_result {
	enum link_state state;
	struct error why; /* why it is not attached, or fell back to generic mode; or "" */
};

static inline bool link_succeeded(const struct link_result *result)
{
	return result->state == LINK_KEPT || result->state == LINK_CREATED;
}

/* It assumes that the driver accepts the program. */
struct link_result link_predict(const struct interfaces *all, const char *pin_dir, const char *name,
				const struct config *config);

/* A start goes ahead if any interface can be filtered, and the configuration and pins are sound. */
int links_check_results(const struct link_result *results, size_t count, struct error *err);

/* Fills one of @results for each interface of @config, and checks them. */
int links_predict(const struct interfaces *all, const char *pin_dir, const struct config *config,
		  struct link_result *results, struct error *err);

/* Fails unless the interface exists, can be filtered, and is free or already runs headgate. */
int link_check(const char *pin_dir, const char *name, const struct config *config,
	       struct error *err);

/* Changes nothing, and fails if links_attach() would be certain to fail. */
int links_check(const char *pin_dir, const struct config *config, struct error *err);
