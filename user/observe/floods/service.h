/* SPDX-License-Identifier: MIT */
/*
 * A service is a signature with a protocol and, where one stands out, a port or the like. TCP and
 * QUIC have two for each port: the packets that open a connection, and the rest.
 */
#pragma once

#include "base/text.h"
#include "match/ports.h"
#include "observe/floods/signature.h"

/* What a real packet that fits a signature would be. */
enum packet_role {
	ROLE_OPENS,	/* a SYN or a QUIC Initial */
	ROLE_CONTINUES, /* part of a TCP or QUIC connection */
	ROLE_ANSWERS,	/* the reply to UDP that this host sent */
	ROLE_ASKS,	/* anything else, such as a DNS query */
};

/* Finds the service with the largest excess. Returns false if that is under @least_per_s. */
bool find_service(const struct selection *now, const struct selection *calm, double least_per_s,
		  struct signature *out);

enum packet_role role_of(const struct signature *signature);

/* Returns the name of the amplifier at a UDP port, or NULL. */
const char *reflector_name(int port);

/* Returns whether each packet is a request by itself, so that no real flow of them is heavy. */
bool is_of_queries(const struct signature *service);

/* These return texts such as "tcp/443", and "new connections". */
struct text service_name(const struct signature *service);
const char *service_unit(const struct signature *service);
