/* SPDX-License-Identifier: MIT */
/* Puts an explanation into words, for its one-line answer and for the CLI's details. */
#pragma once

#include "dataplane/maps/inspect.h"
#include "observe/explain/explanation.h"

/* Sets the verdict, the reason and the answer that follow from the other members. */
void explain_conclude(struct explanation *facts);

/* Each of the rest returns a string, like the example, that the caller frees. */

/* "192.0.2.0/24 (FILE:LINE)" */
char *explain_entry(const struct explained_entry *entry);

/* "192.0.2.0/24 for another 59m (local): REASON" */
char *explain_ban_trust(const struct explained_ban_trust *entry);

/* "0 of 100 tokens left, more in 40ms" */
char *explain_tokens(const struct explained_limit *limit);

/* "for another 5m" or "until further notice" */
char *explain_time_left(const struct time_left *left);

/* Says why `protect` has @refused a packet. A source @is_known if it is returning, or seen there.
 */
const char *explain_why_shed(const struct flow *refused, bool is_known);
