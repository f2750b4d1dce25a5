# SPDX-License-Identifier: MIT
"""The leaky bucket, the windows and the log. test_properties.py has them on random traces."""

import ipaddress
import os
import time

import pytest

from harness.capture import SECOND, at_once, evenly
from harness.packets import SOURCE, sized, udp

WINDOWED = ["fixed-window", "sliding-window", "sliding-log"]
A, B = "192.0.2.1", "192.0.2.2"
DAY_S = 86400

windowed = pytest.mark.parametrize("algorithm", WINDOWED)


def rules(algorithm, rate, **keys):
    return {"sources": 4096, "rules": [
        {"name": "web", "match": {"proto": "udp"}, "algorithm": algorithm, "rate": rate, **keys}]}


def passing(link, source, count):
    return len(link.deliver([udp(source)] * count))


@pytest.mark.parametrize("algorithm, across_an_edge, steady", [
    ("fixed-window", 200, 1000), ("sliding-log", 100, 1000), ("sliding-window", 102, 1000),
    ("token-bucket", 103, 1099), ("leaky-bucket", 4, 1000)])
def test_the_manuals_table(replay, algorithm, across_an_edge, steady):
    file, frame = rules(algorithm, "100/min"), udp(A)
    edge = evenly(frame, 100, 110, 59 * SECOND) + evenly(frame, 100, 110, 60 * SECOND)
    assert replay.counters(file, edge)["passed"] == across_an_edge
    assert replay.counters(file, evenly(frame, 6000, 10))["passed"] == steady


@pytest.mark.parametrize("algorithm, free_at_ns", [
    ("fixed-window", 60 * SECOND), ("sliding-window", 60 * SECOND + 1),
    ("sliding-log", 80 * SECOND)])
def test_room_returns_on_the_nanosecond(replay, algorithm, free_at_ns):
    trace = [(time_ns, udp(A)) for time_ns in [20 * SECOND] * 128 + [free_at_ns - 1, free_at_ns]]
    assert replay.verdicts(rules(algorithm, "128/min"), trace)[-3:] == [
        "pass admitted", "drop web", "pass admitted"]


