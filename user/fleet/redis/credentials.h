/* SPDX-License-Identifier: MIT */
/* The password and TLS certificates with which this host and Redis authenticate each other. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"
#include "config/fleet_config.h"

/* Redis reads no longer argument from a client that has not logged in. */
#define MAX_PASSWORD_BYTES 16384

struct credentials {
	/* Empty if there is none. The extra bytes hold a file's byte order mark and line ends. */
	char password[MAX_PASSWORD_BYTES + 16];
	SSL_CTX *tls; /* NULL without TLS */
};

/* Reads the files, and replaces @credentials with them. On failure it stays as it was. */
int credentials_load(struct credentials *credentials, const struct fleet_config *config,
		     struct error *err);
void credentials_release(struct credentials *credentials);

/*
 * Returns whether the server's certificate names @endpoint, or any server in the rules file. The
 * latter is accepted because Sentinel and Cluster give addresses, while certificates have names.
 */
bool credentials_name_matches(SSL *session, const struct fleet_config *config,
			      const struct endpoint *endpoint);
