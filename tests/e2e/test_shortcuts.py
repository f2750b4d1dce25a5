# SPDX-License-Identifier: MIT
"""The packet path's short cuts, each at its worst case: batches, filters, leases and strays."""

import collections
import ipaddress
import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.network import sending_cpu
from harness.packets import ACK, SOURCE, tcp, udp
from harness.process import run, wait_until
from harness.program import Program, pinned_words
from test_connections import connect, listen

BURST = max(4, 2 * os.cpu_count())  # the smallest that is batched
CROWD = 1000
NOWHERE = "203.0.113.1"


class Crowd:
    """Sends a source's packet behind those of new sources, so that its charge waits in a batch."""

    def __init__(self, headgate, link, rate, burst=BURST):
        # In generic mode the program runs on the sender's CPU.
        headgate.start({"mode": "generic", "rules": [
            {"name": "udp", "match": {"proto": "udp"}, "rate": rate, "burst": burst}]})
        self.link = link
        self.cpus = sorted(os.sched_getaffinity(0))[:2]
        if len(self.cpus) < 2:
            pytest.skip("needs two CPUs")
        self._starts = (ipaddress.ip_address("11.0.0.0") + (n << 16) for n in itertools.count())

    def new_source(self):
        return next(self._starts) + CROWD

    def lead(self, source, cpu):
        """The crowd is the addresses just below `source`, each of which sends one packet."""
        self.link.flood(udp(str(source - CROWD + 1), to=NOWHERE), count=CROWD, sources=CROWD,
                        cpu=cpu).wait()

    def alone(self, source, count, cpu):
        self.link.flood(udp(str(source), to=NOWHERE), count=count, cpu=cpu).wait()


def batched(headgate):
    return headgate.metrics().sum("headgate_batched_packets_total")


@pytest.mark.parametrize("first, step", [("11.0.0.0", 1), ("2001:db8::1", 1 << 64)])
def test_on_one_cpu_every_source_gets_exactly_its_burst(headgate, link, first, step):
    Crowd(headgate, link, "1/day")
    sources = [str(ipaddress.ip_address(first) + number * step) for number in range(3 * CROWD)]
    frames = [udp(source) for source in sources[::30]] * (BURST + 2)
    random.Random(1).shuffle(frames)
    link.flood(udp(first), count=2 * len(sources), sources=len(sources), cpu=sending_cpu()).wait()
    assert batched(headgate) > 0
    assert set(collections.Counter(link.deliver(frames)).values()) == {BURST - 2}


def test_an_idle_cpu_hides_one_packet_of_a_source(headgate, link):
    crowd = Crowd(headgate, link, "1/day")
    gains = set()
    for _ in range(8):
        source, before = crowd.new_source(), headgate.rule("udp")["limited"]
        for cpu in crowd.cpus:
            crowd.lead(source, cpu)
        for cpu in crowd.cpus * 2:
            crowd.alone(source, BURST, cpu)
        gains.add(2 + 3 * BURST - (headgate.rule("udp")["limited"] - before))
    assert gains in ({1}, {0, 1})


def test_a_late_charge_refuses_no_source_within_its_limit(headgate, link):
    crowd = Crowd(headgate, link, "2/s")
    busy, idle = crowd.cpus
    for _ in range(3):
        source = crowd.new_source()
        crowd.lead(source, idle)
        time.sleep(0.5)
        crowd.alone(source, BURST - 1, busy)
        crowd.alone(crowd.new_source(), 1, idle)
        crowd.alone(source, 1, busy)
    assert batched(headgate) > 0
    assert headgate.rule("udp")["limited"] == 0


