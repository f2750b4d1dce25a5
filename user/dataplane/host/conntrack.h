/* SPDX-License-Identifier: MIT */
/* Asks the kernel's connection tracking what NAT has made of connections. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "limit/flow_key.h"

/*
 * @fd is a TCP socket that has sent its SYN to @remote. Replaces @remote and @local_port with the
 * source and the destination port that replies have on the wire. Returns false if the connection is
 * not tracked.
 */
bool conntrack_find_reply(int fd, struct sockaddr_storage *remote, uint16_t *local_port);

typedef void flow_visitor(void *context, struct hg_flow flow);

/*
 * Visits every open TCP connection, once as each of its two ends sends it. This
 * can take seconds. It loads no module on a host without conntrack.
 */
void conntrack_visit_open(flow_visitor *visit, void *context);
