# SPDX-License-Identifier: MIT
"""A real flow is never taken for a stray, wherever its replies go and whatever it carries."""

import json
import os
import socket
import struct
import time

import pytest

from harness import guests
from harness.capture import SECOND
from harness.daemon import by_name
from harness.packets import ACK, EDGE, FIN, PSH, RST, SOURCE, SYN, tcp, udp
from harness.process import wait_until
from harness.site import resolves, start_resolver
from test_connections import HAS_TCX, STRICT, connect, egress_programs, listen, talk


def warnings(headgate):
    return json.dumps(headgate.json("status")["warnings"])


def reply_by_another_link(lab, link, router):
    other = lab.link(link.client, link.edge, 1)
    way = f"via {other.client_address[4]}" if router else f"dev {other.name}"
    link.edge.ip(f"route add {link.client_address[4]}/32 {way}")


def test_replies_that_leave_by_another_router_are_followed(lab, headgate, link):
    reply_by_another_link(lab, link, router=True)
    server = guests.container(link)
    start_resolver(link.client)
    headgate.start(STRICT)
    wait_until(lambda: len(list(headgate.pin_dir.glob("egress-*"))) == 2 or
               "handle" in link.edge.run("tc", "filter", "show", "dev", "e1", "egress").stdout,
               "the other exit to be watched")
    talk(*connect(link.client, server.address[4], listen(server.namespace, server.port)))
    assert resolves(server.namespace, link.client_address[4])
    assert headgate.rule("rest")["limited"] == 0 and "does not see" not in warnings(headgate)
    assert link.deliver([tcp(SOURCE[4], 443, ACK), udp(SOURCE[4], 443)]) == []
    headgate.daemon.stop()
    assert "clsact" not in link.edge.run("tc", "qdisc").stdout and not headgate.pin_dir.exists()


def test_replies_that_nobody_can_see_are_named_and_their_flows_spared(lab, headgate, link):
    reply_by_another_link(lab, link, router=False)
    server = guests.container(link)
    start_resolver(link.client)
    headgate.start(STRICT)
    client, served = connect(link.client, server.address[4], listen(server.namespace, server.port))
    talk(client, served)
    assert resolves(server.namespace, link.client_address[4])
    assert headgate.rule("rest")["limited"] == 0 and "does not see" in warnings(headgate)

    # Once the address is seen to send, only the connection whose replies go unseen is spared.
    link.edge.ip("neighbour add 198.18.0.77 lladdr 02:00:00:00:00:77 dev e0")
    link.edge.socket(kind=socket.SOCK_DGRAM).sendto(b"", ("198.18.0.77", 9))
    assert link.deliver([tcp(SOURCE[4], 443, ACK), udp(SOURCE[4], 443)]) == []
    talk(client, served)


def test_a_connection_that_is_translated_back_out_of_the_interface_counts(headgate, link):
    link.client.ip(f"address add 198.18.0.50/24 dev {link.client_name}")
    link.edge.sysctl("ipv4/ip_forward", 1)
    guests.nat(link, ("prerouting", "ip daddr 198.18.0.2 tcp dport 443 dnat ip to 198.18.0.50"),
               ("postrouting", "masquerade"))
    headgate.start(STRICT)
    client, served = connect(link.client, link.edge_address[4], listen(link.client, 443))
    talk(client, served)
    talk(served, client)
    assert headgate.rule("rest")["limited"] == 0 and "does not see" not in warnings(headgate)


def test_a_filter_that_ends_the_chain_hides_nothing(headgate, link):
    link.edge.run("sh", "-ec", "tc qdisc add dev e0 clsact; tc filter add dev e0 egress prio 1 "
                               "u32 match u32 0 0 flowid 1:1")
    server = guests.container(link)
    start_resolver(link.client)
    headgate.start(STRICT)
    assert resolves(server.namespace, link.client_address[4])
    talk(*connect(link.client, server.address[6], listen(server.namespace, server.port)))
    assert headgate.rule("rest")["limited"] == 0
    assert ("runs before headgate's" in warnings(headgate)) != HAS_TCX


