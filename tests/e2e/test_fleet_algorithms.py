# SPDX-License-Identifier: MIT
"""The windows and the leaky bucket with `scope: fleet`, on real hosts and a real Redis."""

import time

import pytest

from harness.fleet import REDIS_ADDRESS, WEB, Fleet, Stream, spread
from harness.process import wait_until
from harness.redis import Redis

HOSTS, LIMIT = 3, 100


def rules(rate, *algorithms):
    return [{"name": algorithm, "match": {"ports": port}, "algorithm": algorithm, "rate": rate,
             "scope": "fleet"} for port, algorithm in enumerate(algorithms, 1)]


def test_a_source_gets_one_limit_from_all_hosts(lab):
    fleet = Fleet(lab, HOSTS)
    redis = Redis(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": redis.url},
                rules(f"{LIMIT}/s", "fixed-window", "sliding-window", "leaky-bucket"))
    # Alone, each host would admit the whole limit of these.
    floods = [spread("192.0.2.1", 4 * LIMIT * HOSTS, HOSTS, port=port) for port in (1, 2, 3)]
    polite = [spread("192.0.2.2", LIMIT / 2, HOSTS, port=port) for port in (1, 2)]

    def is_steady(second):
        """The first overshoot and its evenly paced repayment can average the limit, too."""
        counts = [len(fleet.arrivals(flood, second, second + 1)) for flood in floods]
        # A fixed window is spent as soon as it opens, on Unix time.
        early = len(fleet.arrivals(floods[0], second, second + 0.5))
        return counts == pytest.approx([LIMIT] * 3, rel=0.15) and early > 0.9 * counts[0]

    with fleet.traffic(floods + polite) as traffic:
        wait_until(lambda: all(is_steady(int(time.time()) - ago) for ago in (1, 2)),
                   "two steady windows in a row")
        keys = redis.keys("*-1000ms:192.0.2.1")
        assert len(keys) == 2 and all(int(redis.cli("pttl", key)) > 0 for key in keys)

    for stream in polite:
        wait_until(lambda: len(fleet.arrivals(stream)) == traffic.sent[stream], "every packet")
    wait_until(lambda: not redis.keys("*192.0.2.*"), "the counters to expire")


def test_a_host_explains_a_window_that_another_has_spent(lab, one_day):
    fleet = Fleet(lab, 2)
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url},
                rules(f"{LIMIT}/day", "fixed-window"))
    stream = spread("192.0.2.1", 200, 1)
    with fleet.traffic([stream]):
        wait_until(lambda: fleet.hosts[1].json("explain", stream.source)["rules"][0]["tokens"] == 0)
    before_s = time.time()
    [rule] = fleet.hosts[1].json("explain", stream.source)["rules"]
    assert rule["exhausted"] and len(fleet.arrivals(stream)) == LIMIT
    assert -time.time() % 86400 - 0.01 <= rule["next_token_seconds"] <= -before_s % 86400 + 0.01


def test_the_log_is_for_one_host(headgate):
    file = {"fleet": {"redis": f"redis://{REDIS_ADDRESS}"}, "rules": rules("5/s", "sliding-log")}
    refusal = headgate.cli("check", "-c", headgate.write(file), status=1)
    assert "use sliding-window" in refusal.stderr


def test_a_source_keeps_half_its_rate_while_it_repays_a_burst_on_four_hosts(lab):
    fleet = Fleet(lab, 4)
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url}, [{**WEB, "burst": 1000}])
    stream = Stream("192.0.2.1", 200, lambda number: number % 4, at_once=4000)
    with fleet.traffic([stream]):
        fleet.settles({stream: 55})
