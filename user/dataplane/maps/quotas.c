// SPDX-License-Identifier: MIT
#include "dataplane/maps/quotas.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"

#define QUOTA_OPS_BYTES (HG_QUOTA_OP_BATCH * sizeof(struct hg_quota_op))

struct quotas {
	struct dataplane *dataplane;
	struct ring_buffer *ring;
	struct hg_quota_op *ops;
	new_source_handler *announced;
	void *context;
};

static int on_new_source(void *context, void *data, size_t size)
{
	const struct quotas *quotas = context;

	return quotas->announced(quotas->context, data) ? 0 : -ENOSPC;
}

int quotas_open(struct dataplane *dataplane, new_source_handler *announced, void *context,
		struct quotas **out, struct error *err)
{
	CLEANUP(free) struct quotas *quotas = xcalloc(1, sizeof(*quotas));
	struct hg_peer peer;

	*quotas = (struct quotas){ dataplane, .announced = announced, .context = context };
	quotas->ops = mmap(NULL, QUOTA_OPS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
			   dataplane->maps[MAP_QUOTA_OPS], 0);
	if (quotas->ops == MAP_FAILED)
		return fail(err, errno, "cannot map the fleet's tables: %m");
	quotas->ring =
		ring_buffer__new(dataplane->maps[MAP_NEW_SOURCES], on_new_source, quotas, NULL);
	if (!quotas->ring) {
		munmap(quotas->ops, QUOTA_OPS_BYTES);
		return fail(err, errno, "cannot map the fleet's ring buffer: %m");
	}
	/* The connections of a daemon that was killed. */
	while (!bpf_map_get_next_key(dataplane->maps[MAP_PEERS], NULL, &peer) &&
	       !bpf_map_delete_elem(dataplane->maps[MAP_PEERS], &peer))
		;
	dataplane->globals->fleet.peer_ports = 0;
	*out = take_pointer(quotas);
	return 0;
}

void quotas_close(struct quotas *quotas)
{
	ring_buffer__free(quotas->ring);
	munmap(quotas->ops, QUOTA_OPS_BYTES);
	free(quotas);
}

int quotas_fd(const struct quotas *quotas)
{
	return quotas->dataplane->maps[MAP_NEW_SOURCES];
}

void quotas_drain(struct quotas *quotas)
{
	ring_buffer__consume(quotas->ring);
}

void quotas_run_ops(struct quotas *quotas, struct hg_quota_op *ops, size_t count)
{
	const __u32 context = count;
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &context, .ctx_size_in = sizeof(context));

	memcpy(quotas->ops, ops, count * sizeof(*ops));
	if (!bpf_prog_test_run_opts(quotas->dataplane->programs[PROGRAM_QUOTA_OPS], &run)) {
		memcpy(ops, quotas->ops, count * sizeof(*ops));
		return;
	}
	/* XDP still takes these sources for tracked, so it must announce all sources again. */
	quotas->dataplane->globals->fleet.validity.since_ns = monotonic_ns();
	for (size_t i = 0; i < count; i++)
		ops[i].kind = HG_QUOTA_OP_ENDED;
}

void quotas_exempt(struct quotas *quotas, const struct sockaddr_storage *remote,
		   uint16_t local_port, bool exempt)
{
	const struct sockaddr_in6 *ipv6 = (const void *)remote;
	const struct sockaddr_in *ipv4 = (const void *)remote;
	struct hg_peer peer = { .port = ntohs(ipv4->sin_port), .local_port = local_port };
	int peers = quotas->dataplane->maps[MAP_PEERS];

	if (remote->ss_family == AF_INET) {
		peer.address.words[0] = ipv4->sin_addr.s_addr;
	} else {
		memcpy(&peer.address, &ipv6->sin6_addr, sizeof(peer.address));
		peer.family = HG_IPV6;
	}
	quotas->dataplane->globals->fleet.peer_ports |= HG_PEER_PORT_BIT(peer.port);
	if (exempt)
		bpf_map_update_elem(peers, &peer, &(__u8){ 0 }, BPF_ANY);
	else
		bpf_map_delete_elem(peers, &peer);
}

bool quotas_find(const struct quotas *quotas, const struct hg_quota_key *key,
		 struct hg_quota_entry *out)
{
	return !bpf_map_lookup_elem(quotas->dataplane->maps[MAP_QUOTAS], key, out);
}
