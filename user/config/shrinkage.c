// SPDX-License-Identifier: MIT
#include "config/shrinkage.h"

#include <errno.h>
#include <string.h>

#include "base/headroom.h"
#include "config/prefix/intervals.h"
#include "config/prefix/wide_entries.h"

#define SHRINK_FACTOR 10

/* What a feed holds of one family. */
struct coverage {
	long double addresses;
	size_t entries;
};

/* An address that several entries hold counts once. */
static int measure(const struct feed *feed, enum hg_family family, struct coverage *out,
		   struct error *err)
{
	CLEANUP(free) struct interval *sorted = NULL;
	size_t count = 0;

	if (headroom_grow(&sorted, 0, (feed->count + 1) * sizeof(*sorted), err))
		return -1;
	for (size_t i = 0; i < feed->count; i++) {
		const struct range *entry = &feed->list->ranges[feed->start + i];

		if (entry->family != family)
			continue;
		sorted[count++] = (struct interval){ .first = entry->first, .last = entry->last };
	}
	intervals_sort(sorted, count);
	*out = (struct coverage){ .entries = count };
	for (size_t i = 0; i < count;) {
		struct interval run = sorted[i];

		for (; i < count && sorted[i].first <= run.last; i++)
			run.last = sorted[i].last > run.last ? sorted[i].last : run.last;
		out->addresses += (long double)(run.last - run.first) + 1;
	}
	return 0;
}

/*
 * A blocklist may rightly lose its one wide entry, or its last few, and holding it back would go on
 * dropping them. So there, most of many entries must have gone too.
 */
static bool has_shrunk(struct coverage old, struct coverage now, bool denies)
{
	return now.addresses * SHRINK_FACTOR < old.addresses &&
	       (!denies ||
		(old.entries >= SHRINK_FACTOR && now.entries * SHRINK_FACTOR < old.entries));
}

/* Returns whether it put the copy in @feed's place, or -1 if memory is short. */
static int judge(const struct config *config, const struct feed *feed, const struct feed *copy,
		 struct error *err)
{
	for (enum hg_family family = 0; family < HG_FAMILIES; family++) {
		struct coverage old, now;

		if (measure(copy, family, &old, err) || measure(feed, family, &now, err))
			return -1;

		const bool shrank = has_shrunk(old, now, feed->list == config->deny);

		if (!shrank && now.addresses - old.addresses <= wide_entry_addresses(family))
			continue;
		error_set(
			err,
			"list %s %s from %.10Lg to %.10Lg %s addresses, so its last good copy stays; if it is whole, a plain `headgate reload` accepts it",
			feed->file->path, shrank ? "shrank" : "grew", old.addresses, now.addresses,
			family == HG_IPV4 ? "IPv4" : "IPv6");
		if (!files_use_copy(config->files, feed->file->path, err->text))
			return false;
		((struct file *)feed->file)->is_suspect = true;
		((struct file *)feed->file)->has_shrunk = shrank;
		return true;
	}
	return false;
}

static bool has_changed(const struct file *list, const struct config_files *before)
{
	const struct file *old = files_find_list(before, list->path);

	return old && !file_same_bytes(old, list);
}

/* The same file under other options has other entries for a good reason, so it is no match. */
static const struct feed *find_feed(const struct config *config, const struct feed *like)
{
	for (size_t i = 0; i < config->feed_count; i++)
		if (!strcmp(config->feeds[i]->text, like->text))
			return config->feeds[i];
	return NULL;
}

int shrinkage_hold_back(struct config **config, const struct config *before, struct error *err)
{
	CLEANUP(config_free) struct config *next = take_pointer(*config);
	bool holds_back = false;

	files_fall_back_on(next->files, before->files);
	for (size_t i = 0; i < next->feed_count; i++) {
		const struct feed *feed = next->feeds[i], *copy = find_feed(before, feed);
		const int verdict = copy && has_changed(feed->file, before->files) ?
					    judge(next, feed, copy, err) :
					    false;

		if (verdict < 0)
			return -ENOMEM;
		holds_back |= verdict;
	}
	if (holds_back)
		return config_read(files_reread(next->files), config, err);
	*config = take_pointer(next);
	return 0;
}

int shrinkage_hold_back_saved(struct config **config, const struct config_files *saved,
			      struct error *err)
{
	CLEANUP(config_free) struct config *before = NULL;
	bool any_changed = false;
	struct error ignored;

	for (size_t i = 0; i < (*config)->feed_count; i++)
		any_changed |= has_changed((*config)->feeds[i]->file, saved);
	if (!any_changed || config_read(files_reread(saved), &before, &ignored))
		return 0;

	int rc = shrinkage_hold_back(config, before, err);

	if (!rc)
		files_fall_back_on((*config)->files, saved);
	return rc;
}
