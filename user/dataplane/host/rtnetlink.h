/* SPDX-License-Identifier: MIT */
/* Dumps objects from rtnetlink, and reads their attributes. An absent attribute is NULL. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "base/error.h"
#include "config/prefix/prefix.h"

/*
 * Dumps every object of a kind, in all families. An interrupted dump is repeated, so @on_message
 * may see an object more than once.
 */
int rtnetlink_dump(uint16_t type, size_t header_size, mnl_cb_t on_message, void *data,
		   struct error *err);

/*
 * @header narrows the dump down, and may be NULL. Returns 0, a negative errno, or 1 if a concurrent
 * change may have hidden an object.
 */
int netlink_dump_once(int protocol, uint16_t type, const void *header, size_t header_size,
		      mnl_cb_t on_message, void *data, struct error *err);

/* Returns a non-blocking socket that hears a netlink @protocol's @groups, or -1 with errno set. */
int netlink_watch_open(int protocol, uint32_t groups);

static inline const struct nlattr *find_attribute(const void *start, const void *end, uint16_t type)
{
	for (const struct nlattr *at = start;
	     mnl_attr_ok(at, (int)((const char *)end - (const char *)at)); at = mnl_attr_next(at))
		if (mnl_attr_get_type(at) == type)
			return at;
	return NULL;
}

static inline const struct nlattr *attribute(const struct nlmsghdr *message, size_t header_size,
					     uint16_t type)
{
	return find_attribute(mnl_nlmsg_get_payload_offset(message, header_size),
			      mnl_nlmsg_get_payload_tail(message), type);
}

static inline const struct nlattr *nested(const struct nlattr *nest, uint16_t type)
{
	if (!nest)
		return NULL;
	return find_attribute(mnl_attr_get_payload(nest),
			      (const char *)nest + mnl_attr_get_len(nest), type);
}

static inline uint32_t number(const struct nlattr *at)
{
	return at ? mnl_attr_get_u32(at) : 0;
}

static inline uint16_t half(const struct nlattr *at)
{
	return at ? mnl_attr_get_u16(at) : 0;
}

static inline uint8_t byte(const struct nlattr *at)
{
	return at ? mnl_attr_get_u8(at) : 0;
}

static inline const char *string(const struct nlattr *at)
{
	return at ? mnl_attr_get_str(at) : "";
}

/* An IPv4 route names an IPv6 router with RTA_VIA. */
static inline const struct nlattr *find_router(const void *start, const void *end)
{
	return find_attribute(start, end, RTA_GATEWAY) ?: find_attribute(start, end, RTA_VIA);
}

/* @hops is a route's RTA_MULTIPATH. */
#define for_each_hop(hop, hops)                                                     \
	for (struct rtnexthop * (hop) = (hops) ? mnl_attr_get_payload(hops) : NULL; \
	     (hop) && is_whole_hop(hop, hops); (hop) = RTNH_NEXT(hop))

static inline bool is_whole_hop(const struct rtnexthop *hop, const struct nlattr *hops)
{
	const int left = (int)((const char *)hops + mnl_attr_get_len(hops) - (const char *)hop);

	return left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
}

/*
 * Returns false, and leaves @out alone, unless @at holds an address. Its size gives the family. A
 * @length of 128 means a single address in either family.
 */
bool read_address(const struct nlattr *at, unsigned int length, struct prefix *out);
