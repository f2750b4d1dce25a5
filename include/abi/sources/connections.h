/* SPDX-License-Identifier: MIT */
/*
 * What XDP and the egress program know of the flows on the wire. Both tables are keyed by digests
 * under the secret seed, so a sender can neither aim at another flow's entry nor predict its own.
 *
 * Each table ends with *tags*: one byte of each entry's key. They are small enough to stay in the
 * CPU's cache, and tell for most forged packets that the table has nothing.
 */
#pragma once

#include "abi/sources/timed_set.h"

#define HG_CONNECTIONS_VERSION 3
#define HG_NOTES_VERSION 3

/* A UDP flow that this side has answered is a conversation after this many more datagrams. */
#define HG_CONVERSATION_DATAGRAMS 16

/*
 * The table of connections is made of timed sets, keyed by hg_flow_key(). A set evicts the entry
 * that ends first, so neither forged flows nor closed connections push an open one out.
 */
enum hg_flow_state {
	HG_FLOW_ANSWERED, /* UDP that proves nothing yet; each datagram adds one to the state */
	HG_FLOW_TALKING = HG_CONVERSATION_DATAGRAMS, /* a conversation over UDP */
	HG_FLOW_DOUBTFUL,  /* TCP that the peer may have reset, or whose replies go unseen */
	HG_FLOW_LINGERING, /* QUIC, or TCP that this side has closed */
	HG_FLOW_OPEN,	   /* TCP */
};

/* With 3.5 ways for each connection, one set in 1,600 overflows when there are @sources. */
static inline __u32 hg_connection_sets(__u32 sources)
{
	return sources / 128 * 56;
}

/* A set's tags take one word, so each further line has those of eight sets. */
static inline __u32 hg_connection_lines(__u32 sources)
{
	return hg_connection_sets(sources) / 8 * 9;
}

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
#define HG_NOTE_WORDS (HG_NOTES + HG_NOTES / 8) /* with the tags */

/* A note keeps these bits of its key, so this takes either. */
static inline __u8 hg_note_tag(__u64 key)
{
	return key >> HG_NOTE_INDEX_BITS;
}
