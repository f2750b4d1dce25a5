# SPDX-License-Identifier: MIT
"""One budget across 20 real hosts. All sources send at once, for a minute, under 100/s."""

import random
import tempfile
from pathlib import Path

import pytest

from harness import sandbox
from harness.fleet import REDIS_ADDRESS, WEB, Fleet, Stream, spread
from harness.lab import Lab
from harness.redis import Redis

# These need a quiet machine: if Redis stalls for a second, reports time out and usage is lost.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("fleet-limits")]

HOSTS, SECONDS, RATE, BURST = 20, 60, 100, 100
INTERVAL_S, DELAY_S = 0.1, 0.1


def wandering(number):
    """Every 40 packets it moves to another run of hosts, of another length."""
    choices = random.Random(number // 40)
    return (choices.randrange(HOSTS) + number % choices.choice([1, 1, 2, 5, HOSTS])) % HOSTS


OVER = {hosts: spread(f"192.0.2.{hosts}", 150, hosts) for hosts in (10, 5, 2, 1)}
IPV6 = spread("2001:db8:1::1", 150, 10)
HALF_ON_EACH = spread("192.0.2.50", 50 * HOSTS, HOSTS)
POLITE = Stream("192.0.2.80", 80, wandering)
FLOOD = spread("192.0.2.100", 1000 * HOSTS, HOSTS)
SUDDEN = Stream("192.0.2.101", 20 * HOSTS, at_once=BURST * HOSTS,
                host=lambda number: number // BURST if number < BURST * HOSTS else number % HOSTS)
TIERED = spread("203.0.113.1", 450, 10)
BYTES = spread("192.0.2.110", 300, 10, port=2, size=1000)
TOGETHER = [spread(f"192.0.2.{120 + n}", 100, 5, port=3) for n in range(3)]
SLOW = spread("192.0.2.130", 5, HOSTS, port=4)

RULES = [
    {**WEB, "overrides": [{"from": "203.0.113.0/24", "rate": "300/s"}]},
    {"name": "bytes", "match": {"ports": 2}, "rate": "100kB/s", "scope": "fleet"},
    {"name": "all", "match": {"ports": 3}, "per": "all", "rate": "100/s", "scope": "fleet"},
    {"name": "slow", "match": {"ports": 4}, "rate": "60/min", "burst": 5, "scope": "fleet"},
]


@pytest.fixture(scope="module")
def minute(clock_30_s_ahead):
    with tempfile.TemporaryDirectory(dir=sandbox.ROOT) as folder, Lab(Path(folder)) as lab:
        fleet = Fleet(lab, HOSTS)
        redis = Redis(fleet.client, REDIS_ADDRESS)
        fleet.start({"redis": redis.url}, RULES, wrappers={1: clock_30_s_ahead})
        traffic = fleet.traffic([*OVER.values(), IPV6, HALF_ON_EACH, POLITE, FLOOD, SUDDEN, TIERED,
                                 BYTES, *TOGETHER, SLOW], SECONDS)
        yield fleet, traffic.wait()


def longest_gap(times):
    return max(after - before for before, after in zip(times, times[1:]))


@pytest.mark.parametrize("stream, rate", [
    *((stream, RATE) for stream in (*OVER.values(), IPV6, HALF_ON_EACH, BYTES)), (TIERED, 300),
], ids=lambda value: getattr(value, "source", ""))
def test_a_source_gets_the_limit_however_it_is_spread(minute, stream, rate):
    fleet, traffic = minute
    start = traffic.start + 20
    measured = fleet.rate(stream, start, traffic.end)
    gap = longest_gap(fleet.arrivals(stream, start))
    print(f"{measured:.1f}/s, longest gap {gap:.2f} s")
    assert measured == pytest.approx(rate, rel=0.03)
    assert gap < 1


def test_a_source_within_the_limit_loses_nothing(minute):
    fleet, traffic = minute
    assert len(fleet.arrivals(POLITE)) == traffic.sent[POLITE] > 0.8 * 80 * SECONDS


@pytest.mark.parametrize("flood", [FLOOD, SUDDEN], ids=["steady", "sudden"])
def test_a_flood_on_every_host_repays_its_overshoot(minute, flood):
    fleet, traffic = minute
    times = fleet.arrivals(flood)
    overshoot = max(count - BURST - RATE * (at - traffic.start)
                    for count, at in enumerate(times, 1))
    print(f"{len(times)} in all; overshoot {overshoot:.0f}, longest gap {longest_gap(times):.1f} s")
    assert traffic.sent[flood] > 0.8 * flood.rate * SECONDS
    assert len(times) == pytest.approx(BURST + RATE * SECONDS, rel=0.05)
    assert overshoot <= HOSTS * (BURST + 2 * RATE * (INTERVAL_S + DELAY_S))
    assert fleet.rate(flood, traffic.start + 2, traffic.start + 10) >= 0.5 * RATE


def test_per_all_is_one_budget_for_all_sources_and_hosts(minute):
    fleet, traffic = minute
    total = sum(fleet.rate(stream, traffic.start + 10, traffic.end) for stream in TOGETHER)
    assert total == pytest.approx(RATE, rel=0.03)


def test_a_source_that_looks_idle_on_every_host_is_still_limited(minute):
    fleet, _ = minute
    # Each host sees a packet every 4 s, and may hold one that it has not reported.
    assert 0.8 * SECONDS <= len(fleet.arrivals(SLOW)) <= 5 + SECONDS + 2 * HOSTS
