# SPDX-License-Identifier: MIT
"""How a frame is spread over buffers changes neither its verdict nor its reply.

Kernels before 6.18 cannot choose the first buffer's length. The parser's host build, which
test_fuzz.py runs on the same frames at every length, stands in there.
"""

import collections
import errno
import fcntl
import itertools
import random
import socket
import struct

import pytest

from harness import packets as p
from harness.program import Program
from harness.tap import accept_xdp_frames, describe_sender
from test_monitor import packets_of, watch
from test_packets import PROBES, TABLES, rows
from test_reject import exchanges, results

LONGEST_HEADERS = 200
ESSENTIAL_PER_S = 1000
TUNSETIFF, IFF_TAP = 0x400454ca, 2


def start(lab, headgate, link, rules):
    link.client.sysctl("ipv6/conf/all/disable_ipv6", 1)  # its MLD reports would be counted
    headgate.start(rules)
    program = Program(lab, link)
    try:
        program.run(p.arp(), 14)
    except OSError as error:
        assert error.errno == errno.EINVAL
        pytest.skip("this kernel cannot choose the first buffer's length")
    return program


def lengths(frame):
    """Each that ends in or just after the headers, and seeded ones in the payload."""
    later = range(LONGEST_HEADERS, len(frame))
    return [*range(min(len(frame), LONGEST_HEADERS)),
            *random.Random(len(frame)).sample(later, min(len(later), 8)), len(frame)]


def counted(headgate):
    return collections.Counter({(f"{labels['verdict']} {labels['reason']}", name): value
                                for name, labels, value in headgate.metrics().samples
                                if name in ("headgate_packets_total", "headgate_bytes_total")})


def test_verdicts_and_reasons(lab, headgate, link):
    program = start(lab, headgate, link, PROBES)
    cases = [row for table in TABLES.values() for row in rows(table)]
    before = counted(headgate)
    for verdict, name, frame in cases:
        if verdict == "pass essential":
            continue
        assert program.run(frame, len(frame)).action == verdict.split()[0], name
        whole = counted(headgate) - before
        assert {reason for reason, _ in whole} == {verdict}, name
        for length in lengths(frame):
            assert program.run(frame, length)[:2] == (verdict.split()[0], frame), (name, length)
        after = counted(headgate)
        assert after - before == {key: value * (1 + len(lengths(frame)))
                                  for key, value in whole.items()}, name
        before = after


def test_essential_frames(lab, headgate, link):
    """The budget of each kind is in real time, so a frame that finds it spent is tried again."""
    program = start(lab, headgate, link, PROBES)
    runs = 0
    for table in TABLES.values():
        for name, frame in table["pass essential"].items():
            for length in range(min(len(frame), 80)):
                runs += 1
                assert any(program.run(frame, length).action == "pass"
                           for _ in range(10 * ESSENTIAL_PER_S)), (name, length)
    assert headgate.metrics().sum("headgate_packets_total", reason="essential") == runs
    assert headgate.metrics().sum("headgate_packets_total", reason="malformed") == 0


def spent_rule(action, **more):
    return {"rules": [{"name": "out", "per": "all", "rate": "1/day", "action": action, **more}]}


def test_a_refusal_is_the_same_and_lies_in_one_buffer(lab, headgate, link):
    """mlx5 cannot send a frame whose headers are not in the first buffer."""
    program = start(lab, headgate, link, spent_rule("reject"))
    link.deliver([p.udp(p.SOURCE[4])])
    sources = (pair for n in itertools.count() for pair in (
        f"10.{n // 250}.{n % 250}.1", f"2001:db8:1:{n:x}::1"))  # each has a budget of its own
    for index in range(len(exchanges(p.SOURCE[4]))):
        for length in (0, 1, 13, 14, 17, 33, 42, 54, 61, 62, 74, 130, 205, 206, 1000):
            for source in itertools.islice(sources, 2):
                frame, answer = exchanges(source)[index]
                assert program.run(frame, min(length, len(frame)))[:3] == (
                    "tx", answer, len(answer)), (source, index, length)


