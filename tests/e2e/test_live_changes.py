# SPDX-License-Identifier: MIT
"""set, unset, reload, confirm, config, pause and resume."""

import os
import shutil
import signal
import socket
import time

import pytest

from harness.network import count_datagrams
from harness.packets import udp
from harness.process import wait_until

A, B = "192.0.2.1", "192.0.2.2"


def rules(rate="1/day", burst=10, **keys):
    rule = {"name": "web", "match": {"ports": 9}, "rate": rate, "burst": burst, **keys}
    return {"sources": 1024, "rules": [rule]}


def passing(link, source, count):
    return len(link.deliver([udp(source)] * count))


def summary(headgate):
    return headgate.json("status")["rules"][0]["summary"]


def reboot(headgate):
    headgate.daemon.kill()
    shutil.rmtree(headgate.pin_dir)
    shutil.rmtree(headgate.run_dir)
    wait_until(lambda: "prog/xdp" not in headgate.namespace.run("ip", "link").stdout)


@pytest.mark.parametrize("spent", [3, 10], ids=["light", "exact"])
def test_what_was_spent_stays_spent(headgate, link, spent):
    headgate.start(rules())
    assert passing(link, A, spent) == spent
    headgate.cli("set", "web", "burst=25")
    assert passing(link, A, 40) == 25 - spent
    headgate.cli("unset", "web")
    assert passing(link, A, 40) == 0
    assert passing(link, B, 40) == 10
    assert headgate.rule("web")["admitted"] == 35


@pytest.mark.parametrize("spent", [4000, 10000], ids=["light", "exact"])
def test_a_smaller_burst_caps_the_debt_at_the_change(headgate, link, spent):
    headgate.start(rules("1/h", 10000))
    passing(link, A, spent)
    headgate.cli("set", "web", "rate=20/s", "burst=5")
    time.sleep(0.3)
    assert passing(link, A, 5) == 5


@pytest.mark.timed
def test_a_change_of_rate_holds_at_once_in_mid_flood(headgate, link):
    headgate.start(rules("10000/s", 10000))
    flood = link.flood(udp(A), rate=40000)
    wait_until(lambda: headgate.rule("web")["limited"])

    def admitted_over(seconds):
        start_s, before = time.monotonic(), headgate.rule("web")["admitted"]
        time.sleep(seconds)
        return headgate.rule("web")["admitted"] - before, time.monotonic() - start_s

    headgate.cli("set", "web", "rate=10/s", "burst=10")
    admitted, elapsed_s = admitted_over(1)
    assert 5 <= admitted <= 10 + 10 * elapsed_s
    headgate.cli("unset", "web")
    assert admitted_over(1)[0] > 3000
    flood.stop()


def test_set_from_moves_sources_to_a_tier_with_their_debt(headgate, link):
    headgate.start(rules())
    assert passing(link, A, 20) == 10
    headgate.cli("set", "web", "burst=14", "--from", f"{A}/32")
    assert (passing(link, A, 20), passing(link, B, 20)) == (4, 10)
    headgate.cli("set", "web", "rate=1000/s", "--from", A)
    time.sleep(0.1)
    assert passing(link, A, 14) == 14
    assert passing(link, B, 20) == 0
    assert headgate.json("unset", "web") == {"changed": False}
    assert headgate.json("unset", "web", "--from", A) == {"changed": True}
    assert headgate.json("status")["changes"] == []


def test_a_change_says_whether_it_changed_what_is_in_force_or_when_that_ends(headgate):
    headgate.start(rules())
    add = ["rule", "add", "{name: a, match: {ports: 7}, always: drop}"]
    for command in (["set", "web", "Rate=5 / S"], ["unset", "web", "rate"], add,
                    ["rule", "remove", "a"], ["pause"], ["resume"]):
        assert headgate.json(*command)["changed"]
        assert not headgate.json(*command)["changed"]
        headgate.daemon.kill()
        headgate.start()
        assert not headgate.json(*command)["changed"]
    for command in (["set", "web", "rate=5/s"], add, ["pause"]):
        for _ in range(2):
            assert headgate.json(*command, "--for", "1h")["changed"]
    assert not headgate.json("reload")["changed"] and not headgate.json("confirm")["changed"]
    assert headgate.daemon.log.count("(by uid 0, pid ") >= 6


