# SPDX-License-Identifier: MIT
"""What differs between a vendor's driver and a veth. `make test-drivers` runs these in its guests.

A NIC pads short frames, strips VLAN tags, bounds the MTU, and resets when XDP is attached.
"""

from pathlib import Path

import pytest

from harness import packets as p
from harness.capture import at_once
from harness.nic import DRIVER, padded
from harness.process import wait_until
from harness.tap import Tap
from test_packets import PROBES, TABLES, rows
from test_redirect import rules as redirecting, scrubber, tap_on
from test_reject import RULES as REJECTING, FIRST, SPLIT_IN_GENERIC_MODE, exchanges, results
from test_upgrade import WALL, disown

RULES = "{sources: 1024, rules: [{name: udp, match: {proto: udp}, rate: 1/day, burst: 10}]}"
MAX_NATIVE_MTU = {"igb": 3046, "vmxnet3": 3050}[DRIVER]
# At an MTU of 4,000 or more, the emulated vmxnet3 loses long frames even with no XDP program.
JUMBO_MTU = {"igb": 9000, "vmxnet3": 3494}[DRIVER]


@pytest.fixture(autouse=True)
def kernel_stays_sound():
    """A bad page or a driver's warning taints the kernel."""
    yield
    assert Path("/proc/sys/kernel/tainted").read_text() == "0\n"


def link_with(lab, mtu):
    return lab.link(lab.namespace("client"), lab.namespace("edge"), mtu=mtu)


def check_host(headgate):
    return headgate.cli("check", "--host", "-c", headgate.rules_path, "-i", "e0").stdout


def resets(link):
    return int(link.edge.run("cat", f"/sys/class/net/{link.name}/carrier_down_count").stdout)


def test_only_the_first_attach_and_the_detach_reset_the_link(headgate, link):
    assert f"driver: {DRIVER}\n" in link.edge.run("ethtool", "-i", link.name).stdout
    frames = [p.udp(p.SOURCE[4])] * 30
    headgate.write(RULES)
    assert "the link of e0 drops" in check_host(headgate)
    at_first = resets(link)
    headgate.start()
    assert link.xdp()["mode"] == "native"
    assert link.deliver(frames) == frames[:10]
    assert resets(link) == at_first + 1 and "the link of" not in check_host(headgate)

    headgate.daemon.kill()
    assert link.deliver(frames) == []
    old_id = link.xdp()["id"]
    disown(headgate)
    headgate.start()
    assert link.xdp()["id"] != old_id and link.deliver(frames) == []
    assert resets(link) == at_first + 1

    headgate.cli("detach")
    assert link.deliver(frames) == frames and resets(link) == at_first + 2


def test_each_kind_of_packet_gets_the_verdict_of_a_replay(headgate, link, replay):
    """The replay gets the frames as the NIC hands them over: padded, and less one 802.1Q tag."""
    frames = [padded(frame) for table in TABLES.values() for _, _, frame in rows(table)]
    verdicts = replay.verdicts(PROBES, at_once(
        frame[:12] + frame[16:] if frame[12:14] == b"\x81\0" else frame for frame in frames))
    headgate.start(PROBES)
    passed = link.deliver(frames)
    assert len(passed) == sum(verdict.startswith("pass") for verdict in verdicts)
    assert {name: headgate.rule(name)["limited"] for name in ("syn", "port", "fragment")} == {
        name: verdicts.count(f"drop {name}") for name in ("syn", "port", "fragment")}


# The emulated vmxnet3 passes a burst of long frames only at the first large MTU that it gets.
@pytest.mark.parametrize("mtu, mode", [(MAX_NATIVE_MTU, "native"), (MAX_NATIVE_MTU + 1, "generic"),
                                       *[(JUMBO_MTU, "generic")] * (DRIVER == "igb")])
def test_large_frames_are_charged_in_full_in_the_mode_that_was_foretold(lab, mtu, mode):
    link = link_with(lab, mtu)
    headgate = lab.headgate(link)
    headgate.write({"sources": 1024, "rules": [
        {"name": "udp", "match": {"proto": "udp"}, "rate": "1kB/day", "burst": f"{25 * mtu}B"}]})
    assert ("likely to refuse" in check_host(headgate)) == (mode == "generic")
    headgate.start()
    assert link.xdp()["mode"] == mode
    for source in p.SOURCE.values():
        frame = p.sized(source, mtu)
        assert link.deliver([frame] * 30) == [frame] * 25


