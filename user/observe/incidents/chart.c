// SPDX-License-Identifier: MIT
#include "observe/incidents/chart.h"

#include <sys/param.h>

static uint64_t amount_of(struct load load, enum measure measure)
{
	return measure == MEASURE_BITS ? load.bits : load.packets;
}

struct chart chart_of(const struct incident *incident, size_t most_bars, enum measure measure)
{
	struct chart chart = { .first_s = UINT64_MAX, .highest = 1 };
	uint64_t last_s = 0;

	if (!incident->moment_count)
		return chart;
	for (size_t i = 0; i < incident->moment_count; i++) {
		chart.first_s = MIN(chart.first_s, incident->timeline[i].time_s);
		last_s = MAX(last_s, incident->timeline[i].time_s);
	}
	chart.bar_s = roundup((last_s - chart.first_s) / most_bars + 1, incident->step_s);
	chart.count = (last_s - chart.first_s) / chart.bar_s + 1;
	chart.bars = xcalloc(chart.count, sizeof(*chart.bars));
	for_each_in(moment, incident->timeline, incident->moment_count) {
		struct bar *bar = &chart.bars[(moment->time_s - chart.first_s) / chart.bar_s];
		const uint64_t passed = amount_of(moment->passed, measure);
		const uint64_t total = amount_of(moment_arrivals(moment), measure);

		if (total >= bar->total)
			*bar = (struct bar){ true,
					     passed - MIN(amount_of(moment->would_refuse, measure),
							  passed),
					     passed, total };
		chart.highest = MAX(chart.highest, total);
	}
	return chart;
}

void cleanup_chart(struct chart *chart)
{
	free(chart->bars);
}
