/* SPDX-License-Identifier: MIT */
/*
 * A gateway faces the Internet, and may be broken into. So `api.gateway_group` changes only its own
 * entries, which end by themselves, and which together cover only a small part of the Internet.
 */
#pragma once

#include "control/api/api.h"
#include "control/bans/bans.h"

/*
 * Confines a gateway's @change, or fails with -EACCES. A ban gets an owner of the gateway's, whose
 * name is written to @owner.
 */
int gateway_confine(const struct bans *bans, struct api_call *call, struct ban_trust_change *change,
		    struct text *owner, struct error *err);
