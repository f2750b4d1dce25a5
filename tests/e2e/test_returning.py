# SPDX-License-Identifier: MIT
"""`spare: [returning]`: a flood of forged sources is shed, and real clients still get in."""

import contextlib
import ipaddress
import socket
import struct
import time

import pytest

from harness.nginx import start_nginx
from harness.packets import ACK, FIN, RST, SYN, tcp, udp, version_of
from harness.process import DEADLINE_S, run, wait_until
from harness.program import pinned_words

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
PROBE_PORT = 9

# After the first, it passes only what it spares.
PROBE = {"name": "probe", "match": {"proto": "udp", "ports": PROBE_PORT}, "per": "all",
         "rate": "1/day", "spare": ["returning"]}


@pytest.fixture
def is_returning(headgate, link):
    headgate.start({"sources": 1024, "rules": [PROBE]})
    start_nginx(link.edge)
    link.deliver([udp("192.0.2.1", PROBE_PORT)])
    return lambda source: bool(link.deliver([udp(source, PROBE_PORT)]))


@contextlib.contextmanager
def connected(link, source):
    version = version_of(source)
    with link.client.call(socket.socket, FAMILY[version]) as client:
        client.settimeout(DEADLINE_S)
        client.bind((source, 0))
        client.connect((link.edge_address[version], 80))
        yield client


def fetch(link, source):
    with connected(link, source) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert client.makefile("rb").read().endswith(b"hello\n")


@pytest.mark.parametrize("version, neighbour, counts", [(4, "198.18.0.3", False),
                                                        (6, "2001:db8:ffff::9", True)])
@pytest.mark.parametrize("cookies", [1, 2], ids=["plain", "syn-cookies"])
def test_an_empty_connection_is_enough(headgate, link, is_returning, version, neighbour, counts,
                                       cookies):
    link.edge.sysctl("ipv4/tcp_syncookies", cookies)
    client = link.client_address[version]
    assert not is_returning(client)
    with connected(link, client):
        pass
    wait_until(lambda: is_returning(client), "the close to arrive")
    assert is_returning(neighbour) == counts
    assert not is_returning("2001:db8:ffff:1::1")
    assert headgate.json("status")["tables"]["returning"] == {"used": 1, "capacity": 1024}


def test_forged_packets_make_no_source_returning_and_evict_none(link, is_returning):
    client, forged = link.client_address[4], "198.18.0.77"
    fetch(link, client)
    link.deliver([tcp(forged, 80, flags) for flags in (SYN, ACK, SYN | ACK, FIN | ACK, RST)])
    for flags in (SYN, ACK):
        link.flood(tcp("240.0.0.0", 80, flags), count=20_000, sources=20_000).wait()
    assert not is_returning(forged) and not is_returning("240.0.78.31")
    assert is_returning(client)


def test_an_unanswered_call_from_this_host_proves_nothing(link, is_returning):
    called, caller = "198.18.0.77", link.edge.socket()
    caller.setblocking(False)
    caller.connect_ex((called, 443))
    link.deliver([tcp(called, caller.getsockname()[1], SYN | ACK, source_port=443)])
    assert not is_returning(called)


def test_it_lasts_an_hour_and_outlives_the_daemon(headgate, link, is_returning):
    def backdate(seconds):
        [(index, entry)] = [each for each in enumerate(pinned_words(headgate, "returning"))
                            if each[1]]
        until_s = time.monotonic_ns() + (3600 - seconds) * 10**9 >> 30
        ways = [until_s << 32 | entry & 0xffffffff if way == index % 8 else 0 for way in range(8)]
        run("/usr/sbin/bpftool", "map", "update", "pinned", headgate.pin_dir / "maps-v3/returning",
            "key", *struct.pack("I", index // 8), "value", *struct.pack("8Q", *ways))

    client = link.client_address[4]
    fetch(link, client)
    headgate.daemon.kill()
    headgate.start()
    backdate(3500)
    assert is_returning(client)
    facts = headgate.json("explain", client)
    assert 0 < facts["returning"]["seconds_left"] <= 100 and facts["rules"][0]["spared"]
    assert "returning" in headgate.cli("explain", client).stdout
    backdate(3601)
    assert headgate.json("explain", client)["reason"] == "probe"
    assert not is_returning(client)
    fetch(link, client)
    assert is_returning(client)


@pytest.mark.parametrize("version", [4, 6])
def test_a_syn_flood_at_twenty_times_the_rate_is_shed(headgate, link, version):
    rate, burst = 500, 100
    headgate.start({"rules": [{
        "name": "shed", "match": {"proto": "tcp", "ports": 80, "new": True}, "per": "all",
        "rate": f"{rate}/s", "burst": burst, "spare": ["returning"]}]})
    start_nginx(link.edge)
    network, step, forged = {4: ("198.19.0.0/16", 1, "240.0.0.0"),
                             6: ("2001:db8:c::/48", 1 << 64, "2001:db8:f000::1")}[version]
    clients = [str(ipaddress.ip_network(network)[number * step]) for number in range(1, 51)]
    link.client.ip(*(f"address add {client} dev {link.client_name}" + " nodad" * (version == 6)
                     for client in clients))
    link.edge.ip(f"route add {network} via {link.client_address[version]}")
    for client in clients:
        fetch(link, client)

    start_s, before = time.monotonic(), headgate.rule("shed")
    flood = link.flood(tcp(forged, 80), rate=20 * rate, sources=1 << 24)
    wait_until(lambda: headgate.rule("shed")["limited"] > 10 * rate, "the flood to be limited")
    for client in clients * 6:
        fetch(link, client)
    sent = flood.stop()
    link.deliver([])

    shed = {key: count - before[key] for key, count in headgate.rule("shed").items()
            if key != "name"}
    assert shed["admitted"] <= burst + rate * (time.monotonic() - start_s)
    # No client's SYN was charged or sent twice: every one got in at the first try.
    assert shed["admitted"] + shed["limited"] == sent.packets
    assert shed["spared"] == 6 * len(clients)
