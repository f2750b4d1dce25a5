/* SPDX-License-Identifier: MIT */
/*
 * Explains why a driver refuses native XDP. Creating a link returns only an errno, so this repeats
 * the checks in each driver's ndo_bpf, as of Linux 6.12. It makes no system calls.
 */
#pragma once

#include "dataplane/host/nic.h"

/* The largest MTU whose frames fit in one 4 KiB page together with XDP's headroom. */
#define SINGLE_BUFFER_MTU 3498

/*
 * Returns whether @nic has a setting that its driver refuses. If so, @cause names it and a remedy.
 */
bool driver_obstacle(const struct nic *nic, struct error *cause);

/* Gives the likeliest cause of a refusal with the errno @code, when no obstacle was found. */
void driver_guess(const struct nic *nic, int code, struct error *cause);

/* Returns whether turning native XDP on disturbs @nic. If so, @effects says how. */
bool driver_first_attach(const struct nic *nic, struct error *effects);

/*
 * Returns whether the driver stops running its program when the NIC is set down, or its MTU or
 * rings change. The kernel goes on reporting that program as attached.
 */
bool driver_loses_program(const struct nic *nic);

/* Returns whether the driver might take native XDP at this MTU, but then drop long frames. */
bool driver_would_lose_frames(const struct nic *nic);

/* Returns how many CPUs, from the first on, can send a frame that XDP redirects here; 0 for all. */
unsigned int driver_sending_cpus(const struct nic *nic);

/* Returns whether frames may come in several buffers, none of which XDP may trim off. */
bool driver_keeps_buffers(const struct nic *nic);
