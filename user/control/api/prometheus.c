// SPDX-License-Identifier: MIT
#include "control/api/prometheus.h"

#include <stdbool.h>
#include <string.h>

#include "base/json.h"

struct metric metric_begin(struct evbuffer *out, const char *name, const char *help)
{
	bool counter = !strcmp(strrchr(name, '_') ?: "", "_total");

	evbuffer_add_printf(out, "# HELP headgate_%s %s\n# TYPE headgate_%s %s\n", name, help, name,
			    counter ? "counter" : "gauge");
	return (struct metric){ out, name };
}

void metric_add_labelled(struct metric metric, double value, const char *const *labels)
{
	evbuffer_add_printf(metric.out, "headgate_%s", metric.name);
	for (const char *const *label = labels; *label; label += 2) {
		/* For printable text, JSON's escapes are exactly those of Prometheus. */
		CLEANUP(json_decref) json_t *text = json_text(label[1]);
		CLEANUP(free) char *escaped = json_dumps(text, JSON_ENCODE_ANY);

		evbuffer_add_printf(metric.out, "%c%s=%s%s", label == labels ? '{' : ',', label[0],
				    escaped, label[2] ? "" : "}");
	}
	evbuffer_add_printf(metric.out, " %.16g\n", value);
}
