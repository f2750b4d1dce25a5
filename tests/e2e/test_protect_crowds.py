# SPDX-License-Identifier: MIT
"""`protect` backs off from a crowd, for as long as that needs it, and from no plain flood."""

import itertools
import math

import pytest

from harness.incidents import described
from harness.packets import SOURCE, tcp, udp
from harness.process import wait_until
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, RTT_S, RULES, Capture, with_peers


def resolvers(capture, floors_at, end_s, retries_until_s, retry_after_s=1, ports=(53,)):
    """Each asks once. Those that come early enough to be refused are answered at their retry."""
    at_s = 0
    while at_s < end_s:
        source, port = capture.stranger(), capture.rng.choice(ports)
        if at_s < retries_until_s:
            capture.add(at_s, "crowd", udp(source, port))
            capture.ask(at_s + retry_after_s, "retry", source, port)
        else:
            capture.ask(at_s, "crowd", source, port)
        at_s += 1 / (floors_at(at_s) * FLOOR)
    return capture


def is_admitted_after(capture, start_s):
    return max(capture.refused["crowd"]) < start_s and not capture.refused["retry"]


def test_a_crowd_that_finishes_its_handshakes_spends_nothing(replay):
    capture = Capture()
    for number in range(20 * FLOOR * 4):
        capture.connect(number / (20 * FLOOR), "crowd", capture.stranger())
    assert max(capture.run(replay).refused["crowd"], default=0) < 0.5


def test_it_backs_off_from_a_crowd_that_retries_and_not_for_long(replay):
    capture = Capture()
    for number in range(20 * FLOOR * 6):
        at_s, source = number / (20 * FLOOR), capture.stranger()
        capture.ask(at_s, "crowd", source)
        if at_s < 1.6:
            capture.ask(at_s + 1, "retry", source)
    capture.stream("flood", FLOODS["dns"], FLOOD_PER_S, 10, 15)
    capture.run(replay)
    assert 1 < max(capture.refused["crowd"]) < 1.6 and not capture.refused["retry"]
    assert capture.passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S)


@pytest.mark.parametrize("make, ports, floors", [
    (tcp, [53], 200), (udp, [1066], 200),
    pytest.param(tcp, range(2000, 6000), 3, marks=pytest.mark.slow)], ids=["tcp", "udp", "many"])
def test_a_flood_on_other_services_does_not_hide_a_crowd(replay, make, ports, floors):
    """In the last case, more ports refuse than there are watches."""
    capture, floor, turns = Capture(), 10, itertools.cycle(ports)
    capture.stream("flood", lambda c: make(c.stranger(), next(turns)),
                   len(ports) * floors * floor, 0, 4)
    for number in range(20 * floor * 3):
        at_s, source = 1 + number / (20 * floor), capture.stranger()
        capture.ask(at_s, "crowd", source)
        if at_s < 2.7:
            capture.ask(at_s + 1, "retry", source)
    capture.run(replay, {**RULES, "sources": 131072, "protect": {"floor": f"{floor}/s"}})
    assert max(capture.refused["crowd"]) < 2.7 and not capture.refused["retry"]


def test_a_udp_crowd_that_goes_on_after_its_answers_needs_no_retries(replay):
    capture = Capture()
    for number in range(20 * FLOOR * 3):
        at_s, source, port = number / (20 * FLOOR), capture.stranger(), capture.port()
        for label, later_s in (("crowd", 0), ("later", RTT_S)):
            capture.add(at_s + later_s, label, udp(source, 6969, source_port=port))
            capture.add(at_s + later_s, None, udp(capture.edge, port, source_port=6969, to=source))
    assert max(capture.run(replay).refused["crowd"], default=0) < 0.5


def test_a_crowd_that_grows_is_not_shed_again(replay):
    capture = resolvers(Capture(), lambda at_s: 2 + 1.5 * at_s, 8, 2.5)
    assert is_admitted_after(capture.run(replay), 2.5)


