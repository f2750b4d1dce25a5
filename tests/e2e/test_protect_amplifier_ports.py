# SPDX-License-Identifier: MIT
"""`protect` tells reflectors from real peers that send from the same ports."""

import pytest

from harness.packets import SOURCE, udp
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, Capture, reflector, rtp

VPN_PORT = 51820


def converse(capture, label, port, start_s, end_s, per_s=100):
    """A peer at `port` speaks first, and the server answers each datagram."""
    peer = SOURCE[capture.version]
    for number in range(int(per_s * (end_s - start_s))):
        at_s = start_s + number / per_s
        capture.add(at_s, label, udp(peer, VPN_PORT, source_port=port, payload=rtp(number)))
        capture.add(at_s, None, udp(capture.edge, port, source_port=VPN_PORT, to=peer))


def reflection(port):
    return lambda capture: udp(reflector(capture), VPN_PORT, source_port=port)


def is_shed(capture, seconds):
    return capture.passed("flood") <= FLOOR * (seconds + 1) + 0.03 * capture.sent["flood"]


@pytest.mark.parametrize("port, version, flood", [
    (53, 4, FLOODS["udp-any-port"]), (123, 6, reflection(123)), (53, 6, reflection(19)),
    (37810, 4, reflection(37810)),
    (123, 4, lambda c: udp(c.stranger(), VPN_PORT, source_port=c.port()))],
    ids=["any-port", "same-amplifier", "other-amplifier", "high-port", "forged"])
def test_a_conversation_from_an_amplifiers_port_loses_nothing(replay, port, version, flood):
    capture = Capture(version)
    converse(capture, "vpn", port, 0, 3, per_s=4 * FLOOR)
    capture.stream("flood", flood, FLOOD_PER_S, 1, 3)
    assert not capture.run(replay).refused["vpn"] and is_shed(capture, 2)


@pytest.mark.parametrize("port", [53, 123])
def test_wireguard_peers_may_begin_together_among_reflectors_of_their_port(replay, port):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), VPN_PORT)
    capture.stream("flood", reflection(port), FLOOD_PER_S, 0, 3)
    for peer in [capture.stranger() for _ in range(5)]:
        initiation, data = (udp(peer, VPN_PORT, source_port=port, payload=kind + bytes(147))
                            for kind in (b"\1", b"\4"))
        capture.add(1, "first", initiation)
        capture.add(2, "vpn", initiation)
        capture.stream("vpn", lambda _: data, 20, 2.1, 3)
    assert not capture.run(replay).refused["vpn"] and is_shed(capture, 3)


@pytest.mark.parametrize("port, lasted_s, per_s", [(53, 1, 10), (11211, 1, 3), (123, 4000, 0.1)])
def test_one_that_resumes_within_an_hour_loses_nothing_among_reflectors(replay, port, lasted_s,
                                                                        per_s):
    capture, back_s = Capture(), lasted_s + 3000
    converse(capture, "vpn", port, 0, lasted_s, per_s)
    capture.stream("flood", reflection(port), FLOOD_PER_S, back_s - 2, back_s + 1)
    capture.stream(None, lambda c: udp(c.edge, c.port(), source_port=VPN_PORT, to=c.stranger()),
                   10, back_s - 2, back_s + 1)
    converse(capture, "vpn", port, back_s, back_s + 1)
    assert not capture.run(replay).refused["vpn"] and is_shed(capture, 3)


def test_the_server_of_this_sides_tunnel_may_resume_among_reflectors(replay):
    capture = Capture()
    capture.add(0, None, udp(capture.edge, 53, source_port=VPN_PORT, to=SOURCE[4]))
    capture.add(0.1, "vpn", udp(SOURCE[4], VPN_PORT, source_port=53))
    capture.stream("flood", reflection(53), FLOOD_PER_S, 600, 603)
    converse(capture, "vpn", 53, 602, 603)
    assert not capture.run(replay).refused["vpn"] and is_shed(capture, 3)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("ports", [[19, 53, 123, 389, 1900, 11211], [37810], [53]], ids=str)
def test_reflectors_are_shed_although_the_server_answers_them(replay, ports):
    capture, seconds = Capture(), 10
    capture.ask(0, None, capture.stranger(), VPN_PORT)
    for number in range(FLOOD_PER_S * seconds):
        at_s, source, port = number / FLOOD_PER_S, reflector(capture), capture.rng.choice(ports)
        capture.add(at_s, "flood", udp(source, VPN_PORT, source_port=port))
        capture.add(at_s, None, udp(capture.edge, port, source_port=VPN_PORT, to=source))
    assert is_shed(capture.run(replay), seconds)


def test_few_reflectors_are_not_alone_at_a_server_that_seldom_answers(replay):
    capture, seconds, per_s = Capture(), 20, 10 * FLOOR
    capture.ask(0, None, capture.stranger(), VPN_PORT)
    for number in range(per_s * seconds):
        source = reflector(capture, 10)
        capture.add(number / per_s, "flood", udp(source, VPN_PORT, source_port=123))
        if number % (per_s // 5) == 0:
            capture.add(number / per_s, None,
                        udp(capture.edge, 123, source_port=VPN_PORT, to=source))
    assert is_shed(capture.run(replay), seconds)


def test_a_client_may_have_an_amplifiers_port_but_answered_reflectors_are_shed(replay):
    capture, port = Capture(), 37810
    capture.add(0, "vpn", udp(SOURCE[4], 51820, source_port=port))
    capture.stream("vpn", lambda c: udp(SOURCE[4], 51820, source_port=port), 10 * FLOOR, 0.2, 2)
    capture.stream(None, lambda c: udp(c.edge, port, source_port=51820, to=SOURCE[4]), 50, 0, 2)
    for number in range(FLOOD_PER_S * 2):
        at_s, source = 3 + number / FLOOD_PER_S, reflector(capture)
        capture.add(at_s, "flood", udp(source, 51820, source_port=port))
        capture.add(at_s, None, udp(capture.edge, port, source_port=51820, to=source))
    assert not capture.run(replay).refused["vpn"] and capture.passed("flood") <= 5 * FLOOR
