# SPDX-License-Identifier: MIT
"""List files that are bad, half written, huge or short of memory, and names that are not text."""

import json
import re
import resource
import threading

import pytest

from harness.bans import lines, listed, passing
from harness.service import WITH_UNIT_CAPABILITIES
from test_live_changes import reboot

A, B, C = "192.0.2.1", "192.0.2.2", "192.0.2.3"
RULES = {"sources": 1024, "deny": [{"file": "feed.txt"}, {"file": "own.txt"}], "rules": []}


@pytest.fixture
def feed(headgate):
    (headgate.folder / "own.txt").write_text("203.0.113.1")
    path = headgate.folder / "feed.txt"
    path.write_text(A)
    return path


def memory_kib(headgate, name):
    with open(f"/proc/{headgate.daemon.pid}/status") as status:
        return int(re.search(rf"{name}:\s*(\d+)", status.read())[1])


@pytest.mark.parametrize("content, cause", [
    (f"{A}\n<html>\n", "feed.txt:2:"), (None, "No such file"), ("198.18.0.0/15", "own subnet")],
    ids=["html", "missing", "own-subnet"])
@pytest.mark.sampled(every=5)
def test_a_start_takes_the_last_good_copy_of_a_bad_list(headgate, link, feed, content, cause):
    headgate.start(RULES, wrapper=WITH_UNIT_CAPABILITIES)
    feed.write_text(B)
    headgate.cli("reload", "--lists")
    feed.write_text(content) if content else feed.unlink()
    (headgate.folder / "own.txt").write_text(C)
    for _ in range(2):
        reboot(headgate)
        assert "last good copy" in headgate.start(wrapper=WITH_UNIT_CAPABILITIES).log
        assert passing(link, A, B, C) == [A]
    status = headgate.json("status")
    assert status["degraded"] and cause in status["problems"][0]
    assert status["stale_lists"] == [str(feed)]
    assert headgate.metrics().sum("headgate_stale_lists") == 1
    for command in (["reload"], ["reload", "--lists"],
                    ["check", "-c", headgate.rules_path, "--host", "-i", "e0"]):
        result = headgate.cli(*command, status=1)
        assert cause in result.stdout + result.stderr

    feed.write_text(B)
    headgate.cli("reload", "--lists")
    assert not headgate.json("status")["degraded"]
    assert headgate.metrics().sum("headgate_stale_lists") == 0


@pytest.mark.parametrize("copy", [None, b"", b"\xa5" * 100], ids=["none", "empty", "damaged"])
def test_without_a_copy_the_error_stays(headgate, feed, copy):
    if copy is not None:
        headgate.state_dir.mkdir()
        (headgate.state_dir / "rules.snapshot").write_bytes(copy)
    feed.write_text("<html>")
    assert "feed.txt:1:" in headgate.refused_start(RULES)


@pytest.mark.timed
def test_a_list_that_is_written_while_it_is_read_is_refused(headgate, link, feed):
    headgate.start(RULES)
    feed.write_text(f"{B}\n" * 500_000)
    done = threading.Event()

    def append():
        with open(feed, "ab", buffering=0) as file:
            while not done.wait(0.0005):
                file.write(b"\n")

    writer = threading.Thread(target=append)
    writer.start()
    try:
        assert "changed while it was read" in headgate.cli("reload", status=1).stderr
    finally:
        done.set()
        writer.join()
    assert passing(link, A, B) == [B]


def test_a_new_wide_deny_entry_gets_a_warning(headgate, feed):
    feed.write_text("224.0.0.0/3\n")
    headgate.start(RULES)
    feed.write_text("224.0.0.0/3\n11.0.0.0/8\n2002::/16\n64.0.0.0/2\n2400::/15\n")
    first, second = headgate.json("reload")["warnings"]
    assert "feed.txt:4:" in first and "64.0.0.0/2" in first and "2400::/15" in second
    feed.write_text(feed.read_text() + A)
    assert "warnings" not in headgate.json("reload")
    reboot(headgate)
    feed.write_text("224.0.0.0/3\n32.0.0.0/4\n")
    assert re.findall(r'"(\S+)" is wider', headgate.start().log) == ["32.0.0.0/4"]


