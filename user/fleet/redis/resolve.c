// SPDX-License-Identifier: MIT
/*
 * Runs getaddrinfo() on a thread that shares only a socket with the event loop. Unlike libevent's
 * resolver, it follows nsswitch.conf and notices a changed hosts file or resolv.conf.
 */
#include "fleet/redis/resolve.h"

#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

struct lookup {
	struct event *answered;
	resolve_done *done;
	void *context;
};

struct query {
	struct endpoint endpoint;
	int answer_fd;
};

static void *look_up(void *argument)
{
	CLEANUP(free) struct query *query = argument;
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	struct addresses answer = { 0 };
	struct addrinfo *found;

	answer.error = getaddrinfo(query->endpoint.host, text_format("%u", query->endpoint.port).s,
				   &hints, &found);
	if (!answer.error) {
		for (const struct addrinfo *next = found;
		     next && answer.count < ARRAY_SIZE(answer.items); next = next->ai_next)
			memcpy(&answer.items[answer.count++], next->ai_addr, next->ai_addrlen);
		freeaddrinfo(found);
	}
	send(query->answer_fd, &answer, sizeof(answer), MSG_NOSIGNAL);
	close(query->answer_fd);
	return NULL;
}

static void on_answer(evutil_socket_t fd, short events, void *context)
{
	struct lookup lookup = *(struct lookup *)context;
	struct addresses answer;

	if (recv(fd, &answer, sizeof(answer), 0) != sizeof(answer))
		answer = (struct addresses){ .error = EAI_FAIL };
	resolve_cancel(context);
	lookup.done(lookup.context, &answer);
}

struct lookup *resolve_start(struct event_base *base, const struct endpoint *endpoint,
			     resolve_done *done, void *context)
{
	struct query *query;
	struct lookup *lookup;
	pthread_t thread;
	int fds[2], code;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds))
		return NULL;
	query = xcalloc(1, sizeof(*query));
	*query = (struct query){ *endpoint, fds[1] };
	code = pthread_create(&thread, NULL, look_up, query);
	if (code) {
		free(query);
		close(fds[0]);
		close(fds[1]);
		errno = code;
		return NULL;
	}
	pthread_detach(thread);

	lookup = xcalloc(1, sizeof(*lookup));
	*lookup = (struct lookup){ event_new(base, fds[0], EV_READ, on_answer, lookup), done,
				   context };
	event_add(lookup->answered, NULL);
	return lookup;
}

void resolve_cancel(struct lookup *lookup)
{
	int fd = event_get_fd(lookup->answered);

	event_free(lookup->answered);
	close(fd);
	free(lookup);
}
