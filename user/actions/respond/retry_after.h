/* SPDX-License-Identifier: MIT */
/* Works out what the responder tells a client: the rule, its rate, and when to try again. */
#pragma once

#include <sys/socket.h>

#include "actions/responder/responder.h"

struct explainer;

/*
 * Returns false if XDP did not send @peer to the listener, or if its rule has since been removed.
 */
bool response_for(const struct explainer *explainer, const struct sockaddr *peer,
		  const struct sockaddr *local, struct response *out);
