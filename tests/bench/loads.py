# SPDX-License-Identifier: MIT
"""Every load: its traffic, who runs it, the verdicts that it claims, and its targets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import connections
import contenders
import edge_files
from contenders import FLOOD_PORT, WEB_PORT, Policy, Setup
from harness import packets
from rig import Traffic

TIGHT = Policy(1, "minute", burst=5)
LOOSE = Policy(100, "second", burst=100)

# The share of the timed packets that each counter must show.
ALL_LIMITED = {"limited": 1, "admitted": 0, "refused": 1}
ALL_ADMITTED = {"limited": 0, "admitted": 1, "refused": 1}  # and then dropped by the last rule

BLANK_SOURCE = {4: "0.0.0.0", 6: "2001:db8::1"}


@dataclass(frozen=True)
class Contender:
    name: str
    setup: Setup
    cpu_count: int = 1
    flooded: bool = True
    tunnelled: bool = False  # its frames come inside GRE


@dataclass(frozen=True)
class Target:
    """Compares `subject` with the cheapest of `baselines`."""
    subject: str
    baselines: tuple[str, ...]
    kind: str  # "cheaper" (at least, times), "dearer" (at most, times), "extra" (at most, ns)
    bound: float | None  # None: shown only for comparison


@dataclass(frozen=True)
class Load:
    name: str
    traffic: Traffic
    policy: Policy
    claim: dict[str, float]
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...] = ()


BARE_DROP = Contender("XDP_DROP", partial(contenders.bare_xdp, program="bare_drop"))
NFTABLES = Contender("nftables", contenders.nftables)
HASHLIMIT = Contender("hashlimit", contenders.hashlimit)
HEADGATE = Contender("headgate", contenders.headgate)
BARE_PASS = Contender("XDP_PASS", partial(contenders.bare_xdp, program="bare_pass"))

FLOODS = {
    "1": (1, LOOSE, ALL_LIMITED),
    "1k": (1_000, TIGHT, ALL_LIMITED),
    "100k": (100_000, LOOSE, ALL_ADMITTED),
    "new": (0, LOOSE, ALL_ADMITTED),
    "100k-over": (100_000, TIGHT, ALL_LIMITED),
    "per-all": (0, replace(LOOSE, shared=True), ALL_LIMITED),
    "per-all-admitted": (0, Policy(50_000_000, "second", 50_000_000, shared=True), ALL_ADMITTED),
}


def _udp_load(section: str, version: int, flood: str, who: tuple[Contender, ...],
              *targets: Target) -> Load:
    sources, policy, claim = FLOODS[flood]
    frame = packets.udp(BLANK_SOURCE[version], FLOOD_PORT, payload=bytes(18))
    return Load(f"{section}/ipv{version}/{flood}", Traffic(frame, sources), policy, claim, who,
                targets)


def _against_peers() -> Iterator[Load]:
    for version in (4, 6):
        for flood in ("1", "1k", "100k", "new", "100k-over"):
            targets = [Target("headgate", ("nftables", "hashlimit"), "cheaper", 7)]
            if flood == "1":
                targets.append(Target("headgate", ("XDP_DROP",), "dearer", 1.3))
            yield _udp_load("peers", version, flood, (BARE_DROP, NFTABLES, HASHLIMIT, HEADGATE),
                            *targets)


def _for_another_station(frame: bytes) -> bytes:
    """Without GRO, the stack drops such a frame at its first step."""
    return bytes(packets.patched(frame, 5, b"\x09"))


SOURCES = {"1": 1, "1k": 1_000, "100k": 100_000, "new": 0}
VECTORS: dict[str, Callable[[str], bytes]] = {
    "syn": partial(packets.tcp, source_port=0, tcp_options=connections.SYN_OPTIONS),
    "ack": partial(packets.tcp, flags=packets.ACK, acknowledged=1),
    "rst": partial(packets.tcp, flags=packets.RST),
    "udp": partial(packets.udp, port=FLOOD_PORT, payload=bytes(18)),
    "quic": packets.quic,
    "dns": partial(packets.udp, port=53, payload=bytes(12) + b"\4name\7example\0\0\1\0\1"),
    "icmp": packets.icmp,
    "fragment": partial(packets.ip, proto=packets.UDP, payload=bytes(24), offset=1200),
}

# Each file meets the floods that it drops, and each value of a column meets each file. `protect`
# admits a source that repeats a SYN, a query or a ping, unless that exceeds a limit of its own.
EDGE_FLOODS = """
    default/syn/ipv4/1              default/syn/ipv4/new           default/syn/ipv6/new-vlan-full
    default/ack/ipv4/new            default/ack/ipv6/1k            default/rst/ipv4/100k-vlan
    default/udp/ipv4/new            default/quic/ipv6/new          default/dns/ipv4/new-full
    default/icmp/ipv6/new           default/fragment/ipv4/new
    web-edge/syn/ipv6/1-full        web-edge/ack/ipv4/new-full     web-edge/quic/ipv4/new-vlan
    udp-server/dns/ipv4/new         udp-server/dns/ipv6/1          udp-server/fragment/ipv6/1k-full
    gateway/syn/ipv4/new-full       gateway/rst/ipv6/1
    web-edge-0.2/ack/ipv4/1         web-edge-0.2/ack/ipv4/new      web-edge-0.2/rst/ipv6/1k-vlan
    web-edge-0.2/udp/ipv4/100k      web-edge-0.2/dns/ipv6/new-full web-edge-0.2/quic/ipv4/new
    web-edge-0.2/icmp/ipv4/new      web-edge-0.2/fragment/ipv6/100k
