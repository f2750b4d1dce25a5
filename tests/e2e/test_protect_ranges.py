# SPDX-License-Identifier: MIT
"""A range of ports in use, as for RTP or passive FTP, shares one budget of `protect`."""

import pytest

from harness.packets import SOURCE, tcp, udp
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, Capture, rtp

CROWD_PER_S = 20 * FLOOR
RANGES = {"even": range(10000, 12000, 2), "sparse": range(10000, 20000, 10),
          "short": range(27015, 27045)}
START_S = 100

both_protocols = pytest.mark.parametrize("make", [tcp, udp])


def in_use(make, ports):
    capture = Capture()
    for number, port in enumerate(ports):
        source = capture.stranger()
        if make is tcp:
            capture.connect(number / 20, None, source, port)
        else:
            for at_s in (0, 0.5):
                capture.ask(number / 20 + at_s, None, source, port)
    return capture


@both_protocols
@pytest.mark.parametrize("name", RANGES)
def test_a_flood_over_a_range_gets_one_floor(replay, make, name):
    capture = in_use(make, RANGES[name])
    capture.connect(0, None, capture.stranger(), 8443)
    capture.stream("flood", lambda c: make(c.stranger(), c.rng.choice(RANGES[name])), FLOOD_PER_S,
                   START_S, START_S + 5)
    capture.stream("call", lambda c: udp(SOURCE[4], RANGES[name][3], payload=rtp(len(c.packets))),
                   50, START_S + 1, START_S + 5)
    capture.stream("others", lambda c: [tcp(c.stranger(), 8443), make(c.stranger(), 5060)], 10,
                   START_S + 1, START_S + 5)
    assert capture.run(replay).passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S)
    assert len(capture.refused["call"]) <= 1 and not capture.refused["others"]


@pytest.mark.parametrize("flood", [FLOODS["syn-any-port"], lambda c: tcp(c.stranger(), 27015)],
                         ids=["any-port", "one-port"])
def test_a_flood_elsewhere_costs_a_range_nothing(replay, flood):
    capture = in_use(tcp, RANGES["short"])
    capture.stream("flood", flood, FLOOD_PER_S, START_S, START_S + 3)
    capture.stream("real", lambda c: tcp(c.stranger(), c.rng.choice(RANGES["short"][1:])), FLOOR,
                   START_S, START_S + 3)
    assert capture.run(replay).refused["flood"] and not capture.refused["real"]


@both_protocols
def test_a_crowd_over_a_range_loses_nothing_after_two_seconds(replay, make):
    capture = in_use(make, RANGES["even"])
    for number in range(CROWD_PER_S * 4):
        at_s, source = START_S + number / CROWD_PER_S, capture.stranger()
        port = capture.rng.choice(RANGES["even"])
        if make is tcp:
            capture.connect(at_s, "crowd", source, port)
            continue
        capture.ask(at_s, "crowd", source, port)
        if at_s < START_S + 1.6:
            capture.ask(at_s + 1, "crowd", source, port)
    assert max(capture.run(replay).refused["crowd"], default=0) < START_S + 2
