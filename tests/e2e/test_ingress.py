# SPDX-License-Identifier: MIT
"""What depends on the interface that a frame came by: who may be answered, and its health."""

import socket
import time

import pytest

from harness import packets as p
from harness.process import wait_until
from harness.program import AUDIT_OFFSET, PAUSE_OFFSET, shared_word
from harness.tap import Tap, accept_xdp_frames
from test_footprint import bpftool
from test_reject import results

MALFORMED = p.tcp(p.SOURCE[4], cut=8)
OTHER_MAC = "02:00:00:00:00:77"


def start_rejecting(headgate, link, mode="native"):
    accept_xdp_frames(link)
    headgate.start({"mode": mode, "rules": [{
        "name": "out", "match": {"ports": [9, 443]}, "per": "all", "rate": "1/day",
        "action": "reject"}]})
    link.deliver([p.udp(p.SOURCE[4])])
    return Tap(link, lambda frame: frame.startswith(p.FORGED_MAC))


def to_mac(mac, frame):
    return bytes.fromhex(mac.replace(":", "")) + frame[6:]


def is_answered(headgate, link, frame):
    before = results(headgate).get("done", 0)
    assert link.deliver([frame]) == []
    return results(headgate).get("done", 0) > before


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_frame_for_another_station_is_not_answered(headgate, link, mode):
    tap = start_rejecting(headgate, link, mode)
    frames = [to_mac(OTHER_MAC, frame(source)) for source in p.SOURCE.values()
              for frame in (p.tcp, p.udp)]
    assert link.deliver([*frames, p.tcp(p.SOURCE[4])]) == []
    assert [reply[6:12] for reply in tap.take(1)] == [p.EDGE_MAC]
    assert results(headgate) == {"unanswerable": 4, "done": 1}


@pytest.mark.parametrize("commands", [
    [f"link set e0 address {OTHER_MAC}"],
    [f"link add link e0 name upper address {OTHER_MAC} type macvlan"],
    [f"link add upper address {OTHER_MAC} type bridge", "link set e0 master upper"],
], ids=["changed", "macvlan", "bridge"])
def test_every_address_of_the_host_is_answered_while_it_lasts(headgate, link, commands):
    start_rejecting(headgate, link)
    frame = to_mac(OTHER_MAC, p.tcp(p.SOURCE[4]))
    link.edge.ip(*commands)
    wait_until(lambda: is_answered(headgate, link, frame))
    link.edge.ip("link delete upper" if "upper" in commands[0] else
                 f"link set e0 address {p.EDGE_MAC.hex(':')}")
    unanswerable = results(headgate).get("unanswerable", 0)
    wait_until(lambda: not is_answered(headgate, link, frame)
               and results(headgate).get("unanswerable", 0) > unanswerable)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("size", [600, 10000], ids=["within-the-mtu", "over-it"])
@pytest.mark.sampled(every=5)
def test_an_aggregate_in_generic_mode_is_not_answered(headgate, link, version, size):
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    server, client = link.edge.socket(family), link.client.socket(family)
    server.bind(("", 443))
    server.listen()
    link.offload(True)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 200 if size == 600 else 1400)
    client.connect((link.edge_address[version], 443))
    start_rejecting(headgate, link, "generic")
    client.send(bytes(size))
    assert set(wait_until(lambda: results(headgate))) == {"unanswerable"}

    with pytest.raises(ConnectionRefusedError):  # a SYN is never an aggregate
        link.client.socket(family).connect((link.edge_address[version], 443))


def mostly_malformed(headgate, link):
    return headgate.metrics().sum("headgate_mostly_malformed", interface=link.name)


@pytest.mark.timed
def test_an_interface_of_malformed_frames_is_reported_and_still_filtered(lab, link):
    healthy, mixed = (lab.link(lab.namespace("client"), link.edge, number) for number in (1, 2))
    headgate = lab.headgate(healthy, link, mixed)
    headgate.start("rules: [{name: web, match: {ports: 443}, always: drop}]")
    healthy.flood(p.udp(p.SOURCE[4]), rate=2000)
    mixed.flood(p.udp(p.SOURCE[4]), rate=100)
    mixed.flood(MALFORMED, rate=5000)
    flood = link.flood(MALFORMED, rate=500)

    wait_until(lambda: mostly_malformed(headgate, link))
    status = headgate.json("status", status=None)
    assert (status["degraded"], status["enforcing"]) == (True, True)
    [problem] = status["problems"]
    assert "nearly all frames on e0 are dropped as malformed" in problem
    assert problem in headgate.daemon.log
    assert link.deliver([p.tcp(p.SOURCE[4])]) == []

    sent = flood.stop().packets
    link.flood(p.udp(p.SOURCE[4]), rate=100)
    wait_until(lambda: not headgate.json("status", status=None)["degraded"])
    assert headgate.daemon.log.count("nearly all frames") == 1
    assert [headgate.metrics().sum("headgate_malformed_frames_total", interface=name)
            for name in ("e0", "e1")] == [sent, 0]


def test_a_few_malformed_frames_do_not_keep_a_flood_audited(headgate, link):
    def audited():
        table = next(headgate.pin_dir.glob("*/ingress_counts"))
        found = bpftool("map", "lookup", "pinned", table, "key", 0, 0, 0, 0)
        return sum(cpu["value"]["sound"] for cpu in found["formatted"]["values"])

    headgate.start("rules: [{name: web, match: {ports: 443}, always: drop}]")
    link.client.sysctl("ipv6/conf/all/disable_ipv6", 1)
    started = time.monotonic()
    malformed = link.flood(MALFORMED, rate=10)
    wait_until(lambda: shared_word(headgate, AUDIT_OFFSET))
    link.flood(p.tcp(p.SOURCE[4]), count=10_000, rate=20_000).wait()
    assert 0 < audited() <= 2 * malformed.stop().packets + 50 * (time.monotonic() - started + 1)


def test_packets_leave_the_slow_path_without_the_daemon(headgate, link):
    """An audit and a timed pause each set a word that every packet tests."""
    headgate.start("rules: []", "--keep")
    link.client.sysctl("ipv6/conf/all/disable_ipv6", 1)
    link.flood(MALFORMED, rate=500)
    wait_until(lambda: shared_word(headgate, AUDIT_OFFSET))
    headgate.daemon.kill()
    began = time.monotonic()
    headgate.cli("pause", "--for", "1s")
    assert shared_word(headgate, PAUSE_OFFSET) or time.monotonic() - began > 1
    wait_until(lambda: not shared_word(headgate, PAUSE_OFFSET))
    wait_until(lambda: link.deliver([]) == [] and not shared_word(headgate, AUDIT_OFFSET))
