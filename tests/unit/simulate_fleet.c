// SPDX-License-Identifier: MIT
/*
 * `make simulate-fleet`: what one source gets from a thousand simulated hosts, and what it costs
 * Redis. Exits with 1 unless each source gets its due to within 1% in the steady state.
 */
#include <stdio.h>

#include "fleet_world.h"

#define HOSTS 1000
#define DELAY_MS 5
#define LOSS 0.005
#define TOLERANCE 0.01

static const struct scenario {
	double rate, burst, offered;
	unsigned int spread;		 /* the number of hosts that the source sends to */
	unsigned int settle_s, steady_s; /* The overshoot is repaid in the first period. */
} scenarios[] = {
	{ 100, 100, 2, 1, 10, 100 },
	{ 100, 100, 80, 10, 10, 100 },
	{ 100, 100, 80, HOSTS, 60, 100 },
	{ 100, 100, 150, 10, 10, 100 },
	{ 100, 100, 150, HOSTS, 100, 400 },
	{ 100, 100, 1000, HOSTS, 50, 150 },
	{ 100, 10, 10000, HOSTS, 80, 100 },
	{ 10000, 10000, 20, 1, 10, 100 },
	{ 10000, 10000, 100000, HOSTS, 10, 30 },
};

static bool simulate(const struct scenario *scenario, uint16_t seed)
{
	CLEANUP(world_free) struct world *world = world_new(HOSTS, DELAY_MS, LOSS, seed);
	const unsigned int end_s = scenario->settle_s + scenario->steady_s;
	const double due = fmin(scenario->rate, scenario->offered);
	double overshoot = 0;

	world->limit.rate = scenario->rate;
	world->limit.burst = scenario->burst;
	offer(world, scenario->settle_s, scenario->offered, 0, scenario->spread);

	const uint64_t earlier_reports = reports_sent(world);

	offer(world, scenario->steady_s, scenario->offered, 0, scenario->spread);
	for (unsigned int second = 1; second <= scenario->settle_s; second++)
		overshoot = fmax(overshoot, admitted(world, 0, second) - scenario->burst -
						    scenario->rate * second);

	const double passed = admitted(world, scenario->settle_s, end_s) / scenario->steady_s;
	const bool met = scenario->offered <= scenario->rate ? !world->refused :
							       fabs(passed / due - 1) <= TOLERANCE;

	printf("%7.0f%7.0f%9.0f%7u%10.1f%11.0f%10.1f   %s\n", scenario->rate, scenario->burst,
	       scenario->offered, scenario->spread, passed, overshoot,
	       (double)(reports_sent(world) - earlier_reports) / scenario->steady_s,
	       met ? "met" : "MISSED");
	fflush(stdout);
	return met;
}

int main(void)
{
	bool all_met = true;

	printf("%d hosts; counts a second in the steady state\n", HOSTS);
	printf("   rate  burst  offered  hosts    passed  overshoot   reports\n");
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		all_met &= simulate(&scenarios[i], i);
	return !all_met;
}
