// SPDX-License-Identifier: MIT
#include "fleet/leaving.h"

#include "base/timer.h"
#include "control/rules/old_store.h"

struct leaving {
	struct fleet_receiver receiver;
	struct mirror *mirror;
	struct mirror *own_mirror; /* outside a fleet, until all is lifted */
	struct event *timer;
};

/* The mirror forgets what it hands out, so it must wait until the store can take the lifts. */
static void lift_all(evutil_socket_t fd, short what, void *argument)
{
	struct leaving *leaving = argument;
	struct store *store = leaving->receiver.store;
	CLEANUP(free) struct entry *entries = xcalloc(CONTROL_BATCH, sizeof(*entries));
	struct error err;

	if (store_end(store, store_begin(store, &err), &err))
		return timer_set(leaving->timer, HEARTBEAT_NS);
	for (size_t count;
	     (count = mirror_take_foreign(leaving->mirror, entries, CONTROL_BATCH));) {
		for (size_t i = 0; i < count; i++) {
			entries[i].expires_ms = 0;
			*entries[i].text = '\0';
			/* It must not outrank an entry of that name in the new fleet. */
			entries[i].version = OLD_STORE_VERSION + 1;
		}
		fleet_apply_entries(&leaving->receiver, entries, count, 0, &err);
	}
	if (leaving->own_mirror)
		mirror_close(take_pointer(leaving->own_mirror));
}

struct leaving *leaving_start(struct event_base *events, const struct fleet_receiver *receiver,
			      struct mirror *mirror, const char *state_dir)
{
	CLEANUP(free) char *path = xasprintf("%s/" MIRROR_FILE, state_dir);

	if (!mirror && access(path, F_OK))
		return NULL;

	struct leaving *leaving = xcalloc(1, sizeof(*leaving));

	leaving->receiver = *receiver;
	leaving->own_mirror = mirror ? NULL : mirror_open(path, "");
	leaving->mirror = mirror ?: leaving->own_mirror;
	leaving->timer = evtimer_new(events, lift_all, leaving);
	lift_all(-1, 0, leaving);
	return leaving;
}

void leaving_free(struct leaving *leaving)
{
	if (!leaving)
		return;
	event_free(leaving->timer);
	if (leaving->own_mirror)
		mirror_close(leaving->own_mirror);
	free(leaving);
}
