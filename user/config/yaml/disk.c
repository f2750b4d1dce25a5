// SPDX-License-Identifier: MIT
#include "config/yaml/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/headroom.h"
#include "base/memory.h"
#include "config/lists/gzip.h"

#define PIPE_WAIT_S 5

bool file_same_bytes(const struct file *a, const struct file *b)
{
	return a->size == b->size && !memcmp(a->data, b->data, a->size);
}

/*
 * A file that was renamed over this one is no fault: it has another inode, so what was read is
 * whole.
 */
int file_check_unchanged(const struct file *file, struct error *err)
{
	const struct stat *before = &file->status;
	struct stat now;

	if (!S_ISREG(before->st_mode) || stat(file->path, &now) || now.st_dev != before->st_dev ||
	    now.st_ino != before->st_ino)
		return 0;
	if (now.st_size == before->st_size && now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
	    now.st_mtim.tv_nsec == before->st_mtim.tv_nsec)
		return 0;
	return fail(
		err, EAGAIN,
		"%s changed while it was read; write a new file and rename it into place, then try again",
		file->path);
}

/*
 * Reads @fd to its end, or fails past @max bytes. A stalled pipe times out, so that it cannot hang
 * the daemon.
 */
static int read_all(int fd, const struct stat *status, size_t max, struct file *file,
		    struct error *err)
{
	uint64_t deadline_ns = monotonic_ns() + PIPE_WAIT_S * NS_PER_S;
	size_t size = 0, capacity = status->st_size + BUFSIZ;
	CLEANUP(free) char *data = NULL;
	ssize_t got;

	if ((size_t)status->st_size > max)
		return -EFBIG;
	if (headroom_grow(&data, 0, capacity, err))
		return -ENOMEM;
	do {
		struct pollfd input = { .fd = fd, .events = POLLIN };

		while (!S_ISREG(status->st_mode) && poll(&input, 1, 100) <= 0)
			if (monotonic_ns() > deadline_ns)
				return -ETIMEDOUT;
		if (size == capacity) {
			capacity *= 2;
			if (headroom_grow(&data, size, capacity, err))
				return -ENOMEM;
		}
		got = read(fd, data + size, capacity - size);
		if (got < 0)
			return -errno;
		size += got;
		if (size > max)
			return -EFBIG;
	} while (got);
	data[size] = '\0';
	file->data = take_pointer(data);
	file->size = size;
	file->status = *status;
	return 0;
}

int file_read_rules(const char *path, struct file *file, struct error *err)
{
	CLEANUP(close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat status;
	int rc;

	if (fd < 0 || fstat(fd, &status))
		return fail(err, errno, "cannot open the rules file %s: %m", path);
	rc = read_all(fd, &status, FILES_MAX_RULES_BYTES, file, err);
	if (rc == -EFBIG)
		return fail(
			err, EFBIG,
			"%s:1: the file is larger than the limit of %d MiB; move long lists to list files, as {file: NAME}",
			path, FILES_MAX_RULES_MIB);
	if (rc == -ETIMEDOUT)
		return fail(err, ETIMEDOUT,
			    "%s did not end within %d s; save the rules in a file first", path,
			    PIPE_WAIT_S);
	if (rc)
		return fail(err, -rc, "cannot read the rules file %s: %s", path, strerror(-rc));
	return 0;
}

int file_read_included(const char *path, size_t max, struct file *file, struct error *err)
{
	struct stat status;
	CLEANUP(close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	int rc = fd < 0 || fstat(fd, &status) ? -errno : read_all(fd, &status, max, file, err);

	if (rc == -EFBIG)
		return fail(
			err, EFBIG,
			"%s takes the rules past the limit of %d MiB in all; move long lists to list files, as {file: NAME}",
			path, FILES_MAX_RULES_MIB);
	if (rc)
		return fail(err, -rc, "cannot include %s: %s", path, strerror(-rc));
	return 0;
}

int file_read_list(const char *path, size_t max, struct file *file, struct error *err)
{
	CLEANUP(close) int fd = -1;
	struct stat status;
	int rc;

	/* Check before open(), because merely opening some devices starts them. */
	if (!stat(path, &status) && !S_ISREG(status.st_mode))
		return fail(err, EINVAL,
			    "list \"%s\" is a folder, a pipe or a device; name a regular file",
			    path);
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd < 0 || fstat(fd, &status))
		return fail(
			err, errno,
			"cannot open list \"%s\": %m; a relative path starts at the rules file's folder",
			path);
	rc = read_all(fd, &status, max, file, err);
	rc = rc ?: gzip_unpack(&file->data, &file->size, max, err);
	if (rc)
		free(take_pointer(file->data));
	if (rc == -EFBIG)
		return fail(
			err, EFBIG,
			"list \"%s\" takes the list files past the limit of %d MiB in all, unpacked; strip comments or merge entries",
			path, FILES_MAX_LIST_MIB);
	if (rc)
		return fail(err, -rc, "cannot read list \"%s\": %s", path,
			    rc == -ENOMEM || rc == -EBADMSG ? err->text : strerror(-rc));
	return 0;
}
