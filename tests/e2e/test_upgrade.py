# SPDX-License-Identifier: MIT
"""Taking over what another version left: its pins and its store."""

import contextlib
import json
import sqlite3

import pytest

from harness.packets import udp
from harness.process import run, wait_until

RULES = "{sources: 1024, rules: [{name: web, match: {ports: 9}, rate: 1/day, burst: 10}]}"
WALL = "{sources: 1024, rules: [{name: wall, match: {ports: 9}, always: drop}]}"


def passing(link, count=20):
    return len(link.deliver([udp("192.0.2.1")] * count))


def disown(headgate):
    """Makes the kept program look like another version's, which a start must swap."""
    identity, = headgate.pin_dir.glob("maps-v*/identity")
    identity.unlink()


def leave_running(headgate, rules, layout_step=0):
    """Leaves the program attached, with its maps under other versions' names."""
    headgate.start(rules, "--keep").stop()
    disown(headgate)
    for maps in sorted(headgate.pin_dir.glob("maps-v*"), reverse=layout_step > 0):
        maps.rename(maps.with_name(f"maps-v{int(maps.name[6:]) + layout_step}"))


@pytest.mark.parametrize("layout_step, options, words", [
    (0, [], "adopted"), (-1, [], "are reset"), (0, ["--reset-state"], "are reset"),
    (1, ["--reset-state"], "are reset")])
def test_no_packet_gets_by_during_a_take_over(headgate, link, layout_step, options, words):
    leave_running(headgate, WALL, layout_step)
    server = link.edge.udp_server(9)
    old_id = link.xdp()["id"]
    flood = link.flood(udp(link.client_address[4], to=link.edge_address[4]), rate=50000)
    assert words in headgate.start(None, *options).log
    wait_until(lambda: headgate.rule("wall")["limited"])
    flood.stop()
    assert link.xdp()["id"] != old_id
    names = [pin.name for pin in headgate.pin_dir.glob("maps-v*/*")]
    assert len(names) == len(set(names)), "no part is pinned in two versions"

    headgate.cli("pause")
    link.send([udp(link.client_address[4], to=link.edge_address[4], payload=b"first")])
    assert server.recv(10) == b"first"


@pytest.mark.parametrize("part, lost", [
    ("cpus", {"counters"}), ("policies", {"counters", "buckets"}), ("shared", {"buckets"}),
    ("front", {"buckets"})])
def test_a_part_of_another_version_costs_only_what_needs_it(headgate, link, part, lost):
    headgate.start("""
        sources: 1024
        rules: [{name: web, match: {ports: 9}, rate: 1/day, burst: 10},
                {name: login, match: {ports: 20}, rate: 1/day, ban: {after: 1}},
                {name: members, match: {ports: 21}, always: drop, spare: trusted}]""", "--keep")
    headgate.cli("trust", "192.0.2.2")
    link.deliver([udp("192.0.2.3", 20)] * 2)
    assert passing(link) == 10
    headgate.cli("pause")
    headgate.daemon.stop()
    pin, = headgate.pin_dir.glob(f"maps-v*/{part}")
    (headgate.pin_dir / "maps-v0").mkdir()
    pin.rename(headgate.pin_dir / "maps-v0" / part)

    reset = headgate.start().log.split("are reset:")[1].splitlines()[0]
    assert {what for what in ("counters", "buckets", "trust") if what in reset} == lost
    assert headgate.json("resume")["changed"]
    assert headgate.rule("web")["admitted"] == (0 if "counters" in lost else 10)
    assert passing(link) == (10 if "buckets" in lost else 0)
    trusted = udp("192.0.2.2", 21)
    assert link.deliver([trusted, udp("192.0.2.3"), udp("192.0.2.4", 21)]) == [trusted]


def test_a_newer_layout_is_refused_and_can_be_detached(headgate, link):
    leave_running(headgate, RULES, 1)
    old_id = link.xdp()["id"]
    assert "--reset-state" in headgate.refused_start()
    assert (link.xdp()["id"], passing(link)) == (old_id, 10)
    assert "layout" in headgate.json("status")["problems"][0]
    headgate.cli("detach")
    assert not link.xdp() and not headgate.pin_dir.exists()


def test_a_renamed_interface_is_not_taken_for_anothers(headgate, link):
    leave_running(headgate, RULES)
    link.edge.ip("link set e0 down", "link set e0 name wan")
    headgate.interfaces = ["wan"]
    assert "under the name e0" in headgate.refused_start()
    headgate.cli("detach")
    headgate.start()


