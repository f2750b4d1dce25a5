# SPDX-License-Identifier: MIT
"""Every load: its traffic, who runs it, the verdicts that it claims, and its targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import connections
import contenders
import production
from contenders import FLOOD_PORT, WEB_PORT, Policy, Setup
from harness import packets
from harness.process import RELEASED
from rig import Traffic

TIGHT = Policy(1, "minute", burst=5)
LOOSE = Policy(100, "second", burst=100)

# The share of the timed packets that each counter must show.
ALL_LIMITED = {"limited": 1, "admitted": 0, "refused": 1}
ALL_ADMITTED = {"limited": 0, "admitted": 1, "refused": 1}  # and then dropped by the last rule
UNMATCHED = {"limited": 0, "admitted": 0, "refused": 0}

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
    claim: dict[str, int]
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...] = ()


BARE_DROP = Contender("XDP_DROP", partial(contenders.bare_xdp, program="bare_drop"))
NFTABLES = Contender("nftables", contenders.nftables)
HASHLIMIT = Contender("hashlimit", contenders.hashlimit)
HEADGATE = Contender("headgate", contenders.headgate)
RELEASE = Contender("0.2.0", partial(contenders.headgate, program=RELEASED))
BARE_PASS = Contender("XDP_PASS", partial(contenders.bare_xdp, program="bare_pass"))
AGAINST_THE_RELEASE = Target("headgate", (RELEASE.name,), "cheaper", None)

FLOODS = {
    "1": (1, LOOSE, ALL_LIMITED),
    "1k": (1_000, TIGHT, ALL_LIMITED),
    "100k": (100_000, LOOSE, ALL_ADMITTED),
    "new": (0, LOOSE, ALL_ADMITTED),
    "100k-over": (100_000, TIGHT, ALL_LIMITED),
    "per-all": (0, replace(LOOSE, shared=True), ALL_LIMITED),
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
            targets = [Target("headgate", ("nftables", "hashlimit"), "cheaper",
                              4 if flood == "100k-over" else 6)]
            if flood == "1":
                targets.append(Target("headgate", ("XDP_DROP",), "dearer", 1.3))
            yield _udp_load("peers", version, flood,
                            (BARE_DROP, NFTABLES, HASHLIMIT, RELEASE, HEADGATE),
                            *targets, AGAINST_THE_RELEASE)


def _for_another_station(frame: bytes) -> bytes:
    """Without GRO, the stack drops such a frame at its first step."""
    return bytes(packets.patched(frame, 5, b"\x09"))


def _unmatched() -> Iterator[Load]:
    who = (BARE_PASS, Contender(RELEASE.name,
                                partial(contenders.headgate_built_in, program=RELEASED)),
           Contender("headgate", contenders.headgate_built_in))
    for version in (4, 6):
        frame = _for_another_station(packets.tcp(BLANK_SOURCE[version], 443, packets.ACK))
        yield Load(f"unmatched/ipv{version}/1k", Traffic(frame, 1_000, gro=False), LOOSE,
                   UNMATCHED, who, (Target("headgate", ("XDP_PASS",), "extra", 12),
                                    Target(RELEASE.name, ("XDP_PASS",), "extra", None)))


def _production() -> Iterator[Load]:
    for version in (4, 6):
        syn = _for_another_station(packets.tcp(BLANK_SOURCE[version], production.PORT))
        for name, frame in (("new", syn), ("new-vlan", packets.tagged(syn, 0x8100))):
            yield Load(f"production/ipv{version}/{name}", Traffic(frame, 0), LOOSE,
                       {"limited": 1, "refused": 1},
                       (Contender("nftables", production.nftables),
                        Contender("headgate", production.headgate)),
                       (Target("headgate", ("nftables",), "cheaper", 4),))
        ack = _for_another_station(packets.tcp(BLANK_SOURCE[version], production.PORT, packets.ACK,
                                               source_port=production.CLIENT_PORT))
        yield Load(f"production/ipv{version}/open", Traffic(ack, 100, gro=False), LOOSE, UNMATCHED,
                   (BARE_PASS, Contender("headgate", production.headgate_with_connections)),
                   (Target("headgate", ("XDP_PASS",), "extra", 60),))


def _connections() -> Iterator[Load]:
    port = production.PORT
    for version in (4, 6):
        syn = packets.tcp(BLANK_SOURCE[version], port, tcp_options=connections.SYN_OPTIONS)
        yield Load(f"syncookie/ipv{version}/new", Traffic(syn, 0), LOOSE, {"limited": 1},
                   (Contender("kernel", connections.kernel_cookies),
                    Contender("headgate", connections.headgate_cookies)),
                   (Target("headgate", ("kernel",), "cheaper", 3),))
        ack = _for_another_station(packets.tcp(BLANK_SOURCE[version], port, packets.ACK,
                                               source_port=production.CLIENT_PORT))
        yield Load(f"spared/ipv{version}/open", Traffic(ack, 100, gro=False), LOOSE,
                   {"spared": 1, "limited": 0, "refused": 0},
                   (Contender("unmatched", partial(connections.headgate_sparing, port=port + 1)),
                    Contender("headgate", partial(connections.headgate_sparing, port=port))),
                   (Target("headgate", ("unmatched",), "extra", 100),))


def _larger_files() -> Iterator[Load]:
    many = Contender("64-rules", partial(contenders.headgate, all_rules=True))
    for flood in ("1", "100k"):
        yield _udp_load("rules", 4, flood, (HEADGATE, many),
                        Target(many.name, ("headgate",), "dearer", 1.1))
    deny = Contender("deny-1M", partial(contenders.headgate, denied=1_000_000))
    for version, flood in ((4, "1"), (4, "new"), (6, "new")):
        yield _udp_load("deny", version, flood, (HEADGATE, deny),
                        Target(deny.name, ("headgate",), "dearer", 1.7))


def _sampling() -> Iterator[Load]:
    off = Contender("sampling-off", partial(contenders.headgate, sampling=False))
    for flood in ("1", "new"):
        yield _udp_load("sampling", 4, flood, (off, HEADGATE),
                        Target("headgate", (off.name,), "extra", 3))


def _tunnels() -> Iterator[Load]:
    setup = partial(contenders.headgate, tunnels=True)
    who = (HEADGATE, Contender("plain", setup), Contender("in-gre", setup, tunnelled=True))
    for flood in ("1", "new"):
        yield _udp_load("tunnels", 4, flood, who, Target("in-gre", ("plain",), "dearer", 1.3),
                        Target("in-gre", ("headgate",), "dearer", None))


def _two_cpus() -> Iterator[Load]:
    who = (BARE_DROP, replace(BARE_DROP, name="XDP_DROP-2cpu", cpu_count=2),
           HEADGATE, replace(HEADGATE, name="headgate-2cpu", cpu_count=2))
    for flood in ("1", "new", "per-all"):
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
LOADS = [*_against_peers(), *_unmatched(), *_production(), *_connections(), *_larger_files(),
         *_sampling(), *_tunnels(), *_two_cpus(), WEB_LOAD]
