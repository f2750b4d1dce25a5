// SPDX-License-Identifier: MIT
/* A table of what each known driver requires for native XDP. */
#include "dataplane/host/drivers.h"

#include <errno.h>
#include <linux/if_bonding.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define IXGBE_MAX_CPUS 128
#define IGB_SMALL_BUFFER_MTU 1510

#define found(cause, ...) (error_set(cause, __VA_ARGS__), true)

static bool ena_obstacle(const struct nic *nic, struct error *cause)
{
	const struct ethtool_channels *channels = &nic->channels;

	return 2 * channels->combined_count > channels->max_combined &&
	       found(cause,
		     "XDP needs half of the channels, and %u of %u are in use; run `ethtool -L %s combined %u`",
		     channels->combined_count, channels->max_combined, nic->interface.name,
		     channels->max_combined / 2);
}

static bool gve_obstacle(const struct nic *nic, struct error *cause)
{
	const struct ethtool_channels *channels = &nic->channels;

	return (channels->rx_count != channels->tx_count ||
		2 * channels->tx_count > channels->max_tx) &&
	       found(cause,
		     "XDP needs as many RX as TX channels, and at most half of the maximum; run `ethtool -L %s rx %u tx %u`",
		     nic->interface.name, channels->max_tx / 2, channels->max_tx / 2);
}

static bool bnxt_obstacle(const struct nic *nic, struct error *cause)
{
	return nic->channels.rx_count &&
	       found(cause,
		     "XDP needs combined channels; run `ethtool -L %s rx 0 tx 0 combined %u`",
		     nic->interface.name, nic->channels.rx_count);
}

static bool ixgbe_obstacle(const struct nic *nic, struct error *cause)
{
	if (nic->vf_count)
		return found(cause,
			     "SR-IOV is on; write 0 to /sys/class/net/%s/device/sriov_numvfs",
			     nic->interface.name);
	return nic->possible_cpus > IXGBE_MAX_CPUS &&
	       found(cause,
		     "the driver takes at most %d CPUs, and this host may have %u; boot with nr_cpus=%d",
		     IXGBE_MAX_CPUS, nic->possible_cpus, IXGBE_MAX_CPUS);
}

static bool bond_obstacle(const struct nic *nic, struct error *cause)
{
	switch (nic->interface.bond_mode) {
	case BOND_MODE_ROUNDROBIN:
	case BOND_MODE_ACTIVEBACKUP:
		return false;
	case BOND_MODE_XOR:
	case BOND_MODE_8023AD:
		return nic->interface.bond_hash_policy == BOND_XMIT_POLICY_VLAN_SRCMAC &&
		       found(cause, "the bond's xmit_hash_policy is vlan+srcmac; choose another");
	default:
		return found(
			cause,
			"the bond's mode has no native XDP; use balance-rr, active-backup, balance-xor or 802.3ad");
	}
}

static const struct driver {
	const char *name;
	bool refuses_lro;
	bool sends_by_cpu;  /* It sends a redirected frame on the channel of its CPU's number. */
	bool keeps_buffers; /* If XDP trims a buffer off a frame that is then not sent, it frees it
			       twice. */
	bool resets;	    /* It restarts the NIC when XDP is turned on or off. */
	bool loses_program; /* It forgets the program when it restarts the NIC for another cause. */
	bool overrates_mtu; /* It takes XDP somewhat above max_mtu, and then drops long frames. */
	uint32_t max_mtu;   /* or 0, if that depends on the kernel or the card */
	const char *also_refuses; /* besides LRO and the MTU, while XDP is on */
	bool (*obstacle)(const struct nic *nic, struct error *cause);
	const char *unseen_causes; /* causes of a refusal that struct nic cannot show */
} drivers[] = {
	{ "bnxt_en", .resets = true, .also_refuses = "separate RX and TX channels",
	  .obstacle = bnxt_obstacle,
	  .unseen_causes =
		  "XDP needs a spare TX ring for each channel; lower the channels with `ethtool -L`" },
	{ "bonding", .obstacle = bond_obstacle,
	  .unseen_causes = "a member has no native XDP, or runs an XDP program of its own" },
	{ "ena", .resets = true, .also_refuses = "more than half of its channels",
	  .max_mtu = SINGLE_BUFFER_MTU, .obstacle = ena_obstacle },
	{ "gve", .resets = true, .also_refuses = "more than half of its channels",
	  .refuses_lro = true, .max_mtu = 2032, .obstacle = gve_obstacle,
	  .unseen_causes = "this machine type's queue format is not GQI-QPL" },
	{ "hv_netvsc", .refuses_lro = true, .max_mtu = 3506,
	  .unseen_causes = "its virtual function refuses the program" },
	{ "i40e", .resets = true, .sends_by_cpu = true },
	{ "igb", .resets = true, .max_mtu = 3046 },
	{ "ixgbe", .resets = true, .also_refuses = "SR-IOV", .refuses_lro = true, .max_mtu = 3050,
	  .obstacle = ixgbe_obstacle,
	  .unseen_causes = "DCB is on, or frames do not fit its buffers; try MTU 1500" },
	{ "mlx5_core", .resets = true, .refuses_lro = true, .sends_by_cpu = true,
	  .keeps_buffers = true,
	  .unseen_causes =
		  "hardware GRO is on, or the MTU is too large for striding RQ; turn off rx-gro-hw with `ethtool -K`, or rx_striding_rq with `ethtool --set-priv-flags`" },
	{ "vmxnet3", .resets = true, .loses_program = true, .overrates_mtu = true,
	  .max_mtu = 3050 },
};

