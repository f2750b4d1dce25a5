/* SPDX-License-Identifier: MIT */
/*
 * What XDP and the egress program know of the flows on the wire. Both tables are keyed by digests
 * under the secret seed, so a sender can neither aim at another flow's entry nor predict its own.
 */
#pragma once

#include "abi/sources/timed_set.h"

#define HG_CONNECTIONS_VERSION 2

/*
 * An entry of the LRU table of connections, by hg_flow_key(). Only a peer that has proved its
 * address gets one, so no forged flood evicts any.
 */
struct hg_connection {
	__u32 until_s; /* 0 for a TCP connection that this side has not closed */
};

/*
 * The table of notes holds what is not proved yet. It is a flat array, in which a note overwrites
 * whatever was in its place. Each area has its own kind of writer, so that a flood which fills one
 * leaves the others alone.
 */
enum hg_note_area {
	HG_NOTES_OF_ARRIVALS,	/* Any sender can cause these. */
	HG_NOTES_OF_CHALLENGES, /* Any sender that gets a reply can cause these. */
	HG_NOTES_OF_THIS_SIDE,	/* Only this host or its guests cause many of these. */
	HG_NOTE_AREAS,
};

#define HG_NOTE_INDEX_BITS 18
#define HG_NOTES (HG_NOTE_AREAS << HG_NOTE_INDEX_BITS)
