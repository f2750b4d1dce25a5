# SPDX-License-Identifier: MIT
"""Changes to the rules across crashes, full disks and locked stores, and `reload --lists`."""

import contextlib
import dataclasses
import random
import re
import sqlite3

import pytest
import yaml

from harness.bans import CHANGED, UNCHANGED, lines, passing
from harness.process import FIRST_RELEASE, HEADGATE, RELEASED, run, wait_until
from test_live_changes import reboot

A, B, C = "192.0.2.1", "192.0.2.2", "192.0.2.3"


def rules(burst, **keys):
    return {"sources": 1024, "deny": [{"file": "feed.txt"}], **keys,
            "rules": [{"name": "web", "match": {"ports": 9}, "rate": "1000/s", "burst": burst}]}


def burst(headgate):
    return yaml.safe_load(headgate.cli("config").stdout)["rules"][0]["burst"]


@pytest.fixture
def feed(headgate):
    path = headgate.folder / "feed.txt"
    path.write_text(A)
    return path


def revert(headgate):
    headgate.cli("reload", "--revert-after", "1ms")
    wait_until(lambda: headgate.json("status")["reverted"])


def test_a_crash_while_a_trial_compiles_leaves_the_earlier_rules(headgate, link, feed):
    headgate.start(rules(10))
    feed.write_text(lines("11.0.0.0", 200_000, 3) + B)
    headgate.write(rules(4))
    headgate.background("reload", "--revert-after", "1h")
    wait_until((headgate.state_dir / "commit-confirm").is_symlink)
    for _ in range(2):
        reboot(headgate)
        headgate.start()
        status = headgate.json("status")
        if "revert_in_seconds" in status:  # the kill came too late
            assert burst(headgate) == 4
        else:
            assert (burst(headgate), passing(link, A, B), status["reverted"]) == (10, [B], True)
    headgate.cli("reload")
    assert (burst(headgate), passing(link, A, B)) == (4, [A])


def test_a_trial_that_failed_is_not_taken_by_the_next_start(headgate, feed):
    headgate.start(rules(10))
    headgate.write(rules(4, sources=2048))
    assert "restart" in headgate.cli("reload", "--revert-after", "1h", status=1).stderr
    reboot(headgate)
    headgate.start()
    assert burst(headgate) == 10
    assert headgate.json("status")["tables"]["ipv4"]["capacity"] == 2048
    reboot(headgate)
    headgate.start(rules(5))
    assert (burst(headgate), headgate.json("status")["reverted"]) == (5, False)


@pytest.mark.parametrize("on_disk", [4, 5])
def test_a_failed_trial_after_a_revert_leaves_both_files_unconfirmed(headgate, feed, on_disk):
    headgate.start(rules(10))
    headgate.write(rules(4))
    revert(headgate)
    headgate.write(rules(5))
    feed.write_text("<html>")
    headgate.cli("reload", "--revert-after", "1h", status=1)
    feed.write_text(A)
    reboot(headgate)
    headgate.start(rules(on_disk))
    assert burst(headgate) == 10


@pytest.mark.parametrize("last", [("confirm",), ("reload", "--lists")])
def test_a_failed_repeat_does_not_revert_a_confirmed_file(headgate, link, feed, last):
    headgate.start(rules(10))
    headgate.write(rules(4))
    headgate.cli("reload", "--revert-after", "1h")
    if last != ("confirm",):
        headgate.cli("confirm")
    feed.write_text("<html>")
    headgate.cli("reload", "--revert-after", "2h", status=1)
    feed.write_text(B)
    headgate.cli(*last)
    reboot(headgate)
    feed.write_text(C)
    headgate.start()
    assert (burst(headgate), passing(link, B, C)) == (4, [B])
    assert not headgate.json("status")["reverted"]


def test_a_damaged_store_loses_no_setting_rule_or_revert(headgate, feed):
    headgate.start(rules(10))
    headgate.cli("set", "web", "rate=7/s")
    headgate.cli("rule", "add", "{name: a, match: {ports: 7}, always: drop}", "--after", "web")
    headgate.write(rules(4))
    headgate.cli("reload", "--revert-after", "1h")
    before = headgate.cli("config").stdout
    reboot(headgate)
    (headgate.state_dir / "state.db").write_bytes(b"x" * 5000)
    headgate.start()
    assert headgate.cli("config").stdout == before
    revert(headgate)
    assert burst(headgate) == 10


