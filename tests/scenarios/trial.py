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
from floods import FLOODS
from harness import packets, sandbox
from harness.daemon import by_name
from harness.lab import Lab
from harness.network import Flood
from harness.process import wait_until
from harness.tap import accept_xdp_frames
from hosts import CLIENTS as CLIENT_NETWORKS, HOSTS, Host
from wire import Wire

FLOOD_RATE = 40 * rules.SCALED_RATE
FLOOD_LIMIT_S = 90
PROTECT = "(protect)"  # its reason in `stats`
PROBE_SOURCE = "203.0.113.1"


def make_host(lab, name):
    link = lab.link(lab.namespace("internet"), lab.namespace("edge"))
    accept_xdp_frames(link)
    link.client.sysctl("ipv6/ip_nonlocal_bind", 1)
    link.client.ip(*(f"route add local {network} dev lo" for network in CLIENT_NETWORKS.values()))
    host = Host(link)
    HOSTS[name](host)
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
        self.patterns = [
            pattern._replace(frame=self.host.mac + pattern.frame[6:])
            for version, address in self.host.address.items()
            for pattern in FLOODS[order["flood"]](version, address)]

    def start_flood(self):
        rate = self.order["flood"] == "syn" and self.host.syn_flood_rate or FLOOD_RATE
        return Flood(self.link.client.start(
            self.order["forger"], self.link.client_name, rate, FLOOD_LIMIT_S,
            *(f"{frame.hex()},{mask.hex()},{offset}" for frame, mask, offset in self.patterns)),
            FLOOD_LIMIT_S)

    def rules_that_meet(self, frames):
        def counts():
            return {name: rule["admitted"] + rule["limited"] + rule["spared"]
                    for name, rule in by_name(self.headgate.stats()).items()}

        before = counts()
        self.link.deliver(frames)
        after = counts()
        return [rule for rule in self.config["rules"] if after[rule["name"]] > before[rule["name"]]]

    def enforce(self):
        """Scales down the shared caps that the flood meets, and leaves all else as it is shipped.

        Returns the reasons by which the flood must be refused, and the largest fair crowd.
        """
        met = self.rules_that_meet([packets.tcp(PROBE_SOURCE, to=self.host.address[4])])
        crowd_users = min([CROWD_USERS, *(rules.allowance(rule, CROWD_S) for rule in met)])
        met = self.rules_that_meet([pattern.frame for pattern in self.patterns])
        if self.order["flood"] == "own":
            caps = [rule["name"] for rule in met]
        else:
            caps = [rule["name"] for rule in met
                    if rules.is_shared(rule) or rule.get("always") == "drop"]
            for rule in filter(rules.is_shared, met):
                rules.scale_down(rule)
        if self.config.get("protect") and self.order["flood"] != "none":
            self.config["protect"] = {"floor": f"{rules.SCALED_RATE}/s"}
            caps.append(PROTECT)
        if caps:
            self.headgate.write(self.config)
            self.headgate.cli("reload")
        return caps, crowd_users

    def run(self):
        order, headgate = self.order, self.headgate
        headgate.start(self.config)
        if order["paused"]:
            headgate.cli("pause")
        caps, crowd_users = ([], CROWD_USERS) if order["paused"] else self.enforce()
        servers.start_all(self.host)
        if self.host.daemon_is_dead:
            headgate.daemon.kill()

        visits = {Visit(self.host, version, order["patience_s"], crowd_users): name
                  for name in order["clients"] for version in (4, 6)}
        waiting = {visit: CLIENTS[name](visit) for visit, name in visits.items()}
        wire, results, flood = Wire(self.link), {}, None
        # A process dies with the thread that started it, so the threads stay until the end.
        threads = concurrent.futures.ThreadPoolExecutor(len(visits))

        def step_all():
            for visit, result in zip(list(waiting), threads.map(step, list(waiting.values()))):
                if result is not None:
                    results[visit] = result
                    del waiting[visit]

        step_all()
        if self.patterns:
            running = self.start_flood()
            # The clients come once the flood has emptied the buckets, and filled a SYN queue.
            time.sleep(0.5)
            if caps:
                with contextlib.suppress(AssertionError):
                    wait_until(lambda: refusals(headgate), timeout_s=5)
        step_all()
        if self.patterns:
            assert running.running, "the flood ended before the clients"
            sent = running.stop()
            flood = {"sent": sent.packets, "rate": sent.packets / (sent.end_s - sent.start_s),
                     "at_stack": wire.take_flood_count(), "caps": caps}
        step_all()

        tallies = wire.tally(visits)
        clients = {f"{name}/{visit.version}": {
            **vars(tallies[visit]), "offers": sorted(tallies[visit].offers),
            "attempts": len(results[visit]), "succeeded": sum(results[visit]),
            "is_first_time": visit.is_first_time} for visit, name in visits.items()}
        print(headgate.cli("status", status=None).stdout)
        return {"is_calm": order["flood"] == "none", "flood": flood, "clients": clients,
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
