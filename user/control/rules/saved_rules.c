// SPDX-License-Identifier: MIT
#include "control/rules/saved_rules.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/files.h"

#define STAGED ".new"

static const char *const names[] = {
	[SAVED_LATEST] = "rules.snapshot",
	[SAVED_EARLIER] = "earlier.snapshot",
};

static char *path_of(const char *state_dir, const char *name, const char *suffix)
{
	return xasprintf("%s/%s%s", state_dir, name, suffix);
}

static int fail_write(const char *state_dir, const char *name, struct error *err)
{
	if (errno == ENOSPC || errno == EDQUOT)
		return fail(err, ENOSPC, "cannot write %s/%s: the disk is full; free some space",
			    state_dir, name);
	return fail(err, EIO, "cannot write %s/%s: %m; check that folder and its disk", state_dir,
		    name);
}

static int sync_folder(const char *state_dir)
{
	CLEANUP(close) int fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -1 : fsync(fd);
}

static int move_into_place(const char *state_dir, const char *name, struct error *err)
{
	CLEANUP(free) char *staged = path_of(state_dir, name, STAGED);
	CLEANUP(free) char *path = path_of(state_dir, name, "");

	return rename(staged, path) || sync_folder(state_dir) ? fail_write(state_dir, name, err) :
								0;
}

static void remove_file(const char *state_dir, const char *name, const char *suffix)
{
	CLEANUP(free) char *path = path_of(state_dir, name, suffix);

	if (!unlink(path))
		sync_folder(state_dir);
}

static int stage(const char *state_dir, const char *name, saved_writer *write, const void *contents,
		 struct error *err)
{
	CLEANUP(free) char *path = path_of(state_dir, name, STAGED);
	int rc = make_folders(state_dir, 0700, err);

	if (rc)
		return rc;

	/* The rules may hold Redis's password. */
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	CLEANUP(fclose) FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

	if (out)
		write(contents, out);
	if (out && !fflush(out) && !ferror(out) && !fsync(fd))
		return 0;
	rc = fail_write(state_dir, name, err);
	if (!out)
		cleanup_close(&fd);
	unlink(path);
	return rc;
}

int saved_file_write(const char *state_dir, const char *name, saved_writer *write,
		     const void *contents, struct error *err)
{
	return stage(state_dir, name, write, contents, err) ?:
							      move_into_place(state_dir, name, err);
}

static void write_snapshot(const void *files, FILE *out)
{
	files_write_snapshot(files, out);
}

int saved_rules_stage(const char *state_dir, enum saved_rules which,
		      const struct config_files *files, struct error *err)
{
	return stage(state_dir, names[which], write_snapshot, files, err);
}

int saved_rules_commit(const char *state_dir, enum saved_rules which, struct error *err)
{
	return move_into_place(state_dir, names[which], err);
}

void saved_rules_discard(const char *state_dir, enum saved_rules which)
{
	remove_file(state_dir, names[which], STAGED);
}

int saved_rules_write(const char *state_dir, enum saved_rules which,
		      const struct config_files *files, struct error *err)
{
	return saved_file_write(state_dir, names[which], write_snapshot, files, err);
}

int saved_rules_read(const char *state_dir, enum saved_rules which, struct config_files **out,
		     struct error *err)
{
	CLEANUP(free) char *path = path_of(state_dir, names[which], "");
	CLEANUP(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
	void *snapshot = MAP_FAILED;
	struct stat status;

	if (fd >= 0 && !fstat(fd, &status))
		snapshot = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (snapshot == MAP_FAILED)
		return fail(err, errno, "cannot read %s: %m", path);

	int rc = files_restore(snapshot, status.st_size, out, err);

	munmap(snapshot, status.st_size);
	return rc ? fail(err, -rc, "%s: %s", path, err->text) : 0;
}

bool saved_rules_exist(const char *state_dir, enum saved_rules which)
{
	CLEANUP(free) char *path = path_of(state_dir, names[which], "");

	return !access(path, F_OK);
}

void saved_rules_remove(const char *state_dir, enum saved_rules which)
{
	remove_file(state_dir, names[which], "");
}

/* The text is the target of a symbolic link, which fits in its inode and so on a full disk. */
int saved_note_write(const char *state_dir, const char *name, const char *text, struct error *err)
{
	CLEANUP(free) char *staged = path_of(state_dir, name, STAGED);

	unlink(staged);
	return symlink(text, staged) ? fail_write(state_dir, name, err) :
				       move_into_place(state_dir, name, err);
}

struct text saved_note_read(const char *state_dir, const char *name)
{
	CLEANUP(free) char *path = path_of(state_dir, name, "");
	struct text text = { "" };

	return readlink(path, text.s, sizeof(text.s) - 1) > 0 ? text : (struct text){ "" };
}

void saved_file_remove(const char *state_dir, const char *name)
{
	remove_file(state_dir, name, "");
}
