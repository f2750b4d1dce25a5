/* SPDX-License-Identifier: MIT */
/* What the programs that send a flood have in common. network.py's Flood reads their output. */
#pragma once

#include <err.h>
#include <inttypes.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#define NS_PER_S 1000000000ULL

static volatile sig_atomic_t stopped;

static inline void stop(int number)
{
	stopped = 1;
}

static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline int open_interface(const char *name)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_ifindex = (int)if_nametoindex(name) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0);

	if (fd < 0 || !address.sll_ifindex || bind(fd, (void *)&address, sizeof(address)))
		err(1, "%s", name);
	return fd;
}

static inline size_t parse_hex(const char *hex, uint8_t *bytes, size_t room)
{
	size_t size = 0;

	for (; size < room && hex && hex[0] && hex[1]; hex += 2)
		bytes[size++] = strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	return size;
}

/* Returns the time of the start. From then on, SIGTERM sets @stopped. */
static inline uint64_t begin_flood(void)
{
	signal(SIGTERM, stop);
	puts("sending");
	fflush(stdout);
	return now_ns();
}

static inline void end_flood(uint64_t packets, uint64_t start_ns)
{
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", packets, start_ns, now_ns());
}
