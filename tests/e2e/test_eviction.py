# SPDX-License-Identifier: MIT
"""Floods of forged sources against an offender, and clocks that come round, on a capture's clock.

The bound is the one in docs/dev/accuracy.md.
"""

import collections
import ipaddress
import random

import pytest

from harness.capture import EPOCH_NS, SECOND, at_once, evenly, pcap
from harness.packets import SOURCE, patched, udp

DEFAULT, SMALLEST = 262144, 1024
ALGORITHMS = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"]
OFFENDER, POLITE = udp(SOURCE[4]), udp("198.51.100.1")
FIRST_FORGED = int(ipaddress.ip_address("240.0.0.0"))


def rules(algorithm, rate, sources=SMALLEST, **keys):
    return {"sources": sources,
            "rules": [{"name": "limit", "algorithm": algorithm, "rate": rate, **keys}]}


def flood(rng, per_second, packets, seconds, gap_ns=1000, frame=OFFENDER):
    """Each source comes at a random time, and sends `packets`."""
    first = FIRST_FORGED + rng.randrange(1 << 27)
    trace = []
    for number in range(per_second * seconds):
        forged = patched(frame, 26, (first + number).to_bytes(4, "big"))
        start_ns = rng.randrange(seconds * SECOND)
        trace += [(start_ns + packet * gap_ns, forged) for packet in range(packets)]
    return trace


def passed(replay, file, *traces):
    """How many copies of each frame pass."""
    trace = sorted((packet for trace in traces for packet in trace), key=lambda packet: packet[0])
    verdicts = replay.verdicts(file, pcap(trace))
    return collections.Counter(frame for (_, frame), verdict in zip(trace, verdicts, strict=True)
                               if verdict.startswith("pass"))


