// SPDX-License-Identifier: MIT
#include "control/attach/pause.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"

bool pause_is_on(const struct dataplane *dataplane)
{
	return dataplane->globals->paused_until_ns > monotonic_ns();
}

bool pause_set(struct dataplane *dataplane, uint64_t until_ns)
{
	uint64_t was_ns = __atomic_exchange_n(&dataplane->globals->paused_until_ns, until_ns,
					      __ATOMIC_RELAXED);

	return (was_ns > monotonic_ns() ? was_ns : 0) != until_ns;
}

static int change_pause(struct api_call *call, uint64_t until_ns)
{
	struct pause *pause = call->module;

	bool changed = pause_set(pause->dataplane, until_ns);

	if (changed && until_ns)
		log_change("pause %s%s: everything passes (by %s)",
			   until_ns == FOREVER_NS ? "until resume" : "for ",
			   until_ns == FOREVER_NS ? "" : member_text(call->body, "for"),
			   call->caller.s);
	else if (changed)
		log_change("resume (by %s)", call->caller.s);
	call->reply = json_pack("{s:b}", "changed", changed);
	return 0;
}

static int post_pause(struct api_call *call, struct error *err)
{
	uint64_t until_ns = 0;
	int rc = api_check_keys(call->body, "for", err);

	rc = rc ?: api_deadline(call->body, "for", monotonic_ns(), &until_ns, err);
	return rc ?: change_pause(call, until_ns);
}

static int post_resume(struct api_call *call, struct error *err)
{
	return api_check_keys(call->body, "", err) ?: change_pause(call, 0);
}

const struct api_route pause_routes[] = {
	{ EVHTTP_REQ_POST, "/v1/pause", post_pause, ROLE_OPERATOR },
	{ EVHTTP_REQ_POST, "/v1/resume", post_resume, ROLE_OPERATOR },
	{ 0 },
};

static struct text first_line(const char *path)
{
	CLEANUP(fclose) FILE *file = fopen(path, "re");
	struct text line = { "" };

	if (file && fgets(line.s, sizeof(line.s), file))
		line.s[strcspn(line.s, "\n")] = '\0';
	return line;
}

/*
 * The name holds the boot id, because the saved time is monotonic and the run folder might survive
 * a reboot.
 */
static char *saved_pause_path(const struct paths *paths)
{
	return xasprintf("%s/paused-%s", paths->run_dir,
			 first_line("/proc/sys/kernel/random/boot_id").s);
}

void pause_save(const struct paths *paths, const struct dataplane *dataplane)
{
	uint64_t until_ns = dataplane->globals->paused_until_ns;

	if (until_ns <= monotonic_ns())
		return;

	CLEANUP(free) char *path = saved_pause_path(paths);
	CLEANUP(fclose) FILE *file = fopen(path, "we");

	if (!file || fprintf(file, "%" PRIu64 "\n", until_ns) < 0 || fflush(file))
		log_warning("the pause ends here: cannot write %s: %m", path);
}

void pause_restore(const struct paths *paths, struct dataplane *dataplane)
{
	CLEANUP(free) char *path = saved_pause_path(paths);

	if (!dataplane->adopted[MAP_GLOBALS] && !pause_is_on(dataplane))
		pause_set(dataplane, strtoull(first_line(path).s, NULL, 10));
	if (pause_is_on(dataplane))
		log_warning("still paused: everything passes until `headgate resume`");
}

bool pause_forget(const struct paths *paths)
{
	CLEANUP(free) char *path = saved_pause_path(paths);

	return !unlink(path);
}
