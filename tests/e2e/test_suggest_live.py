# SPDX-License-Identifier: MIT
"""`suggest --live --enforce | rule add -` on real clients, and the record of calm traffic."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import re
import socket
import struct
import time

import pytest
import yaml

from harness.advice import assert_fits_screen, prose
from harness.packets import tcp, udp
from harness.process import wait_until
from harness.site import PATIENCE_S, QUERY, Site, Visitors
from model.floods import (FLOODS, SYN_OPTIONS, any_port, dns_query, flood, forged, random_label,
                          real_traffic)

TOKEN = b"Bearer-s3cr3t-t0k3n"


class World:
    """The client's namespace owns all of 100.64.0.0/16, so each visitor can be a new one."""

    def __init__(self, link):
        self.link, self.edge = link, link.edge_address[4]
        link.client.ip("route add local 100.64.0.0/16 dev lo")
        link.edge.ip(f"route add 100.64.0.0/16 via {link.client_address[4]}")
        self._numbers = itertools.count()

    def _socket(self, kind, source):
        number = next(self._numbers)
        made = self.link.client.call(socket.socket, socket.AF_INET, kind)
        made.bind((source or f"100.64.{number % 200}.{number // 200 % 250 + 1}", 0))
        return made

    def connects(self, port=443, source=None):
        with self._socket(socket.SOCK_STREAM, source) as client:
            client.settimeout(PATIENCE_S)
            return client.connect_ex((self.edge, port)) == 0

    def resolves(self, source=None, label="www", tries=2):
        query = dns_query(random.Random(), f"{label}.example.com")
        with self._socket(socket.SOCK_DGRAM, source) as client:
            client.settimeout(1 if tries > 1 else PATIENCE_S)
            for _ in range(tries):
                client.sendto(query, (self.edge, 53))
                try:
                    return client.recv(512)[:2] == query[:2]
                except TimeoutError:
                    pass
        return False

    def listen(self, port):
        server = self.link.edge.socket()
        server.bind(("", port))
        server.listen(4096)


@pytest.fixture
def world(link):
    return World(link)


def all_succeed(request, count=20):
    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        return all(threads.map(lambda _: request(), range(count)))


def forge(link, frame, rate=5000):
    """No source is used twice."""
    return link.flood(frame, rate=rate, sources=10_000_000, seconds=60)


def play(link, trace, rate):
    return link.play([frame for _, frame in trace], rate)


def advice_with(headgate, words):
    """Waits until the advice says `words`, and returns it."""
    def advice():
        text = headgate.cli("suggest", "--live", "--enforce", status=None).stdout
        return (words in text or words in prose(text)) and text

    text = wait_until(advice, f"advice with {words}")
    print(text)
    assert_fits_screen(text)
    return text


def follow(headgate, words):
    advice = advice_with(headgate, words)
    assert "warning" not in headgate.cli("rule", "add", "-", "--for", "1h", input=advice).stderr
    return yaml.safe_load(advice)["rules"]


def calm_per_s(headgate):
    return headgate.json("suggest", "--live")["calm_per_second"]


@pytest.mark.timed
@pytest.mark.slow
def test_forged_floods_are_stopped_and_every_client_gets_in(headgate, link, world):
    site = Site(link)
    world.listen(22)
    rng = random.Random(0)
    # They take ten seconds to come round again, by when `seen` has forgotten them.
    queries = flood(lambda rng: udp(forged(rng), 53, source_port=any_port(rng), payload=dns_query(
        rng, random_label(rng, 8) + ".example.com")), per_second=3000, seconds=10)
    headgate.start({"rules": [
        {"name": "partner", "match": {"proto": "udp", "ports": 53}, "rate": "1000/s",
         "overrides": [{"from": "100.64.251.0/24", "rate": "5000/s"}]},
        {"name": "monitor", "match": {"from": "100.64.250.0/24"}, "always": "pass"}]})
    headgate.cli("trust", "100.64.252.0/24")
    assert "too little" in headgate.cli("suggest", "--live", status=1).stderr
    with Visitors(site.https, site.http3, world.resolves) as visitors:
        assert follow(headgate, "Verdict") == []
        floods = [forge(link, tcp("20.0.0.0", 22, tcp_options=SYN_OPTIONS), 3000),
                  forge(link, udp("30.0.0.0", 443, payload=b"\x42" + rng.randbytes(900)), 3000),
                  play(link, queries, 3000)]
        wait_until(lambda: len(headgate.json("suggest", "--live")["rules"]) == 3, "three rules")
        assert len(headgate.json("status")["rules"]) == 2, "it applied a rule by itself"
        assert len(follow(headgate, "tcp/22: too little calm traffic to judge")) == 3

        start = time.monotonic()
        assert all_succeed(lambda: world.connects(22))
        assert all_succeed(lambda: world.resolves(label="a1b2c3d4"))
        for exempt in (f"100.64.{net}.{host}" for net in (250, 251, 252) for host in (1, 2, 3)):
            assert world.resolves(exempt, label="a1b2c3d4", tries=1), exempt
        wait_until(lambda: min(map(len, visitors.since(start))) >= 10, "enough requests")
        after = headgate.stats()
        for each in floods:
            each.stop()
    assert all(rule["limited"] > 5 * rule["admitted"] for rule in after["rules"]
               if rule["name"].startswith("flood-"))
    assert all(map(all, visitors.since(start)))
    wait_until(lambda: all(world.resolves(label=random_label(rng, 8), tries=1) for _ in range(20)),
               "answers at the first try, once the flood is over")


