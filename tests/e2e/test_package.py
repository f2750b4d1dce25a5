# SPDX-License-Identifier: MIT
"""What `make install`, `make deb` and `make image` deliver. vm/test_service.py adds systemd."""

import json
import os
import re
import shutil
import socket

import pytest

from harness import sandbox
from harness.container import Pod
from harness.daemon import by_name
from harness.network import count_datagrams
from harness.packets import SOURCE, icmp, udp
from harness.process import HEADGATE, REPOSITORY, run, wait_until
from harness.service import WITH_UNIT_CAPABILITIES, unit_setting

BUILD_S = 600
# -Wcast-qual stands for a newer compiler's warnings. Optimizing would take most of the time.
USERS_FLAGS = ["CFLAGS=-O0 -flto -std=c11 -Wcast-qual", "CPPFLAGS=-D_FORTIFY_SOURCE=3",
               "LDFLAGS=-Wl,--as-needed", "WERROR="]

pytestmark = [pytest.mark.xdist_group("package"), pytest.mark.unsanitized]


@pytest.fixture(scope="module")
def installed():
    """A prefix, an unpacked package and an image, made in a fresh clone that is then deleted."""
    top = sandbox.ROOT / "package"
    origin, clone = top / "origin", top / "clone"
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "--git-dir", origin,
           "--work-tree", REPOSITORY]
    run("git", "init", "--bare", origin)
    run(*git, "add", ".", cwd=REPOSITORY)
    run(*git, "commit", "--message", "The working tree")
    run("git", "clone", "--depth", 1, origin.as_uri(), clone)
    run("make", "-C", clone, "-j2", *USERS_FLAGS, "install", f"PREFIX={top}/prefix",
        timeout=BUILD_S)
    run("make", "-C", clone, "-j2", "deb", "image", timeout=BUILD_S)
    shutil.move(*clone.glob("build/*.oci.tar"), top / "image.tar")
    run("dpkg-deb", "--extract", *clone.glob("build/*.deb"), top / "deb")

    rules = top / "prefix/etc/headgate/headgate.yaml"
    rules.write_text(rules.read_text() + "# edited\n")
    run("make", "-C", clone, "install", f"PREFIX={top}/prefix")
    shutil.rmtree(clone)
    yield top
    shutil.rmtree(top)


@pytest.mark.parametrize("tree", ["prefix", "deb"])
@pytest.mark.slow
def test_the_units_command_limits_once_an_interface_is_named(installed, headgate, link, tree):
    root = installed / tree
    command = [f"{root}{word}" if tree == "deb" and word.startswith("/") else word
               for word in unit_setting("ExecStart", root / "lib/systemd/system/headgate.service")]
    hide_checkout = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs empty "$0" && exec "$@"',
                     REPOSITORY]
    assert "interface" in link.edge.run(*command, env=headgate.env, status=1).stderr

    rules = root / "etc/headgate/headgate.yaml"
    rules.write_text(rules.read_text().replace("#interfaces: [eth0]", f"interfaces: [{link.name}]"))
    systemd = link.edge.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind(str(headgate.folder / "notify"))
    daemon = link.edge.start(*hide_checkout, *WITH_UNIT_CAPABILITIES, *command,
                             env={**headgate.env, "NOTIFY_SOCKET": systemd.getsockname()})
    assert systemd.recv(100) == b"READY=1"
    assert 200 <= len(link.deliver([icmp(SOURCE[4])] * 20000)) < 20000
    assert headgate.json("status")["protect"]["mode"] == "on"
    assert daemon.stop() == 0 and link.xdp()


@pytest.fixture
def pod(installed, headgate, link):
    link.edge.ip(f"route add default via {link.client_address[4]}")
    return Pod(headgate, installed / "image.tar")


def started(pod):
    container = pod.start()
    container.wait_for(lambda: pod.passes("startup"), "its startup probe passed")
    assert pod.passes("liveness") and pod.passes("readiness")
    return container


@pytest.mark.slow
def test_the_image_limits_with_its_own_rules(pod, link):
    del pod.volumes["rules"]
    started(pod)
    assert 200 <= len(link.deliver([icmp(SOURCE[4])] * 20000)) < 20000
    pod.execute("headgate", "pause")
    assert pod.passes("liveness") and not pod.passes("readiness")


@pytest.mark.slow
def test_replacing_the_container_leaves_no_gap_and_loses_no_state(pod, link):
    pod.rules.write_text(pod.rules.read_text().replace(
        "rules: []", "rules: [{name: few, match: {ports: 9}, rate: 1/day, burst: 3}]"))
    container = started(pod)
    pod.execute("headgate", "ban", "203.0.113.9", "--for", "1h")
    pod.execute("headgate", "set", "few", "rate=2/day")
    frame = udp(SOURCE[4], to=link.edge_address[4])
    assert len(link.deliver([frame] * 5)) == 3
    server, program = link.edge.udp_server(9), link.xdp()
    flood = link.flood(frame, rate=2000, seconds=300)
    for signal in ("TERM", "KILL"):
        pod.signal(signal)
        wait_until(lambda: not container.running, "the container to end")
        container = started(pod)
    sent = flood.stop().packets

    assert link.xdp() == program and count_datagrams(server) == 0
    assert link.deliver([udp("203.0.113.9", 10)]) == []
    assert "2/day" in pod.execute("headgate", "config").stdout
    few = by_name(json.loads(pod.execute("headgate", "stats", "--json").stdout))["few"]
    assert (few["admitted"], few["limited"]) == (3, 2 + sent)


