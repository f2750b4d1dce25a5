// SPDX-License-Identifier: MIT
/* A kernel that lacks a feature is refused by that feature's name. */
#include "support.h"

#include <errno.h>
#include <linux/bpf.h>

#include "dataplane/dataplane.h"

/* The kernel numbers program types and helpers in the order in which it gained them. */
static struct kernel {
	int last_program_type, last_helper;
	int refusal; /* the errno of every bpf() call, or 0 */
} kernel;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __wrap_libbpf_probe_bpf_prog_type(int type, const void *options)
{
	errno = kernel.refusal;
	return !kernel.refusal && type <= kernel.last_program_type;
}

int __wrap_libbpf_probe_bpf_helper(int type, int helper, const void *options)
{
	return helper <= kernel.last_helper;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void assert_verdict(struct kernel played, const char *expected)
{
	struct error err = { "" };

	kernel = played;
	assert_int_equal(dataplane_check_kernel(&err), *expected ? -ENOSYS : 0);
	assert_string_equal(err.text, expected);
}

static void each_missing_feature_is_named(void **state)
{
	assert_verdict((struct kernel){ BPF_PROG_TYPE_SYSCALL, BPF_FUNC_xdp_store_bytes, 0 }, "");
	assert_verdict(
		(struct kernel){ BPF_PROG_TYPE_SYSCALL, BPF_FUNC_task_pt_regs, 0 },
		"this kernel lacks bpf_loop() (Linux 5.17), bpf_xdp_load_bytes() (Linux 5.18); use Linux 6.1 or later");
	assert_verdict((struct kernel){ BPF_PROG_TYPE_SK_LOOKUP, BPF_FUNC_xdp_store_bytes, 0 },
		       "this kernel lacks syscall programs (Linux 5.14); use Linux 6.1 or later");
}

static void a_forbidden_call_is_not_taken_for_a_missing_feature(void **state)
{
	assert_verdict((struct kernel){ .refusal = EPERM }, "");
	assert_verdict((struct kernel){ .refusal = ENOSYS },
		       "this kernel lacks CONFIG_BPF_SYSCALL");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_missing_feature_is_named),
		cmocka_unit_test(a_forbidden_call_is_not_taken_for_a_missing_feature),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
