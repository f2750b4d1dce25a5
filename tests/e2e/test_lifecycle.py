# SPDX-License-Identifier: MIT
"""Starting, stopping, crashing and detaching, and each reason why a start can fail."""

import signal
import sysconfig
from pathlib import Path

import pytest

from harness.network import count_datagrams
from harness.packets import SOURCE, tcp, udp
from harness.process import run

RULES = "rules: [{name: udp, match: {proto: udp}, rate: 1/day, burst: 10}]\n"
FRAMES = [udp(SOURCE[4])] * 30
WITHOUT_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def pins(headgate):
    return [path for path in headgate.pin_dir.rglob("*") if path.is_file()]


def assert_gone(headgate, link):
    assert link.xdp() is None
    assert pins(headgate) == []


def assert_one_line(message, *words):
    assert len(message.splitlines()) == 1 and all(word in message for word in words), message


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_detaches(headgate, link, number):
    assert headgate.start(RULES).stop(number) == 0
    assert_gone(headgate, link)
    assert link.deliver(FRAMES) == FRAMES
    assert headgate.json("status", status=3).items() >= {"enforcing": False,
                                                         "daemon": False}.items()


@pytest.mark.parametrize("asked, mode", [("auto", "native"), ("native", "native"),
                                         ("generic", "generic")])
def test_status_shows_the_real_mode(headgate, link, asked, mode):
    headgate.start(RULES + f"mode: {asked}")
    assert link.xdp()["mode"] == mode
    text = headgate.cli("status").stdout
    assert all(word in text for word in (link.name, mode, "udp", "1/day")), text
    status = headgate.json("status")
    assert status["enforcing"] and status["daemon"] and not status["degraded"]


def test_a_driver_without_xdp_gets_generic_mode_only_if_the_file_allows(headgate, link):
    link.edge.ip("link add bridge0 type bridge", "link set bridge0 up")
    headgate.interfaces = ["bridge0"]
    assert_one_line(headgate.refused_start(RULES + "mode: native"), "bridge0", "generic")
    log = headgate.start(RULES).log
    assert "generic" in log and "GRO" in log
    assert headgate.metrics().sum("headgate_attached", interface="bridge0", mode="generic") == 1


def test_keep_leaves_it_enforcing_and_says_so(headgate, link):
    daemon = headgate.start(RULES, "--keep")
    running_log = daemon.log
    assert daemon.stop() == 0
    assert "detach" in daemon.log.removeprefix(running_log)
    assert len(link.deliver(FRAMES)) == 10

    assert headgate.start().stop() == 0
    assert_gone(headgate, link)


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_crash_under_load_leaves_no_gap(headgate, link, mode):
    headgate.start(RULES + f"mode: {mode}")
    half_spent = [udp(SOURCE[6])] * 4
    assert len(link.deliver(FRAMES + half_spent)) == 14
    server = link.edge.udp_server(9)
    flood = link.flood(FRAMES[0], rate=20000)
    for _ in range(3):
        headgate.daemon.kill()
        headgate.start()
    sent = flood.stop().packets

    assert link.deliver(half_spent * 2) == half_spent[:1] * 6
    assert count_datagrams(server) == 6
    assert headgate.rule("udp").items() >= {"admitted": 20, "limited": 20 + sent + 2}.items()


def test_status_works_with_the_daemon_dead(headgate, link):
    headgate.start(RULES).kill()
    assert headgate.json("status").items() >= {"enforcing": True, "daemon": False}.items()
    text = headgate.cli("status").stdout
    assert link.name in text and "not running" in text


def test_status_fails_when_one_interface_is_unprotected(lab, link):
    second = lab.link(link.client, link.edge, 1)
    headgate = lab.headgate(link, second)
    headgate.start(RULES).kill()
    second.delete()
    second.create()
    assert headgate.json("status", status=3)["enforcing"] is False

    headgate.start()
    assert len(second.deliver(FRAMES)) == 10


def test_a_start_with_fewer_interfaces_lets_go_of_the_others(lab, link):
    second = lab.link(link.client, link.edge, 1)
    headgate = lab.headgate(link, second)
    headgate.start(RULES).kill()
    headgate.interfaces.remove(second.name)
    headgate.start()
    assert link.xdp() and not second.xdp()


@pytest.mark.parametrize("crashed", [False, True])
def test_detach_removes_everything_and_can_be_repeated(headgate, link, crashed):
    daemon = headgate.start(RULES, "--keep")
    if crashed:
        daemon.kill()
    headgate.cli("detach")
    assert_gone(headgate, link)
    assert daemon.wait() == (-signal.SIGKILL if crashed else 0)
    assert headgate.json("detach") == {"changed": False}

    headgate.start()
    assert len(link.deliver(FRAMES)) == 10


