# SPDX-License-Identifier: MIT
"""Builds Ethernet frames with right checksums. The source address chooses IPv4 or IPv6."""

import socket
import struct

EDGE_MAC = bytes.fromhex("020000000002")
FORGED_MAC = bytes.fromhex("020000000003")  # tells built frames from the client kernel's own
EDGE = {4: "198.18.0.2", 6: "2001:db8:ffff::2"}  # the default destination: link 0's edge
SOURCE = {4: "192.0.2.1", 6: "2001:db8:1::1"}  # a source for tests that need only one

ETHERTYPE = {4: 0x0800, 6: 0x86dd}
DOT1Q, DOT1AD = 0x8100, 0x88a8
HOP_BY_HOP, ROUTING, FRAGMENT, AH, DESTINATION = 0, 43, 44, 51, 60
ICMP, TCP, UDP, GRE, ESP, ICMPV6, VRRP = 1, 6, 17, 47, 50, 58, 112
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
QUIC_V1, QUIC_V2 = 1, 0x6b3343cf


def version_of(address):
    return 6 if ":" in address else 4


def _addresses(source, to):
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    return b"".join(socket.inet_pton(family, address)
                    for address in (source, to or EDGE[version_of(source)]))


def _with_checksum(data, offset, pseudo_header=b""):
    total = int.from_bytes(pseudo_header + data + bytes(len(data) % 2), "big") % 0xffff
    return patched(data, offset, struct.pack("!H", 0xffff - total))


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement):]


def ether(ethertype, payload):
    return EDGE_MAC + FORGED_MAC + struct.pack("!H", ethertype) + payload


def tagged(frame, *tags):
    """Adds VLAN tags, outermost first: DOT1Q or DOT1AD."""
    return frame[:12] + b"".join(struct.pack("!HH", tag, 100) for tag in tags) + frame[12:]


def arp():
    return ether(0x0806, struct.pack("!HHBBH6s4s6s4s", 1, 0x0800, 6, 4, 1, FORGED_MAC,
                                     socket.inet_aton(SOURCE[4]), b"", socket.inet_aton(EDGE[4])))


def _extension(kind, following):
    if kind == AH:  # counts in units of 4 bytes, the others in units of 8
        return bytes([following, 4]) + bytes(22)
    if kind == FRAGMENT:  # offset 0 and no more to come: a whole packet
        return bytes([following]) + bytes(7)
    return bytes([following, 1]) + (bytes(14) if kind == ROUTING else b"\x1e\x0c" + bytes(12))


def ip(source, proto, payload, *, to=None, ttl=64, options=b"", extensions=(), offset=0,
       more=False, identity=1):
    """`options` are IPv4's, `extensions` IPv6's. `offset`, in bytes, or `more` makes a fragment."""
    addresses = _addresses(source, to)
    if version_of(source) == 4:
        size = 20 + len(options)
        header = struct.pack("!BBHHHBBH", 0x40 | size // 4, 0, size + len(payload), identity,
                             more << 13 | offset // 8, ttl, proto, 0) + addresses + options
        return ether(ETHERTYPE[4], _with_checksum(header, 10) + payload)
    if offset or more:
        header = struct.pack("!BBHI", proto, 0, offset | more, identity)
        proto, payload = FRAGMENT, header + payload
    for kind in reversed(extensions):
        proto, payload = kind, _extension(kind, proto) + payload
    header = struct.pack("!IHBB", 6 << 28, len(payload), proto, ttl) + addresses
    return ether(ETHERTYPE[6], header + payload)


def _transport(source, proto, segment, checksum_offset, *, cut=None, **ip_options):
    """With `cut`, a first fragment that holds only that many bytes of the segment."""
    pseudo_header = b"" if proto == ICMP else (
        _addresses(source, ip_options.get("to")) + struct.pack("!HH", proto, len(segment)))
    segment = _with_checksum(segment, checksum_offset, pseudo_header)
    return ip(source, proto, segment[:cut], more=cut is not None, **ip_options)


def udp(source, port=9, *, source_port=40000, payload=b"", **ip_options):
    header = struct.pack("!HHHH", source_port, port, 8 + len(payload), 0)
    return _transport(source, UDP, header + payload, 6, **ip_options)


def fragments(source, port=9, *, size, source_port=40000, to=None, payload=b"", **ip_options):
    """A UDP datagram whose `payload` is padded to `size` bytes, in fragments of 1,200."""
    whole = udp(source, port, source_port=source_port, to=to,
                payload=payload.ljust(size, b"\0"))[-size - 8:]
    return [ip(source, UDP, whole[at:at + 1200], offset=at, more=at + 1200 < len(whole), to=to,
               **ip_options) for at in range(0, len(whole), 1200)]


def tcp(source, port=443, flags=SYN, *, source_port=40000, payload=b"", tcp_options=b"",
        sequence=1, acknowledged=0, **ip_options):
    header = struct.pack("!HHIIBBHHH", source_port, port, sequence, acknowledged,
                         (5 + len(tcp_options) // 4) << 4, flags, 65535, 0, 0)
    return _transport(source, TCP, header + tcp_options + payload, 16, **ip_options)


def icmp(source, kind=None, code=0, *, payload=b"", **ip_options):
    """ICMP or ICMPv6; an echo request by default."""
    proto, echo = (ICMP, 8) if version_of(source) == 4 else (ICMPV6, 128)
    header = struct.pack("!BBHI", echo if kind is None else kind, code, 0, 0)
    return _transport(source, proto, header + payload, 2, **ip_options)


def quic(source, port=443, *, version=QUIC_V1, first_byte=None, size=1200, **options):
    """An Initial by default. `size` is the UDP payload's."""
    if first_byte is None:
        first_byte = 0xd0 if version == QUIC_V2 else 0xc0
    payload = struct.pack("!BI", first_byte, version).ljust(size, b"\0")
    return udp(source, port, payload=payload, **options)


def sized(source, length, port=9, **options):
    """A UDP packet whose IP length is `length`."""
    headers = 28 if version_of(source) == 4 else 48
    return udp(source, port, payload=bytes(length - headers), **options)
