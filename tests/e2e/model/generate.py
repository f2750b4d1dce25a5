# SPDX-License-Identifier: MIT
"""Random rules and traces, drawn from pools small enough that they meet."""

from harness import packets
from harness.capture import SECOND

from .reference import INTERFACES, Packet

SOURCES = [
    "192.0.2.1", "192.0.2.2", "192.0.2.130", "192.0.3.1", "198.51.100.7", "203.0.113.255",
    "2001:db8:1::1", "2001:db8:1::2", "2001:db8:1:0:8000::1", "2001:db8:1:1::1", "2001:db8:2::1",
    "64:ff9b::c000:201", "64:ff9b::c000:202", "64:ff9b::c633:6407", "64:ff9b:1:fffe::c000:201",
    "64:ff9b:1:0:c0:2:c000:0", "2001:db8:2:64::c000:201", "2001:db8:2:64::c000:282",
]
SOURCE_PREFIXES = [
    "192.0.2.1/32", "192.0.2.0/25", "192.0.2.0/24", "192.0.0.0/16", "198.51.100.6/31",
    "203.0.113.128/25", "2001:db8:1::1/128", "2001:db8:1::/65", "2001:db8:1::/64",
    "2001:db8:1::/48", "2001:db8:2::/47", "64:ff9b::c000:200/120",
]
DESTINATIONS = {4: ["198.18.0.2", "198.18.1.2"], 6: ["2001:db8:ffff::2", "2001:db8:ffff:1::2"]}
DESTINATION_PREFIXES = ["198.18.0.2/32", "198.18.0.0/15", "2001:db8:ffff:1::/64"]
PORTS = [1, 53, 80, 443, 7999, 8000, 8100, 8101, 65535]
PORT_RANGES = [53, 80, 443, 65535, "8000-8100", "1-1023", "8100-65535"]
PAYLOAD = bytes(range(64, 256))
PATTERNS = [{"hex": "40"}, {"text": "BCDEFGHIJKLMNOPQRS", "offset": 2}, {"hex": "0000"},
            {"hex": "60", "offset": 32}, {"hex": "61", "offset": 33}, {"hex": "c000000001"},
            {"hex": PAYLOAD[:128].hex()}, {"hex": PAYLOAD[121:128].hex(), "offset": 121},
            {"hex": PAYLOAD[3:20].hex() + "00", "offset": 3}]


def _some(rng, pool, most=3):
    return rng.sample(pool, rng.randint(1, most))


def _sometimes(rng, chance, keys):
    return {key: value for key, value in keys.items() if rng.random() < chance}


def _match(rng, may_nest=True):
    proto = rng.choice([None, None, "tcp", "tcp", "udp", "udp", "icmp", packets.GRE])
    match = {"proto": proto} if proto else {}
    if proto in (None, "tcp", "udp"):
        match |= _sometimes(rng, 0.25, {"ports": _some(rng, PORT_RANGES),
                                        "source_ports": _some(rng, PORT_RANGES)})
    if proto != packets.GRE:
        match |= _sometimes(rng, 0.2, {"new": True})
    if proto in (None, "tcp") and "new" not in match:
        flags = [rng.choice(["", "no-"]) + flag for flag in _some(rng, ["syn", "ack", "rst"], 2)]
        match |= _sometimes(rng, 0.15, {"tcp_flags": flags})
    if proto in (None, "tcp", "udp"):
        match |= _sometimes(rng, 0.15, {"payload": _some(rng, PATTERNS)})
    if proto == "icmp":
        types = _some(rng, ["echo-request", "echo-reply", 0, 128])
        match |= _sometimes(rng, 0.5, {"icmp_types": types})
    if may_nest and rng.random() < 0.2 and (excepted := _match(rng, False)):
        match["not"] = excepted
    return match | _sometimes(rng, 0.08, {
        "ttl": _some(rng, [1, 64, "0-63", "65-255"], 2), "interface": rng.choice(INTERFACES),
        "from": _some(rng, SOURCE_PREFIXES, 5), "to": _some(rng, DESTINATION_PREFIXES, 2),
        "length": rng.choice(["0-60", "40-1228", "1229-65535"]), "fragment": True})


