# SPDX-License-Identifier: MIT
"""What trust, an open connection and an automatic ban do to a source's packets."""

import ctypes
import mmap
import socket
import struct
import threading
import time

import pytest

from harness.bans import CHANGED, UNCHANGED, listed, passing
from harness.packets import ACK, SYN, UDP, ip, tcp, udp
from harness.process import wait_until

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
AUTO_BAN = "rules: [{name: probe, match: {ports: 7}, rate: 1/day, burst: 2, %s}]"


def admitted(link, source, count=10, port=9):
    return len(link.deliver([udp(source, port)] * count))


def lookups(headgate):
    """hg_shared.marks: a bit for each table in which a packet must look."""
    fd = ctypes.CDLL("libbpf.so.1").bpf_obj_get(bytes(next(headgate.pin_dir.glob("*/shared"))))
    with open(fd), mmap.mmap(fd, 8) as shared:
        return struct.unpack("II", shared)[1]


def test_a_trusted_source_is_spared_until_its_trust_ends(headgate, link):
    headgate.start("rules: [{name: all, rate: 1/day, burst: 2, spare: [trusted]}]")
    assert headgate.cli("trust", "192.0.2.1", "2001:db8:1::1", "203.0.113.0/24").stderr == ""
    assert 800 < listed(headgate, "trusted")["192.0.2.1"]["seconds_left"] <= 900
    for source in ("192.0.2.1", "2001:db8:1::2", "203.0.113.9"):
        assert admitted(link, source) == 10
    assert admitted(link, "192.0.2.2") == 2
    assert headgate.rule("all")["spared"] == 30
    assert headgate.json("untrust", "192.0.2.1") == CHANGED
    assert headgate.json("untrust", "192.0.2.1") == UNCHANGED
    assert admitted(link, "192.0.2.1") == 2  # nothing was charged while it was spared
    headgate.cli("ban", "203.0.113.9")
    assert admitted(link, "203.0.113.9") == 0
    headgate.cli("trust", "192.0.2.2", "--for", "500ms")
    headgate.daemon.kill()
    wait_until(lambda: not passing(link, "192.0.2.2"), "the trust to end")


def test_a_repeat_renews_trust_and_it_warns_if_no_rule_cares(headgate):
    headgate.start()
    assert "no rule" in headgate.cli("trust", "192.0.2.1", "--for", "1h").stderr
    wait_until(lambda: listed(headgate, "trusted")["192.0.2.1"]["seconds_left"] < 3599)
    began = time.monotonic()
    assert headgate.json("trust", "192.0.2.1", "--for", "1m") == UNCHANGED
    assert headgate.json("trust", "192.0.2.1", "--for", "1h") == CHANGED
    assert listed(headgate, "trusted")["192.0.2.1"]["seconds_left"] >= 3600 - (
        time.monotonic() - began)
    assert headgate.daemon.log.count("trust 192.0.2.1") == 1


def test_the_trusted_tier_comes_after_a_prefix_tier(headgate, link):
    headgate.start("""
        rules:
          - name: all
            rate: 1/day
            burst: 2
            overrides:
              - {from: trusted, rate: 1/day, burst: 5}
              - {from: 203.0.113.0/24, rate: 1/day, burst: 3}
        """)
    assert admitted(link, "192.0.2.3") == 2
    assert headgate.cli("trust", "192.0.2.1", "192.0.2.3", "203.0.113.1").stderr == ""
    assert [admitted(link, source) for source in
            ("192.0.2.1", "192.0.2.2", "192.0.2.3", "203.0.113.1")] == [5, 2, 3, 3]


def connected_pair(link, version):
    """A connection that the edge opens to port 443 of the client, and its listener's end."""
    listener = link.client.socket(FAMILY[version])
    listener.bind((link.client_address[version], 443))
    listener.listen()
    outgoing = link.edge.socket(FAMILY[version])
    outgoing.connect((link.client_address[version], 443))
    return outgoing, listener.accept()[0]


