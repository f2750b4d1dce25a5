# SPDX-License-Identifier: MIT
"""Each owner holds its own ban on a prefix."""

import contextlib
import ipaddress
import sqlite3
import time

import pytest

from harness.bans import CHANGED, UNCHANGED, crash, lines, listed, passing, reboot
from harness.packets import udp
from harness.process import HEADGATE, RELEASED, run, wait_until

RULES = "rules: [{name: probe, match: {proto: udp, ports: 7}, rate: 1/day, ban: {after: 1}}]\n"
SOURCE = "192.0.2.1"

STORE_1 = """
    CREATE TABLE settings (rule TEXT NOT NULL, key TEXT NOT NULL, sources TEXT NOT NULL,
        fleet INTEGER NOT NULL, value TEXT NOT NULL, file_value TEXT NOT NULL,
        expires_unix_ms INTEGER, PRIMARY KEY (rule, key, sources, fleet));
    CREATE TABLE trial (revert_unix_ms INTEGER NOT NULL, tried TEXT NOT NULL,
        earlier BLOB NOT NULL);
    CREATE TABLE bans (address BLOB NOT NULL, length INTEGER NOT NULL, fleet INTEGER NOT NULL,
        reason TEXT NOT NULL, for_ns INTEGER, expires_unix_ms INTEGER,
        PRIMARY KEY (address, length, fleet)) WITHOUT ROWID;
    PRAGMA user_version = 1;
"""


def by_owner(headgate):
    return {ban.get("owner"): ban for ban in headgate.json("list", "bans")["bans"]}


@pytest.fixture
def running(headgate):
    headgate.start(RULES)
    return headgate


def test_a_jail_neither_shortens_nor_lifts_an_operators_ban(running, link):
    running.cli("ban", SOURCE, "--for", "7d", "--reason", "abuse")
    assert running.json("ban", SOURCE, "--for", "10m", "--owner", "jail") == CHANGED
    assert running.json("ban", SOURCE, "--for", "5m", "--owner", "jail") == UNCHANGED
    bans = by_owner(running)
    assert bans["jail"]["seconds_left"] <= 600 < 6 * 86400 < bans[None]["seconds_left"]
    assert running.cli("list", "bans").stdout.count(SOURCE) == 2
    assert "[jail]" in running.cli("list", "bans").stdout
    assert running.json("explain", SOURCE)["ban"]["reason"] == "abuse"
    assert "still covered" in running.cli("unban", SOURCE, "--owner", "jail").stderr
    assert not running.json("unban", SOURCE, "--owner", "jail")["changed"]
    assert (list(by_owner(running)), passing(link, SOURCE)) == ([None], [])


def test_the_prefix_is_dropped_until_the_last_ban_ends(running, link):
    running.cli("ban", SOURCE, "--for", "forever", "--owner", "a")
    running.cli("ban", SOURCE, "--for", "1h", "--owner", "b")
    running.cli("ban", SOURCE, "--for", "1ms", "--owner", "c")
    assert running.json("explain", SOURCE)["ban"]["owner"] == "a"
    assert "owner a" in running.cli("explain", SOURCE).stdout
    assert "of owner b" in running.cli("unban", SOURCE, "--owner", "a").stderr
    assert list(by_owner(running)) == ["b"]
    assert 3000 < by_owner(running)["b"]["seconds_left"] <= 3600
    running.cli("ban", SOURCE, "--for", "1s", "--owner", "c")
    running.cli("unban", SOURCE, "--owner", "b")
    crash(running)
    wait_until(lambda: passing(link, SOURCE), "the ban to end without a daemon")


def test_only_an_unban_without_an_owner_lifts_every_ban(running, link):
    link.deliver([udp(SOURCE, 7)] * 3)
    for options in [], ["--owner", "a"], ["--owner", "b"]:
        running.cli("ban", SOURCE, *options)
    running.cli("unban", SOURCE, "--owner", "a")
    assert sorted(ban["origin"] for ban in running.json("list", "bans")["bans"]) == [
        "auto", "local", "local"]
    assert running.json("unban", SOURCE) == CHANGED
    assert (by_owner(running), passing(link, SOURCE)) == ({}, [SOURCE])


def test_a_feed_neither_shortens_a_ban_nor_erases_its_reason(running):
    running.cli("ban", "10.0.0.1", "--for", "forever", "--reason", "abuse")
    feed = lines("10.0.0.0", 2000)
    warning = running.cli("ban", "-", "--for", "1d", input=feed).stderr
    assert "10.0.0.1 stays banned forever; to shorten that, run `unban` first" in warning
    assert "and 1999 more" in running.cli("ban", "-", input=feed).stderr
    assert listed(running, "bans")["10.0.0.1"].items() >= {
        "seconds_left": None, "reason": "abuse"}.items()
    assert running.json("ban", "10.0.0.1", "--for", "forever") == UNCHANGED


