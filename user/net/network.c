// SPDX-License-Identifier: MIT
/* Dumps links, addresses and routes with libmnl. */
#include "net/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

#define DUMP_BUFFER_BYTES 32768
#define DUMP_ATTEMPTS 4
#define KEPT_AFTER_LINK_NS NS_PER_MIN

DEFINE_CLEANUP(struct mnl_socket *, mnl_socket_close)

struct scan {
	struct interfaces interfaces;
	int *filtered; /* interface indexes */
	size_t filtered_count;
	struct neighbourhood found;
};

void cleanup_interfaces(struct interfaces *interfaces)
{
	free(interfaces->items);
}

static void cleanup_scan(struct scan *scan)
{
	cleanup_interfaces(&scan->interfaces);
	free(scan->filtered);
	cleanup_neighbourhood(&scan->found);
}

void cleanup_neighbourhood(struct neighbourhood *neighbourhood)
{
	free(neighbourhood->entries);
}

/*
 * Clears NLM_F_DUMP_INTR, and returns whether it was set. The kernel sets it if a list changed
 * during the dump, and libmnl would then discard the rest.
 */
static bool clear_interrupted(struct nlmsghdr *message, int size)
{
	bool found = false;

	for (; mnl_nlmsg_ok(message, size); message = mnl_nlmsg_next(message, &size)) {
		found |= message->nlmsg_flags & NLM_F_DUMP_INTR;
		message->nlmsg_flags &= ~NLM_F_DUMP_INTR;
	}
	return found;
}

/*
 * @header narrows the dump down, and may be NULL. Returns 0, a negative errno, or 1 if a concurrent
 * change may have hidden an object.
 */