@pytest.mark.parametrize("version", [4, 6])
def test_a_download_loses_nothing_beside_a_flood_from_its_port(headgate, link, version):
    headgate.start("rules: [{name: tcp, match: {proto: tcp}, rate: 1/day, burst: 100, "
                   "spare: [established]}]")
    size, source = 100 << 20, link.client_address[version]
    link.offload(True)
    download, server = connected_pair(link, version)
    flood = link.flood(tcp(source, 9999, ACK, source_port=443), rate=20000, count=20000)
    sender = threading.Thread(target=server.sendall, args=[bytes(size)])
    with server:
        sender.start()
        while size:
            size -= len(download.recv(1 << 20))
        sender.join()
        sent = flood.wait().packets
        link.deliver([])
        counters = headgate.rule("tcp")
    assert (counters["admitted"], counters["limited"]) == (100, sent - 100)
    assert counters["spared"] > 1000


def test_only_a_live_connection_is_established(headgate, link):
    headgate.start("rules: [{name: tcp, match: {proto: tcp}, always: drop, spare: [established]}]")
    listener = link.edge.socket()
    listener.bind(("", 80))
    listener.listen()
    outgoing, server = connected_pair(link, 4)
    peer, port = link.client_address[4], outgoing.getsockname()[1]

    def passes(port, flags):
        return bool(link.deliver([tcp(peer, port, flags, source_port=443)]))

    assert passes(port, ACK)
    assert not passes(port, SYN)
    assert not passes(80, ACK)
    outgoing.close()
    assert server.recv(1) == b""
    server.close()
    wait_until(lambda: link.edge.run("ss", "-Ht", "state", "time-wait").stdout, "TIME_WAIT")
    assert not passes(port, ACK)


def test_a_half_open_connection_is_not_established(headgate, link):
    headgate.start("""
        rules:
          - {name: new, match: {new: true}, always: pass}
          - {name: tcp, match: {proto: tcp}, always: drop, spare: [established]}
        """)
    link.edge.ip("neighbour add 198.18.0.9 lladdr 02:00:00:00:00:09 dev e0")  # nobody answers
    listener = link.edge.socket()
    listener.bind(("", 80))
    listener.listen()
    assert link.deliver([tcp("198.18.0.9", 80)])
    wait_until(lambda: link.edge.run("ss", "-Ht", "state", "syn-recv").stdout, "SYN_RECV")
    assert not link.deliver([tcp("198.18.0.9", 80, ACK)])


def dns_answer(source):
    """4,000 bytes in three fragments."""
    datagram = struct.pack("!HHHH", 53, 5353, 4008, 0) + bytes(4000)
    return [ip(source, UDP, datagram[offset:offset + 1448], offset=offset, more=offset < 2896)
            for offset in (0, 1448, 2896)]


def test_reflected_dns_fragments_are_limited_and_the_resolver_passes(headgate, link):
    headgate.start("""
        rules:
          - {name: resolver, match: {proto: udp, from: 198.18.0.53}, always: pass}
          - {name: fragments, match: {proto: udp, fragment: true}, per: all, rate: 1/day, burst: 6}
          - {name: answers, match: {proto: udp, source_ports: 53}, per: all, rate: 1/day, burst: 6}
        """)
    stub = link.edge.udp_server(5353)
    flood = [frame for i in range(100) for frame in dns_answer(f"203.0.113.{i}")]
    flood += [frame for i in range(100) for frame in dns_answer(f"2001:db8:{i}::53")]
    own = dns_answer("198.18.0.53")
    assert link.deliver(flood + own) == flood[:6] + own
    assert headgate.rule("fragments")["limited"] == len(flood) - 6
    answers = [stub.recvfrom(5000) for _ in range(3)]
    assert (len(answers[2][0]), answers[2][1][0]) == (4000, "::ffff:198.18.0.53")


