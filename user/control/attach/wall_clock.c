// SPDX-License-Identifier: MIT
#include "control/attach/wall_clock.h"

#include <errno.h>
#include <sys/timerfd.h>

#include "base/clock.h"

/*
 * NTP slews both clocks alike, so only a step or a suspend moves the offset. Either of those
 * cancels this timer, which never expires, and so makes it readable. The clocks are read again if
 * the process was preempted between the readings.
 */
static void update_offset(evutil_socket_t fd, short what, void *argument)
{
	const struct itimerspec never = { .it_value.tv_sec = INT64_MAX / NS_PER_S };
	struct hg_globals *globals = argument;
	uint64_t before_ns, wall_ns, after_ns;

	timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
	do {
		before_ns = monotonic_ns();
		wall_ns = unix_ns();
		after_ns = monotonic_ns();
	} while (after_ns - before_ns > NS_PER_MS);
	globals->unix_offset_ns = wall_ns - after_ns;
}

int wall_clock_start(struct event_base *events, struct dataplane *dataplane, struct event **out,
		     struct error *err)
{
	struct hg_globals *globals = dataplane->globals;
	int fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);

	if (fd < 0)
		return fail(err, errno, "cannot watch the wall clock: %m");
	update_offset(fd, 0, globals);
	*out = event_new(events, fd, EV_READ | EV_PERSIST, update_offset, globals);
	event_add(*out, NULL);
	return 0;
}

void wall_clock_stop(struct event *stepped)
{
	if (!stepped)
		return;

	CLEANUP(close) int fd = event_get_fd(stepped);

	event_free(stepped);
}
