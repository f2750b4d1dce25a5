/* SPDX-License-Identifier: MIT */
/* Finds and reads the rules file, and checks that it is safe on this host. */
#pragma once

#include "config/certificate.h"
#include "config/yaml/files.h"
#include "control/rules/rules_source.h"
#include "dataplane/host/network.h"
#include "dataplane/publish.h"

/*
 * A NULL @path means the default file or, if there is none, the built-in rules. It logs the file's
 * warnings.
 */
int rules_file_load(const char *path, const char *base_dir, struct config **out, struct error *err);

/* Reads the responder's certificate, which is empty if the file names none. */
int rules_file_certificate(const struct config *config, struct certificate **out,
			   struct error *err);

/* Replaces @config's interfaces with those of -i, if any, and resolves `default-route`. */
void rules_file_take_interfaces(const struct rules_source *source, struct config *config);

/*
 * Like rules_file_load(), but it also applies -i, and refuses a deny list that would cut this host
 * off. A start passes the last good @copies, if it has any. They stand in for a list that cannot be
 * used, and such a deny list is then no error.
 */
int rules_file_load_for_host(const struct rules_source *source, const struct config_files *copies,
			     struct config **out, struct error *err);

/*
 * Like rules_file_load_for_host(), but it refuses a change from @running to a key that needs a
 * restart.
 */
int rules_file_reload(const struct rules_source *source, const struct config *running,
		      struct config **out, struct error *err);

/*
 * Reads only the list files again. The rules stay those of @running, whatever the file says now.
 * After a revert, @reverted has the files that were not confirmed; otherwise it is NULL.
 */
int rules_file_reload_lists(const struct config *running, const struct config_files *reverted,
			    struct config **out, struct error *err);
