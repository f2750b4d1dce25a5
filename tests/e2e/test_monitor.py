# SPDX-License-Identifier: MIT
"""monitor: lines, JSON and captures of refused packets."""

import json
import re
import signal
import time

import pytest
from harness.packets import ACK, DOT1Q, GRE, SYN, ether, icmp, ip, sized, tagged, tcp, udp
from harness.process import run, wait_until
from harness.terminal import Terminal

RULES = """
    deny: [198.51.100.0/24, "2001:db8:bad::/48"]
    rules:
      - {name: web, match: {proto: tcp}, rate: 1/day, burst: 1}
      - {name: dns, match: {ports: 53}, rate: 1/day, burst: 1, action: observe}
      - {name: ntp, match: {ports: 123}, always: pass}
"""


def watch(headgate, *options):
    monitor = headgate.background("monitor", *options)
    monitor.wait_for_log("watching")
    return monitor


def packets_of(monitor):
    return [json.loads(line) for line in monitor.log.splitlines() if line.startswith("{")]


def test_each_refusal_gets_a_line(headgate, link):
    headgate.start(RULES)
    monitor = watch(headgate)
    link.deliver([tcp("192.0.2.1"), tcp("192.0.2.1", 80, SYN | ACK), udp("192.0.2.1", 123),
                  udp("2001:db8:1::1", 53), udp("2001:db8:1::1", 53), icmp("198.51.100.1"),
                  ip("2001:db8:bad::1", GRE, bytes(4)), ether(0x0800, bytes(46))])
    assert monitor.stop(signal.SIGINT) == 0
    *lines, summary = monitor.log.splitlines()[1:]
    assert all(re.match(r"\d\d:\d\d:\d\d\.\d{3} ", line) for line in lines)
    assert [" ".join(line.split()[1:]) for line in lines] == [
        "e0 192.0.2.1:40000 > 198.18.0.2:80 tcp [SA] 40 drop web",
        "e0 [2001:db8:1::1]:40000 > [2001:db8:ffff::2]:53 udp 48 pass dns (observed)",
        "e0 198.51.100.1 > 198.18.0.2 icmp 28 drop deny",
        "e0 2001:db8:bad::1 > 2001:db8:ffff::2 gre 44 drop deny",
        "e0 - > - - 60 drop malformed"]
    assert summary == "sampled 5 of 5 packets"


def test_observe_shows_what_would_be_refused(headgate, link):
    headgate.start(RULES, "--observe")
    monitor = watch(headgate, "--json", "--count", 2)
    before_us = time.time() * 1e6
    link.deliver([udp("192.0.2.1"), udp("198.51.100.1"), *[tcp("192.0.2.1")] * 4])
    assert monitor.wait() == 0
    first, second = packets_of(monitor)
    assert before_us - 1000 < first.pop("time_us") < time.time() * 1e6
    assert first == {"interface": "e0", "source": "198.51.100.1", "source_port": 40000,
                     "destination": "198.18.0.2", "port": 9, "protocol": "udp", "length": 28,
                     "frame_length": 42, "ttl": 64, "exceeded": True,
                     "verdict": "pass", "reason": "deny", "one_in": 1}
    assert second["reason"] == "web"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_capture_opens_in_wireshark(lab, tmp_path, ending):
    link = lab.link(lab.namespace("client"), lab.namespace("edge"), mtu=9000)
    headgate = lab.headgate(link)
    headgate.start(RULES)
    capture = tmp_path / "refused.pcap"
    monitor = watch(headgate, "--write", capture)
    frames = [tagged(udp("198.51.100.1"), DOT1Q), sized("198.51.100.2", 9000, 7)]
    link.deliver(frames)
    assert monitor.stop(ending) == 0
    fields = [word for name in ("frame.len", "frame.cap_len", "ip.src", "udp.dstport")
              for word in ("-e", name)]
    assert run("tshark", "-nr", capture, "-T", "fields", *fields).stdout.splitlines() == [
        "46\t46\t198.51.100.1\t9", "9014\t256\t198.51.100.2\t7"]
    assert all(frame[:256] in capture.read_bytes() for frame in frames)


def test_the_capture_can_go_down_a_pipe(headgate, link):
    headgate.start(RULES)
    link.flood(udp("198.51.100.1"), rate=100)
    capture = headgate.cli("monitor", "--write", "-", "--count", 3, text=False).stdout
    lines = run("tcpdump", "-nr", "-", input=capture, text=False).stdout.splitlines()
    assert len(lines) == 3 and all(b"198.51.100.1.40000" in line for line in lines)


