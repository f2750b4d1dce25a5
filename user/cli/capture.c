// SPDX-License-Identifier: MIT
#include "cli/capture.h"

#include <errno.h>
#include <inttypes.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <pcap/pcap.h>
#include <pcap/sll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/clock.h"

#define PROGRESS_EVERY_NS (500 * NS_PER_MS)
#define TYPE_OFFSET offsetof(struct ether_header, ether_type)
#define VLAN_TAG_BYTES 4
#define NO_TYPE (-1)

DEFINE_CLEANUP(pcap_t *, pcap_close)

static const struct link_type {
	int id;
	uint32_t header_bytes;
	int type_offset; /* Where the EtherType is. With NO_TYPE, the IP version tells. */
	const char *editcap_name;
} link_types[] = {
	{ DLT_EN10MB, ETH_HLEN, TYPE_OFFSET, "ether" },
	{ DLT_LINUX_SLL, SLL_HDR_LEN, offsetof(struct sll_header, sll_protocol), "linux-sll" },
	{ DLT_LINUX_SLL2, SLL2_HDR_LEN, offsetof(struct sll2_header, sll2_protocol), "linux-sll2" },
	{ DLT_RAW, 0, NO_TYPE, "rawip" },
	{ DLT_IPV4, 0, NO_TYPE, "rawip4" },
	{ DLT_IPV6, 0, NO_TYPE, "rawip6" },
};

struct capture {
	const char *name;
	pcap_t *pcap;
	const struct link_type *link_type;
	struct prefix *destinations;
	size_t destination_count;
	bool keeps_replies;
	uint64_t progress_due_ns; /* It is 0 if no progress is to be shown. */
	bool progress_shown;
};

void capture_close(struct capture *capture)
{
	if (!capture)
		return;
	cleanup_pcap_close(&capture->pcap);
	free(capture->destinations);
	free(capture);
}

static int open_file(struct capture *capture, struct error *err)
{
	char problem[PCAP_ERRBUF_SIZE];

	capture->pcap = pcap_open_offline_with_tstamp_precision(
		capture->name, PCAP_TSTAMP_PRECISION_NANO, problem);
	if (!capture->pcap)
		return fail(err, EINVAL, "cannot read %s as pcap or pcapng: %s", capture->name,
			    problem);

	int id = pcap_datalink(capture->pcap);

	for (capture->link_type = link_types;
	     capture->link_type < link_types + ARRAY_SIZE(link_types); capture->link_type++)
		if (capture->link_type->id == id)
			return 0;
	return fail(err, EINVAL,
		    "%s has the link type %s (%s); capture as Ethernet, Linux cooked or raw IP",
		    capture->name, pcap_datalink_val_to_name(id) ?: text_format("%d", id).s,
		    pcap_datalink_val_to_description_or_dlt(id));
}

static int read_destinations(const struct invocation *invocation, struct capture *capture,
			     struct error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < invocation->option_count; i++)
		if (!strcmp(invocation->options[i].name, "to"))
			rc = prefix_parse(
				invocation->options[i].value,
				array_append(capture->destinations, capture->destination_count),
				err);
	return rc ? usage_error(invocation, "--to: %s", err->text) : 0;
}

/* Rebuilds the record as an Ethernet frame, whatever its link type. */
static void make_frame(const struct link_type *link_type, const struct pcap_pkthdr *record,
		       const uint8_t *data, struct frame *frame)
{
	uint32_t captured = record->caplen - MIN(record->caplen, link_type->header_bytes);
	uint32_t payload = MAX(record->len, record->caplen);
	uint16_t type = htons(captured && data[0] >> 4 == 6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);

	payload -= MIN(payload, link_type->header_bytes);
	frame->wire_bytes = MIN(payload, UINT32_MAX - ETH_HLEN) + ETH_HLEN;
	frame->head_bytes = MIN(frame->wire_bytes, sizeof(frame->head));
	frame->time_ns =
		MAX(frame->time_ns, (uint64_t)record->ts.tv_sec * NS_PER_S + record->ts.tv_usec);
	memset(frame->head, 0, frame->head_bytes);
	if (record->caplen < link_type->header_bytes)
		return;
	if (link_type->id == DLT_EN10MB)
		memcpy(frame->head, data, TYPE_OFFSET);
	memcpy(frame->head + TYPE_OFFSET,
	       link_type->type_offset == NO_TYPE ? (const void *)&type :
						   data + link_type->type_offset,
	       sizeof(type));
	memcpy(frame->head + ETH_HLEN, data + link_type->header_bytes,
	       MIN(captured, frame->head_bytes - ETH_HLEN));
}