def test_an_automatic_ban_is_enforced_logged_listed_and_lifted(headgate, link):
    headgate.start(AUTO_BAN % "per: {ipv4: 24}, ban: {after: 5, for: 10m}")
    assert admitted(link, "192.0.2.1", 6, port=7) == 2
    assert passing(link, "192.0.2.9") == ["192.0.2.9"]
    admitted(link, "192.0.2.1", 1, port=7)
    admitted(link, "2001:db8:1::1", 7, port=7)
    assert passing(link, "192.0.2.9", "2001:db8:1::9", "192.0.3.1") == ["192.0.3.1"]
    ban = listed(headgate, "bans")["192.0.2.0/24"]
    assert (ban["origin"], ban["rule"]) == ("auto", "probe") and 500 < ban["seconds_left"] <= 600
    headgate.daemon.wait_for_log("ban 192.0.2.0/24 for 10m, by rule probe")
    wait_until(lambda: headgate.metrics().sum("headgate_marks", table="auto_bans") == 2)
    assert "automatic ban on 192.0.2.0/24" in headgate.cli("unban", "192.0.2.1").stderr
    assert headgate.json("unban", "192.0.2.0/24", "2001:db8:1::1") == CHANGED
    assert len(passing(link, "192.0.2.9", "2001:db8:1::9")) == 2
    assert headgate.daemon.log.count("ban 192.0.2.0/24 for") == 1


def test_a_storm_of_automatic_bans_is_logged_in_a_few_lines(headgate, link):
    headgate.start(AUTO_BAN % "ban: {after: 1}")
    link.deliver([udp(f"10.0.{i // 250}.{i % 250}", 7) for i in range(2000) for _ in range(3)])
    wait_until(lambda: headgate.metrics().sum("headgate_marks", table="auto_bans") == 2000)
    assert "more; `headgate list bans` has them" in headgate.daemon.log
    assert headgate.daemon.log.count("by rule probe") < 200
    assert len(listed(headgate, "bans")) == 2000


def test_a_flood_that_fills_the_automatic_bans_takes_nothing_from_the_operator(headgate, link):
    headgate.start("sources: 1048576\n" + AUTO_BAN % "spare: [trusted], ban: {after: 1}")
    headgate.cli("ban", "192.0.2.1")
    headgate.cli("trust", "192.0.2.2")
    link.flood(udp("240.0.0.0", 7, to="203.0.113.1"), sources=300_000, count=900_000,
               seconds=120).wait()
    link.deliver([])
    assert headgate.metrics().sum("headgate_marks_failures_total", table="auto_bans") > 0

    headgate.cli("ban", "192.0.2.3")
    assert [admitted(link, f"192.0.2.{n}", port=7) for n in (1, 2, 3, 4)] == [0, 10, 0, 2]
    assert passing(link, "192.0.2.4"), "with no room for its ban, it is only limited"


def test_a_ban_outlives_its_rule_and_then_costs_nothing(headgate, link):
    headgate.start(AUTO_BAN % "ban: {after: 1, for: forever}")
    admitted(link, "192.0.2.1", 3, port=7)
    headgate.cli("ban", "192.0.2.2", "203.0.113.0/24")
    headgate.cli("trust", "192.0.2.2", "203.0.113.0/24", "--for", "1ms")
    for name in ("second", "third"):  # the third gets the first one's counters
        headgate.write(f"rules: [{{name: {name}, rate: 1000/s}}]")
        headgate.cli("reload")
    wait_until(lambda: lookups(headgate) == 0b01101, "the trust to be swept")
    assert passing(link, "192.0.2.1") == []
    assert "rule" not in listed(headgate, "bans")["192.0.2.1"]
    headgate.cli("unban", "192.0.2.1", "192.0.2.2", "203.0.113.0/24")
    wait_until(lambda: lookups(headgate) == 0, "the lookups to stop")
    headgate.cli("ban", "192.0.2.2")
    assert passing(link, "192.0.2.2") == []


def test_trust_in_one_address_does_not_refill_its_neighbours(headgate, link):
    headgate.start({"rules": [{"name": "all", "rate": "1/h", "burst": 2,
                               "overrides": [{"from": "trusted", "rate": "1/h", "burst": 20}]}]})
    headgate.cli("trust", "2001:db8:5::1/128")
    turns = ([udp("2001:db8:5::1")] * 3 + [udp("2001:db8:5::2")]) * 20
    assert len(link.deliver(turns)) == 20 + 2
