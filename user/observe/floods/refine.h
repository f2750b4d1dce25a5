/* SPDX-License-Identifier: MIT */
/* Adds to a signature the fewest conditions that tell its excess from calm traffic. */
#pragma once

#include "observe/floods/signature.h"

/*
 * @now and @calm are the packets that fit @service. The result fits nearly all of the excess, and
 * is @service itself if the flood's packets have nothing more in common.
 */
struct signature refine_signature(const struct signature *service, const struct selection *now,
				  const struct selection *calm);
