/* SPDX-License-Identifier: MIT */
/* The `notify` section. Its URL is a secret, so no message or printout has any part of it. */
#pragma once

#include "base/error.h"

/* At most one of the two is set. */
struct notify_config {
	const char *url, *url_file;
};

/* Gives the URL, which it reads anew if it is in a file. The caller frees *@url. */
int notify_find_url(const struct notify_config *notify, char **url, struct error *err);
