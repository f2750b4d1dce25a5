# SPDX-License-Identifier: MIT
"""An acknowledged change of bans or trust is in force, and any other is whole or absent."""

import contextlib
import random
import signal
import sqlite3

import pytest

from harness.bans import crash, lines, listed, passing, reboot
from harness.packets import udp
from harness.process import HEADGATE, run, wait_until

RULES = """rules: [{name: probe, match: {proto: udp, ports: 7}, rate: 1/day, ban: {after: 1},
                    spare: [trusted]}]"""
POOL = (lines("10.0.0.0", 1500) + lines("10.1.0.0", 300, 4, "/30")).split()


def begin(headgate, command, prefixes, *options):
    """Starts a change from standard input, and returns its Process."""
    feed = headgate.folder / "feed"
    feed.write_text(prefixes)
    return headgate.namespace.start("sh", "-c", 'exec "$@" < "$0"', feed, HEADGATE, command, "-",
                                    *options, env=headgate.env)


def inject(lab, headgate, call, fault):
    """Has strace tamper with a system call of the daemon's. Each thread counts from 1."""
    tracer = lab.start("strace", "-f", "-o", "/dev/null", "-e", f"trace={call}",
                       "-e", f"inject={call}:{fault}", "-p", headgate.daemon.pid)
    tracer.wait_for_log("attached")
    return tracer


def used(headgate, table):
    return headgate.metrics().sum("headgate_marks", table=table)


def state_of(headgate):
    """Each ban and trust, with its reason and its length in days."""
    return {(what, mark["prefix"], mark.get("owner")):
            (mark.get("reason"), round(mark["seconds_left"] / 86400))
            for what in ("bans", "trusted") for mark in headgate.json("list", what)[what]}


def random_change(rng, number, state):
    """Returns the command, its prefixes and options, and the state that it leads to."""
    command = rng.choice(["ban", "ban", "unban", "trust", "untrust"])
    prefixes = rng.sample(POOL, rng.choice([3, 200, 1500, 1500]))
    what = "bans" if command.endswith("ban") else "trusted"
    owner = rng.choice([None, "a", "b"]) if what == "bans" else None
    options = ["--owner", owner] if owner else []
    if command.startswith("un"):
        named = set(prefixes)
        return command, prefixes, options, {
            key: terms for key, terms in state.items()
            if not (key[0] == what and key[1] in named and owner in (None, key[2]))}
    days, reason = rng.randint(1, 99), f"change {number}" if what == "bans" else None
    options += ["--for", f"{days}d", *(["--reason", reason] if reason else [])]
    return command, prefixes, options, {
        **state, **{(what, prefix, owner): (reason, days) for prefix in prefixes}}


def random_fault(rng, command, count):
    """A kill or a failure at one step: in the kernel's tables, the journal, the file or the end."""
    in_kernel = ("bpf", rng.randint(1, 2 * count + 4))
    on_disk = [("pwrite64", rng.randint(1, 24)), ("fdatasync", rng.randint(1, 4)), ("unlink", 1)]
    call, when = rng.choice([in_kernel, *(on_disk if command.endswith("ban") else [])])
    if call == "pwrite64" and rng.random() < 0.6:
        return call, f"error=ENOSPC:when={when}"
    return call, f"signal=KILL:when={when}"


