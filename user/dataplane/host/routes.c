// SPDX-License-Identifier: MIT
#include "dataplane/host/routes.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "dataplane/host/rtnetlink.h"
#include "limit/buckets.h"

#define MAX_STACK_DEPTH 8 /* the kernel's MAX_NEST_DEV */
#define MAX_NEIGHBOURS 4000

/* One next hop of one route. */
struct kernel_route {
	struct prefix prefix;
	struct prefix gateway; /* of length 0 if the prefix is on the link */
	int device;	       /* or 0, if it leads to no plain device */
	uint32_t table, metric;
	uint32_t tcp_metrics; /* a digest of those that shape a handshake */
	bool is_own;
};

struct neighbour {
	struct prefix address;
	int device;
	uint8_t mac[6];
};

struct kernel {
	struct kernel_route *routes;
	size_t route_count;
	struct neighbour *neighbours;
	size_t neighbour_count;
};

static void cleanup_kernel(struct kernel *kernel)
{
	free(kernel->routes);
	free(kernel->neighbours);
}

void cleanup_reply_routes(struct reply_routes *routes)
{
	free(routes->items);
}

/* Never returns 0. */
static uint32_t digest_with(uint32_t digest, uint32_t kind, uint32_t value)
{
	return hg_source_hash(&(struct hg_seed)HG_FIXED_SEED, 0, 0,
			      &(union hg_address){ .words = { digest, kind, value } }) |
	       1;
}

static uint32_t digest_tcp_metrics(const struct nlattr *metrics)
{
	static const uint16_t kinds[] = { RTAX_MTU, RTAX_ADVMSS, RTAX_WINDOW, RTAX_INITRWND,
					  RTAX_FEATURES };
	uint32_t digest = 0;

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		digest = digest_with(digest, kinds[i], number(nested(metrics, kinds[i])));
	return digest;
}

/* Adds @route by way of the next hop whose attributes lie between @start and @end. */
static void add_hop(struct kernel *kernel, struct kernel_route route, const void *start,
		    const void *end)
{
	read_address(find_router(start, end), 128, &route.gateway);
	if (find_attribute(start, end, RTA_ENCAP))
		route.device = 0;
	*array_append(kernel->routes, kernel->route_count) = route;
}

static int on_route(const struct nlmsghdr *message, void *data)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(message);
	const size_t size = sizeof(*header);
	const struct nlattr *hops = attribute(message, size, RTA_MULTIPATH);
	struct kernel *kernel = data;
	struct kernel_route route = {
		.prefix.family = header->rtm_family == AF_INET ? HG_IPV4 : HG_IPV6,
		.device = (int)number(attribute(message, size, RTA_OIF)),
		.table = number(attribute(message, size, RTA_TABLE)),
		.metric = number(attribute(message, size, RTA_PRIORITY)),
		.tcp_metrics = digest_tcp_metrics(attribute(message, size, RTA_METRICS)),
		.is_own = header->rtm_type == RTN_LOCAL,
	};

	if ((header->rtm_family != AF_INET && header->rtm_family != AF_INET6) ||
	    (header->rtm_flags & RTM_F_CLONED) || header->rtm_type == RTN_MULTICAST)
		return MNL_CB_OK;
	read_address(attribute(message, size, RTA_DST), header->rtm_dst_len, &route.prefix);
	if (header->rtm_type != RTN_UNICAST && !route.is_own)
		route.device = 0;
	if (!hops)
		add_hop(kernel, route, mnl_nlmsg_get_payload_offset(message, size),
			mnl_nlmsg_get_payload_tail(message));
	for_each_hop(hop, hops) {
		route.device = hop->rtnh_flags & RTNH_F_DEAD ? 0 : hop->rtnh_ifindex;
		add_hop(kernel, route, RTNH_DATA(hop), (char *)hop + hop->rtnh_len);
	}
	return kernel->route_count > MAX_KERNEL_ROUTES ? MNL_CB_STOP : MNL_CB_OK;
}

