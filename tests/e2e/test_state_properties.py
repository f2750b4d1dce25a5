# SPDX-License-Identifier: MIT
"""Two real daemons and their Redis go through seeded commands, reloads, expiries and faults.

After each round, once all is running again and has settled:
- the kernel enforces what the daemon prints;
- no acknowledged change is lost, and nothing that was lifted or replaced has returned;
- hosts with equal files enforce equal rules, or `status` says why not;
- restarting a daemon or Redis, in any way, changes nothing.

`--seeds 100-200` chooses the seeds of the slow run. A failure prints the steps that led to it.
"""

import ipaddress
import itertools
import random
import shutil
import time

import pytest
import yaml

from harness.bans import passing
from harness.fleet import REDIS_ADDRESS, Fleet
from harness.packets import udp
from harness.process import wait_until
from harness.redis import Redis
from model.ledger import Ledger, gist, held

REFILL_PAUSE_S = 0.03  # After several losses, a host waits 20 ms before it restores its entries.
SHORT_S = 0.3
SHORT = f"{SHORT_S * 1000:.0f}ms"
ROUTER, NEAR, FAR = "203.0.113.2", "172.16.0.0/12", "10.0.0.0/8"
FLEETS_BANS = ["192.0.2.1", "2001:db8:1::1", "2001:db8:1::2"]
OWN_BAN, DENIED = "192.0.2.2", ["192.0.2.10", "192.0.2.11"]
PORTS, SENT = (1, 2, 3), 12


def limit(name, port, count, **keys):
    """No token comes back during a test, so a new source gets exactly the burst through."""
    return {"name": name, "match": {"proto": "udp", "ports": port}, "rate": f"{count}/day", **keys}


FILES = [[limit("web", 1, 10)], [limit("web", 1, 10, burst=8)], [limit("web", 1, 9)],
         [limit("web", 1, 10, algorithm="sliding-log")], [limit("web", 1, 10), limit("a", 2, 7)],
         [limit("other", 3, 11)]]
ADDED = [limit("a", 2, 7), limit("a", 2, 6), limit("a", 1, 5, burst=5),
         {"name": "a", "match": {"proto": "tcp"}, "per": "all", "rate": "900/s",
          "action": "observe"},
         {"name": "b", "match": {"proto": "udp", "ports": [1, 2]}, "always": "pass"},
         {"name": "b", "match": {"proto": "udp", "ports": 3}, "always": "drop"},
         {"name": "b", "match": {"proto": "tcp", "from": ROUTER}, "always": "drop"}]
VALUES = [{"rate": "4/day"}, {"rate": "3/day"}, {"burst": "2"}, {"rate": "4/day", "burst": "1"},
          {"action": "observe"}, {"action": "drop"}]
KEYS, NAMES = ("rate", "burst", "action"), ["web", "web", "web", "a", "a", "b"]
ENDS = ["stop", "kill", "reboot", "damage amendments.json", "damage state.db"]

_sources = itertools.count(1)


def promised(rules, network, port):
    """How many of a new source's packets `rules` let through."""
    count = SENT
    for rule in rules:
        ports = rule["match"].get("ports")
        if port not in (ports if isinstance(ports, list) else [ports]):
            continue
        if "always" in rule:
            if rule.get("action") != "observe":
                return count if rule["always"] == "pass" else 0
        elif rule.get("action") != "observe":
            tier = next(iter(rule.get("overrides", [])), rule) if network == NEAR else rule
            count = min(count, int(tier.get("burst", tier["rate"].split("/")[0])))
    return count


class Host:
    def __init__(self, fleet, number):
        self.fleet, self.number = fleet, number
        self.headgate, self.link = fleet.hosts[number], fleet.links[number]
        self.has_router, self.ledger = False, Ledger("host")
        self.write(0, DENIED[0])

    def write(self, file, denied):
        """The last rule's name tells which file is in force."""
        self.on_disk = file, denied
        (self.headgate.folder / "deny.txt").write_text(denied)
        self.headgate.write(self.fleet.rules(
            self.number, {"redis": self.fleet.redis.url},
            [*FILES[file], limit(f"file-{file}", 9, 1000)], deny=[{"file": "deny.txt"}]))

    @property
    def running(self):
        return self.headgate.daemon and self.headgate.daemon.running

    def cli(self, *words):
        """Returns the command's error, or ""."""
        result = self.headgate.cli(*words, status=None)
        error = result.stderr.strip() if result.returncode else ""
        print(f"{self.number}: {' '.join(words)} {error and '-> '}{error}")
        assert result.returncode in (0, 1)
        return error

    def start(self):
        if not self.running:
            print(f"{self.number}: start")
            self.headgate.start()

    def end(self, how):
        print(f"{self.number}: {how}")
        if not self.running:
            return
        if how == "stop":
            assert self.headgate.daemon.stop() == 0
        self.headgate.daemon.kill()
        if how == "reboot":
            shutil.rmtree(self.headgate.pin_dir)
            wait_until(lambda: not self.link.xdp(), "the program to go")
        if how.startswith("damage "):
            (self.headgate.state_dir / how.split()[1]).write_bytes(b"damaged " * 1000)
            for path in self.headgate.state_dir.glob(f"{how.split()[1]}-*"):
                path.unlink()

    def status(self):
        return self.headgate.json("status", status=None)

    def enforced(self):
        """What the kernel lets through, and the rules that the daemon prints, which must agree."""
        rules = yaml.safe_load(self.headgate.cli("config").stdout)["rules"]
        probes = {(network, port): udp(str(ipaddress.ip_network(network)[next(_sources)]), port)
                  for network in (NEAR, FAR) for port in PORTS}
        delivered = self.link.deliver(list(probes.values()) * SENT)
        counts = {probe: delivered.count(frame) for probe, frame in probes.items()}
        assert counts == {probe: promised(rules, *probe) for probe in probes}, rules
        return {"rules": rules, "fleet's": passing(self.link, *FLEETS_BANS),
                "own": passing(self.link, OWN_BAN, *DENIED)}


