/* SPDX-License-Identifier: MIT */
/* Follows the objects and arrays of JSON documents, and adds the entries that the options select.
 */
#pragma once

#include "config/lists/fields.h"
#include "config/lists/list_file.h"

enum json_event {
	EVENT_OBJECT,
	EVENT_ARRAY,
	EVENT_END,
	EVENT_NAME,
	EVENT_STRING,
	EVENT_LITERAL, /* a number, true or false */
};

/* Its functions fail into @err. */
struct objects *objects_new(struct list_reading *reading, struct error *err);
void objects_free(struct objects *objects);

int objects_take(struct objects *objects, enum json_event event, struct slice text, uint32_t line);

/* Forgets a document that has broken off. */
void objects_discard(struct objects *objects);

/* Fails for what only the whole file shows. */
int objects_finish(struct objects *objects);
