/* SPDX-License-Identifier: MIT */
/*
 * Ways to make clang emit code that the BPF verifier can follow. They change no value, so headers
 * that user space also compiles may use them.
 */
#pragma once

#include "abi/address.h"

/* Linux 6.1 refuses a loop that clang enters in the middle. */
#ifdef __bpf__
#define HG_UNROLLED _Pragma("unroll")
#else
#define HG_UNROLLED
#endif

/*
 * The verifier checks such a function once, apart from its callers, and not once for each path or
 * loop round that reaches it. In return it must allow for NULL pointers and any field values.
 */
#ifdef __bpf__
#define VERIFIED_ALONE __attribute__((noinline))
#else
#define VERIFIED_ALONE HG_INLINE
#endif

/* Hides what the compiler knows of a value, so that it keeps a check that the verifier needs. */
#define opaque(value)                            \
	({                                       \
		__u64 value_ = (value);          \
		asm volatile("" : "+r"(value_)); \
		value_;                          \
	})

/*
 * Yields @index, which is below @count by construction, with a check that the verifier can see. The
 * result is hidden too, or clang 20 and 21 would scale the index first and check it afterwards.
 */
#define bounded(index, count)                          \
	({                                             \
		__u64 index_ = opaque(index);          \
		opaque(index_ < (count) ? index_ : 0); \
	})

/* Returns @size if it is from 1 to @max, and else @max, in a form that Linux 6.1 can follow. */
HG_INLINE __u64 bounded_size(__u32 size, __u32 max)
{
	__u64 last = opaque(size - 1);

	return opaque(last < max ? last : max - 1) + 1;
}
