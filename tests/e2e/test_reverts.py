# SPDX-License-Identifier: MIT
"""A revert, or the end of a `--for`, undoes all that the change brought, and on time."""

import signal
import time

import pytest

from harness.bans import passing
from harness.fleet import WEB
from harness.packets import udp
from harness.process import wait_until
from test_fates import held, problems, reload
from test_live_changes import reboot

A, B, C = "192.0.2.1", "192.0.2.2", "192.0.2.3"
CALM = {"name": "calm", "match": {"ports": 8}, "rate": "1/day", "burst": 1,
        "ban": {"after": 2, "for": "1h"}}
RISKY = {**CALM, "name": "risky", "match": {"ports": 7}}


def offend(link, source, port):
    link.deliver([udp(source, port)] * 10)


def seconds_left(host):
    return {ban["prefix"]: ban["seconds_left"] for ban in host.json("list", "bans")["bans"]}


def revert(host):
    host.cli("reload", "--revert-after", "1ms")
    wait_until(lambda: host.json("status")["reverted"])


@pytest.mark.parametrize("confirmed", [False, True])
def test_the_bans_of_a_new_rule_share_its_fate_across_the_fleet(fleet, confirmed):
    host, other = fleet.join(0, 1, rules=[CALM])
    reload(fleet, 0, [CALM, {**RISKY, "ban": {**RISKY["ban"], "scope": "fleet"}}],
           "--revert-after", "10m")
    offend(fleet.links[0], A, 7)
    offend(fleet.links[0], B, 8)
    wait_until(lambda: A in seconds_left(other))
    assert seconds_left(other)[A] <= 601 and seconds_left(host)[B] > 3000
    if confirmed:
        host.cli("confirm")
        wait_until(lambda: min(seconds_left(each)[A] for each in (host, other)) > 3000)
    else:
        revert(host)
        assert passing(fleet.links[0], A, B) == [A]
        wait_until(lambda: passing(fleet.links[1], A) == [A])


@pytest.mark.parametrize("end", [["--for", "1ms"], None], ids=["expiry", "removal"])
def test_the_bans_of_an_added_rule_end_with_it(headgate, link, end):
    headgate.start({"rules": []})
    headgate.cli("rule", "add", str(RISKY), *(["--for", "1h"] if end else []))
    offend(link, A, 7)
    assert passing(link, A) == []
    headgate.cli("rule", *(["add", str(RISKY), *end] if end else ["remove", "risky"]))
    wait_until(lambda: not held(headgate) and passing(link, A) == [A])


def test_the_shared_bans_of_a_timed_rule_end_with_it_on_every_host(fleet):
    host, other = fleet.join(0, 1, rules=[])
    rule = str({**RISKY, "ban": {**RISKY["ban"], "scope": "fleet"}})
    host.cli("rule", "add", rule, "--for", "10m")
    offend(fleet.links[0], A, 7)
    wait_until(lambda: passing(fleet.links[1], A) == [])
    assert seconds_left(other)[A] <= 601
    host.cli("rule", "add", rule, "--for", "1ms")
    wait_until(lambda: all(passing(link, A) for link in fleet.links[:2]))


def test_a_ban_on_one_rules_traffic_does_not_pass_to_a_new_rule_of_that_name(headgate, link):
    rule = {**RISKY, "ban": {**RISKY["ban"], "blocks": "rule"}}
    headgate.start({"rules": [rule]})
    offend(link, A, 7)
    assert A in seconds_left(headgate)
    for file_rules in ([], [rule]):
        headgate.write({"rules": file_rules})
        headgate.cli("reload")
    assert link.deliver([udp(A, 7)]) and not seconds_left(headgate)


def test_a_feed_timer_does_not_bring_back_a_reverted_edit(headgate, link):
    edited, feed = headgate.folder / "own.txt", headgate.folder / "feed.txt"
    edited.write_text("198.51.100.1\n")
    feed.write_text(B)
    headgate.start({"rules": [], "deny": [{"file": "own.txt"}, {"file": "feed.txt"}]})
    edited.write_text(f"198.51.100.1\n{A}\n")
    revert(headgate)
    feed.write_text(C)
    for more in ("", "198.51.100.2\n"):
        edited.write_text(edited.read_text() + more)
        assert "reverted" in headgate.cli("reload", "--lists").stderr
        assert passing(link, A, B, C) == [A, B] and "own.txt" in problems(headgate)[0]
        reboot(headgate)
        headgate.start()
        assert passing(link, A, B, C) == [A, B]
    edited.write_text("198.51.100.2\n")
    headgate.cli("reload", "--lists")
    assert passing(link, A, "198.51.100.2") == [A] and not problems(headgate)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.timed
