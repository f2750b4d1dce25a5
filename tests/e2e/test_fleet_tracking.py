# SPDX-License-Identifier: MIT
"""Which sources a host reports to Redis."""

import time

import pytest

from harness.fleet import REDIS_ADDRESS, WEB, Fleet, Stream, spread
from harness.packets import udp
from harness.process import FIRST_RELEASE, wait_until
from harness.redis import Redis

SOURCE = "192.0.2.1"
CREDIT = 25  # a quarter of the burst, on one host


def test_sources_that_take_turns_are_all_tracked(lab):
    """Among 400 sources, about 20 pairs share a slot of the first-seen filter."""
    fleet = Fleet(lab, 1)
    [host], [link] = fleet.hosts, fleet.links
    no_room_for_credit = {**WEB, "burst": 3}
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url}, [no_room_for_credit],
                sources=1024)
    link.flood(udp("10.0.0.0", 1), sources=400, rate=8000)
    wait_until(lambda: host.json("status")["fleet"]["sources"] == 400, "every source", 20)


def settled_reports(host):
    """The number of reports so far, once the daemon has dealt with every packet."""
    time.sleep(0.05)
    wait_until(lambda: host.json("status")["fleet"]["sources"] == 0)
    return host.metrics().sum("headgate_fleet_reports_total")


def trickle(link, count):
    for _ in range(count):
        assert link.deliver([udp(SOURCE, 1)])
        time.sleep(0.02)


@pytest.fixture
def on_credit(lab):
    """A host on which SOURCE has just got its credit, its link, and its count of reports."""
    fleet = Fleet(lab, 1)
    [host], [link] = fleet.hosts, fleet.links
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url})
    link.deliver([udp(SOURCE, 1)] * 2)
    wait_until(lambda: settled_reports(host))
    return host, link, settled_reports(host)


def test_a_light_source_is_reported_when_its_credit_is_spent(on_credit):
    host, link, reports = on_credit
    trickle(link, CREDIT)
    assert settled_reports(host) == reports
    trickle(link, 1)
    wait_until(lambda: settled_reports(host) > reports)


def test_a_source_that_speeds_up_is_reported_before_its_credit_is_spent(on_credit):
    host, link, reports = on_credit
    link.deliver([udp(SOURCE, 1)] * CREDIT)
    wait_until(lambda: settled_reports(host) > reports)


def test_a_smaller_burst_voids_credit(on_credit):
    host, link, reports = on_credit
    host.cli("set", "web", "burst=50")
    trickle(link, 1)
    wait_until(lambda: settled_reports(host) > reports)


def test_a_source_with_credit_gets_one_limit_from_old_and_new_hosts(lab):
    fleet = Fleet(lab, 3)
    fleet.hosts[0].program = FIRST_RELEASE
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url})
    light = spread(SOURCE, 6, 3)
    traffic = fleet.traffic([light], 2).wait()
    wait_until(lambda: len(fleet.arrivals(light)) == traffic.sent[light], "every packet")
    # The new hosts see 20/s each, which alone would count as light.
    uneven = Stream(SOURCE, 240, lambda number: {0: 1, 6: 2}.get(number % 12, 0))
    with fleet.traffic([uneven]):
        fleet.settles({uneven: 100})
