# SPDX-License-Identifier: MIT
"""A retransmission may borrow the tokens that forged or shed packets have spent."""

import random

import pytest

from harness.capture import SECOND
from harness.packets import ACK, EDGE, SOURCE, SYN, quic, tcp, udp

LIMIT = "{name: limit, match: {new: true}, rate: 20/s, burst: 64}"
PROTECTED = f"{{protect: on, rules: [{LIMIT}]}}"
SHEDDERS = {
    "protect": f"{{protect: {{floor: 10/s}}, rules: [{LIMIT}]}}",
    "seen": f"rules: [{LIMIT}, {{name: cap, per: all, rate: 10/s, spare: seen}}]",
}


def syn(source, port, number):
    return tcp(source, source_port=port, sequence=number, tcp_options=b"\2\4\5\xb4")


def initial(source, port, number):
    start = quic(source)[-1200:][:5] + b"\x08" + number.to_bytes(4, "little") * 4
    return udp(source, 443, source_port=port, payload=start.ljust(1200, b"\0"))


def passes(replay, rules, trace):
    """Takes (seconds, frame) pairs in any order, and answers in that order."""
    order = sorted(range(len(trace)), key=lambda index: trace[index][0])
    verdicts = replay.verdicts(rules, [(int(trace[i][0] * SECOND), trace[i][1]) for i in order])
    return [verdict.startswith("pass") for _, verdict in sorted(zip(order, verdicts))]


def forged(build, source, seconds, per_s=2000):
    """Its ports repeat, but not its numbers."""
    rng = random.Random(1)
    return [(n / per_s, build(source, rng.randrange(1000, 1500), rng.getrandbits(32)))
            for n in range(seconds * per_s)]


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("build", [syn, initial])
def test_a_client_whose_address_is_forged_needs_one_retransmission(replay, build, version):
    first = [(0.5102 + n // 4, build(SOURCE[version], 40000 + n, n)) for n in range(8)]
    again = [(at_s + 1, frame) for at_s, frame in first]
    flood = forged(build, SOURCE[version], 3)
    passed = passes(replay, PROTECTED, first + again + flood)
    assert not any(passed[:8]) and all(passed[8:16])
    # The loans are repaid, so the source as a whole has kept to its limit.
    assert sum(passed) == 64 + 59


@pytest.mark.parametrize("rules, loan", [(PROTECTED, 4), (f"rules: [{LIMIT}]", 0),
                                         (PROTECTED.replace("on,", "observe,"), 0)])
def test_an_offender_who_retransmits_gains_a_sixteenth_of_a_burst_once(replay, rules, loan):
    trace = [(n / 2000 + late_s, syn(SOURCE[4], 1000 + n, n))
             for n in range(4000) for late_s in (0, 1)]
    assert sum(passes(replay, rules, trace)) == 64 + 59 + loan


@pytest.mark.parametrize("build", [syn, initial])
def test_one_frame_that_is_sent_again_and_again_borrows_once(replay, build):
    trace = [(n / 1000, build(SOURCE[4], 1000, 1)) for n in range(3000)]
    assert sum(passes(replay, PROTECTED, trace)) == 64 + 59


def strangers(seconds):
    """The first frame is an answer, which shows that the port is open."""
    return [(0, tcp(EDGE[4], 1000, SYN | ACK, source_port=443, to="10.0.0.0", acknowledged=1)),
            *((n / 1000, syn(f"10.0.{n >> 8}.{n & 255}", 1000, n)) for n in range(seconds * 1000))]


@pytest.mark.parametrize("shedder", SHEDDERS)
def test_a_forger_takes_no_loan_from_his_victim_in_a_flood_of_strangers(replay, shedder):
    first = [(3.5102 + n / 5, syn(SOURCE[4], 40000 + n, n)) for n in range(20)]
    again = [(at_s + 1, frame) for at_s, frame in first]
    passed = passes(replay, SHEDDERS[shedder],
                    first + again + forged(syn, SOURCE[4], 9) + strangers(9))
    assert not any(passed[:20]) and all(passed[20:40])


@pytest.mark.parametrize("shedder", SHEDDERS)
def test_a_crowd_at_its_limit_needs_one_retransmission_in_a_flood(replay, shedder):
    flood = strangers(8)
    times = [2.0005] * 64 + [2.0005 + n / 20 for n in range(1, 80)]
    first = [(at_s, syn(SOURCE[4], 40000 + n, n)) for n, at_s in enumerate(times)]
    # Who must retransmit depends on earlier retransmissions, so this repeats until it settles.
    lost, again = None, []
    while lost != again:
        again = lost or []
        passed = passes(replay, SHEDDERS[shedder], first + again + flood)
        lost = [(at_s + 1, frame) for (at_s, frame), is_in in zip(first, passed) if not is_in]
    assert len(again) > 64 and all(passed[len(first):][:len(again)])
