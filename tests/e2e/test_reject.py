# SPDX-License-Identifier: MIT
"""`action: reject`: what is sent back, what never is, and how much."""

import errno
import socket
import struct
import time

import pytest

from harness import guests, packets as p
from harness.capture import SECOND
from harness.crowd import Crowd
from harness.network import sending_cpu
from harness.nginx import start_nginx
from harness.process import wait_until
from harness.tap import Tap, accept_xdp_frames, describe_sender

SOURCES = "[192.0.2.0/24, 10.0.0.0/8, 2001:db8:1::/48, 0.0.0.0, 127.0.0.1, 224.0.0.1, '::']"
RULES = f"""
    rules:
      - name: out
        match: {{from: {SOURCES}}}
        per: all
        rate: 1/day
        action: reject
    """
FIRST = p.udp("192.0.2.250")  # takes the rule's one token
PER_SOURCE, IN_ALL, QUOTED = 20, 1000, 128
SPLIT_IN_GENERIC_MODE = 3500  # On some kernels a longer frame gets no reply.


def start(headgate, link, *options, mode="native"):
    accept_xdp_frames(link)
    headgate.start(f"\n    mode: {mode}" + RULES, *options)
    link.deliver([FIRST])
    return Tap(link, lambda frame: frame.startswith(p.FORGED_MAC))


def results(headgate):
    return {row["result"]: row["packets"] for row in headgate.stats()["actions"]}


def reply(source, proto, segment, checksum_offset):
    """The frame that takes `segment` from the edge back to `source`."""
    version = p.version_of(source)
    frame = p._transport(p.EDGE[version], proto, segment, checksum_offset, to=source)
    if version == 4:  # no ID, and Don't Fragment
        header = p.patched(p.patched(frame[14:34], 4, b"\0\0\x40\0"), 10, b"\0\0")
        frame = p.patched(frame, 14, p._with_checksum(header, 10))
    return p.FORGED_MAC + p.EDGE_MAC + frame[12:]


def reset(source, flags, sequence=0, acknowledged=0):
    header = struct.pack("!HHIIBB6x", 443, 40000, sequence, acknowledged, 5 << 4, flags)
    return reply(source, p.TCP, header, 16)


def prohibited(source, frame):
    proto, kind, code = (p.ICMP, 3, 13) if p.version_of(source) == 4 else (p.ICMPV6, 1, 1)
    return reply(source, proto, struct.pack("!BB6x", kind, code) + frame[14:14 + QUOTED], 2)


def exchanges(source):
    """Pairs of a frame and its refusal. The harness's segments have sequence number 1."""
    long_header = ({"options": bytes([1]) * 40} if p.version_of(source) == 4 else
                   {"extensions": [p.HOP_BY_HOP, p.DESTINATION, p.AH]})
    acknowledging = p.tcp(source, flags=p.ACK)
    pairs = [
        (p.tcp(source), reset(source, p.RST | p.ACK, acknowledged=2)),
        (p.tcp(source) + bytes(6), reset(source, p.RST | p.ACK, acknowledged=2)),
        (p.tcp(source, flags=p.SYN | p.FIN, payload=bytes(7), tcp_options=bytes(12), **long_header),
         reset(source, p.RST | p.ACK, acknowledged=10)),
        (p.tcp(source, payload=bytes(8000)), reset(source, p.RST | p.ACK, acknowledged=8002)),
        (p.patched(acknowledging, len(acknowledging) - 12, struct.pack("!I", 0xfffffffe)),
         reset(source, p.RST, sequence=0xfffffffe)),
    ]
    pairs += [(frame, prohibited(source, frame)) for frame in (
        p.udp(source), p.udp(source, payload=b"\xff" * 33), p.udp(source, **long_header),
        p.udp(source, payload=bytes(range(250)) * 32), p.udp(source, payload=bytes(99), cut=16),
        p.icmp(source), p.ip(source, p.GRE, b"\xff" * 5))]
    return pairs + [(p.tagged(frame, *tags), p.tagged(answer, *tags))
                    for tags in ([p.DOT1Q], [p.DOT1AD, p.DOT1Q], [p.DOT1Q] * 4)
                    for frame, answer in (pairs[0], pairs[5])]


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_replies_are_right_to_the_byte(lab, mode):
    link = lab.link(lab.namespace("client"), lab.namespace("edge"), mtu=9000)
    headgate = lab.headgate(link)
    tap = start(headgate, link, mode=mode)
    for source in p.SOURCE.values():
        for frame, answer in exchanges(source):
            if mode == "generic" and len(frame) > SPLIT_IN_GENERIC_MODE:
                continue
            assert link.deliver([frame]) == []
            assert [seen.hex(" ") for seen in tap.take(1)] == [answer.hex(" ")]


