/* SPDX-License-Identifier: MIT */
/*
 * What the daemon and the responder process say to each other.
 *
 * The responder starts with one descriptor, a non-blocking SOCK_SEQPACKET channel. It reads a
 * struct certificate, confines itself, and sends a struct error whose text is empty if it is ready.
 * From then on it receives a struct response with each client's socket, and sends back its struct
 * response_counts. It exits when the channel closes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define RESPONDER_NAME "headgate-responder" /* as argv[0], it makes the program the responder */
#define RESPONDER_CHANNEL 3

#define RESPONDER_MAX_CONNECTIONS 3072
#define RESPONDER_CONNECTION_S 5
#define RESPONDER_HANDSHAKES_PER_S 1000
#define RESPONDER_MAX_BYTES 65536 /* read from one connection, TLS records included */

struct response {
	uint64_t retry_ns; /* on the monotonic clock */
	uint64_t quota, window_s;
	char rule[64]; /* needs no escaping in a header */
	bool tls;
};

/* A message's control data, with room for one descriptor. */
union attachment {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

enum ending {
	ENDING_ANSWERED,
	ENDING_BAD_REQUEST, /* or none: not HTTP/1, failed TLS, too long, or closed early */
	ENDING_TIMED_OUT,
	ENDING_BUSY,
	ENDING_COUNT,
};

/* Connections since the start. */
struct response_counts {
	uint64_t by_ending[ENDING_COUNT];
};
