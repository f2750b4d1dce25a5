// SPDX-License-Identifier: MIT
#include "actions/respond/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#define START_TIMEOUT_MS 10000
#define CHANNEL_BYTES (256 << 10) /* holds a whole burst of connections */

/*
 * The process execs afresh, so that it has none of the daemon's memory, and no descriptor but the
 * channel.
 */
static int spawn(int channel, pid_t *pid)
{
	static char name[] = RESPONDER_NAME;
	posix_spawn_file_actions_t files;

	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, channel, RESPONDER_CHANNEL);
	posix_spawn_file_actions_addclosefrom_np(&files, RESPONDER_CHANNEL + 1);
	for (int fd = 0; fd < RESPONDER_CHANNEL; fd++)
		posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);

	int code =
		posix_spawn(pid, "/proc/self/exe", &files, NULL, (char *[]){ name, NULL }, environ);

	posix_spawn_file_actions_destroy(&files);
	return -code;
}

static int await_ready(int channel, struct error *err)
{
	struct pollfd input = { .fd = channel, .events = POLLIN };

	while (poll(&input, 1, START_TIMEOUT_MS) < 0 && errno == EINTR)
		;
	if (read(channel, err, sizeof(*err)) != sizeof(*err))
		return fail(err, ECHILD, "it ended or hung before it was ready");
	err->text[sizeof(err->text) - 1] = '\0';
	return *err->text ? -ECHILD : 0;
}

int responder_process_start(const struct certificate *certificate, struct responder_process **out,
			    struct error *err)
{
	int ends[2], room = CHANNEL_BYTES, rc;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return fail(err, errno, "cannot make its channel: %m");

	CLEANUP(responder_process_stop)
	struct responder_process *process = xcalloc(1, sizeof(*process));

	process->channel = ends[0];
	setsockopt(process->channel, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room));
	rc = write(process->channel, certificate, sizeof(*certificate)) < 0 ?
		     -errno :
		     spawn(ends[1], &process->pid);
	close(ends[1]);
	if (rc)
		return fail(err, ECHILD, "cannot run /proc/self/exe: %s", strerror(-rc));
	rc = await_ready(process->channel, err);
	if (!rc)
		*out = take_pointer(process);
	return rc;
}

/*
 * Root without CAP_KILL cannot signal the process. It then exits by itself a moment later, when it
 * sees the closed channel.
 */
struct text responder_process_stop(struct responder_process *process)
{
	int status = 0;

	if (!process)
		return (struct text){ "" };
	close(process->channel);
	if (process->pid)
		waitpid(process->pid, &status, kill(process->pid, SIGKILL) ? WNOHANG : 0);
	free(process);
	return WIFSIGNALED(status) ? text_format("%s", strsignal(WTERMSIG(status))) :
				     text_format("exit code %d", WEXITSTATUS(status));
}

int responder_process_hand_over(const struct responder_process *process, int fd,
				const struct response *response)
{
	union attachment attachment = { .space = { 0 } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ (void *)response, sizeof(*response) },
		.msg_iovlen = 1,
		.msg_control = &attachment,
		.msg_controllen = sizeof(attachment),
	};

	attachment.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
					      .cmsg_level = SOL_SOCKET,
					      .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&attachment.header), &fd, sizeof(fd));
	return sendmsg(process->channel, &message, 0) < 0 ? -errno : 0;
}

bool responder_process_has_room(const struct responder_process *process)
{
	return poll(&(struct pollfd){ .fd = process->channel, .events = POLLOUT }, 1, 0) > 0;
}

bool responder_process_read_counts(struct responder_process *process, struct response_counts *total)
{
	struct response_counts response_counts;

	if (read(process->channel, &response_counts, sizeof(response_counts)) !=
	    sizeof(response_counts))
		return false;
	for (size_t i = 0; i < ENDING_COUNT; i++)
		total->by_ending[i] +=
			response_counts.by_ending[i] - process->response_counts.by_ending[i];
	process->response_counts = response_counts;
	return true;
}
