# SPDX-License-Identifier: MIT
"""docs/nftables.md: each pair of rules passes the same packets, and the recipes work."""

import collections
import functools
import itertools
import re
import select
import socket

import pytest
import yaml

from harness import packets
from harness.network import BUFFER_BYTES, SO_RCVBUFFORCE
from harness.process import REPOSITORY, wait_until

PAGE = (REPOSITORY / "docs/nftables.md").read_text()
SECTIONS = {heading: re.findall(r"^```\w+\n(.*?)^```", text, re.M | re.DOTALL)
            for heading, text in re.findall(r"^#+ (.*?)\n(.*?)(?=^#|\Z)", PAGE, re.M | re.DOTALL)}
PAIRS = [heading for heading in itertools.takewhile("What stays in nftables".__ne__, SECTIONS)
         if SECTIONS[heading]]

# Two neighbours in one /24 or /64, and a stranger.
SOURCES = {4: ["192.0.2.1", "192.0.2.2", "203.0.113.1"],
           6: ["2001:db8:1::1", "2001:db8:1::2", "2001:db8:1:1::1"]}
LAST = "198.51.100.1"  # sends the packet that marks the end
PERIOD_S = {"s": 1, "second": 1, "min": 60, "minute": 60}
RATE = re.compile(r"(\d+)( kbytes|KiB)?/(second|minute|min|s)\b")


def slowed(rules):
    """No packet is then earned in 25 s. A rate per day overflows netfilter's arithmetic."""
    return RATE.sub(r"\1\2/hour", rules)


def rates(rules):
    """As (count, whether of KiB, seconds)."""
    return ({(int(count), bool(kib), PERIOD_S[period])
             for count, kib, period in RATE.findall(rules)} |
            {(int(hits) - 1, False, int(seconds))
             for seconds, hits in re.findall(r"--seconds (\d+) --hitcount (\d+)", rules)})


def load(edge, rules):
    if rules.startswith("iptables"):
        edge.run("sh", "-ec", rules)
        return
    if not rules.startswith("table"):
        rules = "table inet t { chain c { type filter hook input priority 0\n" + rules + "}\n}"
    edge.run("nft", "-f", "-", input=rules)


@functools.cache
def traffic(source):
    """More than every burst on the page, and packets that each rule must leave alone."""
    ports = itertools.count(1024)
    return [
        *(packets.tcp(source, port, flags, source_port=next(ports))
          for port in (80, 443, 22, 8080)
          for flags in [packets.SYN] * 120 + [packets.SYN | packets.ACK] * 3),
        *(packets.udp(source, port, source_port=next(ports))
          for port in (27015, 27115, 27116, 443) for _ in range(60)),
        *[packets.sized(source, 1400, 3478)] * 240,
        *[packets.icmp(source)] * 30,
        *[packets.icmp(source, 13 if packets.version_of(source) == 4 else 200)] * 3]


def received(link, frames):
    """Counts what gets past XDP and the input chains, by source, protocol and port or ICMP type."""
    taps = {(family, proto): link.edge.socket(family, socket.SOCK_RAW, proto)
            for family, icmp in ((socket.AF_INET, packets.ICMP), (socket.AF_INET6, packets.ICMPV6))
            for proto in (packets.TCP, packets.UDP, icmp)}
    for tap in taps.values():
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    end = link.edge.socket(socket.AF_INET, socket.SOCK_RAW, 253)
    link.send([*frames, packets.ip(LAST, 253, bytes(8))])
    end.recv(1)

    counts = collections.Counter()
    for (family, proto), tap in taps.items():
        while select.select([tap], [], [], 0)[0]:
            data, (source, *_) = tap.recvfrom(64)
            header = data[20:] if family == socket.AF_INET else data
            kind = (int.from_bytes(header[2:4], "big") if proto in (packets.TCP, packets.UDP) else
                    header[0])
            if source in SOURCES[packets.version_of(source)]:
                counts[source, proto, kind] += 1
    return counts


@pytest.mark.parametrize("heading", PAIRS)
@pytest.mark.sampled(every=3)
def test_a_pair_passes_the_same_packets(lab, link, headgate, heading):
    theirs, ours = SECTIONS[heading]
    assert rates(theirs) == rates(ours) != set()
    sources = SOURCES[4] + (SOURCES[6] if "ip6" in theirs else [])
    frames = [frame for source in sources for frame in traffic(source)]

    twin = lab.link(lab.namespace("client"), lab.namespace("netfilter"))
    load(twin.edge, slowed(theirs))
    headgate.start({"sources": 4096, "rules": yaml.safe_load(slowed(ours))})

    passed = received(link, frames)
    assert passed == received(twin, frames)
    assert 0 < headgate.stats()["refused"] == len(frames) - sum(passed.values())


HOARDER = "198.51.100.7"
CAP = 100


class Site:
    """A server that accepts and never closes, behind the rules of "Idle connections"."""

    def __init__(self, link, headgate):
        self.link, self.accepted = link, []
        link.client.ip(*(f"address add {address} dev {link.client_name} nodad"
                         for address in SOURCES[6]),
                       f"address add {HOARDER} dev {link.client_name}")
        link.edge.ip(f"route add {HOARDER} dev {link.name}",
                     f"route add 2001:db8:1::/48 via {link.client_address[6]}")
        ours, theirs = SECTIONS["Idle connections"]
        headgate.start({"sources": 4096, "rules": yaml.safe_load(ours)})
        load(link.edge, theirs)
        self.server = link.edge.socket(socket.AF_INET6)
        self.server.bind(("", 443))
        self.server.listen()

    def connect(self, source):
        """The client's socket, or None if it was refused."""
        version = packets.version_of(source)
        client = self.link.client.socket(socket.AF_INET if version == 4 else socket.AF_INET6)
        client.bind((source, 0))
        try:
            client.connect((self.link.edge_address[version], 443))
        except ConnectionRefusedError:
            client.close()
            return None
        self.accepted.append(self.link.edge.lab.enter_context(self.server.accept()[0]))
        return client

    def fill(self, source):
        clients = [self.connect(source) for _ in range(CAP)]
        assert all(clients)
        assert not self.connect(source)
        return clients

    def open_from(self, source):
        return len(self.link.edge.run("ss", "-Htn", "dst", source).stdout.splitlines())


@pytest.fixture
def site(link, headgate):
    return Site(link, headgate)


def test_ct_count_caps_an_ipv6_network_until_it_closes_a_connection(site):
    first, neighbour, stranger = SOURCES[6]
    clients = site.fill(first)
    assert not site.connect(neighbour)
    assert site.connect(stranger)

    clients[0].close()
    site.accepted[0].close()
    wait_until(lambda: site.connect(neighbour), "a free place")


def test_a_ban_leaves_connections_open_and_ss_closes_them(site, link, headgate):
    ban, close = (line.split() for line in SECTIONS["Closing them"][0].splitlines())
    site.fill(HOARDER)
    assert site.connect(link.client_address[4])

    headgate.cli(*ban[1:])
    assert site.open_from(HOARDER) == CAP
    link.edge.run(*close)
    assert site.open_from(HOARDER) == 0
    assert site.open_from(link.client_address[4]) == 1

    headgate.cli("unban", HOARDER)
    wait_until(lambda: site.connect(HOARDER), "a free place")


def test_deleting_conntrack_entries_resets_the_count_but_closes_nothing(site, link):
    site.fill(HOARDER)
    link.edge.run(*SECTIONS["Closing them"][1].split())
    wait_until(lambda: site.connect(HOARDER), "a free place")
    assert site.open_from(HOARDER) == CAP + 1
