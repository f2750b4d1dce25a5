// SPDX-License-Identifier: MIT
/* The cap on the rate of `notify`, with a real receiver. The test can set the clock forward. */
#include "support.h"

#include <event2/http.h>
#include <netinet/in.h>

#include "base/clock.h"
#include "observe/incidents/notifier.h"

#define BURST_POSTS 10
#define POST_GAP_NS (6 * NS_PER_S)
#define SHORT_WAIT_NS (200 * NS_PER_MS)
#define TIMER_SLACK_NS (50 * NS_PER_MS) /* libevent reads a coarse clock. */

static uint64_t skipped_ns;

int __real_clock_gettime(clockid_t clock, struct timespec *out);

int __wrap_clock_gettime(clockid_t clock, struct timespec *out)
{
	const int rc = __real_clock_gettime(clock, out);
	const uint64_t ns = out->tv_sec * NS_PER_S + out->tv_nsec + skipped_ns;

	*out = (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
	return rc;
}

static void on_post(struct evhttp_request *request, void *posts)
{
	++*(uint64_t *)posts;
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static struct text listen_on_loopback(struct evhttp *server)
{
	struct evhttp_bound_socket *bound = evhttp_bind_socket_with_handle(server, "127.0.0.1", 0);
	struct sockaddr_in address = { 0 };
	socklen_t size = sizeof(address);

	assert_non_null(bound);
	assert_false(getsockname(evhttp_bound_socket_get_fd(bound), (void *)&address, &size));
	return text_format("http://127.0.0.1:%u/", ntohs(address.sin_port));
}

static void after_a_burst_each_post_waits_its_turn(void **state)
{
	struct event_base *events = event_base_new();
	struct evhttp *server = evhttp_new(events);
	const struct text url = listen_on_loopback(server);
	const struct rules_in_force rules = { .file = &(struct config){ .notify.url = url.s } };
	struct notifier *notifier = notifier_new(events, &rules);
	CLEANUP(json_decref) json_t *message = json_object();
	const uint64_t began_ns = monotonic_ns();
	uint64_t posts = 0;

	evhttp_set_gencb(server, on_post, &posts);
	for (uint64_t sent = 1; sent <= BURST_POSTS + 3; sent++) {
		const uint64_t turns = sent > BURST_POSTS ? sent - BURST_POSTS : 0;
		const uint64_t due_ns = began_ns + turns * POST_GAP_NS;

		if (monotonic_ns() + SHORT_WAIT_NS < due_ns)
			skipped_ns += due_ns - SHORT_WAIT_NS - monotonic_ns();
		notifier_send(notifier, message);
		while (posts < sent)
			event_base_loop(events, EVLOOP_ONCE);
		assert_in_range(monotonic_ns(), due_ns - TIMER_SLACK_NS,
				due_ns + POST_GAP_NS - TIMER_SLACK_NS);
	}
	notifier_free(notifier);
	evhttp_free(server);
	event_base_free(events);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(after_a_burst_each_post_waits_its_turn),
	};

	setenv("no_proxy", "*", true);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