def _token_bucket(rng, in_bytes):
    if in_bytes:
        return {"rate": rng.choice(["10kB/s", "7KiB/s", "300kbit/s", "1.5mbit/min", "2MB/h"]),
                "burst": rng.choice(["64KiB", "70kB", "100KiB"])}
    rate = rng.choice(["1/s", "7/s", "100/min", "5/10s", "1.5/h", "1/day", "2.5/s", "3k/s", "1M/s"])
    return {"rate": rate, **_sometimes(rng, 0.8, {"burst": rng.choice([1, 2, 3, 5, 10, 37])})}


def _leaky_bucket(rng, in_bytes):
    return {"rate": _token_bucket(rng, False)["rate"]}


def _log(rng, in_bytes):
    return {"rate": rng.choice(["1/s", "2/s", "7/s", "3/10ms", "5/7s", "30/min", "128/h", "4/day"])}


def _window(rng, in_bytes):
    if in_bytes:
        return {"rate": rng.choice(["64KiB/s", "70kB/100ms", "1.5mbit/min", "300kB/day"])}
    return _log(rng, False)


# For each algorithm, a rule's or an override's keys.
LIMITS = {"token-bucket": _token_bucket, "leaky-bucket": _leaky_bucket, "sliding-log": _log,
          "fixed-window": _window, "sliding-window": _window}


def _rule(rng, name, algorithms):
    rule = {"name": name}
    if match := _match(rng):
        rule["match"] = match
    rule |= _sometimes(rng, 0.1, {"spare": ["seen"]})
    if len(match) > 1 and rng.random() < 0.2:
        return rule | rng.choice([{"always": "drop"}, {"always": "pass"},
                                  {"always": "drop", "action": "observe"}])
    algorithm, in_bytes = rng.choice(algorithms), rng.random() < 0.3
    rule |= {"algorithm": algorithm, **LIMITS[algorithm](rng, in_bytes)}
    rule |= _sometimes(rng, 0.25, {"action": "observe"})
    if rng.random() < 0.15:
        return rule | {"per": "all"}
    rule |= _sometimes(rng, 0.4, {"per": {"ipv4": rng.choice([8, 23, 24, 25, 31, 32]),
                                          "ipv6": rng.choice([32, 48, 63, 64, 65, 127, 128])}})
    if rng.random() < 0.25:
        rule["per"] = {"ipv4": 32, "ipv6": 64, **rule.get("per", {}),
                       "with": _some(rng, ["port", "source_port", "destination"])}
        if rng.random() < 0.3:
            return rule | {"per": rule["per"] | {"ipv4": 0, "ipv6": 0}}
    if rng.random() < 0.3:
        prefixes = rng.sample(SOURCE_PREFIXES, 6)
        rule["overrides"] = [{"from": prefixes[tier::3], **LIMITS[algorithm](rng, in_bytes)}
                             for tier in range(rng.randint(1, 3))]
    elif "action" not in rule and rng.random() < 0.3:
        rule["ban"] = {"after": rng.choice([1, 3, 20]), "for": rng.choice(["1s", "5s", "1m"])}
    return rule


def random_file(rng, algorithms):
    count = rng.choice([1, 2, 3, 5, 8, 20, 64])
    return {"sources": 16384, "interfaces": INTERFACES,
            "rules": [_rule(rng, f"r{number}", algorithms) for number in range(count)],
            **_sometimes(rng, 0.3, {"allow": _some(rng, SOURCE_PREFIXES, 2),
                                    "deny": _some(rng, SOURCE_PREFIXES, 2)}),
            **_sometimes(rng, 0.5, {"nat64": ["2001:db8:2:64::/96", "2001:db8:64::/96"]})}


def _payload(rng, sizes):
    size = rng.choice(sizes)
    return rng.choice([b"", PAYLOAD])[:size].ljust(size, b"\0")


def _tcp(rng, source, options, ports):
    flags = rng.choice([packets.SYN, packets.ACK, rng.randrange(256)])
    payload = _payload(rng, [0, 0, 1400, 8000])
    tcp_options, sequence = b"\1" * rng.choice([0, 12, 40]), rng.choice([1, 2])
    frame = packets.tcp(source, flags=flags, payload=payload, **ports, **options,
                        tcp_options=tcp_options, sequence=sequence)
    is_new = flags & (packets.SYN | packets.ACK) == packets.SYN
    return Packet(frame, proto="tcp", payload=payload, tcp_flags=flags, **ports, new=is_new,
                  attempt=sequence if is_new and tcp_options else None,
                  contents=(flags, tcp_options, payload))