@pytest.mark.slow
def test_the_container_needs_each_capability_that_it_is_granted(pod, link):
    for name in pod.container["securityContext"]["capabilities"]["add"]:
        container = pod.start(without=name)
        assert container.wait() == 1 and f"lacks CAP_{name}" in container.log
    started(pod)
    assert link.xdp()


@pytest.mark.slow
def test_both_ways_install_the_same_files(installed):
    def names(tree):
        return {path.name.removesuffix(".gz").replace("copyright", "LICENSE")
                for path in (installed / tree).rglob("*") if path.is_file()}
    assert names("prefix") == names("deb")


@pytest.mark.parametrize("tree, program", [("prefix", "sbin"), ("deb", "usr/sbin")])
@pytest.mark.slow
def test_the_installed_rules_include_their_folder(installed, tmp_path, tree, program):
    folder = shutil.copytree(installed / tree / "etc/headgate", tmp_path / "headgate")
    (folder / "rules.d/own.yaml").write_text("deny: [192.0.2.1]")
    result = run(installed / tree / program / "headgate", "check", "--json",
                 "-c", folder / "headgate.yaml")
    assert json.loads(result.stdout)["deny"] == 1


@pytest.mark.slow
def test_the_manual_is_installed_without_the_developers_pages(installed):
    docs = installed / "prefix/share/doc/headgate/docs"
    assert (docs / "install.md").exists() and not (docs / "dev").exists()


@pytest.mark.slow
def test_the_manuals_way_to_uninstall_leaves_only_the_rules(installed, tmp_path):
    prefix = shutil.copytree(installed / "prefix", tmp_path / "prefix")
    manual = (REPOSITORY / "docs/install.md").read_text()
    run("sh", "-ec", re.search(r"^rm -r (sbin/.*?[^\\])$", manual, re.M | re.S)[0], cwd=prefix)
    assert [path.name for path in prefix.rglob("*") if path.is_file()] == ["headgate.yaml"]


@pytest.mark.slow
def test_installing_again_keeps_the_rules(installed):
    assert (installed / "prefix/etc/headgate/headgate.yaml").read_text().endswith("# edited\n")


@pytest.mark.slow
def test_systemd_accepts_the_unit(installed):
    result = run("systemd-analyze", "verify",
                 installed / "prefix/lib/systemd/system/headgate.service",
                 env={**os.environ, "MANPATH": str(installed / "prefix/share/man")})
    assert "headgate" not in result.stdout + result.stderr


def commands():
    return re.findall(r"^  ([a-z]+) ", run(HEADGATE, "--help").stdout, re.MULTILINE)


def options(command):
    return re.findall(r"^ +(?:-., )?(--[a-z-]+)", run(HEADGATE, command, "--help").stdout,
                      re.MULTILINE)


@pytest.mark.slow
def test_the_man_pages_have_every_command_option_and_key(installed):
    def page(name):
        result = run("man", "--warnings", "-M", installed / "prefix/share/man", name,
                     env={**os.environ, "MANWIDTH": "1000"})
        assert not result.stderr and not re.search(r"@[A-Z]+@|\*\*|^ *\|", result.stdout, re.M)
        return result.stdout

    text = page("headgate")
    for command in commands():
        assert f"headgate {command} [OPTION]" in text
        assert all(option in text for option in options(command))
        assert run(HEADGATE, command, "--help").stdout.split("example: ")[-1] in text
    keys = re.findall(r"(\w+):\s", run(HEADGATE, "config", "--default").stdout)
    assert set(keys) <= set(page("headgate.yaml").split())


def complete(line, cwd=None, env=None):
    script = ('source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _headgate "$1" "${!#}"; '
              'echo "${COMPREPLY[@]}"')
    return run("bash", "-c", script, REPOSITORY / "scripts/packaging/completion.bash", HEADGATE,
               *line.split(" "), cwd=cwd, env=env).stdout.split()


def test_completion_knows_every_command_and_option():
    assert complete("") == commands()
    for command in commands():
        assert complete(f"{command} --") == options(command)


def test_completion_of_values(headgate):
    headgate.start("rules: [{name: web, rate: 1/s}, {name: dns, rate: 1/s}]")
    for line, expected in [("run --keep -i l", "lo"), ("check -c head", "headgate.yaml"),
                           ("--run-dir run rep", "replay"), ("replay --json h", "headgate.yaml"),
                           ("set --for 1m ", "web dns"), ("set web ", ""), ("pause --for ", "")]:
        assert complete(line, headgate.folder, headgate.env) == expected.split(), line
