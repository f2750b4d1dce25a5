// SPDX-License-Identifier: MIT
/* Starts the responder process, and handles its end of the channel to the daemon. */
#include "actions/responder/responder.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "actions/responder/confine.h"
#include "actions/responder/connection.h"
#include "config/certificate.h"

static void on_report(evutil_socket_t fd, short what, void *argument)
{
	struct server *server = argument;

	if (write(RESPONDER_CHANNEL, &server->response_counts, sizeof(server->response_counts)) < 0)
		server_report_soon(server);
}

static void on_connection(evutil_socket_t channel, short what, void *argument)
{
	struct server *server = argument;
	union attachment attachment;
	struct response response;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &response, sizeof(response) },
		.msg_iovlen = 1,
		.msg_control = &attachment,
		.msg_controllen = sizeof(attachment),
	};
	int fd = -1; /* it stays -1 if this process is out of descriptors */

	if (recvmsg(channel, &message, 0) != sizeof(response)) {
		event_base_loopbreak(server->events);
		return;
	}
	if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(&attachment.header), sizeof(fd));
	connection_serve(server, fd, &response);
}

/* A service starts with a soft limit of 1,024 descriptors, a third of RESPONDER_MAX_CONNECTIONS. */
static void make_room_for_connections(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files))
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

/* This runs before confine(), because OpenSSL reads its own files on first use. */
static int prepare(struct server *server, struct error *err)
{
	CLEANUP(certificate_free)
	struct certificate *certificate = xcalloc(1, sizeof(*certificate));

	if (read(RESPONDER_CHANNEL, certificate, sizeof(*certificate)) != sizeof(*certificate))
		return fail(err, EINVAL, "only the daemon can start it");
	server->events = event_base_new();
	if (!server->events)
		return fail(err, errno, "it has no event loop: %m");
	server->report = evtimer_new(server->events, on_report, server);
	event_add(event_new(server->events, RESPONDER_CHANNEL, EV_READ | EV_PERSIST, on_connection,
			    server),
		  NULL);
	return certificate->chain[0] ? certificate_context(certificate, &server->tls, err) : 0;
}

void responder_main(void)
{
	struct server server = { 0 };
	struct error err = { "" };

	/*
	 * Only the daemon decides when this process ends. A terminal sends SIGHUP and SIGINT to the
	 * whole process group.
	 */
	signal(SIGHUP, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_NAME, "headgate-429", 0, 0, 0);
	make_room_for_connections();

	int rc = prepare(&server, &err) ?: confine(&err);

	if (write(RESPONDER_CHANNEL, &err, sizeof(err)) > 0 && !rc)
		event_base_dispatch(server.events);
	_exit(rc ? EXIT_FAILURE : EXIT_SUCCESS);
}
