# SPDX-License-Identifier: MIT
"""The runbook's commands."""

import re
import time

import pytest

from harness.packets import SYN
from harness.process import HEADGATE, REPOSITORY, wait_until
from model.floods import FLOODS, flood, real_traffic


def frames_of(trace):
    return [frame for _, frame in trace]


def attack(link, kind, rate=5000):
    return link.play(frames_of(flood(FLOODS[kind], seconds=1)), rate)


def wait_for_record(headgate):
    wait_until(lambda: headgate.cli("suggest", "--live", status=None).returncode == 0, "a record")


def advised(headgate):
    return [rule["match"] for rule in headgate.json("suggest", "--live")["rules"]]


def shell(headgate, command):
    env = headgate.env | {"PATH": f"{HEADGATE.parent}:{headgate.env['PATH']}"}
    return headgate.namespace.run("bash", "-euo", "pipefail", "-c", command, env=env)


# For each section of the runbook, the flood that its commands must stop.
RUNBOOK = {"The usual response": "udp-prefix", "One heavy source": "one-source",
           "A rule by hand": "udp-one-length", "A slow botnet": "three-networks",
           "Afterwards": None}


@pytest.mark.timed
@pytest.mark.slow
def test_the_runbook_stops_each_flood(headgate, link):
    page = (REPOSITORY / "docs/under-attack.md").read_text()
    sections = {title: commands
                for title, text in re.findall(r"^## (.*)\n((?s:.*?))(?=^## |\Z)", page, re.M)
                if (commands := "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)))}
    assert list(sections) == list(RUNBOOK)
    headgate.start("rules: []")
    link.play(frames_of(real_traffic(0)), 600, seconds=300)
    wait_for_record(headgate)
    real = frames_of(real_traffic(1, seconds=1))
    for title, kind in RUNBOOK.items():
        for rule in headgate.json("status")["rules"]:
            headgate.cli("rule", "remove", rule["name"])
        if kind:
            player = attack(link, kind)
            wait_until(lambda: title != "The usual response" or advised(headgate), "advice")
        shell(headgate, sections[title])
        if kind:
            player.stop()
            more = frames_of(flood(FLOODS[kind], 1, seconds=1))
            if title == "A slow botnet":  # The rule limits only connections.
                more = [frame for frame in more if frame[47] == SYN]
            first_tries = set(link.deliver(real))
            time.sleep(0.2)
            passed = first_tries | set(link.deliver(more + real))
            bursts = 3 * 50 * (title == "A slow botnet")
            assert len(passed & set(more)) <= bursts + 0.25 * len(more), title
            assert passed >= set(real), title


@pytest.mark.parametrize("kind", ["udp-one-length", "dns-other-domain", "syn-one-ttl", "ack",
                                  "ntp-reflection"])
@pytest.mark.sampled(every=5)
def test_protect_stops_the_floods_that_the_runbook_leaves_to_it(headgate, link, kind):
    headgate.start({"protect": {"floor": "100/s"}, "rules": []})
    frames = frames_of(flood(FLOODS[kind], seconds=1))
    started = time.monotonic()
    passed = link.deliver(frames)
    # Unused ports share four floors at first, and have saved half a second of those.
    allowed = 4 * 100 * (0.5 + time.monotonic() - started)
    assert len(passed) <= allowed + 0.03 * len(frames) < len(frames)
