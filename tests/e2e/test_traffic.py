# SPDX-License-Identifier: MIT
"""Limits on live interfaces: real sockets, floods and the real clock."""

import concurrent.futures
import os
import socket
import time

import pytest

from harness.network import count_datagrams
from harness.nginx import start_nginx
from harness.packets import DOT1AD, DOT1Q, SOURCE, sized, tagged, tcp, udp

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
UDP_RULE = "rules: [{name: udp, match: {proto: udp}, rate: %s, burst: %s}]\n"

both_modes = pytest.mark.parametrize("mode", ["native", "generic"])
both_versions = pytest.mark.parametrize("version", [4, 6])


@both_modes
@both_versions
def test_a_socket_gets_the_burst_and_another_source_its_own(headgate, link, mode, version):
    headgate.start(UDP_RULE % ("1/day", 10) + f"mode: {mode}")
    server = link.edge.udp_server(9)
    client = link.client.socket(FAMILY[version], socket.SOCK_DGRAM)
    for number in range(30):
        client.sendto(bytes([number]), (link.edge_address[version], 9))
    assert [server.recv(10)[0] for _ in range(10)] == list(range(10))

    link.deliver([udp(SOURCE[version], payload=b"other")])
    assert server.recv(10) == b"other"
    assert headgate.rule("udp").items() >= {"admitted": 11, "limited": 20}.items()


@both_modes
def test_tagged_and_untagged_packets_share_a_bucket(headgate, link, mode):
    headgate.start(UDP_RULE % ("1/day", 100) + f"mode: {mode}")
    frame = udp(SOURCE[4])
    frames = [frame, tagged(frame, DOT1Q), tagged(frame, DOT1AD, DOT1Q)] * 334
    assert len(link.deliver(frames[:1000])) == 100


@both_versions
def test_nginx_serves_the_burst_of_connections_and_no_more(headgate, link, version):
    headgate.start("rules: [{name: web, match: {ports: 80, new: true}, rate: 1/day, burst: 3}]")
    start_nginx(link.edge)
    url = {4: "http://%s/", 6: "http://[%s]/"}[version] % link.edge_address[version]
    curl = ["curl", "--silent", "--noproxy", "*", url]
    assert [link.client.run(*curl).stdout for _ in range(3)] == ["hello\n"] * 3
    link.client.run(*curl, "--connect-timeout", 0.3, status=28)


@both_versions
def test_a_fragmented_datagram_arrives_whole(headgate, link, version):
    headgate.start("rules: [{name: udp, match: {proto: udp, ports: 9}, rate: 1/day, burst: 1}]")
    server, datagram = link.edge.udp_server(9), os.urandom(4000)
    client = link.client.socket(FAMILY[version], socket.SOCK_DGRAM)
    client.sendto(datagram, (link.edge_address[version], 9))
    assert server.recv(5000) == datagram


@both_versions
def test_neighbours_are_found_when_the_routers_bucket_is_empty(headgate, link, version):
    headgate.start("rules: [{name: all, rate: 1/day, burst: 5}]")
    router = link.client_address[version]
    assert len(link.deliver([udp(router)] * 5 + [udp(router)])) == 5
    for side in (link.client, link.edge):
        side.ip("neighbour flush all")

    server = link.client.udp_server(9)
    link.edge.socket(FAMILY[version], socket.SOCK_DGRAM).sendto(b"found", (router, 9))
    assert server.recv(10) == b"found"


@pytest.mark.parametrize("mode, offload", [("native", False), ("generic", True)])
def test_an_upload_loses_nothing_while_its_source_is_limited(headgate, link, mode, offload):
    link.offload(offload)
    headgate.start(f"mode: {mode}\n"
                   "rules: [{name: opens, match: {proto: tcp, new: true}, rate: 20/s}]")
    listener = link.edge.socket()
    listener.bind(("", 80))
    listener.listen()
    upload = link.client.socket()
    upload.connect((link.edge_address[4], 80))
    download, _ = listener.accept()
    syn = tcp(link.client_address[4])
    link.send([syn] * 100)
    opens = link.flood(syn, rate=200)

    with download, concurrent.futures.ThreadPoolExecutor() as pool:
        received = pool.submit(lambda: sum(map(len, iter(lambda: download.recv(1 << 20), b""))))
        with upload:
            upload.sendall(bytes(100_000_000))
        assert received.result() == 100_000_000

    syns = 1 + 100 + opens.stop().packets
    link.deliver([])
    counters = headgate.rule("opens")
    assert counters["admitted"] + counters["limited"] == syns
    assert headgate.stats()["refused"] == counters["limited"] > 0


