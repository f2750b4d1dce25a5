// SPDX-License-Identifier: MIT
/* Looks for setups in which XDP misses packets, miscounts them, or cannot send them. */
#include "dataplane/host/advice.h"

#include <linux/if_bonding.h>
#include <string.h>

#include "abi/reasons.h"
#include "dataplane/host/drivers.h"

/* Visits the members of a bond, the ports of a bridge, or the virtual function of an Azure NIC. */
#define for_each_member(member, all, of) \
	for_each_interface(member, all)  \
		if ((member)->master == (of)->index)

struct names {
	char text[160];
	size_t count;
};

static void add_name(struct names *names, const char *name)
{
	const size_t shown = 8;
	size_t used = strlen(names->text);

	if (names->count <= shown)
		snprintf(names->text + used, sizeof(names->text) - used, "%s%s", used ? ", " : "",
			 names->count < shown ? name : "...");
	names->count++;
}

static struct error *add_line(struct advice *advice, bool misses_traffic)
{
	advice->lines[advice->count].misses_traffic = misses_traffic;
	return &advice->lines[advice->count++].message;
}

/* XDP on a bridge sees only what the bridge delivers to this host. */
static void advise_on_bridge(struct advice *advice, const struct interfaces *all,
			     const struct interface *bridge)
{
	struct names ports = { "", 0 };

	for_each_member(port, all, bridge)
		add_name(&ports, port->name);
	error_set(
		add_line(advice, ports.count > 1),
		"%s is a bridge, so what it forwards between its ports is not filtered; name the port that traffic arrives on (it has %s)",
		bridge->name, ports.count ? ports.text : "none yet");
}

/* Generic XDP turns GRO off only on its own device. A member has merged packets before that. */
static void advise_on_gro(struct advice *advice, const struct interfaces *all,
			  const struct interface *interface)
{
	struct names merging = { "", 0 };

	for_each_member(member, all, interface)
		if (nic_read(member).gro)
			add_name(&merging, member->name);
	if (merging.count)
		error_set(
			add_line(advice, false),
			"%s is in generic mode, and GRO on its members merges packets that then count as one; run `ethtool -K MEMBER gro off` for %s",
			interface->name, merging.text);
}

static bool is_under_vlan_filter(const struct interfaces *all, const struct interface *interface)
{
	const struct interface *master = interfaces_by_index(all, interface->master);

	return interface->filters_vlans || (master && is_under_vlan_filter(all, master));
}

static bool carries_vlans(const struct interfaces *all, const struct interface *interface)
{
	const struct interface *master = interfaces_by_index(all, interface->master);

	for_each_interface(upper, all)
		if (upper->is_vlan && upper->parent == interface->index)
			return true;
	return interface->filters_vlans || (master && carries_vlans(all, master));
}

/* Native XDP runs on a bond's members, and on any other interface itself. */
#define for_each_nic(each, all, of)   \
	for_each_interface(each, all) \
		if ((of)->is_bond ? (each)->master == (of)->index : (each)->index == (of)->index)

static struct names nics_that(bool (*fits)(const struct nic *nic), const struct interfaces *all,
			      const struct interface *interface)
{
	struct names names = { "", 0 };

	for_each_nic(each, all, interface) {
		const struct nic nic = nic_read(each);

		if (fits(&nic))
			add_name(&names, each->name);
	}
	return names;
}

static bool strips_vlan_tags(const struct nic *nic)
{
	return nic->strips_vlan_tags;
}

unsigned int interface_sending_cpus(const struct interfaces *all, const struct interface *interface)
{
	unsigned int fewest = 0;

	for_each_nic(each, all, interface) {
		const struct nic nic = nic_read(each);
		const unsigned int cpus = driver_sending_cpus(&nic);

		if (cpus && (!fewest || cpus < fewest))
			fewest = cpus;
	}
	return fewest;
}

uint16_t interface_program_losses(const struct interfaces *all, const struct interface *interface)
{
	uint16_t losses = 0;

	if (!interface || !interface->xdp_program_id || interface->xdp_generic)
		return 0;
	for_each_nic(each, all, interface) {
		const struct nic nic = nic_read(each);

		losses += driver_loses_program(&nic) ? each->carrier_downs : 0;
	}
	return losses;
}

bool interface_would_lose_frames(const struct interfaces *all, const struct interface *interface)
{
	return nics_that(driver_would_lose_frames, all, interface).count;
}

