# SPDX-License-Identifier: MIT
"""`tunnels`, and interfaces whose frames have no Ethernet header."""

import fcntl
import os
import socket
import struct
import time

import pytest
import yaml

from harness import packets as p, tunnels as t
from harness.capture import at_once
from harness.process import run, wait_until
from harness.tap import accept_xdp_frames

PROVIDER = {4: "172.16.9.9", 6: "100::9"}
TUNNELS = [{"type": kind, "from": ["172.16.0.0/16", "100::/64"]}
           for kind in ("ipip", "gre", "gue", "vxlan", "geneve")]
RULES = {"tunnels": TUNNELS, "deny": ["172.16.0.0/12", "100::/64", "198.51.100.66"],
         "allow": "198.51.100.7", "rules": [
             {"name": "game", "match": {"payload": {"text": "query"}}, "always": "drop"},
             {"name": "short", "match": {"proto": "udp", "length": [29, 49]}, "always": "drop"},
             {"name": "web", "match": {"ports": 443, "new": True}, "rate": "1/day", "burst": 2}]}
A = p.SOURCE[4]


@pytest.mark.parametrize("wrap", t.WRAPS, ids=lambda wrap: wrap.__name__)
@pytest.mark.sampled(every=3)
def test_a_wrapped_packet_meets_what_a_plain_one_does(replay, wrap):
    frames = [frame for source in (*p.SOURCE.values(), "198.51.100.66", "198.51.100.7")
              for frame in (*[p.tcp(source)] * 3, p.udp(source, payload=b"query"),
                            p.udp(source, payload=b"x"), p.icmp(source), p.udp(source, cut=8))]
    plain = replay.verdicts(RULES, at_once(frames))
    assert len(set(plain)) >= 7
    for outer in PROVIDER.values():
        assert replay.verdicts(RULES, at_once([wrap(outer, frame) for frame in frames])) == plain


def test_what_is_cut_nested_or_a_strangers(replay):
    outer, denied = PROVIDER[4], p.tcp("198.51.100.66", payload=bytes(99))
    neighbours = p.icmp("2001:db8:1::1", 135, ttl=255, payload=bytes(20))
    cases = [
        *((wrap(outer, denied[:-1]), "drop malformed") for wrap in t.WRAPS),
        *((wrap(outer, denied[:-1]) + bytes(9), "drop malformed") for wrap in t.WRAPS),
        *((wrap("203.0.113.1", denied), "pass unmatched") for wrap in t.WRAPS),
        *((wrap("172.17.0.1", p.tcp("198.51.100.7")), "drop deny") for wrap in t.WRAPS),
        *((wrap(outer, t.gre(A, denied)), "pass unmatched") for wrap in t.WRAPS),
        *((wrap(outer, neighbours), "pass unmatched") for wrap in t.WRAPS),
        (neighbours, "pass essential"),
        (p.ip(outer, p.GRE, b"\xb0\0\x08\0" + bytes(4)), "drop malformed"),
        (p.ip(outer, p.GRE, b"\0\0"), "drop malformed"),
        (p.ip(outer, p.GRE, bytes(4)), "pass not-ip"),  # a keepalive
        (t.vxlan(outer, p.ether(0x0806, bytes(28))), "pass not-ip"),
        (t.vxlan(outer, p.tagged(denied, p.DOT1Q)), "drop deny"),
        (p.tagged(t.gre(outer, p.tcp(A)), p.DOT1Q), "pass admitted"),
        (p.udp(outer, 4790, payload=bytes(8) + p.tcp(A)), "drop deny"),
        (t.gre(outer, p.tcp(A, payload=bytes(2000))[:1002], more=True), "pass admitted"),
        (t.gre(outer, p.tcp(A), offset=992), "drop deny")]
    verdicts = replay.verdicts(RULES, at_once([frame for frame, _ in cases]))
    assert list(enumerate(verdicts)) == list(enumerate(verdict for _, verdict in cases))


