// SPDX-License-Identifier: MIT
/*
 * flood FRAME_FILE SOURCES FIRST LEAD_IN PACKETS RATE IFACE CPU [IFACE CPU]
 *
 * Sends LEAD_IN and then PACKETS copies of an IP frame on each interface, and prints what
 * the latter cost each receiver, in nanoseconds a packet. The frame's source has a zero word, which
 * is drawn from SOURCES values; with SOURCES 0 it never repeats. FIRST counts the packets of
 * earlier runs. RATE is packets a second, or 0 for flat out. A TCP source port of 0 counts up.
 *
 * A sender shares its CPU and its SCHED_FIFO priority with two NAPI threads, the relay's and the
 * receiver's. A batch then moves one veth on at each sched_yield(), and the second yield lasts as
 * long as the receiver works.
 */
#include <err.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define TIME_LIMIT_S 20 /* a real-time process must not outstay a fault */
#define FULL_BATCH 240	/* a veth's ring holds 256 */
#define PACED_BATCH 40	/* leaves room in the ring for other traffic */
#define MAX_SENDERS 2
#define MAX_FRAME 1280
#define VLAN_TAG_BYTES 4
#define GRE_TUNNEL_BYTES 24

/* A sender that blocked would let the receiver run untimed. */
#define SEND_BUFFER_BYTES (4 << 20)

enum {
	TYPE_AT = 12,
	SOURCE_AT = 26, /* an IPv4 source, or the low half of an IPv6 source's /64 */
	IPV4_PROTOCOL_AT = 23,
	IPV4_CHECKSUM_AT = 24,
	IPV4_PAYLOAD_AT = 34,
	IPV6_PROTOCOL_AT = 20,
	IPV6_PAYLOAD_AT = 54,
	ICMP_CHECKSUM_OFFSET = 2,
	UDP_CHECKSUM_OFFSET = 6,
	TCP_CHECKSUM_OFFSET = 16,
};

struct flood {
	uint8_t frame[MAX_FRAME];
	size_t frame_size;
	uint64_t sources, first, lead_in, packets, rate;
	unsigned int batch, sender_count;
	atomic_uint batches_queued;
};

struct sender {
	struct flood *flood;
	unsigned int number, cpu;
	const char *interface;
	pthread_t thread;
	double cost_ns;
};

/* A bijection, so different numbers stay different. */
static uint32_t scramble(uint32_t value)
{
	value = (value ^ value >> 16) * 0x85ebca6b;
	value = (value ^ value >> 13) * 0xc2b2ae35;
	return value ^ value >> 16;
}

/* Scatters numbers below 126 << 24, one to one, over the addresses that a host takes as sources. */
static uint32_t source_for(const struct flood *flood, uint32_t packet)
{
	uint32_t source = (1 << 24) + (flood->sources ? scramble(packet) % flood->sources : packet);

	do
		source = scramble(source);
	while (source >> 24 == 0 || source >> 24 == 127 || source >> 24 >= 224);
	return source;
}

static void add_to_checksum(uint8_t *field, uint32_t word)
{
	uint32_t sum = (uint16_t) ~(field[0] << 8 | field[1]) + (word >> 16) + (word & 0xffff);

	sum = (sum & 0xffff) + (sum >> 16);
	sum = ~(sum + (sum >> 16));
	field[0] = sum >> 8;
	field[1] = sum;
}

static void write_frame(uint8_t *frame, const struct flood *flood, uint32_t packet)
{
	uint32_t source = source_for(flood, packet);

	memcpy(frame, flood->frame, flood->frame_size);
	/* The offsets are those of an untagged frame, outside any tunnel. */
	if ((frame[TYPE_AT] << 8 | frame[TYPE_AT + 1]) == ETHERTYPE_VLAN)
		frame += VLAN_TAG_BYTES;
	if (frame[ETH_HLEN] >> 4 == 4 && frame[IPV4_PROTOCOL_AT] == IPPROTO_GRE)
		frame += GRE_TUNNEL_BYTES;

	bool ipv4 = frame[ETH_HLEN] >> 4 == 4;
	uint8_t protocol = frame[ipv4 ? IPV4_PROTOCOL_AT : IPV6_PROTOCOL_AT];
	bool tcp = protocol == IPPROTO_TCP;
	uint8_t *transport = frame + (ipv4 ? IPV4_PAYLOAD_AT : IPV6_PAYLOAD_AT);

	memcpy(frame + SOURCE_AT, &(uint32_t){ htonl(source) }, sizeof(source));
	if (tcp || protocol == IPPROTO_UDP)
		add_to_checksum(transport + (tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET),
				source);
	else if (protocol == IPPROTO_ICMPV6)
		add_to_checksum(transport + ICMP_CHECKSUM_OFFSET, source);
	/* Repeats of one SYN would cost the host far less than new connections do. */
	if (tcp && !transport[0] && !transport[1]) {
		memcpy(transport, &(uint16_t){ htons(packet) }, sizeof(uint16_t));
		add_to_checksum(transport + TCP_CHECKSUM_OFFSET, (uint16_t)packet);
	}
	if (ipv4)
		add_to_checksum(frame + IPV4_CHECKSUM_AT, source);
}

