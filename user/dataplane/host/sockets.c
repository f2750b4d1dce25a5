// SPDX-License-Identifier: MIT
#include "dataplane/host/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include <libmnl/libmnl.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>

#include "base/memory.h"

DEFINE_CLEANUP(struct mnl_socket *, mnl_socket_close)

struct visit {
	flow_visitor *visitor;
	void *context;
};

static int visit_socket(const struct nlmsghdr *message, void *argument)
{
	const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(message);
	const struct inet_diag_sockid *id = &socket->id;
	const bool is_mapped = socket->idiag_family == AF_INET6 &&
			       IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)id->idiag_dst);
	const bool is_ipv4 = is_mapped || socket->idiag_family == AF_INET;
	const size_t first_word = is_mapped ? 3 : 0, bytes = is_ipv4 ? 4 : 16;
	const struct visit *visit = argument;
	union hg_address remote = { 0 }, local = { 0 };

	memcpy(&remote, &id->idiag_dst[first_word], bytes);
	memcpy(&local, &id->idiag_src[first_word], bytes);
	visit->visitor(visit->context,
		       (struct hg_flow){ &remote, &local, ntohs(id->idiag_dport),
					 ntohs(id->idiag_sport), is_ipv4 ? HG_IPV4 : HG_IPV6,
					 IPPROTO_TCP });
	return MNL_CB_OK;
}

static void visit_family(uint8_t family, struct visit *visit)
{
	CLEANUP(mnl_socket_close)
	struct mnl_socket *netlink = mnl_socket_open2(NETLINK_SOCK_DIAG, SOCK_CLOEXEC);
	_Alignas(struct nlmsghdr) char buffer[32768];
	struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
	struct inet_diag_req_v2 *request = mnl_nlmsg_put_extra_header(message, sizeof(*request));
	ssize_t bytes;

	message->nlmsg_type = SOCK_DIAG_BY_FAMILY;
	message->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
	*request = (struct inet_diag_req_v2){ .sdiag_family = family,
					      .sdiag_protocol = IPPROTO_TCP,
					      .idiag_states = 1 << TCP_ESTABLISHED };
	if (!netlink || mnl_socket_sendto(netlink, message, message->nlmsg_len) <= 0)
		return;
	do
		bytes = mnl_socket_recvfrom(netlink, buffer, sizeof(buffer));
	while (bytes > 0 && mnl_cb_run(buffer, bytes, 0, 0, visit_socket, visit) == MNL_CB_OK);
}

void sockets_visit_open(flow_visitor *visit, void *context)
{
	visit_family(AF_INET, &(struct visit){ visit, context });
	visit_family(AF_INET6, &(struct visit){ visit, context });
}
