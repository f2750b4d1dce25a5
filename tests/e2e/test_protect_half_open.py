# SPDX-License-Identifier: MIT
"""Two stacks that disagree about a connection can settle that while `protect` sheds strays."""

import select
import socket
import struct
import time

import pytest

from harness import guests
from harness.packets import ACK, PSH, RST, SOURCE, SYN, tcp
from harness.process import wait_until
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, RTT_S, RULES, TIMESTAMPS, Capture

TCP_REPAIR = 19
PORTS = range(41000, 41005)


def shed_strays(headgate, link):
    """The flood has each shape and many ports, so that no reserve is left."""
    headgate.start(RULES | {"protect": {"floor": "10/s"}})
    link.client.run("ping", "-c1", link.edge_address[4])
    capture = Capture()
    link.play([tcp(capture.stranger(), capture.port(), flags, tcp_options=options)
               for flags, options in [(ACK, TIMESTAMPS), (RST, b"")] * 2000], 4000)
    wait_until(lambda: headgate.stats()["refused"] > 1000, "shedding")


def listen(namespace, port):
    listener = namespace.socket()
    listener.bind(("", port))
    listener.listen()
    return listener


def begin(namespace, source_port, target):
    client = namespace.socket()
    client.bind(("", source_port))
    client.setblocking(False)
    client.connect_ex(target)
    return client


def connect_all(namespace, listener, target):
    """Returns pairs of a client's socket and the server's, whose numbers are past the handshake."""
    pairs = [(begin(namespace, port, target), listener.accept()[0]) for port in PORTS]
    for client, server in pairs:
        client.settimeout(20)
        for sender, receiver in ((client, server), (server, client)):
            sender.send(b"hello")
            receiver.recv(5)
    time.sleep(0.3)  # for the delayed ACKs
    return pairs


def lose(namespace, match):
    namespace.run("nft", "-f", "-", input="table inet loss { chain input { type filter hook input "
                  f"priority 0; {match} drop; }}; }}")


def wait_for_handshakes(clients):
    wait_until(lambda: select.select([], clients, [], 0)[1] == clients, "the handshakes",
               timeout_s=20)
    assert not any(client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for client in clients)


def test_a_client_resets_a_syn_that_was_forged_from_its_port(headgate, link):
    listen(link.edge, 443)
    shed_strays(headgate, link)
    link.deliver([tcp(link.client_address[4], source_port=port) for port in PORTS])
    wait_until(lambda: not link.edge.run("ss", "-Htn", "state", "syn-recv").stdout,
               "the half-open connections to end", timeout_s=20)


def test_a_client_learns_of_an_abort_that_follows_a_lost_segment(headgate, link):
    """That reset is not exact, so the client asks for another."""
    shed_strays(headgate, link)
    pairs = connect_all(link.client, listen(link.edge, 443), (link.edge_address[4], 443))
    lose(link.client, "tcp sport 443 meta length > 500")
    for _, server in pairs:
        server.send(bytes(1000))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.close()
    clients = [client for client, _ in pairs]
    wait_until(lambda: select.select(clients, [], [], 0)[0] == clients, "the resets", timeout_s=20)


def test_a_container_connects_from_a_port_that_its_peer_still_holds(headgate, link):
    guest, target = guests.container(link), (link.client_address[4], 5432)
    link.edge.run("nft", "flush chain inet nat postrouting_; "
                  "add rule inet nat postrouting_ iifname g0 masquerade")
    shed_strays(headgate, link)
    pairs = connect_all(guest.namespace, listen(link.client, target[1]), target)
    for client, _ in pairs:
        client.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)  # It closes in silence.
        client.close()
    wait_for_handshakes([begin(guest.namespace, port, target) for port in PORTS])


@pytest.mark.parametrize("sent, first_passes", [(SYN | ACK, True), (ACK, True), (RST, False)])
def test_one_stray_passes_for_what_this_side_sent_unless_that_was_a_reset(replay, sent,
                                                                          first_passes):
    capture = Capture()
    capture.stream("flood", FLOODS["rst"], FLOOD_PER_S, 0, 2)
    for at_s, port in zip((1, 1.2, 1.4, 1.6, 1.8), PORTS):
        capture.add(at_s, None, tcp(SOURCE[4], source_port=port),
                    tcp(capture.edge, port, sent, source_port=443, to=SOURCE[4]))
        reset = tcp(SOURCE[4], 443, RST, source_port=port, sequence=2)
        capture.add(at_s + RTT_S, "first", reset)
        capture.add(at_s + 2 * RTT_S, "flood", *[reset] * 100)
    assert capture.run(replay).passed("first") == first_passes * len(PORTS)
    assert capture.passed("flood") <= 3 * FLOOR + 0.03 * capture.sent["flood"]


@pytest.mark.parametrize("after_s, flags", [(6, ACK), (RTT_S, PSH)], ids=["late", "no-ack"])
def test_what_is_no_response_is_a_stray(replay, after_s, flags):
    """A half-open socket would answer each segment without an ACK, and so await the next."""
    capture = Capture()
    capture.stream("flood", FLOODS["any-stray"], FLOOD_PER_S, after_s, after_s + 2)
    for number in range(100):
        at_s, port = 1 + number / 1000, 41000 + number
        capture.add(at_s, None, tcp(capture.edge, port, SYN | ACK, source_port=443, to=SOURCE[4]))
        capture.add(at_s + after_s, "stray", tcp(SOURCE[4], 443, flags, source_port=port))
    assert capture.run(replay).passed("stray") < 30


def test_an_idle_client_learns_from_its_keepalive_that_the_host_has_rebooted(headgate, link):
    """The connections are older than the tables, and the host forgets them in silence."""
    pairs = connect_all(link.client, listen(link.edge, 443), (link.edge_address[4], 443))
    for _, server in pairs:
        server.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
        server.close()
    headgate.start(RULES)
    link.client.run("ping", "-c1", link.edge_address[4])
    capture = Capture()
    link.play([FLOODS["ack"](capture) for _ in range(4000)], 200 * FLOOR)
    wait_until(lambda: headgate.stats()["refused"] > 1000, "shedding")
    for client, _ in pairs[:3]:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        with pytest.raises(ConnectionResetError):
            client.recv(1)