@pytest.mark.parametrize("fate", ["failed", "running", "reverted"])
def test_a_tried_file_that_no_longer_parses_leaves_the_earlier_rules(headgate, link, feed, fate):
    headgate.start(rules(10))
    headgate.write(rules(4) if fate != "failed" else "rules: [")
    if fate == "reverted":
        revert(headgate)
    else:
        headgate.cli("reload", "--revert-after", "1h", status=int(fate == "failed"))
    headgate.write("rules: [")
    reboot(headgate)
    headgate.start()
    status = headgate.json("status")
    assert (burst(headgate), passing(link, A, B)) == (10, [B])
    assert status["degraded"] and "headgate.yaml:" in status["reload_failure"]
    headgate.write(rules(6))
    headgate.cli("reload")
    assert (burst(headgate), headgate.json("status")["degraded"]) == (6, False)


def test_reload_lists_leaves_the_file_and_the_trial_alone(headgate, link, feed):
    def refresh(denied):
        feed.write_text(denied)
        assert headgate.json("reload", "--lists") == CHANGED
        assert headgate.json("reload", "--lists") == UNCHANGED
        assert passing(link, A, B, C) == [source for source in (A, B, C) if source != denied]

    headgate.start(rules(10))
    headgate.write("rules: [")
    refresh(B)
    headgate.cli("reload", "--lists", "--revert-after", "1h", status=2)
    headgate.write(rules(4))
    headgate.cli("reload", "--revert-after", "1h")
    refresh(C)
    assert burst(headgate) == 4 and headgate.json("status")["revert_in_seconds"] > 3000
    revert(headgate)
    assert passing(link, A, B, C) == [A, C]
    for denied in (A, C):
        refresh(denied)
        reboot(headgate)
        headgate.start()
        assert (burst(headgate), headgate.json("status")["reverted"]) == (10, True)
        assert passing(link, denied) == []


@pytest.mark.parametrize("reverted", [False, True])
@pytest.mark.parametrize("release", [FIRST_RELEASE, RELEASED], ids=["0.1.0", "0.2.0"])
def test_a_trial_of_a_release_keeps_its_earlier_rules(headgate, link, feed, reverted, release):
    headgate.program = release
    headgate.start(rules(10))
    feed.write_text(B)
    headgate.write(rules(4))
    revert(headgate) if reverted else headgate.cli("reload", "--revert-after", "1h")
    headgate.program = HEADGATE
    for _ in range(2):
        reboot(headgate)
        headgate.start()
        assert burst(headgate) == (10 if reverted else 4)
    if not reverted:
        revert(headgate)
    assert (burst(headgate), passing(link, A, B)) == (10, [B])


@contextlib.contextmanager
def locked(headgate):
    with contextlib.closing(sqlite3.connect(headgate.state_dir / "state.db")) as store:
        store.execute("BEGIN EXCLUSIVE")
        yield


def test_a_locked_store_holds_up_no_setting_or_revert(headgate, feed):
    headgate.start(rules(10))
    headgate.cli("set", "web", "rate=7/s")
    headgate.write(rules(4))
    headgate.cli("reload", "--revert-after", "1h")
    reboot(headgate)
    with locked(headgate):
        headgate.start()
        headgate.cli("set", "web", "action=observe")
        status = headgate.json("status")
        assert {change["key"] for change in status["changes"]} == {"rate", "action"}
        assert status["revert_in_seconds"] > 3000
        revert(headgate)
        reboot(headgate)
        headgate.start()
        assert burst(headgate) == 10


@dataclasses.dataclass(frozen=True)
class State:
    burst: int
    denied: str
    setting: str = None
    on_trial: bool = False


def observe(headgate, link):
    status = headgate.json("status")
    denied, = {A, B, C} - set(passing(link, A, B, C))
    setting = next((change["value"] for change in status["changes"]), None)
    return State(burst(headgate), denied, setting, "revert_in_seconds" in status)


def record_of(headgate):
    path = headgate.state_dir / "commit-confirm"
    return path.is_symlink() and path.readlink()


def fill(path):
    with contextlib.suppress(OSError), open(path, "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


# Every step of a change that reaches the disk or the kernel ends in one of these.
STEPS = ["fsync,fdatasync", "rename,renameat,renameat2", "unlink,unlinkat", "pwrite64", "bpf"]


@contextlib.contextmanager
def killed_at(headgate, calls, count):
    tracer = headgate.namespace.start("strace", "-f", "-o", "/dev/null", "-p", headgate.daemon.pid,
                                      "-e", f"inject={calls}:signal=KILL:when={count}")
    tracer.wait_for(lambda: re.search("attached", tracer.log), "it attached")
    yield
    headgate.daemon.kill()
    tracer.wait()


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed, rounds", [
    (1, 24), *(pytest.param(seed, 120, marks=pytest.mark.slow) for seed in (2, 3, 4))])
