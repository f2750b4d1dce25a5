# SPDX-License-Identifier: MIT
"""Upgrading from the released program, and running beside it in one fleet."""

import contextlib
import re
import shutil
import signal
import socket
import time

import pytest

from harness import guests
from harness.bans import listed, passing
from harness.fleet import REDIS_ADDRESS, WEB, Fleet, spread
from harness.packets import udp
from harness.process import FIRST_RELEASE, HEADGATE, RELEASED, wait_until
from harness.redis import Redis
from harness.site import resolves, start_resolver
from test_connections import STRICT, connect, egress_programs, listen, talk

WALL_PORT = 2
BUDGET = 10
ALGORITHMS = {10: "token-bucket", 11: "fixed-window", 12: "sliding-window", 13: "sliding-log"}
RULES = [
    WEB,
    {"name": "wall", "match": {"ports": WALL_PORT}, "always": "drop"},
    {"name": "login", "match": {"ports": 20}, "rate": "1/day", "ban": {"after": 2, "for": "1h"}},
    {"name": "members", "match": {"ports": 21}, "always": "drop", "spare": "trusted"},
    {"name": "tuned", "match": {"ports": 22}, "rate": "1/day"},
    *({"name": name, "match": {"ports": port}, "rate": f"{BUDGET}/day", "algorithm": name}
      for port, name in ALGORITHMS.items()),
]
# A light source has its budget in the front table, and a heavy one in an LRU map.
SPENT = {"192.0.2.50": 1, "192.0.2.51": 3, "192.0.2.52": 8, "2001:db8:50::1": 3,
         "2001:db8:52::1": 8}

each_release = pytest.mark.parametrize("release", [FIRST_RELEASE, RELEASED], ids=["0.1.0", "0.2.0"])


@pytest.fixture
def release():
    return RELEASED


@pytest.fixture
def fleet(lab, release):
    """Two hosts that run the release."""
    fleet = Fleet(lab, 2)
    fleet.redis = Redis(fleet.client, REDIS_ADDRESS)
    for number, host in enumerate(fleet.hosts):
        host.program = release
        host.start(fleet.rules(number, {"redis": fleet.redis.url}, RULES), "--keep")
    fleet.wait_for("shared", hosts=2)
    return fleet


def upgrade(host, stop_signal=signal.SIGTERM):
    host.daemon.stop(stop_signal)
    host.program = HEADGATE
    return host.start(None, "--keep")


def admitted(link, source, port, count=2 * BUDGET):
    return len(link.deliver([udp(source, port)] * count))


def entries(host, what):
    return {(prefix, entry["origin"], entry.get("reason"), entry["seconds_left"] is None)
            for prefix, entry in listed(host, what).items()}


def settings(host):
    return {(item["rule"], item["key"], item["value"], item["origin"])
            for item in host.json("status")["changes"]}


def make_changes(fleet):
    host, other = fleet.hosts
    host.cli("ban", "192.0.2.1", "2001:db8:1::/48", "--for", "1h", "--reason", "a scan")
    host.cli("ban", "198.51.100.0/24", "--for", "forever")
    host.cli("trust", "192.0.2.2", "203.0.113.0/24")
    host.cli("set", "tuned", "burst=3")
    other.cli("ban", "192.0.2.3", "--fleet", "--reason", "everywhere")
    other.cli("trust", "192.0.2.4", "--fleet")
    other.cli("set", "login", "burst=2", "--fleet")
    wait_until(lambda: len(settings(host)) == 2, "the fleet's changes")


@pytest.mark.parametrize("release, stop_signal", [
    (FIRST_RELEASE, signal.SIGTERM), (RELEASED, signal.SIGTERM), (RELEASED, signal.SIGKILL)])
