# SPDX-License-Identifier: MIT
"""The filters under test. Each sets itself up on a rig, and returns a reader of its counters."""

import ipaddress
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.daemon import Headgate
from harness.process import HEADGATE, run
from harness.redis import Redis
from rig import HELPERS, Rig

FLOOD_PORT = 9000
WEB_PORT = 80
MAX_RULES = 64
TUNNEL_SOURCE = "203.0.113.1"

# Packets so far, by those of "limited", "admitted", "spared" and "refused" that the filter counts.
Counters = Callable[[], dict[str, int]]


@dataclass(frozen=True)
class Policy:
    """What every contender enforces on a load."""
    count: int
    unit: str  # "second" or "minute"
    burst: int
    web: bool = False  # limit SYNs to WEB_PORT and pass the rest, not UDP and then drop the rest
    shared: bool = False  # one bucket for all sources


Setup = Callable[[Rig, Policy], Counters]


def is_ipv4(rig: Rig) -> bool:
    return rig.traffic.version == 4


def no_filter(rig: Rig, policy: Policy) -> Counters:
    return dict


def bare_xdp(rig: Rig, policy: Policy, program: str) -> Counters:
    rig.edge.ip(*(f"link set {wire.name} xdpdrv object {HELPERS} program {program}"
                  for wire in rig.wires))
    return dict


def drop_the_flood(rig: Rig, policy: Policy) -> Counters:
    rig.edge.ip(f"link set {rig.wires[0].name} xdpdrv object {HELPERS} program bare_drop")
    return dict


def read_nftables(rig: Rig) -> dict[str, int]:
    # `list counter` would first read every element of the set.
    listing = rig.edge.call(run, "nft", "--terse", "list ruleset").stdout
    return {"limited": int(re.findall(r"packets (\d+)", listing)[0])}


def nftables(rig: Rig, policy: Policy) -> Counters:
    kind, source = (("ipv4_addr", "ip saddr") if is_ipv4(rig) else
                    ("ipv6_addr", "ip6 saddr & ffff:ffff:ffff:ffff::"))
    match = (f"tcp dport {WEB_PORT} tcp flags & (syn | ack) == syn" if policy.web else
             f"udp dport {FLOOD_PORT}")
    limit = f"limit rate over {policy.count}/{policy.unit} burst {policy.burst} packets"
    devices = ", ".join(wire.name for wire in rig.wires)
    # The set never fills, and nothing expires: a set that shrinks is slow while it grows again.
    rig.edge.call(run, "nft", "-f", "-", input=f"""
        table netdev bench {{
            counter limited {{ }}
            set sources {{ type {kind}; size {1 << 24}; flags dynamic, timeout; timeout 10m; }}
            chain ingress {{
                type filter hook ingress devices = {{ {devices} }} priority 0
                policy {"accept" if policy.web else "drop"}
                {match} update @sources {{ {source} {limit} }} counter name limited drop
            }}
        }}""")
    return lambda: read_nftables(rig)


def hashlimit(rig: Rig, policy: Policy) -> Counters:
    program, length = ("iptables", 32) if is_ipv4(rig) else ("ip6tables", 64)
    # No returning source expires. New ones must, since the table cannot be larger than this.
    entries, idle_s = (1 << 18, 600) if rig.traffic.sources else (1 << 20, 1)

    def raw_table(arguments: str) -> str:
        return rig.edge.call(run, program, "-t", "raw", *arguments.split()).stdout

    raw_table(f"""-A PREROUTING -p udp --dport {FLOOD_PORT} -m hashlimit --hashlimit-name bench
        --hashlimit-above {policy.count}/{policy.unit} --hashlimit-burst {policy.burst}
        --hashlimit-mode srcip --hashlimit-srcmask {length} --hashlimit-htable-size {entries}
        --hashlimit-htable-max {entries} --hashlimit-htable-expire {idle_s * 1000} -j DROP""")
    raw_table("-P PREROUTING DROP")
    return lambda: {"limited": int(raw_table("-nvxL PREROUTING 1").split()[0])}


def write_blocklist(path: Path, count: int) -> None:
    """Seeded: 80% IPv4 addresses, 10% /24s, and 10% IPv6 /56s and /64s among the flood's."""
    draw = random.Random(2).getrandbits
    own_network = int(ipaddress.IPv4Address("198.18.0.0")) >> 16
    with path.open("w") as file:
        while count:
            word = draw(32)
            if word >> 16 == own_network:
                continue
            if count % 10:
                print(ipaddress.IPv4Address(word), 24 if count % 10 == 1 else 32, sep="/",
                      file=file)
            else:
                print(f"2001:db8:{word >> 16:x}:{word & 0xffff:x}::/{64 if count % 20 else 56}",
                      file=file)
            count -= 1


def counters_of(instance: Headgate) -> Counters:
    def counters() -> dict[str, int]:
        stats = instance.stats()
        rules = [rule for rule in stats["rules"] if rule["name"] != "rest"]
        return {"refused": stats["refused"],
                **{key: sum(rule[key] for rule in rules)
                   for key in ("admitted", "limited", "spared")}}
    return counters


def headgate(rig: Rig, policy: Policy, all_rules: bool = False, denied: int = 0,
             program: Path = HEADGATE, sampling: bool = True, tunnels: bool = False,
             keys: dict[str, object] | None = None, banned: bool = False) -> Counters:
    """With `all_rules`, rules for other ports come first. `denied` is the deny list's length.

    `keys` are added to the rule, and one that is None is taken out.
    """
    match = ({"proto": "tcp", "ports": WEB_PORT, "new": True} if policy.web else
             {"proto": "udp", "ports": FLOOD_PORT})
    limit = {"rate": f"{policy.count}/{policy.unit}", "burst": policy.burst}
    rule = {"name": "limit", "match": match, **limit, "per": "all" if policy.shared else None,
            **(keys or {})}
    rules = [{key: value for key, value in rule.items() if value is not None}]
    if not policy.web:
        rules.append({"name": "rest", "always": "drop"})
    if all_rules:
        rules[:0] = [{"name": f"other-{i}", **limit,
                      "match": {"proto": ("tcp", "udp")[i % 2], "ports": 1000 + i}}
                     for i in range(MAX_RULES - len(rules))]
    config: dict[str, object] = {"mode": "native", "rules": rules}
    if tunnels:
        config["tunnels"] = [{"type": "gre", "from": TUNNEL_SOURCE}]
    if "scope" in rule:
        config["fleet"] = {"redis": Redis(rig.edge, "127.0.0.1").url}
    if not sampling:
        config["sampling"] = "off"
    if denied:
        blocklist = rig.lab.folder("deny") / "blocklist.txt"
        write_blocklist(blocklist, denied)
        config["deny"] = [{"file": str(blocklist)}]
    instance = rig.lab.headgate(*rig.wires)
    instance.program = program
    daemon = instance.start(config)
    if "fleet" in config:
        daemon.wait_for_log("in sync")
    if banned:
        instance.cli("ban", "203.0.113.7", "192.0.2.0/24")
    return counters_of(instance)
