# SPDX-License-Identifier: MIT
"""The floods. Each takes an IP version and the target's address, and returns its patterns."""

import collections
import random

from harness import packets
from model.floods import SYN_OPTIONS, dns_query

# In `frame`, the bits that are set in `mask` are random. See forger.c. `budget` names the floor
# of `protect` that it draws on. The patterns of one `pulse` are sent together.
Pattern = collections.namedtuple("Pattern", "frame mask checksum_offset budget pulse", defaults=[0])

FORGED_PORTS = range(0x4000, 0x8000)  # Real clients' ports are higher.
FORGED = {4: "64.0.0.0", 6: "3fff::"}
VICTIM = {4: "10.255.0.1", 6: "2001:db8:bfff::1"}  # the real client whose address `own` forges
CARPET = {4: "198.19.0.0/24", 6: "2001:db8:dddd::/120"}  # more addresses of the host

SOURCE_MASK = {4: bytes(26) + b"\x1f\xff\xff\xff", 6: bytes(24) + b"\x0f" + b"\xff" * 13}
REFLECTOR_MASK = {4: bytes(28) + b"\xff", 6: bytes(27) + b"\xff"}
TRANSPORT_OFFSET = {4: 34, 6: 54}
PORT_MASK = b"\x3f\xff"
SOURCE_PORT = {"source_port": FORGED_PORTS[0]}

FLOODS = {}


def flood(function=None, *, at_start=False, is_calm=False):
    """With `at_start`, it is under way before headgate is. If it `is_calm`, nothing may be lost."""
    def register(function):
        function.at_start, function.is_calm = at_start, is_calm
        FLOODS[function.__name__.replace("_", "-")] = function
        return function
    return register(function) if function else register


def count_floors(patterns):
    """The most budgets that the flood meets at one time."""
    budgets = {(pattern.pulse, pattern.budget) for pattern in patterns}
    return max(collections.Counter(pulse for pulse, _ in budgets).values())


def _vary(pattern, offset, bits):
    """Makes more bits of one byte random."""
    mask = bytearray(pattern.mask)
    mask[offset] |= bits
    return pattern._replace(mask=bytes(mask))


def _tcp(version, to, flags, source=None, port=443, **options):
    """The source is random unless it is given."""
    frame = packets.tcp(source or FORGED[version], port, flags, to=to, **SOURCE_PORT, **options)
    offset = TRANSPORT_OFFSET[version]
    mask = (b"" if source else SOURCE_MASK[version]).ljust(offset, b"\0") + PORT_MASK + bytes(2)
    return Pattern(frame, mask + b"\xff" * (8 if flags & packets.ACK else 4), offset + 16,
                   f"tcp/{port}" if flags == packets.SYN else "strays")


def _udp(version, to, port, payload, payload_mask, port_mask=bytes(2)):
    frame = packets.udp(FORGED[version], port, to=to, payload=payload, **SOURCE_PORT)
    offset = TRANSPORT_OFFSET[version]
    mask = SOURCE_MASK[version].ljust(offset, b"\0") + PORT_MASK + port_mask + bytes(4)
    return Pattern(frame, mask + payload_mask, offset + 6, f"udp/{port}")


@flood(is_calm=True)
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
    """Reflected DNS answers to ports 8192 to 16383, each in three fragments."""
    source, offset = FORGED[version], TRANSPORT_OFFSET[version]
    datagram = packets.udp(source, 0x2000, to=to, source_port=53, payload=bytes(3592))[offset:]
    first, *later = (packets.ip(source, packets.UDP, datagram[start:start + 1200], to=to,
                                offset=start, more=start < 2400) for start in (0, 1200, 2400))
    offset += 8 if version == 6 else 0
    return [Pattern(first, SOURCE_MASK[version].ljust(offset + 2, b"\0") + b"\x1f\xff", offset + 6,
                    "udp/8192"),
            *(Pattern(frame, SOURCE_MASK[version], 0, "orphans") for frame in later)]


@flood
def rst(version, to):
    return [_tcp(version, to, packets.RST)]


@flood
def icmp(version, to):
    frame = packets.icmp(FORGED[version], to=to, payload=bytes(56))
    # ICMPv4's checksum does not cover the source, so there the forger corrects unused bytes.
    return [Pattern(frame + bytes(2), SOURCE_MASK[version],
                    len(frame) if version == 4 else TRANSPORT_OFFSET[version] + 2, "icmp")]


@flood
def reflection(version, to):
    """The answers of 256 NTP servers, to an open port."""
    frame = packets.udp(FORGED[version], 443, to=to, source_port=123, payload=bytes(440))
    return [Pattern(frame, REFLECTOR_MASK[version], TRANSPORT_OFFSET[version] + 6, "udp/443")]


@flood
def odd_reflection(version, to):
    """The answers of 256 servers of no known amplifier. The servers here reject each one."""
    return [Pattern(packets.udp(FORGED[version], port, to=to, source_port=27015,
                                payload=b"\xff".ljust(1200, b"\x08")),
                    REFLECTOR_MASK[version], TRANSPORT_OFFSET[version] + 6, f"udp/{port}")
            for port in (53, 443)]


@flood
def carpet(version, to):
    """SYNs to 256 addresses."""
    [pattern] = syn(version, CARPET[version].split("/")[0])
    return [_vary(pattern, TRANSPORT_OFFSET[version] - 1, 0xff)]


@flood
def any_port(version, to):
    """SYNs to ports 8192 to 16383."""
    pattern, offset = _tcp(version, to, packets.SYN, port=0x2000), TRANSPORT_OFFSET[version]
    return [_vary(_vary(pattern, offset + 2, 0x1f), offset + 3, 0xff)]


@flood
def one_source(version, to):
    """Stray segments from one heavy source."""
    return [_tcp(version, to, packets.ACK, FORGED[version])]


@flood
def closed_port(version, to):
    """One heavy source, to a closed port of TCP and one of UDP."""
    datagram = _udp(version, to, 515, bytes(60), b"")
    return [_tcp(version, to, packets.SYN, FORGED[version], port=81),
            datagram._replace(mask=bytes(TRANSPORT_OFFSET[version]) + PORT_MASK)]


@flood
def mixed(version, to):
    return [pattern for each in (syn, ack, rst, udp, quic, dns, fragments, icmp)
            for pattern in each(version, to)]


@flood
def pulses(version, to):
    """A second of one vector, a second of silence, and then the next."""
    return [pattern._replace(pulse=number) for number, each in enumerate((syn, dns, ack, quic))
            for pattern in each(version, to)]


@flood(at_start=True)
def at_start(version, to):
    return [pattern for each in (syn, ack, dns) for pattern in each(version, to)]


@flood(at_start=True, is_calm=True)
def early_rush(version, to):
    """No flood, but the real client `early-crowd`."""
    return []


@flood(is_calm=True)
def busy(version, to):
    """No flood, but four heavy real clients."""
    return []


@flood
def rush(version, to):
    """No flood, but the real client `newcomers`, at 20 times the floor of `protect`."""
    return []


@flood
def own(version, to):
    """SYNs that are forged from one real client's address."""
    return [_tcp(version, to, packets.SYN, VICTIM[version], tcp_options=SYN_OPTIONS)]