def test_a_large_sliding_window_is_weighed_without_overflow(replay):
    """Bytes times nanoseconds need more than 64 bits."""
    frame = sized(A, 50000)
    trace = at_once([frame] * 25) + [((DAY_S + DAY_S // 4) * SECOND, frame)] * 25
    assert replay.counters(rules("sliding-window", "1MB/day"), trace)["passed"] == 20 + 5


@windowed
@pytest.mark.parametrize("limit", [1, 100])
@pytest.mark.sampled(every=3)
def test_forged_sources_displace_no_offender(replay, algorithm, limit):
    """Ten times as many as there are buckets, and none is refused on another's account."""
    forged = [udp(str(ipaddress.ip_address("240.0.0.0") + number)) for number in range(10240)]
    offence = [udp(source) for source in SOURCE.values()] * (limit + 1)
    file = rules(algorithm, f"{limit}/day") | {"sources": 1024}
    assert replay.counters(file, at_once(offence + forged + offence))["passed"] == (
        2 * limit + len(forged))


@pytest.mark.parametrize("algorithm, limit, sources", [
    ("fixed-window", 200_000, 1), ("sliding-window", 200_000, 1), ("sliding-window", 4000, 50),
    ("sliding-log", 128, 1500)])
@pytest.mark.sampled(every=3)
def test_two_cpus_admit_exactly_the_limit(headgate, link, one_day, algorithm, limit, sources):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    # In generic mode the program runs on the sender's CPU.
    headgate.start(rules(algorithm, f"{limit}/day") | {"mode": "generic", "sources": 65536})
    frame = udp("240.0.0.0", to="203.0.113.1")
    for flood in [link.flood(frame, count=150_000, sources=sources, cpu=cpu) for cpu in cpus]:
        flood.wait()
    link.deliver([])
    assert headgate.rule("web").items() >= {
        "admitted": limit * sources, "limited": 300_000 - limit * sources}.items()


def test_live_windows_end_on_unix_time(headgate, link):
    headgate.start(rules("fixed-window", "1/500ms"))
    for _ in range(3):
        # Two packets close on either side of an edge, and two far apart between edges.
        time.sleep(-(time.time() + 0.05) % 0.5)
        admitted, windows = 0, []
        for pause_s in (0, 0.1, 0.3):
            time.sleep(pause_s)
            before = time.time() // 0.5
            admitted += passing(link, A, 1)
            windows += [before, time.time() // 0.5]
        if windows[::2] == windows[1::2]:  # else the machine stalled over an edge
            assert admitted == len(set(windows))
        time.sleep(0.5)


@windowed
def test_what_was_spent_stays_spent(headgate, link, one_day, algorithm):
    headgate.start(rules(algorithm, "10/day", overrides=[{"from": "trusted", "rate": "40/day"}]))
    assert algorithm in headgate.json("status")["rules"][0]["summary"]
    assert (passing(link, A, 1), passing(link, B, 20)) == (1, 10)
    headgate.cli("set", "web", "rate=25/day")
    assert (passing(link, A, 40), passing(link, B, 40)) == (24, 15)
    headgate.cli("set", "web", "rate=30/day", "--from", A)
    headgate.cli("trust", B)
    assert (passing(link, A, 40), passing(link, B, 40)) == (5, 15)

    headgate.daemon.kill()
    headgate.start()
    assert (passing(link, A, 1), passing(link, B, 1)) == (0, 0)
    assert headgate.json("explain", B)["rules"][0]["tokens"] == 0
    assert "no meaning" in headgate.cli("set", "web", "burst=5", status=1).stderr


def test_another_algorithm_or_period_empties_the_rule_and_says_so(headgate, link, one_day):
    headgate.start(rules("token-bucket", "10/day"))
    for algorithm, rate in [(name, f"10/{days}d") for name in WINDOWED for days in (1, 2)]:
        assert passing(link, A, 20) == 10
        headgate.write(rules(algorithm, rate))
        assert "emptied" in headgate.cli("reload").stderr
    assert passing(link, A, 20) == 10


def test_another_period_in_an_override_empties_it_and_says_so(headgate, link, one_day):
    headgate.start(rules("fixed-window", "10/day"))
    assert (passing(link, A, 20), passing(link, B, 20)) == (10, 10)
    for rate, emptied, admitted in (("12/day", False, 2), ("12/2d", True, 12), ("15/2d", False, 3),
                                    ("15/3d", True, 15)):
        message = headgate.cli("set", "web", f"rate={rate}", "--from", A).stderr
        assert ("emptied" in message) == emptied
        assert (passing(link, A, 20), passing(link, B, 20)) == (admitted, 0)
    assert "emptied" in headgate.cli("unset", "web", "--from", A).stderr


@windowed
def test_explain_says_what_the_program_then_admits(headgate, link, one_day, algorithm):
    def explained():
        [rule] = headgate.json("explain", SOURCE[6])["rules"]
        assert (rule["algorithm"], rule["burst"]) == (algorithm, 100)
        return rule

    headgate.start(rules(algorithm, "100/day"))
    start_s, left = time.time(), 100
    for batch in (0, 1, 10, 60, 29):
        left -= passing(link, SOURCE[6], batch)
        assert explained().items() >= {"tokens": left, "exhausted": not left}.items()
    assert left == passing(link, SOURCE[6], 1) == 0

    free_s = start_s + DAY_S if algorithm == "sliding-log" else (start_s // DAY_S + 1) * DAY_S
    error_s = explained()["next_token_seconds"] + time.time() - free_s
    assert abs(error_s) <= time.time() - start_s


def test_explain_weighs_the_previous_window(headgate, link):
    headgate.start(rules("sliding-window", "1000/2s"))
    for source in (f"192.0.2.{number}" for number in range(1, 10)):
        end_s = (time.time() // 2 + 1) * 2
        assert passing(link, source, 1000) == 1000
        if time.time() < end_s:  # Otherwise the packets may lie in two windows.
            break
    time.sleep(max(0, end_s + 0.5 - time.time()))
    before_s = time.time()
    [rule], after_s = headgate.json("explain", source)["rules"], time.time()
    assert min(1000, 500 * (before_s - end_s) - 1) <= rule["tokens"] <= 500 * (after_s - end_s) + 1


@pytest.mark.parametrize("keys, name", [({"algorithm": "sliding-log"}, "logs"),
                                        ({"spare": "returning"}, "returning")])
def test_a_table_exists_only_while_a_rule_needs_it(headgate, keys, name):
    def exists():
        return any(headgate.pin_dir.glob(f"maps-v*/{name}"))

    def memory(file):
        return headgate.json("check", "-c", headgate.write(file))["memory_bytes"]

    without = rules("token-bucket", "10/s")
    headgate.start(without)
    assert not exists()
    assert memory(without) < memory(without | {"rules": [without["rules"][0] | keys]})
    headgate.cli("reload")
    assert exists()
    headgate.write(without)
    headgate.cli("reload")
    assert not exists()


def test_the_use_of_the_logs_is_shown(headgate, link):
    def switch_to(algorithm):
        headgate.write(rules(algorithm, "5/min") | {"sources": 8192})
        headgate.cli("reload")
        return headgate.json("status")["tables"].get("logs")

    headgate.start(rules("sliding-log", "5/min") | {"sources": 8192})
    link.deliver([udp("192.0.2.1")] * 3 + [udp("192.0.2.2")] * 2 + [udp("192.0.2.3")])
    assert switch_to("sliding-log") == {"used": 2, "capacity": 1024}
    assert switch_to("token-bucket") is None
    assert switch_to("sliding-log") == {"used": 0, "capacity": 1024}
    metrics = headgate.metrics()
    assert metrics.sum("headgate_optional_table_inserts_total", table="logs") == 2
    assert metrics.sum("headgate_optional_table_capacity") == 1024
