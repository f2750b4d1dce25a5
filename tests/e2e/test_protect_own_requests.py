# SPDX-License-Identifier: MIT
"""`protect` lets in what this side has asked for, even where it did not see the request."""

import pytest

from harness.packets import ACK, SOURCE, SYN, fragments, tcp, udp
from harness.protected import (FLOOD_PER_S, FLOODS, FLOOR, RTT_S, Capture, reflector, rtp,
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


def small_answer(capture):
    return udp(reflector(capture), capture.port(), source_port=53, payload=ANSWER)


@pytest.mark.parametrize("version, one_way_tcp", [(4, client_with_unseen_answers),
                                                  (6, download_with_unseen_requests)])
def test_a_resolver_behind_two_routers_gets_its_answers(replay, version, one_way_tcp):
    """Half of its queries leave by the other router."""
    capture = Capture(version)
    one_way_tcp(capture)
    for number in range(20 * FLOOR * 3):
        at_s, server, port = 1 + number / (20 * FLOOR), reflector(capture), capture.port()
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
def test_small_reflections_are_shed_once_no_connection_is_one_way(replay, one_way_tcp):
    capture = Capture()
    one_way_tcp(capture)
    capture.stream("flood", small_answer, FLOOD_PER_S, 4000, 4003)
    assert capture.run(replay).passed("flood") <= 3 * (FLOOR + 0.03 * FLOOD_PER_S)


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
