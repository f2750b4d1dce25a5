# SPDX-License-Identifier: MIT
"""`protect` lets in what this side has asked for, even where it did not see the request."""

import pytest

from harness.packets import ACK, SOURCE, SYN, fragments, tcp, udp
from harness.process import wait_until
from harness.protected import (FLOOD_PER_S, FLOODS, FLOOR, RTT_S, RULES, Capture, reflector, rtp,
                               with_peers)

QUERY = bytes.fromhex("123401000001000000000000") + b"\1a\0\0\1\0\1"
ANSWER = bytes.fromhex("123481800001000100000000") + b"\1a\0\0\1\0\1"


def client_with_unseen_answers(capture):
    source = capture.stranger()
    capture.connect(0, None, capture.stranger())
    capture.add(0, None, tcp(source, 22), tcp(source, 22, ACK, sequence=2, acknowledged=701))


def download_with_unseen_requests(capture):
    server = capture.stranger()
    capture.add(0, None, tcp(server, 40000, SYN | ACK, source_port=443, sequence=99), *(
        tcp(server, 40000, ACK, source_port=443, sequence=100 * number, payload=bytes(100))
        for number in range(1, 7)))


def small_answer(capture, **options):
    return udp(reflector(capture), capture.port(), source_port=53, payload=ANSWER, **options)


def large_answer(capture, size):
    return fragments(reflector(capture), capture.port(), source_port=53, size=size, payload=ANSWER,
                     identity=capture.rng.randrange(65536))


@pytest.mark.parametrize("version, one_way_tcp", [(4, client_with_unseen_answers),
                                                  (6, download_with_unseen_requests)])
def test_a_resolver_behind_two_routers_gets_its_answers(replay, version, one_way_tcp):
    """Half of its queries leave by the other router. One-way video has used its ports before."""
    capture = Capture(version)
    one_way_tcp(capture)
    ports = range(40000, 40010)
    for port, camera in zip(ports, iter(capture.stranger, None)):
        capture.stream(None, lambda c: udp(camera, port, payload=rtp(len(c.packets))), 20, 0, 3)
    for number in range(20 * FLOOR * 3):
        at_s, server = 1 + number / (20 * FLOOR), reflector(capture, 250)
        port = capture.rng.choice([*ports, *(capture.port() for _ in ports)])
        if number % 2:
            capture.add(at_s, None, udp(capture.edge, 53, source_port=port, to=server,
                                        payload=QUERY))
        capture.add(at_s + RTT_S, "answer", udp(server, port, source_port=53, payload=ANSWER))
    capture.stream("flood", FLOODS["udp-any-port"], FLOOD_PER_S, 0, 4)
    capture.stream("flood", lambda c: fragments(reflector(c), c.port(), source_port=53, size=3000,
                                                identity=c.rng.randrange(65536)), FLOOR * 10, 1, 4)
    assert not capture.run(replay).refused["answer"]
    assert capture.passed("flood") <= 0.03 * capture.sent["flood"] + 4 * FLOOR


@pytest.mark.parametrize("one_way_tcp", [client_with_unseen_answers, download_with_unseen_requests])
def test_small_reflections_pass_only_to_a_guest_that_lately_had_one_way_tcp(replay, one_way_tcp):
    capture = Capture()
    one_way_tcp(capture)
    capture.stream("flood", lambda c: small_answer(c, to="198.18.0.77"), FLOOD_PER_S, 1, 3)
    capture.stream("flood", small_answer, FLOOD_PER_S, 4000, 4002)
    assert capture.run(replay).passed("flood") <= 2 * 3 * FLOOR + 0.03 * capture.sent["flood"]


def test_forged_one_way_tcp_opens_no_way_to_the_host_itself(headgate, link):
    link.edge.sysctl("ipv4/ip_forward", 1)
    link.edge.run("nft", "-f", "-", input="table inet firewall { chain input { "
                  "type filter hook input priority 0; tcp dport 22 drop; }; }")
    link.edge.udp_server(51820)
    headgate.start(RULES)
    link.deliver([tcp(link.client_address[4], 23)])
    link.deliver([tcp(SOURCE[4], 22), tcp(SOURCE[4], 22, ACK, sequence=2)])
    capture = Capture()
    reflection = [udp(reflector(capture), 51820, source_port=53, payload=ANSWER)
                  for _ in range(500)]
    wait_until(lambda: link.deliver([tcp(link.client_address[4], 23)]) and
               len(link.deliver(reflection)) < 250, "the reflection to be shed")