def test_no_fleet_command_shortens_an_entry_or_erases_its_reason(fleet):
    first, second, _ = fleet.hosts
    for number, host in enumerate((first, second)):
        host.start({"fleet": {"redis": fleet.redis.url, "host": f"host-{number}"}, "rules": []})
    for command, what, reason in ("ban", "bans", ["--reason", "abuse"]), ("trust", "trusted", []):
        assert first.json(command, SOURCE, "--fleet", "--for", "1d", *reason) == CHANGED
        assert second.json(command, SOURCE, "--fleet", "--for", "1m") == UNCHANGED
        second.cli(command, "-", "--fleet", input=lines("192.0.2.0", 600))
        assert listed(second, what)[SOURCE]["seconds_left"] > 80000
        assert [second.json(command, SOURCE, "--fleet", "--for", "forever")
                for _ in range(2)] == [CHANGED, UNCHANGED]
        assert listed(second, what)[SOURCE].get("reason", "abuse") == "abuse"
        first.cli("un" + command, SOURCE, "--fleet")
        assert second.json(command, SOURCE, "--fleet", "--for", "1m") == CHANGED
        assert listed(second, what)[SOURCE]["seconds_left"] <= 60

    for owner in "feed", "feed2":
        first.cli("ban", "10.0.0.1", "2001:db8:7::/48", "--fleet", "--owner", owner)
    assert first.json("unban", "--owner", "feed", "--all", "--fleet") == CHANGED
    wait_until(lambda: set(by_owner(second)) == {None, "feed2"}, "the lift")


def test_an_owners_bans_are_listed_and_lifted_together(running, link):
    running.cli("ban", "-", "--owner", "a&b", input=lines("10.0.0.0", 1500) + "2001:db8:7::/48\n")
    running.cli("ban", "2001:db8:1::1", "--owner", "a&b")
    running.cli("ban", "10.0.0.1", "--owner", "a&b!")
    running.cli("ban", "10.0.0.2")
    assert len(running.json("list", "bans", "--owner", "a&b")["bans"]) == 1502
    assert [running.json("unban", "--owner", "a&b", "--all")
            for _ in range(2)] == [CHANGED, UNCHANGED]
    assert list(listed(running, "bans")) == ["10.0.0.1", "10.0.0.2"]
    assert passing(link, "10.0.0.1", "10.0.0.2", "10.0.0.3") == ["10.0.0.3"]
    for arguments in [], ["--all"], ["--all", "--owner", "a", SOURCE]:
        running.cli("unban", *arguments, status=2)


def test_a_64_is_banned_until_its_owner_has_lifted_each_address(running, link):
    first, second = "2001:db8:1::1", "2001:db8:1::2"
    for lifted in [first, second], ["2001:db8:1::/64"]:
        for address in first, second:
            running.cli("ban", address, "--for", "38m55.633568505s", "--owner", "jail")
        reboot(running)
        running.start()
        ban, = running.json("list", "bans")["bans"]
        assert ban["owner"] == "jail" and 2200 < ban["seconds_left"] <= 2336
        for address in lifted:
            assert passing(link, first) == []
            running.cli("unban", address, "--owner", "jail")
        assert passing(link, first) == [first]


@pytest.mark.parametrize("program", [HEADGATE, RELEASED], ids=["current", "released"])
def test_the_fleet_bans_a_64_until_its_owner_has_lifted_each_address(fleet, program):
    first, second, whole = "2001:db8:1::1", "2001:db8:1::2", "2001:db8:1::/64"
    fleet.hosts[1].program = program
    issuer, other = fleet.join(0, 1)

    def give(*words):
        """Returns whether the /64 is banned, once both hosts have the change."""
        assert issuer.json(*words, "--fleet") == CHANGED
        other.cli("untrust", SOURCE, "--fleet")
        on_issuer, on_other = (not passing(link, first) for link in fleet.links[:2])
        assert on_issuer == on_other
        return on_issuer

    jail = ["--owner", "jail"]
    for banned, lifts in (([first, second], [[first, *jail], [second, *jail]]),
                          ([first, second], [[whole, *jail]]),
                          ([first, second], [["--all", *jail]]),
                          ([first, second], [[first]]),
                          ([whole, second], [[first, *jail], [second, *jail]])):
        assert all(give("ban", address, *jail) for address in banned)
        assert [ban["owner"] for ban in issuer.json("list", "bans")["bans"]] == ["jail"]
        for words in lifts[:-1]:
            assert give("unban", *words)
            crash(issuer)
            fleet.join(0)
            assert passing(fleet.links[0], first) == []
        assert not give("unban", *lifts[-1])