@pytest.mark.unsanitized  # LeakSanitizer cannot work under ptrace
@pytest.mark.parametrize("seed, rounds", [
    (1, 12), *(pytest.param(seed, 40, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_a_fault_at_any_step_leaves_a_change_whole_or_absent(lab, headgate, link, seed, rounds):
    rng, state, interrupted = random.Random(seed), {}, 0
    headgate.start(RULES)
    for command, prefixes in ("ban", POOL[::2]), ("trust", POOL[::3]):
        headgate.cli(command, "-", "--for", "100d", input="\n".join(prefixes))
    state = state_of(headgate)
    for number in range(rounds):
        command, prefixes, options, whole = random_change(rng, number, state)
        call, fault = random_fault(rng, command, len(prefixes))
        loses_pins = rng.random() < 0.3
        print(number, command, len(prefixes), options, call, fault, loses_pins)
        tracer = inject(lab, headgate, call, fault)
        result = headgate.cli(command, "-", *options, input="\n".join(prefixes), status=None)
        tracer.stop(signal.SIGINT)
        interrupted += result.returncode != 0
        if result.returncode == 0:
            allowed = [whole]
        else:
            allowed = [state, whole] if "KILL" in fault else [state]
        if "KILL" not in fault:
            assert state_of(headgate) in allowed
        (reboot if loses_pins else crash)(headgate)
        headgate.start()
        if loses_pins:
            allowed = [{key: each[key] for key in each if key[0] == "bans"} for each in allowed]
        state = state_of(headgate)
        assert state in allowed
        sample = POOL[:1500:100]
        banned = {prefix for what, prefix, _ in state if what == "bans"}
        assert passing(link, *sample) == [source for source in sample if source not in banned]
    assert interrupted >= rounds / 3
    assert not list(headgate.pin_dir.glob("*/undo*"))


@pytest.mark.parametrize("count", [40_000, pytest.param(300_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("command, end", [
    ("ban", crash), ("ban", reboot), ("unban", crash), ("unban", reboot), ("trust", crash),
    ("untrust", crash)])
@pytest.mark.sampled(every=5)
def test_a_kill_in_the_middle_of_a_long_change(headgate, command, end, count):
    feed, lifts = lines("10.0.0.0", count), command.startswith("un")
    table = "bans" if command.endswith("ban") else "trusted"
    reason = ["--reason", "feed"] if table == "bans" else []
    headgate.start(RULES)
    if lifts:
        headgate.cli(command[2:], "-", *reason, input=feed)
    change = begin(headgate, command, feed, *([] if lifts else reason))
    wait_until(lambda: used(headgate, table) != count * lifts, "the change to begin")
    end(headgate)
    acknowledged = change.wait() == 0
    headgate.start()
    assert used(headgate, table) in ([count * (not lifts)] if acknowledged else [0, count])
    if table == "bans":
        assert {ban["reason"] for ban in listed(headgate, "bans").values()} <= {"feed"}


@pytest.mark.unsanitized
@pytest.mark.parametrize("call, when", [("fdatasync", 1), ("unlink", 1), ("bpf", 14)])
def test_an_interrupted_unban_treats_automatic_bans_alike(lab, headgate, link, call, when):
    sources = ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
    headgate.start(RULES)
    link.deliver([udp(source, 7) for source in sources[1:] for _ in range(3)])
    wait_until(lambda: used(headgate, "auto_bans") == 2)
    headgate.cli("ban", sources[0])
    inject(lab, headgate, call, f"signal=KILL:when={when}")
    headgate.cli("unban", *sources, status=1)
    crash(headgate)
    headgate.start()
    assert passing(link, *sources) in ([], sources)


@pytest.mark.unsanitized
@pytest.mark.parametrize("ending", ["finishes", "is killed", "is stopped"])
@pytest.mark.sampled(every=5)
def test_short_changes_overtake_a_long_one_and_stand(lab, headgate, link, ending):
    count, early, late = 20_000, ["10.0.0.0", "10.0.0.1"], ["10.0.78.0", "10.0.78.1"]
    headgate.start(RULES)
    tracer = inject(lab, headgate, "bpf", "delay_enter=1ms")  # the long one cannot end meanwhile
    change = begin(headgate, "ban", lines("10.0.0.0", count), "--for", "9d")
    wait_until(lambda: used(headgate, "bans") > 2)
    headgate.cli("unban", early[0], late[0])
    headgate.cli("ban", early[1], late[1], "--owner", "urgent", "--for", "2d")
    assert headgate.json("status")["daemon"] and change.running
    expected = {("bans", source, "urgent"): ("", 2) for source in (early[1], late[1])}
    if ending == "finishes":
        tracer.stop(signal.SIGINT)
        assert change.wait() == 0
        expected |= {("bans", source, None): ("", 9) for source in lines("10.0.0.0", count).split()
                     if source not in (early[0], late[0])}
    else:
        headgate.daemon.stop(signal.SIGKILL if ending == "is killed" else signal.SIGTERM)
        assert change.wait() == 1
        headgate.start()
    assert state_of(headgate) == expected
    reboot(headgate)
    headgate.start()
    assert state_of(headgate) == expected
    assert passing(link, *early, *late) == [early[0], late[0]]


def open_store(lab, headgate):
    return lab.enter_context(contextlib.closing(
        sqlite3.connect(headgate.state_dir / "state.db", isolation_level=None, timeout=60)))


def test_the_rows_that_a_long_change_replaced_are_purged(lab, headgate):
    headgate.start(RULES)
    for reason in "first", "second":
        headgate.cli("ban", "-", "--reason", reason, input=lines("10.0.0.0", 15_000))
    store = open_store(lab, headgate)
    wait_until(lambda: store.execute("SELECT reason, count(*) FROM bans GROUP BY 1").fetchall()
               == [("second", 15_000)], "the purge")


def test_a_ban_that_ended_leaves_no_row_for_a_clock_set_back_to_revive(lab, headgate):
    headgate.start(RULES)
    headgate.cli("ban", "192.0.2.1", "203.0.113.0/24", "--for", "200ms")
    store = open_store(lab, headgate)
    wait_until(lambda: not store.execute("SELECT * FROM bans").fetchall(), "the purge")


def test_a_ban_waits_for_a_backup_while_the_rest_goes_on(lab, headgate, link):
    headgate.start(RULES)
    backup = open_store(lab, headgate)
    backup.executescript("BEGIN; SELECT count(*) FROM bans")
    ban = headgate.background("ban", "192.0.2.1")
    wait_until(lambda: "locked" in str(headgate.json("status").get("problems")))
    headgate.cli("trust", "192.0.2.2", "192.0.2.3")
    assert ban.running
    backup.execute("COMMIT")
    assert (ban.wait(), passing(link, "192.0.2.1")) == (0, [])
    assert not headgate.json("status")["degraded"]


def test_a_store_that_is_locked_at_the_start_is_read_once_it_is_free(lab, headgate, link):
    headgate.start(RULES)
    headgate.cli("ban", "-", "--reason", "feed", input=lines("10.0.0.0", 5000))
    reboot(headgate)
    holder = open_store(lab, headgate)
    holder.execute("BEGIN EXCLUSIVE")
    headgate.start()
    assert headgate.json("status")["degraded"]
    unban = headgate.background("unban", "10.0.19.0")
    holder.execute("COMMIT")
    assert unban.wait() == 0
    wait_until(lambda: used(headgate, "bans") == 4999, "the stored bans")
    assert passing(link, "10.0.0.1", "10.0.19.0") == ["10.0.19.0"]
    assert not headgate.json("status")["degraded"]


def test_a_store_that_is_read_only_at_the_start_applies_and_recovers(lab, headgate, link):
    headgate.state_dir.mkdir()
    run("mount", "-t", "tmpfs", "store", headgate.state_dir)
    lab.callback(run, "umount", "--lazy", headgate.state_dir)
    headgate.start(RULES)
    headgate.cli("ban", "192.0.2.1")
    reboot(headgate)
    run("mount", "-o", "remount,ro", headgate.state_dir)
    headgate.start()
    assert passing(link, "192.0.2.1") == []
    assert "read-only" in str(headgate.json("status")["problems"])
    # The daemon has a mount namespace of its own.
    run("nsenter", "-m", "-t", headgate.daemon.pid, "mount", "-o", "remount,rw", headgate.state_dir)
    wait_until(lambda: not headgate.json("status")["degraded"], "the store to recover")
    headgate.cli("ban", "192.0.2.2")
