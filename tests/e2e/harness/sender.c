// SPDX-License-Identifier: MIT
/*
 * Repeats one frame on an interface, for Link.flood().
 *
 *   sender INTERFACE COUNT SECONDS RATE SOURCES FRAME_IN_HEX
 *
 * Prints "sending", and at the end or on SIGTERM "PACKETS START_NS END_NS". A frame that the
 * receiver has no room for is sent again, so PACKETS is what arrived.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <string.h>

#include "sender.h"

/* In an untagged frame, both an IPv4 source and the low half of an IPv6 source's /64. */
#define SOURCE_OFFSET 26

static void sleep_until(uint64_t ns)
{
	struct timespec until = { .tv_sec = (time_t)(ns / NS_PER_S),
				  .tv_nsec = (long)(ns % NS_PER_S) };

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

int main(int argc, char **argv)
{
	static uint8_t frame[65536];
	uint64_t count, duration_ns, rate, sources, start_ns, elapsed_ns, sent = 0;
	uint32_t first_source;
	size_t size;
	int fd;

	if (argc != 7)
		errx(2, "usage: sender INTERFACE COUNT SECONDS RATE SOURCES FRAME_IN_HEX");
	fd = open_interface(argv[1]);
	count = strtoull(argv[2], NULL, 10);
	duration_ns = (uint64_t)(strtod(argv[3], NULL) * NS_PER_S);
	rate = strtoull(argv[4], NULL, 10);
	sources = strtoull(argv[5], NULL, 10);
	size = parse_hex(argv[6], frame, sizeof(frame));
	memcpy(&first_source, frame + SOURCE_OFFSET, sizeof(first_source));

	start_ns = begin_flood();
	while (!stopped && sent < count && (elapsed_ns = now_ns() - start_ns) < duration_ns) {
		uint32_t source = htonl(ntohl(first_source) + sent % sources);
		uint64_t due_ns = rate ? sent * NS_PER_S / rate : 0;

		if (elapsed_ns < due_ns) {
			sleep_until(start_ns + due_ns);
			continue;
		}
		memcpy(frame + SOURCE_OFFSET, &source, sizeof(source));
		if (send(fd, frame, size, 0) >= 0)
			sent++;
		else if (errno == ENOBUFS)
			sched_yield();
		else
			err(1, "send");
	}
	end_flood(sent, start_ns);
	return 0;
}
