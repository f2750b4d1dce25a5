# SPDX-License-Identifier: MIT
"""How many packets pass, on a capture's clock, where the right answer is exact."""

import collections
import ipaddress

import pytest

from harness.capture import SECOND, at_once, evenly, pcap
from harness.daemon import by_name
from harness.packets import (ACK, DOT1AD, DOT1Q, SOURCE, icmp, patched, quic, sized,
                             tagged, tcp, udp)

V4, V6 = SOURCE[4], SOURCE[6]
FRAME = udp(V4)
DAY = 86400 * SECOND


def one_rule(**keys):
    return {"rules": [{"name": "limit", **keys}]}


def passed(replay, rules, trace):
    counters = replay.counters(rules, trace)
    assert counters["packets"] == counters["passed"] + counters["refused"] == len(trace)
    return counters["passed"]


def test_the_turn_of_a_minute_gives_no_second_burst(replay):
    trace = [(start * SECOND + number * 900_000_000 // 99, FRAME)
             for start in (59, 60) for number in range(100)]
    counters = replay.counters(one_rule(rate="100/min"), trace)
    assert counters.items() >= {"packets": 200, "passed": 103, "refused": 97}.items()
    assert by_name(counters)["limit"].items() >= {"admitted": 103, "limited": 97}.items()


def test_ten_minutes_over_the_limit(replay):
    assert passed(replay, one_rule(rate="100/min"), evenly(FRAME, 6000, per_second=10)) == 1099


@pytest.mark.parametrize("rate, burst, count", [
    (1, 100, 2000), (7, 100, 2000), (3000, 100, 30000), (600_000, 100, 100_000),
    (20_000_000, 100, 100_000)])
@pytest.mark.sampled(every=3)
def test_twice_the_rate_gets_the_rate(replay, rate, burst, count):
    trace = evenly(FRAME, count, per_second=2 * rate)
    expected = burst + rate * trace[-1][0] / SECOND
    assert passed(replay, one_rule(rate=f"{rate}/s", burst=burst), trace) == pytest.approx(
        expected, abs=1)


@pytest.mark.parametrize("rate", [1, 10, 1000, 100_000])
def test_exactly_the_rate_loses_nothing_at_burst_one(replay, rate):
    trace = evenly(FRAME, 1000, per_second=rate)
    assert passed(replay, one_rule(rate=f"{rate}/s", burst=1), trace) == 1000


def test_one_a_day(replay):
    days = [0, 0.999, 1.001, 500.5, 3000]
    trace = [(int(day * DAY), FRAME) for day in days for _ in range(1100)]
    verdicts = replay.verdicts(one_rule(rate="1/day", burst=1000), trace)
    assert [verdicts[start:start + 1100].count("pass admitted")
            for start in range(0, len(trace), 1100)] == [1000, 0, 1, 499, 1000]


@pytest.mark.parametrize("rate, bytes_per_second", [
    ("10mbit/s", 1_250_000), ("2MB/s", 2_000_000), ("512KiB/s", 524_288),
    ("100gbit/s", 12_500_000_000)])
def test_bytes_count_as_ip_length(replay, rate, bytes_per_second):
    frame = tagged(sized(V4, 1000), DOT1Q) + bytes(20)
    trace = evenly(frame, 5000, per_second=bytes_per_second // 500)
    expected = (65536 + bytes_per_second * trace[-1][0] / SECOND) / 1000
    assert passed(replay, one_rule(rate=rate, burst="64KiB"), trace) == pytest.approx(
        expected, abs=1)


@pytest.mark.parametrize("rate, burst", [("100/min", 100), ("5/10s", 5), ("1.5/h", 1), ("0.5/s", 1),
                                         ("2k/s", 2000), ("100pps", 100), ("7 / Second", 7)])
def test_the_default_burst_is_the_count_in_the_rate(replay, rate, burst):
    assert passed(replay, one_rule(rate=rate), at_once([FRAME] * 2100)) == burst


def test_vlan_tags_do_not_make_a_new_source(replay):
    frames = [FRAME, tagged(FRAME, DOT1Q), tagged(FRAME, DOT1AD, DOT1Q)] * 334
    assert passed(replay, one_rule(rate="100/s"), at_once(frames[:1000])) == 100


def test_a_64_is_one_source_and_a_wider_rule_catches_a_48(replay):
    rules = {"rules": [{"name": "host", "rate": "100/s"},
                       {"name": "site", "rate": "500/s", "per": {"ipv6": 48}}]}
    one_64 = [udp(f"2001:db8:1::{host:x}:1") for host in range(10000)]
    one_48 = [udp(f"2001:db8:2:{network:x}::1") for network in range(65536)]
    verdicts = replay.verdicts(rules, at_once(one_64 + one_48))
    assert collections.Counter(verdicts[:10000]) == {"pass admitted": 100, "drop host": 9900}
    assert collections.Counter(verdicts[10000:]) == {"pass admitted": 500, "drop site": 65036}


@pytest.mark.parametrize("per, together, apart", [
    ({}, ["192.0.2.1"] * 2, ["192.0.2.0", "::c000:201", "c000:201::", "64:ff9b::c000:201"]),
    ({}, ["64:ff9b::c000:201"] * 2, ["64:ff9b::c000:200"]),
    ({"ipv4": 24}, ["64:ff9b::c000:201", "64:ff9b::c000:2ff"], ["64:ff9b::c000:301"]),
    ({"ipv4": 23}, ["192.0.2.0", "192.0.3.255"], ["192.0.1.255", "192.0.4.0"]),
    ({"ipv4": 0}, ["192.0.2.0", "10.0.0.1"], [V6]),
    ({"ipv6": 127}, ["2001:db8::2", "2001:db8::3"], ["2001:db8::1", "2001:db9::2"]),
    ("all", [V4, V6], []),
])
def test_what_counts_as_one_source(replay, per, together, apart):
    rules = one_rule(rate="1/day", **({"per": per} if per else {}))
    assert replay.verdicts(rules, at_once(map(udp, together + apart))) == (
        ["pass admitted", "drop limit"] + ["pass admitted"] * len(apart))


def test_earlier_rules_stay_charged_and_observe_lets_the_packet_go_on(replay):
    rules = """
        rules:
          - {name: wide, rate: 1/day, burst: 4}
          - {name: watch, rate: 1/day, burst: 1, action: observe}
          - {name: narrow, rate: 1/day, burst: 2}
    """
    trace = at_once([FRAME] * 5)
    assert replay.verdicts(rules, trace) == [
        "pass admitted", "pass watch", "drop narrow", "drop narrow", "drop wide"]
    assert [(rule["admitted"], rule["limited"])
            for rule in replay.counters(rules, trace)["rules"]] == [(4, 1), (1, 3), (2, 2)]


def test_all_of_64_rules_are_applied(replay):
    rules = {"rules": [{"name": f"r{n}", "rate": "1/day", "burst": 65 - n} for n in range(64)]}
    assert replay.verdicts(rules, at_once([FRAME] * 5)) == (
        ["pass admitted"] * 2 + ["drop r63", "drop r62", "drop r61"])


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("burst", [1, 2, 100])
@pytest.mark.sampled(every=5)
def test_forged_sources_neither_free_an_offender_nor_hurt_the_innocent(replay, version, burst):
    """Between two of the offender's packets come twenty times more sources than the table holds."""
    offender = udp(SOURCE[version])
    first_forged = int(ipaddress.ip_address("240.0.0.0"))
    frames = [offender] * (burst + 1)
    for number in range(60000):
        frames.append(patched(offender, 26, (first_forged + number).to_bytes(4, "big")))
        if number % 20000 == 19999:
            frames.append(offender)
    rules = {"sources": 1024, **one_rule(rate="1/day", burst=burst)}

    verdicts = replay.verdicts(rules, pcap(at_once(frames)))

    outcomes = collections.Counter((frame is offender, verdict.split()[0])
                                   for frame, verdict in zip(frames, verdicts, strict=True))
    assert outcomes == {(True, "pass"): burst, (True, "drop"): 4, (False, "pass"): 60000}


@pytest.mark.parametrize("rate, burst", [("100/s", 100), ("100k/s", 1), ("1/day", 1000)])
def test_a_source_does_not_inherit_the_debt_of_the_one_it_displaces(replay, rate, burst):
    frames = (patched(FRAME, 26, (0xf0000000 + number).to_bytes(4, "big"))
              for number in range(200_000))
    assert passed(replay, one_rule(rate=rate, burst=burst), at_once(frames)) == 200_000


def test_more_offenders_than_the_table_holds_never_cost_a_source_its_burst(replay):
    frames = [udp(f"240.0.{number >> 8}.{number & 255}") for number in range(5000)]
    trace = at_once(frame for frame in frames for _ in range(4))
    verdicts = replay.verdicts({"sources": 1024, **one_rule(rate="1/day", burst=3)}, trace)
    assert verdicts == (["pass admitted"] * 3 + ["drop limit"]) * 5000


@pytest.mark.parametrize("source", [V4, V6])
def test_the_built_in_rules_limit_only_what_opens_something(replay, source):
    opening = [tcp(source), quic(source), icmp(source)]
    ongoing = [tcp(source, flags=ACK), quic(source, first_byte=0x40)]
    trace = at_once(frame for frame in opening + ongoing for _ in range(5000))
    verdicts = replay.verdicts(None, pcap(trace, snap_length=128))
    counts = [sum(verdict.startswith("pass") for verdict in verdicts[start:start + 5000])
              for start in range(0, len(trace), 5000)]
    assert all(10 <= count < 5000 for count in counts[:3]), counts
    assert counts[3:] == [5000, 5000]


def test_an_idle_source_is_not_refused_when_the_token_clock_laps_it(replay):
    """The clock comes round after 2^32 packets' worth of refill."""
    lap_ns = 2 ** 32 * SECOND // 20_000_000
    trace = [(0, FRAME), (lap_ns - SECOND // 2, FRAME)]
    assert passed(replay, one_rule(rate="20M/s", burst=1000), trace) == 2
