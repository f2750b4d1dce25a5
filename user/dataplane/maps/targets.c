// SPDX-License-Identifier: MIT
#include "dataplane/maps/targets.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/ethtool.h>
#include <linux/genetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <string.h>
#include <sys/ioctl.h>

/* From linux/netdev.h, which came with Linux 6.3. */
#define NETDEV_FAMILY "netdev"
#define NETDEV_GET 1
#define NETDEV_IFINDEX 1
#define NETDEV_XDP_FEATURES 3
#define NETDEV_XDP_TRANSMIT 0x04
#define NETDEV_XDP_TRANSMIT_BUFFERS 0x40

DEFINE_CLEANUP(struct mnl_socket *, mnl_socket_close)

/* A generic netlink request with one attribute, and the attribute that is wanted from its reply. */
struct netlink_request {
	uint16_t family;
	uint8_t command;
	uint16_t attribute;
	const void *value;
	size_t value_size;
	uint16_t wanted;
};

/* Returns the wanted attribute, which is valid until the next call, or NULL. */
static const struct nlattr *netlink_get(const struct netlink_request *request)
{
	static char buffer[4096] __attribute__((aligned(8)));
	CLEANUP(mnl_socket_close)
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_GENERIC, SOCK_CLOEXEC);
	struct nlmsghdr *message = mnl_nlmsg_put_header(memset(buffer, 0, sizeof(buffer)));
	struct genlmsghdr *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
	const struct nlattr *at;

	message->nlmsg_type = request->family;
	message->nlmsg_flags = NLM_F_REQUEST;
	header->cmd = request->command;
	mnl_attr_put(message, request->attribute, request->value_size, request->value);
	if (!socket || mnl_socket_sendto(socket, message, message->nlmsg_len) < 0 ||
	    mnl_socket_recvfrom(socket, buffer, sizeof(buffer)) < 0 ||
	    message->nlmsg_type == NLMSG_ERROR)
		return NULL;
	mnl_attr_for_each(at, message, sizeof(*header))
		if (mnl_attr_get_type(at) == request->wanted)
			return at;
	return NULL;
}

/*
 * Returns the id of the netdev family, or 0 if this kernel lacks it. The result is cached, because
 * each failed lookup makes the kernel search for a module.
 */
static uint16_t netdev_family(void)
{
	static int family = -1;

	if (family < 0) {
		const struct nlattr *id = netlink_get(&(struct netlink_request){
			GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME, NETDEV_FAMILY,
			sizeof(NETDEV_FAMILY), CTRL_ATTR_FAMILY_ID });

		family = id ? mnl_attr_get_u16(id) : 0;
	}
	return family;
}

/*
 * Kernels before 6.3 do not report XDP features, so there they are inferred. Such kernels never
 * redirect a multi-buffer frame, and of their virtual devices only veth and bonding can transmit
 * from XDP.
 */
static uint64_t xdp_features(uint32_t index, const struct ethtool_drvinfo *driver)
{
	struct netlink_request request = { netdev_family(), NETDEV_GET,	   NETDEV_IFINDEX,
					   &index,	    sizeof(index), NETDEV_XDP_FEATURES };
	const struct nlattr *features = request.family ? netlink_get(&request) : NULL;

	if (features)
		return mnl_attr_get_u64(features);
	if ((driver->bus_info[0] && strcmp(driver->bus_info, "N/A") != 0) ||
	    !strcmp(driver->driver, "veth") || !strcmp(driver->driver, "bonding"))
		return NETDEV_XDP_TRANSMIT;
	return 0;
}

/* Only native XDP needs support from the target. Generic XDP sends ordinary packets. */
static bool has_native_link(const struct hg_globals *globals)
{
	for (size_t i = 0; i < globals->interface_count; i++)
		if (!globals->interfaces[i].generic && if_nametoindex(globals->interfaces[i].name))
			return true;
	return false;
}

/* IFF_RUNNING follows the carrier up to a second late, so the driver is asked too. */
static bool is_running(int fd, struct ifreq request)
{
	struct ethtool_value link = { .cmd = ETHTOOL_GLINK };

	if (!ioctl(fd, SIOCGIFFLAGS, &request) && (request.ifr_flags & IFF_RUNNING))
		return true;
	request.ifr_data = (void *)&link;
	return !ioctl(fd, SIOCETHTOOL, &request) && link.data;
}

/* Checks that the interface can send, and returns its index or a negative errno. */
static int probe(const char *name, bool native, uint64_t *features, struct error *err)
{
	CLEANUP(close) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	int index = (int)if_nametoindex(name);
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (!index || ioctl(fd, SIOCGIFHWADDR, &request))
		return fail(err, ENODEV, "there is no interface \"%s\"; `ip link` lists them",
			    name);
	if (request.ifr_hwaddr.sa_family != ARPHRD_ETHER)
		return fail(err, EINVAL, "%s is not an Ethernet interface; name one that is", name);
	if (!is_running(fd, request))
		return fail(err, ENETDOWN, "%s is down, or has no carrier; bring it up", name);
	request.ifr_data = (void *)&driver;
	ioctl(fd, SIOCETHTOOL, &request);
	*features = native ? xdp_features(index, &driver) : UINT64_MAX;
	if (!(*features & NETDEV_XDP_TRANSMIT))
		return fail(
			err, EOPNOTSUPP, "%s cannot send frames from native XDP; %s", name,
			!strcmp(driver.driver, "veth") ?
				"run `ethtool -K PEER gro on` for its other end" :
				"name a physical interface (some need an XDP program of their own), or use `mode: generic`");
	return index;
}

int target_check(const char *name, bool native, struct error *err)
{
	uint64_t features;
	int found = probe(name, native, &features, err);

	return found < 0 ? found : 0;
}

/* A frame that went back where it came from would move the router's MAC address to this port. */
static bool is_filtered(const struct hg_globals *globals, int index)
{
	for (size_t i = 0; i < globals->interface_count; i++)
		if ((int)if_nametoindex(globals->interfaces[i].name) == index)
			return true;
	return false;
}

int target_update(const struct dataplane *dataplane, uint32_t slot, const char *name,
		  struct error *err)
{
	uint64_t features = 0;
	int found = probe(name, has_native_link(dataplane->globals), &features, err);

	if (is_filtered(dataplane->globals, found > 0 ? found : -1))
		found = fail(err, EINVAL, "%s is filtered; name an interface that is not", name);

	int targets = dataplane->maps[MAP_TARGETS];
	uint32_t index = found > 0 ? found : 0, current_index = 0;

	dataplane->policies->target_takes_buffers[slot] =
		!!(features & NETDEV_XDP_TRANSMIT_BUFFERS);
	bpf_map_lookup_elem(targets, &slot, &current_index);
	if (current_index != index && bpf_map_update_elem(targets, &slot, &index, BPF_ANY))
		return fail(err, errno, "the kernel does not take %s as a target: %m", name);
	return found < 0 ? found : 0;
}
