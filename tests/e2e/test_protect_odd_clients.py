# SPDX-License-Identifier: MIT
"""`protect` spares the real clients that look most like a flood."""

import pytest

from harness.packets import ACK, SOURCE, SYN, icmp, ip, quic, tcp, udp
from harness.protected import (FLOOD_PER_S, FLOODS, FLOOR, GENEVE, RTT_S, RULES, TIMESTAMPS, VXLAN,
                               Capture, reflector, rtp)
from model.floods import dns_query

both_versions = pytest.mark.parametrize("version", [4, 6])

GRE = 47


def flooded(name, seconds, version=4):
    capture = Capture(version)
    capture.connect(0, None, capture.stranger())
    capture.stream("flood", FLOODS[name], FLOOD_PER_S, 0, seconds)
    return capture


def is_shed(capture, seconds):
    return capture.passed("flood") <= FLOOR * (seconds + 1) + 0.03 * capture.sent["flood"]


@pytest.mark.parametrize("flood, version", [
    ("udp-any-port", 4), ("udp-any-port", 6), ("unlisted-reflection", 4),
    ("one-source-any-port", 6)])
def test_new_slow_one_way_senders_lose_only_their_first_datagram(replay, flood, version):
    capture = flooded(flood, 4, version)
    for number, per_s in enumerate((2, 5, 10, 15)):
        source = capture.stranger()
        for port in (514 + number, 8125 + number):
            capture.add(1, "first", udp(source, port))
            capture.stream("later", lambda c: udp(source, port), per_s, 1 + 1 / per_s, 4)
    assert not capture.run(replay).refused["later"] and is_shed(capture, 4)


def one_way(capture, start_s, per_s, count, payload, acknowledged, source=None):
    """The incoming half of a guest's connection, after its SYN-ACK."""
    source, port = source or capture.stranger(), capture.port()
    for number in range(count):
        capture.add(start_s + number / per_s, "real", tcp(
            source, port, ACK, source_port=443, payload=payload,
            sequence=(number * len(payload) - 999) % 2**32, acknowledged=number * acknowledged))
    return tcp(source, port, SYN | ACK, source_port=443, sequence=2**32 - 1000)


@pytest.mark.parametrize("flood, version", [("ack", 4), ("ack-any-port", 6)])
def test_one_way_connections_that_begin_in_a_flood_lose_nothing(replay, flood, version):
    capture = flooded(flood, 3, version)
    for number, (per_s, payload, acknowledged) in enumerate([
            (1000, bytes(600), 0), (1000, b"", 2896), (5, bytes(36), 36), (5, b"", 36)]):
        at_s = 1 + number / 10
        capture.add(at_s - RTT_S, "real",
                    one_way(capture, at_s, per_s, per_s * 3 // 2, payload, acknowledged))
    assert not capture.run(replay).refused["real"] and is_shed(capture, 3)


def test_a_one_way_connection_that_looks_like_the_flood_loses_only_its_first_segment(replay):
    capture = flooded("any-stray", 3)
    one_way(capture, 2, 1000, 500, b"", 2896)
    one_way(capture, 2, 1000, 500, bytes(600), 0)
    assert set(capture.run(replay).refused["real"]) <= {2}


def test_a_one_way_connection_needs_one_retry_in_a_flood_of_syn_acks(replay):
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    one_way(capture, 0, 100, 10, bytes(100), 0)
    capture.stream("flood", lambda c: tcp(c.stranger(), c.port(), SYN | ACK), FLOOD_PER_S, 0, 5)
    for number in range(10):
        syn_ack = one_way(capture, 4.1 + number / 20, 100, 10, b"", 1448)
        capture.add(1 + number / 20, "first", syn_ack)
        capture.add(4 + number / 20, "real", syn_ack)
    assert not capture.run(replay).refused["real"] and is_shed(capture, 5)


def test_a_crowd_of_one_way_connections_spends_nothing(replay):
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    for number in range(10 * FLOOR * 3):
        at_s = number / (10 * FLOOR)
        capture.add(at_s, "real", one_way(capture, at_s + RTT_S, 100, 2, bytes(100), 0))
    assert not capture.run(replay).refused


@pytest.mark.parametrize("flood", [
    FLOODS["ack"], FLOODS["ack-any-port"],
    lambda c: tcp(c.stranger(), 22, ACK, payload=b"data"),
    lambda c: tcp(c.stranger(), 443, ACK, payload=b"data", tcp_options=TIMESTAMPS)],
    ids=["bare", "any-port", "same-port", "same-shape"])
def test_guests_sessions_that_are_older_than_the_tables_lose_nothing(replay, flood):
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    capture.stream("flood", flood, FLOOD_PER_S, 0, 3)
    capture.stream("ssh", lambda c: tcp(c.stranger(), 22, ACK, payload=bytes(36),
                                        tcp_options=TIMESTAMPS), 2, 1, 3)
    assert not capture.run(replay).refused["ssh"] and is_shed(capture, 3)


def test_a_nat_may_give_an_ike_client_an_amplifiers_port(replay):
    capture, message = flooded("udp-any-port", 4), bytes(24) + (80).to_bytes(4, "big") + bytes(52)
    capture.add(0, None, udp(SOURCE[4], 500, source_port=137, payload=message),
                udp(capture.edge, 137, source_port=500, to=SOURCE[4]))
    capture.stream("real", lambda c: udp(SOURCE[4], 500, source_port=137, payload=message),
                   20, 1, 4)
    capture.stream("flood", lambda c: udp(reflector(c, 1), 500, source_port=137), FLOOD_PER_S, 0, 4)
    assert not capture.run(replay).refused["real"] and is_shed(capture, 4)


def test_a_one_way_sender_may_have_an_amplifiers_port(replay):
    capture = Capture()
    capture.stream("video", lambda c: udp(SOURCE[4], 5004, source_port=37810), 20 * FLOOR, 0, 2)
    capture.stream("flood", lambda c: udp(reflector(c), 5004, source_port=11211),
                   FLOOD_PER_S, 1, 4)
    assert not capture.run(replay).refused["video"] and is_shed(capture, 3)


@pytest.mark.parametrize("port, source_port, payload", [
    (5000, 5004, b""), (162, 161, b""), (1162, 161, b""),
    (5683, 5683, b""), (5000, 10001, b""), (5000, 3478, b""),
    pytest.param(6081, 123, GENEVE, id="geneve"), pytest.param(4789, 37810, VXLAN, id="vxlan")])
def test_one_way_senders_may_share_a_source_port(replay, port, source_port, payload):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), port)
    capture.stream("real", lambda c: udp(reflector(c, 40), port, source_port=source_port,
                                         payload=payload), 20 * FLOOR, 600, 603)
    assert not capture.run(replay).refused


