# SPDX-License-Identifier: MIT
"""Watches both ends of the link, to tell which of the clients' packets did not get past XDP.

That is a count, so a busy machine does not change it, as it would a client's timings.
"""

import collections
import contextlib
import ctypes
import json
import socket
import struct

from floods import FORGED_PORTS
from harness import packets
from harness.network import BUFFER_BYTES, ETH_P_ALL, SO_RCVBUFFORCE
from harness.process import run, wait_until
from harness.tap import SOL_PACKET
from hosts import FORGED_MAC

SO_ATTACH_FILTER, SO_TIMESTAMPNS, PACKET_STATISTICS = 26, 35, 6
SNAP_BYTES = 110
MSS, WINDOW_SCALE, SACK_PERMITTED = 2, 3, 4

# What a client sends so soon after its first packet has had no time for a retransmission.
FIRST_FLIGHT_S = 0.25

# The ports are None in a later fragment.
Packet = collections.namedtuple("Packet", "source to proto source_port port flags options")


def _parse(frame):
    """Returns None unless it is TCP or UDP."""
    if frame[12:14] == b"\x08\x00":
        source, to, proto, rest = frame[26:30], frame[30:34], frame[23], frame[34:]
        is_later = frame[20] & 0x1f or frame[21]
    elif frame[12:14] == b"\x86\xdd":
        source, to, proto, rest, is_later = frame[22:38], frame[38:54], frame[20], frame[54:], False
        if proto == packets.FRAGMENT:
            proto, is_later, rest = rest[0], rest[2] or rest[3] & 0xf8, rest[8:]
    else:
        return None
    if proto not in (packets.TCP, packets.UDP):
        return None
    if is_later:
        return Packet(source, to, proto, None, None, 0, b"")
    tcp = (rest[13], rest[20:(rest[12] >> 4) * 4]) if proto == packets.TCP else (0, b"")
    return Packet(source, to, proto, *struct.unpack_from("!HH", rest), *tcp)


def _offer(options):
    """What a SYN-ACK offers, in words."""
    found = {}
    while options and options[0]:
        size = 1 if options[0] == 1 else max(options[1], 2)
        found[options[0]], options = int.from_bytes(options[2:size], "big"), options[size:]
    return (f"MSS {found.get(MSS)}, scale {found.get(WINDOW_SCALE)}, "
            f"{'SACK' if SACK_PERMITTED in found else 'no SACK'}")


def _tap(namespace, interface, expression):
    """A socket that keeps the start of each frame that fits a pcap expression."""
    lines = namespace.run("tcpdump", "-i", interface, "-p", "-s", SNAP_BYTES, "-ddd",
                          expression).stdout.splitlines()[1:]
    code = ctypes.create_string_buffer(b"".join(
        struct.pack("HBBI", *map(int, line.split())) for line in lines))
    tap = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
    tap.setblocking(False)
    tap.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER,
                   struct.pack("HP", len(lines), ctypes.addressof(code)))
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    tap.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    tap.bind((interface, ETH_P_ALL))
    return tap


def _drain(tap):
    """Yields each frame's time, its packet type, and its start."""
    with contextlib.suppress(BlockingIOError):
        while True:
            frame, [(_, _, stamp)], _, address = tap.recvmsg(SNAP_BYTES, socket.CMSG_SPACE(16))
            seconds, nanoseconds = struct.unpack("qq", stamp)
            yield seconds + nanoseconds / 1e9, address[2], frame


def _packed(address):
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


class Tally:
    """One client's packets. A SYN is lost if it had to be repeated, since XDP may answer it."""

    def __init__(self):
        self.sent = self.lost_at_first = self.lost_later = 0
        self.offers = set()


class Wire:
    def __init__(self, link):
        self._link, real = link, f"not ether host {FORGED_MAC}"
        self._near = _tap(link.client, link.client_name, real)
        self._far = _tap(link.edge, link.name, f"inbound and {real}")
        self._flood = _tap(link.edge, link.name, f"ether src {FORGED_MAC}")
        self._flood.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
        self._drops_before = self._drops()

    def take_flood_count(self):
        """How many forged packets have reached the stack since the last call."""
        return struct.unpack("II", self._flood.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[0]

    def overflows(self):
        """How many packets the veth itself has dropped, since a CPU was too busy."""
        return self._drops() - self._drops_before

    def _drops(self):
        [link] = json.loads(self._link.client.call(
            run, "ip", "-json", "-statistics", "link", "show", self._link.client_name).stdout)
        return link["stats64"]["tx"]["dropped"]

    def _arrivals(self):
        """Waits for what is still on its way, by sending a marker after it."""
        def has_marker():
            arrived.update(frame for _, _, frame in _drain(self._far))
            return marker in arrived

        arrived, marker = collections.Counter(), packets.EDGE_MAC + bytes(6) + b"\x88\xb5" * 24
        self._link.send([marker])
        wait_until(has_marker, "the marker")
        return arrived

    def tally(self, visits):
        """Returns a Tally for each Visit."""
        frames = list(_drain(self._near))
        # Of frames that are alike, the earliest are taken to be the missing ones.
        missing = collections.Counter(frame for _, kind, frame in frames
                                      if kind == socket.PACKET_OUTGOING) - self._arrivals()
        tallies = {visit: Tally() for visit in visits}
        owners = {(_packed(source), port): tallies[visit] for visit in visits
                  for source in visit.sources
                  for port in ([None] if visit.source_ports is None else visit.source_ports)}
        by_ports, began_s, last_syn_s = {}, {}, {}

        def owner(address, port):
            return owners.get((address, port)) or owners.get((address, None))

        for time_s, kind, frame in frames:
            if not (packet := _parse(frame)) or packet.flags & packets.RST:
                continue
            handshake = packet.flags & (packets.SYN | packets.ACK)
            if kind != socket.PACKET_OUTGOING:
                tally = owner(packet.to, packet.port)
                if tally and kind == socket.PACKET_HOST and handshake == packets.SYN | packets.ACK:
                    tally.offers.add(_offer(packet.options))
                continue
            if tally := owner(packet.source, packet.source_port):
                # A TCP client is new with each connection, and a UDP client only once.
                flow = packet.source, packet.proto == packets.TCP and packet.source_port
                by_ports[len(packet.source), packet.source_port, packet.port] = tally, flow
            elif packet.port not in FORGED_PORTS:
                # A server behind NAT on the same network sends its replies through XDP too.
                tally, flow = by_ports.get((len(packet.source), packet.port, packet.source_port),
                                           (owner(packet.to, None), None))
            if not tally:
                continue
            tally.sent += 1
            began_s.setdefault(flow, time_s)
            if handshake == packets.SYN:
                lost_s, last_syn_s[flow] = last_syn_s.get(flow), time_s
            else:
                lost_s = time_s if missing[frame] > 0 else None
                missing[frame] -= 1
            if lost_s is None:
                continue
            if lost_s - began_s[flow] < FIRST_FLIGHT_S:
                tally.lost_at_first += 1
            else:
                tally.lost_later += 1
        return tallies
