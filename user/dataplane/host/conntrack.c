// SPDX-License-Identifier: MIT
/* Reads connections over ctnetlink. */
#include "dataplane/host/conntrack.h"

#include <netinet/in.h>
#include <string.h>

#include <libmnl/libmnl.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/netfilter_ipv4.h>

#include "base/memory.h"
#include "dataplane/host/rtnetlink.h"
#include "dataplane/host/sysctl.h"

DEFINE_CLEANUP(struct mnl_socket *, mnl_socket_close)

/* How an address family appears in socket addresses and in conntrack's messages. */
struct family {
	int socket_level;
	uint16_t source_attribute, destination_attribute;
	size_t address_offset, address_size;
};

static const struct family ipv4 = { IPPROTO_IP, CTA_IP_V4_SRC, CTA_IP_V4_DST,
				    offsetof(struct sockaddr_in, sin_addr),
				    sizeof(struct in_addr) };
static const struct family ipv6 = { IPPROTO_IPV6, CTA_IP_V6_SRC, CTA_IP_V6_DST,
				    offsetof(struct sockaddr_in6, sin6_addr),
				    sizeof(struct in6_addr) };

/* This serves IPv6 too, whose port is at the same offset. */
static uint16_t port_of(const struct sockaddr_storage *address)
{
	return ((const struct sockaddr_in *)address)->sin_port;
}

/* Asked first because, unlike a netlink request, it loads no module on a host without conntrack. */
static bool is_tracked(int fd, const struct family *family)
{
	struct sockaddr_storage original;

	/* IP6T_SO_ORIGINAL_DST has the same number. */
	return !getsockopt(fd, family->socket_level, SO_ORIGINAL_DST, &original,
			   &(socklen_t){ sizeof(original) });
}

static void put_request(struct nlmsghdr *request, const struct family *family,
			const struct sockaddr_storage *local, const struct sockaddr_storage *remote)
{
	struct nfgenmsg *header = mnl_nlmsg_put_extra_header(request, sizeof(*header));
	struct nlattr *tuple = mnl_attr_nest_start(request, CTA_TUPLE_ORIG);
	struct nlattr *part = mnl_attr_nest_start(request, CTA_TUPLE_IP);

	request->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET;
	request->nlmsg_flags = NLM_F_REQUEST;
	header->nfgen_family = remote->ss_family;
	mnl_attr_put(request, family->source_attribute, family->address_size,
		     (const char *)local + family->address_offset);
	mnl_attr_put(request, family->destination_attribute, family->address_size,
		     (const char *)remote + family->address_offset);
	mnl_attr_nest_end(request, part);

	part = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
	mnl_attr_put_u8(request, CTA_PROTO_NUM, IPPROTO_TCP);
	mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, port_of(local));
	mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, port_of(remote));
	mnl_attr_nest_end(request, part);
	mnl_attr_nest_end(request, tuple);
}

static const struct nlattr *attribute_of(const struct nlmsghdr *answer, uint16_t type)
{
	return answer->nlmsg_type == NLMSG_ERROR ? NULL :
						   attribute(answer, sizeof(struct nfgenmsg), type);
}

struct tuple {
	union hg_address source, destination;
	uint16_t source_port, port; /* in host order */
};

static bool read_tuple(const struct nlattr *tuple, const struct family *family, struct tuple *out)
{
	const struct nlattr *ports = nested(tuple, CTA_TUPLE_PROTO);
	const struct nlattr *from_port = nested(ports, CTA_PROTO_SRC_PORT);
	const struct nlattr *to_port = nested(ports, CTA_PROTO_DST_PORT);
	const struct nlattr *addresses = nested(tuple, CTA_TUPLE_IP);
	const struct nlattr *from = nested(addresses, family->source_attribute);
	const struct nlattr *to = nested(addresses, family->destination_attribute);

	if (!from || !to || !from_port || !to_port)
		return false;
	*out = (struct tuple){ .source_port = ntohs(mnl_attr_get_u16(from_port)),
			       .port = ntohs(mnl_attr_get_u16(to_port)) };
	memcpy(&out->source, mnl_attr_get_payload(from), family->address_size);
	memcpy(&out->destination, mnl_attr_get_payload(to), family->address_size);
	return true;
}