@pytest.mark.parametrize("version, count", [(4, 2_000_000), (6, 300_000)])
@pytest.mark.sampled(every=3)
def test_forged_sources_an_offender_and_a_polite_client(headgate, link, version, count):
    headgate.start(UDP_RULE % ("100/s", 100))
    offended, served = link.edge.udp_server(1), link.edge.udp_server(2)
    sources = {4: ["192.0.2.1", "192.0.2.2", "240.0.0.0"],
               6: ["2001:db8:1::1", "2001:db8:2::1", "2001:db8:f000::1"]}[version]
    start_s = time.monotonic()
    offender = link.flood(udp(sources[0], 1), rate=5000, seconds=300)
    polite = link.flood(udp(sources[1], 2), rate=20, seconds=300)
    forged = link.flood(udp(sources[2], 3, to={4: "203.0.113.1", 6: "2001:db8:3::1"}[version]),
                        count=count, sources=count, seconds=240)

    assert forged.wait().packets == count
    offered, asked = offender.stop().packets, polite.stop().packets
    link.deliver([])
    admitted = count_datagrams(offended)
    assert 100 < admitted <= 100 + 100 * (time.monotonic() - start_s)
    assert count_datagrams(served) == asked
    assert headgate.stats()["refused"] == offered - admitted


@pytest.mark.parametrize("per_second, burst", [(1, 100_000), (1000, 10), (100_000, 1000)])
@pytest.mark.parametrize("per", ["{ipv4: 32}", "all"])
@pytest.mark.sampled(every=3)
def test_two_cpus_on_one_source_admit_no_more_than_the_limit(headgate, link, per, per_second,
                                                             burst):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    # In generic mode the program runs on the sender's CPU; a native veth has one receive queue.
    headgate.start("mode: generic\nrules: [{name: udp, match: {proto: udp}, "
                   f"per: {per}, rate: {per_second}/s, burst: {burst}}}]")
    frame = udp(SOURCE[4], to="203.0.113.1")
    start_s = time.monotonic()
    floods = [link.flood(frame, count=100_000, cpu=cpu) for cpu in cpus]
    sent = sum(flood.wait().packets for flood in floods)
    link.deliver([])
    elapsed_s = time.monotonic() - start_s

    counters = headgate.rule("udp")
    assert counters["admitted"] + counters["limited"] == sent
    # docs/dev/accuracy.md allows one packet for each CPU.
    assert burst <= counters["admitted"] <= burst + per_second * elapsed_s + len(cpus)


@pytest.mark.parametrize("per_second", [7, 3000])
def test_a_flood_gets_its_rate_on_the_real_clock(headgate, link, per_second):
    """A burst of two seconds' worth keeps the tokens that come while the sender is not running."""
    burst, frame = 2 * per_second, udp(SOURCE[4])
    headgate.start(UDP_RULE % (f"{per_second}/s", burst))
    drain = [frame] * (2 * burst)
    before_s = time.monotonic()
    link.deliver(drain)
    drained_s = time.monotonic()
    flooded_s = link.flood(frame, rate=2 * per_second, seconds=1.5).wait().end_s
    link.deliver(drain)
    after_s = time.monotonic()

    tick_s = 0.01  # a limited source may get its next token a kernel tick late
    earned = headgate.rule("udp")["admitted"] - burst
    assert per_second * (flooded_s - drained_s - tick_s) - 1 <= earned
    assert earned <= per_second * (after_s - before_s)


@both_modes
def test_jumbo_frames_are_charged_at_full_length(lab, mode):
    link = lab.link(lab.namespace("client"), lab.namespace("edge"), mtu=9000)
    lab.headgate(link).start(UDP_RULE % ("1kB/day", "90kB") + f"mode: {mode}")
    for source in SOURCE.values():
        frame = sized(source, 9000)
        assert link.deliver([frame] * 20) == [frame] * 10


def test_one_source_has_one_budget_over_two_interfaces(lab, link):
    second = lab.link(link.client, link.edge, 1)
    lab.headgate(link, second).start(UDP_RULE % ("1/day", 100))
    frames = [udp(SOURCE[4])] * 70
    assert [len(each.deliver(frames)) for each in (link, second, link)] == [70, 30, 0]


def test_the_observe_option_counts_as_usual_and_refuses_nothing(headgate, link):
    headgate.start("""
        deny: [203.0.113.0/24]
        rules:
          - {name: never, match: {ports: 1900}, always: drop}
          - {name: udp, match: {proto: udp}, rate: 1/day, burst: 10, ban: {after: 5, for: 1h}}
    """, "--observe")
    frames = [udp(SOURCE[4])] * 30 + [udp("203.0.113.1"), udp(SOURCE[4], 1900),
                                      tcp(SOURCE[4], cut=8)]
    assert link.deliver(frames) == frames
    assert headgate.rule("udp").items() >= {"admitted": 10, "limited": 20}.items()
    assert headgate.stats()["refused"] == 0