def test_a_source_cannot_gain_from_late_charges_again_and_again(headgate, link):
    """It sends its limit to one CPU, and more that waits on another CPU until it is free."""
    crowd, rounds = Crowd(headgate, link, "4/s"), 8 + 2 * BURST
    source, start_s = crowd.new_source(), time.monotonic()
    for _ in range(rounds):
        crowd.lead(source, crowd.cpus[0])
        for pause_s in (0.25, 0.2):
            time.sleep(pause_s)
            crowd.alone(source, 1, crowd.cpus[1])
            crowd.alone(crowd.new_source(), 1, crowd.cpus[0])
    allowed = BURST + 4 * (time.monotonic() - start_s) * 1.02 + len(crowd.cpus)
    assert 3 * rounds - headgate.rule("udp")["limited"] <= allowed


def test_a_burst_of_one_is_never_batched(headgate, link):
    crowd = Crowd(headgate, link, "1/day", burst=1)
    source = crowd.new_source()
    for cpu in crowd.cpus:
        crowd.lead(source, cpu)
    assert batched(headgate) == 0
    assert headgate.rule("udp")["admitted"] == CROWD


BANS_AT_ONCE = {"name": "trap", "match": {"proto": "udp", "ports": 7}, "rate": "1/day", "burst": 1,
                "ban": {"after": 1, "for": "1h"}}


@pytest.mark.parametrize("version", [4, 6])
def test_a_source_that_just_passed_meets_a_new_ban_or_list(headgate, link, version):
    source = SOURCE[version]
    frame, rules = udp(source), {"deny": ["203.0.113.0/24"], "rules": [BANS_AT_ONCE]}
    headgate.start(rules)
    for _ in range(3):
        assert link.deliver([frame] * 2) == [frame] * 2
        headgate.cli("ban", source)
        assert link.deliver([frame]) == []
        headgate.cli("unban", source)

        assert link.deliver([frame] * 2) == [frame] * 2
        for deny in ([source], rules["deny"]):
            headgate.write({**rules, "deny": deny})
            headgate.cli("reload")
            assert len(link.deliver([frame])) == (deny != [source])

    trap = udp(source, 7)
    assert link.deliver([frame, frame, trap, trap, frame]) == [frame, frame, trap]


def test_a_list_tells_apart_the_addresses_of_one_source(headgate, link):
    headgate.start({"deny": ["2001:db8::2"], "rules": [BANS_AT_ONCE]})
    passing, denied = udp("2001:db8::1"), udp("2001:db8::2")
    assert link.deliver([passing, denied] * 3) == [passing] * 3


def ban_filter(headgate):
    """Returns whether it is built, and how many of its words are in use."""
    words = pinned_words(headgate, "presence")
    header, size = 8, len(words) // 4
    return words[2 * size] & 1, sum(map(bool, words[2 * size + header:3 * size]))


def test_the_presence_filter_forgets_lifted_bans_and_no_others(headgate, link):
    headgate.start({"rules": [{**BANS_AT_ONCE, "per": {"ipv4": 21, "ipv6": 60}}]})
    wait_until(lambda: ban_filter(headgate) == (1, 0), "the filter")
    lifted = "\n".join(f"11.0.{number // 250}.{number % 250}" for number in range(2000))
    headgate.cli("ban", "-", input=lifted)
    headgate.cli("ban", "12.0.0.1", "12.0.1.128/25", "12.2.0.0/15", "2001:db8:a::/47",
                 "2001:db8:c::1/128")
    link.deliver([udp(source, 7) for source in ("13.0.8.1", "2001:db8:d:10::1")] * 2)
    banned = [udp(source) for source in (
        "12.0.0.1", "12.0.1.255", "12.3.255.255", "13.0.15.255", "2001:db8:b:ffff::1",
        "2001:db8:c::1", "2001:db8:d:1f::1")]
    beside = [udp(source) for source in ("12.0.1.127", "13.0.16.0", "2001:db8:c::2")]
    assert link.deliver(banned + beside) == beside and ban_filter(headgate)[1] > 1000
    headgate.cli("unban", "-", input=lifted)
    wait_until(lambda: ban_filter(headgate)[1] < 20, "the filter to be rebuilt")
    assert link.deliver(banned + beside) == beside


