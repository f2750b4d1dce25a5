# SPDX-License-Identifier: MIT
"""The examples in --help, run by a shell against a real daemon."""

import re

from harness.capture import evenly, pcap
from harness.packets import tcp
from harness.process import HEADGATE, run

# These parse, and then need what this test lacks: an eth0, a Redis, a flood or a past incident.
MAY_FAIL = ("run ", "fleet ", "suggest --live ", "incident ")


def examples(*command):
    return re.findall(r"^example: headgate (.*)", run(HEADGATE, *command, "--help").stdout, re.M)


def test_every_command_has_an_example_that_works(headgate, link):
    headgate.start("rules: [{name: web, rate: 1/day, burst: 1}]")
    link.play([tcp("192.0.2.1")], 2000)
    (headgate.folder / "rules.yaml").write_text("rules: []")
    (headgate.folder / "feed.txt").write_text("203.0.113.7\n")
    (headgate.folder / "traffic.pcap").write_bytes(pcap(evenly(tcp("192.0.2.1"), 100, 10)))
    commands = re.findall(r"^  ([a-z]+) ", run(HEADGATE, "--help").stdout, re.M)
    assert examples() and commands[-1] == "detach"
    for command in commands:
        assert {example.split()[0] for example in examples(command)} == {command}
        for example in examples(command):
            result = link.edge.run("sh", "-c", f'exec "$0" {example}', HEADGATE, env=headgate.env,
                                   cwd=headgate.folder, status=None)
            allowed = (0, 1) if example.startswith(MAY_FAIL) else (0,)
            assert result.returncode in allowed, f"{example}: {result.stderr}"