class World:
    def __init__(self, lab, seed):
        self.random = random.Random(seed)
        self.fleet = Fleet(lab, 2)
        self.redis = self.fleet.redis = Redis(self.fleet.client, REDIS_ADDRESS)
        self.hosts = [Host(self.fleet, number) for number in range(2)]
        self.fleet_share = self.random.choice([0.5, 0.8, 1])
        self.ledger, self.redis_may_lack_changes = Ledger("fleet"), False

    def choose_command(self):
        """Returns its words, and what it puts into the layers of each target."""
        pick = self.random.choice
        name, sources = pick(NAMES), pick([None, None, None, NEAR])
        length = pick([None, None, "1h", SHORT])
        fleet = self.random.random() < self.fleet_share
        from_, for_ = ["--from", sources] if sources else [], ["--for", length] if length else []
        banned = [pick(FLEETS_BANS) if fleet else OWN_BAN, *pick([[], ["--owner", "waf"]])]
        values, rule, lift = pick(VALUES), pick(ADDED), {"lasting": None, "timed": None}

        def put(value):
            return ({"timed": None if length == SHORT else value} if length else
                    {"lasting": value, "timed": None})

        words, changes = self.random.choices([
            (["set", name, *map("=".join, values.items()), *from_, *for_],
             {(name, key, sources): put(value) for key, value in values.items()}),
            (["unset", name, *from_], {(name, key, sources): lift for key in KEYS}),
            (["rule", "add", str(rule), *pick([[], [], ["--after", "web"]]), *for_],
             {(rule["name"], None, None): put(gist(rule))}),
            (["rule", "remove", rule["name"]], {(rule["name"], None, None): lift}),
            (["ban", *banned, *for_], {}),
            (["unban", *banned], {})], [7, 2, 4, 1, 1, 1])[0]
        return words + ["--fleet"] * fleet, changes

    def note(self, host, words, changes, is_certain):
        fleet = "--fleet" in words
        ledger = self.ledger if fleet else host.ledger
        for target, layers in changes.items():
            ledger.note(target, layers, is_certain)
            # A timed one covers only a lasting one that has not ended, and that its host knows.
            if "lasting" not in layers and (not fleet or self.redis_may_lack_changes):
                ledger.note(target, {"lasting": None}, is_certain=False)
                for value in held(host.status(), "fleet")[target] if fleet else ():
                    ledger.note(target, {"lasting": value}, is_certain=False)
            # A fleet rule takes its settings along.
            for other in list(ledger.possible) if fleet and not target[1] else ():
                if other[0] == target[0] and other != target:
                    ledger.note(other, {"lasting": None, "timed": None}, is_certain=False)

    def give_command(self, host):
        words, changes = self.choose_command()
        error = host.cli(*words)
        if not error or "Redis" in error:
            self.note(host, words, changes, is_certain=not error)

    def crash_in_command(self, host):
        (words, changes), delay_s = self.choose_command(), self.random.uniform(0.005, 0.04)
        print(f"{host.number}: {' '.join(words)} &")
        command = host.headgate.background(*words)
        time.sleep(delay_s)
        host.end("kill")
        command.wait()
        host.start()
        self.note(host, words, changes, is_certain=False)

    def reload(self, host):
        pick = self.random.choice
        file = self.random.randrange(len(FILES)), pick(DENIED)
        options = pick([[], [], ["--revert-after", "1h"], ["--revert-after", SHORT]])
        for each in pick([[host], self.hosts, self.hosts]):
            before = each.on_disk
            print(f"{each.number}: write {file}")
            each.write(*file)
            # A start would take the file that a reload has refused, so the operator puts it back.
            if each.running and each.cli("reload", *options):
                each.write(*before)

    def end_trial(self, host):
        host.cli(*self.random.choice([["confirm"], ["reload", "--revert-after", "1ms"],
                                      ["reload", "--lists"]]))

    def move_router(self, host):
        host.has_router ^= True
        print(f"{host.number}: has a router: {host.has_router}")
        host.link.edge.ip(f"route {'add' if host.has_router else 'del'} 100.64.0.0/10 "
                          f"via {ROUTER} dev {host.link.name} onlink")
        # The daemon would take up to a second to look by itself.
        host.cli("reload", "--lists")

    def let_time_pass(self, _=None):
        time.sleep(SHORT_S + 0.05)

    def end_daemon(self, host):
        host.end(self.random.choice(ENDS))

    def start_daemons(self, _=None):
        for host in self.hosts:
            host.start()

    def damage_mirror(self, host):
        """With Redis lost as well, only a change that the other host has read can survive this."""
        host.end("damage fleet.db")

    def upset_redis(self, _=None):
        """After a restart it has what it last saved, as a replica that lags would, or nothing."""
        how = self.random.choice(["flushall", "flushall", "restart", "restart empty"])
        print(f"Redis: {how}")
        self.redis_may_lack_changes = True
        if how == "flushall":
            return self.redis.cli("flushall")
        self.redis.kill()
        if how == "restart empty":
            (self.redis.folder / "dump.rdb").unlink(missing_ok=True)
        self.redis.start()

    def save_redis(self, _):
        print("Redis: save")
        self.redis.cli("save")

    def take_step(self):
        weights = {self.give_command: 60, self.reload: 12, self.end_trial: 6, self.move_router: 3,
                   self.let_time_pass: 2, self.crash_in_command: 1, self.end_daemon: 2,
                   self.start_daemons: 5, self.upset_redis: 3, self.save_redis: 3}
        [step] = self.random.choices(list(weights), list(weights.values()))
        running = [host for host in self.hosts if host.running]
        if running:
            step(self.random.choice(running))
        else:
            self.start_daemons()

    def settle(self, after_commands=False):
        """Starts what is down, and waits until nothing is on its way or about to end."""
        self.start_daemons()
        # Each exchange with Redis may show a loss, which the next ones mend and pass on.
        for host in self.hosts * 3:
            wait_until(lambda: not host.headgate.cli("untrust", "192.0.2.99", "--fleet",
                                                     status=None).returncode, "an exchange")
            time.sleep(REFILL_PAUSE_S)
        # A host times a change from when it has read it, which all have by now.
        if after_commands:
            self.let_time_pass()
        for host in self.hosts:
            # It is refused, and so resolves nothing, but only after all that was due.
            host.headgate.cli("unset", "no-such-rule", status=1)
        print("-- settled")
        self.redis_may_lack_changes = False
        for host in self.hosts:
            status = host.status()
            host.ledger.check(status)
            self.ledger.check(status)
        return [host.enforced() for host in self.hosts]

    def check_that_hosts_agree(self, enforced):
        assert enforced[0]["fleet's"] == enforced[1]["fleet's"]
        first, second = ({rule["name"]: rule for rule in each["rules"]} for each in enforced)
        if not any(name.startswith("file-") and name in second for name in first):
            return
        explained = set()
        for status in (host.status() for host in self.hosts):
            explained |= {each.get("name") or each["rule"] for each in (
                *status["changes"], *status.get("added_rules", [])) if each["origin"] == "host"}
        outs = [[(each["rule"], each["key"], each["from"], each["value"])
                 for each in host.status().get("not_in_force", []) if each["origin"] == "fleet"]
                for host in self.hosts]
        explained |= {entry[0] for entry in outs[0] + outs[1]
                      if outs[0].count(entry) != outs[1].count(entry)}
        assert ([rule for name, rule in first.items() if name not in explained] ==
                [rule for name, rule in second.items() if name not in explained])

    def run(self, rounds, steps):
        self.start_daemons()
        for _ in range(rounds):
            for _ in range(steps):
                self.take_step()
            before = self.settle(after_commands=True)
            self.check_that_hosts_agree(before)
            host = self.random.choice(self.hosts)
            for upset in self.random.choice([
                    [self.end_daemon], [self.upset_redis], [self.end_daemon, self.upset_redis],
                    [self.damage_mirror, self.upset_redis]]):
                upset(host)
            for now, then in zip(self.settle(), before):
                assert yaml.safe_dump(now) == yaml.safe_dump(then)

    def replace_a_host(self):
        """A new host, which has missed it all, gets the file that the other one has."""
        old, new = self.hosts
        new.end("reboot")
        shutil.rmtree(new.headgate.state_dir)
        new.ledger = Ledger("host")
        new.write(*old.on_disk)
        old.cli("reload")
        self.check_that_hosts_agree(self.settle())


def pytest_generate_tests(metafunc):
    first, last = map(int, metafunc.config.getoption("--seeds").split("-"))
    metafunc.parametrize("seed, rounds", [(1, 2), (2, 2), *(
        pytest.param(seed, 6, marks=pytest.mark.slow) for seed in range(first, last + 1))])


@pytest.mark.sampled(every=3)
def test_the_rules_in_force_follow_from_what_is_stored(lab, seed, rounds):
    world = World(lab, seed)
    world.run(rounds, steps=25)
    world.replace_a_host()