static int open_socket(const char *interface)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_ifindex = if_nametoindex(interface) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0);

	if (fd < 0 || !address.sll_ifindex || bind(fd, (void *)&address, sizeof(address)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ SEND_BUFFER_BYTES }, sizeof(int)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_QDISC_BYPASS, &(int){ 1 }, sizeof(int)))
		err(1, "opening %s", interface);
	return fd;
}

static void take_cpu(unsigned int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus) ||
	    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		err(1, "taking CPU %u at real-time priority", cpu);
}

/* Sending takes far longer than receiving: left alone, receivers would seldom run at once. */
static void wait_for_other_senders(struct flood *flood, uint64_t batches)
{
	flood->batches_queued++;
	while (flood->batches_queued < batches * flood->sender_count)
		;
}

static void sleep_until(uint64_t due_ns)
{
	struct timespec due = { due_ns / NS_PER_S, due_ns % NS_PER_S };

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

static void *send_all(void *argument)
{
	struct sender *sender = argument;
	struct flood *flood = sender->flood;
	uint64_t total = flood->lead_in + flood->packets, receiver_ns = 0, start_ns;
	uint32_t packet = flood->first + sender->number * total;
	int fd = open_socket(sender->interface);
	uint8_t frames[FULL_BATCH][MAX_FRAME];
	struct mmsghdr messages[FULL_BATCH];
	struct iovec parts[FULL_BATCH];

	for (size_t i = 0; i < FULL_BATCH; i++) {
		parts[i] = (struct iovec){ frames[i], flood->frame_size };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], .msg_iovlen = 1 };
	}
	take_cpu(sender->cpu);
	start_ns = monotonic_ns();
	for (uint64_t sent = flood->batch; sent <= total; sent += flood->batch) {
		uint64_t yielded_ns;

		for (size_t i = 0; i < flood->batch; i++)
			write_frame(frames[i], flood, packet++);
		if (sendmmsg(fd, messages, flood->batch, 0) != (int)flood->batch)
			err(1, "sending on %s", sender->interface);
		sched_yield(); /* to the relay, which queues the receiver behind this thread */
		wait_for_other_senders(flood, sent / flood->batch);
		yielded_ns = monotonic_ns();
		sched_yield();
		if (sent > flood->lead_in)
			receiver_ns += monotonic_ns() - yielded_ns;
		if (flood->rate)
			sleep_until(start_ns + sent * NS_PER_S / flood->rate);
	}
	sender->cost_ns = (double)receiver_ns / flood->packets;
	close(fd);
	return NULL;
}

static uint64_t number(const char *text)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (end == text || *end)
		errx(2, "not a number: %s", text);
	return value;
}

static void read_frame(struct flood *flood, const char *path)
{
	FILE *file = fopen(path, "rb");

	if (!file)
		err(1, "%s", path);
	flood->frame_size = fread(flood->frame, 1, MAX_FRAME, file);
	fclose(file);
}

int main(int argc, char **argv)
{
	struct sender senders[MAX_SENDERS];
	struct flood flood = { .sender_count = (argc - 7) / 2 };

	if (argc != 9 && argc != 11)
		errx(2, "usage: flood FRAME_FILE SOURCES FIRST LEAD_IN PACKETS RATE IFACE CPU...");
	read_frame(&flood, argv[1]);
	flood.sources = number(argv[2]);
	flood.first = number(argv[3]);
	flood.lead_in = number(argv[4]);
	flood.packets = number(argv[5]);
	flood.rate = number(argv[6]);
	flood.batch = flood.rate ? PACED_BATCH : FULL_BATCH;
	if (flood.lead_in % flood.batch || flood.packets % flood.batch)
		errx(2, "LEAD_IN and PACKETS must be multiples of %u", flood.batch);

	alarm(TIME_LIMIT_S);
	for (unsigned int i = 0; i < flood.sender_count; i++) {
		senders[i] = (struct sender){ .flood = &flood,
					      .number = i,
					      .interface = argv[7 + 2 * i],
					      .cpu = number(argv[8 + 2 * i]) };
		if (pthread_create(&senders[i].thread, NULL, send_all, &senders[i]))
			errx(1, "cannot start a thread");
	}
	for (unsigned int i = 0; i < flood.sender_count; i++)
		pthread_join(senders[i].thread, NULL);
	for (unsigned int i = 0; i < flood.sender_count; i++)
		printf("%.2f\n", senders[i].cost_ns);
	return 0;
}
