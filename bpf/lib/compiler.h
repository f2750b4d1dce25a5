/* SPDX-License-Identifier: MIT */
/* Hints that shape the BPF code which clang emits. include/abi/verifier.h has more. */
#pragma once

#include "abi/verifier.h"

/*
 * clang's BPF back end leaves the next block behind a branch, whatever the hint, so the usual case
 * would jump over the rare one. With an empty block there, the rare one can move to the end.
 */
HG_INLINE bool likely(bool condition)
{
	if (__builtin_expect(condition, true)) {
		asm volatile("");
		return true;
	}
	return false;
}

#define unlikely(condition) (!likely(!(condition)))

#define READ_ONCE(variable) (*(const volatile __typeof__(variable) *)&(variable))
#define WRITE_ONCE(variable, value) (*(volatile __typeof__(variable) *)&(variable) = (value))

/* Keeps a pointer in a register, where the compiler would work it out again for each field. */
#define in_register(pointer)                      \
	({                                        \
		__auto_type pointer_ = (pointer); \
		asm("" : "+r"(pointer_));         \
		pointer_;                         \
	})

/*
 * Makes the compiler store @object now, and load its fields where they are used. BPF has few
 * registers, so it would spill them instead, which costs more instructions and more stack.
 */
#define in_memory(object) asm volatile("" : : "r"(object) : "memory")

/*
 * Yields @pointer for loads that must follow the load of @value. BPF has no barrier before
 * Linux 6.15, but even arm64 keeps a load behind the one that its address was computed from.
 */
#define after_load(pointer, value)                                \
	({                                                        \
		__u64 zero_ = (value);                            \
		asm volatile("%0 &= 0" : "+r"(zero_));            \
		(__typeof__(pointer))((char *)(pointer) + zero_); \
	})
