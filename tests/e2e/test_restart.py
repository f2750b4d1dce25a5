# SPDX-License-Identifier: MIT
"""What a start over a kept program changes, and what it must not."""

import json
from pathlib import Path

import pytest

from harness.fleet import REDIS_ADDRESS, Fleet
from harness.packets import SOURCE, udp
from harness.process import run, wait_until
from harness.redis import Redis

LOG = "{name: log, match: {ports: 9}, algorithm: sliding-log, rate: 5/h}"
BANS = "{name: bans, match: {ports: 7}, rate: 1/h, ban: {after: 1, for: 1h}, spare: [returning]}"
FRAMES = [udp(SOURCE[4])] * 8


def rules(*items, sources=1024, more=""):
    return f"sources: {sources}\nrules: [{', '.join(items)}]\n{more}"


def pinned_state(headgate):
    """Every pinned map's id, and what the maps of maps hold."""
    def bpftool(command, path):
        return json.loads(run("/usr/sbin/bpftool", "-j", "map", command, "pinned", path).stdout)

    maps = {path: bpftool("show", path) for path in headgate.pin_dir.glob("maps-v*/*")}
    return {path.name: (info["id"], info["type"] == "array_of_maps" and bpftool("dump", path))
            for path, info in maps.items()}


@pytest.mark.parametrize("fails_in", ["api", "attach"])
def test_a_failed_start_changes_nothing(lab, headgate, link, fails_in):
    headgate.start(rules(LOG)).kill()
    assert len(link.deliver(FRAMES)) == 5
    before = pinned_state(headgate), link.xdp(), headgate.json("status")

    wanted = rules(LOG, BANS, sources=4096, more="deny: 203.0.113.0/24\n")
    if fails_in == "api":
        api_socket = headgate.run_dir / "headgate.sock"
        api_socket.unlink()
        api_socket.mkdir()
        assert "cannot listen" in headgate.refused_start(wanted)
        api_socket.rmdir()
    else:
        lab.link(link.client, link.edge, 1)
        (headgate.pin_dir / "link-e1").mkdir()
        assert "cannot pin" in headgate.refused_start(wanted, "-i", "e1")
        (headgate.pin_dir / "link-e1").rmdir()
    assert link.deliver(FRAMES) == []
    assert (pinned_state(headgate), link.xdp(), headgate.json("status")) == before

    headgate.start(rules(LOG, BANS))
    assert link.deliver(FRAMES) == []
    link.deliver([udp(SOURCE[6], port=7)] * 5)
    assert headgate.rule("bans")["bans"] == 1


@pytest.mark.unsanitized
def test_rules_keep_to_their_interfaces_when_a_start_reorders_them(lab, headgate, link):
    def start_and_die(*interfaces):
        """The daemon forgets a saved pause straight after the switch, and is killed there."""
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        headgate.interfaces = interfaces
        log = headgate.cli(*headgate.run_arguments(), status=None, wrapper=(
            "strace", "-o", "/dev/null", "-P", headgate.run_dir / f"paused-{boot_id}",
            "-e", "inject=/^unlink:signal=KILL")).stderr
        assert "adopted" in log and "ready" not in log

    def passing_ports():
        return [[port for port in (22, 23, 24) if each.deliver([udp(SOURCE[4], port)])]
                for each in (link, wan)]

    wan = lab.link(link.client, link.edge, 1)
    headgate.start(rules()).kill()
    headgate.write(rules("{name: a, match: {interface: e1, ports: 22}, always: drop}",
                         "{name: b, match: {interface: e0, ports: 23}, always: drop}",
                         "{name: c, match: {not: {interface: e0}, ports: 24}, always: drop}"))
    for order in ("e1", "e0"), ("e0", "e1"):
        start_and_die(*order)
        assert passing_ports() == [[22, 24], [23]]
    headgate.start()
    headgate.cli("reload")
    assert passing_ports() == [[22, 24], [23]]


def test_only_a_changed_program_is_swapped(headgate, link):
    headgate.start(rules(LOG)).kill()
    first = link.xdp()
    headgate.start(rules(LOG.replace("5/h", "3/h"), BANS)).kill()
    assert link.xdp() == first and len(link.deliver(FRAMES)) == 3

    headgate.start(rules(LOG, sources=2048)).kill()
    second = link.xdp()
    headgate.start()
    assert first != second == link.xdp()


@pytest.mark.unsanitized
def test_an_unchanged_program_is_not_verified_again(headgate):
    def loads(sources):
        trace = headgate.folder / "trace"
        headgate.start(rules(LOG, sources=sources),
                       wrapper=("strace", "-D", "-o", trace, "-e", "bpf")).kill()
        return trace.read_text().count('prog_name="headgate",')

    assert [loads(sources) for sources in (1024, 1024, 2048)] == [1, 0, 1]


def test_a_fleet_host_restarts_without_a_swap(lab):
    fleet = Fleet(lab, 1)
    settings = {"redis": Redis(fleet.client, REDIS_ADDRESS).url}
    fleet.start(settings)
    attached = fleet.links[0].xdp()
    fleet.hosts[0].daemon.kill()
    fleet.start(settings)
    assert fleet.links[0].xdp() == attached


def test_tables_show_their_use_after_a_change_of_sources(headgate, link):
    headgate.start(rules(LOG))
    link.deliver(FRAMES)
    assert headgate.json("status")["tables"]["logs"]["used"] == 1
    headgate.daemon.kill()
    headgate.start(rules(LOG, sources=2048))
    assert {table["used"] for table in headgate.json("status")["tables"].values()} == {0}
    link.deliver(FRAMES)
    assert headgate.json("status")["tables"]["logs"]["used"] == 1


def test_a_removed_rules_packets_are_not_counted_as_a_flood(headgate, link):
    headgate.start(rules(LOG))
    link.deliver(FRAMES)
    wait_until(lambda: not headgate.stats()["refused_per_second"])
    headgate.write(rules(BANS))
    headgate.cli("reload")
    assert headgate.stats()["refused_per_second"] == 0


def test_the_rows_of_stats_add_up_after_a_rule_is_removed(headgate, link):
    headgate.start(rules(LOG))
    link.deliver(FRAMES)
    headgate.write(rules(BANS))
    headgate.cli("reload")
    stats = headgate.stats()
    for total in ("packets", "bytes"):
        assert sum(row[total] for row in stats["reasons"]) == stats[total]
    assert [(row["reason"], row["packets"]) for row in stats["reasons"]
            if row["verdict"] == "drop"] == [("(removed)", 3)]
