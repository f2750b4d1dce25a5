/* SPDX-License-Identifier: MIT */
/*
 * The responder's TLS certificate. The daemon reads and checks the files, and sends their text to
 * the responder, which cannot open files.
 */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"
#include "base/memory.h"

#define CERTIFICATE_MAX_KIB 32

/* Both are PEM text, or empty without TLS. */
struct certificate {
	char chain[CERTIFICATE_MAX_KIB * 1024 + 1];
	char key[CERTIFICATE_MAX_KIB * 1024 + 1];
};

/* Reads both files, and checks that they match. With NULL paths it gives an empty certificate. */
int certificate_read(const char *chain_path, const char *key_path, struct certificate **out,
		     struct error *err);
void certificate_free(struct certificate *certificate);
DEFINE_CLEANUP(struct certificate *, certificate_free)

/* Makes the TLS context of a server with @certificate. */
int certificate_context(const struct certificate *certificate, SSL_CTX **out, struct error *err);
