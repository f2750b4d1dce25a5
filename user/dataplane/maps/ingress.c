// SPDX-License-Identifier: MIT
#include "dataplane/maps/ingress.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "dataplane/hooks/pinned_link.h"
#include "dataplane/host/network.h"

#define MAX_STACK_DEPTH 8 /* the kernel's MAX_NEST_DEV */

_Static_assert(HG_MAX_INTERFACES == 64, "a uint64_t has a bit for each position");

struct host {
	struct interfaces interfaces;
	struct hg_own_mac *macs;
	size_t mac_count;
};

static void cleanup_host(struct host *host)
{
	cleanup_interfaces(&host->interfaces);
	free(host->macs);
}

void cleanup_ingress_devices(struct ingress_devices *devices)
{
	free(devices->entries);
	*devices = (struct ingress_devices){ 0 };
}

static void add_mac(struct host *host, const struct interface *interface, uint16_t position)
{
	struct hg_own_mac *mac = array_append(host->macs, host->mac_count);

	mac->position = position;
	memcpy(mac->address, interface->address, sizeof(mac->address));
}

/*
 * Adds the MAC address of @lower and of every device stacked on it. A bridge, a VLAN or a macvlan
 * has an address of its own, but its frames arrive on the interface below.
 */
// NOLINTNEXTLINE(misc-no-recursion)
static void add_macs_from(struct host *host, const struct interface *lower, uint16_t position,
			  int depth)
{
	add_mac(host, lower, position);
	if (depth == MAX_STACK_DEPTH)
		return;
	for_each_interface(interface, &host->interfaces) {
		/* The two ends of a veth name each other as their parents. */
		bool is_child =
			interface->parent == lower->index && lower->parent != interface->index;

		if (is_child || interface->index == lower->master)
			add_macs_from(host, interface, position, depth + 1);
	}
}

static void add_device(struct ingress_devices *devices, const struct interface *interface,
		       uint16_t position)
{
	*array_append(devices->entries, devices->count) =
		(struct ingress_device){ interface->index, position, interface->is_ip_only };
}

static void add_filtered(struct host *host, struct ingress_devices *devices, int index,
			 uint16_t position)
{
	for_each_interface(interface, &host->interfaces) {
		if (interface->index == index) {
			add_device(devices, interface, position);
			add_macs_from(host, interface, position, 0);
		} else if (interface->master == index) {
			add_device(devices, interface, position);
			add_mac(host, interface, position);
		}
	}
}

/* An interface that has moved to another namespace is still filtered, as what it was. */
static void keep_moved(const struct dataplane *dataplane, struct ingress_devices *devices,
		       uint32_t index, uint16_t position)
{
	struct hg_ingress entry;

	if (!bpf_map_lookup_elem(dataplane->maps[MAP_INGRESS], &index, &entry))
		*array_append(devices->entries, devices->count) =
			(struct ingress_device){ index, position, entry.lacks_ethernet };
}

/* Deletes from @map every key that is not among @records. Each record starts with its key. */
static void keep_only(int map, const void *records, size_t count, size_t record_size)
{
	size_t key_size = map_info(map).key_size;
	uint64_t next = 0;

	for (bool more = !bpf_map_get_next_key(map, NULL, &next); more;) {
		uint64_t key = next;
		size_t i = 0;

		more = !bpf_map_get_next_key(map, &key, &next);
		while (i < count &&
		       memcmp((const char *)records + i * record_size, &key, key_size) != 0)
			i++;
		if (i == count)
			bpf_map_delete_elem(map, &key);
	}
}

/* Leaves @devices as they were if it fails. */
static int read_devices(const struct dataplane *dataplane, struct host *host,
			struct ingress_devices *devices, struct error *err)
{
	const struct hg_globals *globals = dataplane->globals;
	int rc = interfaces_read(&host->interfaces, err);

	if (rc)
		return rc;
	cleanup_ingress_devices(devices);
	for (size_t i = 0; i < globals->interface_count; i++) {
		const struct link_status link =
			link_status(&host->interfaces, dataplane->pin_dir,
				    dataplane->programs[PROGRAM_XDP], globals->interfaces[i].name);

		if (link.interface)
			add_filtered(host, devices, link.interface->index, i);
		else if (link.attached)
			keep_moved(dataplane, devices, link.index, i);
	}
	return 0;
}

int ingress_refresh(const struct dataplane *dataplane, struct ingress_devices *devices,
		    struct error *err)
{
	int own_macs = dataplane->maps[MAP_OWN_MACS];
	CLEANUP(host) struct host host = { 0 };
	int rc = read_devices(dataplane, &host, devices, err);

	if (rc)
		return rc;
	keep_only(dataplane->maps[MAP_INGRESS], devices->entries, devices->count,
		  sizeof(*devices->entries));
	keep_only(own_macs, host.macs, host.mac_count, sizeof(*host.macs));
	for (size_t i = 0; i < host.mac_count; i++)
		if (bpf_map_update_elem(own_macs, &host.macs[i], &(uint8_t){ 0 }, BPF_ANY))
			return fail(err, errno, "cannot give XDP this host's MAC addresses: %m");
	return 0;
}

