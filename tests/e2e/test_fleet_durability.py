# SPDX-License-Identifier: MIT
"""What `--fleet` has acknowledged ends up in force on every host, whatever fails meanwhile."""

import concurrent.futures
import contextlib
import sqlite3
import time

import pytest

from harness.bans import lines
from harness.fleet import WEB
from harness.packets import udp
from harness.process import RELEASED, run, wait_until

KEYS = "headgate:v1:{control}:"
SOURCE = "192.0.2.1"


def status(host):
    return host.json("status", status=None)


def problems(host):
    return "\n".join(status(host).get("problems", []))


def ban_count(host):
    return status(host)["marks"]["bans"]["used"]


def bans(host):
    return {(ban["prefix"], ban["origin"], ban.get("owner") or "")
            for ban in host.json("list", "bans")["bans"]}


def addresses(first_byte, count):
    return "\n".join(f"{first_byte}.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(count))


def settle(fleet, issuer, hosts):
    """Waits until `hosts` have read everything that came before this call."""
    marker = f"203.0.113.{time.monotonic_ns() % 251}"
    issuer.cli("trust", marker, "--fleet")
    for host in hosts:
        wait_until(lambda: marker in host.cli("list", "trusted").stdout)
    issuer.cli("untrust", marker, "--fleet")
    for host in hosts:
        wait_until(lambda: marker not in host.cli("list", "trusted").stdout)


@pytest.mark.parametrize("loss", ["flushall", "one key", "eviction"])
@pytest.mark.sampled(every=5)
def test_bans_outlive_a_redis_that_loses_them_midway(fleet, loss):
    hosts = fleet.join(0, 1, 2)
    if loss == "eviction":
        fleet.redis.cli("config", "set", "maxmemory-policy", "allkeys-lru", "maxmemory", "2mb")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        commands = [threads.submit(host.cli, "ban", "-", "--fleet", input=addresses(10 + n, 4000))
                    for n, host in enumerate(hosts[:2])]
        while loss != "eviction" and not all(command.done() for command in commands):
            fleet.redis.cli(*(["flushall"] if loss == "flushall" else ["del", KEYS + "log"]))
        for command in commands:
            command.result()
    if loss == "eviction":
        wait_until(lambda: "raise its maxmemory" in problems(hosts[0]))
        fleet.redis.cli("config", "set", "maxmemory", 0)
    for host in hosts:
        wait_until(lambda: ban_count(host) == 8000)


@pytest.mark.parametrize("victim", ["issuer", "redis"])
@pytest.mark.timed
def test_a_batch_that_is_cut_short_is_finished_and_undoes_no_later_change(fleet, victim):
    issuer, other = fleet.join(0, 1)
    last = "10.0.117.47"
    with concurrent.futures.ThreadPoolExecutor() as threads:
        command = threads.submit(issuer.cli, "ban", "-", "--fleet", input=addresses(10, 30000),
                                 status=None)
        while fleet.redis.cli("zcard", KEYS + "log") == "0":
            assert not command.done()
        (issuer.daemon if victim == "issuer" else fleet.redis).kill()
        assert command.result().returncode
    if victim == "issuer":
        assert int(fleet.redis.cli("zcard", KEYS + "log")) < 30000
        other.cli("unban", last, "--fleet")
        fleet.join(0)
    else:
        assert "will send the rest" in command.result().stderr
        fleet.redis.start()
    wait_until(lambda: not list(issuer.state_dir.glob("fleet-sending*")))
    for host in (issuer, other):
        wait_until(lambda: ban_count(host) == 30000 - (victim == "issuer"))
    assert bool(fleet.links[1].deliver([udp(last, 9)])) == (victim == "issuer")


@pytest.mark.parametrize("owner", [(), ("--owner", "feed")])
def test_a_batch_that_is_under_way_undoes_no_later_command_of_its_host(fleet, owner):
    issuer, other = fleet.join(0, 1)
    last = "10.0.58.151"
    with concurrent.futures.ThreadPoolExecutor() as threads:
        command = threads.submit(issuer.cli, "ban", "-", "--fleet", *owner,
                                 input=addresses(10, 15000))
        issuer.daemon.wait_for_log("sending ban")
        issuer.cli("unban", last, "--fleet")
        command.result()
    settle(fleet, issuer, [other])
    for host, link in zip((issuer, other), fleet.links):
        wait_until(lambda: ban_count(host) == 14999 and link.deliver([udp(last, 9)]))


def test_what_a_host_cannot_apply_waits_until_it_can(fleet):
    [issuer] = fleet.join(0, rules=[WEB, {**WEB, "name": "extra"}])
    [other] = fleet.join(1, allow=[SOURCE])
    issuer.cli("ban", SOURCE, "192.0.2.2", "--fleet")
    wait_until(lambda: "inside the allow entry" in problems(other))
    assert bans(other) == {("192.0.2.2", "fleet", "")}
    issuer.cli("set", "extra", "rate=7/s", "--fleet")
    wait_until(lambda: other.metrics().sum("headgate_fleet_unapplied_entries") == 2)

    other.write(fleet.rules(1, {"redis": fleet.redis.url}, [WEB, {**WEB, "name": "extra"}]))
    other.cli("reload")
    wait_until(lambda: not problems(other) and "rate: 7/s" in other.cli("config").stdout)
    assert not fleet.links[1].deliver([udp(SOURCE, 9)])


def test_a_setting_that_a_host_cannot_build_waits_until_it_can(fleet):
    """The host sees a made-up cgroup, with no room to compile its list for a new override."""
    short = fleet.hosts[0]
    group = short.folder / "cgroup"
    group.mkdir()
    (group / "memory.max").write_text(f"{100 << 20}\n")
    (group / "memory.current").write_text("0\n")
    (short.folder / "feed.txt").write_text(lines("11.0.0.0", 50_000, 3))
    listed = {**WEB, "overrides": [{"from": [{"file": "feed.txt"}], "rate": "5/s"}]}
    extra = {**WEB, "name": "extra"}
    fleet.join(0, rules=[listed, extra], wrapper=[
        "unshare", "-m", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', group])
    [issuer] = fleet.join(1, rules=[WEB, extra])
    (group / "memory.current").write_text(f"{90 << 20}\n")

    costly = ["set", "web", "rate=7/s", "--from", SOURCE, "--fleet"]
    assert "out of memory" in short.cli(*costly, status=1).stderr
    issuer.cli(*costly)
    wait_until(lambda: "is not in force: out of memory" in problems(short))
    issuer.cli("set", "extra", "rate=8/s", "--fleet")

    def failures():
        assert status(short)["degraded"]
        return short.metrics().sum("headgate_changes_total", result="failed")

    before = failures()
    wait_until(lambda: failures() > before and status(short)["changes"])
    assert [setting["value"] for setting in status(short)["changes"]] == ["8/s"]
    assert short.daemon.log.count("will keep trying") == 1

    (group / "memory.current").write_text("0\n")
    wait_until(lambda: not status(short)["degraded"])
    assert "rate: 7/s" in short.cli("config").stdout


def test_a_ban_waits_for_room_in_the_table_and_for_a_backup_to_end(fleet):
    issuer, full = fleet.join(0, 1)
    full.cli("ban", "-", input="\n".join(f"10.{n >> 8}.{n & 255}.0/25" for n in range(65535)))
    with contextlib.closing(sqlite3.connect(issuer.state_dir / "state.db")) as backup, \
            concurrent.futures.ThreadPoolExecutor() as threads:
        backup.execute("BEGIN EXCLUSIVE")
        command = threads.submit(issuer.cli, "ban", "11.0.0.0/24", "12.0.0.0/24", SOURCE, "--fleet")
        issuer.daemon.wait_for_log("cannot apply an entry")
        backup.rollback()
        command.result()
    wait_until(lambda: "cannot apply 1 of the fleet's entries" in problems(full))
    assert not fleet.links[1].deliver([udp("11.0.0.1", 9), udp(SOURCE, 9)])
    full.cli("unban", "10.0.0.0/25")
    wait_until(lambda: not fleet.links[1].deliver([udp("12.0.0.1", 9)]))


def test_an_issuer_with_a_full_disk_says_so_and_recovers(lab, fleet):
    host = fleet.hosts[0]
    host.state_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4m", "small", host.state_dir)
    lab.callback(run, "umount", "--lazy", host.state_dir)
    _, other = fleet.join(0, 1)
    with contextlib.suppress(OSError):
        (host.state_dir / "filler").write_bytes(bytes(4 << 20))
    assert "nothing was changed" in host.cli("ban", "-", "--fleet", input=addresses(11, 501),
                                             status=1).stderr
    error = host.cli("ban", "-", "--reason", "scan", "--fleet", input=addresses(10, 500),
                     status=1).stderr
    assert "Redis has the change" in error and "fleet.db" in problems(host)
    wait_until(lambda: ban_count(other) == 500)

    fleet.redis.kill()
    (host.state_dir / "filler").unlink()
    wait_until(lambda: "fleet.db" not in problems(host) and
               not status(host)["fleet"]["unapplied_entries"])
    other.daemon.stop()
    host.daemon.kill()
    fleet.redis.start()
    host.start(None, "--reset-state")
    assert ban_count(host) == 500
    wait_until(lambda: fleet.redis.cli("zcard", KEYS + "log") == "500")


@pytest.mark.unsanitized
@pytest.mark.parametrize("expires_while_down", [False, True])
def test_a_clock_that_is_set_back_revives_no_ban(fleet, expires_while_down):
    stepped, other = fleet.join(0, 1)
    other.cli("ban", "192.0.2.2", "--for", "1h", "--fleet")
    stepped.cli("ban", SOURCE, "--for", "1s", "--fleet")
    ends = time.monotonic() + 1
    if expires_while_down:
        stepped.daemon.stop()
    wait_until(lambda: time.monotonic() > ends and (SOURCE, "fleet", "") not in bans(other))
    stepped.daemon.stop()
    fleet.redis.cli("flushall")
    fleet.join(0, wrapper=["env", "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "-f", "-2h"])
    settle(fleet, stepped, [other])
    for host in (stepped, other):
        [ban] = host.json("list", "bans")["bans"]
        assert ban["prefix"] == "192.0.2.2" and 3500 < ban["seconds_left"] <= 3600


def test_unban_lifts_automatic_bans_everywhere_but_no_later_one(fleet):
    rule = {"name": "web", "rate": "1/day", "burst": 1, "ban": {"after": 3, "for": "1h"},
            "match": {"proto": "udp", "ports": 1}}
    hosts = fleet.join(0, 1, rules=[rule])

    def offend(number):
        fleet.links[number].deliver([udp(SOURCE, 1)] * 20)
        assert bans(hosts[number]) == {(SOURCE, "auto", "")}

    offend(0)
    offend(1)
    assert hosts[0].json("unban", SOURCE, "--fleet")["changed"]
    assert not bans(hosts[0])
    wait_until(lambda: not bans(hosts[1]))

    offend(1)
    hosts[1].daemon.kill()
    (hosts[1].state_dir / "fleet.db").unlink()
    (hosts[1].state_dir / "fleet.db-wal").unlink()
    fleet.join(1, rules=[rule])
    fleet.redis.cli("flushall")
    settle(fleet, hosts[0], hosts)
    assert bans(hosts[1]) == {(SOURCE, "auto", "")}


@pytest.mark.timed
def test_a_new_ban_overtakes_the_backlog_and_the_host_says_that_it_is_behind(fleet):
    [issuer] = fleet.join(0)
    fleet.redis.cli("eval", """for n = 1, 150000 do
        local name = 'ban 10.' .. math.floor(n / 65536) .. '.' .. math.floor(n / 256) % 256 ..
                     '.' .. n % 256
        redis.call('hset', KEYS[1] .. 'entries', name, struct.pack('<ddd', 1, 1e15, 1e15))
        redis.call('zadd', KEYS[1] .. 'log', n, name)
        redis.call('zadd', KEYS[1] .. 'expiry', 1e15, name) end
        redis.call('hset', KEYS[1] .. 'entries', '.head', 150000)""", 1, KEYS)
    joiner = fleet.hosts[1]
    joiner.start(fleet.rules(1, {"redis": fleet.redis.url}))
    wait_until(lambda: "behind the fleet" in problems(joiner))
    issuer.cli("ban", SOURCE, "--fleet")
    wait_until(lambda: not fleet.links[1].deliver([udp(SOURCE, 9)]))
    assert "behind by" in joiner.cli("status", status=None).stdout
    assert "in sync" not in joiner.daemon.log


def test_hosts_that_share_a_name_are_degraded_but_a_restart_is_not(fleet):
    same = {"host": "edge"}
    [first] = fleet.join(0, settings=same)
    for _ in range(3):
        first.daemon.kill()
        fleet.join(0, settings=same)
        assert not problems(first)
    others = fleet.join(1, 2, settings=same)
    for host in fleet.hosts:
        wait_until(lambda: 'same name, "edge"' in problems(host))
    for host in others:
        host.daemon.stop()
    wait_until(lambda: not problems(first))


def test_each_owner_holds_its_own_ban_beside_the_release(fleet):
    """The release also writes a copy of each such ban for 0.1.0, which no other host enforces."""
    fleet.hosts[2].program = RELEASED
    first, second, old = fleet.join(0, 1, 2)

    def expect(*owners):
        for host in fleet.hosts:
            wait_until(lambda: bans(host) == {(SOURCE, "fleet", owner) for owner in owners})

    first.cli("ban", SOURCE, "--owner", "sshd", "--for", "1000s", "--fleet")
    old.cli("ban", SOURCE, "--owner", "nginx", "--for", "2000s", "--fleet")
    expect("sshd", "nginx")
    first.cli("unban", SOURCE, "--owner", "nginx", "--fleet")
    expect("sshd")
    second.cli("ban", SOURCE, "--for", "500s", "--fleet")
    expect("sshd", "")
    for lifter in (old, second):
        for owner in ("sshd", "nginx"):
            first.cli("ban", SOURCE, "--owner", owner, "--for", "1000s", "--fleet")
        lifter.cli("unban", SOURCE, "--fleet")
        assert not bans(lifter)
        expect()
    assert all(host["rules_agree"] for host in old.json("fleet")["hosts"])
