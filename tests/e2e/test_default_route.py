# SPDX-License-Identifier: MIT
"""`interfaces: [default-route]`. vm/test_devices.py has VLANs and bonds."""

import pytest

from harness.packets import SOURCE, udp

RULES = """
    interfaces: [default-route]
    sources: 1024
    rules: [{name: udp, match: {proto: udp}, rate: 1/day, burst: 3}]
"""


def findings(headgate, status=0):
    return [item["message"] for item in headgate.json(
        "check", "--host", "-c", headgate.write(RULES), status=status)["host"]]


def resolved(headgate):
    return sorted(line.split()[-1] for line in findings(headgate) if "stands for" in line)


@pytest.mark.parametrize("routes, expected", [
    (["default via 198.18.1.1", "10.0.0.0/8 via 198.18.0.1"], ["e1"]),
    (["default via 198.18.0.1", "default via 2001:db8:ffff:1::1"], ["e0", "e1"]),
    (["default via 198.18.0.1", "default via 2001:db8:ffff:0::1"], ["e0"]),
    (["default via 198.18.0.1", "default via 198.18.1.1 metric 200"], ["e0", "e1"]),
    (["default nexthop via 198.18.0.1 nexthop via 198.18.1.1"], ["e0", "e1"]),
    (["default dev e0", "default via 198.18.1.1 table 7", "unreachable ::/0"], ["e0"])])
@pytest.mark.sampled(every=3)
def test_it_stands_for_each_way_out(lab, headgate, link, routes, expected):
    lab.link(link.client, link.edge, 1)
    link.edge.ip(*(f"route add {route}" for route in routes))
    assert resolved(headgate) == expected


def test_it_filters_and_a_change_of_routes_fails_no_reload(lab, headgate, link):
    other = lab.link(link.client, link.edge, 1)
    link.edge.ip("route add default via 198.18.0.1")
    headgate.interfaces = []
    headgate.start(RULES)
    assert [each["name"] for each in headgate.json("status")["interfaces"]] == ["e0"]
    frames = [udp(SOURCE[4])] * 5
    assert (link.deliver(frames), other.deliver(frames)) == (frames[:3], frames)

    link.edge.ip("route delete default")
    headgate.write(RULES.replace("burst: 3", "burst: 4"))
    headgate.cli("reload")
    assert len(link.deliver([udp(SOURCE[6])] * 5)) == 4


def test_without_a_route_a_start_fails_and_the_kept_program_stays(headgate, link):
    headgate.start(RULES, "--keep").stop()
    headgate.interfaces = ["default-route"]
    assert "this host has no default route" in headgate.refused_start()
    assert any("this host has no default route" in line for line in findings(headgate, status=1))
    assert link.xdp()


def test_of_a_bridge_it_takes_the_port_that_leads_to_the_router(lab, headgate, link):
    link.edge.ip("link add br0 type bridge", "address flush dev e0", "link set e0 master br0",
                 "address add 198.18.0.2/24 dev br0", "link set br0 up",
                 "route add default via 198.18.0.1")
    assert resolved(headgate) == ["e0"]

    guest = lab.link(lab.namespace("guest"), link.edge, 1).client
    guest.ip("link set c1 address 02:00:00:00:00:09")
    link.edge.ip("link set e1 master br0")
    assert any("has not heard the router" in line for line in findings(headgate, status=1))
    link.edge.run("ping", "-c1", "-w30", "198.18.0.1")
    assert resolved(headgate) == ["e0"]
