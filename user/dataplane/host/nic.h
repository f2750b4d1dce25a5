/* SPDX-License-Identifier: MIT */
/* The settings of a network device that bear on XDP, mostly as ethtool shows them. */
#pragma once

#include <linux/ethtool.h>

#include "dataplane/host/network.h"

struct nic {
	struct interface interface;
	char driver[32];
	bool lro, gro, strips_vlan_tags;
	bool is_pci;
	struct ethtool_channels channels;
	unsigned int vf_count; /* SR-IOV virtual functions */
	unsigned int possible_cpus;
};

/* Never fails: a setting that the driver does not report is zero. */
struct nic nic_read(const struct interface *interface);
