# SPDX-License-Identifier: MIT
"""Captures of both directions, with floods and real clients, to replay under `protect`."""

import collections
import random
import socket

from .capture import SECOND
from .packets import ACK, EDGE, RST, SOURCE, SYN, UDP, fragments, icmp, ip, quic, tcp, udp

FLOOR = 50
FLOOD_PER_S = 40 * FLOOR
RULES = {"sources": 1024, "protect": {"floor": f"{FLOOR}/s"}, "rules": []}
SERVED = ["--to", "198.18.0.0/24", "--to", "2001:db8:ffff::/64"]
RTT_S = 0.05
VXLAN = bytes.fromhex("0800000000002a00") + bytes(40)
GENEVE = bytes.fromhex("0000655800002a00") + bytes(40)
TIMESTAMPS = bytes.fromhex("0101080a") + bytes(8)


class Capture:
    """Collects labelled packets, and counts how many of each label pass."""

    def __init__(self, version=4):
        self.version, self.edge = version, EDGE[version]
        self.rng, self.packets = random.Random(1), []

    def stranger(self):
        high, low = self.rng.randrange(0x100, 0x6000), self.rng.randrange(0x10000)
        return (f"2001:db8:{high:x}:{low:x}::1" if self.version == 6 else
                socket.inet_ntoa((high << 16 | low).to_bytes(4, "big")))

    def port(self):
        return self.rng.randrange(20000, 30000)

    def add(self, at_s, label, *frames):
        self.packets += [(round(at_s * SECOND), label, frame) for frame in frames]

    def stream(self, label, make, per_s, start_s, end_s):
        for number in range(int(per_s * (end_s - start_s))):
            made = make(self)
            self.add(start_s + number / per_s, label, *(made if isinstance(made, list) else [made]))

    def connect(self, at_s, label, source, port=443, retry_after_s=None):
        client = {"source_port": self.port()}
        if retry_after_s:
            self.add(at_s, "first try", tcp(source, port, **client))
            at_s += retry_after_s
        self.add(at_s, label, tcp(source, port, **client))
        self.add(at_s, None, tcp(self.edge, client["source_port"], SYN | ACK, source_port=port,
                                 to=source, sequence=700, acknowledged=2))
        self.add(at_s + RTT_S, label,
                 tcp(source, port, ACK, sequence=2, acknowledged=701, **client))

    def ask(self, at_s, label, source, port=53):
        source_port = self.port()
        self.add(at_s, label, udp(source, port, source_port=source_port))
        self.add(at_s, None, udp(self.edge, source_port, source_port=port, to=source))

    def in_order(self):
        """A flood wins a tie, or a client at a round time would get the token that is due."""
        return sorted(self.packets, key=lambda packet: (
            packet[0], packet[1] != "flood" and packet[1] not in FLOODS))

    def run(self, replay, rules=RULES):
        packets = self.in_order()
        lines = replay.run(rules, [(at_ns, frame) for at_ns, _, frame in packets], "--verdicts",
                           *SERVED).stdout.splitlines()
        self.sent, self.refused = collections.Counter(), collections.defaultdict(list)
        for number, verdict, reason in map(str.split, lines):
            at_ns, label, _ = packets[int(number) - 1]
            self.sent[label] += 1
            if verdict != "pass":
                assert reason == "(protect)"
                self.refused[label].append(at_ns / SECOND)
        return self

    def passed(self, label):
        return self.sent[label] - len(self.refused[label])


def with_peers(capture, count, frames):
    """Yields IPv4 `frames` again for each of many peers, far faster than building them. They must
    have been built for SOURCE."""
    placeholder = socket.inet_aton(SOURCE[4])
    for _ in range(count):
        peer = capture.rng.randrange(1 << 24, 0x60 << 24).to_bytes(4, "big")
        yield [frame.replace(placeholder, peer) for frame in frames]


def reflector(capture, count=100):
    number = capture.rng.randrange(count)
    return f"2001:db8:7:{number}::1" if capture.version == 6 else f"203.0.113.{number}"


def rtp(number):
    return b"\x80\x21" + (number % 65536).to_bytes(2, "big") + bytes(40)


def carpet(capture):
    host = capture.rng.randrange(10, 210)
    return f"2001:db8:ffff::{host:x}" if capture.version == 6 else f"198.18.0.{host}"


def reflected(capture, port):
    return fragments(reflector(capture), port, source_port=53, size=3000,
                     identity=capture.rng.randrange(65536))


FLOODS = {
    "syn": lambda c: tcp(c.stranger(), source_port=c.port()),
    "syn-any-port": lambda c: tcp(c.stranger(), c.rng.randrange(1, 65536)),
    "carpet": lambda c: tcp(c.stranger(), to=carpet(c)),
    "ack": lambda c: tcp(c.stranger(), 443, ACK, source_port=c.port(), acknowledged=9),
    "rst": lambda c: tcp(c.stranger(), 443, RST, source_port=c.port()),
    "quic": lambda c: quic(c.stranger(), source_port=c.port()),
    "dns": lambda c: udp(c.stranger(), 53, source_port=c.port()),
    "udp-any-port": lambda c: udp(c.stranger(), c.rng.randrange(1, 65536)),
    "icmp": lambda c: icmp(c.stranger()),
    "any-protocol": lambda c: ip(c.stranger(), c.rng.randrange(143, 253), bytes(20)),
    "reflection": lambda c: reflected(c, c.port()),
    "reflection-open-port": lambda c: reflected(c, 53),
    "orphans": lambda c: ip(reflector(c), UDP, bytes(80), offset=1480),
    "one-stray-source": lambda c: tcp(SOURCE[c.version], 443, ACK, payload=b"data"),
    "one-source-closed-port": lambda c: tcp(SOURCE[c.version], 81),
    "one-source-any-port": lambda c: udp(SOURCE[c.version], c.port()),
    "one-source-same-ack": lambda c: tcp(SOURCE[c.version], 443, ACK, source_port=c.port() // 16),
    "ack-any-port": lambda c: tcp(c.stranger(), c.port(), ACK, source_port=c.port()),
    "any-stray": lambda c: tcp(
        c.stranger(), c.port(), c.rng.choice([ACK, ACK, SYN | ACK, RST]),
        payload=c.rng.choice([b"", b"data"]), tcp_options=c.rng.choice([b"", TIMESTAMPS])),
    "unlisted-reflection": lambda c: udp(reflector(c), c.port(), source_port=27015),
    "unlisted-reflection-open-port": lambda c: fragments(
        reflector(c, 250), 53, source_port=27015, size=3000, identity=c.rng.randrange(65536)),
    "memcached-to-dns": lambda c: udp(reflector(c), 53, source_port=11211,
                                      payload=bytes([0, 0, 0, 0, 0, 1, 0, 0]) + b"VALUE a"),
    "reflection-overlay-port": lambda c: reflected(c, 4789),
    "few-reflectors": lambda c: udp(reflector(c, 3), 514, source_port=11211),
    "reflection-equal-ports": lambda c: udp(reflector(c), 1900, source_port=1900),
    "one-source-counting": lambda c: tcp(SOURCE[c.version], 443, ACK, to=carpet(c),
                                         sequence=len(c.packets)),
    "pairs-of-acks": lambda c: [tcp(source, 443, ACK, acknowledged=number)
                                for source in [c.stranger()] for number in (1, 2)],
}
