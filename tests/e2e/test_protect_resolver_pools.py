# SPDX-License-Identifier: MIT
"""`protect` knows a public resolver, although it sends each query from another address."""

import time

import pytest

from harness.packets import udp
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, RULES, Capture
from model.floods import dns_query


def query(capture, source):
    return udp(source, 53, source_port=capture.port(),
               payload=dns_query(capture.rng, "example.com"))


def flood(capture, start_s, seconds, source=Capture.stranger):
    capture.stream("flood", lambda c: query(c, source(c)), FLOOD_PER_S, start_s, start_s + seconds)


def member(capture, number):
    return f"192.0.2.{number}" if capture.version == 4 else f"2001:db8:7000:{number}::1"


def with_a_known_pool():
    capture = Capture()
    for number in (1, 2):
        capture.ask(2 * number, None, member(capture, number))
    return capture


def from_the_pool(capture, start_s):
    for number in range(10, 50):
        capture.add(start_s + number / 25, "pool", query(capture, member(capture, number)))


@pytest.mark.parametrize("version, asked_at_s, idle_s, is_known", [
    (4, [0, 10], 3000, True), (4, [0], 3000, False), (6, [0, 10], 4000, False),
    (6, range(0, 5000, 60), 5000, True)], ids=["twice", "once", "long-ago", "each-minute"])
def test_a_pool_that_was_served_within_an_hour_loses_nothing(replay, version, asked_at_s, idle_s,
                                                             is_known):
    capture = Capture(version)
    for at_s in asked_at_s:
        capture.ask(at_s, None, member(capture, 1))
    flood(capture, idle_s, 3)
    from_the_pool(capture, idle_s + 1)
    assert (not capture.run(replay).refused["pool"]) == is_known
    assert capture.passed("flood") <= 4 * FLOOR


def test_a_new_pool_is_known_once_one_of_its_addresses_comes_back(replay):
    capture = Capture()
    capture.ask(0, None, capture.stranger())
    flood(capture, 0, 4)
    for at_s in (0.5, 1, 1.5):
        capture.add(at_s, None, query(capture, "192.0.2.1"))
    from_the_pool(capture, 1.5)
    assert not capture.run(replay).refused["pool"]


def test_a_forger_of_known_pools_gets_half_a_floor_more(replay):
    capture, hosts = Capture(), iter(range(256, 1 << 16))
    for pool in range(40):
        for at_s in (pool, pool + 2):
            capture.ask(at_s, None, f"100.64.{pool}.0")
    flood(capture, 45, 4, lambda _: "100.64.{1}.{0}".format(*divmod(next(hosts), 40)))
    assert capture.run(replay).passed("flood") <= 1.6 * (4 + 1) * FLOOR


def test_a_pool_is_known_only_for_queries(replay):
    capture = with_a_known_pool()
    for name in ("dns", "udp-any-port"):
        capture.stream("flood", FLOODS[name], FLOOD_PER_S, 10, 12)
    for number in range(10, 50):
        source = member(capture, number)
        capture.add(11 + number / 50, "other", udp(source, 53),
                    udp(source, 5353, payload=dns_query(capture.rng, "a")))
    assert capture.run(replay).passed("other") < 10


def test_a_pool_passes_a_flood_over_many_ports(replay):
    capture = with_a_known_pool()
    capture.stream("flood", FLOODS["udp-any-port"], FLOOD_PER_S, 10, 13)
    from_the_pool(capture, 11)
    assert not capture.run(replay).refused["pool"]


def test_what_a_pool_gets_in_is_not_counted_as_refused(headgate, link):
    """A crowd gets its back-off only if half of those that are counted so come back."""
    capture = Capture()
    headgate.start(RULES)
    link.client.run("ping", "-c1", link.edge_address[4])
    link.deliver([query(capture, f"100.64.{pool}.{host}") for host in (254, 255)
                  for pool in (0, 1)])
    link.deliver([query(capture, capture.stranger()) for _ in range(FLOOR - 25)])
    for start in range(1, 150, 15):
        crowd = [query(capture, f"100.64.{host % 2}.{host}") for host in range(start, start + 15)]
        assert link.deliver(crowd) == crowd
        time.sleep(len(crowd) / (1.4 * FLOOR))
    assert "refusing" not in headgate.cli("status").stdout
