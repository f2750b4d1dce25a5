// SPDX-License-Identifier: MIT
/* Dumps links, addresses and routes with libmnl. */
#include "dataplane/host/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/pkt_sched.h>
#include <net/if_arp.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "dataplane/host/rtnetlink.h"

#define KEPT_AFTER_LINK_NS NS_PER_MIN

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
	cleanup_prefixes(&neighbourhood->own);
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
		.carrier_downs = number(attribute(message, size, IFLA_CARRIER_DOWN_COUNT)),
		.xdp_program_id = number(nested(xdp, IFLA_XDP_PROG_ID)),
		.xdp_generic = nested(xdp, IFLA_XDP_SKB_PROG_ID),
		.is_running = link->ifi_flags & IFF_RUNNING,
		.is_ethernet = link->ifi_type == ARPHRD_ETHER,
		.is_ip_only = is_ip_only(link),
		.lacks_arp = link->ifi_flags & (IFF_LOOPBACK | IFF_NOARP),
		.is_vlan = !strcmp(kind, "vlan"),
		.is_bridge = !strcmp(kind, "bridge"),
		.suits_guests = !strcmp(kind, "veth") || !strcmp(kind, "tun"),
		.is_bond = !strcmp(kind, "bond"),
		.is_bond_member = !strcmp(string(nested(kinds, IFLA_INFO_SLAVE_KIND)), "bond"),
	};
	if (address && mnl_attr_get_payload_len(address) == sizeof(interface->address))
		memcpy(interface->address, mnl_attr_get_payload(address),
		       sizeof(interface->address));
	if (interface->is_vlan)
		interface->vlan_tag = (uint32_t)ntohs(half(nested(settings, IFLA_VLAN_PROTOCOL)))
					      << 16 |
				      half(nested(settings, IFLA_VLAN_ID));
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
	return rtnetlink_dump(RTM_GETLINK, sizeof(struct ifinfomsg), on_link, out, err);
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

/* Adds @address unless it is known. */
static void add_neighbour(struct scan *scan, enum neighbourhood_kind kind, int interface,
			  const struct nlattr *address, unsigned int length)
{
	struct neighbourhood_entry entry = { .kind = kind, .interface = interface };

	if (read_address(address, length, &entry.prefix))
		add_entry(&scan->found, &entry);
}

static void add_own(struct scan *scan, const struct nlattr *address, unsigned int length)
{
	struct prefixes *own = &scan->found.own;
	struct prefix prefix;

	if (read_address(address, length, &prefix))
		*array_append(own->items, own->count) = prefix;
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
	const struct nlattr *local = attribute(message, sizeof(*header), IFA_LOCAL) ?: address;

	if (is_loopback(header, address))
		return MNL_CB_OK;
	add_neighbour(data, OWN_ADDRESS, (int)header->ifa_index, local, 128);
	add_own(data, local, 128);
	/* Skip the link-local subnet: what IPv6 needs from it always passes as essential. */
	if (is_filtered(data, (int)header->ifa_index) && header->ifa_scope < RT_SCOPE_LINK)
		add_neighbour(data, OWN_SUBNET, (int)header->ifa_index, address,
			      header->ifa_prefixlen);
	return MNL_CB_OK;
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

	/* In another table, such a route holds only for the packets that a rule sends there. */
	if (route->rtm_type == RTN_LOCAL && route->rtm_table == RT_TABLE_LOCAL)
		add_own(data, attribute(message, size, RTA_DST), route->rtm_dst_len);
	add_hop(data, route, (int)number(attribute(message, size, RTA_OIF)),
		find_router(mnl_nlmsg_get_payload_offset(message, size),
			    mnl_nlmsg_get_payload_tail(message)));
	for_each_hop(hop, hops)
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
	rc = rc ?: rtnetlink_dump(RTM_GETADDR, sizeof(struct ifaddrmsg), on_address, &scan, err);
	rc = rc ?: rtnetlink_dump(RTM_GETROUTE, sizeof(struct rtmsg), on_route, &scan, err);
	if (rc)
		return rc;
	prefixes_sort(&scan.found.own);
	*out = scan.found;
	scan.found = (struct neighbourhood){ 0 };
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

	netlink_dump_once(NETLINK_ROUTE, RTM_GETTFILTER, &header, sizeof(header), on_filter,
			  &filters, &ignored);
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
	const int fd = netlink_watch_open(NETLINK_ROUTE, groups);

	return fd < 0 ? fail(err, errno, "cannot watch the interfaces: %m") : fd;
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
