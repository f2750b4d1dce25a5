// SPDX-License-Identifier: MIT
/* Walks paths and trees with the C library. */
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/memory.h"

int make_folders(const char *path, mode_t mode, struct error *err)
{
	CLEANUP(free) char *copy = xasprintf("%s/", path);

	for (char *slash = copy; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (access(copy, F_OK) && mkdir(copy, mode) && errno != EEXIST)
			return fail(err, errno, "cannot create the folder %s: %m", copy);
	}
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

int remove_tree(const char *path, struct error *err)
{
	if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT))
		return fail(err, errno, "cannot remove %s: %m", path);
	return 0;
}

char *set_aside_damaged(const char *path)
{
	for (long long unix_s = time(NULL);; unix_s++) {
		CLEANUP(free) char *kept = xasprintf("%s.damaged-%lld", path, unix_s);

		if (!renameat2(AT_FDCWD, path, AT_FDCWD, kept, RENAME_NOREPLACE))
			return take_pointer(kept);
		if (errno != EEXIST)
			return NULL;
	}
}
