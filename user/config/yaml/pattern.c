// SPDX-License-Identifier: MIT
#include "config/yaml/pattern.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"

#define WILDCARDS "*?["

bool pattern_has_wildcard(const char *pattern)
{
	return strpbrk(pattern, WILDCARDS);
}

/* A folder that is missing has no files, but one that cannot be read may hide some. */
static int is_fatal(const char *path, int code)
{
	errno = code;
	return code != ENOENT && code != ENOTDIR;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

int pattern_expand(const char *folder, const char *pattern, glob_t *out, struct error *err)
{
	CLEANUP(free) char *escaped = xcalloc(2 * strlen(folder) + 2, 1);
	char *end = escaped;

	for (const char *at = folder; pattern[0] != '/' && *at; at++) {
		if (strchr(WILDCARDS "\\", *at))
			*end++ = '\\';
		*end++ = *at;
	}
	if (end > escaped && end[-1] != '/')
		*end = '/';

	CLEANUP(free) char *whole = xasprintf("%s%s", escaped, pattern);
	int result = glob(whole, GLOB_NOSORT, is_fatal, out);

	if (result == GLOB_NOMATCH)
		return 0;
	if (result)
		return fail(err, EIO,
			    "cannot list the files %s: %m; check the folder's permissions", whole);
	qsort(out->gl_pathv, out->gl_pathc, sizeof(*out->gl_pathv), compare_paths);
	return 0;
}

bool path_is_leftover(const char *path)
{
	static const char *const leftovers[] = { "*~",	     "#*#",	 "*.bak",   "*.old",
						 "*.orig",   "*.rej",	 "*.save",  "*.sw[op]",
						 "*.tmp",    "*.dpkg-*", "*.ucf-*", "*.rpmnew",
						 "*.rpmsave" };

	for (size_t i = 0; i < ARRAY_SIZE(leftovers); i++)
		if (!fnmatch(leftovers[i], basename(path), 0))
			return true;
	return false;
}