def test_an_upgrade_under_traffic_loses_nothing(fleet, stop_signal, one_day):
    host, link = fleet.hosts[0], fleet.links[0]
    make_changes(fleet)
    assert admitted(link, "192.0.2.5", 20) == 2
    for port in ALGORITHMS:
        for source, count in SPENT.items():
            assert admitted(link, source, port, count) == count
    before = entries(host, "bans"), entries(host, "trusted"), settings(host)
    assert {origin for _, origin, *_ in before[0]} == {"local", "fleet", "auto"}
    counters = host.rule("login")

    with fleet.traffic([stream := spread("192.0.2.60", 5000, 1, port=WALL_PORT)]) as traffic:
        wait_until(lambda: host.rule("wall")["limited"], "the flood")
        assert "are reset" not in upgrade(host, stop_signal).log
        fleet.wait_for("shared", hosts=2)
    link.deliver([])
    assert not fleet.arrivals(stream)
    assert host.rule("wall")["limited"] == traffic.sent[stream]

    assert (entries(host, "bans"), entries(host, "trusted"), settings(host)) == before
    assert counters.items() <= host.rule("login").items()
    assert not passing(link, "192.0.2.1", "2001:db8:1::9", "198.51.100.9", "192.0.2.3", "192.0.2.5")
    assert [admitted(link, source, 21, 1)
            for source in ("192.0.2.2", "203.0.113.9", "192.0.2.4", "192.0.2.9")] == [1, 1, 1, 0]
    assert admitted(link, "192.0.2.9", 22) == 3
    assert {(port, source): admitted(link, source, port)
            for port in ALGORITHMS for source in SPENT} == \
        {(port, source): BUDGET - count for port in ALGORITHMS for source, count in SPENT.items()}
    assert not host.json("status")["degraded"]


@each_release
def test_the_released_stores_open_whole_after_a_reboot_without_redis(fleet):
    host, link = fleet.hosts[0], fleet.links[0]
    make_changes(fleet)
    before = entries(host, "bans"), settings(host)
    fleet.hosts[1].cli("detach")
    host.cli("detach")
    host.daemon.wait()
    shutil.rmtree(host.run_dir)
    fleet.redis.kill()

    host.program = HEADGATE
    host.start()
    assert (entries(host, "bans"), settings(host)) == before
    assert not passing(link, "192.0.2.1", "198.51.100.9", "192.0.2.3")

    # Only this host's fleet.db can give an empty Redis the fleet's entries again.
    fleet.redis.start()
    newcomer = fleet.hosts[1]
    newcomer.daemon.wait()
    shutil.rmtree(newcomer.state_dir)
    newcomer.start()
    wait_until(lambda: "192.0.2.3" in listed(newcomer, "bans") and settings(newcomer) and
               "192.0.2.4" in listed(newcomer, "trusted"), "the fleet's entries")


def test_an_upgrade_keeps_the_connections_that_only_the_tables_know(headgate, link):
    server = guests.bridged(link)
    listener = listen(server.namespace, server.port)
    start_resolver(link.client)
    headgate.program = RELEASED
    headgate.start(STRICT, "--keep")
    pairs = [connect(link.client, address, listener) for address in server.address.values()]
    assert "are reset" not in upgrade(headgate).log
    for client, served in pairs:
        talk(client, served)
    assert resolves(server.namespace, link.client_address[4])
    assert headgate.rule("rest")["limited"] == 0 and link.deliver([udp("192.0.2.1", 10)]) == []
    assert egress_programs(headgate, link) == 1


def test_an_upgrade_keeps_the_requests_that_wait_for_an_answer(headgate, link):
    peer, edge = link.client_address[4], link.edge_address[4]
    headgate.program = RELEASED
    headgate.start(STRICT, "--keep")
    with link.edge.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as asker:
        asker.bind((edge, 40001))
        asker.sendto(b"?", (peer, 123))
        upgrade(headgate)
        assert len(link.deliver([udp(peer, port, source_port=123) for port in (40002, 40001)])) == 1


def test_an_upgrade_keeps_the_returning_sources(headgate, link):
    probes = [udp(address, 9) for address in link.client_address.values()]
    headgate.program = RELEASED
    headgate.start(STRICT, "--keep")
    listener = listen(link.edge, 443)
    for address in link.edge_address.values():
        talk(*connect(link.client, address, listener))
    upgrade(headgate)
    link.deliver([*probes, udp("192.0.2.1", 9)])
    assert (headgate.rule("probe")["spared"], headgate.rule("probe")["limited"]) == (2, 1)


@each_release
def test_a_pause_and_a_pending_revert_outlast_an_upgrade(headgate, link, release):
    headgate.program = release
    headgate.start("rules: [{name: earlier, always: drop}]", "--keep")
    headgate.write("rules: [{name: risky, always: drop}]")
    headgate.cli("reload", "--revert-after", "1h")
    headgate.cli("pause")
    upgrade(headgate)
    status = headgate.json("status", status=None)
    assert status["paused"] and 3000 < status["revert_in_seconds"] <= 3600
    assert passing(link, "192.0.2.1")
    headgate.cli("resume")
    assert not passing(link, "192.0.2.1")
    assert headgate.json("confirm")["changed"]