def offenders(count, packets, seconds):
    """Several, so that no lucky line decides a test."""
    return {udp(f"192.0.2.{number + 1}"): [
        (packet * seconds * SECOND // packets + number * 1_000_003, udp(f"192.0.2.{number + 1}"))
        for packet in range(packets)] for number in range(count)}


def excess(replay, file, attack, offending):
    """The offenders' packets that pass in the attack and not without it, and those that always do.

    A forged source gets whatever it would get alone."""
    first_forged = [packet for packet in attack if packet[1] == attack[0][1]]
    alone = passed(replay, file, first_forged, *offending.values())
    flooded = passed(replay, file, attack, *offending.values())
    assert min(flooded[frame] for _, frame in attack) >= alone[attack[0][1]] > 0
    assert all(flooded[frame] >= alone[frame] - 1 for frame in offending)
    limit = sum(alone[frame] for frame in offending)
    return sum(flooded[frame] for frame in offending) - limit, limit


@pytest.mark.parametrize("packets", [1, 2, 10])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("sources, per_second, seconds", [
    (SMALLEST, 400, 20),
    pytest.param(SMALLEST, 400, 130, marks=pytest.mark.slow),
    pytest.param(DEFAULT, 2000, 30, marks=pytest.mark.slow)])
@pytest.mark.sampled(every=4)
def test_a_flood_gains_an_offender_under_5_percent(replay, sources, per_second, seconds, algorithm,
                                                   packets):
    rng = random.Random(f"{algorithm} {packets}")
    attack = flood(rng, per_second, packets, seconds)
    extra, limit = excess(replay, rules(algorithm, "100/min", sources), attack,
                          offenders(8, seconds * 7, seconds))
    assert extra <= 0.05 * limit


@pytest.mark.parametrize("algorithm", ["token-bucket", "fixed-window", "sliding-window"])
@pytest.mark.sampled(every=3)
def test_a_quota_holds_when_the_table_turns_over_many_times_in_its_window(replay, algorithm):
    """As 2,000 sources a second do to the default table."""
    attack = flood(random.Random(1), 8, 2, 3500)
    extra, limit = excess(replay, rules(algorithm, "1000/h"), attack, offenders(4, 4000, 3500))
    assert extra <= 0.01 * limit


@pytest.mark.parametrize("algorithm", ["token-bucket", "fixed-window", "sliding-log"])
@pytest.mark.sampled(every=3)
def test_a_flood_under_one_rule_frees_no_offender_of_another(replay, algorithm):
    """The forged sources owe for longer, and a larger share of their limit."""
    file = rules("token-bucket", "200/min", match={"ports": 9})
    file["rules"] += [{"name": "slow", "match": {"ports": 22}, "algorithm": algorithm,
                       "rate": "6/day"}]
    attack = flood(random.Random(2), 400, 3, 30, frame=udp(SOURCE[4], 22))
    extra, limit = excess(replay, file, attack, offenders(8, 600, 30))
    assert extra <= 0.05 * limit


def test_a_log_that_is_evicted_begins_again_from_its_tally(replay):
    """As 10,000 sources a second do to the default table: it turns over between two packets."""
    attack = flood(random.Random(3), 40, 2, 120)
    extra, limit = excess(replay, rules("sliding-log", "5/min"), attack, offenders(20, 20, 120))
    assert extra <= 0.05 * limit


@pytest.mark.parametrize("algorithm", ["token-bucket", "fixed-window"])
def test_offenders_that_share_a_line_with_quiet_heavy_sources_are_limited(replay, algorithm):
    """400 offenders take turns in 512 lines, which are full of debts that last for days."""
    attack = flood(random.Random(4), 4000, 20, 1)
    frames = [udp(f"10.0.{number >> 8}.{number & 255}") for number in range(400)]
    trace = [(2 * SECOND, frame) for _ in range(300) for frame in frames]
    counts = passed(replay, rules(algorithm, "50/day"), attack, trace)
    assert max(counts[frame] for frame in frames) < 300
    assert sum(counts[frame] for frame in frames) < 1.2 * 50 * len(frames)


@pytest.mark.parametrize("packets", [1, 2, 10])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.sampled(every=5)
def test_a_flood_too_large_for_the_table_keeps_to_the_bound(replay, algorithm, packets):
    """The forged sources' packets interleave, and most of them are over the limit too."""
    seconds, per_second = 10, 3000 // packets
    attack = flood(random.Random(packets), per_second, packets, seconds, gap_ns=SECOND // 20)
    file = rules(algorithm, "5/2s")
    polite = evenly(POLITE, 2 * seconds, per_second=2)
    offending = offenders(4, 40 * seconds, seconds)
    alone = passed(replay, file, *offending.values())
    flooded = passed(replay, file, attack, polite, *offending.values())
    assert flooded[POLITE] == len(polite)
    assert len(flooded) == per_second * seconds + 5
    for frame in offending:
        assert flooded[frame] - alone[frame] <= 2 * len(attack) / SMALLEST


def test_a_refusal_does_not_come_round_with_the_kernels_tick(replay):
    lap_ns = 2 ** 32 * 2 ** 22
    trace = at_once([OFFENDER] * 3) + [(lap_ns - SECOND, OFFENDER)]
    assert replay.verdicts(rules("token-bucket", "1/min"), trace)[2:] == [
        "drop limit", "pass admitted"]


@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window"])
@pytest.mark.parametrize("spent", [4, 11], ids=["front", "exact"])
@pytest.mark.parametrize("windows", [2 ** 20, 2 ** 20 + 1, 2 ** 23, 2 ** 23 + 1])
@pytest.mark.sampled(every=5)
def test_a_count_does_not_come_round_with_its_windows_number(replay, algorithm, spent, windows):
    trace = at_once([OFFENDER] * spent) + [(windows * SECOND, OFFENDER)] * 11
    assert replay.verdicts(rules(algorithm, "10/s"), trace)[spent:] == (
        ["pass admitted"] * 10 + ["drop limit"])


def test_a_sliding_window_keeps_its_count_from_one_era_to_the_next(replay):
    era_ns = (2 ** 18 - EPOCH_NS // SECOND % 2 ** 18) * SECOND
    trace = [(era_ns - 1, OFFENDER)] * 10 + [(era_ns, OFFENDER)]
    assert replay.verdicts(rules("sliding-window", "10/s"), trace)[-1] == "drop limit"


def test_a_debt_that_ends_after_the_ranks_wrap_is_not_taken_for_paid(replay):
    """They wrap 11 months after the trace begins."""
    attack = flood(random.Random(5), 10000, 1, 1)
    trace = at_once([OFFENDER] * 490) + [(2 * SECOND, OFFENDER)] * 1000
    assert passed(replay, rules("token-bucket", "1/day", burst=1000), trace,
                  attack)[OFFENDER] == 1000


def test_the_metrics_show_what_the_alert_needs(headgate, link):
    headgate.start({"sources": SMALLEST, "rules": [
        {"name": "log", "match": {"ports": 22}, "algorithm": "sliding-log", "rate": "5/min"},
        {"name": "bucket", "rate": "2/h", "burst": 10},
        {"name": "shared", "rate": "1/day", "per": "all", "action": "observe"}]})
    link.deliver([frame for _, frame in flood(random.Random(6), 3000, 2, 1)])
    metrics = headgate.metrics()
    assert metrics.sum("headgate_longest_refill_seconds") == pytest.approx(5 * 3600)
    assert metrics.sum("headgate_front_evictions_total") >= 3000 - 2 * SMALLEST


def test_check_host_names_a_size_that_leaves_room_for_the_cpus(headgate):
    def warnings(sources):
        path = headgate.write(rules("sliding-log", "5/min", sources))
        report = headgate.json("check", "--host", "-c", path, "-i", "e0")
        return [item["message"] for item in report["host"] if item["check"] == "sources"]

    (warning,) = warnings(SMALLEST)
    assert "sliding logs has 128" in warning
    assert not warnings(int(warning.split()[-1]))
