# SPDX-License-Identifier: MIT
"""history: episodes, their log lines, and the file that keeps them."""

import contextlib
import re
import sqlite3

import pytest

from harness.packets import tcp, udp
from harness.process import wait_until

RULES = """
    rules:
      - {name: web, match: {ports: 80}, rate: 1/day, burst: 2}
      - {name: shed, match: {ports: 81}, per: all, rate: 1/day}
      - {name: strict, match: {ports: 82}, rate: 1/day, ban: {after: 2, for: 2s}}
      - {name: watch, match: {ports: 83}, rate: 1/day, action: observe}
"""


def episodes(headgate, *arguments):
    return [(row["source"], row["rule"], row["kind"], row["packets"], row["ended"] is None)
            for row in headgate.json("history", *arguments)["episodes"]]


@pytest.mark.timed
def test_who_was_limited_is_logged_and_remembered(headgate, link):
    daemon = headgate.start(RULES)
    for source, count in (("192.0.2.1", 10), ("2001:db8:1::1", 3), ("192.0.2.2", 2)):
        link.deliver([tcp(source, 80)] * count + [tcp(source, 83)] * 5)
        headgate.json("history")
    link.deliver([udp(f"10.0.{n // 256}.{n % 256}", 81) for n in range(501)]
                 + [udp("192.0.2.3", 81)] * 30)
    assert set(episodes(headgate)[:2]) == {("192.0.2.3", "shed", "limited", 30, True),
                                           (None, "shed", "limited", 500, True)}
    assert episodes(headgate)[2:] == [("2001:db8:1::/64", "web", "limited", 1, True),
                                      ("192.0.2.1", "web", "limited", 8, True)]
    assert "rule web started limiting 192.0.2.1\n" in daemon.log
    limiting = headgate.metrics()
    assert [limiting.sum("headgate_rule_limiting", rule=name)
            for name in ("web", "watch")] == [1, 0]

    daemon.kill()
    daemon = headgate.start()
    link.deliver([tcp("192.0.2.1", 80)])
    wait_until(lambda: re.search(r"web stopped limiting 192.0.2.1, after \S+ and 9 packets",
                                 daemon.log), "the end")
    assert episodes(headgate, "192.0.2.1") == [("192.0.2.1", "web", "limited", 9, False)]
    assert len(episodes(headgate, "2001:db8:1::7")) == 1
    assert len(episodes(headgate, "192.0.2.0/24")) == 2
    assert [len(episodes(headgate, "--since", since))
            for since in ("1h", "2020-01-01", "2s")] == [4, 4, 0]
    assert re.search(r"^\d+-\d+-\d+ \S+ +\S+  \(unnamed\) +500  shed$",
                     headgate.cli("history").stdout, re.M)
    assert headgate.metrics().sum("headgate_rule_limiting") == 0


def test_bans_are_episodes(headgate, link):
    headgate.start(RULES)
    headgate.cli("ban", "198.51.100.0/24", "--for", "forever")
    link.deliver([udp("198.51.100.7")] * 4 + [udp("192.0.2.1", 82)] * 3)
    assert episodes(headgate, "198.51.100.9") == [("198.51.100.0/24", "ban", "banned", 4, True)]
    headgate.cli("unban", "198.51.100.0/24")
    assert episodes(headgate, "198.51.100.9") == [("198.51.100.0/24", "ban", "banned", 4, False)]
    wait_until(lambda: ("192.0.2.1", "strict", "banned", 0, False) in episodes(headgate), "its end")
    headgate.cli("ban", "-", input="\n".join(f"10.1.{n // 256}.{n % 256}" for n in range(900)))
    assert episodes(headgate)[0] == (None, "ban", "banned", 0, True)


@pytest.mark.timed
def test_the_log_and_the_episodes_are_capped(headgate, link):
    daemon = headgate.start(RULES)
    link.deliver([tcp(f"10.0.0.{n}", 80) for n in range(40)] * 3)
    assert len(episodes(headgate)) == 40 and daemon.log.count("started limiting") == 20
    link.flood(tcp("10.1.0.0", 80), sources=20_000, count=100_000).wait()
    assert len(episodes(headgate)) < 300 and None in {row[0] for row in episodes(headgate)}