def test_a_change_of_sources_resets_only_the_buckets(headgate, link):
    leave_running(headgate, RULES)
    assert passing(link) == 10
    log = headgate.start(RULES.replace("1024", "2048")).log
    assert "buckets are reset" in log and "returning sources" in log
    assert passing(link) == 10
    assert headgate.rule("web")["admitted"] == 20


@pytest.mark.parametrize("options", [[], ["--reset-state"]])
def test_an_upgrade_that_fails_halfway_leaves_the_old_one_running(lab, link, options):
    """The third interface fails after the second is attached: a folder has its pin's name."""
    second, third = (lab.link(link.client, link.edge, number) for number in (1, 2))
    headgate = lab.headgate(link)
    leave_running(headgate, RULES)
    old_id = link.xdp()["id"]
    (headgate.pin_dir / f"link-{third.name}").mkdir()
    headgate.interfaces += [second.name, third.name]
    assert third.name in headgate.refused_start(WALL, *options)
    assert (link.xdp()["id"], second.xdp(), passing(link)) == (old_id, None, 10)
    assert headgate.rule("web")["admitted"] == 10
    wait_until(lambda: not third.xdp())


@pytest.mark.unsanitized
def test_a_swap_that_fails_halfway_goes_back(lab, link):
    second = lab.link(link.client, link.edge, 1)
    headgate = lab.headgate(link, second)
    leave_running(headgate, RULES)
    old_id = link.xdp()["id"]
    trace = headgate.folder / "trace"
    tracer = ["strace", "-e", "trace=bpf", "-o", trace]
    headgate.start(None, "--keep", wrapper=tracer).kill()
    calls = [line for line in trace.read_text().splitlines() if line.startswith("bpf(")]
    last_swap = max(n for n, line in enumerate(calls, 1) if "BPF_LINK_UPDATE" in line)
    assert link.xdp()["id"] != old_id

    disown(headgate)
    old_id = link.xdp()["id"]
    fault = ["-e", f"inject=bpf:error=ENOMEM:when={last_swap}"]
    assert "cannot replace" in headgate.refused_start(WALL, wrapper=[*tracer, *fault])
    assert (link.xdp()["id"], second.xdp()["id"], passing(link)) == (old_id, old_id, 10)


def test_a_newer_store_is_left_untouched(headgate, link):
    headgate.start(RULES).stop()
    path = headgate.state_dir / "state.db"
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    assert headgate.start().log.count("newer") == 1
    assert "newer" in headgate.cli("ban", "192.0.2.9", status=1).stderr
    assert headgate.json("status")["degraded"]
    headgate.write(RULES.replace("burst: 10", "burst: 4"))
    headgate.cli("reload")
    assert passing(link) == 4
    headgate.daemon.stop()
    assert [file.read_bytes() for file in headgate.state_dir.glob("state.db*")] == [before]


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_store_is_kept_and_limiting_goes_on(headgate, link, offset):
    headgate.start(RULES).stop()
    path = headgate.state_dir / "state.db"
    damaged = path.read_bytes()[:offset] + b"\xa5" * 8192
    path.write_bytes(damaged)
    headgate.start()
    assert "damaged" in json.dumps(headgate.json("status")["problems"])
    kept, = headgate.state_dir.glob("*damaged*")
    assert kept.read_bytes() == damaged
    headgate.cli("set", "web", "burst=3")
    assert passing(link) == 3


@pytest.mark.parametrize("full_from_the_start", [True, False])
def test_a_full_disk_fails_a_change_whole(lab, headgate, link, full_from_the_start):
    headgate.state_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", headgate.state_dir)
    lab.callback(run, "umount", "--lazy", headgate.state_dir)
    filler = headgate.state_dir / "filler"
    if not full_from_the_start:
        headgate.start(RULES)
    with pytest.raises(OSError):
        filler.write_bytes(bytes(1 << 20))
    if full_from_the_start:
        headgate.start(RULES)
    assert "full" in headgate.cli("set", "web", "burst=15", status=1).stderr
    assert headgate.json("status")["degraded"]
    assert passing(link) == 10
    filler.unlink()
    headgate.cli("set", "web", "burst=15")
    assert passing(link) == 5
    wait_until(lambda: not headgate.json("status")["degraded"])