struct hg_sender sender_for(const struct interfaces *all, const struct interface *interface,
			    bool generic)
{
	/* A bond redirects a reply to the member that it picks, which may be another. */
	const bool redirects = interface->is_bond && interface->bond_mode != BOND_MODE_ACTIVEBACKUP;

	/* Generic XDP splits a jumbo frame, and Linux 6.12 then leaks each page that is trimmed
	 * off. */
	if (generic)
		return (struct hg_sender){ .keeps_buffers = true };
	return (struct hg_sender){
		.cpus = redirects ? interface_sending_cpus(all, interface) : 0,
		.strips_tags = carries_vlans(all, interface) &&
			       nics_that(strips_vlan_tags, all, interface).count,
		.filters_vlans = is_under_vlan_filter(all, interface),
		.keeps_buffers = nics_that(driver_keeps_buffers, all, interface).count != 0,
	};
}

static void advise_on_sending(struct advice *advice, const struct interfaces *all,
			      const struct interface *interface)
{
	const struct hg_sender sender = sender_for(all, interface, false);

	if (sender.strips_tags)
		error_set(
			add_line(advice, false),
			"VLAN tags are stripped before XDP on %s, so it drops a packet in place of sending a frame whose VLAN no route tells; run `ethtool -K NIC rxvlan off` for %s",
			interface->name, nics_that(strips_vlan_tags, all, interface).text);
	if (sender.cpus)
		error_set(
			add_line(advice, false),
			"the members of %s send XDP's replies only from CPUs below %u, so the others drop instead; give them a channel for each CPU with `ethtool -L`, or keep their interrupts on those CPUs",
			interface->name, sender.cpus);
	if (sender.keeps_buffers)
		error_set(
			add_line(advice, false),
			"at MTU %u the driver of %s may split a frame, which XDP then drops in place of answering or redirecting it; run `ethtool --set-priv-flags NIC rx_striding_rq off`, or lower the MTU to %d",
			interface->mtu, interface->name, SINGLE_BUFFER_MTU);
}

bool verdict_sends_frames(enum hg_verdict verdict)
{
	return verdict == HG_REJECT || verdict == HG_SYNCOOKIE || verdict == HG_REDIRECT;
}

bool policy_sends_frames(const struct hg_policy *policy)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (verdict_sends_frames(policy->rules[i].verdict))
			return true;
	return false;
}

struct advice advice_for(const struct interfaces *all, const struct interface *interface,
			 bool generic, bool sends_frames)
{
	struct advice advice = { 0 };

	if (interface->is_bridge)
		advise_on_bridge(&advice, all, interface);
	if (generic || interface->is_bridge)
		advise_on_gro(&advice, all, interface);
	else if (sends_frames)
		advise_on_sending(&advice, all, interface);
	return advice;
}

bool advice_native_obstacle(const struct interfaces *all, const struct interface *interface,
			    struct error *cause)
{
	struct nic nic = nic_read(interface);

	if (interface->is_bridge) {
		error_set(cause, "a bridge has no native XDP; name its port");
		return true;
	}
	if (driver_obstacle(&nic, cause))
		return true;
	for_each_member(member, all, interface) {
		if (advice_native_obstacle(all, member, cause)) {
			error_set(cause, "on its member %s, %s", member->name, cause->text);
			return true;
		}
	}
	return false;
}

bool advice_first_attach(const struct interfaces *all, const struct interface *interface,
			 struct error *effects)
{
	const struct nic nic = nic_read(interface);

	for_each_member(member, all, interface) {
		if (advice_first_attach(all, member, effects)) {
			error_set(effects, "%s passes XDP on to each member: %s", interface->name,
				  effects->text);
			return true;
		}
	}
	return driver_first_attach(&nic, effects);
}

int advice_native_refused(const struct interfaces *all, const struct interface *interface, int code,
			  struct error *err)
{
	struct nic nic = nic_read(interface);
	struct error cause;

	if (!advice_native_obstacle(all, interface, &cause))
		driver_guess(&nic, code, &cause);
	return fail(
		err, code,
		"the driver of %s refused native XDP (%s: %s; `dmesg` may say more). Likely cause: %s",
		interface->name, *nic.driver ? nic.driver : "unknown", strerror(code), cause.text);
}