@pytest.mark.parametrize("flood, size, version", [
    ("udp-any-port", 0, 4), ("unlisted-reflection", 3000, 6), ("small", 3000, 4), ("large", 0, 6)])
def test_answers_to_unseen_queries_pass_a_flood_that_looks_different(replay, flood, size, version):
    capture = Capture(version)
    floods = FLOODS | {"small": small_answer, "large": lambda c: large_answer(c, 3000)}
    capture.stream("flood", floods[flood], FLOOD_PER_S, 0, 4)
    capture.stream("answer", lambda c: large_answer(c, size) if size else small_answer(c), 1, 1, 4)
    assert not capture.run(replay).refused["answer"]
    assert capture.passed("flood") <= 0.03 * capture.sent["flood"] + 4 * FLOOR


@pytest.mark.parametrize("version", [4, 6])
def test_a_server_may_ask_dns_from_the_socket_that_it_serves_on(replay, version):
    """The flood on its port includes the answers of the very servers that it asks."""
    capture, port = Capture(version), 41641
    for at_s in range(4):
        capture.ask(at_s, None, SOURCE[version], port)
    capture.stream("flood", lambda c: udp(reflector(c), port, source_port=53, payload=ANSWER),
                   FLOOD_PER_S, 0, 4)
    for number in range(20):
        at_s = 1 + number / 10
        server = capture.stranger() if number else reflector(capture)
        capture.add(at_s, None, udp(capture.edge, 53, source_port=port, to=server, payload=QUERY))
        capture.add(at_s + RTT_S, "answer", udp(server, port, source_port=53, payload=ANSWER))
    assert not capture.run(replay).refused["answer"]
    assert capture.passed("flood") <= 0.03 * capture.sent["flood"] + 5 * FLOOR


@pytest.mark.parametrize("port", [53, 123])
def test_a_tunnel_to_an_amplifiers_port_loses_nothing_when_its_server_resumes(replay, port):
    capture, server = Capture(), "203.0.113.200"
    sent = udp(capture.edge, port, source_port=40000, to=server)
    capture.add(0, None, sent)
    for number in range(10 * FLOOR * 3):
        at_s = 40 + number / (10 * FLOOR)
        capture.add(at_s, "tunnel", udp(server, 40000, source_port=port, payload=rtp(number)))
        capture.add(at_s, None, sent)
    assert not capture.run(replay).refused


@pytest.mark.parametrize("per_s", [20, 1 / 35], ids=["video", "call"])
def test_a_peer_that_was_asked_once_goes_on_sending_in_a_flood(replay, per_s):
    capture = Capture()
    for number in range(10):
        peer, port = capture.stranger(), 40000 + 2 * number
        capture.add(number / 10, None, udp(capture.edge, 6970, source_port=port, to=peer))
        for count in range(int(36 * per_s) + 1):
            capture.add(number / 10 + RTT_S + count / per_s, "peer",
                        udp(peer, port, source_port=6970, payload=rtp(count)))
    capture.stream("flood", FLOODS["udp-any-port"], FLOOD_PER_S, 29, 37)
    assert not capture.run(replay).refused["peer"]


@pytest.mark.slow
def test_the_peers_of_many_requests_evict_no_client(replay):
    """All come late, since the ranks of entries need a clock of over two hours."""
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    for number in range(100):
        client = capture.stranger()
        capture.add(8000 + number / 10, None, tcp(client, source_port=20000))
        capture.add(8101 + number / 100, "client", tcp(client, source_port=20001))
    exchange = [udp(capture.edge, 443, source_port=40000, to=SOURCE[4]),
                udp(SOURCE[4], 40000, source_port=443)]
    for number, frames in enumerate(with_peers(capture, 800_000, exchange)):
        capture.add(8012 + number / 10_000, None, *frames)
    capture.stream("flood", FLOODS["syn"], FLOOD_PER_S, 8100, 8102)
    assert not capture.run(replay).refused["client"]