def test_real_clients_fail_at_once(headgate, link):
    accept_xdp_frames(link)
    start_nginx(link.edge)
    headgate.start("""rules:
      - {name: web, match: {proto: tcp, ports: 80, new: true}, rate: 1/day}
      - {name: udp, match: {proto: udp, ports: 9}, rate: 1/day, action: reject}""")
    headgate.cli("set", "web", "action=reject")
    for version, family, code in ((4, socket.AF_INET, errno.EHOSTUNREACH),
                                  (6, socket.AF_INET6, errno.EACCES)):
        link.deliver([p.udp(link.client_address[version]), p.tcp(link.client_address[version], 80)])
        with pytest.raises(ConnectionRefusedError):
            link.client.socket(family).connect((link.edge_address[version], 80))
        client = link.client.socket(family, socket.SOCK_DGRAM)
        client.connect((link.edge_address[version], 9))
        client.send(b"x")
        with pytest.raises(OSError) as refusal:
            client.recv(1)
        assert refusal.value.errno == code
    assert headgate.metrics().sum("headgate_packets_total", verdict="reject") == 4


def test_a_reply_takes_the_kernels_route_and_not_the_balancers(headgate, link):
    address, crowd = guests.behind_balancer(link), Crowd(link)
    accept_xdp_frames(link)
    headgate.start("rules: [{name: web, match: {proto: tcp, new: true}, per: all, rate: 1/day,"
                   " action: reject}]")
    frame = p.tcp("10.2.0.1", to=address[4])
    link.deliver([frame, frame])
    assert results(headgate) == {"unanswerable": 1}

    crowd.route()
    link.edge.ip(*(f"neighbour replace {router} lladdr 02:00:00:00:00:01 dev {link.name}"
                   for router in reversed(link.client_address.values())))
    wait_until(lambda: not link.deliver([frame]) and "done" in results(headgate))
    headgate.daemon.kill()
    for version in (4, 6):
        for source in (None, link.client_address[version]):  # beyond the router, and on the link
            with pytest.raises(ConnectionRefusedError):
                crowd.connect(crowd.socket(version, source), to=address)


def test_a_reply_follows_the_longest_route_in_any_table(headgate, link):
    def replies_to(source):
        link.deliver([p.tcp(source)])
        return tap.take(1)[0][:6].hex(":")

    start(headgate, link)
    tap = Tap(link, lambda frame: b"\1\xbb\x9c\x40" in frame)
    link.edge.ip("link add x0 type veth peer name x1", "link set x0 up", "link set x1 up",
                 *(f"neighbour add 198.18.0.{n} lladdr 02:00:00:00:00:{n} dev e0"
                   for n in (11, 12)),
                 "neighbour add fe80::13 lladdr 02:00:00:00:00:13 dev e0",
                 "route add 10.0.0.0/8 via 198.18.0.11 metric 1",
                 "route add 10.0.0.0/8 via 198.18.0.12 metric 2",
                 "route add 10.1.0.0/16 nexthop via 198.18.0.99 nexthop via 198.18.0.12",
                 "route add 10.2.0.0/16 via inet6 fe80::13 dev e0",
                 "route add 10.3.0.0/16 dev x0", "route add 10.4.0.0/16 dev x0",
                 "route add 10.4.0.0/16 via 198.18.0.12 table 7")
    sender = p.FORGED_MAC.hex(":")
    sources = (f"10.4.0.{n}" for n in range(250))
    wait_until(lambda: replies_to(next(sources)) != sender)
    assert [replies_to(f"10.{n}.0.1").removeprefix("02:00:00:00:00:") for n in range(5)] == [
        "11", "12", "13", sender.removeprefix("02:00:00:00:00:"), "12"]
    link.edge.ip(*(f"route add 172.16.{n // 250}.{n % 250} dev x0" for n in range(4001)))
    headgate.daemon.wait_for_log("too many routes")
    assert replies_to("10.0.0.2") == sender


