// SPDX-License-Identifier: MIT
/* Checks the kernel and the capabilities that the dataplane needs, and estimates its memory. */
#include "dataplane/dataplane.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include "dataplane/compile/compile.h"

/* The kernel's overhead for each entry and each bucket of a preallocated hash table. */
#define HASH_ENTRY_BYTES 48
#define HASH_BUCKET_BYTES 16

static bool is_capable(int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	return !syscall(SYS_capget, &header, sets) &&
	       (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

#define XDP_HELPER(name, since)                                              \
	{                                                                    \
		"bpf_" #name "()", since, BPF_PROG_TYPE_XDP, BPF_FUNC_##name \
	}

/* What the program needs that some kernels with BPF lack. Distributions back-port much of it. */
static const struct feature {
	const char *name, *since;
	enum bpf_prog_type program_type;
	enum bpf_func_id helper; /* or 0, if the type itself is the feature */
} features[] = {
	{ "sk_lookup programs", "5.9", BPF_PROG_TYPE_SK_LOOKUP, 0 },
	{ "syscall programs", "5.14", BPF_PROG_TYPE_SYSCALL, 0 },
	XDP_HELPER(ringbuf_reserve, "5.8"),
	XDP_HELPER(ktime_get_coarse_ns, "5.11"),
	XDP_HELPER(check_mtu, "5.12"),
	XDP_HELPER(loop, "5.17"),
	XDP_HELPER(xdp_load_bytes, "5.18"),
};

static bool is_missing(const struct feature *feature)
{
	if (feature->helper)
		return !libbpf_probe_bpf_helper(feature->program_type, feature->helper, NULL);
	return !libbpf_probe_bpf_prog_type(feature->program_type, NULL);
}

int dataplane_check_kernel(struct error *err)
{
	struct error missing = { "" };

	/* Where BPF is only forbidden, every probe would fail, and loading gives the real cause. */
	if (libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_XDP, NULL) != 1)
		return errno == ENOSYS ? fail(err, ENOSYS, "this kernel lacks CONFIG_BPF_SYSCALL") :
					 0;
	for (const struct feature *each = features; each < features + ARRAY_SIZE(features); each++)
		if (is_missing(each))
			error_set(&missing, "%s%s%s (Linux %s)", missing.text,
				  *missing.text ? ", " : "", each->name, each->since);
	if (*missing.text)
		return fail(err, ENOSYS, "this kernel lacks %s; use Linux 6.1 or later",
			    missing.text);
	return 0;
}

int dataplane_check_privileges(struct error *err)
{
	bool admin = is_capable(CAP_SYS_ADMIN);
	const char *missing = NULL;

	if (!admin && !is_capable(CAP_BPF))
		missing = "CAP_BPF";
	else if (!admin && !is_capable(CAP_PERFMON))
		missing = "CAP_PERFMON";
	else if (!is_capable(CAP_NET_ADMIN))
		missing = "CAP_NET_ADMIN";
	if (missing)
		return fail(
			err, EPERM,
			"this process lacks %s; run it as root, or with CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON",
			missing);
	return 0;
}

int dataplane_check_libxdp_privileges(struct error *err)
{
	if (is_capable(CAP_SYS_ADMIN))
		return 0;
	return fail(
		err, EPERM,
		"`libxdp` needs CAP_SYS_ADMIN; run `systemctl edit headgate`, and add CapabilityBoundingSet=CAP_SYS_ADMIN under [Service]");
}

int dataplane_check_host(struct error *err)
{
	return dataplane_check_privileges(err) ?: dataplane_check_kernel(err);
}

uint64_t dataplane_lru_bytes(uint64_t entries, uint64_t key_bytes, uint64_t value_bytes)
{
	uint64_t buckets = 1;

	while (buckets < entries)
		buckets *= 2;
	return buckets * HASH_BUCKET_BYTES +
	       entries * (HASH_ENTRY_BYTES + (key_bytes + 7) / 8 * 8 + value_bytes);
}

uint64_t dataplane_memory_bytes(uint32_t sources, bool fleet)
{
	uint64_t fleet_bytes = dataplane_lru_bytes(sources, sizeof(struct hg_quota_key),
						   sizeof(struct hg_quota_entry)) +
			       sizeof(uint64_t) * sources * HG_FIRST_SEEN_PER_SOURCE +
			       HG_NEW_SOURCE_RING_BYTES;

	return HG_SAMPLE_RING_BYTES +
	       dataplane_lru_bytes(sources, HG_BUCKET_KEY4_SIZE, sizeof(struct hg_bucket)) +
	       dataplane_lru_bytes(sources, sizeof(struct hg_bucket_key),
				   sizeof(struct hg_bucket)) +
	       (fleet ? fleet_bytes : 0) + cache_sets_for(sources) * sizeof(struct hg_cache_set) +
	       sizeof(struct hg_policies) + HG_PRESENCE_SLOTS * sizeof(struct hg_presence_filter) +
	       libbpf_num_possible_cpus() * (sizeof(struct hg_counters) +
					     sizeof(struct hg_drop_cache) + HG_CPU_STATE_BYTES);
}
