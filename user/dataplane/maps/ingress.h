/* SPDX-License-Identifier: MIT */
/* Tells XDP about the filtered interfaces, and reads what it counts for each. */
#pragma once

#include "dataplane/dataplane.h"

/* The devices on which XDP runs: the filtered interfaces, and the members of a filtered bond. */
struct ingress_devices {
	struct ingress_device {
		uint32_t index;
		uint16_t position; /* in hg_globals.interfaces */
		bool is_ip_only;
	} * entries;
	size_t count;
};

void cleanup_ingress_devices(struct ingress_devices *devices);

/*
 * Reads the host's interfaces again, refills @devices, and gives XDP the host's MAC addresses. New
 * devices reach XDP only with ingress_publish().
 */
int ingress_refresh(const struct dataplane *dataplane, struct ingress_devices *devices,
		    struct error *err);

/*
 * A policy knows an interface by its position, which a start may change. This moves each device
 * that is new or changes position to a spare one, which is right under both the policy in force and
 * the prepared one. So every packet meets its own interface's rules during the switch, and after a
 * crash. ingress_publish() then gives the final positions, also to devices that found no spare one.
 */
int ingress_prepare_switch(const struct dataplane *dataplane, struct error *err);

/* An interface's audit ends as soon as any of these three is reached. */
struct audit_limits {
	uint64_t until_ns;
	int32_t passes;
	int32_t sound_frames[HG_MAX_INTERFACES];
};

/*
 * Gives XDP the devices, and starts an audit (abi/ingress.h) of the interfaces whose bits are set
 * in @positions.
 */
void ingress_publish(const struct dataplane *dataplane, const struct ingress_devices *devices,
		     uint64_t positions, const struct audit_limits *limits);

/* Adds up all CPUs' counts for the filtered interface at @position. */
struct hg_ingress_counts ingress_counts(const struct dataplane *dataplane, uint32_t position);
