/* SPDX-License-Identifier: MIT */
/*
 * Attaches the XDP program to interfaces, through pinned bpf_links. A pinned link outlives the
 * daemon, and can swap its program without a gap. With `libxdp`, a member of the interface's
 * dispatcher (dispatcher.h) takes the link's place.
 */
#pragma once

#include "dataplane/hooks/predict.h"

/*
 * Puts the loaded program on the interfaces of @config and on no others, without a gap, and fills
 * one of @results for each. An interface that is missing, occupied or refused is left out, but it
 * is a failure if all are. After a failure, every interface is as it was.
 */
int links_attach(struct dataplane *dataplane, const struct config *config,
		 struct link_result *results, struct error *err);

/* Attaches to @wanted again if it has lost the program, as after it was recreated. */
struct link_result link_restore(struct dataplane *dataplane, const struct interfaces *all,
				struct hg_interface *wanted, const struct config *config);
