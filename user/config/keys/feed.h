/* SPDX-License-Identifier: MIT */
/* Turns each {file: NAME} into a struct feed, and reads its entries, once however often it is
 * named. */
#pragma once

#include "config/schema.h"

int feed_find(struct reader *reader, const struct node *node, struct feed **out);

/* Finds every feed under @root before any is parsed, so that too many are refused at once. */
int feed_find_all(struct reader *reader, const struct node *root);

/* Appends the entries of @feed, which @node names, to the last part of @list. */
int feed_add_to(struct list *list, struct reader *reader, const struct node *node,
		struct feed *feed);
