/* SPDX-License-Identifier: MIT */
/*
 * The maps and the sk_lookup link of the action `respond`. bpf/action/respond.h describes how a
 * connection gets from XDP to the daemon's listener.
 */
#pragma once

#include <sys/socket.h>

#include "dataplane/dataplane.h"

/* Attaches the sk_lookup program to this network namespace, and returns the link's descriptor. */
int respond_map_attach(const struct dataplane *dataplane, struct error *err);

/*
 * Pins @link in place of an earlier run's; -1 only removes that. If the daemon dies, the pinned
 * link still drops a SYN that XDP has just passed for the responder, which would otherwise reach
 * the real server.
 */
int respond_map_pin(const struct dataplane *dataplane, int link, struct error *err);

/*
 * Gives XDP the listener for @family, or withdraws it if @listener is -1. Without a listener, XDP
 * drops the SYNs that it would respond to.
 */
int respond_map_offer(const struct dataplane *dataplane, enum hg_family family, int listener,
		      struct error *err);

/* Returns the key of the respond entry for a connection from @peer. */
struct hg_client respond_map_client(const struct sockaddr *peer);

/* Gets @client's respond entry. Returns false if XDP did not send it to the responder. */
bool respond_map_find(const struct dataplane *dataplane, const struct hg_client *client,
		      struct hg_respond_entry *out);

/*
 * Deletes the entries older than @life_ns. An entry with SYNs that never reached a socket lookup,
 * as on a host that forwards them, goes after HG_RESPOND_ENTRY_NS, and they are counted as `no-
 * target`.
 */
void respond_map_sweep(struct dataplane *dataplane, uint64_t now_ns, uint64_t life_ns);