def test_a_flood_that_the_rules_contain_gets_no_rule(headgate, link):
    headgate.start({"rules": [{"name": "strays", "per": "all", "rate": "1000/s",
                               "match": {"proto": "udp", "not": {"ports": 443, "new": True}},
                               "spare": ["established"]}]})
    for kind in ("udp-one-length", "udp-any-port"):
        player = play(link, flood(FLOODS[kind], per_second=8000, seconds=3), 4000)
        advice_with(headgate, "udp/443: " if kind == "udp-one-length" else "udp: ")
        advice = advice_with(headgate, "Verdict: the flood is contained already")
        assert yaml.safe_load(advice) == {"rules": []} and "by rule strays" in prose(advice)
        player.stop()


def test_a_flood_that_protect_sheds_gets_no_rule(headgate, link):
    headgate.start({"protect": {"floor": "50/s"}, "rules": []})
    forge(link, tcp("20.0.0.0", 443, tcp_options=SYN_OPTIONS))
    assert yaml.safe_load(advice_with(headgate, "Contained already by `protect`")) == {"rules": []}


@pytest.mark.slow
def test_a_flood_that_gets_around_a_cap_is_not_called_contained(headgate, link):
    headgate.start({"rules": [{"name": "dns", "match": {"proto": "udp", "ports": 53}, "per": "all",
                               "rate": "100/s", "spare": ["seen"]}]})
    play(link, real_traffic(0), 600)
    advice_with(headgate, "no great excess")
    forge(link, udp("40.0.0.0", 53, payload=os.urandom(2) + QUERY), 600)
    play(link, flood(FLOODS["dns-subdomains"], seconds=1), 3000)
    advice_with(headgate, "an attack that packets cannot tell from clients")


@pytest.mark.timed
def test_real_clients_on_an_idle_host_get_no_rule(headgate, world):
    world.listen(443)
    headgate.start("rules: []")
    with Visitors(*[lambda: world.connects()] * 4, pause_s=0.01):
        while (asked := headgate.cli("suggest", "--live", status=None)).returncode:
            assert "too little" in asked.stderr
            time.sleep(0.2)
        assert yaml.safe_load(asked.stdout) == {"rules": []}


@pytest.mark.slow
def test_real_bots_are_limited_if_heavy_and_else_left_alone(headgate, link, world):
    site = Site(link)
    headgate.start("rules: []")
    light = itertools.cycle(f"100.64.{200 + bot // 250}.{bot % 250 + 1}" for bot in range(2000))
    with Visitors(site.https, world.connects, pause_s=0.05) as visitors:
        advice_with(headgate, "no great excess")
        with Visitors(*[lambda: world.connects(source=next(light))] * 4, pause_s=0.002):
            assert follow(headgate, "packets cannot tell from clients") == []
        with Visitors(*[lambda: world.connects(source="100.64.240.1")] * 4, pause_s=0.002):
            [rule] = follow(headgate, "send far more than any calm one")
            start = time.monotonic()
            wait_until(lambda: headgate.rule(rule["name"])["limited"], "a limited bot")
            wait_until(lambda: min(map(len, visitors.since(start))) >= 20, "enough requests")
    assert all(map(all, visitors.since(0)))


@pytest.mark.slow
@pytest.mark.parametrize("attack, service, words", [
    ("bots", "tcp/443", "packets cannot tell from clients"),
    ("repeats", "tcp/443", "few finish a handshake"),
    ("heavy", "udp/53", "send far more than any calm one")])
