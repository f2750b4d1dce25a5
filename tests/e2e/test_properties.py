# SPDX-License-Identifier: MIT
"""The real program agrees with the reference. $HEADGATE_SEEDS asks for a longer search."""

import os
import random
from fractions import Fraction

import pytest
import yaml

from harness.capture import EPOCH_NS, SECOND, pcap
from harness.daemon import by_name
from model.generate import LIMITS, random_file, random_trace
from model.reference import Reference

# Half of the files have the default algorithm alone; the others have another one, or all.
MIXES = [mix for others in [[name] for name in LIMITS if name != "token-bucket"] + [list(LIMITS)]
         for mix in (["token-bucket"], others)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADGATE_SEEDS", 40))))
@pytest.mark.sampled(every=5)
def test_replay_agrees_with_the_reference(replay, seed):
    rng = random.Random(seed)
    file = random_file(rng, MIXES[seed % len(MIXES)])
    reference, trace = Reference(file), []
    print(yaml.safe_dump(file, default_flow_style=None))
    for time_ns, packet in random_trace(rng, 1500):
        now = Fraction(EPOCH_NS + time_ns, SECOND)
        if not reference.is_undecided(now, packet):
            trace.append((time_ns, packet, reference.verdict(now, packet)))
    capture = pcap([(time_ns, packet.frame) for time_ns, packet, _ in trace])

    verdicts = zip(replay.verdicts(file, capture), trace, strict=True)
    for number, (verdict, (time_ns, packet, expected)) in enumerate(verdicts, 1):
        assert verdict == expected, f"packet {number}, at {time_ns} ns: {packet}"

    counters = by_name(replay.counters(file, capture))
    for rule in reference.rules:
        assert rule.counters.items() <= counters[rule.name].items()
