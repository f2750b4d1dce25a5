# SPDX-License-Identifier: MIT
"""What a fleet's sync costs the daemons and Redis, beside the last release."""

import time
from dataclasses import dataclass
from pathlib import Path

from harness.fleet import REDIS_ADDRESS, WEB, Fleet
from harness.packets import udp
from harness.process import FIRST_RELEASE, HEADGATE
from harness.redis import Redis
from rig import quiet_lab

PROGRAMS = {"headgate": HEADGATE, "0.1.0": FIRST_RELEASE}
COUNTERS = ("reports", "reports_left_out", "calls")
TARGET_REDIS_RATIO, TARGET_DAEMON_CORE = 0.2, 0.03
WARM_UP_S = 3
SAMPLE_S = 9  # two whole cycles of a light source's credit

Sample = dict[str, float]


@dataclass(frozen=True)
class FleetLoad:
    name: str
    hosts: int
    sources: int  # on each host
    packets_per_s: int  # of each source on each host, under a limit of 100/s
    same_sources: bool = False
    burst: int = 100
    has_targets: bool = True


LOADS = (
    FleetLoad("light", 3, 10_000, 2),
    FleetLoad("light-on-all", 3, 10_000, 2, same_sources=True),
    # A burst this small leaves no room for credit, so every source is reported in every round.
    FleetLoad("no-credit", 1, 10_000, 12, burst=3, has_targets=False),
)


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measure_sync(load: FleetLoad, program: Path) -> Sample:
    """Returns the fleet's counts a second, and the share of a core of Redis and of one daemon."""
    with quiet_lab() as lab:
        fleet = Fleet(lab, load.hosts)
        redis = Redis(fleet.client, REDIS_ADDRESS)
        for host in fleet.hosts:
            host.program = program
        fleet.start({"redis": redis.url}, [{**WEB, "burst": load.burst}], sources=262144)
        floods = [link.flood(udp(f"10.{0 if load.same_sources else number}.0.0", 1),
                             sources=load.sources, rate=load.sources * load.packets_per_s)
                  for number, link in enumerate(fleet.links)]
        pids = [redis.process.pid, *(host.daemon.pid for host in fleet.hosts)]

        def read() -> list[float]:
            metrics = [host.metrics() for host in fleet.hosts]
            return [time.monotonic(),
                    *(sum(of_host.sum(f"headgate_fleet_{name}_total") for of_host in metrics)
                      for name in COUNTERS), *map(cpu_seconds, pids)]

        time.sleep(WARM_UP_S)
        before = read()
        time.sleep(SAMPLE_S)
        elapsed_s, *growth = (after - first for after, first in zip(read(), before))
        for flood in floods:
            flood.stop()
    rates = [value / elapsed_s for value in growth]
    redis_core, *daemon_cores = rates[len(COUNTERS):]
    return {**dict(zip(COUNTERS, rates)), "redis_core": redis_core,
            "daemon_core": max(daemon_cores)}


def judge(ours: Sample, released: Sample) -> list[dict[str, object]]:
    findings = (("Redis takes {:.3f}x its time under 0.1.0", "at most {:g}x", TARGET_REDIS_RATIO,
                 ours["redis_core"] / released["redis_core"]),
                ("the busiest daemon takes {:.1%} of a core", "under {:.0%}", TARGET_DAEMON_CORE,
                 ours["daemon_core"]))
    return [{"finding": finding.format(value), "wanted": wanted.format(bound), "value": value,
             "status": "met" if value <= bound else "MISSED"}
            for finding, wanted, bound, value in findings]


def report_sync() -> list[dict[str, object]]:
    results: list[dict[str, object]] = []
    for load in LOADS:
        print(f"\nsync/{load.name}: shares of one core, and the fleet's counts a second")
        print(f"{'':12}{'daemon':>8}{'Redis':>8}{'reports':>10}{'left out':>10}{'calls':>7}")
        samples = {}
        for name, program in PROGRAMS.items():
            sample = samples[name] = measure_sync(load, program)
            print(f"  {name:10}{sample['daemon_core']:8.1%}{sample['redis_core']:8.1%}"
                  f"{sample['reports']:10,.0f}{sample['reports_left_out']:10,.0f}"
                  f"{sample['calls']:7.0f}", flush=True)
        targets = judge(*samples.values()) if load.has_targets else []
        for target in targets:
            print(f"  {target['finding']:46}{target['wanted']:16}{target['status']}")
        results.append({"name": load.name, "samples": samples, "targets": targets})
    return results
