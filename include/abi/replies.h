/* SPDX-License-Identifier: MIT */
/*
 * What XDP must know to send a frame that arrives: the kernel's routes, the drivers' limits, and
 * whether SYN cookies work. It is pinned, so it holds with the daemon dead.
 */
#pragma once

#include "abi/policy.h"

#define HG_REPLIES_VERSION 3

#define HG_MAX_ROUTES 8192
#define HG_MAX_ROUTE_TAGS 2

/* Each filtered interface has its own view of the routes. */
struct hg_route_key {
	__u32 bits; /* HG_ROUTE_KEY_BITS, plus the prefix's length */
	__u16 position, family;
	union hg_address address;
};

#define HG_ROUTE_KEY_BITS 32

enum hg_route_flag {
	HG_ROUTE_HERE = 1 << 0,	   /* Its device is the filtered interface, or is stacked on it. */
	HG_ROUTE_HAS_MAC = 1 << 1, /* The next hop is known. */
	HG_ROUTE_OWN = 1 << 2,	   /* The address is this host's. */
	HG_ROUTE_VIRTUAL = 1 << 3, /* It is on a loopback or dummy device, as behind a balancer. */
};

struct hg_route {
	__u8 mac[6];
	__u8 flags; /* enum hg_route_flag bits */
	__u8 tag_count;
	__be32 tags[HG_MAX_ROUTE_TAGS]; /* as on the wire, the outermost first */
	/* Routes of one profile give a connection the same MSS and window. 0 if that is unknown. */
	__u32 profile;
};

/* What stands between native XDP and the wire on one filtered interface. */
struct hg_sender {
	__u32 cpus;	    /* Only CPUs numbered below this can send. 0 means all. */
	__u8 strips_tags;   /* It carries VLANs, and XDP does not see a frame's outer tag. */
	__u8 filters_vlans; /* A bridge decides which VLANs are tagged, so no route tells. */
	__u8 keeps_buffers; /* The driver cannot be trusted with a frame that has lost a buffer. */
	__u8 unused;
};

/* Why no service of this host gets cookies from XDP. */
enum hg_cookie_obstacle {
	HG_COOKIES_UNCHECKED,
	HG_COOKIES_ALLOWED,
	HG_COOKIES_UNDER_LIBXDP,
	HG_COOKIES_DISABLED,
	HG_COOKIES_LOSE_OPTIONS,
	HG_COOKIES_SKIP_FIREWALL,
	HG_COOKIES_LACK_ROUTES,
	HG_COOKIE_OBSTACLES,
};

/* What XDP has found out by itself. The first two stop all cookies while they last. */
enum hg_cookie_trouble_kind {
	HG_COOKIE_REFUSED,  /* A client returned its cookie, and got no connection. */
	HG_COOKIE_UNHEARD,  /* Clients ignored their cookies, and connected through the stack. */
	HG_LISTENER_HIDDEN, /* The stack answers for a service whose listener XDP cannot find. */
	HG_COOKIE_TROUBLES,
};

struct hg_service {
	union hg_address address;
	__u16 port, family;
	__u32 unused;
};

struct hg_cookie_trouble {
	__u64 until_ns;
	struct hg_service service; /* where it last showed */
};

/* One client that has returned its cookie, and whose connection has not been seen yet. */
struct hg_awaited_connection {
	__u64 since_ns; /* or 0 */
	struct hg_service service;
	union hg_address client;
	__u16 client_port;
	__u16 unused[3];
};

struct hg_replies {
	/* The daemon writes these, while a rule sends frames. */
	struct hg_sender senders[HG_MAX_INTERFACES]; /* by position */
	__u32 target_cpus[HG_TARGET_SLOTS];	     /* as in struct hg_sender */
	__u32 cookie_obstacle;			     /* enum hg_cookie_obstacle */
	__u32 accepts_ecn;

	/* XDP writes the rest. */
	struct hg_cookie_trouble troubles[HG_COOKIE_TROUBLES];
	struct hg_awaited_connection awaited;
	__u32 unheard_in_a_row;
	__u32 last_cookie_s;
};

_Static_assert(sizeof(struct hg_route_key) == 24 && sizeof(struct hg_route) == 20, "pinned layout");
_Static_assert(sizeof(struct hg_replies) == 1192, "pinned layout");
