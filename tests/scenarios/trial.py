# SPDX-License-Identifier: MIT
"""One trial: a fresh host, one flood and all clients at once, either enforcing or paused.

table.py runs this as the first process of a PID namespace, so nothing outlives it. The argument
and the output are JSON. The programs' logs go to standard error.
"""

import concurrent.futures
import contextlib
import json
import resource
import sys
import time

import rules
import servers
from clients import CLIENTS, CROWD_S, CROWD_USERS, Visit
from floods import CARPET, FLOODS, count_floors
from harness import packets, sandbox
from harness.daemon import by_name
from harness.lab import Lab
from harness.network import Flood
from harness.process import HEADGATE, wait_until
from harness.tap import accept_xdp_frames
from hosts import CLIENTS as CLIENT_NETWORKS, HOSTS, Host
from wire import Wire

FLOOD_RATE = 40 * rules.SCALED_RATE
FLOOD_LIMIT_S = 90
FORGER = HEADGATE.with_name("forger")
PROTECT = "(protect)"  # its reason in `stats`
PROBE_SOURCE = "203.0.113.1"


def make_host(lab, name):
    link = lab.link(lab.namespace("internet"), lab.namespace("edge"))
    accept_xdp_frames(link)
    link.client.sysctl("ipv6/ip_nonlocal_bind", 1)
    link.client.ip(*(f"route add local {network} dev lo" for network in CLIENT_NETWORKS.values()))
    host = Host(link)
    HOSTS[name](host)
    addressed = host.edge if host.mac == packets.EDGE_MAC else host.namespace
    addressed.ip(*(f"route add local {network} dev lo" for network in CARPET.values()))
    return host


def refusals(headgate):
    """By rule, or by reason where no rule is the cause."""
    stats = headgate.stats()
    refused = {row["reason"]: row["packets"] for row in stats["reasons"]
               if row["verdict"] != "pass"}
    refused |= {rule["name"]: rule["limited"] for rule in stats["rules"]}
    return {name: count for name, count in refused.items() if count}


def step(client):
    """Runs a client up to its next `yield`. Returns its results if it has ended."""
    try:
        return next(client)
    except StopIteration as end:
        return end.value


