# SPDX-License-Identifier: MIT
"""The rules files that people run, a busy edge's tables, and the nearest nftables ruleset."""

import ipaddress
import random
import socket
from collections.abc import Iterator
from pathlib import Path

import yaml

from connections import listen_with_cookies, open_connections
from contenders import Counters, Policy, read_nftables, write_blocklist
from harness import packets
from harness.process import HEADGATE, run
from rig import Rig

_HERE = Path(__file__).parent
_EXAMPLES = _HERE.parents[1] / "docs/examples"
FILES = {"default": None, "web-edge": _EXAMPLES / "web-edge.yaml",
         "udp-server": _EXAMPLES / "udp-server.yaml", "gateway": _EXAMPLES / "gateway.yaml",
         "web-edge-0.2": _HERE / "web-edge-0.2.yaml"}

# The rig sends slowly, so the default floor would put 1% of its packets through the stack.
FLOOR = "500/s"
BANS, PREFIX_BANS, TRUSTED, DENIED, CONNECTIONS = 10_000, 10_000, 100_000, 100_000, 100_000


def _scattered(version: int, count: int, length: int, seed: int) -> Iterator[str]:
    """Seeded prefixes among the flood's sources, away from the rig's own."""
    draw = random.Random(seed).randrange
    for _ in range(count):
        word = draw(11 << 24, 127 << 24)
        address = word if version == 4 else 0x20010db8 << 96 | word << 64
        yield str(ipaddress.ip_network((address, length), strict=False))


def _bans(version: int) -> list[str]:
    single, network = (32, 24) if version == 4 else (64, 56)
    return [*_scattered(version, BANS, single, 3), *_scattered(version, PREFIX_BANS, network, 4)]


def _blocklist(rig: Rig) -> Path:
    path = rig.lab.folder("deny") / "blocklist.txt"
    write_blocklist(path, DENIED)
    return path


def _send_on_many_connections(rig: Rig) -> None:
    """The egress program takes each segment of data for an open connection."""
    frame = packets.tcp(packets.EDGE[4], 40000, packets.ACK, source_port=443, to="10.0.0.0",
                        payload=b"x")
    sender = rig.edge.socket(socket.AF_PACKET, socket.SOCK_RAW)
    for number in range(CONNECTIONS):
        sender.sendto(packets.patched(frame, 31, number.to_bytes(3, "big")), (rig.wires[0].name, 0))


def headgate(rig: Rig, policy: Policy, file: str, full: bool = False, connected: bool = False,
             program: Path = HEADGATE) -> Counters:
    """With `full`, the tables are a busy edge's. With `connected`, the sources are real clients."""
    instance = rig.lab.headgate(*rig.wires)
    instance.program = program
    path, version = FILES[file], rig.traffic.version
    text = path.read_text() if path else run(program, "config", "--default").stdout
    config = {key: value for key, value in yaml.load(text, yaml.BaseLoader).items()
              if key not in ("interfaces", "api", "metrics")}
    if "protect" in config:
        config["protect"] = {"floor": FLOOR}
    if full:
        config["deny"] = {"file": str(_blocklist(rig))}
    if not connected:
        listen_with_cookies(rig)
    instance.start({**config, "mode": "native"})
    if connected:
        open_connections(rig)
    if full:
        instance.cli("ban", "-", input="\n".join(_bans(version)), timeout=60)
        instance.cli("trust", "-", "--for", "1h", timeout=60,
                     input="\n".join(_scattered(version, TRUSTED, 32 if version == 4 else 64, 5)))
        _send_on_many_connections(rig)
    return lambda: {"refused": instance.stats()["refused"]}


def nftables(rig: Rig, policy: Policy, full: bool = False, counts: bool = True) -> Counters:
    """It knows no trust and no returning or repeating source, so it does less than the files."""
    version = rig.traffic.version
    kind, address, source, network = (
        ("ipv4_addr", "ip saddr", "ip saddr", "ip saddr & 255.255.255.0") if version == 4 else
        ("ipv6_addr", "ip6 saddr", "ip6 saddr & ffff:ffff:ffff:ffff::",
         "ip6 saddr & ffff:ffff:ffff::"))
    entries = [*_blocklist(rig).read_text().split(), *_bans(version)] if full else []
    denied = ", ".join(entry for entry in entries if (":" in entry) == (version == 6))
    dynamic = f"{{ type {kind}; size {1 << 24}; flags dynamic, timeout; timeout 10m; }}"
    refuse = "counter name limited drop"
    listen_with_cookies(rig)
    rig.edge.call(run, "nft", "-f", "-", timeout=60, input=f"""
        table inet bench {{
            counter limited {{ }}
            set denied {{ type {kind}; flags interval; auto-merge;
                          {f"elements = {{ {denied} }}" if full else ""} }}
            set sources {dynamic}
            set networks {dynamic}
            chain openings {{
                update @sources {{ {source} limit rate over 50/second burst 200 packets }} {refuse}
                update @networks {{ {network} limit rate over 1000/second }} {refuse}
            }}
            chain prerouting {{
                type filter hook prerouting priority mangle
                {address} @denied {refuse}
                ct state established, related accept
                tcp flags & (syn | ack) == syn jump openings
                udp dport 443 @th,64,1 1 jump openings
                limit rate over 1000/second {refuse}
            }}
        }}""")
    return lambda: {"refused": read_nftables(rig)["limited"]} if counts else {}