def test_a_vpns_peers_that_share_a_source_port_need_one_retry(replay):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), 443)
    capture.stream("flood", FLOODS["quic"], FLOOD_PER_S, 0, 7)
    for number in range(200):
        peer, at_s = capture.stranger(), number / 200
        capture.add(at_s + 0.5, "first", udp(peer, 443, source_port=51820))
        capture.add(at_s + 5.5, "retry", udp(peer, 443, source_port=51820))
    assert not capture.run(replay).refused["retry"] and is_shed(capture, 7)


def test_streams_to_port_443_may_share_a_source_port(replay):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), 443)
    capture.stream("real", lambda c: udp(reflector(c, 100), 443, source_port=5004,
                                         payload=rtp(len(c.packets))), 2000, 1, 3)
    assert not capture.run(replay, RULES | {"protect": {"floor": "1000/s"}}).refused


def test_a_lone_one_way_sender_may_have_an_amplifiers_port_where_others_get_answers(replay):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), 5000)
    capture.stream("real", lambda c: udp(SOURCE[4], 5000, source_port=37810), 20 * FLOOR, 1, 3)
    assert not capture.run(replay).refused


@pytest.mark.parametrize("source_port", [27015, 11211])
def test_real_clients_may_have_the_port_of_a_reflection(replay, source_port):
    capture, resolver, browser = Capture(), SOURCE[4], "192.0.2.200"
    for port, source in ((53, resolver), (443, browser)):
        capture.ask(0, None, source, port)
        capture.stream("flood", lambda c: udp(reflector(c), port, source_port=source_port),
                       FLOOD_PER_S, 1, 3)
    query = dns_query(capture.rng, "example.com")
    capture.stream("real", lambda c: [udp(resolver, 53, source_port=source_port, payload=query),
                                      quic(browser, source_port=source_port)], 50, 2, 3)
    assert not capture.run(replay).refused["real"] and is_shed(capture, 6)


def test_a_quic_client_may_move_to_the_port_of_a_reflection(replay):
    capture = Capture()
    capture.connect(0, None, SOURCE[4])
    capture.ask(0, None, SOURCE[4], 443)
    capture.stream("flood", lambda c: udp(reflector(c), 443, source_port=27015), FLOOD_PER_S, 1, 3)
    capture.stream("real", lambda c: udp(SOURCE[4], 443, source_port=27015), 100, 2, 3)
    assert not capture.run(replay).refused["real"] and is_shed(capture, 3)