def test_the_kernel_ends_a_timed_change_and_no_other_rule(headgate, link, fate):
    wall = {"name": "wall", "match": {"ports": 6}, "always": "drop"}
    headgate.start({"rules": [wall, {"name": "web", "match": {"ports": 5}, "rate": "1000/s"}]})
    began = time.monotonic()
    headgate.cli("rule", "add", str([RISKY, {**wall, "name": "a", "match": {"ports": 4}}]),
                 "--for", "1500ms")
    headgate.cli("set", "web", "rate=1/day", "burst=1", "--for", "1500ms")
    headgate.daemon.send_signal(fate)
    offend(link, A, 7)
    frames = [udp(A), udp(B, 4), udp(B, 5), udp(B, 5), udp(B, 5)]
    assert len(link.deliver(frames)) == 1 or time.monotonic() - began > 1.5
    wait_until(lambda: link.deliver(frames) == frames)
    assert link.deliver([udp(B, 6)]) == []
    if fate == signal.SIGKILL:
        assert "rule web has run out" in str(problems(headgate))


@pytest.mark.timed
def test_the_kernel_ends_a_lockout_that_was_not_confirmed(headgate, link):
    headgate.start({"rules": [], "deny": [C]})
    headgate.write({"rules": [{"name": "wall", "always": "drop"}], "deny": [B]})
    began = time.monotonic()
    headgate.cli("reload", "--revert-after", "1s")
    headgate.daemon.kill()
    assert passing(link, A, B) == [] or time.monotonic() - began > 1
    wait_until(lambda: passing(link, A, B) == [A, B])
    assert not headgate.json("status")["enforcing"] and "not confirmed" in str(problems(headgate))
    headgate.start()
    assert passing(link, A, B, C) == [A, B] and headgate.json("status")["reverted"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("options", [[], ["--lists"]], ids=["whole", "lists"])
@pytest.mark.timed
def test_a_list_that_is_slow_to_load_holds_up_no_revert_and_no_command(headgate, link, options):
    feed = headgate.folder / "feed.txt"
    feed.write_text(B)
    file = {"rules": [{**WEB, "scope": "host"}], "deny": [{"file": "feed.txt"}]}
    headgate.start(file)
    headgate.write({**file, "deny": [*file["deny"], A]})
    headgate.cli("reload", "--revert-after", "2s")
    brake = headgate.namespace.start("strace", "-f", "-p", headgate.daemon.pid, "-P", feed,
                                     "-e", "inject=openat:delay_enter=60s")
    brake.wait_for_log("attached")
    slow = headgate.background("reload", *options)
    brake.wait_for_log("feed.txt")
    was_pending = not headgate.json("status")["reverted"]
    wait_until(lambda: headgate.json("status")["reverted"])
    headgate.cli("set", "web", "rate=7/s")
    assert slow.running and passing(link, A, B) == [A]
    brake.kill()
    slow.wait()
    assert passing(link, A, B) == [A] or not (was_pending or options)


@pytest.mark.unsanitized
def test_a_wall_clock_that_goes_back_lets_no_rule_lapse_under_a_running_daemon(headgate, link):
    offset, staged = headgate.folder / "offset", headgate.folder / "staged"
    offset.write_text("+0")
    headgate.start({"rules": []}, wrapper=[
        "faketime", "-f", "+0", "env", "-u", "FAKETIME", "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "FAKETIME_NO_CACHE=1", f"FAKETIME_TIMESTAMP_FILE={offset}"])
    headgate.cli("rule", "add", "{name: a, match: {ports: 9}, always: drop}", "--for", "2s")
    lapses = time.monotonic() + 2.6
    staged.write_text("-1h")
    staged.replace(offset)
    wait_until(lambda: time.monotonic() > lapses)
    wait_until(lambda: passing(link, A) == ([] if held(headgate) else [A]))
