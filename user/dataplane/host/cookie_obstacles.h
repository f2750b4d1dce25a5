/* SPDX-License-Identifier: MIT */
/* What on this host keeps a SYN cookie from XDP from being as good as the kernel's. */
#pragma once

#include "abi/replies.h"

/* It does not look at the routes. */
enum hg_cookie_obstacle cookie_obstacle_find(bool libxdp);

/* Returns a sentence with the effect, the cause and any remedy, or NULL if that is no obstacle. */
const char *cookie_obstacle_text(enum hg_cookie_obstacle obstacle);

#define NO_COOKIES_BECAUSE \
	"`action: syncookie` sends no cookies, so a new client over the limit waits for its second SYN: "

/* Returns a non-blocking socket that becomes readable when nftables' rules change, or -1. */
int firewall_watch_open(void);
