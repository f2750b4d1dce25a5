# SPDX-License-Identifier: MIT
"""ban, unban and list bans."""

import contextlib
import signal
import sqlite3

import pytest

from harness.bans import CHANGED, UNCHANGED, crash, lines, listed, passing, reboot
from harness.packets import udp
from harness.process import run, wait_until

RULES = "rules: [{name: all, rate: 1000000/s}]\n"
OTHER_PREFIXES = 65536


def bans(headgate):
    return listed(headgate, "bans")


def used(headgate, table):
    return headgate.json("status")["marks"][table]["used"]


def stored(headgate, sql):
    with contextlib.closing(sqlite3.connect(headgate.state_dir / "state.db")) as store, store:
        return store.execute(sql).fetchall()


@pytest.fixture
def running(headgate):
    headgate.start(RULES)
    return headgate


def test_a_ban_drops_exactly_its_prefix(running, link):
    cases = {  # as typed: as as_listed, inside, outside
        "192.0.2.1": ("192.0.2.1", "192.0.2.1", "192.0.2.2"),
        "::ffff:192.0.2.9": ("192.0.2.9", "192.0.2.9", "192.0.2.8"),
        "203.0.113.77/25": ("203.0.113.0/25", "203.0.113.127", "203.0.113.128"),
        "2001:db8:1::1": ("2001:db8:1::/64", "2001:db8:1::ffff", "2001:db8:1:1::1"),
        "2001:db8:2::1/128": ("2001:db8:2::1/128", "2001:db8:2::1", "2001:db8:2::2"),
        "2001:db8:3::/48": ("2001:db8:3::/48", "2001:db8:3:ffff::1", "2001:db8:4::1"),
        "64:ff9b::198.51.100.1": ("64:ff9b::c633:6401/128", "64:ff9b::c633:6401",
                                  "64:ff9b::c633:6402"),
    }
    as_listed, inside, outside = zip(*cases.values())
    assert running.json("ban", *cases) == CHANGED
    assert set(bans(running)) == set(as_listed)
    assert passing(link, *inside, *outside) == list(outside)
    assert running.metrics().sum("headgate_packets_total", reason="ban") == len(inside)
    assert running.json("unban", *cases) == CHANGED
    assert passing(link, *inside) == list(inside)
    assert running.json("unban", *cases) == UNCHANGED
    assert running.cli("list", "bans").stdout == ""


def test_only_a_later_end_is_a_change(running):
    assert running.json("ban", "192.0.2.1") == CHANGED
    assert 3500 < bans(running)["192.0.2.1"]["seconds_left"] <= 3600
    assert running.json("ban", "192.0.2.1", "192.0.2.1/32", "--for", "59m") == UNCHANGED
    assert running.json("ban", "192.0.2.1", "--reason", "scraper") == CHANGED
    assert running.json("ban", "192.0.2.1", "--reason", "scraper", "--for", "forever") == CHANGED
    assert bans(running) == {"192.0.2.1": {
        "prefix": "192.0.2.1", "origin": "local", "seconds_left": None, "reason": "scraper"}}
    assert running.cli("list", "bans").stdout.split()[4:] == [
        "192.0.2.1", "local", "forever", "scraper"]
    assert "ban 192.0.2.1 forever, by uid 0, pid " in running.daemon.log
    assert f"bans  1 of {1 << 20}" in running.cli("status").stdout


def test_bans_expire_without_a_daemon_and_uncover_a_wider_one(running, link):
    running.cli("ban", "203.0.113.0/24")
    running.cli("ban", "192.0.2.1", "198.51.100.0/24", "203.0.113.0/28", "--for", "1s")
    running.daemon.kill()
    wait_until(lambda: len(passing(link, "192.0.2.1", "198.51.100.1")) == 2, "the bans to end")
    assert passing(link, "203.0.113.1") == []


def test_expired_bans_leave_the_kernel_and_the_store(running):
    running.cli("ban", "-", "--for", "1ms", input=lines("10.0.0.0", 20000) + "10.9.0.0/16")
    wait_until(lambda: running.metrics().sum("headgate_marks") == 0, "the sweep")
    table = next(running.pin_dir.glob("maps-*/banned"))
    assert run("bpftool", "-j", "map", "dump", "pinned", table).stdout.strip() == "[]"
    stored(running, "UPDATE bans SET expires_unix_ms = expires_unix_ms - 2000")
    running.cli("ban", "192.0.2.1")
    assert stored(running, "SELECT count(*) FROM bans") == [(1,)]


def test_standard_input_is_a_list_file(running):
    text = "\ufeff# feed\r\n192.0.2.1 ; SBL1\r\n\r\n2001:DB8:1::5\r\n203.0.113.1-203.0.113.4"
    running.cli("ban", "198.51.100.1", "-", input=text)
    assert list(bans(running)) == ["192.0.2.1", "198.51.100.1", "203.0.113.1", "203.0.113.2/31",
                                   "203.0.113.4", "2001:db8:1::/64"]
    assert running.json("ban", "-", input="# nothing today\n") == UNCHANGED


