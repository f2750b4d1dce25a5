// SPDX-License-Identifier: MIT
/*
 * Sends an evenly paced flood in which no two datagrams are alike, and all checksums are right.
 *
 *   forger INTERFACE RATE SECONDS FRAME,MASK,CHECKSUM_OFFSET,PULSE...
 *
 * The frames take turns. The bits of a frame that are set in its mask are random; both are in hex.
 * The offset is that of the TCP or UDP checksum. It is 0 for a later fragment, which takes the
 * random bits of the frame before it. Pulses are numbered from 0. If there are several, each is
 * sent for a second, and a second of silence follows it.
 *
 * Prints "sending", and at the end or on SIGTERM "PACKETS START_NS END_NS", as the harness's sender
 * does.
 */
#include <errno.h>
#include <linux/if_ether.h>
#include <stdbool.h>
#include <string.h>

#include "../e2e/harness/sender.h"

#define MAX_PATTERNS 32
#define IPV4_CHECKSUM_OFFSET 24
#define IPV4_HEADER_END 34

/*
 * Between bursts a shared bucket refills, and real clients get in too easily. So the flood pauses
 * for only a tenth of the time that a token takes, and does not make up for a long stall.
 */
#define TICK_NS 1000000
#define MAX_LAG_NS 20000000

struct pattern {
	uint8_t frame[ETH_FRAME_LEN], mask[ETH_FRAME_LEN];
	size_t frame_bytes, mask_bytes, checksum_offset, pulse;
};

static void parse_pattern(char *text, struct pattern *pattern)
{
	pattern->frame_bytes = parse_hex(strsep(&text, ","), pattern->frame, ETH_FRAME_LEN);
	pattern->mask_bytes = parse_hex(strsep(&text, ","), pattern->mask, ETH_FRAME_LEN);
	if (!text || !strchr(text, ','))
		errx(2, "a pattern is FRAME,MASK,CHECKSUM_OFFSET,PULSE");
	pattern->checksum_offset = strtoul(strsep(&text, ","), NULL, 10);
	pattern->pulse = strtoul(text, NULL, 10);
}

/* Corrects a checksum for data whose 16-bit words have grown by @growth in all. */
static void correct(uint8_t *checksum, int64_t growth)
{
	int64_t sum = 0xffff - (checksum[0] << 8 | checksum[1]) + growth;
	uint16_t corrected = 0xffff - (sum % 0xffff + 0xffff) % 0xffff;

	checksum[0] = corrected >> 8;
	checksum[1] = corrected;
}

static void forge(const struct pattern *pattern, unsigned short dice[3], uint8_t *frame)
{
	bool is_ipv4 = pattern->frame[ETH_HLEN] >> 4 == 4;
	int64_t growth = 0, header_growth = 0;

	memcpy(frame, pattern->frame, pattern->frame_bytes);
	for (size_t i = 0; i < pattern->mask_bytes; i++) {
		if (!pattern->mask[i])
			continue;
		frame[i] ^= nrand48(dice) >> 20 & pattern->mask[i];
		growth += (int64_t)(frame[i] - pattern->frame[i]) * (i % 2 ? 1 : 256);
		if (i < IPV4_HEADER_END)
			header_growth = growth;
	}
	if (is_ipv4)
		correct(frame + IPV4_CHECKSUM_OFFSET, header_growth);
	if (pattern->checksum_offset)
		correct(frame + pattern->checksum_offset, growth);
}

int main(int argc, char **argv)
{
	static struct pattern patterns[MAX_PATTERNS];
	uint64_t gap_ns, start_ns, end_ns, due_ns, sent = 0, pulses = 1;
	/* A forger that takes over from another must not repeat its packets, as retries do. */
	unsigned short dice[3] = { 1, 2, getpid() }, datagram_dice[3] = { 0 };
	int fd, count = argc - 4;

	if (count < 1 || count > MAX_PATTERNS)
		errx(2, "usage: forger INTERFACE RATE SECONDS FRAME,MASK,CHECKSUM_OFFSET,PULSE...");
	fd = open_interface(argv[1]);
	gap_ns = (uint64_t)(NS_PER_S / strtod(argv[2], NULL));
	for (int i = 0; i < count; i++) {
		parse_pattern(argv[4 + i], &patterns[i]);
		if (patterns[i].pulse >= pulses)
			pulses = patterns[i].pulse + 1;
	}

	due_ns = start_ns = begin_flood();
	end_ns = start_ns + (uint64_t)(strtod(argv[3], NULL) * NS_PER_S);
	for (int turn = 0; !stopped && due_ns < end_ns; turn = (turn + 1) % count) {
		const struct pattern *pattern = &patterns[turn];
		const uint64_t second = (due_ns - start_ns) / NS_PER_S;
		uint8_t frame[ETH_FRAME_LEN] = { 0 };

		if (pulses > 1 && second % 2) {
			due_ns += NS_PER_S;
			continue;
		}
		if (pulses > 1 && pattern->pulse != second / 2 % pulses)
			continue;
		if (pattern->checksum_offset) {
			memcpy(datagram_dice, dice, sizeof(dice));
			forge(pattern, dice, frame);
		} else {
			unsigned short same_dice[3];

			memcpy(same_dice, datagram_dice, sizeof(dice));
			forge(pattern, same_dice, frame);
		}
		while (now_ns() < due_ns)
			nanosleep(&(struct timespec){ .tv_nsec = TICK_NS }, NULL);
		if (send(fd, frame, pattern->frame_bytes, 0) >= 0)
			sent++;
		else if (errno != ENOBUFS)
			err(1, "send");
		due_ns += gap_ns;
		if (due_ns + MAX_LAG_NS < now_ns())
			due_ns = now_ns();
	}
	end_flood(sent, start_ns);
	return 0;
}
