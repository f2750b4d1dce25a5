// SPDX-License-Identifier: MIT
/* `headgate monitor` polls the daemon for samples of packets, and prints or saves them. */
#include <errno.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>

#include "abi/samples.h"
#include "base/clock.h"
#include "base/keywords.h"
#include "base/log.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/terminal.h"

#define POLL_US 100000
#define TIMEOUT_S 5
#define WIDE_COLUMNS 110
#define US_PER_S 1000000

/* A terminal gets only what a person can follow: this many lines at once, and then one per poll. */
#define TERMINAL_BURST_LINES 100

DEFINE_CLEANUP(pcap_t *, pcap_close)
DEFINE_CLEANUP(pcap_dumper_t *, pcap_dump_close)

struct output {
	const struct invocation *invocation;
	const char *path; /* of the pcap file, or NULL */
	pcap_dumper_t *capture;
	bool prints;		 /* false if the pcap goes to standard output */
	bool is_paced;		 /* Lines are limited as TERMINAL_BURST_LINES describes. */
	unsigned int lines_left; /* that a paced output may print now */
	uint64_t wanted, taken;	 /* samples */
	uint64_t represented;	 /* the packets that the samples taken stand for */
};

static volatile sig_atomic_t stopped;

static void on_stop(int signal)
{
	stopped = true;
}

static struct text endpoint(const json_t *packet, const char *address_key, const char *port_key)
{
	const char *address = member_text(packet, address_key);

	if (!json_object_get(packet, port_key))
		return text_format("%s", *address ? address : "-");
	return text_format(strchr(address, ':') ? "[%s]:%lld" : "%s:%lld", address,
			   member_integer(packet, port_key));
}

/*
 * A narrow terminal gets a shorter form: no milliseconds and no interface, but the verdict first.
 */
static void render(const json_t *packet)
{
	const long long time_us = member_integer(packet, "time_us");
	const long long one_in = member_integer(packet, "one_in");
	const char *protocol = json_string_value(json_object_get(packet, "protocol"));
	const char *flags = json_string_value(json_object_get(packet, "tcp_flags"));
	const char *verdict = member_text(packet, "verdict");
	const bool is_observed =
		!strcmp(verdict, "pass") && !json_is_false(json_object_get(packet, "exceeded"));
	const struct text kind = flags ? text_format("%s [%s]", protocol, flags) :
					 text_format("%s", protocol ?: "-");
	const struct text outcome = text_format("%s %s%s", verdict, member_text(packet, "reason"),
						is_observed ? " (observed)" : "");
	const struct text source = endpoint(packet, "source", "source_port");
	const struct text destination = endpoint(packet, "destination", "port");
	const int columns = screen_of_output().columns;
	char clock[sizeof("00:00:00")];

	strftime(clock, sizeof(clock), "%T", localtime(&(time_t){ time_us / US_PER_S }));
	if (columns >= WIDE_COLUMNS) {
		printf("%s.%03lld %s %21s > %-18s %-8s %4lld %s%s\n", clock,
		       time_us % US_PER_S / 1000, member_text(packet, "interface"), source.s,
		       destination.s, kind.s, member_integer(packet, "length"), outcome.s,
		       one_in > 1 ? text_format(" (1 in %lld)", one_in).s : "");
		return;
	}

	CLEANUP(free)
	char *line =
		xasprintf("%s %s %s > %s %s %lld%s", clock, outcome.s, source.s, destination.s,
			  kind.s, member_integer(packet, "length"),
			  one_in > 1 ? text_format(" x%s", text_scaled((double)one_in).s).s : "");

	print_wrapped(line, columns, sizeof(clock));
}

static void write_packet(pcap_dumper_t *capture, const json_t *packet)
{
	long long time_us = member_integer(packet, "time_us");
	const char *hex = member_text(packet, "head");
	uint8_t head[HG_SAMPLE_HEAD_BYTES];
	struct pcap_pkthdr header = {
		.ts = { time_us / US_PER_S, time_us % US_PER_S },
		.caplen = MIN(strlen(hex) / 2, sizeof(head)),
		.len = member_integer(packet, "frame_length"),
	};

	for (size_t i = 0; i < header.caplen; i++)
		head[i] = strtoul((char[]){ hex[2 * i], hex[2 * i + 1], '\0' }, NULL, 16);
	pcap_dump((u_char *)capture, &header, head);
}

/* Each batch is flushed, so the pcap file is valid even if this process is killed afterwards. */
static int take_batch(struct output *output, const json_t *packets, struct error *err)
{
	size_t count = MIN(json_array_size(packets), output->wanted - output->taken);
	size_t lines = output->is_paced ? MIN(count, output->lines_left) : count;

	for (size_t i = 0; i < count; i++) {
		json_t *packet = json_array_get(packets, i);

		output->represented += member_integer(packet, "one_in");
		if (output->capture)
			write_packet(output->capture, packet);
		json_object_del(packet, "head");
	}
	for (size_t i = 0; output->prints && i < lines; i++) {
		/* Split the batch into equal parts, and let one random packet stand for each. */
		size_t first = i * count / lines, part = (i + 1) * count / lines - first;
		json_t *packet = json_array_get(packets, first + arc4random_uniform(part));

		json_object_set_new(
			packet, "one_in",
			json_integer(member_integer(packet, "one_in") * (json_int_t)part));
		print_result(output->invocation, packet, render);
	}
	output->taken += count;
	if (output->is_paced)
		output->lines_left = MIN(output->lines_left - lines + 1, TERMINAL_BURST_LINES);
	if (output->capture &&
	    (pcap_dump_flush(output->capture) || ferror(pcap_dump_file(output->capture))))
		return fail(err, errno, "cannot write %s: %m", output->path);
	return fflush(stdout) ? fail(err, errno, "cannot write the output: %m") : 0;
}