def test_bad_input_bans_nothing(running):
    for arguments, text, complaint in [
        (["-"], "192.0.2.1\n192.0.2.300\n", 'standard input:2: "192.0.2.300"'),
        (["192.0.2.1", "example.org"], "", '"example.org" is not an address'),
        (["192.0.2.1", "--for", "10"], "", "not a length of time"),
        (["192.0.2.1", "--reason", "x" * 256], "", "at most 255 bytes"),
    ]:
        assert complaint in running.cli("ban", *arguments, input=text, status=1).stderr
    assert bans(running) == {}
    running.cli("ban", status=2)
    running.cli("list", "everything", status=2)


def test_a_ban_that_could_cut_the_host_off_needs_force(running, link):
    link.edge.ip("route add 100.64.0.0/24 via 198.18.0.1",
                 "address add 203.0.113.80/32 dev lo scope host",
                 f"route add 100.65.0.0/24 via inet6 2001:db8:7::1 dev {link.name} onlink")
    for prefix, complaint in {
        "203.0.113.80": "own address, 203.0.113.80",
        "2001:db8:7::1": "router, 2001:db8:7::1",
        "198.18.0.2": "own address, 198.18.0.2",
        "198.18.0.0/31": "router, 198.18.0.1",
        "2001:db8:ffff::99": "own address, 2001:db8:ffff::2",
        "10.0.0.0/7": "wider than /8",
        "3000::/15": "wider than /16",
        "64:ff9b::/64": "NAT64",
    }.items():
        refusal = running.cli("ban", "192.0.2.1", prefix, status=1).stderr
        assert complaint in refusal and "--force" in refusal
        assert "192.0.2.1" not in bans(running)
        assert running.json("ban", prefix, "--force") == CHANGED
    running.cli("ban", "10.0.0.0/8", "3000::/16", "198.18.0.3", "127.0.0.0/8")


def test_a_router_is_guarded_in_a_large_routing_table(running, link):
    routes = "".join(f"route add {address} via 198.18.0.1\n"
                     for address in lines("100.64.0.0", 50000).split())
    link.edge.run("ip", "-batch", "-", input=routes)
    running.cli("ban", "192.0.2.1")
    assert "router" in running.cli("ban", "198.18.0.1", status=1).stderr


def test_a_ban_inside_an_allowed_range_names_the_entry(headgate, link):
    (headgate.folder / "cdn.txt").write_text("198.51.100.0/24\n203.0.113.10-203.0.113.20\n")
    headgate.start(RULES + "allow: [{file: cdn.txt}]")
    refusal = headgate.cli("ban", "192.0.2.1", "203.0.113.0/24", "203.0.113.16/28", "203.0.113.20",
                           "--force", status=1).stderr
    assert '203.0.113.20 is inside the allow entry "203.0.113.10-203.0.113.20"' in refusal
    assert "cdn.txt:2" in refusal
    assert bans(headgate) == {}
    assert "still passes" in headgate.cli("ban", "203.0.113.0/24").stderr
    assert passing(link, "203.0.113.9", "203.0.113.10") == ["203.0.113.10"]


def test_unban_says_what_still_drops_the_address(headgate):
    headgate.start(RULES + "deny: [203.0.113.0/24]")
    headgate.cli("ban", "192.0.2.1", "192.0.2.0/24")
    assert "still covered by the local ban on 192.0.2.0/24" in headgate.cli(
        "unban", "192.0.2.1").stderr
    assert 'deny entry "203.0.113.0/24"' in headgate.cli("unban", "203.0.113.1").stderr
    assert headgate.cli("unban", "192.0.2.0/24").stderr == ""


def test_a_reason_stays_plain_text(running):
    running.cli("ban", "192.0.2.1", "--reason", "é \"%s%n'); DROP TABLE bans;--\x1b[2J\nready")
    plain = "é \"%s%n'); DROP TABLE bans;--?[2J?ready"
    assert bans(running)["192.0.2.1"]["reason"] == plain
    assert running.cli("list", "bans").stdout.endswith(plain + "\n")
    assert running.daemon.log.endswith(plain + "\n")


def test_neighbours_in_a_list_keep_their_own_remarks(running):
    remarks = [("a", "x"), ("a", "x"), ("a", "y"), ("", "y"), ("b", ""), ("", "")]
    for number, (owner, reason) in enumerate(remarks):
        running.cli("ban", f"192.0.2.{number}", "--for", "forever",
                    *(["--reason", reason] if reason else []),
                    *(["--owner", owner] if owner else []))
    assert [(ban.get("owner", ""), ban["reason"])
            for _, ban in sorted(bans(running).items())] == remarks
    rows = sorted(running.cli("list", "bans").stdout.splitlines()[1:])
    assert [row.partition("forever")[2] for row in rows] == [
        "  [a] x", "  [a] x", "  [a] y", "  y", "  [b]", ""]


