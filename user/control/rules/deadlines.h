/* SPDX-License-Identifier: MIT */
/*
 * A `--for` and a revert must end a lockout even if the daemon is dead, so XDP gets their times
 * too. Past its deadline a rule refuses nothing, and no ban that it has made lasts longer.
 */
#pragma once

#include "control/rules/amendments.h"
#include "dataplane/compile/compile.h"

/*
 * Returns the deadlines of @config's rules, which were resolved from @file and @all. While a revert
 * is pending, @earlier is the file that returns in @revert_left_ns; otherwise it is NULL.
 */
struct deadlines deadlines_of(const struct config *config, const struct config *file,
			      const struct amendments *all, const struct config *earlier,
			      uint64_t revert_left_ns);

/*
 * Returns the time until the daemon must have switched, so that XDP meets none of @deadlines. That
 * comes before the amendments' own time only if the wall clock has gone back.
 */
uint64_t deadlines_left_ns(const struct deadlines *deadlines);

/*
 * Returns a bit for the position of each rule of @old whose bans go with it: an added rule that
 * @next lacks, or one that had a deadline in @ends and is no longer the same.
 */
uint64_t deadlines_undone_rules(const struct config *old, const struct deadlines *ends,
				const struct amendments *old_amendments, const struct config *next);