def test_what_protect_lets_pass_is_explained(headgate, link, world, attack, service, words):
    def source(rng):
        return f"100.64.{rng.randrange(200, 208)}.{rng.randint(1, 250)}"

    Site(link)
    headgate.start({"protect": {"floor": "100/s"}, "rules": []})
    rng = random.Random(0)
    with Visitors(*[world.connects, world.resolves] * 2, pause_s=0.05), \
            contextlib.ExitStack() as stack:
        advice_with(headgate, "no great excess")
        if attack == "bots":
            stack.enter_context(Visitors(*[lambda: world.connects(source=source(rng))] * 4,
                                         pause_s=0.002))
        elif attack == "repeats":
            link.play([tcp(source(rng), source_port=any_port(rng)) for _ in range(1000)], 2000)
        else:
            link.play([udp("100.64.240.1", 53, source_port=any_port(rng),
                           payload=dns_query(rng, "example.com")) for _ in range(1000)], 2000)
        wait_until(lambda: re.search(f"(?s){service}: .*suggest --live",
                                     headgate.cli("status").stdout), "the pointer")
        assert len(follow(headgate, words)) == (attack == "heavy")


@pytest.mark.timed
@pytest.mark.slow
def test_a_flood_at_the_start_is_named_and_not_learned(headgate, link):
    attack = forge(link, udp("20.0.0.0", 53, payload=os.urandom(2) + QUERY))
    play(link, real_traffic(0), 600)
    headgate.start("rules: []")
    time.sleep(4)
    assert "they look forged" in prose(advice_with(headgate, "by 0 samples"))
    attack.stop()
    advice_with(headgate, "no great excess")
    assert calm_per_s(headgate) == pytest.approx(600, rel=0.5)


@pytest.mark.slow
def test_tripled_traffic_is_learned(headgate, link):
    headgate.start("rules: []")
    play(link, real_traffic(0), 600)
    advice_with(headgate, "no great excess")
    play(link, real_traffic(1, per_second=1800), 1800)
    for least in (800, 1300):
        wait_until(lambda: calm_per_s(headgate) > least, "a higher level")
    advice_with(headgate, "no great excess")


def files_with(headgate, secret):
    return [path.name for folder in (headgate.state_dir, headgate.run_dir)
            for path in folder.rglob("*") if path.is_file() and secret in path.read_bytes()]


@pytest.mark.timed
def test_the_record_outlasts_an_attack_and_a_crash_and_has_no_payload(headgate, link):
    daemon = headgate.start({"rules": [{"name": "api", "match": {"ports": 80}, "rate": "5/s",
                                        "ban": {"after": 100, "for": "1m"}}]})
    play(link, real_traffic(0), 600)
    link.play([udp("192.0.2.1", 80, payload=TOKEN), udp("192.0.2.2", 81, payload=TOKEN)], 60)
    record = headgate.state_dir / "calm.samples"
    wait_until(record.exists, "the saved record")
    assert record.stat().st_mode & 0o777 == 0o600
    play(link, flood(FLOODS["ntp-reflection"], seconds=1), 5000)
    time.sleep(4)
    advice_with(headgate, "source_ports: [123]")
    assert headgate.metrics().sum("headgate_calm_packets_per_second") == pytest.approx(600, rel=0.5)
    assert files_with(headgate, TOKEN) == [] and TOKEN.decode() not in daemon.log

    daemon.kill()
    headgate.start()
    advice_with(headgate, "source_ports: [123]")
    assert calm_per_s(headgate) == pytest.approx(600, rel=0.5)
    assert headgate.json("suggest", "--relearn") == {"changed": True} and not record.exists()


def record_of_format_1(samples):
    """100 seconds of queries that hold TOKEN, as 0.2.0 stored them."""
    headers = struct.pack("<16s16sIIHHH10B", bytes([192, 0, 2, 1]), bytes([198, 18, 0, 2]), 47, 47,
                          40000, 53, 34, 7, 1, 0, 0, 17, 0, 64, 0, 0, 0)
    hours = struct.pack("<5dQ", 100, 100, 10 * samples, 0, 30, samples) + bytes(23 * 48)
    return b"headgate calm 1\0" + struct.pack("<d", 100) + hours + b"".join(
        headers + struct.pack("<128sI4xfI", TOKEN, len(TOKEN), 10, number // 3)
        for number in range(samples))


def test_an_upgrade_removes_the_stored_payloads_and_keeps_the_rest(headgate):
    headgate.state_dir.mkdir()
    for name in ("calm.samples", "calm.samples.new"):
        (headgate.state_dir / name).write_bytes(record_of_format_1(300))
    for _ in range(2):
        daemon = headgate.start("rules: []")
        assert files_with(headgate, TOKEN) == []
        advice_with(headgate, "Calm traffic has 30/s, by 300 samples over 1m40s")
        daemon.kill()


def test_a_damaged_record_is_deleted(headgate):
    headgate.state_dir.mkdir()
    (headgate.state_dir / "calm.samples").write_bytes(record_of_format_1(300)[:-1])
    assert "calm.samples is damaged" in headgate.start("rules: []").log
    assert files_with(headgate, TOKEN) == []
