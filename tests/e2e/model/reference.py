# SPDX-License-Identifier: MIT
"""Gives each packet its verdict. It is told what a packet is, and parses no frame."""

import collections
import dataclasses
import functools
from ipaddress import ip_address, ip_network

from .algorithms import ALGORITHMS, Limit, duration
from .nat64 import forms_of_source, is_translated
from .seen import Retransmissions, Seen

INTERFACES = ["eth0", "eth1"]  # A replay's packets arrive on the first.
TCP_FLAGS = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"]


@dataclasses.dataclass
class Packet:
    frame: bytes = dataclasses.field(repr=False)
    settled: str = None  # the verdict of a packet that never reaches the lists and rules
    source: str = None
    to: str = None
    proto: object = None  # "tcp", "udp", "icmp" or a number
    length: int = 0
    port: int = None
    source_port: int = None
    tcp_flags: int = None
    new: bool = False
    attempt: int = None  # of a SYN with options or an Initial: its sequence number or connection ID
    contents: tuple = dataclasses.field(default=(), repr=False)  # what its checksum covers
    fragment: bool = False
    ttl: int = 64
    payload: bytes = dataclasses.field(default=b"", repr=False)  # as far as this frame has it
    icmp_type: tuple = ()  # its name and its number
    datagram: int = None  # the same in all fragments of a datagram
    early_length: int = 0  # of the later fragments that passed before this first one
    nat64: tuple = ()  # the file's key, which Reference fills in


_address, _network = functools.cache(ip_address), functools.cache(ip_network)


def _covering(prefixes, address):
    return [net for net in map(_network, prefixes) if _address(address) in net]


def _holds_source(prefixes, packet):
    return any(_covering(prefixes, form) for form in forms_of_source(packet))


def _in_ranges(ranges, value):
    bounds = [str(item).split("-") for item in ranges]
    return value is not None and any(int(ends[0]) <= value <= int(ends[-1]) for ends in bounds)


def _has_flags(words, flags):
    return flags is not None and all(
        bool(flags >> TCP_FLAGS.index(word.removeprefix("no-")) & 1) != word.startswith("no-")
        for word in words)


def _has_pattern(pattern, payload):
    wanted = bytes.fromhex(pattern["hex"]) if "hex" in pattern else pattern["text"].encode()
    return payload[pattern.get("offset", 0):].startswith(wanted)


def fits(match, packet):
    return all(MATCHES[key](value, packet) for key, value in match.items())


MATCHES = {
    "ttl": lambda value, packet: _in_ranges(value, packet.ttl),
    "icmp_types": lambda value, packet: set(value) & set(packet.icmp_type),
    "payload": lambda value, packet: any(_has_pattern(each, packet.payload) for each in value),
    "interface": lambda value, packet: value == INTERFACES[0],
    "not": lambda value, packet: not fits(value, packet),
    "proto": lambda value, packet: packet.proto == value,
    "ports": lambda value, packet: _in_ranges(value, packet.port),
    "source_ports": lambda value, packet: _in_ranges(value, packet.source_port),
    "new": lambda value, packet: packet.new,
    "from": lambda value, packet: _holds_source(value, packet),
    "to": lambda value, packet: _covering(value, packet.to),
    "length": lambda value, packet: _in_ranges([value], packet.length),
    "fragment": lambda value, packet: packet.fragment,
    "tcp_flags": lambda value, packet: _has_flags(value, packet.tcp_flags),
}


def _may_fit(match, packet):
    """Whether the packet has the protocol and the port that `match` asks for."""
    protocols = ([match["proto"]] if "proto" in match else ["tcp"] if "tcp_flags" in match else
                 ["tcp", "udp"] if match.keys() & {"ports", "source_ports", "payload"} else None)
    return ((not protocols or packet.proto in protocols) and
            ("ports" not in match or _in_ranges(match["ports"], packet.port)))