def test_no_buffer_is_trimmed_off_where_the_driver_would_free_it_twice(lab, headgate, link):
    target = lab.link(lab.namespace("scrubber"), link.edge, 1)
    accept_xdp_frames(target)
    program = start(lab, headgate, link, {"rules": [
        {"name": name, "match": match, "per": "all", "rate": "1/day", "action": name,
         "redirect_to": target.name}
        for name, match in (("reject", {"proto": "tcp", "new": True}),
                            ("redirect", {"proto": "udp"}))]})
    frames = [p.tcp(p.SOURCE[4]), p.udp(p.SOURCE[4])]
    program.interface_index = link.edge.call(socket.if_nametoindex, link.name)
    link.deliver(frames)
    headgate.daemon.kill()
    assert [program.run(frame, 14).action for frame in frames] == ["tx", "redirect"]
    describe_sender(headgate, keeps_buffers=True)
    assert [program.run(frame, 14).action for frame in frames] == ["drop", "drop"]
    assert [program.run(frame, len(frame)).action for frame in frames] == ["tx", "redirect"]


def test_a_redirected_frame_is_the_same_and_starts_in_its_first_buffer(lab, headgate, link):
    target = lab.link(lab.namespace("scrubber"), link.edge, 1, mtu=9000)
    accept_xdp_frames(target)
    program = start(lab, headgate, link, spent_rule("redirect", redirect_to=target.name))
    link.deliver([p.udp(p.SOURCE[4])])
    for size in (0, 1, 86, 149, 150, 151, 214, 1200, 8000):
        frame = p.udp(p.SOURCE[4], payload=random.Random(size).randbytes(size))
        for length in lengths(frame):
            outcome = program.run(frame, length)
            assert outcome[:2] == ("redirect", frame), (size, length)
            assert outcome.first_bytes >= (len(frame) if len(frame) <= 192 else 32)


def test_a_target_that_sends_one_buffer_gets_what_can_be_gathered(lab, headgate, link):
    tap = lab.enter_context(link.edge.call(open, "/dev/net/tun", "rb", buffering=0))
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"tap0", IFF_TAP))
    link.edge.ip("link set tap0 mtu 9000 up")
    program = start(lab, headgate, link, spent_rule("redirect", redirect_to="tap0"))
    link.deliver([p.udp(p.SOURCE[4])])
    assert [program.run(p.sized(p.SOURCE[4], size - 14), 0).action
            for size in (192, 193, 8000)] == ["redirect", "drop", "drop"]
    assert results(headgate) == {"done": 1, "no-target": 1, "too-long": 1}


def test_a_connection_is_found_and_a_refusal_is_sampled(lab, headgate, link):
    server, client = link.edge.socket(), link.client.socket()
    server.bind(("", 443))
    server.listen()
    client.connect((link.edge_address[4], 443))
    address, port = client.getsockname()
    program = start(lab, headgate, link, {"rules": [
        {"name": "out", "match": {"proto": "tcp"}, "always": "drop", "spare": ["established"]}]})
    splits = (54, 0, 13, 33, 35, 53)
    monitor = watch(headgate, "--json", "--count", len(splits))
    for length in splits:
        assert [program.run(p.tcp(address, flags=p.ACK, source_port=source_port), length).action
                for source_port in (port, 1)] == ["pass", "drop"]
    assert monitor.wait() == 0
    whole, *split = ({**packet, "time_us": 0} for packet in packets_of(monitor))
    assert (whole["source_port"], split) == (1, [whole] * len(splits[1:]))


def test_a_diverted_syn_is_the_same(lab, headgate, link):
    program = start(lab, headgate, link,
                    spent_rule("respond", match={"proto": "tcp", "new": True}))
    link.deliver([p.tcp(p.SOURCE[4])])
    for length in range(55):
        for source in (f"10.0.{length}.1", f"2001:db8:1:{length:x}::1"):
            assert program.run(p.tcp(source), length)[:2] == ("pass", p.tcp(source, ttl=1))


def test_a_bare_udp_header_counts_as_new(replay):
    frames = [(0, p.quic(source, port, cut=8)) for source in p.SOURCE.values()
              for port in (443, 53)]

    def verdicts(match):
        return replay.verdicts({"rules": [{"name": "r", "match": match, "rate": "9/s"}]}, frames)

    assert verdicts({"ports": 443}) == ["pass admitted", "pass unmatched"] * 2
    assert verdicts({"proto": "tcp", "new": True}) == ["pass unmatched"] * 4
    assert verdicts({"ports": 443, "new": True}) == ["pass admitted", "pass unmatched"] * 2
