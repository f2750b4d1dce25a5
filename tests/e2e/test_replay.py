# SPDX-License-Identifier: MIT
"""`headgate replay`: the captures that it reads, and what it says about those that it cannot."""

import json
import os
import pty
import select
import subprocess

import pytest

from harness import capture
from harness.capture import SECOND, at_once, evenly, pcap, pcapng
from harness.daemon import write_rules
from harness.packets import (DESTINATION, DOT1Q, HOP_BY_HOP, SOURCE, arp, quic, sized, tagged, tcp,
                             udp)
from harness.process import HEADGATE, run, wait_until

V4, V6 = SOURCE[4], SOURCE[6]

RULES = """
    rules:
      - {name: opens, match: {new: true}, rate: 1/s, burst: 2}
      - {name: bytes, match: {ports: 9}, rate: 1kB/s, burst: 90kB}
"""


def sample(*sources):
    """A trace whose verdicts depend on the headers, the whole lengths and the times."""
    trace, verdicts = [], []
    for start, source in enumerate(sources):
        steps = [(0, tcp(source), "pass admitted"), (0, quic(source), "pass admitted"),
                 (0.99, tcp(source), "drop opens"), (1.01, quic(source), "pass admitted"),
                 *[(2, sized(source, 9000), "pass admitted")] * 10,
                 (2, sized(source, 9000), "drop bytes"), (2, udp(source, 10), "pass unmatched")]
        trace += [(int((10 * start + time) * SECOND), frame) for time, frame, _ in steps]
        verdicts += [verdict for _, _, verdict in steps]
    return trace, verdicts


TRACE, VERDICTS = sample(V4, V6)


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("link_type", ["ETHERNET", "LINUX_SLL", "LINUX_SLL2", "RAW_IP"])
@pytest.mark.parametrize("snap_length", [262144, 96])
@pytest.mark.sampled(every=5)
def test_formats_link_types_and_snap_lengths(replay, write, link_type, snap_length):
    file = write(TRACE, getattr(capture, link_type), snap_length)
    assert replay.verdicts(RULES, file) == VERDICTS


@pytest.mark.parametrize("link_type, source", [(capture.RAW_IPV4, V4), (capture.RAW_IPV6, V6)])
def test_raw_ip_of_one_family(replay, link_type, source):
    trace, verdicts = sample(source)
    assert replay.verdicts(RULES, pcap(trace, link_type)) == verdicts


def test_big_endian_microseconds(replay):
    assert replay.verdicts(RULES, pcap(TRACE, byte_order=">", tick_ns=1000)) == VERDICTS


@pytest.mark.parametrize("link_type", [capture.LINUX_SLL, capture.LINUX_SLL2])
def test_a_cooked_capture_keeps_arp_and_vlan_tags(replay, link_type):
    trace = at_once([arp(), tagged(udp(V4), DOT1Q)])
    assert replay.verdicts(RULES, pcap(trace, link_type)) == ["pass not-ip", "pass admitted"]


def test_standard_input(tmp_path):
    result = run(HEADGATE, "replay", "-c", write_rules(tmp_path / "rules.yaml", RULES), "-",
                 "--json", input=pcapng(TRACE), text=False)
    assert json.loads(result.stdout)["refused"] == 4
    assert result.stderr == b""


def test_to_keeps_only_packets_sent_there_under_their_own_numbers(replay):
    trace = at_once([tcp(V4, to="203.0.113.1")] * 3 + [
        tagged(tcp(V4), DOT1Q), arp(), tcp(V6, to="2001:db8:2::1"),
        tcp(V6, extensions=[HOP_BY_HOP, DESTINATION])])
    options = ["--to", "198.18.0.0/24", "--to", "2001:db8:ffff::2"]
    assert replay.run(RULES, trace, "--verdicts", *options).stdout == (
        "4 pass admitted\n7 pass admitted\n")
    assert replay.counters(RULES, trace, *options)["packets"] == 2


def test_the_clock_never_runs_backwards(replay):
    times = [100, 50, 100.5, 0, 100.9, 101.1, 1]
    trace = [(int(time * SECOND), tcp(V4)) for time in times]
    assert [verdict.split()[0] for verdict in replay.verdicts(RULES, trace)] == [
        "pass", "pass", "drop", "drop", "drop", "pass", "drop"]


def test_a_capture_that_starts_in_1970(replay):
    trace = [(time_ns - capture.EPOCH_NS, frame) for time_ns, frame in TRACE]
    assert replay.verdicts(RULES, trace) == VERDICTS


def test_it_is_repeatable_even_when_the_table_overflows(replay):
    frames = [tcp(f"240.0.{number >> 8}.{number & 255}") for number in range(8000)]
    rules, file = f"{RULES}    sources: 1024\n", pcap(at_once(frames * 4))
    assert replay.verdicts(rules, file) == replay.verdicts(rules, file)


def test_an_empty_capture(replay):
    assert replay.counters(RULES, [])["packets"] == 0


def test_a_runt_frame_does_not_stop_it(replay):
    assert replay.verdicts(RULES, at_once([udp(V4)[:5], udp(V4)]))[1] == "pass admitted"


def test_the_summary_names_rules_and_counts(replay):
    words = replay.run(RULES, TRACE).stdout.split()
    assert {"opens", "bytes", str(len(TRACE))} <= {word.strip(",:") for word in words}


def test_another_link_type_is_named(replay):
    assert "802.11" in replay.run(RULES, pcap(TRACE, 105), status=1).stderr


@pytest.mark.parametrize("content", [b"", b"not a capture\n" * 10, pcap(TRACE)[:-10]],
                         ids=["empty", "text", "cut"])
def test_a_damaged_capture_is_an_error_that_names_it(replay, tmp_path, content):
    assert str(tmp_path / "capture") in replay.run(RULES, content, status=1).stderr


def test_it_leaves_a_running_daemon_alone(headgate, link, tmp_path):
    headgate.start(RULES)
    before = link.xdp(), sorted(headgate.pin_dir.rglob("*"))
    (tmp_path / "capture").write_bytes(pcap(TRACE))
    assert headgate.json("replay", "-c", headgate.rules_path, tmp_path / "capture")["refused"] == 4
    assert (link.xdp(), sorted(headgate.pin_dir.rglob("*"))) == before
    assert headgate.rule("opens")["admitted"] == 0


def test_a_long_run_shows_progress_on_a_terminal(lab):
    terminal, other_end = pty.openpty()
    lab.callback(os.close, terminal)
    lab.callback(os.close, other_end)
    file = pcap(evenly(udp(V4), 10000, per_second=1000))
    with subprocess.Popen([HEADGATE, "replay", "-"], stdin=subprocess.PIPE, stderr=other_end,
                          stdout=subprocess.DEVNULL) as process:
        process.stdin.write(file)

        def progress():
            process.stdin.write(file[24:])  # the packets again, without the file's header
            return select.select([terminal], [], [], 0.1)[0] and os.read(terminal, 1000)

        assert b"packets" in wait_until(progress, "progress")
    assert process.returncode == 0
