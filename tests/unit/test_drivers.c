// SPDX-License-Identifier: MIT
/* The cause that a refused native attach is given, for each driver. */
#include "support.h"

#include <errno.h>
#include <linux/if_bonding.h>

#include "dataplane/host/drivers.h"

#define MTU(bytes) .interface.mtu = (bytes)
#define BOND(mode) "bonding", .interface.bond_mode = BOND_MODE_##mode
#define NIC(...)                                                \
	{                                                       \
		.interface.name = "eth0", .driver = __VA_ARGS__ \
	}

static void assert_says(const struct error *cause, const char *words)
{
	if (!strstr(cause->text, words))
		fail_msg("\"%s\" is not in \"%s\"", words, cause->text);
}

static void a_refused_setting_is_named_with_its_remedy(void **state)
{
	static const struct {
		struct nic nic;
		const char *words;
	} cases[] = {
		{ NIC("hv_netvsc", .lro = true), "ethtool -K eth0 lro off" },
		{ NIC("mlx5_core", .lro = true, MTU(9000)), "lro off" },
		{ NIC("gve", .lro = true), "lro off" },
		{ NIC("ixgbe", .lro = true), "lro off" },
		{ NIC("hv_netvsc", MTU(3507)), "mtu 3506" },
		{ NIC("gve", MTU(8896)), "mtu 2032" },
		{ NIC("ena", MTU(9001)), "ip link set eth0 mtu 3498" },
		{ NIC("ixgbe", .vf_count = 4), "SR-IOV" },
		{ NIC("ixgbe", .possible_cpus = 129), "at most 128 CPUs" },
		{ NIC("ena", .channels = { .combined_count = 5, .max_combined = 8 }),
		  "ethtool -L eth0 combined 4" },
		{ NIC("gve", .channels = { .rx_count = 16, .tx_count = 16, .max_tx = 16 }),
		  "rx 8 tx 8" },
		{ NIC("gve", .channels = { .rx_count = 2, .tx_count = 4, .max_tx = 16 }),
		  "as many" },
		{ NIC("bnxt_en", .channels = { .rx_count = 4, .tx_count = 4 }), "combined 4" },
		{ NIC(BOND(ALB)), "bond's mode" },
		{ NIC(BOND(BROADCAST)), "bond's mode" },
		{ NIC(BOND(8023AD), .interface.bond_hash_policy = BOND_XMIT_POLICY_VLAN_SRCMAC),
		  "vlan+srcmac" },
	};
	struct error cause;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_true(driver_obstacle(&cases[i].nic, &cause));
		assert_says(&cause, cases[i].words);
	}
}

static void a_setting_that_the_driver_takes_is_not_blamed(void **state)
{
	static const struct nic nics[] = {
		NIC("bnxt_en", .lro = true, MTU(9000), .channels.combined_count = 8),
		NIC("mlx5_core", MTU(9000), .vf_count = 8, .possible_cpus = 256),
		NIC("ixgbe", MTU(1500), .possible_cpus = 128),
		NIC("ena", MTU(3498), .channels = { .combined_count = 4, .max_combined = 8 }),
		NIC("gve", MTU(1460), .channels = { .rx_count = 8, .tx_count = 8, .max_tx = 16 }),
		NIC(BOND(8023AD)),
		NIC(BOND(ACTIVEBACKUP), .interface.bond_hash_policy = BOND_XMIT_POLICY_VLAN_SRCMAC),
		NIC("", .lro = true),
	};
	struct error cause;

	for (size_t i = 0; i < ARRAY_SIZE(nics); i++)
		assert_false(driver_obstacle(&nics[i], &cause));
}

static void without_an_obstacle_the_driver_and_errno_decide(void **state)
{
	static const struct {
		struct nic nic;
		int code;
		const char *words;
	} cases[] = {
		{ NIC("virtio_net"), EOPNOTSUPP, "hypervisor" },
		{ NIC("virtio_net", MTU(9000)), EINVAL, "MTU 9000" },
		{ NIC("bnxt_en"), ENOMEM, "spare TX ring" },
		{ NIC("mlx5_core"), EINVAL, "rx-gro-hw" },
		{ NIC("gve"), EOPNOTSUPP, "queue format" },
		{ NIC(BOND(8023AD)), EOPNOTSUPP, "a member" },
		{ NIC("mlx5_core"), EEXIST, "on top of it" },
		{ NIC("e1000", MTU(1500)), EOPNOTSUPP, "has no native XDP" },
	};
	struct error cause;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		driver_guess(&cases[i].nic, cases[i].code, &cause);
		assert_says(&cause, cases[i].words);
	}
}

static void a_drivers_limits_on_sending_are_known(void **state)
{
#define CHANNELS(count, cpus) .channels.combined_count = (count), .possible_cpus = (cpus)
	static const struct {
		struct nic nic;
		unsigned int cpus;
		bool keeps_buffers;
	} cases[] = {
		{ NIC("mlx5_core", CHANNELS(63, 128), MTU(3498)), 63, false },
		{ NIC("mlx5_core", CHANNELS(32, 32), MTU(3499)), 0, true },
		{ NIC("i40e", CHANNELS(8, 9), MTU(9000)), 8, false },
		{ NIC("ice", CHANNELS(8, 64), MTU(9000)), 0, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(driver_sending_cpus(&cases[i].nic), cases[i].cpus);
		assert_int_equal(driver_keeps_buffers(&cases[i].nic), cases[i].keeps_buffers);
	}
}

static void what_the_first_attach_does_is_foretold(void **state)
{
	static const struct {
		struct nic nic;
		const char *words;
	} cases[] = {
		{ NIC("igb", MTU(1500)), "igb refuses an MTU above 1510" },
		{ NIC("igb", MTU(2000)), "igb refuses an MTU above 3046" },
		{ NIC("ixgbe"), "ixgbe refuses an MTU above 3050, and LRO, and SR-IOV" },
		{ NIC("i40e"), "the link of eth0 drops" },
		{ NIC("sfc", .is_pci = true), "the link of eth0 may drop" },
	};
	struct error effects;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_true(driver_first_attach(&cases[i].nic, &effects));
		assert_says(&effects, cases[i].words);
	}
	assert_false(driver_first_attach(&(struct nic)NIC("veth"), &effects));
	assert_false(driver_first_attach(&(struct nic)NIC("virtio_net", .is_pci = true), &effects));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_refused_setting_is_named_with_its_remedy),
		cmocka_unit_test(a_setting_that_the_driver_takes_is_not_blamed),
		cmocka_unit_test(without_an_obstacle_the_driver_and_errno_decide),
		cmocka_unit_test(a_drivers_limits_on_sending_are_known),
		cmocka_unit_test(what_the_first_attach_does_is_foretold),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