def test_it_filters_again_after_the_nic_is_reset(headgate, link):
    """vmxnet3 forgets its program then, though the kernel still reports it."""
    frames = [p.sized(p.SOURCE[4], size) for size in (100, 1500)]

    def filters_again(mode):
        wait_until(lambda: not link.deliver(frames) and link.xdp()["mode"] == mode)
        wait_until(lambda: headgate.cli("status", status=None).returncode == 0)

    headgate.start(WALL.replace("{sources", "{protect: on, sources"))  # for the egress program
    link.edge.ip("link set e0 down", "link set e0 up")
    filters_again("native")

    headgate.daemon.kill()
    link.edge.ip("link set e0 mtu 1510")
    link.wait_for_carrier()
    assert ("was reset" in headgate.cli("status", status=None).stdout) == (DRIVER == "vmxnet3")
    headgate.start()
    filters_again("native")

    if DRIVER == "igb":
        assert link.edge.run("ip", "link", "set", "e0", "mtu", 1511, status=None).returncode
    else:
        for side, name in ((link.client, "c0"), (link.edge, "e0")):
            side.ip(f"link set {name} mtu {JUMBO_MTU}")
        frames.append(p.sized(p.SOURCE[4], JUMBO_MTU))
        filters_again("generic")


@pytest.mark.parametrize("mtu", [1500, MAX_NATIVE_MTU, JUMBO_MTU])
def test_rejections_are_right_to_the_byte(lab, mtu):
    link = link_with(lab, mtu)
    headgate = lab.headgate(link)
    headgate.start(REJECTING)
    link.deliver([FIRST])
    tap = Tap(link, lambda frame: frame.startswith(p.FORGED_MAC))
    for source in p.SOURCE.values():
        pairs = [(frame, answer) for frame, answer in exchanges(source)
                 if len(frame) <= mtu and frame[12:14] in (b"\x08\x00", b"\x86\xdd")]
        assert link.deliver([frame for frame, _ in pairs]) == []
        answers = [padded(answer) for frame, answer in pairs if len(frame) <= SPLIT_IN_GENERIC_MODE]
        assert [padded(seen) for seen in tap.take(len(answers))] == answers


def test_a_vlan_whose_tag_is_stripped_is_limited_and_answered(headgate, link):
    for side, name, end in ((link.client, "c0", 1), (link.edge, "e0", 2)):
        side.ip(f"link add link {name} name vlan type vlan id 100", "link set vlan up",
                f"address add 198.19.0.{end}/24 dev vlan")
        side.lab.callback(side.ip, "link delete vlan")
    link.edge.ip("neighbour add 198.19.0.1 lladdr 02:00:00:00:00:01 dev vlan")
    server = link.edge.socket()
    server.bind(("198.19.0.2", 80))
    server.listen()
    headgate.start("rules: [{name: web, match: {proto: tcp, new: true}, rate: 1/day, burst: 2,"
                   " action: reject}]")
    assert "rxvlan off" in "".join(headgate.json("status")["warnings"])
    link.wait_for_carrier()
    for _ in range(2):
        link.client.socket().connect(server.getsockname())
    with pytest.raises(ConnectionRefusedError):
        link.client.socket().connect(server.getsockname())
    assert set(results(headgate)) == {"done"}


def test_redirected_frames_arrive_unchanged(lab, headgate, link):
    tap = tap_on(scrubber(lab, link))
    headgate.start(redirecting())
    first = p.udp(p.SOURCE[4])
    frames = [padded(p.udp(p.SOURCE[4], payload=b"over")), p.sized(p.SOURCE[6], 1500)]
    assert link.deliver([first, *frames]) == [first]
    assert tap.take(len(frames)) == frames


def test_protect_sheds_forged_syns_and_a_real_client_gets_in(headgate, link):
    server = link.edge.socket()
    server.bind(("", 443))
    server.listen()
    headgate.start({"sources": 1024, "protect": {"floor": "10/s"}, "rules": []})
    link.wait_for_carrier()
    flood = link.flood(p.tcp("10.0.0.0"), sources=1 << 20, rate=300, seconds=120)
    wait_until(lambda: headgate.stats()["refused"] > 300, "the flood to be shed")
    for _ in range(3):
        link.client.socket().connect((link.edge_address[4], 443))
    assert flood.running
