// SPDX-License-Identifier: MIT
#include "dataplane/host/rtnetlink.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"

#define DUMP_BUFFER_BYTES 32768
#define DUMP_ATTEMPTS 4

DEFINE_CLEANUP(struct mnl_socket *, mnl_socket_close)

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

int netlink_dump_once(int protocol, uint16_t type, const void *header, size_t header_size,
		      mnl_cb_t on_message, void *data, struct error *err)
{
	CLEANUP(mnl_socket_close)
	struct mnl_socket *socket = mnl_socket_open2(protocol, SOCK_CLOEXEC);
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

int rtnetlink_dump(uint16_t type, size_t header_size, mnl_cb_t on_message, void *data,
		   struct error *err)
{
	int rc = 1;

	for (int attempt = 0; rc > 0 && attempt < DUMP_ATTEMPTS; attempt++)
		rc = netlink_dump_once(NETLINK_ROUTE, type, NULL, header_size, on_message, data,
				       err);
	return rc < 0 ? rc : 0;
}

int netlink_watch_open(int protocol, uint32_t groups)
{
	CLEANUP(close)
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = groups };

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return -1;
	return take_fd(fd);
}

bool read_address(const struct nlattr *at, unsigned int length, struct prefix *out)
{
	/* RTA_VIA alone has a family before the address. */
	const size_t skipped =
		at && mnl_attr_get_type(at) == RTA_VIA ? offsetof(struct rtvia, rtvia_addr) : 0;
	const unsigned int bits = at ? (mnl_attr_get_payload_len(at) - skipped) * 8 : 0;

	if (bits != 32 && bits != 128)
		return false;
	*out = prefix_from_bytes(bits == 32 ? HG_IPV4 : HG_IPV6,
				 (const char *)mnl_attr_get_payload(at) + skipped,
				 length < bits ? length : bits);
	return true;
}
