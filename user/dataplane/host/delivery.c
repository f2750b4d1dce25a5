// SPDX-License-Identifier: MIT
#include "dataplane/host/delivery.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <string.h>

#include "dataplane/host/rtnetlink.h"
#include "dataplane/host/sysctl.h"

/* The ingress hook of the netdev family has the same number as prerouting. */
static int on_chain(const struct nlmsghdr *message, void *found)
{
	const struct nlattr *hook = nested(
		attribute(message, sizeof(struct nfgenmsg), NFTA_CHAIN_HOOK), NFTA_HOOK_HOOKNUM);

	if (hook &&
	    (ntohl(number(hook)) == NF_INET_PRE_ROUTING || ntohl(number(hook)) == NF_INET_INGRESS))
		*(bool *)found = true;
	return MNL_CB_OK;
}

/* A kernel without nftables searches for its module at each request, so it is asked only once. */
static bool has_chain_before_routing(void)
{
	static bool is_absent;
	struct error ignored;
	bool found = false;
	const int rc =
		is_absent ? 0 :
			    netlink_dump_once(NETLINK_NETFILTER,
					      NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETCHAIN, NULL,
					      sizeof(struct nfgenmsg), on_chain, &found, &ignored);

	is_absent |= rc == -EINVAL || rc == -EPROTONOSUPPORT;
	return found || (rc && !is_absent);
}

/* Of the tables of iptables-legacy, only `filter` has no chain before routing. */
static bool has_table_before_routing(const char *list)
{
	CLEANUP(fclose) FILE *file = fopen(list, "re");
	char name[32];

	if (!file)
		return errno != ENOENT;
	while (fgets(name, sizeof(name), file))
		if (strcmp(name, "filter\n") != 0)
			return true;
	return false;
}

bool is_unshared(const struct interfaces *all, const struct interface *interface)
{
	/* A socket that is bound to a stacked device is not found through the one below it. */
	for_each_interface(other, all)
		if (other->parent == interface->index)
			return false;
	return !interface->master && !interface->is_bond &&
	       !sysctl_number(text_format("ipv4/conf/%s/forwarding", interface->name).s, 1);
}

bool may_forward_or_translate(void)
{
	return !access("/proc/net/ip_vs", F_OK) || sysctl_number("ipv4/ip_forward", 1) ||
	       sysctl_number("ipv6/conf/all/forwarding", 0) ||
	       has_table_before_routing("/proc/net/ip_tables_names") ||
	       has_table_before_routing("/proc/net/ip6_tables_names") || has_chain_before_routing();
}
