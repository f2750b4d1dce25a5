// SPDX-License-Identifier: MIT
#include "dataplane/host/delivery.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/pkt_sched.h>
#include <string.h>

#include "base/clock.h"
#include "dataplane/host/rtnetlink.h"
#include "dataplane/host/sysctl.h"

/* The headers of Linux 6.1 lack BPF_TCX_INGRESS. */
#define TCX_INGRESS ((enum bpf_attach_type)46)

/* The pause after a reading of the rules of nftables is this many times as long. */
#define RULES_PAUSE_FACTOR 100

static bool is_among(const char *name, const char *const *names)
{
	while (*names && strcmp(name, *names) != 0)
		names++;
	return *names;
}

/* Returns whether an expression can send a packet to another port, device or program. */
static bool diverts(const struct nlattr *expression)
{
	static const char *const names[] = {
		"nat", "redir", "tproxy", "fwd", "dup", "queue", NULL
	};
	static const char *const targets_of_iptables[] = { "DNAT", "NETMAP",  "REDIRECT", "TPROXY",
							   "TEE",  "NFQUEUE", NULL };
	const char *name = string(nested(expression, NFTA_EXPR_NAME));
	const struct nlattr *data = nested(expression, NFTA_EXPR_DATA);

	if (!strcmp(name, "target"))
		return is_among(string(nested(data, NFTA_TARGET_NAME)), targets_of_iptables);
	return is_among(name, names) ||
	       (!strcmp(name, "payload") && nested(data, NFTA_PAYLOAD_SREG));
}

static int on_rule(const struct nlmsghdr *message, void *found)
{
	const struct nlattr *expression,
		*list = attribute(message, sizeof(struct nfgenmsg), NFTA_RULE_EXPRESSIONS);

	if (!list)
		return MNL_CB_OK;
	mnl_attr_for_each_nested(expression, list)
		*(bool *)found |= diverts(expression);
	return *(bool *)found ? MNL_CB_STOP : MNL_CB_OK;
}

static int on_generation(const struct nlmsghdr *message, void *generation)
{
	*(uint32_t *)generation = number(attribute(message, sizeof(struct nfgenmsg), NFTA_GEN_ID));
	return MNL_CB_STOP;
}

static int ask_nftables(uint16_t request, mnl_cb_t on_message, void *data)
{
	struct error ignored;

	return netlink_dump_once(NETLINK_NETFILTER, NFNL_SUBSYS_NFTABLES << 8 | request, NULL,
				 sizeof(struct nfgenmsg), on_message, data, &ignored);
}

/*
 * The rules are read only after a change, since there may be thousands. Until a change has been
 * read, this assumes that it diverts.
 */
static bool nftables_may_divert(void)
{
	static uint32_t harmless_generation;
	static uint64_t due_ns;
	static bool is_absent;
	bool has_diverting_rule = false;
	uint32_t generation = 0;
	int rc = is_absent ? 0 : ask_nftables(NFT_MSG_GETGEN, on_generation, &generation);

	/* A kernel without nftables searches for its module at each request. */
	is_absent |= rc == -EINVAL || rc == -EPROTONOSUPPORT;
	if (is_absent || (!rc && generation == harmless_generation))
		return false;
	if (rc || monotonic_ns() < due_ns)
		return true;

	const uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	rc = ask_nftables(NFT_MSG_GETRULE, on_rule, &has_diverting_rule);
	due_ns = monotonic_ns() +
		 (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) * RULES_PAUSE_FACTOR;
	if (rc || has_diverting_rule)
		return true;
	harmless_generation = generation;
	return false;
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

static bool has_ingress_filters(int index)
{
	uint32_t count = 0, flags;

	return (!bpf_prog_query(index, TCX_INGRESS, 0, &flags, NULL, &count) && count) ||
	       tc_filters_read(index, TC_H_MIN_INGRESS, 0).count;
}

bool is_unshared(const struct interfaces *all, const struct interface *interface)
{
	/* A socket that is bound to a stacked device is not found through the one below it. */
	for_each_interface(other, all)
		if (other->parent == interface->index)
			return false;
	return !interface->master && !interface->is_bond &&
	       !has_ingress_filters(interface->index) &&
	       !sysctl_number(text_format("ipv4/conf/%s/forwarding", interface->name).s, 1);
}

static bool has_ipvs(void)
{
	return !access("/proc/net/ip_vs", F_OK);
}

bool may_be_balanced(const struct interfaces *all, const struct interface *interface)
{
	const int top = interface->master ?: interface->index;

	for_each_interface(other, all)
		if ((other == interface || other->index == top || other->parent == top) &&
		    has_ingress_filters(other->index))
			return true;
	return has_ipvs();
}

bool may_forward_or_translate(void)
{
	return has_ipvs() || sysctl_number("ipv4/ip_forward", 1) ||
	       sysctl_number("ipv6/conf/all/forwarding", 0) ||
	       has_table_before_routing("/proc/net/ip_tables_names") ||
	       has_table_before_routing("/proc/net/ip6_tables_names") || nftables_may_divert();
}
