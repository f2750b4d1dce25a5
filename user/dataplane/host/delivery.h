/* SPDX-License-Identifier: MIT */
/* Tells whether a packet that finds no local socket can be of use to anybody. */
#pragma once

#include "dataplane/host/network.h"

/* Returns true only if no bridge, stacked device, tc filter or route takes @interface's packets. */
bool is_unshared(const struct interfaces *all, const struct interface *interface);

/* Returns whether IPVS or a tc filter may hand on @interface's packets, and see no reply. */
bool may_be_balanced(const struct interfaces *all, const struct interface *interface);

/* When in doubt this returns true. It is cheap enough to ask several times a second. */
bool may_forward_or_translate(void);
