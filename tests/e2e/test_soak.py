# SPDX-License-Identifier: MIT
"""Two hosts under floods, while everything that can happen to them keeps happening."""

import collections
import concurrent.futures
import random
import re
import threading
import time
from pathlib import Path

import pytest

from harness.fleet import REDIS_ADDRESS, Fleet, Stream
from harness.packets import udp
from harness.redis import Redis

RATE = BURST = 200
FLOOD_RATE = 5000
STAMP_SLACK_S = 0.25  # a packet gets its time stamp a little after XDP has judged it
GROWTH_KIB = 512
ROUNDS_FOR_A_TREND = 30
HOST_PORT, FLEET_PORT = 1, 2
POLITE, OFFENDERS = "2001:db8:1::1", ["192.0.2.1", "192.0.2.2"]


class Soak:
    """Host 0 keeps crashing. Host 1 never does, so that a leak would add up."""

    def __init__(self, lab):
        self.random = random.Random(1)
        self.fleet = Fleet(lab, 2)
        self.redis = Redis(self.fleet.client, REDIS_ADDRESS)
        for number, host in enumerate(self.fleet.hosts):
            host.start(self.rules(number))
        self.fleet.wait_for("shared", hosts=2)

    def rules(self, number):
        """The same two limits, among rules and lists that differ each time."""
        rules = [{"name": scope, "match": {"proto": "udp", "ports": port}, "rate": f"{RATE}/s",
                  "burst": BURST, "scope": scope}
                 for scope, port in (("host", HOST_PORT), ("fleet", FLEET_PORT))]
        rules += [{"name": f"r{n}", "match": {"ports": 7}, "rate": "1/s"}
                  for n in self.random.sample(range(1000), self.random.randrange(20))]
        self.random.shuffle(rules)
        return self.fleet.rules(number, {"redis": self.redis.url}, rules, sources=65536,
                                deny=self.addresses("203.0.113"))

    def addresses(self, network):
        return [f"{network}.{n}" for n in self.random.sample(range(256), 100)]

    def reload(self):
        for number, host in enumerate(self.fleet.hosts):
            host.write(self.rules(number))
            host.cli("reload")

    def tune(self):
        for host in self.fleet.hosts:
            host.cli("set", "host", "rate=1/s", "--from", "198.51.100.0/24")
            host.cli("unset", "host", "--from", "198.51.100.0/24")

    def ban(self):
        for host, link in zip(self.fleet.hosts, self.fleet.links):
            banned = self.addresses("198.51.100")
            host.cli("ban", "--for", "1m", *banned)
            probe = udp(banned[0])
            assert probe not in link.deliver([probe])
            host.cli("unban", *banned[::2])

    def ban_everywhere(self):
        """It may fail, while a host is backing off from the last fault."""
        self.random.choice(self.fleet.hosts).cli("ban", "--fleet", "--for", "2s",
                                                 *self.addresses("198.51.101"), status=None)

    def look(self):
        for host in self.fleet.hosts:
            host.metrics()
            host.cli("explain", OFFENDERS[0])
        self.fleet.hosts[1].json("top")

    def crash(self):
        self.fleet.hosts[0].daemon.kill()
        time.sleep(self.random.uniform(0, 0.5))
        self.fleet.hosts[0].start()

    def kill_redis(self):
        self.redis.kill()
        time.sleep(self.random.uniform(0, 1))
        self.redis.start()

    def freeze_redis(self):
        self.redis.freeze()
        time.sleep(self.random.uniform(0, 2))
        self.redis.thaw()

    def empty_redis(self):
        self.redis.cli(*self.random.choice(["flushall", "script flush",
                                            "client kill type normal"]).split())

    def one_round(self):
        events = [self.reload, self.reload, self.tune, self.ban, self.ban_everywhere, self.look,
                  self.crash, self.kill_redis, self.freeze_redis, self.empty_redis]
        for event in self.random.sample(events, len(events)):
            event()
        self.fleet.wait_for("shared", hosts=2)

    def footprint(self):
        process = Path(f"/proc/{self.fleet.hosts[1].daemon.pid}")
        heap_kib = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])
        return heap_kib, len(list((process / "fd").iterdir()))


def be_polite(links, done):
    sent = collections.Counter()
    while not done.wait(0.05):
        for link in links:
            link.send([udp(POLITE, HOST_PORT), udp(POLITE, FLEET_PORT)])
            sent.update([HOST_PORT, FLEET_PORT])
    return sent


def deepest_debt(times, rate):
    """The least burst with which a bucket would have admitted packets at these times."""
    debt = deepest = 0
    for before, now in zip(times[:1] + times, times):
        debt = max(0, debt - (now - before) * rate) + 1
        deepest = max(deepest, debt)
    return deepest


@pytest.fixture
def report(capsys):
    def report(*words):
        with capsys.disabled():
            print(*words)
    return report


@pytest.mark.unsanitized
@pytest.mark.timed
def test_soak(lab, pytestconfig, report):
    seconds = pytestconfig.getoption("--soak-seconds")
    soak = Soak(lab)
    fleet = soak.fleet

    def flood(link, frame, **options):
        return link.flood(frame, rate=FLOOD_RATE, seconds=seconds + 300,
                          count=FLOOD_RATE * (seconds + 300), **options)

    def arrivals(source, port):
        return fleet.arrivals(Stream(source, 0, None, port))

    floods = [each for link, offender in zip(fleet.links, OFFENDERS) for each in (
        flood(link, udp(offender, HOST_PORT)), flood(link, udp(OFFENDERS[0], FLEET_PORT)),
        flood(link, udp("240.0.0.0", FLEET_PORT, to="198.18.99.1"), sources=10_000_000))]
    began, done, footprints = time.monotonic(), threading.Event(), []
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        polite = thread.submit(be_polite, fleet.links, done)
        try:
            while time.monotonic() - began < seconds:
                soak.one_round()
                footprints.append(soak.footprint())
                arrivals(POLITE, HOST_PORT)  # empties the sockets
        finally:
            done.set()
    fleet.settles({Stream(OFFENDERS[0], 0, None, FLEET_PORT): RATE})
    flooded = sum(each.stop().packets for each in floods)
    report(f"\n{len(footprints)} rounds, {flooded} packets of floods, "
           f"{polite.result().total()} polite ones")

    for port, sent in polite.result().items():
        assert len(arrivals(POLITE, port)) == sent

    # Without Redis, each host applies the whole limit.
    for offender, port, hosts in [(OFFENDERS[0], HOST_PORT, 1), (OFFENDERS[1], HOST_PORT, 1),
                                  (OFFENDERS[0], FLEET_PORT, 2)]:
        times = arrivals(offender, port)
        rate, debt = len(times) / (times[-1] - times[0]), deepest_debt(times, hosts * RATE)
        report(f"{offender} to port {port}: {rate:.1f}/s, deepest debt {debt:.0f}")
        assert debt <= hosts * (BURST + RATE * STAMP_SLACK_S) and rate >= 0.8 * RATE

    # The first third warms caches up. A leak would raise even the least of the last third.
    report("heap in KiB and descriptors:", *footprints[::max(1, len(footprints) // 12)])
    if len(footprints) >= ROUNDS_FOR_A_TREND:
        third = len(footprints) // 3
        for samples, slack in zip(zip(*footprints), (GROWTH_KIB, 0)):
            assert min(samples[-third:]) <= max(samples[:third]) + slack
