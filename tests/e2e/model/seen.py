# SPDX-License-Identifier: MIT
"""Who has come back. Times are Unix seconds."""

from fractions import Fraction
from ipaddress import ip_address, ip_network

from .nat64 import is_translated

AFTER_S, FIRST_LASTS_S, CAME_BACK_LASTS_S = Fraction(1, 5), Fraction(31, 5), 3600
SHEDDING_LASTS_S = 7


def _visit(packet):
    address = ip_address(packet.source)
    is_ipv4_client = address.version == 4 or is_translated(packet)
    source = address if is_ipv4_client else ip_network((address, 64), strict=False)
    return source, packet.proto, packet.port


def _like(packet):
    if packet.proto == "tcp" or packet.proto == "udp" and packet.new:
        return packet.source, packet.to, packet.proto, packet.port, packet.source_port
    return _visit(packet)


def _is_repeat(age_s):
    return AFTER_S <= age_s <= FIRST_LASTS_S


def _is_borderline(age_s):
    """The kernel's clocks are coarse, and round towards sparing."""
    return 0.17 < age_s < AFTER_S or FIRST_LASTS_S < age_s < 6.25


class Seen:
    def __init__(self):
        self.first, self.last_visit = {}, {}

    def age(self, packet, now):
        return now - self.first.get(_like(packet), 0)

    def is_undecided(self, packet, now):
        visit_s = now - self.last_visit.get(_visit(packet), 0)
        return (_is_borderline(self.age(packet, now)) or
                CAME_BACK_LASTS_S < visit_s < CAME_BACK_LASTS_S + 3)

    def record(self, packet, now):
        """Returns "seen", "early" or "first"."""
        first_s = self.age(packet, now)
        if now - self.last_visit.get(_visit(packet), 0) <= CAME_BACK_LASTS_S or _is_repeat(first_s):
            self.last_visit[_visit(packet)] = now
            return "seen"
        if first_s < AFTER_S:
            return "early"
        self.first[_like(packet)] = now
        return "first"


class Retransmissions:
    """Which of the attempts to connect that a rule refuses may borrow from it."""

    def __init__(self, seen):
        self.seen, self.refused, self.loans, self.last_shed = seen, {}, {}, 0

    def _loans(self, packet):
        """When the packet last borrowed, by rule."""
        return self.loans.setdefault((_like(packet), packet.attempt, packet.contents), {})

    def is_undecided(self, packet, now):
        times = [self.refused.get((_like(packet), packet.attempt), 0),
                 *self._loans(packet).values()]
        return (any(_is_borderline(now - time) for time in times) or
                abs(now - self.last_shed - SHEDDING_LASTS_S) < 0.6)

    def overdraft(self, rule, packet, now, burst):
        key = _like(packet), packet.attempt
        refused_s = now - self.refused.get(key, 0)
        if refused_s > FIRST_LASTS_S:
            self.refused[key] = now
        is_retry, is_shedding = _is_repeat(refused_s), now - self.last_shed < SHEDDING_LASTS_S
        if (not (is_retry or is_shedding and _is_repeat(self.seen.age(packet, now))) or
                now - self._loans(packet).get(rule, 0) <= FIRST_LASTS_S):
            return 0
        return is_retry * max(Fraction(burst, 16), 1) + is_shedding * burst

    def borrow(self, rule, packet, now):
        self._loans(packet)[rule] = now
