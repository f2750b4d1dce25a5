# SPDX-License-Identifier: MIT
"""`protect` knows a public resolver, although it sends each query from another address."""

import pytest

from harness.packets import udp
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, Capture
from model.floods import dns_query


def query(capture, source):
    return udp(source, 53, source_port=capture.port(),
               payload=dns_query(capture.rng, "example.com"))


def flood(capture, start_s, seconds, source=Capture.stranger):
    capture.stream("flood", lambda c: query(c, source(c)), FLOOD_PER_S, start_s, start_s + seconds)


def from_the_pool(capture, start_s):
    for host in range(10, 50):
        capture.add(start_s + host / 25, "pool", query(capture, f"192.0.2.{host}"))


@pytest.mark.parametrize("idle_s, is_known", [(3000, True), (4000, False)])
def test_a_pool_that_was_served_within_an_hour_loses_nothing(replay, idle_s, is_known):
    capture = Capture()
    capture.ask(0, None, "192.0.2.1")
    flood(capture, idle_s, 3)
    from_the_pool(capture, idle_s + 1)
    assert (not capture.run(replay).refused["pool"]) == is_known
    assert capture.passed("flood") <= 4 * FLOOR


def test_a_new_pool_is_known_once_one_of_its_addresses_comes_back(replay):
    capture = Capture()
    capture.ask(0, None, capture.stranger())
    flood(capture, 0, 4)
    for at_s in (1, 1.5):
        capture.add(at_s, None, query(capture, "192.0.2.1"))
    from_the_pool(capture, 1.5)
    assert not capture.run(replay).refused["pool"]


def test_a_forger_of_known_pools_gets_one_more_floor(replay):
    capture, hosts = Capture(), iter(range(256, 1 << 16))
    for pool in range(40):
        capture.ask(pool, None, f"100.64.{pool}.0")
    flood(capture, 40, 4, lambda _: "100.64.{1}.{0}".format(*divmod(next(hosts), 40)))
    assert capture.run(replay).passed("flood") <= 2 * (4 + 1) * FLOOR


def test_a_pool_is_known_only_for_queries(replay):
    capture = Capture()
    capture.ask(0, None, "192.0.2.1")
    for name in ("dns", "udp-any-port"):
        capture.stream("flood", FLOODS[name], FLOOD_PER_S, 0, 2)
    for host in range(10, 50):
        capture.add(1 + host / 50, "other", udp(f"192.0.2.{host}", 53),
                    udp(f"192.0.2.{host}", 5353, payload=dns_query(capture.rng, "a")))
    assert capture.run(replay).passed("other") < 10
