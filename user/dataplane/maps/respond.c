// SPDX-License-Identifier: MIT
#include "dataplane/maps/respond.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>

#include "dataplane/pins.h"

int respond_map_attach(const struct dataplane *dataplane, struct error *err)
{
	CLEANUP(close) int namespace = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	int link = namespace < 0 ? -1 :
				   bpf_link_create(dataplane->programs[PROGRAM_SK_LOOKUP],
						   namespace, BPF_SK_LOOKUP, NULL);

	return link < 0 ? fail(err, errno, "cannot attach to this network namespace: %m") : link;
}

/* The link is pinned among the maps, so that it is removed together with them. */
int respond_map_pin(const struct dataplane *dataplane, int link, struct error *err)
{
	struct pin_path path = pin_of_map(dataplane->pin_dir, "steering");

	if (link >= 0)
		return pin_replace(link, path.s, err);
	unlink(path.s);
	return 0;
}

int respond_map_offer(const struct dataplane *dataplane, enum hg_family family, int listener,
		      struct error *err)
{
	uint32_t slot = family;
	uint64_t value = listener;

	if (listener < 0)
		bpf_map_delete_elem(dataplane->maps[MAP_LISTENERS], &slot);
	else if (bpf_map_update_elem(dataplane->maps[MAP_LISTENERS], &slot, &value, BPF_ANY))
		return fail(err, errno, "the kernel does not take its listener: %m");
	return 0;
}

struct hg_client respond_map_client(const struct sockaddr *peer)
{
	const struct sockaddr_in6 *ipv6 = (const void *)peer;
	const struct sockaddr_in *ipv4 = (const void *)peer;
	struct hg_client client = { { ipv4->sin_addr.s_addr }, ipv4->sin_port, HG_IPV4 };

	if (peer->sa_family == AF_INET6) {
		client = (struct hg_client){ .port = ipv6->sin6_port, .family = HG_IPV6 };
		memcpy(client.address, &ipv6->sin6_addr, sizeof(client.address));
	}
	return client;
}

bool respond_map_find(const struct dataplane *dataplane, const struct hg_client *client,
		      struct hg_respond_entry *out)
{
	return !bpf_map_lookup_elem(dataplane->maps[MAP_RESPOND_ENTRIES], client, out);
}

/*
 * Nothing else deletes an entry, so the walk never loses its place and starts over.
 *
 * Accepted race: a fresh entry is lost if its client reuses the port, a second or more later, in
 * the microsecond between the lookup and the deletion.
 */
void respond_map_sweep(struct dataplane *dataplane, uint64_t now_ns, uint64_t life_ns)
{
	/* User space has its own entry of the counters, so this does not race with XDP. */
	__u64 *no_target =
		&dataplane_user_counters(dataplane)->actions[HG_RESPOND][HG_ACTION_NO_TARGET];
	int entries = dataplane->maps[MAP_RESPOND_ENTRIES];
	struct hg_respond_entry entry;
	struct hg_client next;

	for (bool more = !bpf_map_get_next_key(entries, NULL, &next); more;) {
		struct hg_client client = next;

		more = !bpf_map_get_next_key(entries, &client, &next);
		if (bpf_map_lookup_elem(entries, &client, &entry) ||
		    now_ns < entry.noted_ns + (entry.unsteered ? HG_RESPOND_ENTRY_NS : life_ns))
			continue;
		*no_target += entry.unsteered;
		bpf_map_delete_elem(entries, &client);
	}
}
