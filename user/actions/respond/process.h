/* SPDX-License-Identifier: MIT */
/* The daemon's handle on one responder process. Nothing that the process sends is trusted. */
#pragma once

#include <sys/types.h>

#include "actions/responder/responder.h"
#include "base/text.h"
#include "config/certificate.h"

struct responder_process {
	pid_t pid;
	int channel; /* non-blocking */
	struct response_counts response_counts;
};

/* Returns once the process is confined and ready. The process dies with the calling thread. */
int responder_process_start(const struct certificate *certificate, struct responder_process **out,
			    struct error *err);

/* Kills the process, and returns how it ended. Takes NULL. */
struct text responder_process_stop(struct responder_process *process);
DEFINE_CLEANUP(struct responder_process *, responder_process_stop)

/*
 * Sends it a copy of the connection @fd, with the response to give. Returns -EAGAIN if it is
 * behind.
 */
int responder_process_hand_over(const struct responder_process *process, int fd,
				const struct response *response);

/* Returns whether the process has read most of what it was sent. */
bool responder_process_has_room(const struct responder_process *process);

/*
 * Reads the process's next counts, and adds their increase to @total. Returns false if the process
 * has gone or the message is malformed.
 */
bool responder_process_read_counts(struct responder_process *process,
				   struct response_counts *total);