def run_on(program, cpu, frame, count):
    def pinned():
        os.sched_setaffinity(0, [cpu])
        return program.run(frame, len(frame), count)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(pinned).result()


def shared_buckets(headgate):
    return run("/usr/sbin/bpftool", "map", "dump", "pinned",
               headgate.pin_dir / "maps-v1/buckets4").stdout


SHARED_BURST, SHARED_PER_S = 100_000, 1_000_000
SHARED = {"rules": [{"name": "all", "match": {"ports": 9}, "per": "all",
                     "rate": f"{SHARED_PER_S}/s", "burst": SHARED_BURST}]}


def test_a_fast_shared_budget_is_seldom_written(lab, headgate, link):
    headgate.start(SHARED)
    program, cpu, states = Program(lab, link), sending_cpu(), set()
    for _ in range(8):
        run_on(program, cpu, udp(SOURCE[4]), 1)
        states.add(shared_buckets(headgate))
    assert headgate.rule("all")["admitted"] == 8 and len(states) <= 2


@pytest.mark.timed
def test_leases_neither_refuse_a_burst_nor_exceed_the_limit(lab, headgate, link):
    headgate.start(SHARED)
    program, cpus = Program(lab, link), sorted(os.sched_getaffinity(0))[:2]

    def send(count):
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda cpu: run_on(program, cpu, udp(SOURCE[4]), count // len(cpus)),
                             cpus))

    start_s = time.monotonic()
    send(SHARED_BURST * 15 // 16)
    assert headgate.rule("all")["limited"] == 0
    send(5_000_000)
    allowed = SHARED_BURST + SHARED_PER_S * (time.monotonic() - start_s)
    assert SHARED_BURST < headgate.rule("all")["admitted"] <= allowed


def test_a_flood_of_strays_costs_an_older_connection_no_keepalive(lab, headgate, link):
    client, _ = connect(link.client, link.edge_address[4], listen(link.edge, 443))
    headgate.start("rules: [{name: acks, match: {ttl: 9}, always: drop, spare: established}]")
    wait_until(lambda: headgate.json("status")["tables"]["connections"]["used"], "the sockets")
    program = Program(lab, link)
    stray, keepalive = (tcp(source, 443, ACK, source_port=client.getsockname()[1], ttl=9)
                        for source in (SOURCE[4], link.client_address[4]))
    for _ in range(20):
        assert program.run(stray, len(stray), 100).action == "drop"
        assert program.run(keepalive, len(keepalive)).action == "pass"


def test_a_packet_that_is_shed_leaves_its_batch_and_no_other_does(headgate, link):
    headgate.start({"mode": "generic", "protect": {"floor": "10/s"}, "rules": [
        {"name": "udp", "match": {"proto": "udp"}, "rate": "1/day", "burst": BURST}]})
    trusted = [str(ipaddress.ip_address("11.0.0.0") + number) for number in range(0, 4000, 40)]
    headgate.cli("trust", *trusted, "--for", "1h")
    link.flood(udp("11.0.0.0", to=NOWHERE), count=4000, sources=4000, cpu=sending_cpu()).wait()
    assert 0 < batched(headgate) < 400
    passed = link.deliver([udp(source) for source in trusted] * BURST)
    assert set(collections.Counter(passed).values()) == {BURST - 1}


@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window"])
def test_a_flood_gets_a_windows_whole_limit_and_a_new_one_at_once(lab, headgate, link, algorithm,
                                                                  one_day):
    headgate.start({"rules": [{"name": "udp", "algorithm": algorithm, "rate": "100/day"}]})
    program, frame = Program(lab, link), udp(SOURCE[4])
    for limit in 100, 150:
        headgate.cli("set", "udp", f"rate={limit}/day")
        assert program.run(frame, len(frame), 100_000).action == "drop"
        assert headgate.rule("udp")["admitted"] == limit
