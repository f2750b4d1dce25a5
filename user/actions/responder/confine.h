/* SPDX-License-Identifier: MIT */
/* The responder's sandbox. */
#pragma once

#include "base/error.h"

/*
 * Gives up root, every capability, and every system call that could open something new. The process
 * can then use only memory, and the descriptors that it has or is sent. It dies with its parent.
 */
int confine(struct error *err);