def test_detach_deletes_nothing_outside_a_bpffs(headgate, lab):
    folder = lab.folder("ordinary")
    files = [folder / "program", folder / "link-farm", folder / "maps-v1" / "europe"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    assert headgate.json("detach", "--pin-dir", folder) == {"changed": False}
    assert all(file.exists() for file in files)


def test_the_file_names_interfaces_and_the_option_replaces_them(lab, headgate, link):
    second = lab.link(link.client, link.edge, 1)
    daemon = headgate.start(RULES + f"interfaces: {second.name}")
    assert link.xdp() and not second.xdp()
    daemon.stop()
    headgate.interfaces = []
    headgate.start()
    assert second.xdp() and not link.xdp()


def test_an_interface_with_a_dot_in_its_name(headgate, link):
    link.edge.ip(f"link set {link.name} down", f"link set {link.name} name wan.1 up")
    link.name = headgate.interfaces[0] = "wan.1"
    headgate.start(RULES).kill()
    assert link.xdp() and "wan.1" in headgate.cli("status").stdout


def test_without_a_file_the_built_in_rules_apply(headgate, link):
    headgate.start()
    assert 10 <= len(link.deliver([tcp(SOURCE[4])] * 20000)) < 20000


def test_instances_with_their_own_places_run_side_by_side(lab, headgate, link):
    second = lab.link(link.client, link.edge, 1)
    other = lab.headgate(second)
    headgate.start(RULES)
    other.start(RULES + "metrics: off")
    assert len(link.deliver(FRAMES)) == len(second.deliver(FRAMES)) == 10

    # The options win over the environment, which names the first instance.
    headgate.cli("detach", "--run-dir", other.run_dir, "--pin-dir", other.pin_dir,
                 "--state-dir", other.state_dir)
    assert link.xdp() and not second.xdp()


def test_a_second_daemon_is_refused_and_the_first_goes_on(headgate, link):
    headgate.start(RULES)
    attached = link.xdp()
    assert_one_line(headgate.refused_start(), "already")
    assert link.xdp() == attached and headgate.json("status")["daemon"]


@pytest.mark.parametrize("mode", ["xdpdrv", "xdpgeneric"])
def test_another_program_is_named_and_never_removed(headgate, link, tmp_path, mode):
    program = tmp_path / "foreign.o"
    run("clang", "-O2", "-g", "-target", "bpf", "-c", Path(__file__).with_name("foreign.bpf.c"),
        "-idirafter", "/usr/include/" + sysconfig.get_config_var("MULTIARCH"), "-o", program)
    link.edge.run("ip", "link", "set", link.name, mode, "object", program, "section", "xdp")
    theirs = link.xdp()

    assert_one_line(headgate.refused_start(RULES), link.name, "their_balancer")
    headgate.cli("detach")
    assert link.xdp() == theirs


def test_an_interface_of_the_wrong_kind_attaches_none(headgate, link):
    headgate.interfaces.append("lo")
    assert_one_line(headgate.refused_start(RULES), "lo", "Ethernet")
    assert_gone(headgate, link)


def test_no_interface_at_all(headgate):
    headgate.interfaces = []
    result = headgate.cli(*headgate.run_arguments(RULES), status=None)
    assert result.returncode in (1, 2) and "-i" in result.stderr


def test_missing_privileges(headgate, link):
    assert_one_line(headgate.refused_start(RULES, wrapper=WITHOUT_CAPABILITIES), "CAP_BPF")
    assert_gone(headgate, link)


def test_a_kernel_is_judged_by_its_features_and_not_its_version(headgate, link):
    headgate.start(RULES, wrapper=["setarch", "--uname-2.6"])
    assert link.xdp()


def test_a_pin_folder_outside_a_bpffs(headgate, link, tmp_path):
    assert_one_line(headgate.refused_start(RULES, "--pin-dir", tmp_path / "pins"), "mount")
    assert link.xdp() is None


def test_a_bad_file_attaches_nothing(headgate, link):
    message = headgate.refused_start("rules:\n  - name: web\n    rate: fast\n")
    assert message.startswith(f"{headgate.rules_path}:3:")
    assert_gone(headgate, link)


def test_a_failed_start_leaves_the_kept_program_enforcing(headgate, link):
    headgate.start(RULES).kill()
    attached = link.xdp()
    headgate.refused_start(RULES, "-i", "lo")
    assert link.xdp() == attached
    assert len(link.deliver(FRAMES)) == 10
