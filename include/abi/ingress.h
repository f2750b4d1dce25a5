/* SPDX-License-Identifier: MIT */
/* What XDP knows and counts of the interface that a frame came by. */
#pragma once

#include <linux/types.h>

#define HG_INGRESS_VERSION 2

#define HG_MAX_INGRESS_DEVICES 1024
#define HG_MAX_OWN_MACS 8192

/*
 * The key is the interface's index. A bond's members have entries too, because native XDP runs on
 * them. @position is that of the filtered interface in hg_globals.interfaces.
 */
struct hg_ingress {
	__u16 position;
	__u8 generic;
	__u8 lacks_ethernet; /* Its frames start with an IP header. */
	/* Its audit ends once this many frames have passed, or this many were sound. */
	__s32 passes_wanted, sound_wanted;
};

/* A MAC address at which this host receives, by way of a filtered interface. */
struct hg_own_mac {
	__u16 position;
	__u8 address[6];
};

/* Each CPU has these for each position. Sound frames are counted only during an audit. */
struct hg_ingress_counts {
	__u64 malformed, sound;
};

/*
 * An audit counts the sound frames of an interface that has had malformed ones. That slows
 * them, so it ends as soon as they show that the interface is healthy.
 */
struct hg_audit {
	__u64 positions; /* a bit for each */
	__u64 until_ns;	 /* when all end, should the daemon die */
};
