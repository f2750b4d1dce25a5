/* SPDX-License-Identifier: MIT */
/*
 * Reads this host's interfaces, addresses and routers from rtnetlink.
 *
 * The rest of this folder builds on it. nic.c adds a device's ethtool settings, drivers.c knows
 * which of those rule out native XDP, and advice.c turns both into advice for the operator.
 * routes.c finds where a reply must go, and default_route.c which interfaces face the network.
 * conntrack.c stands alone.
 * Nothing here changes any setting.
 */
#pragma once

#include "base/error.h"
#include "config/config.h"
#include "config/prefix/prefixes.h"

struct interface {
	char name[IF_NAMESIZE];
	int index;
	int parent;	    /* the index of a VLAN's or macvlan's lower device, or 0 */
	int master;	    /* the index of its bond or bridge, or 0 */
	uint8_t address[6]; /* if it is Ethernet */
	uint32_t mtu;
	uint32_t vlan_tag; /* a VLAN's protocol and then its ID, 16 bits each */
	uint32_t carrier_downs;
	uint32_t xdp_program_id; /* or 0 */
	bool xdp_generic;
	bool is_running; /* It is up, and has a carrier. */
	bool is_ethernet, is_vlan, is_bridge, is_bond, is_bond_member;
	bool suits_guests; /* It is a veth or a tap, as the port of a container or a guest is. */
	bool lacks_arp;	   /* as a loopback or dummy device does */
	bool is_ip_only; /* Its frames start with an IP header, as those of tun and WireGuard do. */
	bool filters_vlans;		     /* it is a bridge with VLAN filtering on */
	uint8_t bond_mode, bond_hash_policy; /* BOND_MODE_* and BOND_XMIT_POLICY_* */
};

/* A snapshot of all interfaces in this network namespace. */
struct interfaces {
	struct interface *items;
	size_t count;
};

#define for_each_interface(each, all)                       \
	for (const struct interface *(each) = (all)->items; \
	     (each) && (each) < (all)->items + (all)->count; (each)++)

int interfaces_read(struct interfaces *out, struct error *err);
void cleanup_interfaces(struct interfaces *interfaces);

/* These return NULL if there is no such interface. */
const struct interface *interfaces_by_index(const struct interfaces *all, int index);
const struct interface *interfaces_by_name(const struct interfaces *all, const char *name);

/*
 * Checks that the interface @name can be filtered. Fails with -ENODEV if there is none, and with
 * -EINVAL if it is of the wrong kind.
 */
int interface_check(const struct interfaces *all, const char *name, struct error *err);

enum neighbourhood_kind {
	OWN_ADDRESS,
	OWN_SUBNET,
	OWN_ROUTER,
};

/*
 * The addresses that a ban must not cut off: this host's own, and the subnets and routers of the
 * filtered interfaces and of those stacked on them.
 */
struct neighbourhood {
	struct neighbourhood_entry {
		struct prefix prefix;
		enum neighbourhood_kind kind;
		int interface;		/* the index of the first that it was found on */
		uint64_t kept_until_ns; /* see neighbourhood_keep_while_down() */
	} * entries;
	size_t count;
	/* All that this host takes for itself, sorted. That includes routes of the type `local`. */
	struct prefixes own;
	/* Replies may also leave by the interfaces of these indexes, which are not filtered. */
	int other_exits[HG_MAX_INTERFACES];
	size_t other_exit_count;
};

int neighbourhood_read(const char names[][IF_NAMESIZE], size_t name_count,
		       struct neighbourhood *out, struct error *err);
void cleanup_neighbourhood(struct neighbourhood *neighbourhood);

/*
 * A link that goes down loses its routes, and often its addresses, which a ban could keep from
 * coming back. So this adds to @now the entries of @before whose interface is down, or was a minute
 * ago.
 */
void neighbourhood_keep_while_down(struct neighbourhood *now, const struct neighbourhood *before,
				   const struct interfaces *all);

/* Like interface_watch_open(), but also for changes of addresses and routes. */
int neighbourhood_watch_open(struct error *err);

/* The tc filters of one hook, and the place among them of the one with @handle. */
struct tc_filters {
	size_t count;
	uint32_t handle;
	uint32_t priority; /* 0 if it is not there */
	bool is_first;
};

/* @hook is TC_H_MIN_INGRESS or TC_H_MIN_EGRESS. */
struct tc_filters tc_filters_read(int index, uint32_t hook, uint32_t handle);

/* Returns a non-blocking socket that becomes readable when any interface changes. */
int interface_watch_open(struct error *err);
void interface_watch_drain(int fd);
