// SPDX-License-Identifier: MIT
/* A table of what each known driver requires for native XDP. */
#include "net/drivers.h"

#include <errno.h>
#include <linux/if_bonding.h>
#include <string.h>

#include "base/memory.h"

#define IXGBE_MAX_CPUS 128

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
	uint32_t max_mtu;   /* or 0, if that depends on the kernel or the card */
	bool (*obstacle)(const struct nic *nic, struct error *cause);
	const char *unseen_causes; /* causes of a refusal that struct nic cannot show */
} drivers[] = {
	{ "bnxt_en", .obstacle = bnxt_obstacle,
	  .unseen_causes =
		  "XDP needs a spare TX ring for each channel; lower the channels with `ethtool -L`" },
	{ "bonding", .obstacle = bond_obstacle,
	  .unseen_causes = "a member has no native XDP, or runs an XDP program of its own" },
	{ "ena", .max_mtu = SINGLE_BUFFER_MTU, .obstacle = ena_obstacle },
	{ "gve", .refuses_lro = true, .max_mtu = 2032, .obstacle = gve_obstacle,
	  .unseen_causes = "this machine type's queue format is not GQI-QPL" },
	{ "hv_netvsc", .refuses_lro = true, .max_mtu = 3506,
	  .unseen_causes = "its virtual function refuses the program" },
	{ "i40e", .sends_by_cpu = true },
	{ "ixgbe", .refuses_lro = true, .max_mtu = 3050, .obstacle = ixgbe_obstacle,
	  .unseen_causes = "DCB is on, or frames do not fit its buffers; try MTU 1500" },
	{ "mlx5_core", .refuses_lro = true, .sends_by_cpu = true, .keeps_buffers = true,
	  .unseen_causes =
		  "hardware GRO is on, or the MTU is too large for striding RQ; turn off rx-gro-hw with `ethtool -K`, or rx_striding_rq with `ethtool --set-priv-flags`" },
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

unsigned int driver_sending_cpus(const struct nic *nic)
{
	const unsigned int channels = nic->channels.combined_count;

	return driver_of(nic)->sends_by_cpu && channels < nic->possible_cpus ? channels : 0;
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
