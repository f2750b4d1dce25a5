# SPDX-License-Identifier: MIT
"""Beside the real xdp-filter in libxdp's dispatcher. `make test-vm-libxdp` runs these."""

import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
import yaml

from harness import sandbox, systemd
from harness.packets import FORGED_MAC, SOURCE, tcp, udp
from harness.process import REPOSITORY, run, wait_until
from harness.tap import Tap, accept_xdp_frames

FILTERED_PORT = 7
FRAMES = [udp(SOURCE[4], port=FILTERED_PORT)] * 2 + [udp(SOURCE[4], port=9)] * 5


def rules(priority=10, burst=3, **keys):
    return {"sources": 1024, "libxdp": {"priority": priority}, **keys, "rules": [
        {"name": "udp", "match": {"proto": "udp", "ports": 9}, "rate": "1/day", "burst": burst}]}


class Tools:
    """xdp-tools, on a BPF file system that only they and `headgate` share."""

    def __init__(self, link, headgate, bpffs):
        self.link, self.env = link, headgate.env
        self.env["LIBXDP_BPFFS"] = self.bpffs = str(bpffs)

    def run(self, line):
        # xdp-filter takes no path for its own pins, and `ip netns exec` would hide this one.
        return self.link.edge.call(run, *line.split(), env=self.env).stdout

    def load_filter(self, options=""):
        self.run(f"xdp-filter load {self.link.name} --features udp {options}")
        self.run(f"xdp-filter port {FILTERED_PORT} --proto udp")

    def members(self):
        """(priority, name, id), in the order in which they run."""
        return [(int(priority), name, int(number)) for priority, name, number in re.findall(
            r"=> +(\d+) +(\w+) +(\d+)", self.run(f"xdp-loader status {self.link.name}"))]

    def names(self):
        return [name for _, name, _ in self.members()]


@pytest.fixture
def tools(link, headgate):
    bpffs = sandbox.BPFFS
    run("mount", "--bind", bpffs, "/sys/fs/bpf")
    yield Tools(link, headgate, bpffs)
    run("umount", "/sys/fs/bpf")
    for folder in ("xdp", "xdp-filter"):
        shutil.rmtree(bpffs / folder, ignore_errors=True)


def test_an_interface_may_be_listed_by_an_alternative_name(headgate, link, tools):
    link.edge.ip(f"link property add dev {link.name} altname uplink")
    headgate.interfaces = ["uplink"]
    headgate.start(rules(), "--keep").stop()
    assert "no longer listed" not in headgate.start(rules()).log
    assert tools.names() == ["headgate"] and link.deliver(FRAMES) == FRAMES[:5]


def test_it_joins_second_and_leaves_first(headgate, link, tools):
    tools.load_filter()
    other = tools.members()
    assert "`libxdp: {priority: 10}`" in headgate.refused_start({"rules": []})
    assert "is in native mode" in headgate.refused_start(rules(mode="generic"))
    assert "CAP_SYS_ADMIN" in headgate.refused_start(
        rules(), wrapper=["setpriv", "--bounding-set", "-sys_admin"])
    assert "runs libxdp's dispatcher" in headgate.cli(
        "check", "--host", "-c", headgate.rules_path, "-i", link.name).stdout

    headgate.start(rules(priority=5), "--keep")
    assert tools.members()[0][:2] == (5, "headgate") and tools.members()[1:] == other
    assert link.deliver(FRAMES) == FRAMES[2:5]

    headgate.daemon.send_signal(signal.SIGKILL)
    assert headgate.json("status", status=None)["interfaces"][0]["attached"]
    dispatcher = link.xdp()
    headgate.start()
    assert link.xdp() == dispatcher and link.deliver(FRAMES) == []
    assert not headgate.json("status")["degraded"]
    descriptors = len(os.listdir(f"/proc/{headgate.daemon.pid}/fd"))
    for _ in range(20):
        assert headgate.metrics().sum("headgate_attached") == 1
    assert len(os.listdir(f"/proc/{headgate.daemon.pid}/fd")) <= descriptors + 2

    headgate.cli("detach")
    assert tools.members() == other and link.deliver(FRAMES) == FRAMES[2:]


def test_it_joins_first_and_stays_when_others_come_and_go(headgate, link, tools):
    headgate.start(rules(priority=90, burst=8))
    tools.load_filter()
    assert tools.names() == ["xdpfilt_alw_udp", "headgate"]
    assert link.deliver(FRAMES) == FRAMES[2:]

    tools.run(f"xdp-filter unload {link.name}")
    assert link.deliver(FRAMES) == FRAMES[:5]

    tools.run(f"xdp-loader unload --all {link.name}")
    wait_until(lambda: "attached to e0 again" in headgate.daemon.log)
    assert link.deliver(FRAMES) == FRAMES[:2]

    headgate.daemon.stop()
    assert link.xdp() is None