@pytest.mark.timed
def test_two_monitors_and_a_top_share_a_flood(headgate, link):
    headgate.start(RULES)
    monitors = [watch(headgate, "--json") for _ in range(2)]
    flood = link.flood(udp("198.51.100.1"), cpu=0)
    assert headgate.json("top")["sources"][0]["source"] == "198.51.100.1"
    wait_until(lambda: monitors[0].log.count("\n") > 2000, "enough samples")
    sent = flood.stop()
    assert [monitor.stop() for monitor in monitors] == [0, 0]
    first, second = ([packet["one_in"] for packet in packets_of(monitor)] for monitor in monitors)
    assert first == second
    assert len(first) < 4 * 256 * ((sent.end_s - sent.start_s) / 0.1 + 2)
    assert sum(first) == pytest.approx(sent.packets, rel=0.25)


@pytest.mark.timed
def test_a_terminal_is_not_flooded(headgate, link):
    headgate.start(RULES)
    terminal = Terminal(headgate, "monitor", width=120, height=1000)
    terminal.wait_for("watching")
    flood = link.flood(udp("198.51.100.1"), rate=20_000, seconds=0.5).wait()
    terminal.press("C-c")
    lines = terminal.wait_for("exit 0").count("drop deny")
    assert 100 <= lines < 100 + 10 * (time.monotonic() - flood.start_s) + 2


def test_all_and_match_choose_the_packets(headgate, link):
    headgate.start(RULES)
    monitors = [watch(headgate, "--json", *options) for options in (
        ["--all", "--match", "{proto: udp}"], ["--match", "{ttl: 9}"])]
    link.deliver([udp("192.0.2.1", ttl=9), udp("198.51.100.1"), icmp("198.51.100.2", ttl=9)])
    assert [monitor.stop() for monitor in monitors] == [0, 0]
    assert [[(packet["source"], packet["exceeded"]) for packet in packets_of(monitor)]
            for monitor in monitors] == [[("192.0.2.1", False), ("198.51.100.1", True)],
                                         [("198.51.100.2", True)]]
    assert "--match:1: unknown key" in headgate.cli("monitor", "-m", "{prot: 6}", status=1).stderr


def test_a_length_from_a_line_works_in_a_rule(headgate, link):
    headgate.start(RULES)
    monitor = watch(headgate, "--all", "--count", 1, "--match", "{ports: 7}")
    frames = [tagged(udp("192.0.2.1", 7, payload=bytes(99)), DOT1Q)]
    link.deliver(frames)
    assert monitor.wait() == 0
    length = re.search(r"udp +(\d+) pass unmatched$", monitor.log, re.MULTILINE)[1]
    headgate.cli("rule", "add", f"{{name: seen, match: {{length: {length}}}, always: drop}}")
    assert link.deliver(frames) == []


def test_a_line_fits_80_columns(headgate, link):
    headgate.start(RULES)
    terminal = Terminal(headgate, "monitor")
    terminal.wait_for("watching")
    link.deliver([tcp("198.51.100.222", 8443), tcp("2001:db8:bad:1:2:3:4:5")])
    assert re.search(r"^\S+ drop deny 198.51.100.222:40000 > 198.18.0.2:8443 tcp \[S\] 40\n"
                     r"\S+ drop deny \[2001:db8:bad:1:2:3:4:5\]:40000 > \[2001:db8:ffff::2\]:443\s+"
                     r"tcp\s+\[S\] 60$", terminal.wait_for("] 60"), re.MULTILINE)


def test_failures_are_named_and_lose_nothing(headgate, tmp_path):
    earlier = tmp_path / "earlier.pcap"
    earlier.write_text("kept")
    assert "not running" in headgate.cli("monitor", "--write", earlier, status=1).stderr
    assert earlier.read_text() == "kept"
    assert "--count" in headgate.cli("monitor", "--count", 0, status=2).stderr
    assert "pipe" in headgate.cli("monitor", "--write", "-", "--json", status=2).stderr

    daemon = headgate.start(RULES)
    assert "No such file" in headgate.cli("monitor", "-w", tmp_path / "no/x", status=1).stderr
    assert "No space" in headgate.cli("monitor", "-w", "/dev/full", status=1).stderr
    monitor = watch(headgate)
    assert daemon.stop() == 0
    assert monitor.wait() == 1 and "daemon" in monitor.log