class Rule:
    def __init__(self, keys):
        self.keys, self.name, self.match = keys, keys["name"], keys.get("match", {})
        self.states = {}
        self.strikes = collections.Counter()
        self.counters = {"admitted": 0, "limited": 0, "spared": 0}

    def matches(self, packet):
        is_later_fragment = packet.fragment and packet.port is None
        return fits(self.match, packet) and not (is_later_fragment and self.counts_ports())

    def counts_ports(self):
        per = self.keys.get("per", {})
        return per != "all" and {"port", "source_port"} & set(per.get("with", []))

    def source(self, packet):
        if self.keys.get("per") == "all":
            return "all"
        per = {"ipv4": 32, "ipv6": 64, **self.keys.get("per", {})}
        address = _address(packet.source)
        length = per["ipv4"] + 96 if is_translated(packet) else per[f"ipv{address.version}"]
        return _network((address, length), strict=False)

    def bucket(self, packet):
        per = self.keys.get("per", {})
        if "with" not in per:
            return self.source(packet), self.tier(packet)
        fields = {"port": packet.port, "source_port": packet.source_port, "destination": packet.to}
        source = None if per["ipv4"] == per["ipv6"] == 0 else self.source(packet)
        return source, self.tier(packet), *(fields[name] for name in per["with"])

    def tier(self, packet):
        """The position of the override with the longest prefix, or None."""
        for form in forms_of_source(packet):
            if candidates := [(net.prefixlen, position)
                              for position, override in enumerate(self.keys.get("overrides", []))
                              for net in _covering(override["from"], form)]:
                return max(candidates)[1]
        return None

    def needs_first_fragment(self):
        return self.counts_ports() or self.match.keys() & {
            "ports", "source_ports", "payload", "new", "tcp_flags", "icmp_types"}

    def cost(self, limit, packet):
        if not limit.in_bytes:
            return 1
        return packet.length + (packet.early_length if self.needs_first_fragment() else 0)

    def limit(self, packet):
        tier = self.tier(packet)
        return Limit(self.keys if tier is None else self.keys["overrides"][tier])

    def lends(self):
        per = self.keys.get("per", {})
        is_shared = per == "all" or "with" in per and per["ipv4"] == per["ipv6"] == 0
        return (self.keys.get("algorithm", "token-bucket") == "token-bucket" and
                "always" not in self.keys and not is_shared and not Limit(self.keys).in_bytes)

    def charge(self, packet, now, follows_first):
        """Returns whether the packet is admitted.

        A source's strikes are its limited packets since its bucket was last full, or its last ban.
        """
        key = self.bucket(packet)
        algorithm = self.keys.get("algorithm", "token-bucket")
        limit = self.limit(packet)
        if follows_first and not limit.in_bytes and self.needs_first_fragment():
            return True
        overdraft = 0
        if follows_first and algorithm != "sliding-log":
            overdraft = 65535 if limit.in_bytes else 64
        if key not in self.states:
            self.states[key] = ALGORITHMS[algorithm](limit, now)
        state = self.states[key]
        state.advance(now)
        if state.full():
            self.strikes[key] = 0
        if state.take(self.cost(limit, packet), overdraft):
            return True
        self.strikes[key] += 1
        return False

    def earns_ban(self, packet):
        key = self.bucket(packet)
        if "ban" not in self.keys or self.strikes[key] < self.keys["ban"]["after"]:
            return False
        self.strikes[key] = 0
        return True


