/* SPDX-License-Identifier: MIT */
/* Reads a pcap or pcapng file as the Ethernet frames that XDP would have seen. */
#pragma once

#include "cli/command.h"
#include "config/prefix/prefix.h"

/* Only this much of a frame is kept, which is what a driver's first buffer holds. */
#define FRAME_HEAD_BYTES 3072

#define OPTION_TO                                                                 \
	{                                                                         \
		"to", 0, "PREFIX", "keep only packets sent to PREFIX; may repeat" \
	}

struct frame {
	uint64_t number;  /* The first frame of the file is number 1. */
	uint64_t time_ns; /* Unix time, which never runs backwards. */
	uint32_t wire_bytes;
	uint32_t head_bytes;
	bool is_arriving, is_leaving;	/* by the --to options; without any, a frame is both */
	uint8_t head[FRAME_HEAD_BYTES]; /* Zeros stand for what a snap length cut off. */
};

typedef int frame_handler(const struct frame *frame, void *argument, struct error *err);

struct capture;

/* @path may be "-", for standard input, and must outlast the capture. */
int capture_open(const struct invocation *invocation, const char *path, struct capture **out,
		 struct error *err);
void capture_close(struct capture *capture);
DEFINE_CLEANUP(struct capture *, capture_close)

/* Returns how many bytes of each Ethernet frame the file's snap length keeps. */
uint32_t capture_kept_bytes(const struct capture *capture);

/* Makes capture_read() give the frames that come from the --to prefixes too. */
void capture_keep_replies(struct capture *capture);

/*
 * Calls @handler for each frame that the --to options keep. With @show_progress, a long run shows
 * its progress on a terminal.
 */
int capture_read(struct capture *capture, bool show_progress, frame_handler *handler,
		 void *argument, struct error *err);
