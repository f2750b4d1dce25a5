# SPDX-License-Identifier: MIT
"""The guards on bans hold after a ban was made, too."""

import time

import pytest

from harness.bans import CHANGED, crash, listed, passing, reboot
from harness.process import wait_until

ROUTER = "198.18.0.5"
ROUTE = f"route %s 11.0.0.0/8 via {ROUTER}"


@pytest.mark.parametrize("banned, source, change", [
    (ROUTER, ROUTER, ROUTE), ("2001:db8:9::/48", "2001:db8:9::7", "addr %s 2001:db8:9::1 dev lo")])
def test_a_ban_is_suspended_while_it_covers_this_host_or_its_router(headgate, link, banned, source,
                                                                    change):
    headgate.start({"rules": []})
    headgate.cli("ban", banned, "--reason", "abuse")
    link.edge.ip(change % "add")
    wait_until(lambda: passing(link, source), "the suspension")
    assert listed(headgate, "bans")[banned]["suspended"]
    assert headgate.cli("list", "bans").stdout.endswith("  (suspended) abuse\n")
    assert f"the ban on {banned} is suspended" in headgate.cli("status", status=None).stdout
    assert headgate.json("explain", source)["ban"] is None
    for end in reboot, crash:
        end(headgate)
        headgate.start()
        assert passing(link, source)

    crash(headgate)
    link.edge.ip(change % "del")
    headgate.start()
    assert not passing(link, source) and not headgate.json("status")["degraded"]
    assert listed(headgate, "bans")[banned]["reason"] == "abuse"


def test_a_forced_ban_stays_in_force(headgate, link):
    headgate.start({"rules": []})
    headgate.cli("ban", ROUTER, "--for", "1d")
    link.edge.ip(ROUTE % "add")
    headgate.daemon.wait_for_log("suspended the ban")
    assert headgate.json("ban", ROUTER, "--force") == CHANGED
    assert not passing(link, ROUTER)
    reboot(headgate)
    headgate.start()
    assert not passing(link, ROUTER) and not headgate.json("status")["degraded"]


def test_a_link_that_drops_lets_no_fleet_ban_on_its_router_in(fleet):
    issuer, host, _ = fleet.hosts
    link = fleet.links[1]
    link.edge.ip("link add spare type veth peer name spare-peer")
    for command in "link set spare-peer up", "link set spare up", "addr add 10.9.0.1/24 dev spare":
        link.edge.ip(command)
    link.edge.ip("route add 11.0.0.0/8 via 10.9.0.254")
    host.interfaces = [*host.interfaces, "spare"]
    for number, each in enumerate((issuer, host)):
        each.start({"fleet": {"redis": fleet.redis.url, "host": f"host-{number}"}, "rules": []})
    issuer.cli("ban", "10.9.0.254", "--fleet")
    host.daemon.wait_for_log("covers this host's router")

    link.edge.ip("link set spare down")
    time.sleep(2)  # The host tries the ban again every second.
    link.edge.ip("link set spare up")
    assert passing(link, "10.9.0.254") and host.json("status", status=None)["degraded"]