@pytest.mark.parametrize("daemon_is_alive", [True, False])
def test_the_new_command_controls_the_released_program(headgate, link, daemon_is_alive):
    """That is what an operator has between installing a package and restarting the service."""
    headgate.program = RELEASED
    headgate.start("rules: [{name: wall, match: {ports: 9}, always: drop}]", "--keep")
    assert not passing(link, "192.0.2.1")
    if not daemon_is_alive:
        headgate.daemon.kill()
    headgate.program = HEADGATE
    assert headgate.json("status")["enforcing"]
    assert "wall" in headgate.cli("status").stdout
    assert headgate.rule("wall")["limited"] == 1
    headgate.cli("pause")
    assert passing(link, "192.0.2.1")
    headgate.cli("resume")
    assert not passing(link, "192.0.2.1")
    if daemon_is_alive:
        assert "wall" in headgate.cli("explain", "192.0.2.1").stdout
        headgate.cli("top")
    headgate.cli("detach")
    assert not link.xdp()


def test_the_new_command_prints_what_the_released_one_does(fleet):
    def output(program, command):
        host.program = program
        return re.sub(r"(last sync )?\S+ ago *", "", host.cli(command).stdout)

    host = fleet.hosts[0]
    make_changes(fleet)
    for command, words in ("status", "fleet set  login burst=2"), ("fleet", "this host"):
        assert words in output(HEADGATE, command)
        wait_until(lambda: output(HEADGATE, command) == output(RELEASED, command), "the same text")


def test_explain_says_what_the_release_does(fleet, one_day):
    """Each command reads each daemon. Times are masked, and the order of JSON members counts."""
    def outputs(program):
        host.program = program
        times = r'(?<=seconds": )[\d.e-]+|(?<=seconds_left": )\d+|\b(\d+(ms|[dhms]))+\b'
        return [re.sub(times, "T", host.cli("explain", address, *flags).stdout)
                for address in ("192.0.2.1", "192.0.2.2", "192.0.2.3", "198.51.100.7", *SPENT)
                for flags in ([], ["--json"])]

    host = fleet.hosts[0]
    # The release left such rules out of its answer.
    host.write(fleet.rules(0, {"redis": fleet.redis.url},
                           [rule for rule in RULES if "always" not in rule]))
    host.cli("reload")
    make_changes(fleet)
    for source, count in SPENT.items():
        for port in ALGORITHMS:
            admitted(fleet.links[0], source, port, count)
    admitted(fleet.links[0], "192.0.2.50", 20)
    admitted(fleet.links[0], "192.0.2.51", 22)
    released = outputs(RELEASED)
    for words in "a scan", "by rule login", "is limited by rule tuned", "hosts are refusing it":
        assert words in "".join(released)
    assert outputs(HEADGATE) == released
    upgrade(host)
    fleet.wait_for("shared", hosts=2)
    assert outputs(HEADGATE) == released
    assert outputs(RELEASED) == released


def test_an_old_and_a_new_host_share_one_budget(fleet):
    upgrade(fleet.hosts[0])
    fleet.wait_for("shared", hosts=2)
    assert all(host.json("fleet")["rules_agree"] for host in fleet.hosts)
    with fleet.traffic([stream := spread("192.0.2.70", 180, 2)]):
        time.sleep(1)
        fleet.settles({stream: 100})


def test_an_old_and_a_new_host_share_their_changes(fleet):
    upgrade(fleet.hosts[0])
    for issuer, receiver in (fleet.hosts, fleet.hosts[::-1]):
        def has():
            return ("192.0.2.1" in listed(receiver, "bans"),
                    "192.0.2.2" in listed(receiver, "trusted"), bool(settings(receiver)))

        with contextlib.ExitStack() as undo:
            for verb, *words in (("ban", "192.0.2.1"), ("trust", "192.0.2.2")):
                issuer.cli(verb, *words, "--fleet")
                undo.callback(issuer.cli, f"un{verb}", *words, "--fleet")
            issuer.cli("set", "tuned", "burst=5", "--fleet")
            undo.callback(issuer.cli, "unset", "tuned", "--fleet")
            wait_until(lambda: all(has()), "the changes")
        wait_until(lambda: not any(has()), "their end")