""".split()


def _under_file(file: str, **options: bool) -> Contender:
    return Contender("headgate", partial(edge_files.headgate, file=file, **options))


def edge_flood(name: str) -> Load:
    """`name` is FILE/VECTOR/FAMILY/SOURCES, and may end with -vlan and -full."""
    file, vector, family, variant = name.split("/")
    sources, *options = variant.split("-")
    frame, full = VECTORS[vector](BLANK_SOURCE[int(family[-1])]), "full" in options
    is_recorded = (sources == "new" and file != "web-edge-0.2" and
                   vector not in ("ack", "rst", "fragment"))
    who = [BARE_DROP, _under_file(file, full=full)]
    targets = [Target("headgate", ("XDP_DROP",), "dearer", 2.5 if is_recorded else 2)]
    # Without a VLAN device, a tagged frame never reaches conntrack.
    if "vlan" in options:
        frame = packets.tagged(frame, packets.DOT1Q)
    else:
        who.insert(1, Contender("nftables", partial(edge_files.nftables, full=full,
                                                    counts=vector != "fragment")))
        targets.append(Target("headgate", ("nftables",), "cheaper", 8))
    return Load(f"floods/{name}", Traffic(frame, SOURCES[sources]), LOOSE, {"refused": 1},
                tuple(who), tuple(targets))


def _connections() -> Iterator[Load]:
    for file, version, full in (("default", 4, False), ("web-edge", 6, True),
                                ("web-edge-0.2", 4, False), ("web-edge-0.2", 6, False)):
        name = f"{file}/ipv{version}{'-full' if full else ''}"
        ack = _for_another_station(packets.tcp(BLANK_SOURCE[version], flags=packets.ACK))
        yield Load(f"open/{name}", Traffic(ack, 100, gro=False), LOOSE, {"refused": 0},
                   (BARE_PASS, _under_file(file, full=full, connected=True)),
                   (Target("headgate", ("XDP_PASS",), "extra", 40),))
        if file == "web-edge-0.2":
            # Cookies are slow, so the rule's rate and burst admit 4 to 6% of a sample.
            yield Load(f"syncookie/{name}", Traffic(VECTORS["syn"](BLANK_SOURCE[version]), 0),
                       LOOSE, {"refused": 0.95},
                       (Contender("kernel", connections.kernel_cookies),
                        _under_file(file, full=full)),
                       (Target("headgate", ("kernel",), "cheaper", 4),))


FEATURES: dict[str, dict[str, object]] = {
    "window": {"algorithm": "sliding-window", "burst": None},
    "overrides": {"overrides": [{"from": "203.0.113.0/24", "rate": "500/s"}]},
    "per-with": {"per": {"with": ["port"]}},
    "fleet": {"scope": "fleet"},
}


def _features() -> Iterator[Load]:
    who = [Contender(name, partial(contenders.headgate, keys=keys))
           for name, keys in FEATURES.items()]
    who += [Contender("in-gre", partial(contenders.headgate, tunnels=True), tunnelled=True),
            Contender("two-bans", partial(contenders.headgate, banned=True)),
            Contender("deny-1M", partial(contenders.headgate, denied=1_000_000)),
            Contender("64-rules", partial(contenders.headgate, all_rules=True))]
    for flood in ("1", "new"):
        yield _udp_load("features", 4, flood, (HEADGATE, *who),
                        *(Target(each.name, ("headgate",), "dearer", 1.5) for each in who))


def _sampling() -> Iterator[Load]:
    off = Contender("sampling-off", partial(contenders.headgate, sampling=False))
    for flood in ("1", "new"):
        yield _udp_load("sampling", 4, flood, (off, HEADGATE),
                        Target("headgate", (off.name,), "extra", 3))


def _two_cpus() -> Iterator[Load]:
    who = (BARE_DROP, replace(BARE_DROP, name="XDP_DROP-2cpu", cpu_count=2),
           HEADGATE, replace(HEADGATE, name="headgate-2cpu", cpu_count=2))
    for flood in ("1", "new", "per-all", "per-all-admitted"):
        yield _udp_load("cpus", 4, flood, who,
                        Target("headgate-2cpu", ("headgate",), "cheaper", 1.8),
                        Target("XDP_DROP-2cpu", ("XDP_DROP",), "cheaper", None))


def _web() -> Load:
    who = (Contender("no-flood", contenders.no_filter, flooded=False),
           Contender("no-filter", contenders.no_filter), NFTABLES, HEADGATE)
    frame = packets.tcp(BLANK_SOURCE[4], WEB_PORT, source_port=0)
    return Load("nginx/ipv4/100", Traffic(frame, 100),
                Policy(20, "second", burst=100, web=True), ALL_LIMITED, who)


WEB_LOAD = _web()
LOADS = [*map(edge_flood, EDGE_FLOODS), *_against_peers(), *_connections(), *_features(),
         *_sampling(), *_two_cpus(), WEB_LOAD]