bool conntrack_find_reply(int fd, struct sockaddr_storage *remote, uint16_t *local_port)
{
	const struct family *family = remote->ss_family == AF_INET ? &ipv4 : &ipv6;
	CLEANUP(mnl_socket_close) struct mnl_socket *netlink = NULL;
	_Alignas(struct nlmsghdr) char buffer[4096] = { 0 };
	struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
	struct sockaddr_storage local;
	struct tuple reply;

	memset(&local, 0, sizeof(local));
	if (!is_tracked(fd, family) ||
	    getsockname(fd, (struct sockaddr *)&local, &(socklen_t){ sizeof(local) }))
		return false;
	put_request(message, family, &local, remote);
	/* The kernel answers during the send, so the non-blocking receive cannot come too early. */
	netlink = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (!netlink || mnl_socket_sendto(netlink, message, message->nlmsg_len) <= 0 ||
	    mnl_socket_recvfrom(netlink, buffer, sizeof(buffer)) <= 0 ||
	    !read_tuple(attribute_of(message, CTA_TUPLE_REPLY), family, &reply))
		return false;
	memcpy((char *)remote + family->address_offset, &reply.source, family->address_size);
	((struct sockaddr_in *)remote)->sin_port = htons(reply.source_port);
	*local_port = reply.port;
	return true;
}

struct visit {
	flow_visitor *visitor;
	void *context;
};

/* Conntrack also picks up a stray ACK as a connection, but does not mark that one assured. */
static bool is_open(const struct nlmsghdr *entry)
{
	const struct nlattr *status = attribute_of(entry, CTA_STATUS);
	const struct nlattr *state =
		nested(nested(attribute_of(entry, CTA_PROTOINFO), CTA_PROTOINFO_TCP),
		       CTA_PROTOINFO_TCP_STATE);
	const uint32_t flags = status ? ntohl(mnl_attr_get_u32(status)) : 0;

	return (flags & IPS_ASSURED) && state &&
	       mnl_attr_get_u8(state) == TCP_CONNTRACK_ESTABLISHED;
}

static int visit_entry(const struct nlmsghdr *entry, void *argument)
{
	static const uint16_t directions[] = { CTA_TUPLE_ORIG, CTA_TUPLE_REPLY };
	const struct nfgenmsg *header = mnl_nlmsg_get_payload(entry);
	const bool is_ipv4 = header->nfgen_family == AF_INET;
	const struct visit *visit = argument;
	struct tuple tuple;

	for (size_t i = 0; i < ARRAY_SIZE(directions) && is_open(entry); i++)
		if (read_tuple(attribute_of(entry, directions[i]), is_ipv4 ? &ipv4 : &ipv6, &tuple))
			visit->visitor(visit->context,
				       (struct hg_flow){ &tuple.source, &tuple.destination,
							 tuple.source_port, tuple.port,
							 is_ipv4 ? HG_IPV4 : HG_IPV6,
							 IPPROTO_TCP });
	return MNL_CB_OK;
}

void conntrack_visit_open(flow_visitor *visitor, void *context)
{
	if (sysctl_number("netfilter/nf_conntrack_count", 0) <= 0)
		return;

	CLEANUP(mnl_socket_close)
	struct mnl_socket *netlink = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC);
	_Alignas(struct nlmsghdr) char buffer[32768] = { 0 };
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	struct visit visit = { visitor, context };
	ssize_t bytes;

	request->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET;
	request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
	mnl_nlmsg_put_extra_header(request, sizeof(struct nfgenmsg));
	if (!netlink || mnl_socket_sendto(netlink, request, request->nlmsg_len) <= 0)
		return;
	do
		bytes = mnl_socket_recvfrom(netlink, buffer, sizeof(buffer));
	while (bytes > 0 && mnl_cb_run(buffer, bytes, 0, 0, visit_entry, &visit) > MNL_CB_STOP);
}
