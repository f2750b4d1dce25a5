# SPDX-License-Identifier: MIT
"""Sees the frames that XDP sends back or redirects, at the client end of a Link."""

import json
import select
import socket
import struct

from .network import BUFFER_BYTES, ETH_P_ALL, SO_RCVBUFFORCE
from .process import run

SOL_PACKET, PACKET_AUXDATA, TP_STATUS_VLAN_VALID = 263, 8, 0x10
AUXDATA = struct.Struct("IIIHHHH")


def accept_xdp_frames(link, on=True):
    """A veth loses what native XDP sends, unless its other end has GRO on."""
    link.client.run("ethtool", "-K", link.client_name, "gro", "on" if on else "off")


def describe_sender(headgate, cpus=0, strips_tags=False, keeps_buffers=False):
    """Overwrites the first interface's struct hg_sender. The daemon must be dead."""
    pin = ["pinned", headgate.pin_dir / "maps-v3/replies", "key", 0, 0, 0, 0]
    value = json.loads(run("bpftool", "--json", "map", "lookup", *pin).stdout)["value"]
    sender = struct.pack("I?x?x", cpus, strips_tags, keeps_buffers)
    run("bpftool", "map", "update", *pin, "value", *sender, *value[len(sender):])


class Tap:
    def __init__(self, link, wanted):
        """Keeps the incoming frames for which `wanted` is true."""
        self._wanted, self._frames = wanted, []
        self._socket = link.client.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
        self._socket.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        self._socket.bind((link.client_name, ETH_P_ALL))

    def _read(self):
        frame, [(_, _, data)], _, address = self._socket.recvmsg(65600, socket.CMSG_SPACE(32))
        status, *_, control, tag = AUXDATA.unpack(data)
        if status & TP_STATUS_VLAN_VALID:  # the kernel has taken the outer tag off
            frame = frame[:12] + struct.pack("!HH", tag, control) + frame[12:]
        if address[2] != socket.PACKET_OUTGOING and self._wanted(frame):
            self._frames.append(frame)

    def take(self, count):
        """Waits for `count` frames, and returns all that have come since the last call."""
        while len(self._frames) < count or select.select([self._socket], [], [], 0)[0]:
            self._read()
        frames, self._frames = self._frames, []
        return frames