def test_a_crowd_that_jumps_keeps_its_room_until_it_can_have_retried(replay):
    capture = resolvers(Capture(), lambda at_s: 4 if at_s < 12 else 10, 18, 6.2, retry_after_s=5)
    capture.run(replay)
    assert sum(at_s > 17 for at_s in capture.refused["crowd"]) < 0.5 * 10 * FLOOR


@pytest.mark.parametrize("after_s", [0.1, 8])
def test_a_crowd_that_retries_early_or_late_is_admitted(replay, after_s):
    capture = resolvers(Capture(), lambda _: 4, after_s + 4, after_s + 1.5, retry_after_s=after_s)
    assert is_admitted_after(capture.run(replay), after_s + 1.5)


@pytest.mark.slow
def test_a_crowd_keeps_its_room_for_as_long_as_it_stays(replay):
    capture = resolvers(Capture(), lambda _: 3, 630, 2)
    assert is_admitted_after(capture.run(replay), 2)


@pytest.mark.slow
def test_a_crowd_that_shrinks_and_grows_back_is_not_shed_again(replay):
    """It swings between 4 floors and 2, three times."""
    capture = resolvers(Capture(), lambda at_s: 3 + math.cos(at_s * math.tau / 400), 1300, 2)
    assert is_admitted_after(capture.run(replay), 2)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("count", [30, 100, 1000])
def test_a_crowd_on_a_new_range_of_ports_is_shed_only_once(replay, count):
    capture = resolvers(Capture(), lambda _: 20, 10, 1.2, ports=range(7168, 7168 + count))
    assert is_admitted_after(capture.run(replay), 2)


def test_syns_that_were_repeated_for_a_moment_open_no_way_for_a_flood(replay):
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    for number in range(FLOOD_PER_S * 2):
        syn = tcp(capture.stranger())
        for later_s in (0, 0.5):
            capture.add(number / FLOOD_PER_S + later_s, "repeater", syn)
    capture.stream("flood", FLOODS["syn"], FLOOD_PER_S, 2.5, 8)
    capture.run(replay)
    assert max(capture.refused["repeater"]) < 1.5
    assert sum(at_s >= 6 for at_s in capture.refused["flood"]) >= 0.94 * 2 * FLOOD_PER_S


def test_a_large_flood_soon_ends_a_crowds_extra_budget(replay):
    capture = resolvers(Capture(), lambda _: 5, 8, 2)
    capture.stream("flood", FLOODS["dns"], FLOOD_PER_S, 4, 8)
    assert sum(at_s >= 7 for at_s in capture.run(replay).refused["flood"]) >= 0.97 * FLOOD_PER_S


def test_a_flood_that_grows_from_a_small_crowd_is_shed(replay):
    capture = resolvers(Capture(), lambda _: 2, 30, 2.5)
    for second in range(3, 30):
        capture.stream("flood", FLOODS["dns"], min(0.2 * 1.3 ** second, 40) * FLOOR, second,
                       second + 1)
    capture.run(replay)
    assert sum(at_s >= 25 for at_s in capture.refused["flood"]) >= 0.94 * 5 * FLOOD_PER_S


def test_replies_of_several_datagrams_are_no_retries(replay):
    capture = Capture()
    reflectors = [capture.stranger() for _ in range(200)]
    capture.stream("reflection", lambda c: [udp(c.rng.choice(reflectors), c.port(),
                                                source_port=27015)] * 3, FLOOD_PER_S / 3, 0, 5)
    capture.stream("flood", FLOODS["udp-any-port"], FLOOD_PER_S / 4, 0, 5)
    assert capture.run(replay).passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S)


