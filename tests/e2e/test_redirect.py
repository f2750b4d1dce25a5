# SPDX-License-Identifier: MIT
"""`action: redirect`, to a third namespace."""

import platform

import pytest

from harness import packets as p
from harness.process import wait_until
from harness.tap import Tap, accept_xdp_frames

SOURCE = p.SOURCE[4]
SINCE_6_3 = [int(part) for part in platform.release().split(".")[:2]] >= [6, 3]


def rules(target="e1", action="redirect", mode="native"):
    return {"mode": mode, "rules": [{"name": "spill", "match": {"ports": 9}, "per": "all",
                                     "rate": "1/day", "action": action, "redirect_to": target}]}


def scrubber(lab, link, number=1, mtu=1500):
    made = lab.link(lab.namespace("scrubber"), link.edge, number, mtu)
    accept_xdp_frames(made)
    return made


def tap_on(link):
    return Tap(link, lambda frame: frame[6:12] == p.FORGED_MAC)


def await_target(headgate, up):
    wait_until(lambda: headgate.json("status")["targets"][0]["up"] == up, "the target's state")


def dropped(headgate, result):
    return headgate.metrics().sum("headgate_action_packets_total", action="redirect", result=result)


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_frames_arrive_unchanged(lab, mode):
    link = lab.link(lab.namespace("client"), lab.namespace("edge"), mtu=9000)
    tap = tap_on(scrubber(lab, link, mtu=8000))
    headgate = lab.headgate(link)
    headgate.start(rules(mode=mode))
    first = p.udp(SOURCE)
    frames = [p.udp(SOURCE, payload=b"over"), p.tcp(p.SOURCE[6], 9),
              p.tagged(first, p.DOT1AD, p.DOT1Q)]
    too_long = [p.sized(SOURCE, 8001)]
    jumbo = [p.sized(SOURCE, 8000), p.tagged(p.sized(SOURCE, 8000), p.DOT1Q)]
    (frames if SINCE_6_3 or mode == "generic" else too_long).extend(jumbo)
    assert link.deliver([first, *too_long, *frames]) == [first]
    assert tap.take(len(frames)) == frames
    assert dropped(headgate, "too-long") == len(too_long)
    assert headgate.metrics().sum("headgate_packets_total", verdict="redirect") == len(frames)


def test_a_target_that_has_just_come_up_is_used_at_once(lab, headgate, link):
    scrubber(lab, link)
    # Dormant holds it where any link is for a moment: with a carrier, but not yet "running".
    link.edge.ip("link set e1 down", "link set e1 mode dormant", "link set e1 up")
    assert "dropped" not in headgate.start(rules()).log


def test_a_target_that_goes_and_comes_back(lab, headgate, link):
    target, frame = scrubber(lab, link), p.udp(SOURCE)
    headgate.start(rules())
    link.deliver([frame])
    assert not headgate.json("status")["degraded"]

    target.delete()
    assert link.deliver([frame] * 3) == []
    await_target(headgate, False)
    assert "packets redirected to e1 are dropped" in headgate.cli("status").stdout
    assert dropped(headgate, "no-target") == 3
    metrics = headgate.metrics()
    assert metrics.sum("headgate_packets_total", verdict="drop", reason="spill") == 3
    assert metrics.sum("headgate_redirect_target_up", interface="e1") == 0

    target.create()
    accept_xdp_frames(target)
    await_target(headgate, True)
    tap = tap_on(target)
    headgate.daemon.kill()
    link.deliver([frame])
    assert tap.take(1) == [frame]


@pytest.mark.parametrize("target, words", [
    ("absent0", 'no interface "absent0"'), ("lo", "not an Ethernet interface"),
    ("down0", "is down"), ("bridge0", "cannot send frames from native XDP"),
    pytest.param("e1", "ethtool -K PEER gro on", marks=pytest.mark.skipif(
        not SINCE_6_3, reason="kernels before 6.3 do not say what a veth's peer takes"))])
@pytest.mark.sampled(every=3)
def test_an_unfit_target_is_said_at_load(lab, headgate, link, target, words):
    accept_xdp_frames(scrubber(lab, link), False)
    link.edge.ip("link add down0 type veth peer name down1", "link add bridge0 up type bridge")
    assert words in headgate.start(rules(target)).log
    assert len(link.deliver([p.udp(SOURCE)] * 3)) == 1
    assert dropped(headgate, "no-target") == 2
    assert headgate.json("status")["degraded"]


def test_set_and_reload_switch_the_target(lab, headgate, link):
    taps, frame = [tap_on(scrubber(lab, link, number)) for number in (1, 2)], p.udp(SOURCE)
    headgate.start("mode: native\nrules: [{name: spill, rate: 1/s}]")
    assert "add `redirect_to" in headgate.cli("set", "spill", "action=redirect", status=1).stderr

    headgate.write(rules(action="drop"))
    headgate.cli("reload")
    link.deliver([frame] * 2)
    headgate.cli("set", "spill", "action=redirect")
    link.deliver([frame])
    assert taps[0].take(1) == [frame]

    headgate.write(rules("absent0"))
    assert 'no interface "absent0"' in headgate.cli("reload", status=1).stderr
    link.deliver([frame])
    assert taps[0].take(1) == [frame]

    headgate.write(rules("e2"))
    headgate.cli("reload")
    link.deliver([frame])
    assert (taps[1].take(1), taps[0].take(0)) == ([frame], [])


def test_replay_needs_no_target(replay):
    assert replay.verdicts(rules("absent0"), [(0, p.udp(SOURCE))] * 2) == [
        "pass admitted", "redirect spill"]


def test_a_filtered_interface_is_no_target_but_does_not_stop_a_start(lab, headgate, link):
    accept_xdp_frames(link)
    headgate.write({**rules("e0"), "interfaces": ["e0"]})
    assert "which is filtered" in headgate.cli("check", "-c", headgate.rules_path, status=1).stderr
    headgate.start(rules("e0"))
    assert len(link.deliver([p.udp(SOURCE)] * 3)) == 1 and dropped(headgate, "no-target") == 2
    assert "e0 is filtered" in headgate.json("status", status=None)["problems"][0]

    link.edge.ip("link property add dev e0 altname uplink")
    for target in ("e0", "uplink"):
        headgate.write(rules(target, action="drop"))
        headgate.cli("reload")
        assert "is filtered" in headgate.cli("set", "spill", "action=redirect", status=1).stderr
