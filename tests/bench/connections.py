# SPDX-License-Identifier: MIT
"""Listeners and real connections for the loads, and the time of the egress program."""

import json
import socket

from contenders import Counters, Policy
from harness import packets
from harness.process import run, wait_until
from rig import HELPERS, Rig, flood_source, quiet_lab

PORT, CLIENT_PORT = 443, 40000
SYN_OPTIONS = bytes.fromhex("020405b40402080a000000010000000001030307")
EGRESS_RUNS = 1_000_000


def listen_with_cookies(rig: Rig) -> None:
    """The replies go back to the client, which drops them at once."""
    [wire] = rig.wires
    rig.edge.sysctl("ipv4/tcp_syncookies", 2)
    rig.edge.sysctl("ipv4/tcp_timestamps", 2)
    for version, networks in ((4, ("0.0.0.0/1", "128.0.0.0/1")), (6, ("2001:db8::/32",))):
        router = wire.client_address[version]
        rig.edge.ip(f"neighbour replace {router} lladdr 02:00:00:00:00:01 dev {wire.name}",
                    *(f"route add {network} via {router}" for network in networks))
    rig.client.ip(f"link set {wire.client_name} xdpdrv object {HELPERS} program bare_drop")
    listener = rig.edge.socket(socket.AF_INET6)
    listener.bind(("", PORT))
    listener.listen()
    for port in (53, PORT):
        rig.edge.socket(socket.AF_INET6, socket.SOCK_DGRAM).bind(("", port))


def kernel_cookies(rig: Rig, policy: Policy) -> Counters:
    listen_with_cookies(rig)
    return lambda: {"limited": int(
        rig.edge.run("nstat", "-asz", "TcpExtSyncookiesSent").stdout.split()[2])}


def open_connections(rig: Rig) -> None:
    """Gives each source of the load a real connection, with the ports of the load's frame."""
    version, [wire] = rig.traffic.version, rig.wires
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    server = rig.edge.socket(family)
    server.bind(("", PORT))
    server.listen(rig.traffic.sources)
    for number in range(rig.traffic.sources):
        source = flood_source(number, version)
        rig.client.ip(f"address add {source} dev lo")
        rig.edge.ip(f"route add {source} via {wire.client_address[version]}")
        client = rig.client.socket(family)
        wait_until(lambda: _binds(client, source), "the address")
        client.connect((wire.edge_address[version], PORT))


def _binds(client: socket.socket, source: str) -> bool:
    """A new IPv6 address can be bound only a moment after it was added."""
    try:
        client.bind((source, CLIENT_PORT))
    except OSError:
        return False
    return True


def report_egress() -> list[dict[str, object]]:
    print("\negress: the tc program's time for one outgoing packet, with warm caches")
    results: list[dict[str, object]] = []
    with quiet_lab() as lab:
        link = lab.link(lab.namespace("client"), lab.namespace("edge"))
        instance = lab.headgate(link)
        instance.start("rules: [{name: all, rate: 9/s, spare: established}]")
        egress = json.loads(run("/usr/sbin/bpftool", "--json", "link", "show", "pinned",
                                next(instance.pin_dir.glob("egress-*"))).stdout)
        here, there = link.edge_address[4], "192.0.2.1"
        link.deliver([packets.udp(there, 443)])
        frames = {
            "TCP data": packets.tcp(here, 40000, packets.ACK, to=there, payload=bytes(1000)),
            "SYN-ACK": packets.tcp(here, 40001, packets.SYN | packets.ACK, to=there),
            "UDP request": packets.udp(here, 53, to=there),
            "UDP reply": packets.udp(here, 40000, source_port=443, to=there, payload=bytes(99)),
        }
        for name, frame in frames.items():
            path = lab.folder("egress") / "frame"
            path.write_bytes(frame)
            ns = json.loads(run("/usr/sbin/bpftool", "--json", "prog", "run", "id",
                                egress["prog_id"], "data_in", path, "repeat",
                                EGRESS_RUNS).stdout)["duration"]
            results.append({"name": name, "ns": ns})
    for result in results:
        print(f"  {result['name']:14}{result['ns']:5} ns")
    return results
