// SPDX-License-Identifier: MIT
#include "dataplane/host/cookie_obstacles.h"

#include <errno.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/memory.h"
#include "dataplane/host/rtnetlink.h"
#include "dataplane/host/sysctl.h"

#define TIMESTAMPS_WITHOUT_OFFSET 2

/* A kernel without nftables searches for its module at each request, so it is asked only once. */
static bool has_nftables_rules(void)
{
	static bool is_absent;
	CLEANUP(close)
	int fd = is_absent ? -1 : socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
	_Alignas(struct nlmsghdr) char buffer[64] = { 0 };
	struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);

	message->nlmsg_type = NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETRULE;
	message->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
	mnl_nlmsg_put_extra_header(message, sizeof(struct nfgenmsg));
	if (fd < 0 || send(fd, message, message->nlmsg_len, 0) < 0 ||
	    recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT) < 0)
		return !is_absent && errno != EPROTONOSUPPORT;
	if (message->nlmsg_type != NLMSG_ERROR)
		return message->nlmsg_type != NLMSG_DONE;
	is_absent = ((const struct nlmsgerr *)mnl_nlmsg_get_payload(message))->error == -EINVAL;
	return false;
}

/* Only root may read these lists. Anyone else must take it that they are not empty. */
static bool has_legacy_tables(const char *list)
{
	CLEANUP(fclose) FILE *file = fopen(list, "re");

	return file ? fgetc(file) != EOF : errno != ENOENT;
}

/*
 * A cookie's SYN and SYN-ACK pass no netfilter rule. Any rule might have refused, translated or
 * clamped them for this one client, or may refuse an ACK whose SYN it has not seen.
 */
static bool has_firewall(void)
{
	return sysctl_number("netfilter/nf_conntrack_count", 0) > 0 ||
	       has_legacy_tables("/proc/net/ip_tables_names") ||
	       has_legacy_tables("/proc/net/ip6_tables_names") || has_nftables_rules();
}

int firewall_watch_open(void)
{
	return netlink_watch_open(NETLINK_NETFILTER, 1 << (NFNLGRP_NFTABLES - 1));
}

/* The obstacles without a remedy come first, so that nobody changes a sysctl in vain. */
enum hg_cookie_obstacle cookie_obstacle_find(bool libxdp)
{
	if (libxdp)
		return HG_COOKIES_UNDER_LIBXDP;
	if (has_firewall())
		return HG_COOKIES_SKIP_FIREWALL;
	if (!sysctl_number("ipv4/tcp_syncookies", 0))
		return HG_COOKIES_DISABLED;
	if (sysctl_number("ipv4/tcp_timestamps", 0) != TIMESTAMPS_WITHOUT_OFFSET)
		return HG_COOKIES_LOSE_OPTIONS;
	return HG_COOKIES_ALLOWED;
}

const char *cookie_obstacle_text(enum hg_cookie_obstacle obstacle)
{
	static const char *const texts[HG_COOKIE_OBSTACLES] = {
		[HG_COOKIES_UNDER_LIBXDP] =
			NO_COOKIES_BECAUSE "a member of libxdp's dispatcher cannot build a reply",
		[HG_COOKIES_DISABLED] =
			NO_COOKIES_BECAUSE "net.ipv4.tcp_syncookies is 0; set it to 1",
		[HG_COOKIES_LOSE_OPTIONS] = NO_COOKIES_BECAUSE
		"net.ipv4.tcp_timestamps is not 2, which a cookie needs for window scaling and SACK",
		[HG_COOKIES_SKIP_FIREWALL] =
			NO_COOKIES_BECAUSE "this host's firewall or NAT must see each SYN",
		[HG_COOKIES_LACK_ROUTES] =
			NO_COOKIES_BECAUSE "this host has too many routes for XDP to follow",
	};

	return obstacle < HG_COOKIE_OBSTACLES ? texts[obstacle] : NULL;
}