def test_a_new_member_takes_over_without_a_gap_or_a_double_charge(headgate, link, tools):
    tools.load_filter("--mode skb")
    headgate.start(rules(burst=1), "--keep")
    assert "libxdp's dispatcher was attached so" in headgate.daemon.log
    headgate.daemon.stop()
    assert "with `libxdp`" in headgate.refused_start({"rules": []})

    frame = udp(SOURCE[4], port=9)
    link.deliver([frame])
    before = tools.members()
    player = link.play([frame], rate=200, seconds=300)
    headgate.start(rules(priority=20, burst=1), "--keep")
    sent = player.stop()
    link.deliver([])

    # A packet may meet both members, or neither, in the instant in which they change places.
    counters = headgate.rule("udp")
    assert counters["admitted"] == 1 and sent > 100 and abs(counters["limited"] - sent) <= 1
    assert [each for each in before if each[1] != "headgate"] == tools.members()[:1]
    assert [each[:2] for each in tools.members()[1:]] == [(20, "headgate")]

    # The member has no pin in headgate's own folder, so it outlasts that.
    headgate.daemon.stop()
    shutil.rmtree(headgate.pin_dir)
    headgate.cli("pause")
    assert link.deliver(FRAMES) == FRAMES[2:]
    assert headgate.json("detach")["changed"] and tools.names() == ["xdpfilt_alw_udp"]


def test_a_member_redirects_but_sends_no_reply(lab, headgate, link, tools):
    scrubber = lab.link(lab.namespace("scrubber"), link.edge, 1)
    accept_xdp_frames(scrubber)
    tap = Tap(scrubber, lambda frame: frame[6:12] == FORGED_MAC)
    limit = {"rate": "1/day", "burst": 1}
    headgate.start({**rules(), "rules": [
        {"name": "spill", "match": {"ports": 7}, **limit, "action": "redirect",
         "redirect_to": "e1"},
        {"name": "refuse", "match": {"proto": "udp", "ports": 9}, **limit, "action": "reject"}]})
    assert "cannot answer" in headgate.daemon.log
    assert link.deliver(FRAMES) == [FRAMES[0], FRAMES[2]] and tap.take(1) == FRAMES[:1]
    assert headgate.metrics().sum("headgate_packets_total", verdict="drop") == 4

    # A shell that cannot see libxdp's pins can still stop the filtering.
    headgate.daemon.send_signal(signal.SIGKILL)
    assert "passes every packet" in headgate.cli(
        "detach", wrapper=["env", "LIBXDP_BPFFS=/nowhere"]).stderr
    assert link.deliver(FRAMES) == FRAMES


def test_syncookie_drops_a_first_syn_and_passes_its_repeat(headgate, link, tools):
    headgate.start({**rules(), "rules": [{
        "name": "syns", "match": {"proto": "tcp", "new": True}, "per": "all", "rate": "1/day",
        "action": "syncookie"}]})
    syns = [tcp(f"192.0.2.{n}") for n in range(1, 4)]
    assert link.deliver(syns) == syns[:1]
    time.sleep(0.25)
    assert link.deliver(syns[1:]) == syns[1:]
    assert any("libxdp" in line for line in headgate.json("status")["warnings"])


def test_a_failed_start_leaves_the_old_member_in_charge(lab, link, tools):
    full = lab.link(link.client, link.edge, 1)
    headgate = lab.headgate(link, full)
    first, second = (Tools(each, headgate, sandbox.BPFFS) for each in (link, full))
    headgate.start(rules(), "--keep").stop()
    dispatcher, = Path("/usr/lib").glob("*/bpf/xdp-dispatcher.o")
    second.run(f"xdp-loader load --prog-name xdp_pass {full.name}" + f" {dispatcher}" * 9)
    before = first.members(), second.members()

    assert "has no room" in headgate.refused_start(rules(priority=20, burst=5))
    assert (first.members(), second.members()) == before
    assert link.deliver(FRAMES) == FRAMES[:5]


def test_the_manuals_steps_make_the_service_a_member(link, tmp_path):
    manual = (REPOSITORY / "docs/hosts.md").read_text()
    steps = re.search(r"```sh\n(mkdir .*?)```", manual, re.DOTALL)[1].replace("eth0", link.name)
    dpkg, path = systemd.dpkg(tmp_path), Path("/etc/headgate/headgate.yaml")
    shell = systemd.boot(link.edge)
    shell(f"{dpkg} --install {systemd.package()}")
    path.write_text(f"{{interfaces: [{link.name}], sources: 1024, rules: []}}")
    shell("systemctl start headgate")

    path.write_text(yaml.safe_dump(rules(interfaces=[link.name])))
    assert re.search(r"=> +10 +headgate", shell(steps))
    shell(f"xdp-filter load {link.name} --features udp; xdp-filter port {FILTERED_PORT} -p udp")
    assert link.deliver(FRAMES) == FRAMES[2:5]
    shell("systemctl restart headgate")
    assert link.deliver(FRAMES) == []

    shell(f"{dpkg} --purge headgate")
    assert link.deliver(FRAMES) == FRAMES[2:]
