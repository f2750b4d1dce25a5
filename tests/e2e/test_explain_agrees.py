# SPDX-License-Identifier: MIT
"""`explain` says what the next real packet meets. $HEADGATE_SEEDS asks for a longer search.

No limit here refills while a test runs, and no rule looks at more than the source, which is all
that `explain` is told.
"""

import os
import random

import pytest
import yaml

from harness.packets import sized
from model.generate import LIMITS, SOURCE_PREFIXES, SOURCES

pytestmark = pytest.mark.usefixtures("one_day")

FULL_SIZE = 1500  # `explain` speaks of such packets under a byte rate
MARKS = SOURCE_PREFIXES + ["2001:db8:1::2/128", "2001:db8:1::/56", "64:ff9b::c000:201/128"]


def random_limit(rng, algorithm, in_bytes):
    count = rng.randint(1, 12)
    if in_bytes:
        size = f"{65536 + count * 1000}B"
        if algorithm == "token-bucket":
            return {"rate": "1kB/day", "burst": size}
        return {"rate": f"{size}/day"}
    if algorithm == "token-bucket":
        return {"rate": "1/day", "burst": count}
    return {"rate": rng.choice([f"{count}/day", f"{count + 1}/2day"])}


def random_rule(rng, name):
    rule = {"name": name}
    if rng.random() < 0.4:
        rule["match"] = {"from": rng.sample(SOURCE_PREFIXES, 3)}
        if rng.random() < 0.4:
            rule["always"] = rng.choice(["pass", "drop"])
    if rule.get("always") != "pass" and rng.random() < 0.25:
        rule["spare"] = ["trusted"]
    if "always" in rule:
        return rule
    algorithm = rng.choice(list(LIMITS))
    in_bytes = algorithm not in ("leaky-bucket", "sliding-log") and rng.random() < 0.2
    rule |= {"algorithm": algorithm, **random_limit(rng, algorithm, in_bytes)}
    if rng.random() < 0.3:
        rule["action"] = "observe"
    if rng.random() < 0.1:
        return rule | {"per": "all"}
    if rng.random() < 0.5:
        rule["per"] = {"ipv4": rng.choice([16, 24, 32]), "ipv6": rng.choice([48, 64, 128])}
    prefixes = rng.sample(SOURCE_PREFIXES, 4)
    groups = [group for group in (prefixes[:2], prefixes[2:]) if rng.random() < 0.4]
    if "spare" not in rule and rng.random() < 0.7:
        groups.append("trusted")
    if groups:
        rule["overrides"] = [{"from": group, **random_limit(rng, algorithm, in_bytes)}
                             for group in groups]
    if "action" not in rule and rng.random() < 0.2:
        rule["ban"] = {"after": 4, "for": "1h"}
    return rule


def random_file(rng):
    file = {"sources": 1024, "nat64": ["2001:db8:2:64::/96"],
            "rules": [random_rule(rng, f"r{n}") for n in range(rng.randint(1, 4))]}
    for key in "allow", "deny":
        if rng.random() < 0.3:
            file[key] = rng.sample(SOURCE_PREFIXES[:2] + SOURCE_PREFIXES[4:8], 1)
    print(yaml.safe_dump(file, default_flow_style=None))
    return file


def counted(headgate):
    """Packets by verdict and reason."""
    return {(labels["verdict"], labels["reason"]): value
            for name, labels, value in headgate.metrics().samples
            if name == "headgate_packets_total"}


def compare(headgate, link, source):
    facts, before = headgate.json("explain", source), counted(headgate)
    delivered = link.deliver([sized(source, FULL_SIZE)])
    met = [key for key, value in counted(headgate).items() if value > before.get(key, 0)]
    assert (facts["verdict"], facts["reason"]) in met, facts
    assert bool(delivered) == (facts["verdict"] == "pass"), facts


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADGATE_SEEDS", 6))))
@pytest.mark.sampled(every=5)
def test_the_next_packet_gets_the_verdict_and_reason(headgate, link, seed):
    rng = random.Random(seed)
    headgate.start(random_file(rng))
    sources = rng.sample(SOURCES, 5)
    for _ in range(40):
        step, source = rng.random(), rng.choice(sources)
        if step < 0.25:
            command = rng.choice(["trust"] * 6 + ["untrust", "untrust", "ban", "unban"])
            print(command, mark := rng.choice(MARKS))
            headgate.cli(command, mark, status=None)
        elif step < 0.28:
            headgate.write(random_file(rng))
            headgate.cli("reload", "--force")
        elif step < 0.5:
            link.deliver([sized(source, FULL_SIZE)] * rng.choice([1, 3, 20]))
        compare(headgate, link, source)


@pytest.mark.parametrize("algorithm", ["token-bucket", "fixed-window", "sliding-log"])
@pytest.mark.parametrize("wide", ["2001:db8:1::/48", "2001:db8:1::/64"])
@pytest.mark.sampled(every=3)
def test_narrow_trust_inside_wide_trust(headgate, link, algorithm, wide):
    headgate.start({"rules": [{"name": "web", "algorithm": algorithm, "rate": "1/day",
                               "overrides": [{"from": "trusted", "rate": "3/day"}]}]})
    headgate.cli("trust", wide, "2001:db8:1::1/128")
    for source in ["2001:db8:1::1"] * 4 + ["2001:db8:1::2"] * 4:
        compare(headgate, link, source)


def test_a_source_with_few_tokens_that_was_never_refused_is_not_called_limited(headgate, link):
    headgate.start("rules: [{name: web, rate: 10/s, burst: 100}]")
    link.deliver([sized(SOURCES[0], FULL_SIZE)] * 99)
    compare(headgate, link, SOURCES[0])


def test_the_reason_for_a_source_that_is_spared_or_only_observed(headgate, link):
    headgate.start("""
        rules:
          - {name: watch, rate: 1/day, action: observe, spare: trusted}
          - {name: office, match: {from: 192.0.2.1}, always: pass}
    """)
    headgate.cli("trust", "192.0.2.2")
    for source in ["192.0.2.1", "192.0.2.2", "192.0.2.3"] * 2:
        compare(headgate, link, source)