@pytest.mark.unsanitized
def test_one_list_in_many_rules_costs_about_what_it_does_in_one(headgate, link, feed):
    def peak_kib(count):
        listed_only = {"match": {"from": {"file": "feed.txt"}}, "rate": "1/s"}
        rules = [{"name": f"r{n}", **listed_only, "overrides": [
            {"from": [f"203.0.113.{n}"], "rate": "9/s"},
            {"from": {"file": "feed.txt"}, "rate": "1/day", "burst": 1}]} for n in range(count)]
        headgate.start(json.dumps({"sources": 1024, "rules": rules}))
        assert len(passing(link, A, B)) == 2 and passing(link, A, B) == [B]
        peak = memory_kib(headgate, "VmHWM")
        headgate.daemon.stop()
        return peak

    feed.write_text(lines("11.0.0.0", 200_000, 3) + A)
    assert peak_kib(64) < 1.3 * peak_kib(1)


@pytest.mark.unsanitized
def test_a_reload_past_the_address_space_limit_only_fails(headgate, link, feed):
    headgate.start(RULES)
    feed.write_text(lines("11.0.0.0", 500_000, 3) + B)
    pid, failures = headgate.daemon.pid, 0
    for room_mib in range(4, 1000, 12):
        limit = (memory_kib(headgate, "VmSize") << 10) + (room_mib << 20)
        resource.prlimit(pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        result = headgate.cli("reload", status=None)
        if not result.returncode:
            break
        failures += 1
        assert "out of memory" in result.stderr and passing(link, A, B) == [B]
    assert failures and passing(link, A, B) == [A]


def test_a_reload_past_the_cgroup_limit_only_fails(headgate, link, feed):
    """The daemon sees a made-up cgroup v2 hierarchy, whose root has the limit."""
    group = headgate.folder / "cgroup"
    group.mkdir()
    (group / "memory.max").write_text(f"{100 << 20}\n")
    (group / "memory.current").write_text(f"{90 << 20}\n")
    headgate.start(RULES, wrapper=["unshare", "-m", "sh", "-c",
                                   'mount --bind "$0" /sys/fs/cgroup && exec "$@"', group])
    feed.write_text(lines("11.0.0.0", 50_000, 3) + B)
    assert "MemoryMax" in headgate.cli("reload", status=1).stderr
    assert passing(link, A, B) == [B]
    (group / "memory.stat").write_text(f"anon 1\ninactive_file {50 << 20}\n")
    headgate.cli("reload")
    assert passing(link, A, B) == [A]


@pytest.mark.parametrize("place", ["interface", "folder"])
def test_a_name_that_is_not_utf8_breaks_no_output(headgate, link, feed, place):
    name = "e\udcff"
    if place == "interface":
        headgate.namespace.run("ip", "link", "add", name, "up", "type", "veth", "peer", "spare")
        headgate.interfaces = [*headgate.interfaces, name]
    else:
        (headgate.folder / name).symlink_to(".")
        headgate.rules_path = headgate.folder / name / "headgate.yaml"
    headgate.start(RULES)
    assert "not UTF-8" in headgate.cli("config", status=1).stderr
    for command in (["reload", "--revert-after", "1h"], ["confirm"], ["status"], ["stats"],
                    ["explain", A], ["unban", A], ["check", "-c", headgate.rules_path]):
        assert isinstance(headgate.json(*command), dict)
    assert headgate.json("check", "-c", headgate.rules_path, "--host", "-i",
                         headgate.interfaces[-1], status=None)["host"]
    assert "feed.txt" in headgate.cli("explain", A).stdout
    assert headgate.metrics().sum("headgate_stale_lists") == 0


def test_invisible_characters_are_named(headgate, feed):
    feed.write_text(f"{A}\u200b\tspam\n")
    assert f'"{A}<U+200B>"' in headgate.refused_start(RULES)
    feed.write_text(A)
    headgate.start()
    headgate.cli("ban", B, "--reason", "é\u202eab\u2066\U000e0041")
    assert listed(headgate, "bans")[B]["reason"] == "é<U+202E>ab<U+2066><U+E0041>"
    assert "\u202e" not in headgate.cli("list", "bans").stdout + headgate.daemon.log