def test_peers_of_a_vpn_on_port_443_may_share_a_source_port(replay):
    capture = Capture()
    for number in range(100):
        peer = f"203.0.113.{number}"
        capture.add(number / 50, "real", udp(peer, 443, source_port=51820))
        capture.add(number / 50, None, udp(capture.edge, 51820, source_port=443, to=peer,
                                           payload=b"\x02" + bytes(91)))
    capture.stream("real", lambda c: udp(reflector(c), 443, source_port=51820), 20 * FLOOR, 2, 4)
    assert not capture.run(replay).refused


@both_versions
def test_a_public_time_server_loses_nothing_and_is_still_protected(replay, version):
    request, answer = (bytes([first]) + bytes(47) for first in (0x23, 0x24))
    capture = Capture(version)
    for number in range(20 * FLOOR * 2):
        at_s, source = number / (20 * FLOOR), capture.stranger()
        port = 123 if number % 2 else capture.port()
        capture.add(at_s, "real", udp(source, 123, source_port=port, payload=request))
        capture.add(at_s, None, udp(capture.edge, port, source_port=123, to=source, payload=answer))
    capture.stream("flood", lambda c: udp(c.stranger(), 123, payload=c.rng.choice(
        [answer, request * 2, c.rng.randbytes(48)])), FLOOD_PER_S, 0, 2)
    assert not capture.run(replay).refused["real"] and is_shed(capture, 2)


@pytest.mark.parametrize("first_byte, size", [(0x23, 68), (0x19, 48)], ids=["keyed", "peer"])
def test_a_time_client_at_port_123_is_no_reflector(replay, first_byte, size):
    capture, request = Capture(), bytes([first_byte]) + bytes(size - 1)
    for number in range(20):
        source = capture.stranger()
        for at_s in (number / 10, 257 + number / 10):
            capture.add(at_s, "real", udp(source, 123, source_port=123, payload=request))
            capture.add(at_s, None, udp(capture.edge, 123, source_port=123, to=source))
    capture.stream("flood", lambda c: udp(reflector(c), 123, source_port=123,
                                          payload=b"\x24" + bytes(47)), FLOOD_PER_S, 256, 259)
    assert not capture.run(replay).refused["real"] and is_shed(capture, 3)


@pytest.mark.parametrize("rest", [bytes(20), bytes(72), bytes.fromhex("01040024") + bytes(176)],
                         ids=["md5", "windows", "nts"])
def test_authenticated_time_requests_are_as_cheap(replay, rest):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), 123)
    capture.stream("real", lambda c: udp(c.stranger(), 123, payload=b"\x23" + bytes(47) + rest),
                   20 * FLOOR, 0, 1)
    assert not capture.run(replay).refused


def test_a_flood_of_time_requests_has_a_ceiling(replay):
    capture = Capture()
    capture.ask(0, None, capture.stranger(), 123)
    capture.stream("flood", lambda c: udp(c.stranger(), 123, payload=b"\x23" + bytes(47)),
                   200 * FLOOR, 0, 1)
    assert capture.run(replay).passed("flood") <= 2 * 33 * FLOOR


def test_time_requests_are_shed_where_nothing_answers_them(replay):
    capture = Capture()
    capture.stream("flood", lambda c: udp(c.stranger(), 123, payload=b"\x23" + bytes(47)),
                   FLOOD_PER_S, 0, 2)
    assert is_shed(capture.run(replay), 2)


@both_versions
def test_errors_for_this_side_pass_a_flood_of_pings(replay, version):
    capture, time_exceeded = flooded("icmp", 2, version), {4: 11, 6: 3}[version]
    capture.stream("error", lambda c: icmp(c.stranger(), time_exceeded), 10, 1, 2)
    assert not capture.run(replay).refused["error"] and is_shed(capture, 2)


def test_a_client_may_open_a_new_port_for_each_file_during_a_flood(replay):
    """Passive FTP does so."""
    capture = flooded("syn-any-port", 4)
    capture.connect(0, None, SOURCE[4], 21)
    for number in range(40):
        capture.connect(1 + number / 15, "data", SOURCE[4], 50000 + number)
    assert not capture.run(replay).refused["data"] and is_shed(capture, 4)