def test_losing_the_qdisc_with_the_daemon_dead_costs_nothing(headgate, link):
    server = guests.container(link)
    start_resolver(link.client)
    headgate.start(STRICT)
    headgate.daemon.kill()
    link.edge.run("tc", "qdisc", "delete", "dev", link.name, "clsact", status=None)
    link.edge.run("tc", "qdisc", "add", "dev", link.name, "ingress")
    talk(*connect(link.client, server.address[4], listen(server.namespace, server.port)))
    assert resolves(server.namespace, link.client_address[4])
    assert egress_programs(headgate, link) == HAS_TCX
    problems = json.dumps(headgate.json("status", status=None)["problems"])
    assert ("egress program is not on e0" in problems) != HAS_TCX


def keep_the_clients_id(number):
    return (b"\xe0\0\0\0\1\x08clientID\x08clientID" if number < 2 else b"\x40clientID")


@pytest.mark.parametrize("start", [lambda number: b"\4\0\0\0", keep_the_clients_id],
                         ids=["vpn", "quic"])
def test_a_conversation_that_the_client_began_leaves_the_cap(headgate, link, start):
    headgate.start("rules: [{name: stray, match: {proto: udp}, per: all, rate: 1/day, burst: 17, "
                   "spare: established}]")
    server, client = link.edge.udp_server(443), link.client.socket(kind=socket.SOCK_DGRAM)
    for number in range(500):
        client.sendto(start(number) + os.urandom(99), (link.edge_address[4], 443))
        datagram, peer = server.recvfrom(999)
        if number % 100 == 0:
            server.sendto(datagram, peer)
    assert link.deliver([udp(SOURCE[4], 443)] * 50) == []


@pytest.mark.parametrize("resets", [False, True])
def test_short_connections_evict_no_idle_one(headgate, link, resets):
    server = guests.container(link)
    listener = listen(server.namespace, server.port)
    headgate.start(STRICT)
    idle = [connect(link.client, server.address[4], listener) for _ in range(20)]
    with link.client.entered():
        for _ in range(8 * 1024):
            with socket.create_connection((server.address[4], 443)) as client:
                if resets:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                served, _ = listener.accept()
            served.close()
    limited = headgate.rule("rest")["limited"]
    for client, served in idle:
        talk(client, served)
    assert headgate.rule("rest")["limited"] == limited


def test_a_forged_reset_ends_no_connection(headgate, link):
    server = guests.container(link)
    headgate.start(STRICT)
    client, served = connect(link.client, server.address[4], listen(server.namespace, server.port))
    link.deliver([tcp(link.client_address[4], 443, RST, source_port=client.getsockname()[1])])
    time.sleep(0.01)
    talk(client, served)
    assert headgate.rule("rest")["limited"] == 0


def captured_connection(port):
    """(whether the server sent it, frame)"""
    def segment(from_server, flags, own, acknowledged, payload=b""):
        ends = [(SOURCE[4], port), (EDGE[4], 443)][::-1 if from_server else 1]
        return from_server, tcp(ends[0][0], ends[1][1], flags, source_port=ends[0][1],
                                to=ends[1][0], sequence=own, acknowledged=acknowledged,
                                payload=payload)

    return [segment(False, SYN, 100, 0), segment(True, SYN | ACK, 900, 101),
            segment(False, ACK, 101, 901), segment(False, ACK | PSH, 101, 901, bytes(8000)),
            segment(True, ACK | PSH, 901, 8101, bytes(8000)), segment(False, ACK | FIN, 8101, 8901)]


@pytest.mark.parametrize("options", [[], ["--to", EDGE[4]]])
def test_a_replay_follows_the_captures_connections(replay, options):
    frames = [frame for port in range(2000, 2100) for _, frame in captured_connection(port)]
    frames += [tcp(f"203.0.113.{host}", 443, ACK) for host in range(50)]
    result = replay.run(STRICT, [(number * SECOND // 100, frame)
                                 for number, frame in enumerate(frames)], "--json", *options)
    assert by_name(json.loads(result.stdout))["rest"]["limited"] == 50 and not result.stderr


@pytest.mark.parametrize("skipped, limited", [(0, 0), (2, 2)])
def test_a_replay_says_that_it_cannot_follow_one_direction(replay, skipped, limited):
    trace = [(0, frame) for from_server, frame in captured_connection(2000) if not from_server]
    result = replay.run(STRICT, trace[skipped:], "--json")
    assert by_name(json.loads(result.stdout))["rest"]["limited"] == limited
    assert "cannot follow" in result.stderr and "both directions" in result.stderr
