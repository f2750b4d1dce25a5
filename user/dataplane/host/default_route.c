// SPDX-License-Identifier: MIT
#include "dataplane/host/default_route.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "dataplane/host/rtnetlink.h"

#define TOO_MANY "that makes too many interfaces"

/* One next hop of a default route. */
struct hop {
	int device;
	struct prefix router; /* of length 0 if there is none */
	uint8_t router_mac[6];
};

struct search {
	struct interfaces all;
	struct hop *hops;
	size_t hop_count;
};

/* A question to a bridge: behind which port is this MAC address? */
struct port_query {
	int bridge, port;
	const uint8_t *mac;
};

static void cleanup_search(struct search *search)
{
	cleanup_interfaces(&search->all);
	free(search->hops);
}

static void add_hop(struct search *search, int device, const void *start, const void *end)
{
	struct hop hop = { .device = device };

	read_address(find_router(start, end), 128, &hop.router);
	*array_append(search->hops, search->hop_count) = hop;
}

static int on_route(const struct nlmsghdr *message, void *search)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);
	const size_t size = sizeof(*route);
	const struct nlattr *hops = attribute(message, size, RTA_MULTIPATH);

	if ((route->rtm_family != AF_INET && route->rtm_family != AF_INET6) || route->rtm_dst_len ||
	    route->rtm_table != RT_TABLE_MAIN || route->rtm_type != RTN_UNICAST)
		return MNL_CB_OK;
	if (!hops)
		add_hop(search, (int)number(attribute(message, size, RTA_OIF)),
			mnl_nlmsg_get_payload_offset(message, size),
			mnl_nlmsg_get_payload_tail(message));
	for_each_hop(hop, hops)
		add_hop(search, hop->rtnh_ifindex, RTNH_DATA(hop), (char *)hop + hop->rtnh_len);
	return MNL_CB_OK;
}

static const uint8_t *mac_in(const struct nlmsghdr *neighbour)
{
	const struct nlattr *mac = attribute(neighbour, sizeof(struct ndmsg), NDA_LLADDR);

	return mac && mnl_attr_get_payload_len(mac) == 6 ? mnl_attr_get_payload(mac) : NULL;
}

static int on_neighbour(const struct nlmsghdr *message, void *data)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	const uint8_t *mac = mac_in(message);
	struct hop *hop = data;
	struct prefix address;

	if (mac && header->ndm_ifindex == hop->device &&
	    read_address(attribute(message, sizeof(*header), NDA_DST), 128, &address) &&
	    prefix_equal(&address, &hop->router))
		memcpy(hop->router_mac, mac, sizeof(hop->router_mac));
	return MNL_CB_OK;
}

static int on_learned_mac(const struct nlmsghdr *message, void *data)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	const uint8_t *mac = mac_in(message);
	struct port_query *query = data;

	if (mac && !memcmp(mac, query->mac, 6) &&
	    (int)number(attribute(message, sizeof(*header), NDA_MASTER)) == query->bridge)
		query->port = header->ndm_ifindex;
	return MNL_CB_OK;
}

/* Returns the index of the port on which @bridge last heard the router of @hop, or 0. */
static int port_of_router(const struct interface *bridge, struct hop hop)
{
	const struct ndmsg of_bridges = { .ndm_family = AF_BRIDGE };
	struct port_query query = { .bridge = bridge->index, .mac = hop.router_mac };
	struct error ignored;

	rtnetlink_dump(RTM_GETNEIGH, sizeof(struct ndmsg), on_neighbour, &hop, &ignored);
	netlink_dump_once(NETLINK_ROUTE, RTM_GETNEIGH, &of_bridges, sizeof(of_bridges),
			  on_learned_mac, &query, &ignored);
	return query.port == bridge->index ? 0 : query.port;
}