static bool find_addresses(const struct frame *frame, struct prefix *source,
			   struct prefix *destination)
{
	for (size_t at = TYPE_OFFSET; at + 2 <= frame->head_bytes; at += VLAN_TAG_BYTES) {
		unsigned int type = frame->head[at] << 8 | frame->head[at + 1];
		const uint8_t *ip = frame->head + at + 2;
		size_t room = frame->head_bytes - at - 2;

		if (type == ETH_P_8021Q || type == ETH_P_8021AD)
			continue;

		const bool is_ipv4 = type == ETHERTYPE_IP;
		const enum hg_family family = is_ipv4 ? HG_IPV4 : HG_IPV6;
		const size_t bytes = is_ipv4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
		const size_t end = is_ipv4 ? sizeof(struct ip) : sizeof(struct ip6_hdr);

		if ((!is_ipv4 && type != ETHERTYPE_IPV6) || room < end)
			break;
		/* Both headers end with the two addresses. */
		*source = prefix_from_bytes(family, ip + end - 2 * bytes, bytes * 8);
		*destination = prefix_from_bytes(family, ip + end - bytes, bytes * 8);
		return true;
	}
	return false;
}

static void find_direction(const struct capture *capture, struct frame *frame)
{
	struct prefix source, destination;

	frame->is_arriving = frame->is_leaving = !capture->destination_count;
	if (!capture->destination_count || !find_addresses(frame, &source, &destination))
		return;
	for (size_t i = 0; i < capture->destination_count; i++) {
		frame->is_arriving |= prefix_contains(&capture->destinations[i], &destination);
		frame->is_leaving |= prefix_contains(&capture->destinations[i], &source);
	}
}

static void update_progress(struct capture *capture, uint64_t packets)
{
	FILE *file = pcap_file(capture->pcap);
	struct stat status;

	if (!capture->progress_due_ns || packets % 1024 ||
	    monotonic_ns() < capture->progress_due_ns)
		return;
	capture->progress_due_ns = monotonic_ns() + PROGRESS_EVERY_NS;
	capture->progress_shown = true;
	fprintf(stderr, "\r%" PRIu64 " packets", packets);
	if (!fstat(fileno(file), &status) && status.st_size > 0)
		fprintf(stderr, ", %.0f%%", 100.0 * (double)ftello(file) / (double)status.st_size);
}

/* libpcap takes one link type and one snap length for a whole file, and has no codes for errors. */
static int fail_to_read(const struct capture *capture, uint64_t packets, struct error *err)
{
	const char *problem = pcap_geterr(capture->pcap), *name = capture->name;

	if (strstr(problem, "different from the snapshot length"))
		return fail(
			err, EINVAL,
			"%s has interfaces that differ in snap length, which libpcap cannot read; convert it with `editcap -F nsecpcap '%s' out.pcap`",
			name, name);
	if (strstr(problem, "different from the type"))
		return fail(
			err, EINVAL,
			"%s has interfaces that differ in link type, which libpcap cannot read; `capinfos` lists them. Take out one at a time, the first with `tshark -r '%s' -Y 'frame.interface_id == 0' -w - | editcap -F nsecpcap -T %s - out.pcap`",
			name, name, capture->link_type->editcap_name);
	return fail(err, EINVAL,
		    "%s is damaged after packet %" PRIu64 ": %s; `editcap` can save the rest", name,
		    packets, problem);
}

int capture_open(const struct invocation *invocation, const char *path, struct capture **out,
		 struct error *err)
{
	CLEANUP(capture_close) struct capture *capture = xcalloc(1, sizeof(*capture));

	capture->name = path;

	int rc = read_destinations(invocation, capture, err) ?: open_file(capture, err);

	if (!rc)
		*out = take_pointer(capture);
	return rc;
}

uint32_t capture_kept_bytes(const struct capture *capture)
{
	const uint32_t snap_bytes = pcap_snapshot(capture->pcap);

	return snap_bytes - MIN(snap_bytes, capture->link_type->header_bytes) + ETH_HLEN;
}

void capture_keep_replies(struct capture *capture)
{
	capture->keeps_replies = true;
}

int capture_read(struct capture *capture, bool show_progress, frame_handler *handler,
		 void *argument, struct error *err)
{
	struct frame frame = { 0 };
	int rc = 0;

	if (show_progress && isatty(STDERR_FILENO))
		capture->progress_due_ns = monotonic_ns() + PROGRESS_EVERY_NS;
	while (!rc) {
		struct pcap_pkthdr *record;
		const uint8_t *data;
		int got = pcap_next_ex(capture->pcap, &record, &data);

		if (got != 1) {
			rc = got == PCAP_ERROR_BREAK ? 0 : fail_to_read(capture, frame.number, err);
			break;
		}
		frame.number++;
		make_frame(capture->link_type, record, data, &frame);
		find_direction(capture, &frame);
		if (frame.is_arriving || (frame.is_leaving && capture->keeps_replies))
			rc = handler(&frame, argument, err);
		update_progress(capture, frame.number);
	}
	if (capture->progress_shown)
		fputs("\r\033[K", stderr);
	return rc;
}