@pytest.mark.parametrize("arguments, status, words", [
    (["wbe", "rate=1/s"], 1, '"web"'),
    (["web", "rat=1/s"], 1, '"rate"'),
    (["web", "burst=5", "rate=100"], 1, '"100"'),
    (["web", "rate=1/s", "--for", "soon"], 1, '"soon"'),
    (["web", "rate=1/s", "--from", "192.0.2"], 1, "192.0.2"),
    (["web", "action=observe", "--from", A], 1, "--from"),
    (["web", "burst=5000"], 1, "1100 days"),
    (["web", "rate"], 2, "KEY=VALUE"),
])
@pytest.mark.sampled(every=5)
def test_a_bad_set_changes_nothing(headgate, arguments, status, words):
    headgate.start(rules())
    before = summary(headgate)
    assert words in headgate.cli("set", *arguments, status=status).stderr
    assert (summary(headgate), headgate.json("status")["changes"]) == (before, [])


def test_a_setting_lasts_until_the_file_changes_that_value(headgate, link):
    headgate.start(rules())
    headgate.cli("set", "web", "burst=3", "rate=2/day")
    reboot(headgate)
    headgate.start()
    assert passing(link, A, 20) == 3
    assert headgate.metrics().sum("headgate_settings") == 2
    headgate.write(rules(rate="5/day"))
    assert "web burst=3 (the file has 10)" in headgate.cli("reload").stdout
    assert summary(headgate).startswith("5/day, burst 3")
    headgate.write(rules())
    headgate.daemon.stop()
    headgate.start()
    assert summary(headgate).startswith("1/day, burst 3")


def test_a_repeat_starts_the_time_afresh(headgate):
    def ends():
        status = headgate.json("status", status=3)
        return status["changes"][0]["seconds_left"], status["resume_in_seconds"]

    def repeat():
        headgate.cli("set", "web", "burst=3", "--for", "1h")
        headgate.cli("pause", "--for", "1h")

    headgate.start(rules())
    repeat()
    wait_until(lambda: max(ends()) < 3599)
    began = time.monotonic()
    repeat()
    assert min(ends()) >= 3600 - (time.monotonic() - began)


def test_a_setting_ends_on_time(headgate, link):
    headgate.start(rules())
    headgate.cli("set", "web", "action=observe", "--for", "1h")
    assert passing(link, A, 20) == 20
    assert 3500 < headgate.json("status")["changes"][0]["seconds_left"] <= 3600
    headgate.cli("set", "web", "action=observe", "--for", "300ms")
    wait_until(lambda: not headgate.json("status")["changes"])
    assert passing(link, A, 20) == 0


def test_reload_keeps_buckets_and_counters_by_name(headgate, link):
    headgate.start(rules())
    assert passing(link, A, 12) == 10
    file = rules()
    file["rules"].insert(0, {"name": "first", "match": {"ports": 7}, "always": "drop"})
    headgate.write(file)
    headgate.daemon.send_signal(signal.SIGHUP)
    headgate.daemon.wait_for_log("reload on SIGHUP")
    assert passing(link, A, 3) == 0
    assert (headgate.rule("web")["limited"], headgate.rule("first")["limited"]) == (5, 0)

    headgate.write(rules(per={"ipv4": 24}))
    assert "emptied" in headgate.cli("reload").stderr
    assert passing(link, A, 12) == 10

    headgate.write(rules(name="other"))
    headgate.cli("reload")
    assert (headgate.stats()["refused"], headgate.rule("other")["limited"]) == (7, 0)


@pytest.mark.parametrize("change, words", [
    ({"rules": [{"name": "web", "rate": "fast"}]}, "headgate.yaml:"),
    ({"sources": 2048}, "`sources`"),
    ({"metrics": "off"}, "`metrics`"),
    ({"deny": ["198.18.0.0/15"]}, 'allow: ["198.18.0.0/24"]'),
])
def test_a_bad_reload_changes_nothing(headgate, link, change, words):
    headgate.start(rules())
    headgate.write({**rules(burst=20), **change})
    assert words in headgate.cli("reload", status=1).stderr
    assert passing(link, A, 30) == 10
    assert headgate.metrics().sum("headgate_file_in_force") == 0
    assert words in headgate.json("status")["reload_failure"]


def test_a_long_list_with_one_bad_line(headgate, link):
    path = headgate.folder / "list.txt"
    path.write_text(A)
    headgate.start({**rules(), "deny": [{"file": "list.txt"}]})
    lines = [f"{11 + n % 100}.{n >> 8 & 255}.{n & 255}.0/{20 + n % 9}" for n in range(500_000)]
    path.write_text("\n".join([*lines, "11.0.0.300", B]))
    assert "list.txt:500001:" in headgate.cli("reload", status=1).stderr
    assert (passing(link, A, 1), passing(link, B, 1)) == (0, 1)
    path.write_text("\n".join([*lines, B]))
    headgate.cli("reload")
    headgate.cli("set", "web", "burst=20")
    assert [passing(link, source, 1) for source in (A, B, "11.0.0.1")] == [1, 0, 0]


