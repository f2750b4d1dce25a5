# SPDX-License-Identifier: MIT
"""`spare: seen`: whoever comes back is spared, and a forger of random sources is not."""

import random
import struct
import time

import pytest

from harness.capture import SECOND, pcap
from harness.daemon import by_name
from harness.packets import ACK, EDGE, SOURCE, SYN, icmp, quic, tcp, udp

STRICT = "rules: [{name: first, always: drop, match: {ttl: 64}, spare: seen}]"
NEIGHBOUR = {4: "192.0.2.2", 6: "2001:db8:2::1"}


def passes(replay, *trace, rules=STRICT):
    """Takes (seconds, frame) pairs."""
    verdicts = replay.verdicts(rules, [(int(at_s * SECOND), frame) for at_s, frame in trace])
    return [verdict.startswith("pass") for verdict in verdicts]


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("build", [tcp, quic, udp, icmp])
@pytest.mark.sampled(every=5)
def test_a_repeat_counts_from_a_fifth_of_a_second_to_six(replay, build, version):
    frame, other = build(SOURCE[version]), build(NEIGHBOUR[version])
    assert passes(replay, (0, frame), (0.01, other), (0.17, frame), (0.2, frame),
                  (6.01, other)) == [False, False, False, True, True]
    assert passes(replay, (0, frame), (0.15, frame), (6.15, frame)) == [False, False, True]
    assert passes(replay, (0, frame), (7, frame)) == [False, False]


@pytest.mark.parametrize("build, is_like", [(tcp, False), (quic, False), (udp, True)])
def test_only_plain_udp_may_come_back_from_another_port(replay, build, is_like):
    assert passes(replay, (0, build(SOURCE[4], 443)), (1, build(SOURCE[4], 444)),
                  (1, build(SOURCE[4], 443, source_port=5))) == [False, False, is_like]


def test_a_source_that_came_back_is_seen_at_that_port_until_an_hour_after_its_last(replay):
    syn = [tcp("2001:db8:1::%x" % port, source_port=port) for port in range(1, 5)]
    rules = STRICT.replace("ttl: 64", "new: true")
    assert passes(replay, (0, syn[0]), (1, syn[0]), (1, syn[1]), (1, tcp(SOURCE[6], 22)),
                  (1, quic(SOURCE[6])), (3601, tcp(SOURCE[6], 443, ACK)), (7201, syn[2]),
                  (7201 + 3605, syn[3]), rules=rules) == [
        False, True, True, False, False, True, True, False]


def test_a_packet_that_an_earlier_rule_refused_counts(replay):
    rules = STRICT.replace("[", "[{name: low, always: drop, match: {ttl: 1}}, ", 1)
    assert passes(replay, (0, udp(SOURCE[4], ttl=1)), (1, udp(SOURCE[4])),
                  rules=rules) == [False, True]


def flood(sources, per_s, clients, forged=udp("10.0.0.0", 53)):
    """A capture of one-packet sources, with `clients` as (seconds, frame) among them."""
    header, record = pcap([])[:24], pcap([(0, forged)])[24:]
    [start_s] = struct.unpack_from("<I", record)
    clients, parts = sorted(clients), [header]
    for number in range(sources):
        while clients and clients[0][0] <= number / per_s:
            at_s, frame = clients.pop(0)
            parts.append(pcap([(int(at_s * SECOND), frame)])[24:])
        parts.append(struct.pack("<II", start_s + number // per_s,
                                 number % per_s * SECOND // per_s) +
                     record[8:42] + struct.pack("!I", 0x10000000 + number * 37) + record[46:])
    assert not clients
    return b"".join(parts)


@pytest.mark.parametrize("seconds", [1, pytest.param(14, marks=pytest.mark.slow)])
def test_a_flood_of_new_sources_is_refused_and_evicts_nobody(replay, seconds):
    rng, sources = random.Random(1), seconds * 500_000
    clients = []
    for number in range(2000):
        frame = udp(f"192.0.{number // 250}.{number % 250}", 53)
        first_s = rng.uniform(0, seconds * 0.4)
        clients += [(first_s, frame), (first_s + rng.uniform(0.201, min(6, seconds / 2)), frame),
                    (seconds - 0.01, frame)]
    rules = "sources: 1024\n" + STRICT.replace(
        "[", "[{name: real, rate: 1/s, per: all, burst: 1, match: {from: 192.0.0.0/8}, "
             "spare: seen, action: observe}, ", 1)
    counted = by_name(replay.counters(rules, flood(sources, 500_000, clients)))
    assert counted["real"]["spared"] in range(4000, 4060)
    assert counted["first"]["spared"] - counted["real"]["spared"] <= 0.03 * sources


@pytest.mark.slow
def test_protect_sheds_syns_that_overflow_the_table_and_admits_each_retry(replay):
    per_s, seconds = 1_200_000, 9
    clients = [(5 + number / 1999 + wait_s, tcp(f"192.0.{number // 250}.{number % 250}", ttl=ttl))
               for number in range(1000) for wait_s, ttl in ((0, 62), (3.1, 63))]
    syn_ack = tcp(EDGE[4], 1, SYN | ACK, source_port=443, to=SOURCE[4])
    capture = flood(per_s * seconds, per_s, [(0, syn_ack), *clients], tcp("10.0.0.0"))
    rules = {"protect": "on", "rules": [
        {"name": name, "match": {"ttl": ttl}, "always": "drop", "action": "observe"}
        for name, ttl in (("first", 62), ("retry", 63))]}
    reasons = {row["reason"]: row["packets"]
               for row in replay.counters(rules, capture, "--to", EDGE[4])["reasons"]}
    # A first try that finds no room passes at once, and needs no retry.
    assert reasons["retry"] + reasons["first"] >= 1000 and reasons["first"] < 50
    assert reasons["(protect)"] >= 0.97 * per_s * seconds


def test_it_needs_no_daemon_and_outlasts_a_restart(headgate, link):
    early, late = [udp(SOURCE[4])], [tcp(SOURCE[6])]
    headgate.start(STRICT)
    assert "clsact" not in link.edge.run("tc", "qdisc").stdout
    for frames in (early, late):
        assert link.deliver(frames) == []
        time.sleep(0.2)
        assert link.deliver(frames) == frames
        headgate.daemon.kill()
    headgate.start(STRICT)
    other_ports = [udp(SOURCE[4], source_port=5), tcp(SOURCE[6], source_port=5)]
    assert link.deliver([*other_ports, udp(SOURCE[4], 10)]) == other_ports
    assert headgate.json("status")["tables"]["seen"]["used"] == 2


def test_explain_says_where_an_address_is_seen(headgate, link):
    headgate.start(
        "rules: [{name: dns, match: {proto: udp, ports: 53}, always: drop, spare: seen}]")
    before = headgate.json("explain", SOURCE[4])
    assert "dropped by rule dns" in before["answer"] and "has not come before" in before["answer"]
    link.deliver([udp(SOURCE[4], 53)])
    time.sleep(0.2)
    link.deliver([udp(SOURCE[4], 53)])
    after = headgate.json("explain", SOURCE[4])
    assert after["rules"][0]["spared"] and "dropped" not in after["answer"]
    assert [(each["service"], round(each["seconds_left"], -2)) for each in after["seen"]] == [
        ("udp/53", 3600)]
    assert "seen       at udp/53, for another" in headgate.cli("explain", SOURCE[4]).stdout
