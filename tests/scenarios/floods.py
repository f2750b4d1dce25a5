# SPDX-License-Identifier: MIT
"""The floods. Each takes an IP version and the target's address, and returns its patterns."""

import collections
import random

from harness import packets
from model.floods import SYN_OPTIONS, dns_query

# In `frame`, the bits that are set in `mask` are random. See forger.c.
Pattern = collections.namedtuple("Pattern", "frame mask checksum_offset")

FORGED_PORTS = range(0x4000, 0x8000)  # Real clients' ports are higher.
FORGED = {4: "64.0.0.0", 6: "3fff::"}
VICTIM = {4: "10.255.0.1", 6: "2001:db8:bfff::1"}  # the real client whose address `own` forges

SOURCE_MASK = {4: bytes(26) + b"\x1f\xff\xff\xff", 6: bytes(24) + b"\x0f" + b"\xff" * 13}
TRANSPORT_OFFSET = {4: 34, 6: 54}
PORT_MASK = b"\x3f\xff"
SOURCE_PORT = {"source_port": FORGED_PORTS[0]}

FLOODS = {}


def flood(function):
    FLOODS[function.__name__.replace("_", "-")] = function
    return function


def _tcp(version, to, flags, source=None, **options):
    """The source is random unless it is given."""
    frame = packets.tcp(source or FORGED[version], 443, flags, to=to, **SOURCE_PORT, **options)
    offset = TRANSPORT_OFFSET[version]
    mask = (b"" if source else SOURCE_MASK[version]).ljust(offset, b"\0") + PORT_MASK + bytes(2)
    return Pattern(frame, mask + b"\xff" * (8 if flags & packets.ACK else 4), offset + 16)


def _udp(version, to, port, payload, payload_mask, port_mask=bytes(2)):
    frame = packets.udp(FORGED[version], port, to=to, payload=payload, **SOURCE_PORT)
    offset = TRANSPORT_OFFSET[version]
    mask = SOURCE_MASK[version].ljust(offset, b"\0") + PORT_MASK + port_mask + bytes(4)
    return Pattern(frame, mask + payload_mask, offset + 6)


@flood
def none(version, to):
    return []


@flood
def syn(version, to):
    return [_tcp(version, to, packets.SYN, tcp_options=SYN_OPTIONS)]


@flood
def ack(version, to):
    return [_tcp(version, to, packets.ACK)]


@flood
def udp(version, to):
    """Half looks like open QUIC connections, and half goes to ports 8192 to 16383."""
    return [_udp(version, to, 443, b"@" + bytes(60), b"\x3f" + b"\xff" * 24),
            _udp(version, to, 0x2000, bytes(300), b"\xff" * 24, port_mask=b"\x1f\xff")]


@flood
def quic(version, to):
    """Initials that claim too great a length. The server discards those cheaply, so clients do
    well under `pause`, which makes the comparison strict."""
    header = bytes.fromhex("c00000000108") + bytes(8) + b"\x08" + bytes(8) + b"\x00\x7f\xff"
    mask = bytes(6) + b"\xff" * 8 + b"\0" + b"\xff" * 8
    return [_udp(version, to, 443, header.ljust(1200, b"\0"), mask)]


@flood
def dns(version, to):
    """Queries with random labels."""
    query = dns_query(random.Random(0), "h" * 12 + ".example.com")
    return [_udp(version, to, 53, query, b"\xff\xff" + bytes(11) + b"\x07" * 12)]


@flood
def fragments(version, to):
    """Reflected DNS answers, each in three fragments."""
    source, offset = FORGED[version], TRANSPORT_OFFSET[version]
    datagram = packets.udp(source, 0x2000, to=to, source_port=53, payload=bytes(3592))[offset:]
    first_checksum_offset = offset + (8 if version == 6 else 0) + 6
    return [Pattern(packets.ip(source, packets.UDP, datagram[start:start + 1200], to=to,
                               offset=start, more=start < 2400),
                    SOURCE_MASK[version], 0 if start else first_checksum_offset)
            for start in (0, 1200, 2400)]


@flood
def rst(version, to):
    return [_tcp(version, to, packets.RST)]


@flood
def icmp(version, to):
    frame = packets.icmp(FORGED[version], to=to, payload=bytes(56))
    # ICMPv4's checksum does not cover the source, so there the forger corrects unused bytes.
    return [Pattern(frame + bytes(2), SOURCE_MASK[version],
                    len(frame) if version == 4 else TRANSPORT_OFFSET[version] + 2)]


@flood
def reflection(version, to):
    """Reflected NTP answers, to an open port."""
    frame = packets.udp(FORGED[version], 443, to=to, source_port=123, payload=bytes(440))
    return [Pattern(frame, SOURCE_MASK[version], TRANSPORT_OFFSET[version] + 6)]


@flood
def one_source(version, to):
    """Stray segments from one heavy source."""
    return [_tcp(version, to, packets.ACK, FORGED[version])]


@flood
def mixed(version, to):
    return [pattern for each in (syn, ack, rst, udp, quic, dns, fragments, icmp)
            for pattern in each(version, to)]


@flood
def rush(version, to):
    """No flood, but the real client `newcomers`, at 20 times the floor of `protect`."""
    return []


@flood
def own(version, to):
    """SYNs that are forged from one real client's address."""
    return [_tcp(version, to, packets.SYN, VICTIM[version], tcp_options=SYN_OPTIONS)]
