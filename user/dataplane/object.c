// SPDX-License-Identifier: MIT
#include "dataplane/object.h"

#include <stdlib.h>
#include <xdp/libxdp.h>

asm(".pushsection .rodata\n"
    ".balign 8\n"
    ".globl object_start, object_end\n"
    "object_start: .incbin \"headgate.bpf.o\"\n"
    ".balign 8\n"
    "member_start: .incbin \"member.bpf.o\"\n"
    "object_end:\n"
    ".popsection");

extern const char member_start[] __attribute__((visibility("hidden")));

/* Every caller words its own errors, so the libraries' would only be noise. */
__attribute__((constructor)) static void silence_libraries(void)
{
	if (getenv("HEADGATE_DEBUG"))
		return;
	libbpf_set_print(NULL);
	libxdp_set_print(NULL);
}

struct bpf_object *object_open(bool member)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "headgate");

	if (member)
		return bpf_object__open_mem(member_start, object_end - member_start, &options);
	return bpf_object__open_mem(object_start, member_start - object_start, &options);
}