/* Asks for the samples after those in @previous. Signals are blocked, so that no reply is lost. */
static int fetch(const struct invocation *invocation, const json_t *previous, json_t **reply,
		 struct error *err)
{
	CLEANUP(free) char *path = xstrdup("/v1/monitor");
	sigset_t held, before;

	if (previous)
		path_add(&path, "from", text_format("%lld", member_integer(previous, "next")).s);
	path_add(&path, "all", option_flag(invocation, "all"));
	path_add(&path, "match", option_value(invocation, "match"));
	sigemptyset(&held);
	sigaddset(&held, SIGINT);
	sigaddset(&held, SIGTERM);
	sigprocmask(SIG_BLOCK, &held, &before);

	int rc = client_call(&invocation->paths,
			     &(struct request){ .path = path, .timeout_s = TIMEOUT_S }, reply, err);

	sigprocmask(SIG_SETMASK, &before, NULL);
	return rc;
}

/* Polls until it has enough or gets a signal. It then asks once more, for the last packets. */
static int follow(struct output *output, json_t **reply, struct error *err)
{
	int rc = 0;

	for (bool last = false; !rc && !last && output->taken < output->wanted;) {
		CLEANUP(json_decref) json_t *previous = take_pointer(*reply);

		usleep(POLL_US);
		last = stopped;
		if (last && isatty(STDERR_FILENO))
			fputc('\r', stderr); /* The next line overwrites the echoed ^C. */
		rc = fetch(output->invocation, previous, reply, err);
		if (member_is_true(*reply, "gap"))
			log_warning("some samples were missed: the output was read too slowly");
		rc = rc ?: take_batch(output, json_object_get(*reply, "packets"), err);
	}
	return rc;
}

static int monitor(const struct invocation *invocation, struct error *err)
{
	const struct sigaction stop = { .sa_handler = on_stop,
					.sa_flags = SA_RESTART | SA_RESETHAND };
	const char *path = option_value(invocation, "write");
	const char *count = option_value(invocation, "count");
	struct output output = {
		.invocation = invocation,
		.path = path,
		.prints = !path || strcmp(path, "-") != 0,
		.is_paced = isatty(STDOUT_FILENO) && !count && !invocation->json,
		.lines_left = TERMINAL_BURST_LINES,
		.wanted = UINT64_MAX,
	};

	if (count && (!number_parse(count, UINT64_MAX, &output.wanted) || !output.wanted))
		return usage_error(invocation, "--count takes a number from 1, not \"%s\"", count);
	if (!output.prints && (invocation->json || isatty(STDOUT_FILENO)))
		return usage_error(invocation, "--write - needs a pipe to itself");
	sigaction(SIGINT, &stop, NULL);
	sigaction(SIGTERM, &stop, NULL);

	/*
	 * Ask the daemon before opening the file, so that a failure leaves an old capture intact.
	 */
	CLEANUP(json_decref) json_t *reply = NULL;
	int rc = fetch(invocation, NULL, &reply, err);

	if (rc)
		return rc;

	CLEANUP(pcap_close) pcap_t *format = pcap_open_dead(DLT_EN10MB, HG_SAMPLE_HEAD_BYTES);
	CLEANUP(pcap_dump_close)
	pcap_dumper_t *capture = path ? pcap_dump_open(format, path) : NULL;

	if (path && !capture)
		return fail(err, EIO, "cannot write %s", pcap_geterr(format));
	output.capture = capture;
	rc = take_batch(&output, NULL, err);
	if (rc)
		return rc;
	log_info("watching for %spackets; Ctrl-C ends it",
		 option_value(invocation, "all") ? "" : "refused ");
	rc = follow(&output, &reply, err);
	if (!rc)
		log_info("sampled %" PRIu64 " of %s%" PRIu64 " packets", output.taken,
			 output.taken == output.represented ? "" : "about ", output.represented);
	if (!output.prints)
		take_pointer(capture); /* Standard output must stay open for the final flush. */
	return rc;
}

const struct command monitor_command = {
	.name = "monitor",
	.summary = "Show a sample of the refused packets, which tcpdump cannot see",
	.examples = { "monitor -n 100 -w refused.pcap" },
	.run = monitor,
	.options = {
		{ "all", 'a', NULL, "the packets that pass too" },
		OPTION_MATCH,
		{ "write", 'w', "FILE", "also save them as a pcap (- for standard output)" },
		{ "count", 'n', "NUMBER", "stop after this many" },
		{ "json", 0, NULL, "print a line of JSON for each" },
	},
};