@pytest.mark.timed
def test_the_commands_see_the_inner_client(headgate, link):
    accept_xdp_frames(link)
    headgate.start({"rules": []})
    link.play([t.gre(PROVIDER[4], p.udp(A))], 500)
    wait_until(lambda: "inside tunnels" in headgate.cli("top").stdout, "the hint")
    headgate.write({**RULES, "rules": [{**RULES["rules"][2], "action": "reject",
                                       "match": {"proto": "tcp", "new": True}}]})
    headgate.cli("reload")
    top = headgate.cli("top").stdout
    assert A in top and "inside tunnels" not in top
    frames = [t.geneve(PROVIDER[6], p.tcp("192.0.2.9"))] * 3
    assert [frame for frame in link.deliver(frames) if frame in frames] == frames[:2]
    assert headgate.stats()["actions"] == [
        {"action": "reject", "result": "unanswerable", "packets": 1}]
    assert headgate.json("explain", "192.0.2.9")["reason"] == "web"
    assert yaml.safe_load(headgate.cli("config").stdout)["tunnels"][3] == {
        **TUNNELS[3], "port": 4789}


@pytest.mark.parametrize("tunnels, message", [
    ([{"type": "gre"}], "from"), ([{"type": "gre", "port": 1, "from": A}], "has no port"),
    ([{"type": "mpls", "from": A}], "geneve"), (TUNNELS * 2, "limit of 8")])
def test_bad_tunnels_are_refused(headgate, tunnels, message):
    headgate.write({"tunnels": tunnels, "rules": []})
    assert message in headgate.cli("check", "-c", headgate.rules_path, status=1).stderr


def open_tun(namespace):
    with namespace.entered():
        tun = namespace.lab.enter_context(open("/dev/net/tun", "r+b", buffering=0))
        fcntl.ioctl(tun, 0x400454ca, struct.pack("16sH", b"tun0", 0x1001))  # TUNSETIFF, no prefix
    namespace.ip("link set tun0 up", "address add 10.9.0.1/24 dev tun0")
    return tun


def test_a_tun_device_is_filtered_beside_an_ethernet_one(headgate, link, tmp_path):
    tun, server = open_tun(link.edge), link.edge.udp_server(9)
    headgate.interfaces.append("tun0")
    headgate.start({"mode": "auto", "tunnels": TUNNELS, "rules": [
        {"name": "replies", "match": {"source_ports": 53}, "always": "drop",
         "spare": "established"},
        {"name": "udp", "match": {"proto": "udp", "ports": 9}, "rate": "1/day", "burst": 2,
         "action": "reject"}]})
    monitor = headgate.background("monitor", "--count", 1, "--write", tmp_path / "seen.pcap")
    monitor.wait_for_log("watching")
    # Read as Ethernet, the last source would be the type of IPv4.
    for source in (*p.SOURCE.values(), "8.0.69.0"):
        for _ in range(3):
            tun.write(p.udp(source, payload=source.encode())[14:])
        assert [server.recv(99).decode() for _ in range(2)] == [source] * 2
    tun.write(t.gre(PROVIDER[4], p.udp(A))[14:])
    assert link.deliver([p.udp(A), p.udp("192.0.2.2")]) == [p.udp("192.0.2.2")]
    assert headgate.rule("udp").items() >= {"admitted": 7, "limited": 5}.items()
    assert monitor.wait() == 0
    assert f"{A}.40000 >" in run("tcpdump", "-nr", tmp_path / "seen.pcap").stdout

    asker = link.edge.socket(kind=socket.SOCK_DGRAM)
    asker.sendto(b"query", ("10.9.0.53", 53))
    for source in ("10.9.0.54", "10.9.0.53"):
        os.write(tun.fileno(), p.udp(source, asker.getsockname()[1], source_port=53,
                                     to="10.9.0.1")[14:])
    assert asker.recvfrom(99)[1][0] == "10.9.0.53"
    status = headgate.json("status")
    assert not status["degraded"] and status["warnings"] == []


@pytest.mark.parametrize("change", ["renamed", "moved"])
def test_a_tun_device_stays_filtered_under_another_name_or_namespace(lab, headgate, link, change):
    tun, home = open_tun(link.edge), link.edge
    headgate.interfaces = ["tun0"]
    headgate.start({"mode": "auto", "rules": [{"name": "udp", "always": "drop",
                                               "match": {"ports": 9}}]})
    if change == "renamed":
        home.ip("link set tun0 down", "link set tun0 name tun1", "link set tun1 up")
    else:
        home = lab.namespace("other")
        link.edge.ip(f"link set tun0 netns {home.name}")
        home.ip("link set tun0 up")
    wait_until(lambda: headgate.json("status")["warnings"])

    # The daemon looks at its interfaces once a second.
    sent, end = 0, time.monotonic() + 1.5
    while time.monotonic() < end:
        sent += bool(tun.write(p.udp(A)[14:]))
        time.sleep(0.1)
    assert headgate.rule("udp")["limited"] == sent