/* The kernel gives a MAC address only while it would use it. */
static int on_neighbour(const struct nlmsghdr *message, void *data)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *mac = attribute(message, sizeof(*header), NDA_LLADDR);
	struct neighbour neighbour = { .device = header->ndm_ifindex };
	struct kernel *kernel = data;

	if (!mac || mnl_attr_get_payload_len(mac) != sizeof(neighbour.mac) ||
	    (header->ndm_state & NUD_NOARP) ||
	    !read_address(attribute(message, sizeof(*header), NDA_DST), 128, &neighbour.address))
		return MNL_CB_OK;
	memcpy(neighbour.mac, mnl_attr_get_payload(mac), sizeof(neighbour.mac));
	*array_append(kernel->neighbours, kernel->neighbour_count) = neighbour;
	return kernel->neighbour_count < MAX_NEIGHBOURS ? MNL_CB_OK : MNL_CB_STOP;
}

/* Returns whether @upper is @lower or is stacked on it, and adds the VLANs between to @route. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool is_stacked_on(const struct interfaces *all, const struct interface *upper,
			  const struct interface *lower, struct hg_route *route, int depth)
{
	if (!upper || !lower || depth > MAX_STACK_DEPTH)
		return false;
	if (upper == lower)
		return true;
	if (upper->is_vlan) {
		if (!is_stacked_on(all, interfaces_by_index(all, upper->parent), lower, route,
				   depth + 1) ||
		    route->tag_count == HG_MAX_ROUTE_TAGS)
			return false;
		route->tags[route->tag_count++] = htonl(upper->vlan_tag);
		return true;
	}
	for_each_interface(member, all)
		if (member->master == upper->index &&
		    is_stacked_on(all, member, lower, route, depth + 1))
			return true;
	return false;
}

/* The routes of one filtered interface, while they are gathered. */
struct view {
	const struct interfaces *all;
	const struct kernel *kernel;
	const struct interface *interface;
	uint16_t position;
	struct reply_routes *routes;
};

static void set_mac(struct hg_route *route, const struct neighbour *neighbour)
{
	memcpy(route->mac, neighbour->mac, sizeof(route->mac));
	route->flags |= HG_ROUTE_HAS_MAC;
}

static struct hg_route describe(const struct view *view, const struct kernel_route *from)
{
	const struct interface *device = interfaces_by_index(view->all, from->device);
	const struct kernel *kernel = view->kernel;
	struct hg_route route = { .flags = HG_ROUTE_HERE };

	if (!is_stacked_on(view->all, device, view->interface, &route, 0))
		route = (struct hg_route){ 0 };
	if (from->is_own)
		route.flags |= HG_ROUTE_OWN | (device && device->lacks_arp ? HG_ROUTE_VIRTUAL : 0);
	if (route.flags != HG_ROUTE_HERE)
		return route;
	route.profile = digest_with(from->tcp_metrics, from->device, device->mtu);
	for (size_t i = 0; from->gateway.length && i < kernel->neighbour_count; i++)
		if (kernel->neighbours[i].device == from->device &&
		    prefix_equal(&kernel->neighbours[i].address, &from->gateway))
			set_mac(&route, &kernel->neighbours[i]);
	return route;
}

static bool is_in_usual_table(const struct kernel_route *route)
{
	return route->table == RT_TABLE_MAIN || route->table == RT_TABLE_LOCAL;
}

/* A route by this interface comes before one by another, since policy routing may choose it. */
static void add_route(const struct view *view, const struct kernel_route *from,
		      const struct prefix *prefix, struct hg_route route)
{
	struct reply_route *added = array_append(view->routes->items, view->routes->count);
	const uint64_t order =
		!from->is_own << 2 | !(route.flags & HG_ROUTE_HERE) << 1 | !is_in_usual_table(from);

	added->key = (struct hg_route_key){ .bits = HG_ROUTE_KEY_BITS + prefix->length,
					    .position = view->position,
					    .family = prefix->family };
	prefix_to_bytes(prefix, &added->key.address);
	added->route = route;
	added->rank = (order << 32 | from->metric) << 1 | !(route.flags & HG_ROUTE_HAS_MAC);
}

