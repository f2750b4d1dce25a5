/* SPDX-License-Identifier: MIT */
/*
 * The responder process, which answers 429 to the connections that the daemon hands it. It is a
 * separate, confined process because it parses HTTP and TLS from sources that are over their limit.
 *
 *   protocol.h     the messages between it and the daemon, whose side is in user/actions/respond
 *   responder.c    its start, and its end of the channel
 *   confine.c      gives up its privileges
 *   certificate.c  reads the certificate in the daemon, and makes a TLS context of it here
 *   connection.c   serves one client
 */
#pragma once

#include "actions/responder/protocol.h"

_Noreturn void responder_main(void);
