# SPDX-License-Identifier: MIT
"""A range of ports in use, as for RTP or passive FTP, shares one budget of `protect`."""

import pytest

from harness.packets import SOURCE, tcp, udp
from harness.process import wait_until
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, RULES, Capture, rtp

CROWD_PER_S = 20 * FLOOR
RANGES = {"even": range(10000, 12000, 2), "sparse": range(10000, 20000, 10),
          "short": range(27015, 27045)}
START_S = 100

both_protocols = pytest.mark.parametrize("make", [tcp, udp])


def visit(capture, make, at_s, label, port):
    source = capture.stranger()
    if make is tcp:
        capture.connect(at_s, label, source, port)
    else:
        for later_s in (0, 0.25):
            capture.ask(at_s + later_s, label, source, port)


def in_use(make, ports):
    capture = Capture()
    for number, port in enumerate(ports):
        visit(capture, make, number / 20, None, port)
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
    earned = 2 * len(RANGES[name])
    assert capture.run(replay).passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S) + earned
    assert sum(at_s >= START_S + 4 for at_s in capture.refused["flood"]) >= 0.94 * FLOOD_PER_S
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
@pytest.mark.parametrize("used, flooded, port", [
    (range(50000, 52000, 10), range(51200, 51800, 10), 51820),
    ([*RANGES["short"], *range(10000, 10400, 2)], range(10000, 10400, 2), 27015),
    (RANGES["short"], RANGES["short"][:8], 27044)], ids=["within", "another-range", "neighbours"])
def test_a_flood_over_a_range_costs_a_port_that_it_misses_nothing(replay, make, used, flooded,
                                                                  port):
    capture = in_use(make, [*used, port])
    capture.stream("flood", lambda c: make(c.stranger(), c.rng.choice(flooded)), FLOOD_PER_S,
                   START_S, START_S + 5)
    for number in range(40):
        visit(capture, make, START_S + 1 + number / 10, "real", port)
    assert not capture.run(replay).refused["real"]
    assert capture.passed("flood") < 0.2 * capture.sent["flood"]


@pytest.mark.parametrize("sent_at_s", [[number / 200 for number in range(80)], [0, 0.05, 10]],
                         ids=["fast", "quiet"])
def test_a_vpn_among_flooded_ports_takes_new_clients_who_never_retry(replay, sent_at_s):
    used, port = range(51200, 51800, 10), 51820
    capture = in_use(udp, [*used, port])
    capture.stream("flood", lambda c: udp(c.stranger(), c.rng.choice(used)), FLOOD_PER_S,
                   START_S, START_S + 5)
    for number in range(40):
        source, source_port = capture.stranger(), capture.port()
        for later_s in sent_at_s:
            at_s = START_S + 1 + number / 10 + later_s
            capture.add(at_s, "real", udp(source, port, source_port=source_port))
            capture.add(at_s, None, udp(capture.edge, source_port, source_port=port, to=source))
    assert capture.run(replay).refused["flood"] and not capture.refused["real"]


def test_a_port_saves_few_of_the_tokens_that_its_clients_earn(replay):
    capture = in_use(tcp, list(RANGES["short"]) * 60)
    capture.stream("flood", lambda c: tcp(c.stranger(), c.rng.choice(RANGES["short"])),
                   FLOOD_PER_S, START_S, START_S + 5)
    assert capture.run(replay).passed("flood") <= 10 * FLOOR + 16 * len(RANGES["short"])


@pytest.mark.timed
def test_status_sums_what_passes_at_a_range(headgate, link):
    headgate.start(RULES)
    for port in RANGES["short"]:
        link.edge.udp_server(port)
    link.play([udp(SOURCE[4], port) for port in RANGES["short"]], FLOOD_PER_S)
    wait_until(lambda: [each["service"] for each in headgate.json("status")["protect"]["services"]]
               == ["udp/ranges"], "one line for the range")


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
