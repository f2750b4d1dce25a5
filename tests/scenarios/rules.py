# SPDX-License-Identifier: MIT
"""The rules under test."""

import collections
import re
from pathlib import Path

import yaml

from harness.process import HEADGATE, REPOSITORY, run

# `read` returns the file's text. The hosts take turns with the floods of `in_turns`, until each
# host and each flood has had one. Every host meets those of `everywhere`.
Rules = collections.namedtuple("Rules", "read in_turns everywhere", defaults=[()])

MAIN_FLOODS = ["none", "syn", "ack", "udp", "quic", "dns", "fragments", "own"]
RELEASE_0_2_0 = "2ee30ac"
SCALED_RATE = 100
CROWDED_FLOOR = 50  # Real clients cost more than forged packets, and must reach 20 times this.
PERIODS_S = {"s": 1, "m": 60, "min": 60, "h": 3600}


def _example(name):
    return (REPOSITORY / "docs/examples" / f"{name}.yaml").read_text


RULES = {
    "web-edge": Rules(_example("web-edge"), MAIN_FLOODS[2:], everywhere=MAIN_FLOODS[:2]),
    "udp-server": Rules(_example("udp-server"), MAIN_FLOODS),
    "gateway": Rules(_example("gateway"), MAIN_FLOODS),
    "built-in": Rules(lambda: run(HEADGATE, "config", "--default").stdout, MAIN_FLOODS),
    "caps": Rules(Path(__file__).with_name("caps.yaml").read_text, MAIN_FLOODS),
    "protect": Rules(lambda: "{protect: on, rules: []}",
                     ["syn", "ack", "rst", "quic", "dns", "udp", "icmp", "fragments", "reflection",
                      "odd-reflection", "carpet", "any-port", "one-source", "closed-port", "pulses",
                      "rush", "early-rush", "busy"], everywhere=["mixed", "at-start"]),
    # Users keep copies of it.
    "web-edge-0.2.0": Rules(lambda: run("git", "-C", REPOSITORY, "show",
                                        f"{RELEASE_0_2_0}:docs/examples/web-edge.yaml").stdout,
                            ["none", "syn"]),
}


def load(name):
    return yaml.safe_load(RULES[name].read())


def is_shared(rule):
    """Whether all sources draw on one budget."""
    per = rule.get("per")
    return "rate" in rule and (per == "all" or isinstance(per, dict) and per.get("ipv4") == 0)


def _packets_per_s(rule):
    """Returns None for a rate in bytes or bits."""
    rate = re.fullmatch(r"(\d+)(k?)/(\w+)", rule["rate"])
    return rate and int(rate[1]) * (1000 if rate[2] else 1) / PERIODS_S[rate[3]]


def scale_down(rule):
    """Lets a modest flood exceed a shared cap. A cap in bytes counts 1,000 for each packet."""
    rule["rate"] = f"{SCALED_RATE}/s" if _packets_per_s(rule) else f"{SCALED_RATE}kB/s"
    rule.pop("burst", None)


def allowance(rule, seconds):
    """How many packets a source that paces itself over `seconds` can count on."""
    if "rate" not in rule or is_shared(rule) or not (rate := _packets_per_s(rule)):
        return float("inf")
    return int(0.9 * (rule.get("burst", rate) + rate * seconds))
