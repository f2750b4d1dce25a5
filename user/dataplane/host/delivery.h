/* SPDX-License-Identifier: MIT */
/* Tells whether a packet that finds no local socket can be of use to anybody. */
#pragma once

#include "dataplane/host/network.h"

/*
 * Returns true only if nothing here could route, bridge or translate what arrives on @interface.
 * When in doubt it returns false.
 */
bool delivers_only_locally(const struct interfaces *all, const struct interface *interface);