def test_a_rule_that_cuts_off_ssh_is_reverted(headgate, link):
    headgate.start(rules())
    headgate.cli("set", "web", "burst=7")
    server = link.edge.socket()
    server.bind(("", 22))
    server.listen()
    headgate.write({**rules(), "rules": [{"name": "oops", "always": "drop"}]})
    headgate.cli("reload", "--revert-after", "1s")
    link.client.socket().connect((link.edge_address[4], 22))
    headgate.daemon.wait_for_log("reverted")
    assert "too late" in headgate.cli("confirm", status=1).stderr
    assert summary(headgate).startswith("1/day, burst 7")

    reboot(headgate)
    headgate.start()
    assert headgate.json("status")["reverted"]
    assert summary(headgate).startswith("1/day, burst 7")
    headgate.cli("reload", "--force")
    assert summary(headgate) == "always drop"


def test_the_earlier_rules_return_with_their_lists_across_a_restart(headgate, link):
    path = headgate.folder / "list.txt"
    path.write_text(A)
    headgate.start({**rules(), "deny": [{"file": "list.txt"}]})
    path.write_text(B)
    headgate.cli("reload", "--revert-after", "1h")
    assert (passing(link, A, 1), passing(link, B, 1)) == (1, 0)
    headgate.daemon.kill()
    headgate.start()
    assert headgate.json("status")["revert_in_seconds"] > 3000
    headgate.cli("reload", "--revert-after", "300ms")
    headgate.daemon.kill()
    headgate.start()
    wait_until(lambda: headgate.json("status")["reverted"])
    assert (passing(link, A, 1), passing(link, B, 1)) == (0, 1)

    headgate.daemon.kill()
    headgate.start(rules(burst=4))
    assert summary(headgate).startswith("1/day, burst 4")


@pytest.mark.parametrize("before, after", [
    ({}, {"sources": 2048, "metrics": "127.0.0.1:9478", "api": {"group": "root"}}),
    ({}, {"fleet": {"redis": "redis://127.0.0.1:1"}}),
    ({"fleet": {"redis": "redis://127.0.0.1:1"}}, {})], ids=["host", "join", "leave"])
@pytest.mark.sampled(every=3)
def test_a_revert_keeps_the_keys_that_a_restart_changed(headgate, link, before, after):
    headgate.start({**rules(scope="fleet" if before else "host"), **before})
    headgate.write({**rules(burst=4), **before})
    headgate.cli("reload", "--revert-after", "1h")
    headgate.daemon.kill()
    headgate.start({**rules(burst=4), **after})
    headgate.cli("reload", "--revert-after", "1ms")
    headgate.daemon.wait_for_log("reverted")
    headgate.daemon.kill()
    headgate.start()
    assert passing(link, A, 20) == 10
    headgate.cli("check", "-c", "/dev/stdin", input=headgate.cli("config").stdout)
    headgate.cli("reload")
    assert summary(headgate).startswith("1/day, burst 4")