class Reference:
    def __init__(self, file):
        """`file` is the rules file as a dict."""
        self.file = file
        self.rules = [Rule(keys) for keys in file["rules"]]
        self.banned_until = {}
        self.seen = Seen()
        self.retransmissions = Retransmissions(self.seen)
        self.lenders = ([rule.name for rule in self.rules if rule.lends()]
                        if any("spare" in rule.keys for rule in self.rules) else [])
        self.datagrams = {}  # the first fragment, its matching rules, whether seen, and its verdict
        self.early_lengths = collections.Counter()
        self.now = 0

    def verdict(self, time, packet):
        self.now = max(self.now, time)
        if packet.settled:
            return packet.settled
        packet = self._with_nat64(packet)
        if _holds_source(self.file.get("allow", []), packet):
            return "pass allow"
        if _holds_source(self.file.get("deny", []), packet):
            return "drop deny"
        if any(self.now < self.banned_until[net]
               for net in _covering(self.banned_until, packet.source)):
            return "drop ban"
        if packet.datagram in self.datagrams:
            return self._follow_first(packet, *self.datagrams[packet.datagram])
        packet = dataclasses.replace(packet, early_length=self.early_lengths[packet.datagram])
        matching = [rule for rule in self.rules if rule.matches(packet)]
        sighting = self._is_watched(packet) and self.seen.record(packet, self.now)
        is_seen = sighting == "seen"
        verdict = self._apply_rules(packet, matching, is_seen)
        action, reason = verdict.split()
        if (sighting == "first" and packet.attempt is not None and action != "pass" and
                reason not in self.lenders):
            self.retransmissions.last_shed = self.now
        if packet.fragment and packet.port:
            self.datagrams[packet.datagram] = packet, matching, is_seen, verdict
        elif packet.fragment and verdict.startswith("pass"):
            self.early_lengths[packet.datagram] += packet.length
        return verdict

    def is_undecided(self, time, packet):
        """Whether the manual leaves it open if the packet is seen."""
        if packet.settled:
            return False
        packet, now = self._with_nat64(packet), max(self.now, time)
        return (self.seen.is_undecided(packet, now) or
                packet.attempt is not None and self.retransmissions.is_undecided(packet, now))

    def _borrows(self, rule, packet):
        if packet.attempt is None or rule.name not in self.lenders:
            return False
        overdraft = self.retransmissions.overdraft(rule.name, packet, self.now,
                                                   rule.limit(packet).burst)
        if not rule.states[rule.bucket(packet)].take(1, overdraft):
            return False
        self.retransmissions.borrow(rule.name, packet, self.now)
        return True

    def _with_nat64(self, packet):
        return dataclasses.replace(packet, nat64=self.file.get("nat64", ()))

    def _is_watched(self, packet):
        return any("seen" in rule.keys.get("spare", []) and _may_fit(rule.match, packet)
                   for rule in self.rules)

    def _follow_first(self, packet, first, matching, is_seen, verdict):
        if verdict.startswith("pass"):
            packet = dataclasses.replace(first, length=packet.length, early_length=0)
            return self._apply_rules(packet, matching, is_seen, follows_first=True)
        for rule in matching:
            rule.counters["limited"] += verdict.endswith(" " + rule.name)
        return verdict

    def _apply_rules(self, packet, matching, is_seen, follows_first=False):
        observed = []
        for rule in matching:
            if is_seen and "seen" in rule.keys.get("spare", []):
                rule.counters["spared"] += 1
                continue
            if always := rule.keys.get("always"):
                rule.counters["admitted" if always == "pass" else "limited"] += 1
                if "action" not in rule.keys:
                    return f"{always} {rule.name}"
                observed.append(rule.name)
                continue
            is_over = not rule.charge(packet, self.now, follows_first)
            limited = is_over and not self._borrows(rule, packet)
            rule.counters["limited" if limited else "admitted"] += 1
            action = rule.keys.get("action", "drop")
            if is_over and action != "observe" and rule.earns_ban(packet):
                until = self.now + duration(rule.keys["ban"]["for"])
                self.banned_until[rule.source(packet)] = until
            if limited and action == "observe":
                observed.append(rule.name)
            elif limited:
                return f"{action} {rule.name}"
        return "pass " + (observed[0] if observed else "admitted" if matching else "unmatched")
