/* SPDX-License-Identifier: MIT */
/* Reduces a captured frame to what a per-source limit cares about: who asked which service. */
#pragma once

#include <stdint.h>

#include "abi/headers.h"

/* Each kind is a `match` that the suggested file can have. */
enum service_kind {
	SERVICE_TCP,  /* SYNs */
	SERVICE_QUIC, /* Initials */
	SERVICE_UDP,  /* all datagrams, Initials too */
	SERVICE_PING,
	SERVICE_KINDS,
};

struct captured_frame {
	const uint8_t *head; /* the start of an Ethernet frame */
	uint32_t head_bytes, wire_bytes;
};

struct service_request {
	union hg_address source; /* cut to the default `per` */
	uint8_t address_kind;	 /* enum hg_address_kind */
	uint8_t kind;
	uint16_t port, source_port;
};

/* Returns false unless the frame is a sound IP packet. @headers must start zeroed. */
bool captured_parse(struct captured_frame captured, struct hg_headers *headers);

/* Returns false if no suggested rule would match the frame, as for an open TCP connection. */
bool request_parse(struct captured_frame captured, struct service_request *out);
