/* SPDX-License-Identifier: MIT */
/* Probes for BPF program extensions (freplace), which libxdp's dispatcher is built on. */
#pragma once

#include "base/error.h"

/* Extends a throwaway program, which is attached to no interface. It needs CAP_SYS_ADMIN. */
int extensions_check(struct error *err);
