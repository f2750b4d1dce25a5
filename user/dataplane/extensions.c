// SPDX-License-Identifier: MIT
#include "dataplane/extensions.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <string.h>

#include "base/memory.h"

DEFINE_CLEANUP(struct btf *, btf__free)

/* Describes `int probe(struct xdp_md *context)` to the kernel. Returns the function's type id. */
static int describe_function(struct btf *btf)
{
	const int result = btf__add_int(btf, "int", sizeof(int), BTF_INT_SIGNED);
	const int context = btf__add_ptr(btf, btf__add_struct(btf, "xdp_md", 0));
	const int prototype = btf__add_func_proto(btf, result);

	btf__add_func_param(btf, "context", context);

	const int function = btf__add_func(btf, "probe", BTF_FUNC_GLOBAL, prototype);

	return function < 0 ? function : btf__load_into_kernel(btf) ?: function;
}

/* Loads a program that passes every packet. If @target is not 0, it is an extension of that. */
static int load_program(const struct btf *btf, int function, int target)
{
	const struct bpf_insn instructions[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0, .imm = XDP_PASS },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	const struct bpf_func_info info = { .type_id = function };
	LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_btf_fd = btf__fd(btf), .func_info = &info,
		    .func_info_cnt = 1, .func_info_rec_size = sizeof(info),
		    .attach_prog_fd = target, .attach_btf_id = target ? function : 0);

	return bpf_prog_load(target ? BPF_PROG_TYPE_EXT : BPF_PROG_TYPE_XDP, "probe",
			     "Dual MIT/GPL", instructions, ARRAY_SIZE(instructions), &options);
}

int extensions_check(struct error *err)
{
	CLEANUP(btf__free) struct btf *btf = btf__new_empty();
	const int function = btf ? describe_function(btf) : -ENOMEM;
	CLEANUP(close) int target = function < 0 ? function : load_program(btf, function, 0);
	CLEANUP(close) int extension = target < 0 ? target : load_program(btf, function, target);
	CLEANUP(close)
	int link = extension < 0 ? extension : bpf_raw_tracepoint_open(NULL, extension);

	if (link >= 0)
		return 0;
	return fail(
		err, -link,
		"the kernel refuses the program extensions that libxdp's dispatcher needs: %s. Without `libxdp`, headgate owns the hook instead",
		strerror(-link));
}