def test_the_file_is_bounded_in_age_and_size(headgate, link):
    headgate.start(RULES)
    link.deliver([tcp("192.0.2.1", 80)] * 3)
    assert len(episodes(headgate)) == 1
    with contextlib.closing(sqlite3.connect(headgate.state_dir / "history.db", timeout=9)) as db:
        def count():
            headgate.json("history")
            return db.execute("SELECT count(*) FROM episodes").fetchone()[0]

        def add(ages_ms):
            with db:
                db.executemany("INSERT INTO episodes VALUES (?1, '', 'old', 0, ?1, 0, 1)",
                               [(now_ms - age,) for age in ages_ms])

        now_ms, = db.execute("SELECT started_unix_ms FROM episodes").fetchone()
        add([29 * 86_400_000, 31 * 86_400_000])
        assert count() == 2
        add(range(7_200_000, 7_320_000))
        assert count() == 100_000 and headgate.json("history")["more"]
        headgate.write(RULES + "    history: 1h")
        headgate.cli("reload")
        assert count() == 1


def test_off_keeps_no_address(headgate, link):
    daemon = headgate.start(RULES)
    headgate.cli("ban", "198.51.100.1")
    assert episodes(headgate)
    headgate.write(RULES + "    history: off")
    headgate.cli("reload")
    link.deliver([tcp("192.0.2.1", 80)] * 3)
    assert headgate.json("history") == {"off": True, "episodes": []}
    assert not (headgate.state_dir / "history.db").exists()
    assert "rule web started limiting a source" in daemon.log and "192.0.2.1" not in daemon.log


def test_without_sampling_the_rule_is_still_known(headgate, link):
    daemon = headgate.start(RULES + "    sampling: off")
    link.deliver([tcp("192.0.2.1", 80)] * 9)
    assert episodes(headgate) == [(None, "web", "limited", 7, True)]
    daemon.wait_for_log("rule web started limiting ")
    assert "limiting unnamed sources: the file has `sampling: off`" in daemon.log
    listed, asked = headgate.cli("history"), headgate.cli("history", "192.0.2.1")
    assert "(unnamed)" in listed.stdout and "sampling: off" in listed.stderr
    assert "no episode names it" in asked.stderr and "sampling: off" in asked.stderr
    assert "sampling: off" in headgate.cli("suggest", "--live", status=1).stderr


def test_an_end_outlasts_a_failed_write(headgate):
    headgate.start(RULES)
    headgate.cli("ban", "198.51.100.1", "--for", "forever")
    assert episodes(headgate) == [("198.51.100.1", "ban", "banned", 0, True)]
    with contextlib.closing(sqlite3.connect(headgate.state_dir / "history.db", timeout=9)) as db:
        db.execute("CREATE TRIGGER jam BEFORE INSERT ON episodes"
                   " BEGIN SELECT RAISE(ABORT, 'jammed'); END")
        headgate.cli("unban", "198.51.100.1")
        stale = headgate.cli("history")
        db.execute("DROP TRIGGER jam")
    assert episodes(headgate) == [("198.51.100.1", "ban", "banned", 0, False)]
    assert "the latest changes are missing" in stale.stderr and "jammed" in stale.stderr


def test_since_is_in_the_time_zone_of_the_table(headgate):
    headgate.start(RULES, wrapper=["env", "TZ=UTC0"])
    headgate.cli("ban", "198.51.100.1")
    assert episodes(headgate)
    headgate.cli("unban", "198.51.100.1")
    east = ["env", "TZ=EAST-9"]
    started = headgate.cli("history", wrapper=east).stdout.splitlines()[1][:19]
    assert "198.51.100.1" in headgate.cli("history", "--since", started, wrapper=east).stdout


def test_a_damaged_file_starts_again_and_a_newer_one_is_left(headgate, link):
    path = headgate.state_dir / "history.db"
    headgate.state_dir.mkdir()
    path.write_text("not a database" * 99)
    assert "it starts again" in headgate.start(RULES).log
    link.deliver([tcp("192.0.2.1", 80)] * 3)
    assert len(episodes(headgate)) == 1
    assert headgate.daemon.stop() == 0
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    headgate.start()
    assert "newer headgate" in headgate.cli("history", status=1).stderr
    assert path.read_bytes() == before and "newer" in str(headgate.json("status")["warnings"])
    assert "such as 2h" in headgate.cli("history", "--since", "soon", status=1).stderr
