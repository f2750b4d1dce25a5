# SPDX-License-Identifier: MIT
"""Runs one load: sets every contender up afresh, warms them, and samples them in turn."""

import os
import re
from dataclasses import dataclass, field, replace

from contenders import TUNNEL_SOURCE, WEB_PORT
from harness import tunnels
from harness.lab import Lab
from harness.nginx import start_nginx
from harness.process import run
from loads import Contender, Load
from rig import CPUS, TOOLS, Rig, pin_napi, quiet_lab

SAMPLE_PACKETS = 40_000
TRIAL_PACKETS = 800_000  # in all rounds, with their lead-ins
PROFILE_PACKETS = 1_000_000
CLAIM_TOLERANCE = 0.05  # refills, and the sources that a list or `seen` happens to hold

WEB_FLOOD_RATE = 120_000  # the sender shares a CPU with the client, and more would starve that
WEB_ROUNDS = 15
WEB_SAMPLE_S = 1
# Compressing each answer makes the server the bottleneck, and not the client.
WEB_SERVER = f"""server {{
    listen {WEB_PORT}; access_log off; keepalive_requests 100000000;
    gzip on; gzip_types text/plain; return 200 "{" ".join(map(str, range(1000)))}";
}}"""


@dataclass
class Outcome:
    """One contender's figures on one load."""
    samples: dict[str, list[float]] = field(default_factory=dict)  # by metric
    shares: dict[str, float] = field(default_factory=dict)  # of the packets, by counter
    faults: list[str] = field(default_factory=list)  # any one voids the figures


class CostTrial:
    """The receiver's CPU time per packet."""

    sender_cpus = CPUS
    client_wires = 0

    def __init__(self, lab: Lab, load: Load, contender: Contender) -> None:
        self.load, self.contender = load, contender
        # Untimed packets before each sample, which win the caches back from the other contenders.
        self.lead_in = 10_000 + (load.traffic.sources or 50_000)
        self.rounds = min(TRIAL_PACKETS // (self.lead_in + SAMPLE_PACKETS), 9)
        traffic = load.traffic
        if contender.tunnelled:
            traffic = replace(traffic, frame=tunnels.gre(TUNNEL_SOURCE, traffic.frame))
        self.rig = Rig(lab, traffic, contender.cpu_count + self.client_wires)
        self.read_filter = contender.setup(self.rig, load.policy)
        for wire, cpu in zip(self.rig.wires, self.sender_cpus):
            wire.set_gro(load.traffic.gro)
            pin_napi(wire.client, wire.relay, cpu)
        self.receivers = [pin_napi(wire.edge, wire.name, cpu)
                          for wire, cpu in zip(self.rig.wires, CPUS[:contender.cpu_count])]

    def counters(self) -> dict[str, int]:
        return {"sent": self.rig.sent, "arrived": self.rig.arrived(), **self.read_filter()}

    def warm(self) -> None:
        """Shows nearly every source, or spends its burst. New sources must fill the tables."""
        each = 2 * self.load.policy.burst if self.load.claim.get("limited") else 3
        self.rig.cost_ns(max(each * self.load.traffic.sources, 20_000)
                         if self.load.traffic.sources else 400_000)

    def sample(self) -> dict[str, float]:
        return {"ns": self.rig.cost_ns(SAMPLE_PACKETS, self.lead_in)}

    def check(self, counts: dict[str, int], outcome: Outcome) -> None:
        if counts["arrived"] < counts["sent"]:
            outcome.faults.append(f"{counts['arrived']} of {counts['sent']} packets arrived")
        for counter, claimed in self.load.claim.items():
            if counter in counts:
                share = outcome.shares[counter] = counts[counter] / counts["sent"]
                if abs(share - claimed) > CLAIM_TOLERANCE:
                    outcome.faults.append(f"{share:.1%} {counter}, not {claimed:.0%}")

    def profile(self) -> None:
        path = TOOLS / f"{self.load.name}-{self.contender.name}.perf".replace("/", "-")
        self.rig.client.call(run, "perf", "record", "-g", "-e", "cpu-clock", "-F", 10_000,
                             "-o", path, "-t", ",".join(map(str, self.receivers)), "--",
                             *self.rig.flood_command(PROFILE_PACKETS))


class WebTrial(CostTrial):
    """What a polite client gets from nginx, which shares one CPU with the receiver."""

    sender_cpus = CPUS[1:]
    client_wires = 1  # a veth's ring overflows in a millisecond, and that would be all the figure

    def __init__(self, lab: Lab, load: Load, contender: Contender) -> None:
        super().__init__(lab, load, contender)
        self.rounds = WEB_ROUNDS
        self.flood_rate = WEB_FLOOD_RATE
        wire = self.rig.wires[0]
        # Answers to forged sources leave by the wire, for a MAC address that nobody has.
        self.rig.edge.ip(f"neighbour add 198.18.0.3 lladdr 02:00:00:00:00:09 dev {wire.name}",
                         "route add default via 198.18.0.3")
        os.sched_setaffinity(start_nginx(self.rig.edge, WEB_SERVER).pid, CPUS[:1])
        self.url = f"http://{self.rig.wires[1].edge_address[4]}:{WEB_PORT}/"

    def flood_command(self, seconds: float) -> list[object]:
        return self.rig.flood_command(int(seconds * self.flood_rate), rate=self.flood_rate,
                                      cpus=self.sender_cpus)

    def warm(self) -> None:
        if self.contender.flooded:
            self.rig.client.call(run, *self.flood_command(0.2))

    def sample(self) -> dict[str, float]:
        flood = self.contender.flooded and self.rig.client.start(
            *self.flood_command(WEB_SAMPLE_S + 0.3))
        report = self.rig.client.call(run, "taskset", "-c", CPUS[1], "wrk", "--latency", "-t1",
                                      "-c16", f"-d{WEB_SAMPLE_S}s", "-H", "Accept-Encoding: gzip",
                                      self.url).stdout
        assert not flood or flood.wait() == 0, flood.log
        p99, unit = re.findall(r"99%\s+([\d.]+)(\w+)", report)[0]
        return {"requests_per_s": float(re.findall(r"Requests/sec:\s+(\S+)", report)[0]),
                "p99_ms": float(p99) * {"us": 0.001, "ms": 1, "s": 1000}[unit]}

    def check(self, counts: dict[str, int], outcome: Outcome) -> None:
        """A receiver that falls behind loses packets unseen. Here that is a result, not a fault."""
        if "limited" in counts:
            share = outcome.shares["limited"] = counts["limited"] / counts["sent"]
            if share < 0.5:
                outcome.faults.append(f"only {share:.1%} of the flood was limited")


def measure(load: Load, rounds: int | None, profile: bool) -> dict[str, Outcome]:
    kind = WebTrial if load.policy.web else CostTrial
    with quiet_lab() as lab:
        trials = {who.name: kind(lab, load, who) for who in load.contenders}
        outcomes = {name: Outcome() for name in trials}
        for trial in trials.values():
            trial.warm()
        before = {name: trial.counters() for name, trial in trials.items()}
        for _ in range(rounds or min(trial.rounds for trial in trials.values())):
            for name, trial in trials.items():
                for metric, value in trial.sample().items():
                    outcomes[name].samples.setdefault(metric, []).append(value)
        for name, trial in trials.items():
            counts = {key: count - before[name][key] for key, count in trial.counters().items()}
            trial.check(counts, outcomes[name])
            if profile and kind is CostTrial:
                trial.profile()
    return outcomes