@pytest.mark.slow
def test_a_heavy_newcomer_is_one_retry_when_there_is_no_room_to_remember_it(replay):
    """The clients come late, since the ranks of entries need a clock of over two hours."""
    capture, floor = Capture(), 500
    capture.ask(0, None, capture.stranger())
    for number, frames in enumerate(with_peers(capture, 800_000, [udp(SOURCE[4], 53)])):
        capture.add(8000 + number / 450, None, *frames)
    capture.stream("flood", FLOODS["dns"], 40 * floor, 9780, 9784)
    for number in range(3):
        capture.stream(None, lambda _: udp(f"192.0.2.{number}", 53), 40 * floor, 9781, 9781.3)
    capture.run(replay, {**RULES, "protect": {"floor": f"{floor}/s"}})
    assert capture.passed("flood") <= 4 * floor + 0.03 * capture.sent["flood"]


def test_a_crowd_that_has_left_opens_no_way_for_a_flood(replay):
    """Each crowd ends at another point of an epoch, and is gone before its retries come."""
    capture, ports = Capture(), range(53, 57)
    for port in ports:
        for number in range(1000 + 67 * (port - 53)):
            source = capture.stranger()
            capture.add(number / 1000, "crowd", udp(source, port))
            capture.ask(number / 1000 + 2, "retry", source, port)
    for port in ports:
        capture.stream("flood", lambda c: udp(c.stranger(), port), 25 * FLOOR, 3000, 3002)
    capture.stream("spread", FLOODS["udp-any-port"], FLOOD_PER_S, 3000, 3002)
    assert capture.run(replay).passed("flood") <= len(ports) * 3.1 * FLOOR
    assert capture.passed("spread") <= 2 * (FLOOR + 0.03 * FLOOD_PER_S) + 2 * FLOOR


def test_a_surge_of_regular_clients_opens_no_way_for_a_flood(replay):
    capture = Capture()
    regulars = [capture.stranger() for _ in range(4000)]
    for number, source in enumerate(regulars):
        capture.ask(number / 30, "regular", source)
        for at_s in (200, 201):
            capture.ask(at_s + number / FLOOD_PER_S, "regular", source)
    capture.stream("flood", FLOODS["dns"], FLOOD_PER_S, 200, 205)
    assert capture.run(replay).passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S)
    assert not capture.refused["regular"]


def test_status_says_why_it_backs_off(headgate, link):
    headgate.start(RULES)
    link.edge.udp_server(53)
    per_s, capture = 10 * FLOOR, Capture()
    queries = [udp(capture.stranger(), 53) for _ in range(30 * per_s)]
    link.play([frame for pair in zip(queries[per_s // 2:], queries) for frame in pair],
              2 * per_s, seconds=300)
    wait_until(lambda: "udp/53: backed off, since" in headgate.cli("status").stdout, "the reason")
    assert "suggest --live" in headgate.cli("status").stdout
    wait_until(lambda: 'service="udp/53",state="backed-off"} 1' in headgate.metrics().text,
               "the series that the alert reads")


@pytest.mark.timed
def test_an_incident_takes_back_that_a_crowd_was_forged(headgate, link):
    headgate.start(RULES)
    link.edge.udp_server(53)
    per_s, capture = 20 * FLOOR, Capture()
    queries = [udp(capture.stranger(), 53) for _ in range(30 * per_s)]
    first = link.play(queries[:4 * per_s], per_s, seconds=4)
    incident = described(headgate)
    assert incident["vectors"][0]["forged"] and incident["vectors"][0]["service"] == "udp/53"
    first.stop()
    link.play([frame for pair in zip(queries[4 * per_s:], queries) for frame in pair],
              2 * per_s, seconds=20)
    wait_until(lambda: "real or forged" in headgate.cli("incident", incident["id"]).stdout,
               "the doubt")
    assert not headgate.json("incident", incident["id"])["vectors"][0]["forged"]


def test_a_forger_who_starts_again_from_the_same_seed_is_no_crowd(replay):
    capture = Capture()
    frames = [FLOODS["dns"](capture) for _ in range(6 * FLOOD_PER_S)]
    for number, frame in enumerate(frames[:FLOOD_PER_S] + frames):
        capture.add(number / FLOOD_PER_S, "flood", frame)
    assert sum(at_s >= 6 for at_s in capture.run(replay).refused["flood"]) >= 0.94 * FLOOD_PER_S
