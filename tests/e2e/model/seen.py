# SPDX-License-Identifier: MIT
"""Who has come back. Times are Unix seconds."""

from fractions import Fraction
from ipaddress import ip_address, ip_network

from .nat64 import is_translated

AFTER_S, FIRST_LASTS_S, CAME_BACK_LASTS_S = Fraction(1, 5), Fraction(31, 5), 3600


def _visit(packet):
    address = ip_address(packet.source)
    is_ipv4_client = address.version == 4 or is_translated(packet)
    source = address if is_ipv4_client else ip_network((address, 64), strict=False)
    return source, packet.proto, packet.port


def _like(packet):
    if packet.proto == "tcp" or packet.proto == "udp" and packet.new:
        return packet.source, packet.to, packet.proto, packet.port, packet.source_port
    return _visit(packet)


class Seen:
    def __init__(self):
        self.first, self.last_visit = {}, {}

    def _ages(self, packet, now):
        return (now - self.first.get(_like(packet), 0),
                now - self.last_visit.get(_visit(packet), 0))

    def is_undecided(self, packet, now):
        """The kernel's clocks are coarse, and round towards sparing."""
        first_s, visit_s = self._ages(packet, now)
        return (0.17 < first_s < AFTER_S or FIRST_LASTS_S < first_s < 6.25 or
                CAME_BACK_LASTS_S < visit_s < CAME_BACK_LASTS_S + 3)

    def record(self, packet, now):
        """Returns whether the packet is seen."""
        first_s, visit_s = self._ages(packet, now)
        if visit_s <= CAME_BACK_LASTS_S or AFTER_S <= first_s <= FIRST_LASTS_S:
            self.last_visit[_visit(packet)] = now
            return True
        if first_s > FIRST_LASTS_S:
            self.first[_like(packet)] = now
        return False
