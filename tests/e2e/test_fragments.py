# SPDX-License-Identifier: MIT
"""Later fragments share their first one's verdict, and are charged as they arrive."""

import socket

import pytest

from harness.capture import SECOND, at_once
from harness.packets import DESTINATION, HOP_BY_HOP, SOURCE, fragments, sized, udp

both_versions = pytest.mark.parametrize("version", [4, 6])


def one_rule(**keys):
    return {"rules": [{"name": "limit", **keys}]}


@both_versions
def test_the_hosts_own_large_answers_pass_a_full_cap(headgate, link, version):
    headgate.start(one_rule(match={"proto": "udp"}, per="all", rate="1/day", spare="established"))
    assert len(link.deliver([udp(SOURCE[4])] * 3)) == 1
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    server, asker = (side.socket(family, socket.SOCK_DGRAM) for side in (link.client, link.edge))
    server.bind(("", 53))
    for _ in range(40):
        asker.sendto(b"query", (link.client_address[version], 53))
        server.sendto(bytes(4000), server.recvfrom(99)[1])
        assert len(asker.recv(5000)) == 4000


@pytest.mark.parametrize("source, options", [
    (SOURCE[4], {}), (SOURCE[6], {}), (SOURCE[6], {"extensions": [HOP_BY_HOP, DESTINATION]})])
def test_a_reflected_datagram_is_dropped_whole(replay, source, options):
    reflected = fragments(source, source_port=53, size=3000, identity=7, **options)
    other = fragments(source, source_port=54, size=3000, identity=8, **options)
    interleaved = [frame for pair in zip(reflected, other) for frame in pair]
    assert replay.verdicts(one_rule(match={"source_ports": 53}, always="drop"),
                           at_once(interleaved)) == ["drop limit", "pass unmatched"] * 3


def test_a_first_fragment_pays_only_for_what_arrives(replay):
    claim = udp(SOURCE[4], 53, payload=bytes(65000), cut=16)
    rules = one_rule(match={"ports": 53}, per="all", rate="1MB/day", burst="100kB")
    assert set(replay.verdicts(rules, at_once([claim] * 20 + [sized(SOURCE[6], 1000, 53)] * 99))) \
        == {"pass admitted"}


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("algorithm", ["token-bucket", "sliding-window"])
def test_twice_the_rate_in_fragments_gets_the_rate_in_whole_datagrams(replay, algorithm, order):
    datagrams = [list(order(fragments(SOURCE[4], 53, size=9800, identity=number)))
                 for number in range(600)]
    trace = [(number * SECOND // 20, frame)
             for number, frames in enumerate(datagrams) for frame in frames]
    verdicts = iter(replay.verdicts(
        one_rule(match={"ports": 53}, rate="100kB/s", algorithm=algorithm), trace))
    passed = [[next(verdicts).startswith("pass") for _ in frames] for frames in datagrams]
    assert sum(map(all, passed)) in range(270, 312)
    assert order is reversed or all(all(each) or not any(each) for each in passed)


def test_an_admitted_datagram_is_no_way_around_a_limit(replay):
    first, later, _ = fragments(SOURCE[4], size=3000)
    verdicts = replay.verdicts(one_rule(rate="1/day", burst=3), at_once([first] + [later] * 200))
    assert verdicts.count("pass admitted") == 3 + 64


@both_versions
def test_a_first_fragment_of_only_a_header_passes_as_new(replay, version):
    header = udp(SOURCE[version], 443, payload=bytes(2000), cut=8)
    assert replay.verdicts(None, at_once([header])) == ["pass admitted"]
    assert replay.verdicts(one_rule(match={"new": True}, rate="1/day"), at_once([header] * 2)) == [
        "pass admitted", "drop limit"]
