# SPDX-License-Identifier: MIT
"""`headgate check` and the command line: what a user sees after a mistake."""

import json
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness.capture import at_once
from harness.packets import SOURCE, udp
from harness.process import DEADLINE_S, HEADGATE, run, wait_until

RULE = "rules:\n  - name: web\n    rate: 10/s\n"


@pytest.fixture
def check(tmp_path):
    def check(text, *options, status=0):
        path = tmp_path / "rules.yaml"
        path.write_text(text)
        return run(HEADGATE, "check", "-c", path, *options, status=status)
    return check


def with_rate(rate):
    return RULE.replace("10/s", rate)


MISTAKES = {  # the file, the line, and what the message must hold
    "misspelt key": (RULE + "    brust: 5\n", 4, "brust", "burst"),
    "misspelt top key": (RULE + "alow: []\n", 4, "alow", "allow"),
    "repeated key": (RULE + "    rate: 5/s\n", 4, "rate"),
    "repeated name": (RULE + "  - name: web\n    rate: 5/s\n", 4, "web"),
    "reserved name": (RULE.replace("web", "malformed"), 2, "malformed"),
    "no rate": ("rules:\n  - name: web\n", 2, "rate"),
    "zero rate": (with_rate("0/s"), 3, "0/s"),
    "negative rate": (with_rate("-1/s"), 3, "-1/s"),
    "rate of 2^64": (with_rate(f"{2**64}/s"), 3, str(2**64)),
    "rate too high": (with_rate("101M/s"), 3, "101M/s", "100M/s"),
    "rate too low": (with_rate("0.5/day"), 3, "0.5/day", "1/day"),
    "no unit": (with_rate("100"), 3, "100", "/s"),
    "mbps": (with_rate("10mbps"), 3, "10mbps", "mbit", "MB"),
    "small b": (with_rate("10Mb/s"), 3, "10Mb/s", "mbit", "MB"),
    "burst of zero": (RULE + "    burst: 0\n", 4, "0"),
    "burst of 2^64": (RULE + f"    burst: {2**64}\n", 4, str(2**64)),
    "byte burst too small": (with_rate("1MB/s") + "    burst: 1KiB\n", 4, "1KiB", "64"),
    "burst that never refills": (with_rate("1/day") + "    burst: 1101\n", 4, "1101", "days"),
    "port": (RULE + "    match: {ports: [80, 65536]}\n", 4, "65536"),
    "prefix length": (RULE + "    per: {ipv4: 33}\n", 4, "33"),
    "address": (RULE + "allow:\n  - 192.0.2.1\n  - 192.0.2.256\n", 6, "192.0.2.256"),
    "IPv6 address that YAML misreads": (RULE + "allow:\n  - 2001:db8::\n", 5, "quote it"),
    "IPv6 address that YAML refuses": (RULE + "allow: [::1]\n", 4, "quote it"),
    "missing list": (RULE + "allow: {file: missing.txt}\n", 4, "missing.txt"),
    "tab": ("rules:\n\t- name: web\n", 2, "tab"),
    "65 rules": ("rules:\n" + "".join(f"  - {{name: r{n}, rate: 1/s}}\n" for n in range(65)),
                 None, "64"),
    "deep nesting": ("rules: " + "[" * 100_000, 1, "nest"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_its_line_value_and_remedy(check, tmp_path, name):
    text, line, *words = MISTAKES[name]
    result = check(text, status=1)
    place = re.match(rf"{tmp_path}/rules.yaml:(\d+): (.*)\n\Z", result.stderr)
    assert place and line in (None, int(place[1])), result.stderr
    assert all(word in place[2] for word in words), result.stderr
    assert result.stdout == ""


def test_a_mistake_in_a_list_names_the_lists_own_line(check, tmp_path):
    (tmp_path / "cdn.txt").write_text("# ours\n192.0.2.0/24\nexample.com\n")
    message = check(RULE + "allow: {file: cdn.txt}\n", status=1).stderr
    assert "cdn.txt:3:" in message and "example.com" in message


def test_a_file_without_end_is_refused_at_once():
    assert "/dev/zero" in run(HEADGATE, "check", "-c", "/dev/zero", status=1).stderr


def test_a_named_file_must_exist(tmp_path):
    assert "missing.yaml" in run(HEADGATE, "check", "-c", tmp_path / "missing.yaml",
                                 status=1).stderr


def test_files_as_people_save_them(replay, tmp_path):
    (tmp_path / "cdn.txt").write_bytes(
        b"\xef\xbb\xbf198.51.100.77/24 ; host bits\r\n\r\n# a range\r\n203.0.113.5-203.0.113.9\r\n"
        b"::FFFF:192.0.2.99")
    rules = ("\ufeffallow: {file: cdn.txt}\r\n\r\nrules:\r\n  - name: web\r\n"
             "    match: {proto: UDP}\r\n    rate: 2 / MIN\r\n    action: Drop\r\n")
    sources = ["198.51.100.1", "203.0.113.9", "192.0.2.99", "203.0.113.10"] + [SOURCE[4]] * 3
    assert replay.verdicts(rules, at_once(map(udp, sources))) == (
        ["pass allow"] * 3 + ["pass admitted"] * 3 + ["drop web"])


def test_base_dir_is_where_relative_paths_start(check, lab):
    folder = lab.folder("lists")
    (folder / "cdn.txt").write_text("192.0.2.0/24\n")
    check(RULE + "allow: {file: cdn.txt}\n", status=1)
    check(RULE + "allow: {file: cdn.txt}\n", "--base-dir", folder)


def test_it_needs_no_root_and_says_how_much_memory_the_file_needs(tmp_path):
    program = shutil.copy(HEADGATE, tmp_path)

    def mebibytes(sources):
        (tmp_path / "rules.yaml").write_text(RULE + f"sources: {sources}\n")
        text = run(program, "check", "-c", tmp_path / "rules.yaml", user="nobody").stdout
        return float(re.search(r"([\d.]+) ?MiB", text)[1])

    assert mebibytes(1_000_000) > 5 * mebibytes(100_000)


def test_json(check):
    assert isinstance(json.loads(check(RULE, "--json").stdout), dict)


@pytest.mark.parametrize("command", ["run", "check", "status", "stats", "replay", "detach"])
def test_every_command_has_help_and_refuses_what_it_does_not_know(command):
    assert command in run(HEADGATE, "--help").stdout
    assert command in run(HEADGATE, command, "--help").stdout
    result = run(HEADGATE, command, "--frobnicate", status=2)
    assert "--frobnicate" in result.stderr and result.stdout == ""


@pytest.mark.parametrize("words", [[], ["frobnicate"], ["replay"], ["check", "-c"],
                                   ["status", "extra"]])
def test_wrong_usage_exits_with_2(words):
    result = run(HEADGATE, *words, status=2)
    assert result.stderr and result.stdout == ""


def test_a_command_that_is_suspended_goes_on_waiting_for_the_daemon(lab, tmp_path):
    server = lab.enter_context(socket.socket(socket.AF_UNIX))
    server.settimeout(DEADLINE_S)
    server.bind(str(tmp_path / "headgate.sock"))
    server.listen()
    command = lab.start(HEADGATE, "confirm", "--run-dir", tmp_path)
    with server.accept()[0] as connection:
        connection.recv(4096)
        for state, number in (("S", signal.SIGSTOP), ("T", signal.SIGCONT)):
            wait_until(lambda: f") {state} " in Path(f"/proc/{command.pid}/stat").read_text())
            command.send_signal(number)
        connection.sendall(b'HTTP/1.0 200 OK\r\n\r\n{"changed": true}')
    assert command.wait() == 0, command.log


def test_a_burst_that_starves_tcp_gets_a_warning(headgate):
    for proto, rate, burst, warns in [
            ("tcp", "10mbit/s", "64KiB", True), (["tcp", "udp"], "1gbit/s", "1MB", True),
            ("tcp", "10mbit/s", "256KiB", False), ("udp", "10mbit/s", "64KiB", False),
            ("tcp", "10kB/s", "64KiB", False)]:
        headgate.write({"rules": [{"name": "bulk", "match": {"proto": proto}, "rate": rate,
                                   "burst": burst}]})
        said = headgate.cli("check", "-c", headgate.rules_path).stderr
        assert ("TCP sends in bursts" in said) == warns, (proto, rate, burst)