def _udp(rng, source, options, ports):
    payload = _payload(rng, [0, 1, 33, 127, 1201, 8000])
    frame = packets.udp(source, payload=payload, **ports, **options)
    return Packet(frame, proto="udp", payload=payload, **ports)


def _quic(rng, source, options, ports):
    size, version = rng.choice([1199, 1200, 1400]), rng.choice([packets.QUIC_V1, packets.QUIC_V2])
    frame = packets.quic(source, version=version, size=size, **ports, **options)
    return Packet(frame, proto="udp", new=size >= 1200, payload=frame[-size:], **ports,
                  attempt=0 if size >= 1200 else None, contents=(version, size))


def _icmp(rng, source, options, ports):
    echo = rng.random() < 0.5
    number = {4: (0, 8), 6: (129, 128)}[packets.version_of(source)][echo]
    return Packet(packets.icmp(source, number, **options), proto="icmp", new=echo,
                  icmp_type=("echo-request" if echo else "echo-reply", number))


def _tunnel(rng, source, options, ports):
    inner = b"\0\0\x08\0" + packets.tcp(SOURCES[0])[14:]
    return Packet(packets.ip(source, packets.GRE, inner, **options), proto=packets.GRE)


def _settled(rng, source, options, ports):
    return rng.choice([Packet(packets.arp(), "pass not-ip"),
                       Packet(packets.tcp(source, cut=8), "drop malformed"),
                       Packet(packets.tcp(source, 179, ttl=255), "pass essential"),
                       Packet(packets.ip("fe80::1", 89, bytes(16), to="ff02::5", ttl=1),
                              "pass essential")])


KINDS = [_tcp, _tcp, _tcp, _udp, _udp, _quic, _icmp, _tunnel,
         _settled]


def _datagram(rng, source, options, ports, identity):
    """Its fragments, of which one may be lost or overtaken."""
    frames = packets.fragments(source, size=rng.choice([1300, 4000, 20000]), identity=identity,
                               **ports, **options)
    parts = [Packet(frames[0], proto="udp", fragment=True, datagram=identity, payload=bytes(1192),
                    **ports)]
    parts += [Packet(frame, proto="udp", fragment=True, datagram=identity) for frame in frames[1:]]
    if rng.random() < 0.3:
        rng.shuffle(parts)
    return parts[rng.random() < 0.2:]


def _burst(rng, sources, identity):
    """A packet, or the fragments of a datagram."""
    source = rng.choice(sources)
    version = packets.version_of(source)
    options = {"to": rng.choice(DESTINATIONS[version]), "ttl": rng.choice([1, 64, 64, 200])}
    if rng.random() < 0.2:
        options |= ({"options": b"\1" * rng.choice([4, 40])} if version == 4 else
                    {"extensions": [packets.HOP_BY_HOP, packets.DESTINATION]})
    ports = {"port": rng.choice(PORTS), "source_port": rng.choice(PORTS)}
    parts = (_datagram(rng, source, options, ports, identity) if rng.random() < 0.2 else
             [rng.choice(KINDS)(rng, source, options, ports)])
    tags = [packets.DOT1Q] * rng.choice([0, 0, 0, 1, 4])
    for packet in parts:
        packet.source, packet.to, packet.length = source, options["to"], len(packet.frame) - 14
        packet.ttl = options["ttl"]
        packet.frame = packets.tagged(packet.frame.ljust(60, b"\0"), *tags)
    return parts


def random_trace(rng, count):
    """(nanoseconds, Packet) in runs of bursts, steady streams, pauses and steps back in time."""
    sources = rng.sample(SOURCES, rng.randint(2, len(SOURCES)))
    trace, time_ns = [], 0
    while len(trace) < count:
        if rng.random() < 0.1:
            time_ns += rng.choice([-1, 1, 1, 1, 100, 100_000]) * rng.randrange(SECOND)
        parts = _burst(rng, sources, len(trace))
        gap_ns = rng.choice([1, 10**3, 10**6] + [10**8, SECOND] * (not parts[0].fragment))
        is_single = parts[0].settled or parts[0].fragment
        for packet in parts * (1 if is_single else rng.choice([1, 1, 3, 10, 40])):
            time_ns += rng.randrange(gap_ns)
            trace.append((time_ns, packet))
    return trace