static int dump_once(uint16_t type, const void *header, size_t header_size, mnl_cb_t on_message,
		     void *data, struct error *err)
{
	CLEANUP(mnl_socket_close)
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
	CLEANUP(free) char *buffer = xcalloc(DUMP_BUFFER_BYTES, 1);
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	bool interrupted = false;
	int state = MNL_CB_OK;

	request->nlmsg_type = type;
	request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
	mnl_nlmsg_put_extra_header(request, header_size);
	if (header)
		memcpy(mnl_nlmsg_get_payload(request), header, header_size);
	if (!socket || mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
		state = MNL_CB_ERROR;
	while (state == MNL_CB_OK) {
		ssize_t size = mnl_socket_recvfrom(socket, buffer, DUMP_BUFFER_BYTES);

		interrupted |= clear_interrupted((void *)buffer, (int)size);
		state = size < 0 ? MNL_CB_ERROR : mnl_cb_run(buffer, size, 0, 0, on_message, data);
	}
	return state == MNL_CB_ERROR ?
		       fail(err, errno, "cannot ask the kernel about the network: %m") :
		       interrupted;
}

/*
 * Dumps every object of a kind, in all families. An interrupted dump is repeated, so @on_message
 * may see an object more than once.
 */
static int dump(uint16_t type, size_t header_size, mnl_cb_t on_message, void *data,
		struct error *err)
{
	int rc = 1;

	for (int attempt = 0; rc > 0 && attempt < DUMP_ATTEMPTS; attempt++)
		rc = dump_once(type, NULL, header_size, on_message, data, err);
	return rc < 0 ? rc : 0;
}

static const struct nlattr *find_attribute(const void *start, const void *end, uint16_t type)
{
	for (const struct nlattr *at = start;
	     mnl_attr_ok(at, (int)((const char *)end - (const char *)at)); at = mnl_attr_next(at))
		if (mnl_attr_get_type(at) == type)
			return at;
	return NULL;
}

static const struct nlattr *attribute(const struct nlmsghdr *message, size_t header_size,
				      uint16_t type)
{
	return find_attribute(mnl_nlmsg_get_payload_offset(message, header_size),
			      mnl_nlmsg_get_payload_tail(message), type);
}

static const struct nlattr *nested(const struct nlattr *nest, uint16_t type)
{
	if (!nest)
		return NULL;
	return find_attribute(mnl_attr_get_payload(nest),
			      (const char *)nest + mnl_attr_get_len(nest), type);
}

static uint32_t number(const struct nlattr *at)
{
	return at ? mnl_attr_get_u32(at) : 0;
}

static uint8_t byte(const struct nlattr *at)
{
	return at ? mnl_attr_get_u8(at) : 0;
}

static const char *string(const struct nlattr *at)
{
	return at ? mnl_attr_get_str(at) : "";
}

/* A GRE device without a remote address keeps the outer headers in front of each packet. */
static bool is_ip_only(const struct ifinfomsg *link)
{
	if (link->ifi_type == ARPHRD_IPGRE)
		return link->ifi_flags & IFF_POINTOPOINT;
	return link->ifi_type == ARPHRD_NONE || link->ifi_type == ARPHRD_PPP ||
	       link->ifi_type == ARPHRD_RAWIP;
}

static int on_link(const struct nlmsghdr *message, void *data)
{
	struct interfaces *all = data;
	const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
	const size_t size = sizeof(*link);
	const struct nlattr *kinds = attribute(message, size, IFLA_LINKINFO);
	const struct nlattr *xdp = attribute(message, size, IFLA_XDP);
	const struct nlattr *address = attribute(message, size, IFLA_ADDRESS);
	const struct nlattr *settings = nested(kinds, IFLA_INFO_DATA);
	const char *kind = string(nested(kinds, IFLA_INFO_KIND));

	/* If the first interface comes again, the dump is being repeated, so start over. */
	if (all->count && all->items[0].index == link->ifi_index)
		all->count = 0;

	struct interface *interface = array_append(all->items, all->count);

	*interface = (struct interface){
		.index = link->ifi_index,
		.master = (int)number(attribute(message, size, IFLA_MASTER)),
		.mtu = number(attribute(message, size, IFLA_MTU)),
		.xdp_program_id = number(nested(xdp, IFLA_XDP_PROG_ID)),
		.xdp_generic = nested(xdp, IFLA_XDP_SKB_PROG_ID),
		.is_running = link->ifi_flags & IFF_RUNNING,
		.is_ethernet = link->ifi_type == ARPHRD_ETHER,
		.is_ip_only = is_ip_only(link),
		.is_vlan = !strcmp(kind, "vlan"),
		.is_bridge = !strcmp(kind, "bridge"),
		.is_bond = !strcmp(kind, "bond"),
		.is_bond_member = !strcmp(string(nested(kinds, IFLA_INFO_SLAVE_KIND)), "bond"),
	};
	if (address && mnl_attr_get_payload_len(address) == sizeof(interface->address))
		memcpy(interface->address, mnl_attr_get_payload(address),
		       sizeof(interface->address));
	if (interface->is_bridge)
		interface->filters_vlans = byte(nested(settings, IFLA_BR_VLAN_FILTERING));
	if (interface->is_bond) {
		interface->bond_mode = byte(nested(settings, IFLA_BOND_MODE));
		interface->bond_hash_policy = byte(nested(settings, IFLA_BOND_XMIT_HASH_POLICY));
	}
	if (!attribute(message, size, IFLA_LINK_NETNSID))
		interface->parent = (int)number(attribute(message, size, IFLA_LINK));
	snprintf(interface->name, sizeof(interface->name), "%s",
		 string(attribute(message, size, IFLA_IFNAME)));
	return MNL_CB_OK;
}

int interfaces_read(struct interfaces *out, struct error *err)
{
	return dump(RTM_GETLINK, sizeof(struct ifinfomsg), on_link, out, err);
}

const struct interface *interfaces_by_index(const struct interfaces *all, int index)
{
	for_each_interface(interface, all)
		if (interface->index == index)
			return interface;
	return NULL;
}

const struct interface *interfaces_by_name(const struct interfaces *all, const char *name)
{
	for_each_interface(interface, all)
		if (!strcmp(interface->name, name))
			return interface;
	/* The kernel knows alternative names too. */
	return interfaces_by_index(all, (int)if_nametoindex(name));
}

static const char *name_of(const struct interfaces *all, int index)
{
	const struct interface *interface = interfaces_by_index(all, index);

	return interface ? interface->name : "in another namespace";
}

int interface_check(const struct interfaces *all, const char *name, struct error *err)
{
	const struct interface *found = interfaces_by_name(all, name);

	if (!found)
		return fail(err, ENODEV, "there is no interface \"%s\"; `ip link` lists them",
			    name);
	if (!found->is_ethernet && !found->is_ip_only)
		return fail(
			err, EINVAL,
			"%s is not an Ethernet interface, nor one that carries bare IP; name the one that its traffic arrives on",
			name);
	if (found->is_bond_member)
		return fail(err, EINVAL, "%s is a member of a bond; name the bond, %s", name,
			    name_of(all, found->master));
	if (found->is_vlan)
		return fail(err, EINVAL, "%s is a VLAN; name its parent, %s", name,
			    name_of(all, found->parent));
	return 0;
}

static bool is_filtered(const struct scan *scan, int index)
{
	for (size_t i = 0; i < scan->filtered_count; i++)
		if (scan->filtered[i] == index)
			return true;
	return false;
}

static void add_filtered(struct scan *scan, int index)
{
	if (index && !is_filtered(scan, index))
		*array_append(scan->filtered, scan->filtered_count) = index;
}

/*
 * Adds the interfaces that are stacked on the filtered ones. The list grows as it is walked, so a
 * bridge on a VLAN on a bond is reached too.
 */
static void add_stacked(struct scan *scan)
{
	for (size_t below = 0; below < scan->filtered_count; below++) {
		for_each_interface(interface, &scan->interfaces) {
			if (interface->parent == scan->filtered[below])
				add_filtered(scan, interface->index);
			if (interface->index == scan->filtered[below])
				add_filtered(scan, interface->master);
		}
	}
}

/* A linear search will do: a full routing table has a million routes, but few routers. */
static void add_entry(struct neighbourhood *near, const struct neighbourhood_entry *entry)
{
	for (size_t i = 0; i < near->count; i++)
		if (near->entries[i].kind == entry->kind &&
		    prefix_equal(&near->entries[i].prefix, &entry->prefix))
			return;
	*array_append(near->entries, near->count) = *entry;
}

/*
 * Adds @address unless it is known. Its size gives the family. A @length of 128 means a single
 * address in either family.
 */
static void add_neighbour(struct scan *scan, enum neighbourhood_kind kind, int interface,
			  const struct nlattr *address, unsigned int length)
{
	/* Of a route's attributes, RTA_VIA alone has a family before the address. */
	const size_t skipped =
		kind == OWN_ROUTER && address && mnl_attr_get_type(address) == RTA_VIA ?
			offsetof(struct rtvia, rtvia_addr) :
			0;
	unsigned int bits = address ? (mnl_attr_get_payload_len(address) - skipped) * 8 : 0;

	if (bits != 32 && bits != 128)
		return;

	struct neighbourhood_entry entry = {
		.prefix = prefix_from_bytes(bits == 32 ? HG_IPV4 : HG_IPV6,
					    (const char *)mnl_attr_get_payload(address) + skipped,
					    length < bits ? length : bits),
		.kind = kind,
		.interface = interface,
	};

	add_entry(&scan->found, &entry);
}

/* Other addresses can have the scope `host` too, as a load balancer's service address does. */
static bool is_loopback(const struct ifaddrmsg *header, const struct nlattr *address)
{
	return header->ifa_scope == RT_SCOPE_HOST &&
	       (header->ifa_family != AF_INET ||
		ntohl(number(address)) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

static int on_address(const struct nlmsghdr *message, void *data)
{
	const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *address = attribute(message, sizeof(*header), IFA_ADDRESS);

	if (is_loopback(header, address))
		return MNL_CB_OK;
	add_neighbour(data, OWN_ADDRESS, (int)header->ifa_index,
		      attribute(message, sizeof(*header), IFA_LOCAL) ?: address, 128);
	/* Skip the link-local subnet: what IPv6 needs from it always passes as essential. */
	if (is_filtered(data, (int)header->ifa_index) && header->ifa_scope < RT_SCOPE_LINK)
		add_neighbour(data, OWN_SUBNET, (int)header->ifa_index, address,
			      header->ifa_prefixlen);
	return MNL_CB_OK;
}

/* An IPv4 route names an IPv6 router with RTA_VIA. */
static const struct nlattr *find_router(const void *start, const void *end)
{
	return find_attribute(start, end, RTA_GATEWAY) ?: find_attribute(start, end, RTA_VIA);
}

/* A route out of the network has a router, or is the default one. */
static void add_hop(struct scan *scan, const struct rtmsg *route, int index,
		    const struct nlattr *router)
{
	struct neighbourhood *found = &scan->found;

	if (is_filtered(scan, index)) {
		add_neighbour(scan, OWN_ROUTER, index, router, 128);
		return;
	}
	if (!index || route->rtm_type != RTN_UNICAST || (!router && route->rtm_dst_len))
		return;
	for (size_t i = 0; i < found->other_exit_count; i++)
		if (found->other_exits[i] == index)
			return;
	if (found->other_exit_count < ARRAY_SIZE(found->other_exits))
		found->other_exits[found->other_exit_count++] = index;
}

static int on_route(const struct nlmsghdr *message, void *data)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);
	const size_t size = sizeof(*route);
	const struct nlattr *hops = attribute(message, size, RTA_MULTIPATH);
	int left = hops ? mnl_attr_get_payload_len(hops) : 0;

	add_hop(data, route, (int)number(attribute(message, size, RTA_OIF)),
		find_router(mnl_nlmsg_get_payload_offset(message, size),
			    mnl_nlmsg_get_payload_tail(message)));
	for (struct rtnexthop *hop = hops ? mnl_attr_get_payload(hops) : NULL;
	     left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
	     left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
		add_hop(data, route, hop->rtnh_ifindex,
			find_router(RTNH_DATA(hop), (char *)hop + hop->rtnh_len));
	return MNL_CB_OK;
}

int neighbourhood_read(const char names[][IF_NAMESIZE], size_t name_count,
		       struct neighbourhood *out, struct error *err)
{
	CLEANUP(scan) struct scan scan = { 0 };
	int rc = interfaces_read(&scan.interfaces, err);

	for (size_t i = 0; i < name_count; i++)
		add_filtered(&scan, (int)if_nametoindex(names[i]));
	add_stacked(&scan);
	rc = rc ?: dump(RTM_GETADDR, sizeof(struct ifaddrmsg), on_address, &scan, err);
	rc = rc ?: dump(RTM_GETROUTE, sizeof(struct rtmsg), on_route, &scan, err);
	if (rc)
		return rc;
	*out = scan.found;
	scan.found.entries = NULL;
	return 0;
}

/* Filters come in the order in which they run. A message without a handle only heads a priority. */
static int on_filter(const struct nlmsghdr *message, void *data)
{
	const struct tcmsg *filter = mnl_nlmsg_get_payload(message);
	struct tc_filters *filters = data;

	if (filter->tcm_handle == filters->handle) {
		filters->priority = TC_H_MAJ(filter->tcm_info) >> 16;
		filters->is_first = !filters->count;
	}
	filters->count += filter->tcm_handle != 0;
	return MNL_CB_OK;
}

struct tc_filters tc_filters_read(int index, uint32_t hook, uint32_t handle)
{
	const struct tcmsg header = { .tcm_ifindex = index,
				      .tcm_parent = TC_H_MAKE(TC_H_CLSACT, hook) };
	struct tc_filters filters = { .handle = handle };
	struct error ignored;

	dump_once(RTM_GETTFILTER, &header, sizeof(header), on_filter, &filters, &ignored);
	return filters;
}

void neighbourhood_keep_while_down(struct neighbourhood *now, const struct neighbourhood *before,
				   const struct interfaces *all)
{
	for (size_t i = 0; i < before->count; i++) {
		struct neighbourhood_entry entry = before->entries[i];
		const struct interface *interface = interfaces_by_index(all, entry.interface);

		if (interface && !interface->is_running)
			entry.kept_until_ns = monotonic_ns() + KEPT_AFTER_LINK_NS;
		if (entry.kept_until_ns > monotonic_ns())
			add_entry(now, &entry);
	}
}

static int open_watch(uint32_t groups, struct error *err)
{
	CLEANUP(close)
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = groups };

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return fail(err, errno, "cannot watch the interfaces: %m");
	return take_fd(fd);
}

int interface_watch_open(struct error *err)
{
	return open_watch(RTMGRP_LINK, err);
}

int neighbourhood_watch_open(struct error *err)
{
	return open_watch(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
				  RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE,
			  err);
}

/* The messages are discarded. The caller reads all interfaces again, so a lost one does no harm. */
void interface_watch_drain(int fd)
{
	while (recv(fd, NULL, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS)
		;
}