/* Returns a bit for each position that no interface has now, or will have. */
static uint64_t spare_positions(const struct dataplane *dataplane)
{
	const int map = dataplane->maps[MAP_INGRESS];
	uint64_t spare = UINT64_MAX;
	struct hg_ingress entry;
	uint32_t index;

	for (size_t i = 0; i < dataplane->globals->interface_count; i++)
		spare &= ~(1ULL << i);
	for (bool more = !bpf_map_get_next_key(map, NULL, &index); more;
	     more = !bpf_map_get_next_key(map, &index, &index))
		if (!bpf_map_lookup_elem(map, &index, &entry))
			spare &= ~(1ULL << entry.position % HG_MAX_INTERFACES);
	return spare;
}

/*
 * Makes @spare mean @from in the policy in force, and @to in the idle one. Without @from, the rules
 * in force go on treating the interface as rules_of_interface() treats one that it does not know.
 */
static void copy_rules(const struct dataplane *dataplane, const struct hg_ingress *from,
		       uint16_t to, uint16_t spare)
{
	struct hg_policies *policies = dataplane->policies;

	for (enum hg_sense sense = 0; sense < HG_SENSES; sense++) {
		struct hg_matcher *now = &policies->slots[policies->active].matchers[sense];
		struct hg_matcher *next = &policies->slots[!policies->active].matchers[sense];
		const uint64_t unknown = sense == HG_MUST_FIT ? ~now->need.interface : UINT64_MAX;

		now->by_interface[spare] =
			from ? now->by_interface[from->position % HG_MAX_INTERFACES] : unknown;
		next->by_interface[spare] = next->by_interface[to];
	}
}

static void move_device(const struct dataplane *dataplane, const struct host *host,
			const struct ingress_device *device, uint16_t spare)
{
	const struct hg_ingress entry = {
		.position = spare,
		.generic = dataplane->globals->interfaces[device->position].generic,
		.lacks_ethernet = device->is_ip_only,
	};

	for (size_t i = 0; i < host->mac_count; i++) {
		struct hg_own_mac mac = host->macs[i];

		if (TAKE(mac.position, spare) == device->position)
			bpf_map_update_elem(dataplane->maps[MAP_OWN_MACS], &mac, &(uint8_t){ 0 },
					    BPF_ANY);
	}
	bpf_map_update_elem(dataplane->maps[MAP_INGRESS], &device->index, &entry, BPF_ANY);
	dataplane->globals->any_lacks_ethernet |= device->is_ip_only;
}

int ingress_prepare_switch(const struct dataplane *dataplane, struct error *err)
{
	CLEANUP(ingress_devices) struct ingress_devices devices = { 0 };
	CLEANUP(host) struct host host = { 0 };
	uint64_t spares = spare_positions(dataplane);
	int rc = read_devices(dataplane, &host, &devices, err);

	for (size_t i = 0; spares && i < devices.count; i++) {
		const struct ingress_device *device = &devices.entries[i];
		/* The highest is the least likely to have kept an earlier interface's name. */
		const uint16_t spare = HG_MAX_INTERFACES - 1 - __builtin_clzll(spares);
		struct hg_ingress entry;
		const bool is_known =
			!bpf_map_lookup_elem(dataplane->maps[MAP_INGRESS], &device->index, &entry);

		if (is_known && entry.position == device->position)
			continue;
		spares &= ~(1ULL << spare);
		copy_rules(dataplane, is_known ? &entry : NULL, device->position, spare);
		move_device(dataplane, &host, device, spare);
	}
	return rc;
}

void ingress_publish(const struct dataplane *dataplane, const struct ingress_devices *devices,
		     uint64_t positions, const struct audit_limits *limits)
{
	struct hg_globals *globals = dataplane->globals;
	bool any_lacks_ethernet = false;

	for (size_t i = 0; i < devices->count; i++) {
		const struct ingress_device *device = &devices->entries[i];
		struct hg_ingress entry = {
			.position = device->position,
			.generic = globals->interfaces[device->position].generic,
			.lacks_ethernet = device->is_ip_only,
			.passes_wanted = limits->passes,
			.sound_wanted = limits->sound_frames[device->position],
		};

		bpf_map_update_elem(dataplane->maps[MAP_INGRESS], &device->index, &entry, BPF_ANY);
		any_lacks_ethernet |= device->is_ip_only;
	}
	globals->any_lacks_ethernet = any_lacks_ethernet;
	__atomic_store_n(&globals->audit.until_ns, limits->until_ns, __ATOMIC_RELAXED);
	__atomic_store_n(&globals->audit.positions, positions, __ATOMIC_RELEASE);
}

struct hg_ingress_counts ingress_counts(const struct dataplane *dataplane, uint32_t position)
{
	CLEANUP(free)
	struct hg_ingress_counts *by_cpu = xcalloc(dataplane->cpu_count, sizeof(*by_cpu));
	struct hg_ingress_counts sum = { 0 };

	bpf_map_lookup_elem(dataplane->maps[MAP_INGRESS_COUNTS], &position, by_cpu);
	for (size_t cpu = 0; cpu < dataplane->cpu_count; cpu++) {
		sum.malformed += by_cpu[cpu].malformed;
		sum.sound += by_cpu[cpu].sound;
	}
	return sum;
}