def test_the_fleets_bans_get_their_owners_back_after_a_damaged_store(fleet):
    host, other = fleet.join(0, 1)
    for owner in "a", "b":
        host.cli("ban", SOURCE, "--owner", owner, "--for", "forever", "--fleet")
    crash(host)
    (host.state_dir / "state.db").write_bytes(b"damaged " * 1000)
    other.cli("unban", SOURCE, "--owner", "a", "--fleet")
    fleet.join(0)
    assert list(by_owner(host)) == ["b"] and passing(fleet.links[0], SOURCE) == []
    host.cli("unban", SOURCE, "--owner", "b", "--fleet")
    assert passing(fleet.links[0], SOURCE) == [SOURCE]


@pytest.mark.parametrize("command, what", [("ban", "bans"), ("trust", "trusted")])
def test_a_command_that_finds_redis_just_emptied_shortens_nothing(fleet, command, what):
    [host] = fleet.join(0)
    sources = lines("10.0.0.0", 500)
    host.cli(command, "-", "--fleet", "--for", "1d", input=sources)
    for _ in range(3):  # A heartbeat may come first, and refill Redis.
        fleet.redis.cli("flushall")
        host.cli(command, "-", "--fleet", "--for", "1m", input=sources)
    [late] = fleet.join(1)
    for each in host, late:
        assert [entry["seconds_left"] > 80000
                for entry in listed(each, what).values()] == [True] * 500


def test_a_ban_that_only_a_stopped_host_knows_is_not_shortened(fleet):
    [host] = fleet.join(0)
    host.cli("ban", SOURCE, "--fleet", "--for", "1d", "--reason", "first")
    crash(host)
    fleet.redis.cli("flushall")
    [other] = fleet.join(1)
    other.cli("ban", SOURCE, "--fleet", "--for", "1m", "--reason", "second")
    fleet.join(0)
    wait_until(lambda: listed(other, "bans")[SOURCE]["seconds_left"] > 80000, "the longer ban")
    for ban in (listed(each, "bans")[SOURCE] for each in (host, other)):
        assert (ban["reason"], ban["seconds_left"] > 80000) == ("first", True)


@pytest.mark.parametrize("end", [crash, reboot])
def test_owners_come_back(running, link, end):
    running.cli("ban", SOURCE, "--for", "10m", "--owner", "a", "--reason", "first")
    running.cli("ban", SOURCE, "--for", "1d", "--owner", "b';--", "--reason", "second")
    end(running)
    running.start()
    assert {owner: (ban["reason"], ban["seconds_left"] > 600)
            for owner, ban in by_owner(running).items()} == {
        "a": ("first", False), "b';--": ("second", True)}
    running.cli("unban", SOURCE, "--owner", "b';--")
    assert (passing(link, SOURCE), by_owner(running)["a"]["seconds_left"] <= 600) == ([], True)


def test_a_bad_name_is_refused(running):
    running.cli("ban", SOURCE, "--owner", "x" * 64)
    for command in "ban", "unban":
        for name in "two words", "x" * 65, "\x1b[2J", "\u202e":
            assert "owner's name" in running.cli(command, SOURCE, "--owner", name, status=1).stderr
    assert list(by_owner(running)) == ["x" * 64]


@pytest.mark.parametrize("read_only", [False, True])
def test_the_bans_of_a_store_of_version_1_have_no_owner(lab, headgate, link, read_only):
    headgate.state_dir.mkdir()
    run("mount", "-t", "tmpfs", "store", headgate.state_dir)
    lab.callback(run, "umount", "--lazy", headgate.state_dir)
    with contextlib.closing(sqlite3.connect(headgate.state_dir / "state.db")) as store, store:
        store.executescript(STORE_1)
        store.executemany("INSERT INTO bans VALUES (?, ?, 0, ?, ?, ?)", [
            (ipaddress.ip_address(SOURCE).packed, 32, "old", None, None),
            (ipaddress.ip_address("2001:db8:3::").packed, 48, "\u202e", 3600 * 10**9,
             int(time.time() + 600) * 1000)])
    if read_only:
        run("mount", "-o", "remount,ro", headgate.state_dir)
    headgate.start(RULES)
    first, second = headgate.json("list", "bans")["bans"]
    assert first == {"prefix": SOURCE, "origin": "local", "seconds_left": None, "reason": "old"}
    assert second["reason"] == "<U+202E>" and 500 < second["seconds_left"] <= 600
    # The daemon has a mount namespace of its own.
    run("nsenter", "-m", "-t", headgate.daemon.pid, "mount", "-o", "remount,rw", headgate.state_dir)
    headgate.cli("ban", SOURCE, "--owner", "jail")
    headgate.cli("unban", SOURCE, "--owner", "jail")
    assert passing(link, SOURCE, "2001:db8:3::1") == []