/* Returns the only port of @bridge, or NULL. Guests' ports count only if @with_guests. */
static const struct interface *only_port(const struct interfaces *all,
					 const struct interface *bridge, bool with_guests)
{
	const struct interface *found = NULL;

	for_each_interface(port, all) {
		if (port->master != bridge->index || (port->suits_guests && !with_guests))
			continue;
		if (found)
			return NULL;
		found = port;
	}
	return found;
}

/* The shape of the bridge comes first, since just after a boot it has heard no router. */
static const struct interface *uplink_of(const struct interfaces *all,
					 const struct interface *bridge, struct hop hop)
{
	const struct interface *port =
		only_port(all, bridge, false) ?: only_port(all, bridge, true);

	return port ?: interfaces_by_index(all, port_of_router(bridge, hop));
}

/* Adds @name unless it is there. Returns false if it does not fit. */
static bool add_name(char names[][IF_NAMESIZE], size_t *count, const char *name)
{
	for (size_t i = 0; i < *count; i++)
		if (!strcmp(names[i], name))
			return true;
	if (*count == HG_MAX_INTERFACES)
		return false;
	snprintf(names[(*count)++], IF_NAMESIZE, "%s", name);
	return true;
}

static int follow(const struct interfaces *all, struct hop hop, struct default_route *route)
{
	const struct interface *device = interfaces_by_index(all, hop.device);

	/* A VLAN whose parent is in another namespace is kept, and interface_check() explains it.
	 */
	while (device && (device->is_bridge || (device->is_vlan && device->parent))) {
		const struct interface *lower = device->is_bridge ?
							uplink_of(all, device, hop) :
							interfaces_by_index(all, device->parent);

		if (!lower)
			return fail(
				&route->failure, ENODEV,
				"it leaves by the bridge %s, which has not heard the router on any port",
				device->name);
		device = lower;
	}
	/* Some hosts send one family's default route to `lo`, or through a 6in4 or IPIP tunnel. */
	if (!device || (!device->is_ethernet && !device->is_ip_only))
		return 0;
	if (!add_name(route->interfaces, &route->interface_count, device->name))
		return fail(&route->failure, E2BIG, TOO_MANY);
	return 0;
}

struct default_route default_route_find(void)
{
	CLEANUP(search) struct search search = { 0 };
	struct default_route route = { 0 };
	struct error *err = &route.failure;
	int rc = interfaces_read(&search.all, err);

	rc = rc ?: rtnetlink_dump(RTM_GETROUTE, sizeof(struct rtmsg), on_route, &search, err);
	for (size_t i = 0; !rc && i < search.hop_count; i++)
		rc = follow(&search.all, search.hops[i], &route);
	if (rc)
		route.interface_count = 0;
	else if (!route.interface_count)
		error_set(err, search.hop_count ? "it leaves by no interface that XDP can filter" :
						  "this host has no default route");
	return route;
}

bool default_route_is_named(const struct config *config)
{
	for (size_t i = 0; i < config->interface_count; i++)
		if (!strcmp(config->interfaces[i], DEFAULT_ROUTE))
			return true;
	return false;
}

void default_route_apply(const struct default_route *route, struct config *config)
{
	char names[HG_MAX_INTERFACES][IF_NAMESIZE] = { 0 };
	bool fits = true;
	size_t count = 0;

	for (size_t i = 0; i < config->interface_count; i++) {
		const bool stands_in = !strcmp(config->interfaces[i], DEFAULT_ROUTE);

		if (!stands_in)
			fits &= add_name(names, &count, config->interfaces[i]);
		for (size_t j = 0; stands_in && j < route->interface_count; j++)
			fits &= add_name(names, &count, route->interfaces[j]);
	}
	if (!fits || !route->interface_count)
		return;
	memcpy(config->interfaces, names, sizeof(names));
	config->interface_count = count;
}

int default_route_check(const struct default_route *route, const struct config *config,
			struct error *err)
{
	if (!default_route_is_named(config))
		return 0;
	return fail(err, ENODEV, "cannot resolve `%s`: %s; name the interfaces instead",
		    DEFAULT_ROUTE, route->interface_count ? TOO_MANY : route->failure.text);
}