@pytest.mark.unsanitized
def test_a_revert_holds_when_the_next_boot_has_a_slow_clock(headgate, link):
    headgate.start(rules())
    headgate.write(rules(burst=4))
    headgate.cli("reload", "--revert-after", "1ms")
    headgate.daemon.wait_for_log("reverted")
    reboot(headgate)
    headgate.start(wrapper=["env", "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "-f", "-1d"])
    assert passing(link, A, 20) == 10


@pytest.mark.unsanitized
def test_a_step_of_the_wall_clock_does_not_move_a_revert(headgate):
    offset, staged = headgate.folder / "offset", headgate.folder / "staged"
    offset.write_text("+0")
    headgate.start(rules(), wrapper=["faketime", "-f", "+0", "env", "-u", "FAKETIME",
                                     "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_NO_CACHE=1",
                                     f"FAKETIME_TIMESTAMP_FILE={offset}"])
    headgate.cli("reload", "--revert-after", "1h")
    for step in ("-1d", "+1d"):
        staged.write_text(step)
        staged.replace(offset)  # the daemon may be reading it
        assert 3000 < headgate.json("status")["revert_in_seconds"] <= 3600


def test_confirm_keeps_the_new_rules(headgate):
    headgate.start(rules())
    headgate.write(rules(burst=4))
    assert "never" in headgate.cli("reload", "--revert-after", "forever", status=1).stderr
    assert summary(headgate).startswith("1/day, burst 10")
    headgate.cli("reload", "--revert-after", "1h")
    assert headgate.json("confirm") == {"changed": True}
    headgate.daemon.kill()
    headgate.start()
    assert "revert_in_seconds" not in headgate.json("status")
    assert summary(headgate).startswith("1/day, burst 4")


def test_config_prints_a_file_that_runs(headgate, link):
    headgate.start(rules())
    headgate.cli("set", "web", "burst=2", "--from", A)
    printed, builtin = headgate.cli("config").stdout, headgate.cli("config", "--default").stdout
    headgate.daemon.stop()
    shutil.rmtree(headgate.state_dir)
    headgate.start(printed)
    assert (passing(link, A, 20), passing(link, B, 20)) == (2, 10)
    assert headgate.json("check", "-c", headgate.write(builtin))["rules"] == 3


@pytest.mark.parametrize("fate", [None, signal.SIGKILL, signal.SIGSTOP])
def test_pause_works_whatever_became_of_the_daemon(headgate, link, fate):
    headgate.start(rules())
    if fate:
        headgate.daemon.send_signal(fate)
    headgate.cli("pause")
    assert passing(link, A, 30) == 30
    status = headgate.json("status", status=3)
    assert (status["enforcing"], status["attached"], status["daemon"]) == (False, True, not fate)
    headgate.cli("resume")
    assert passing(link, A, 30) == 10
    if fate == signal.SIGSTOP:
        headgate.daemon.send_signal(signal.SIGCONT)
        headgate.daemon.wait_for_log("resume")
        assert "everything passes" not in headgate.daemon.log


def test_a_pause_outlasts_a_restart_but_not_a_reboot_or_its_time(headgate, link):
    headgate.start(rules())
    headgate.cli("pause")
    for number in (signal.SIGKILL, signal.SIGTERM):
        headgate.daemon.stop(number)
        assert "paused" in headgate.start().log
        assert passing(link, A, 30) == 30
    reboot(headgate)
    headgate.start()
    assert passing(link, A, 30) == 10
    headgate.cli("pause", "--for", "200ms")
    headgate.daemon.kill()
    wait_until(lambda: passing(link, A, 1) == 0)


@pytest.mark.unsanitized
@pytest.mark.timed
@pytest.mark.slow
def test_a_thousand_reloads_under_a_flood(headgate, link):
    def variant(n):
        file = rules(f"{1000 - n % 2}/s", 1000)
        file["rules"].insert(n % 2, {"name": f"r{n}", "match": {"ports": 7}, "rate": "1/s"})
        # Samples would grow the heap too, up to their bound.
        return {**file, "deny": [f"203.0.113.{n // 100}"], "sampling": "off"}

    def reload(n):
        headgate.write(variant(n))
        with socket.socket(socket.AF_UNIX) as api:
            api.connect(str(headgate.run_dir / "headgate.sock"))
            api.sendall(b"POST /v1/reload HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
            assert api.makefile("rb").read().endswith(b'{"changed": true}\n')

    def footprint():
        with open(f"/proc/{daemon.pid}/status") as status:
            heap_kib = next(int(line.split()[1]) for line in status if "RssAnon" in line)
        return heap_kib, len(os.listdir(f"/proc/{daemon.pid}/fd"))

    daemon = headgate.start(variant(0))
    server = link.edge.udp_server(9)
    polite = link.client.socket(kind=socket.SOCK_DGRAM)
    cpus = sorted(os.sched_getaffinity(0))
    floods = [link.flood(udp(A, to="198.18.0.99"), rate=5000, seconds=300, cpu=cpu)
              for cpu in (cpus[0], cpus[-1])]
    for n in range(1, 1001):
        reload(n)
        polite.sendto(b"x", (link.edge_address[4], 9))
        if n == 100:
            heap_kib, descriptors = footprint()
    sent = [flood.stop() for flood in floods]

    elapsed_s = max(one.end_s for one in sent) - min(one.start_s for one in sent)
    assert count_datagrams(server) == 1000
    assert 900 * elapsed_s < headgate.rule("web")["admitted"] - 1000 <= 1000 + 1000 * elapsed_s
    assert footprint()[1] <= descriptors + 1  # the last call may still be closing
    if "libasan" not in open(f"/proc/{daemon.pid}/maps").read():  # it holds freed memory back
        assert footprint()[0] <= heap_kib + 900  # 1 KiB a reload; a leaked config is far more


def test_an_interface_that_is_made_again_is_filtered_again(headgate, link):
    headgate.start(rules())
    assert passing(link, A, 6) == 6
    link.delete()
    assert headgate.json("status", status=3)["degraded"]
    link.create()
    wait_until(link.xdp)
    assert passing(link, A, 6) == 4