static const struct driver *driver_of(const struct nic *nic)
{
	static const struct driver unknown;

	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (!strcmp(drivers[i].name, nic->driver))
			return &drivers[i];
	return &unknown;
}

bool driver_obstacle(const struct nic *nic, struct error *cause)
{
	const struct driver *driver = driver_of(nic);
	const struct interface *interface = &nic->interface;

	if (driver->refuses_lro && nic->lro)
		return found(cause, "LRO is on; run `ethtool -K %s lro off`", interface->name);
	if (driver->max_mtu && interface->mtu > driver->max_mtu)
		return found(cause, "MTU %u is too large for XDP; run `ip link set %s mtu %u`",
			     interface->mtu, interface->name, driver->max_mtu);
	return driver->obstacle && driver->obstacle(nic, cause);
}

/* igb keeps the buffers that it has, and takes small ones for frames that fit in them. */
static uint32_t max_mtu_while_attached(const struct nic *nic)
{
	if (!strcmp(nic->driver, "igb") && nic->interface.mtu <= IGB_SMALL_BUFFER_MTU)
		return IGB_SMALL_BUFFER_MTU;
	return driver_of(nic)->max_mtu;
}

static void add_refusal(struct error *list, const char *setting)
{
	if (setting)
		error_set(list, "%s%s%s", list->text, *list->text ? ", and " : "", setting);
}

bool driver_first_attach(const struct nic *nic, struct error *effects)
{
	const struct driver *driver = driver_of(nic);
	const uint32_t max_mtu = max_mtu_while_attached(nic);
	struct error refused = { "" };

	if (!driver->resets && (!nic->is_pci || !strcmp(nic->driver, "virtio_net")))
		return false;
	error_set(effects,
		  "the link of %s %s for up to a few seconds at the first attach, and at a detach",
		  nic->interface.name, driver->resets ? "drops" : "may drop");
	add_refusal(&refused, max_mtu ? text_format("an MTU above %u", max_mtu).s : NULL);
	add_refusal(&refused, driver->refuses_lro ? "LRO" : NULL);
	add_refusal(&refused, driver->also_refuses);
	if (*refused.text)
		error_set(effects, "%s; in between, %s %s %s", effects->text, nic->driver,
			  driver->loses_program ? "falls back on generic mode at" : "refuses",
			  refused.text);
	return true;
}

unsigned int driver_sending_cpus(const struct nic *nic)
{
	const unsigned int channels = nic->channels.combined_count;

	return driver_of(nic)->sends_by_cpu && channels < nic->possible_cpus ? channels : 0;
}

bool driver_loses_program(const struct nic *nic)
{
	return driver_of(nic)->loses_program;
}

bool driver_would_lose_frames(const struct nic *nic)
{
	return driver_of(nic)->overrates_mtu && nic->interface.mtu > driver_of(nic)->max_mtu;
}

bool driver_keeps_buffers(const struct nic *nic)
{
	return driver_of(nic)->keeps_buffers && nic->interface.mtu > SINGLE_BUFFER_MTU;
}

static const char *cause_by_errno(const struct nic *nic, int code)
{
	static const struct {
		const char *driver;
		int code;
		const char *cause;
	} causes[] = {
		{ "veth", ENOSPC,
		  "it has fewer RX channels than its peer has TX channels; match them with `ethtool -L`" },
		{ "veth", ERANGE, "its peer's MTU is too large; lower that" },
		{ "virtio_net", EOPNOTSUPP,
		  "the hypervisor's receive offloads cannot be turned off from the guest; give the device ctrl_guest_offloads=on" },
	};

	if (code == EEXIST)
		return "it, or a device on top of it, runs another XDP program; detach that";
	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (causes[i].code == code && !strcmp(causes[i].driver, nic->driver))
			return causes[i].cause;
	return NULL;
}

void driver_guess(const struct nic *nic, int code, struct error *cause)
{
	const char *known = cause_by_errno(nic, code) ?: driver_of(nic)->unseen_causes;

	if (known)
		error_set(cause, "%s", known);
	else if (nic->interface.mtu > SINGLE_BUFFER_MTU)
		error_set(cause, "the driver has no native XDP at MTU %u; try %d or less",
			  nic->interface.mtu, SINGLE_BUFFER_MTU);
	else if (code == EOPNOTSUPP)
		error_set(cause, "the driver has no native XDP");
	else
		error_set(
			cause,
			"the driver lacks memory or spare channels; lower the channels with `ethtool -L`");
}