class Trial:
    def __init__(self, lab, order):
        self.order, self.host = order, make_host(lab, order["host"])
        self.link, self.headgate = self.host.link, lab.headgate(self.host.link)
        self.config = rules.load(order["rules"])
        self.flood = FLOODS[order["flood"]]
        self.patterns = [
            pattern._replace(frame=self.host.mac + pattern.frame[6:])
            for version, address in self.host.address.items()
            for pattern in self.flood(version, address)]
        if order["paused"] and self.flood.at_start:
            self.config = {"rules": []}  # It would refuse until `pause` arrives.
        self.protects = bool(self.config.get("protect")) and not order["paused"]
        if self.protects and order["flood"] != "none":
            floor = rules.SCALED_RATE if self.patterns else rules.CROWDED_FLOOR
            self.config["protect"] = {"floor": f"{floor}/s"}
        # `protect` does not promise to shed a single source that the server answers.
        self.sheds = self.protects and order["flood"] != "own"
        self.caps = [PROTECT] if self.sheds else []  # One of them must refuse the flood.
        self.crowd_users = CROWD_USERS

    def start_flood(self):
        rate = self.order["flood"] == "syn" and self.host.syn_flood_rate or FLOOD_RATE
        return Flood(self.link.client.start(
            FORGER, self.link.client_name, rate, FLOOD_LIMIT_S,
            *(f"{frame.hex()},{mask.hex()},{offset},{pulse}"
              for frame, mask, offset, _, pulse in self.patterns)), FLOOD_LIMIT_S)

    def rules_that_meet(self, frames):
        def counts():
            return {name: rule["admitted"] + rule["limited"] + rule["spared"]
                    for name, rule in by_name(self.headgate.stats()).items()}

        before = counts()
        self.link.deliver(frames)
        after = counts()
        return [rule for rule in self.config["rules"] if after[rule["name"]] > before[rule["name"]]]

    def fit_rules(self):
        """Scales down the shared caps that the flood meets, and finds the largest fair crowd."""
        def rules_of_port(port):
            return self.rules_that_meet([packets.tcp(PROBE_SOURCE, port, to=self.host.address[4])])

        self.crowd_users = min([CROWD_USERS, *(rules.allowance(rule, CROWD_S)
                                               for rule in rules_of_port(443))])
        met = self.rules_that_meet([pattern.frame for pattern in self.patterns])
        if self.order["flood"] == "own":
            self.caps += [rule["name"] for rule in met]
            return
        self.caps += [rule["name"] for rule in met
                      if rules.is_shared(rule) or rule.get("always") == "drop"]
        if shared := list(filter(rules.is_shared, met)):
            for rule in shared:
                rules.scale_down(rule)
            self.headgate.write(self.config)
            self.headgate.cli("reload")

    def start_headgate(self):
        self.headgate.start(self.config)
        if self.order["paused"]:
            self.headgate.cli("pause")
        elif self.config["rules"]:
            self.fit_rules()
        if self.host.daemon_is_dead:
            self.headgate.daemon.kill()
        self.host.filtered_since_s = time.monotonic()

    def describe(self, sent, at_stack):
        seconds = sent.end_s - sent.start_s
        return {"sent": sent.packets, "seconds": seconds, "rate": sent.packets / seconds,
                "at_stack": at_stack, "caps": self.caps,
                "floors": count_floors(self.patterns) if self.sheds else None}

    def run(self):
        order, headgate = self.order, self.headgate
        if not self.flood.at_start:
            self.start_headgate()
        servers.start_all(self.host)

        visits = {Visit(self.host, version, order["patience_s"], self.crowd_users): name
                  for name in order["clients"] for version in (4, 6)}
        waiting = {visit: CLIENTS[name](visit) for visit, name in visits.items()}
        wire, results, flood = Wire(self.link), {}, None
        # A process dies with the thread that started it, so the threads stay until the end.
        threads = concurrent.futures.ThreadPoolExecutor(len(visits))

        def step_all(meanwhile=lambda: None):
            steps = threads.map(step, list(waiting.values()))
            meanwhile()
            for visit, result in zip(list(waiting), steps):
                if result is not None:
                    results[visit] = result
                    del waiting[visit]

        step_all()
        if self.patterns:
            if self.flood.at_start:
                # A second sender takes over, so that what came before the start is not counted.
                early = self.start_flood()
                self.start_headgate()
                early.stop()
            wire.take_flood_count()
            running = self.start_flood()
            # The clients come once the flood has emptied the buckets, and filled a SYN queue.
            time.sleep(0.5)
            if self.caps:
                with contextlib.suppress(AssertionError):
                    wait_until(lambda: refusals(headgate), timeout_s=5)
            step_all()
            assert running.running, "the flood ended before the clients"
            flood = self.describe(running.stop(), wire.take_flood_count())
        elif self.flood.at_start:
            step_all(meanwhile=self.start_headgate)
        else:
            step_all()
        step_all()

        tallies = wire.tally(visits)
        clients = {f"{name}/{visit.version}": {
            **vars(tallies[visit]), "offers": sorted(tallies[visit].offers),
            "attempts": len(results[visit]), "succeeded": sum(results[visit]),
            "is_first_time": visit.is_first_time} for visit, name in visits.items()}
        print(headgate.cli("status", status=None).stdout)
        return {"is_calm": self.flood.is_calm, "flood": flood, "clients": clients,
                "overflows": wire.overflows(), "refusals": refusals(headgate),
                "bans": sum(rule["bans"] for rule in headgate.stats()["rules"])}


def main():
    sandbox.enter()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.redirect_stdout(sys.stderr), Lab(sandbox.ROOT) as lab:
        result = Trial(lab, json.loads(sys.argv[1])).run()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
