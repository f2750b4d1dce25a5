# SPDX-License-Identifier: MIT
"""The ways in that the README gives: `make install` and scripts/run."""

import re

import pytest

from harness.capture import at_once, pcap
from harness.packets import SOURCE, udp
from harness.process import REPOSITORY, run

BUILD_S = 600

pytestmark = pytest.mark.unsanitized


def test_make_install_gives_a_program_that_stands_alone(tmp_path):
    run("make", "-C", REPOSITORY, "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/edge",
        timeout=BUILD_S)
    (tmp_path / "capture").write_bytes(pcap(at_once([udp(SOURCE[4])])))
    hide_checkout = f'mount -t tmpfs empty "{REPOSITORY}" && exec "$@"'
    result = run("unshare", "--mount", "sh", "-c", hide_checkout, "sh",
                 tmp_path / "opt/edge/sbin/headgate", "replay", "--verdicts", "capture",
                 cwd=tmp_path)
    assert result.stdout == "1 pass unmatched\n"


@pytest.mark.timed
def test_the_demo_cuts_the_flooder_and_spares_the_client():
    text = run(REPOSITORY / "scripts/run", timeout=BUILD_S).stdout
    tried, served, limit = map(int, re.search(
        r"flooder tried (\d+) .* got (\d+); its limit allows (\d+)", text).groups())
    assert 0 < served <= limit < tried
    assert re.search(r"polite client got (\d+) of \1\b", text)
    sent, shed = map(int, re.search(r"sent (\d+) SYNs, and headgate shed (\d+)", text).groups())
    assert shed > sent / 2 and "First-time clients got 30 of 30" in text


@pytest.mark.slow
@pytest.mark.timed
def test_the_fleet_demo_holds_three_hosts_to_one_limit():
    text = run(REPOSITORY / "scripts/run", "--fleet", timeout=BUILD_S).stdout
    served, limit = map(int, re.search(r"got (\d+); its limit allows (\d+)", text).groups())
    assert 0.7 * limit < served < 1.2 * limit
    assert text.count(" agree") == 2


@pytest.mark.timed
@pytest.mark.slow
def test_the_incident_demo_names_a_forged_flood_and_stops_it():
    text = run(REPOSITORY / "scripts/run", "--incident", timeout=BUILD_S).stdout
    before, during, after = [tuple(map(int, pair)) for pair in re.findall(
        r"gets (\d+) packets a second from players, and (\d+) forged", text)]
    assert before[1] == 0 and 10 * after[1] < during[1] and after[0] > 0
    assert "ffffffff54" in text and re.search("in other rows|too light to list", text)


def test_scripts_run_with_arguments_is_headgate_run(headgate, link):
    headgate.write("rules: [{name: udp, rate: 1/day, burst: 3}]")
    daemon = link.edge.start("env", "--chdir", headgate.folder, REPOSITORY / "scripts/run",
                             "-c", headgate.rules_path.name, "-i", link.name, env=headgate.env)
    daemon.wait_for_log("ready")
    assert len(link.deliver([udp(SOURCE[4])] * 10)) == 3
    assert daemon.stop() == 0
