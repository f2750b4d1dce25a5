# SPDX-License-Identifier: MIT
"""VLANs, bonds and a NIC with a real driver. `make test-vm` runs these in its guests."""

import socket

from harness.nic import NicLink
from harness.packets import DOT1Q, SOURCE, tagged, udp
from harness.process import wait_until

RULES = "rules: [{name: udp, match: {proto: udp}, rate: 1/day, burst: 10}]\n"
FRAMES = [udp(SOURCE[4])] * 30 + [udp(SOURCE[6])] * 30
ADMITTED = FRAMES[:10] + FRAMES[-10:]


def test_a_vlan_is_refused_and_its_parent_protects_it(headgate, link):
    link.edge.ip("link add link e0 name e0.100 type vlan id 100", "link set e0.100 up",
                 "address add 198.19.0.2/24 dev e0.100")
    headgate.interfaces = ["e0.100"]
    assert "name its parent, e0" in headgate.refused_start(RULES)

    headgate.interfaces = ["e0"]
    headgate.start()
    server = link.edge.socket(kind=socket.SOCK_DGRAM)
    server.bind(("198.19.0.2", 9))
    link.deliver([tagged(udp(source, to="198.19.0.2", payload=source.encode()), DOT1Q)
                  for source in [SOURCE[4]] * 30 + ["192.0.2.2"]])
    assert [server.recv(99).decode() for _ in range(11)] == [SOURCE[4]] * 10 + ["192.0.2.2"]


def test_a_member_is_refused_and_its_bond_has_one_budget(lab, headgate, link):
    second = lab.link(link.client, link.edge, 1)
    link.edge.ip("link add bond0 type bond mode balance-rr", "link set e0 down", "link set e1 down",
                 "link set e0 master bond0", "link set e1 master bond0", "link set bond0 up")
    assert "name the bond, bond0" in headgate.refused_start(RULES)

    link.name = second.name = headgate.interfaces[0] = "bond0"
    headgate.start()
    assert link.xdp()["mode"] == "native"
    assert [len(each.deliver(FRAMES[:7])) for each in (link, second, link)] == [7, 3, 0]

    headgate.cli("detach")
    assert link.deliver(FRAMES) == FRAMES


def test_a_bond_without_native_xdp_is_explained(headgate, link):
    link.edge.ip("link add bond0 type bond mode broadcast", "link set e0 down",
                 "link set e0 master bond0", "link set bond0 up")
    link.edge.run("ethtool", "-K", "e0", "gro", "on")
    headgate.interfaces = ["bond0"]
    headgate.start(RULES)
    warnings = "\n".join(headgate.json("status")["warnings"])
    assert "the bond's mode" in warnings and "gro off` for e0" in warnings


def test_stripped_vlan_tags_are_pointed_out_under_reject(headgate, link):
    headgate.start("rules: [{name: all, match: {new: true}, rate: 1/s, action: reject}]")
    assert headgate.json("status")["warnings"] == []
    link.edge.ip("link add link e0 name e0.100 type vlan id 100")
    assert "rxvlan off` for e0" in headgate.json("status")["warnings"][0]
    for more, warns in (("", True), ("libxdp: {priority: 10}", False)):  # There, reject only drops.
        headgate.write("rules: [{name: all, match: {new: true}, rate: 1/s, action: reject}]\n"
                       + more)
        found = headgate.cli("check", "--host", "-c", headgate.rules_path, "-i", "e0", status=None)
        assert "mtu" in found.stdout and ("rxvlan off" in found.stdout) == warns
    link.edge.run("ethtool", "-K", "e0", "rxvlan", "off")
    assert headgate.json("status")["warnings"] == []


def test_a_virtio_nic_is_limited_natively_across_a_crash(lab):
    link = NicLink(lab.namespace("client"), lab.namespace("edge"), 0, 1500)
    headgate = lab.headgate(link)
    headgate.start(RULES)
    assert link.xdp()["mode"] == "native"
    assert link.deliver(FRAMES) == ADMITTED

    headgate.daemon.kill()
    assert link.deliver(FRAMES) == []
    headgate.start()
    assert link.deliver(FRAMES) == []
    assert headgate.rule("udp").items() >= {"admitted": 20, "limited": 160}.items()

    assert headgate.daemon.stop() == 0
    assert link.xdp() is None and link.deliver(FRAMES) == FRAMES


def test_a_bond_rejects_only_for_its_own_address(lab, headgate, link):
    """Native XDP runs on the member, and so sees the member's index."""
    link.edge.ip("link add bond0 type bond mode balance-rr", "link set e0 down",
                 "link set e0 master bond0", "link set bond0 up")
    headgate.interfaces = ["bond0"]
    headgate.start("rules: [{name: out, match: {proto: udp}, rate: 1/day, action: reject}]")
    frame = udp(SOURCE[4])
    link.send([frame, frame, bytes.fromhex("020000000077") + frame[6:]])
    wait_until(lambda: headgate.rule("out")["limited"] == 2)
    assert {row["result"]: row["packets"] for row in headgate.stats()["actions"]} == {
        "done": 1, "unanswerable": 1}


def test_the_default_route_is_followed_down_to_the_bond(lab, headgate, link):
    lab.link(lab.namespace("guest"), link.edge, 1)
    link.edge.ip("link add uplink type bond mode active-backup", "link set e0 down",
                 "link set e0 master uplink", "link set uplink up",
                 "link add link uplink name tagged type vlan id 100", "link add br0 type bridge",
                 "link set tagged master br0 up", "link set e1 master br0", "link set br0 up",
                 "address add 198.19.0.2/24 dev br0", "route add default via 198.19.0.1")
    headgate.interfaces = ["default-route"]
    headgate.start(RULES)
    assert [each["name"] for each in headgate.json("status")["interfaces"]] == ["uplink"]