def test_a_full_table_refuses_the_whole_batch(running, link):
    running.cli("ban", "-", input=lines("10.0.0.0", OTHER_PREFIXES - 1, 4, "/30"))
    refusal = running.cli("ban", "192.0.2.1", "192.0.2.8/30", "192.0.2.12/30", status=1).stderr
    assert "is full" in refusal and str(OTHER_PREFIXES) in refusal
    assert len(passing(link, "192.0.2.1", "192.0.2.8", "192.0.2.12")) == 3
    assert running.metrics().sum("headgate_marks_failures_total", table="ban_prefixes") == 1
    running.cli("ban", "192.0.2.8/30", "--for", "1ms")
    running.cli("ban", "192.0.2.12/30")  # in the place of the expired one
    assert used(running, "ban_prefixes") == OTHER_PREFIXES


def test_a_long_list_comes_in_pages_with_each_ban_once(running):
    text = lines("10.0.0.0", 10000) + lines("10.1.0.0", 1500, 4, "/30")
    running.cli("ban", "-", "--reason", "feed", input=text)
    every = running.json("list", "bans")["bans"]
    assert sorted(ban["prefix"] for ban in every) == sorted(text.split())
    assert {ban["reason"] for ban in every} == {"feed"}


def detach(headgate):
    headgate.cli("detach")


@pytest.mark.parametrize("end, options, keeps_trust", [
    (crash, [], True), (crash, ["--reset-state"], False), (reboot, [], False), (detach, [], False)])
def test_bans_come_back(running, link, end, options, keeps_trust):
    running.cli("ban", "192.0.2.1", "2001:db8:3::/48", "192.0.2.2", "--reason", "scraper")
    running.cli("ban", "192.0.2.3", "--for", "forever")
    running.cli("unban", "192.0.2.2")
    running.cli("trust", "192.0.2.4")
    end(running)
    running.start(None, *options)
    assert passing(link, "192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8:3::1") == ["192.0.2.2"]
    assert bans(running)["192.0.2.1"]["reason"] == "scraper"
    assert bans(running)["192.0.2.3"]["seconds_left"] is None
    assert (used(running, "bans"), used(running, "trusted")) == (2, keeps_trust)
    assert running.json("ban", "192.0.2.1", "--for", "1m") == UNCHANGED


def test_bans_that_only_the_kernel_has_are_stored_again(running, link):
    running.cli("ban", "-", "--for", "10m", input=lines("10.0.0.0", 6000) + "2001:db8:3::/48")
    running.cli("ban", "192.0.2.1", "--for", "forever")
    running.cli("trust", "192.0.2.2")
    crash(running)
    (running.state_dir / "state.db").write_bytes(b"\xa5" * 8192)
    assert "stored 6002 bans again" in running.start().log
    reboot(running)
    assert "stored" not in running.start().log
    assert passing(link, "10.0.0.1", "192.0.2.1", "192.0.2.2", "2001:db8:3::1") == ["192.0.2.2"]
    restored = bans(running)
    assert len(restored) == 6002
    assert restored["192.0.2.1"]["seconds_left"] is None
    assert 400 < restored["2001:db8:3::/48"]["seconds_left"] <= 600


def test_no_banned_packet_passes_while_the_tables_are_replaced(running, link):
    running.cli("ban", "-", input=lines("10.0.0.0", 20000) + "192.0.2.1")
    running.daemon.kill()
    flood = link.flood(udp("192.0.2.1"), rate=20000)
    running.start(None, "--reset-state")
    flood.stop()
    assert running.metrics().sum("headgate_packets_total", reason="ban") > 0
    assert not any(rule["admitted"] > 20 for rule in running.stats()["rules"])  # the link's own


def test_time_passes_on_the_wall_clock_while_the_host_is_down(running):
    running.cli("ban", "192.0.2.1", "--for", "10m")
    running.cli("ban", "192.0.2.2", "--for", "1h")
    assert running.daemon.stop(signal.SIGTERM) == 0
    stored(running, "UPDATE bans SET expires_unix_ms = expires_unix_ms - 1800 * 1000")
    running.start()
    assert list(bans(running)) == ["192.0.2.2"]
    assert 1700 < bans(running)["192.0.2.2"]["seconds_left"] <= 1800
    running.daemon.stop()
    stored(running, "UPDATE bans SET expires_unix_ms = expires_unix_ms + 1e12")  # clock at 1995
    running.start()
    assert 3500 < bans(running)["192.0.2.2"]["seconds_left"] <= 3600


def test_a_ban_that_the_disk_cannot_hold_is_taken_back(lab, headgate, link):
    headgate.state_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=128k", "small", headgate.state_dir)
    lab.callback(run, "umount", "--lazy", headgate.state_dir)
    headgate.start(RULES)
    headgate.cli("ban", "10.0.0.1", "--for", "forever")
    assert "full" in headgate.cli("ban", "-", input=lines("10.0.0.0", 10000), status=1).stderr
    assert passing(link, "10.0.0.0", "10.0.0.1", "10.0.0.2") == ["10.0.0.0", "10.0.0.2"]
    assert bans(headgate)["10.0.0.1"]["seconds_left"] is None
    assert used(headgate, "bans") == 1