def test_resetting_open_connections_is_refused_but_does_not_stop_a_start(headgate, link):
    def rules(*matches):
        return {"rules": [{"name": f"r{n}", "match": match, "rate": "1/day", "action": "reject"}
                          for n, match in enumerate(matches)]}

    tcp = {"proto": "tcp", "ports": 443}
    headgate.write(rules({**tcp, "new": True}, {"proto": "udp"}, {"not": {"proto": "tcp"}},
                         {**tcp, "tcp_flags": ["syn", "no-ack"]}))
    headgate.cli("check", "-c", headgate.rules_path)
    for match in ({"ports": 443}, {"not": tcp}, tcp):
        headgate.write(rules(match))
        refusal = headgate.cli("check", "-c", headgate.rules_path, status=1).stderr
        assert "add `new: true`" in refusal

    headgate.start()
    assert len(link.deliver([p.tcp(p.SOURCE[4])] * 3)) == 1
    assert 'rule "r0" rejects TCP' in headgate.json("status")["warnings"][0]
    headgate.cli("reload")
    headgate.cli("set", "r0", "action=drop")
    for command in (["set", "r0", "action=reject"],
                    ["rule", "add", "{name: more, match: {ports: 80}, rate: 9/s, action: reject}"]):
        assert "add `new: true`" in headgate.cli(*command, status=1).stderr
    headgate.write(rules(tcp, tcp))
    assert 'rule "r1"' in headgate.cli("reload", status=1).stderr


def test_a_cpu_without_a_send_queue_and_a_hidden_tag_count_no_reply(headgate, link):
    """No veth has these limits, so the test writes them where the daemon would."""
    tap = start(headgate, link)
    headgate.daemon.kill()
    frame, cpu = p.tcp(p.SOURCE[4], to="203.0.113.9"), sending_cpu()
    for sender, is_sent in (({"cpus": cpu + 1}, True), ({"cpus": cpu}, cpu == 0),
                            ({"strips_tags": True}, False), ({"keeps_buffers": True}, True)):
        describe_sender(headgate, **sender)
        before = results(headgate).get("done", 0)
        link.deliver([frame])
        assert results(headgate).get("done", 0) - before == len(tap.take(is_sent)) == is_sent


def unanswerable():
    for source in p.SOURCE.values():
        yield p.tcp(source, flags=p.RST)
        yield p.tcp(source, flags=p.RST | p.ACK)
        yield p.ip(source, p.UDP, bytes(16), offset=1480)
        yield b"\xff" * 6 + p.udp(source)[6:]
        yield b"\x01\x00\x5e\x00\x00\x01" + p.tcp(source)[6:]
        yield p.patched(p.udp(source), 6, b"\x03")
    yield from (p.icmp(p.SOURCE[4], kind) for kind in (3, 4, 5, 11, 12, 40))
    yield from (p.icmp(p.SOURCE[6], kind) for kind in (1, 3, 4, 127, 137))
    yield from (p.udp(p.SOURCE[4], to=to) for to in ("224.0.0.1", "255.255.255.255"))
    yield p.udp(p.SOURCE[6], to="ff02::1")
    yield from (p.tcp(source) for source in ("0.0.0.0", "127.0.0.1", "224.0.0.1", "::"))


def test_some_packets_are_never_answered(headgate, link):
    tap = start(headgate, link)
    frames = list(unanswerable())
    assert link.deliver([*frames, p.tcp(p.SOURCE[4])]) == []
    assert len(tap.take(1)) == 1
    assert results(headgate) == {"unanswerable": len(frames), "done": 1}
    assert headgate.metrics().sum("headgate_packets_total", verdict="drop",
                                  reason="out") == len(frames)


def test_a_flood_is_not_reflected(headgate, link):
    tap = start(headgate, link)
    began = time.monotonic()
    link.deliver([p.udp(p.SOURCE[4])] * 2000)
    sent = results(headgate)["done"]
    assert PER_SOURCE <= sent <= PER_SOURCE * (1 + time.monotonic() - began)
    assert len(tap.take(sent)) == sent
    assert headgate.metrics().sum("headgate_action_packets_total", action="reject",
                                  result="over-budget") == 2000 - sent


def test_budgets_are_exact(replay):
    one_network = [(SECOND, p.udp(f"2001:db8:1::{n + 1:x}")) for n in range(30)]
    later = [(SECOND * 5 // 4, p.udp(p.SOURCE[6]))] * 10
    forged = [(10 * SECOND, p.udp(f"10.0.{n // 250}.{n % 250}")) for n in range(1500)]
    assert replay.verdicts(RULES, [(0, FIRST), *one_network, *later, *forged]) == [
        "pass admitted", *["reject out"] * PER_SOURCE, *["drop out"] * 10,
        *["reject out"] * 5, *["drop out"] * 5, *["reject out"] * IN_ALL, *["drop out"] * 500]


def test_observe_and_pause_send_nothing(headgate, link):
    frames = [p.ip(p.SOURCE[4], p.GRE, bytes(4))] * 3
    tap = start(headgate, link, "--observe")
    assert link.deliver(frames) == frames
    assert headgate.rule("out")["limited"] == 3
    headgate.daemon.stop()
    start(headgate, link)
    headgate.cli("pause")
    assert link.deliver(frames) == frames
    assert (tap.take(0), results(headgate)) == ([], {})