/* Returns the route that reaches @neighbour directly, or NULL if a longer one leads elsewhere. */
static const struct kernel_route *route_on_link(const struct kernel *kernel,
						const struct neighbour *neighbour)
{
	const struct kernel_route *direct = NULL;
	uint8_t longest = 0;

	for (size_t i = 0; i < kernel->route_count; i++) {
		const struct kernel_route *route = &kernel->routes[i];

		if (route->prefix.length < longest ||
		    !prefix_contains(&route->prefix, &neighbour->address))
			continue;
		if (route->prefix.length > longest)
			direct = NULL;
		longest = route->prefix.length;
		if (!direct && route->device == neighbour->device && !route->gateway.length)
			direct = route;
	}
	return direct;
}

static void add_view(const struct view *view)
{
	const struct kernel *kernel = view->kernel;

	for (size_t i = 0; i < kernel->route_count; i++) {
		const struct kernel_route *from = &kernel->routes[i];
		const struct hg_route route = describe(view, from);

		if ((route.flags & HG_ROUTE_HERE) || is_in_usual_table(from))
			add_route(view, from, &from->prefix, route);
	}
	for (size_t i = 0; i < kernel->neighbour_count; i++) {
		const struct neighbour *neighbour = &kernel->neighbours[i];
		const struct kernel_route *from = route_on_link(kernel, neighbour);
		struct hg_route route = from ? describe(view, from) : (struct hg_route){ 0 };

		if (route.flags != HG_ROUTE_HERE)
			continue;
		set_mac(&route, neighbour);
		add_route(view, from, &neighbour->address, route);
	}
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct hg_route_key));
}

static int compare_routes(const void *first, const void *second)
{
	const struct reply_route *a = first, *b = second;

	return compare_keys(&a->key, &b->key) ?: COMPARE(a->rank, b->rank);
}

/* Where the kernel may choose among routes of different profiles, the profile is unknown. */
static void keep_best(struct reply_routes *routes)
{
	size_t kept = 0;

	if (routes->count)
		qsort(routes->items, routes->count, sizeof(*routes->items), compare_routes);
	for (size_t i = 0; i < routes->count; i++) {
		const struct reply_route *next = &routes->items[i];
		struct reply_route *best = &routes->items[kept ? kept - 1 : 0];

		if (!kept || compare_keys(&best->key, &next->key))
			routes->items[kept++] = *next;
		else if (next->route.profile && next->route.profile != best->route.profile)
			best->route.profile = 0;
	}
	routes->count = kept;
}

int reply_routes_read(const struct interfaces *all, const int *filtered, size_t filtered_count,
		      struct reply_routes *out, struct error *err)
{
	CLEANUP(kernel) struct kernel kernel = { 0 };
	int rc = rtnetlink_dump(RTM_GETROUTE, sizeof(struct rtmsg), on_route, &kernel, err);

	rc = rc ?: rtnetlink_dump(RTM_GETNEIGH, sizeof(struct ndmsg), on_neighbour, &kernel, err);
	if (rc)
		return rc;
	for (size_t i = 0; kernel.route_count <= MAX_KERNEL_ROUTES && i < filtered_count; i++)
		if (filtered[i])
			add_view(&(struct view){ all, &kernel,
						 interfaces_by_index(all, filtered[i]), i, out });
	keep_best(out);
	if (kernel.route_count <= MAX_KERNEL_ROUTES && out->count <= HG_MAX_ROUTES)
		return 0;
	out->count = 0;
	return fail(err, E2BIG, "this host has too many routes for XDP to follow");
}

bool reply_routes_have(const struct reply_routes *routes, const struct hg_route_key *key)
{
	return routes->count &&
	       bsearch(key, routes->items, routes->count, sizeof(*routes->items), compare_keys);
}