def test_a_quiet_tcp_service_needs_one_retry_whatever_reflectors_send(replay):
    capture = flooded("syn-any-port", 6)
    reflectors = [capture.stranger() for _ in range(3000)]
    capture.stream("reflection", lambda c: udp(c.rng.choice(reflectors), 514, source_port=53),
                   FLOOD_PER_S, 0, 6)
    for number in range(10):
        capture.connect(1 + number / 3, "retry", capture.stranger(), 2200 + number, retry_after_s=1)
    assert not capture.run(replay).refused["retry"] and capture.refused["first try"]


@pytest.mark.parametrize("flood", [FLOODS["udp-any-port"], lambda c: udp(c.stranger(), 514)],
                         ids=["any-port", "same-port"])
def test_quiet_one_way_senders_lose_only_their_first_datagram(replay, flood):
    capture = Capture()
    capture.stream("flood", flood, 10 * FLOOR, 0, 22)
    for number in range(50):
        source = capture.stranger()
        for label, at_s in (("first", 1), ("later", 11), ("later", 21)):
            capture.add(at_s + number / 100, label, udp(source, 514))
    assert not capture.run(replay).refused["later"] and is_shed(capture, 22)


@both_versions
def test_a_client_with_a_short_timeout_gets_in_from_its_second_port(replay, version):
    capture = flooded("syn", 4, version)
    for number in range(20):
        at_s, source = 1 + number / 10, capture.stranger()
        capture.add(at_s, "first", tcp(source, source_port=capture.port()))
        capture.connect(at_s + 0.5, "second", source)
    # The flood overwrites a few marks, and a first try that passes leaves none.
    assert len(capture.run(replay).refused["second"]) <= 2 and is_shed(capture, 4)


def test_a_vpn_client_counts_as_served_for_an_hour_after_a_long_conversation(replay):
    capture = Capture()
    for at_s in [*range(20), *range(20, 9000, 25)]:
        capture.add(at_s, "vpn", udp(SOURCE[4], 51820))
        capture.add(at_s, None, udp(capture.edge, 40000, source_port=51820, to=SOURCE[4]))
    capture.stream("flood", lambda c: udp(c.stranger(), 51820), FLOOD_PER_S, 12000, 12001)
    capture.add(12000.505, "vpn", udp(SOURCE[4], 51820, source_port=40001))
    assert not capture.run(replay).refused["vpn"] and is_shed(capture, 1)


@both_versions
@pytest.mark.parametrize("flood, make", [
    ("icmp", icmp), ("dns", lambda source: udp(source, 53)),
    ("any-protocol", lambda source: ip(source, GRE, bytes(20)))], ids=["ping", "dns", "gre"])
def test_a_monitor_that_asks_every_ten_seconds_loses_only_its_first_probe(replay, flood, make,
                                                                          version):
    capture = Capture(version)
    capture.ask(0, None, capture.stranger())
    for start_s in (0, 10, 20):
        capture.stream("flood", FLOODS[flood], FLOOD_PER_S, start_s, start_s + 1.5)
    for number in range(20):
        probe = make(capture.stranger())
        for at_s, label in ((1, "first"), (11, "later"), (21, "later")):
            capture.add(at_s + number / 50, label, probe)
    assert capture.run(replay).refused["first"] and not capture.refused["later"]


def test_a_forger_who_repeats_as_slowly_costs_a_monitor_no_later_probe(replay):
    capture = Capture()
    forged = [icmp(capture.stranger()) for _ in range(FLOOD_PER_S)]
    probes = [icmp(capture.stranger()) for _ in range(20)]
    for start_s, label in ((0, "first"), (10, "later")):
        for number, frame in enumerate(forged):
            capture.add(start_s + number / FLOOD_PER_S, "flood", frame)
        for number, frame in enumerate(probes):
            capture.add(start_s + 0.5 + number / 50, label, frame)
    assert capture.run(replay).refused["first"] and not capture.refused["later"]


def test_a_crowd_with_fast_open_spends_nothing(replay):
    capture = Capture()
    for number in range(20 * FLOOR * 3):
        at_s, source, port = number / (20 * FLOOR), capture.stranger(), capture.port()
        answer = {"source_port": 443, "to": source, "acknowledged": 5}
        capture.add(at_s, "crowd", tcp(source, source_port=port, payload=b"GET"))
        capture.add(at_s, None, tcp(capture.edge, port, SYN | ACK, sequence=700, **answer),
                    tcp(capture.edge, port, ACK, sequence=701, payload=b"200", **answer))
        capture.add(at_s + RTT_S, "crowd",
                    tcp(source, 443, ACK, source_port=port, sequence=5, acknowledged=704))
    assert not capture.run(replay).refused