def test_a_change_is_whole_or_absent_and_lasts_once_acknowledged(lab, headgate, link, feed, seed,
                                                                 rounds):
    headgate.state_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", headgate.state_dir)
    lab.callback(run, "umount", "--lazy", headgate.state_dir)
    filler, dice = headgate.state_dir / "filler", random.Random(seed)
    headgate.start(rules(10))
    state, earlier = State(10, A), None

    for number in range(11, 11 + rounds):
        kind = dice.choice(["confirm", "revert", "set", "lists", "reload"] if state.on_trial else
                           ["trial", "trial", "set", "unset", "lists", "reload"])
        denied = dice.choice([source for source in (A, B, C) if source != state.denied])
        command, changes = {
            "set": (["set", "web", f"rate={number}000/s"], {"setting": f"{number}000/s"}),
            "unset": (["unset", "web"], {"setting": None}),
            "lists": (["reload", "--lists"], {"denied": denied}),
            "reload": (["reload"], {"burst": number, "denied": denied}),
            "trial": (["reload", "--revert-after", "1h"],
                      {"burst": number, "denied": denied, "on_trial": True}),
            "confirm": (["confirm"], {"on_trial": False}),
            "revert": (["reload", "--revert-after", "1ms"], earlier),
        }[kind]
        whole = dataclasses.replace(state, **changes)
        if "burst" in changes and kind != "revert":
            headgate.write(rules(number))
        if "denied" in changes and kind != "revert":
            feed.write_text(denied)

        fault = dice.choice([None, "full", *STEPS])
        story = f"round {number}: {kind} with {fault} from {state}"
        record = record_of(headgate)
        if fault == "full":
            fill(filler)
        with killed_at(headgate, fault, dice.randint(1, 3)) if fault in STEPS \
                else contextlib.nullcontext():
            acknowledged = headgate.cli(*command, status=None).returncode == 0
        if fault not in STEPS:
            assert acknowledged or fault, story
            wait_until(lambda: observe(headgate, link) == (whole if acknowledged else state), story)
        reboot(headgate)
        # A daemon that dies before its first write has, in effect, never got the command.
        is_a_mere_edit = kind == "trial" and fault in STEPS and record_of(headgate) == record
        filler.unlink(missing_ok=True)
        headgate.start()

        found = observe(headgate, link)
        allowed = [whole] if acknowledged else [whole, state]
        if is_a_mere_edit and not acknowledged:
            allowed.append(dataclasses.replace(whole, on_trial=False))
        assert found in allowed, story
        if kind == "trial" and found == whole:
            earlier = {"burst": state.burst, "denied": state.denied, "on_trial": False}
        state = found


def miss_the_deadline(headgate):
    """The host goes down during a commit-confirm, and stays down past its deadline."""
    headgate.cli("reload", "--revert-after", "1h")
    reboot(headgate)
    record = headgate.state_dir / "commit-confirm"
    digests = str(record.readlink()).split()[:2]
    record.unlink()
    record.symlink_to(" ".join([*digests, "1"]))


@pytest.mark.parametrize("source", ["file", "option"])
def test_other_interfaces_are_no_edit_of_an_unconfirmed_file(lab, headgate, link, feed, source):
    lab.link(link.client, link.edge, 1)
    names = ["e0", "e1"]
    headgate.interfaces = names if source == "option" else []
    headgate.start(rules(10, interfaces=names))
    headgate.write(rules(4, interfaces=names[::-1]))
    miss_the_deadline(headgate)
    headgate.interfaces = headgate.interfaces[:1]
    headgate.start()
    assert (burst(headgate), headgate.json("status")["reverted"]) == (10, True)


@pytest.mark.parametrize("edit, expected", [("", 10), ("# a comment\n", 10), ("history: off\n", 4)])
def test_a_start_after_the_deadline_reverts_unless_the_file_was_edited(headgate, feed, edit,
                                                                       expected):
    headgate.start(rules(10))
    headgate.write(rules(4))
    miss_the_deadline(headgate)
    headgate.write(headgate.rules_path.read_text() + edit)
    for _ in range(2):
        headgate.start()
        assert (burst(headgate), headgate.json("status")["reverted"]) == (expected, expected == 10)
        reboot(headgate)
