# SPDX-License-Identifier: MIT
"""The manual's promises about `protect` that hold across floods: its timing, its floor, what it
leaves to the rules, and its keys."""

import collections
import random
import re
import socket

import pytest
import yaml

from harness.packets import ACK, SOURCE, icmp, quic, tcp, udp
from harness.process import REPOSITORY, wait_until
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, RULES, SERVED, Capture

VECTORS = ("syn", "ack", "quic", "dns", "icmp", "udp-any-port", "syn-any-port", "orphans")
CROWD_PER_S = 20 * FLOOR


def connect_by_quic(capture, at_s, label, source, rtt_s=0.05):
    def long_header(first_byte, to_id, from_id):
        return (bytes([first_byte, 0, 0, 0, 1, 8]) + to_id + b"\x08" + from_id).ljust(1200, b"\0")

    guessed, clients, servers = (capture.rng.randbytes(8) for _ in range(3))
    port = capture.port()
    capture.add(at_s, label, udp(source, 443, source_port=port,
                                 payload=long_header(0xc0, guessed, clients)))
    capture.add(at_s, None, udp(capture.edge, port, source_port=443, to=source,
                                payload=long_header(0xc0, clients, servers)))
    capture.add(at_s + rtt_s, label, udp(source, 443, source_port=port,
                                         payload=long_header(0xe0, servers, clients)))


@pytest.mark.parametrize("version", [4, 6])
def test_each_pulse_is_shed_within_100_ms_and_forgotten_within_a_second(replay, version):
    capture = Capture(version)
    capture.connect(0, None, capture.stranger())
    capture.ask(0, None, capture.stranger())
    for number, name in enumerate(VECTORS):
        capture.stream(name, FLOODS[name], FLOOD_PER_S, 1 + 4 * number, 3 + 4 * number)
        capture.stream("afterwards", FLOODS[name], FLOOR, 4 + 4 * number, 5 + 4 * number)
    capture.run(replay)
    for number, name in enumerate(VECTORS):
        assert capture.refused[name][0] < 1.1 + 4 * number, name
        assert capture.passed(name) <= FLOOR * (2 + 1) + 0.03 * capture.sent[name], name
    assert not capture.refused["afterwards"]


@pytest.mark.parametrize("version", [4, 6])
def test_all_floods_at_once_spare_the_last_hours_clients_and_cost_others_a_retry(replay, version):
    capture = Capture(version)
    for number in range(10):
        web, browser, resolver, monitor = (capture.stranger() for _ in range(4))
        for at_s in (number / 5, 3598 + number / 5):
            capture.connect(at_s, "regular", web)
            connect_by_quic(capture, at_s, "regular", browser)
            capture.ask(at_s, "regular", resolver)
            capture.add(at_s, "regular", icmp(monitor))
        for at_s, label in ((3597.5, "first try"), (3598.5, "retry")):
            source = f"192.0.2.{number}" if version == 4 else f"2001:db8:8:{number}::1"
            capture.add(at_s + number / 10, label, tcp(source), quic(source), icmp(source),
                        udp(source, 53, source_port=capture.port()))
    floods = (*VECTORS, "rst", "carpet", "reflection-open-port", "one-stray-source",
              "one-source-closed-port")
    for name in floods:
        capture.stream("flood", FLOODS[name], FLOOD_PER_S / 4, 3597, 3600)
    capture.run(replay)
    assert capture.passed("first try") < capture.sent["first try"] / 2
    assert not capture.refused["regular"] and not capture.refused["retry"]
    # They meet eight budgets: four services, the idle ones of TCP and UDP, strays and fragments.
    assert capture.passed("flood") <= 8 * FLOOR * (3 + 1) + 0.03 * capture.sent["flood"]


@pytest.mark.parametrize("rtt_s", [0.02, 0.3])
def test_a_sudden_crowd_over_quic_loses_nothing_after_two_seconds(replay, rtt_s):
    capture = Capture()
    for number in range(CROWD_PER_S * 4):
        connect_by_quic(capture, number / CROWD_PER_S, "crowd", capture.stranger(), rtt_s)
    assert max(capture.run(replay).refused["crowd"], default=0) < 2


def test_each_service_in_use_has_a_whole_floor(replay):
    capture = Capture()
    for port in range(8000, 8020):
        capture.connect(0, None, capture.stranger(), port)
        capture.stream("first", lambda c: tcp(c.stranger(), port), FLOOR, 1, 4)
    assert not capture.run(replay).refused


@pytest.mark.parametrize("rules, is_on", [
    ({"protect": "on", "rules": []}, True), (None, True), ({"rules": []}, False)],
    ids=["on", "no-file", "no-key"])
def test_the_floor_is_5000_a_second_unless_the_file_lacks_the_key(replay, rules, is_on):
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    capture.stream("flood", FLOODS["syn"], 40 * 5000, 1, 1.05)
    expected = 5000 * 1.05 if is_on else 10000
    assert capture.run(replay, rules).passed("flood") == pytest.approx(expected, rel=0.02)


def verdicts(replay, capture, rules):
    trace = [(at_ns, frame) for at_ns, _, frame in capture.in_order()]
    return [line.split(" ", 1)[1]
            for line in replay.run(rules, trace, "--verdicts", *SERVED).stdout.splitlines()]


def test_what_a_rule_refuses_spends_no_floor(replay):
    capture = Capture()
    capture.stream("flood", lambda c: tcp(c.stranger(), ttl=7), FLOOD_PER_S, 0, 1)
    capture.stream("first", FLOODS["syn"], FLOOR, 0, 1)
    rules = RULES | {"rules": [{"name": "odd", "match": {"ttl": 7}, "per": "all", "rate": "1/day"}]}
    assert collections.Counter(verdicts(replay, capture, rules)) == {
        "pass admitted": 1, "drop odd": FLOOD_PER_S - 1, "pass unmatched": FLOOR}


@pytest.mark.parametrize("sources, visit", [
    (100, lambda c, at_s, source: c.connect(at_s, None, source)),
    (100, lambda c, at_s, source: c.add(at_s, None, tcp(source))),
    (1, lambda c, at_s, source: c.ask(at_s, None, source))], ids=["bots", "repeats", "heavy"])
def test_what_looks_like_clients_is_left_to_the_rules(replay, sources, visit):
    """Each source has come by the end of the first second, and is then no first contact."""
    capture = Capture()
    capture.connect(0, None, capture.stranger())
    for number in range(FLOOD_PER_S * 2):
        visit(capture, number / FLOOD_PER_S, f"203.0.113.{number % sources}")
    limit = {"rules": [{"name": "each", "match": {"not": {"tcp_flags": "ack"}},
                        "rate": f"{FLOOD_PER_S // sources // 2}/s", "burst": 5}]}
    alone, both = (verdicts(replay, capture, keys | limit) for keys in ({}, RULES))
    later = len(alone) // 2
    assert "drop each" in alone[later:] and "drop (protect)" not in both[later:]
    assert both[later:].count("drop each") <= alone[later:].count("drop each")


def test_status_says_that_real_bots_pass_and_points_to_suggest(headgate, link):
    def has_said_so():
        for _ in range(4 * FLOOR):
            with link.client.call(socket.create_connection, (link.edge_address[4], 8443)):
                listener.accept()[0].close()
        return re.search(r"tcp/8443: .* pass, since they look like real traffic\n.*suggest --live",
                         headgate.cli("status").stdout)

    headgate.start(RULES)
    listener = link.edge.socket()
    listener.bind(("", 8443))
    listener.listen()
    wait_until(has_said_so, "the line")


def test_it_goes_by_what_the_program_has_learnt_for_the_rules(headgate, link):
    """It is no second engine. A source that came back under a rule is known to it at once."""
    known = udp("192.0.2.1", 53)
    headgate.start({"sources": RULES["sources"], "rules": [
        {"name": "new", "match": {"proto": "udp"}, "always": "drop", "spare": ["seen"]}]})
    link.edge.udp_server(53)
    program = link.xdp()["id"]
    wait_until(lambda: link.deliver([known]), "the rule to spare it")
    headgate.write(RULES | {"protect": {"floor": "10/s"}})
    headgate.cli("reload")
    flood = [udp(f"10.0.0.{number}", 53) for number in range(200)]
    passed = link.deliver([*flood, known])
    assert known in passed and len(passed) < 100 and link.xdp()["id"] == program


@pytest.mark.parametrize("hosts, shares", [(2, [0.52, 0.48]), (3, [0.31, 0.46, 0.23]),
                                           pytest.param(8, [0.13, 0.22, 0.25],
                                                        marks=pytest.mark.slow)])
def test_the_retries_of_a_resolver_behind_ecmp_are_as_the_manual_says(replay, hosts, shares):
    """Each of 1,000 resolvers tries every 0.8 s, from a new port and so at a random host."""
    rng, captures = random.Random(1), [Capture() for _ in range(hosts)]
    for resolver in range(1000):
        for retry in range(4):
            capture = rng.choice(captures)
            capture.add(1 + resolver / 1000 + 0.8 * retry, (resolver, retry),
                        udp(f"192.0.{resolver // 250}.{resolver % 250}", 53,
                            source_port=capture.port()))
    retries = collections.defaultdict(list)
    for capture in captures:
        capture.ask(0, None, capture.stranger())
        capture.stream(None, FLOODS["dns"], FLOOD_PER_S, 0.5, 4.5)
        for resolver, retry in filter(None, capture.run(replay).sent):
            retries[resolver] += [retry] * capture.passed((resolver, retry))
    needed = collections.Counter(max(min(each), 1) for each in retries.values() if each)
    assert [needed[1 + number] / 1000 for number in range(len(shares))] == pytest.approx(
        shares, abs=0.06)


@pytest.mark.timed
def test_status_has_a_line_for_each_service_and_a_flood_leaves_nothing(headgate, link):
    headgate.start(RULES)
    before = headgate.cli("config").stdout
    floods = [link.flood(frame, sources=1 << 20, rate=FLOOD_PER_S, seconds=120) for frame in (
        tcp("10.0.0.0"), tcp("11.0.0.0", 443, ACK), udp("12.0.0.0", 53), icmp("13.0.0.0"))]

    def attacked():
        return {line.split()[1].rstrip(":") for line in headgate.cli("status").stdout.splitlines()
                if "under attack" in line}

    wait_until(lambda: attacked() == {"tcp/443", "tcp/stray", "udp/53", "icmp"}, "four lines")
    for flood in floods:
        flood.stop()
    wait_until(lambda: not attacked(), "the lines to go")
    assert not headgate.json("list", "bans")["bans"] and headgate.cli("config").stdout == before


def test_reload_takes_protect_through_a_rollout(headgate, link):
    strays = [tcp(SOURCE[4], 443, ACK)] * 40
    headgate.start("rules: []")
    for protect, sheds in (({"mode": "observe", "floor": "10/s"}, False), ({"floor": "10/s"}, True),
                           ("on", False), ({"mode": "on", "floor": "10/s"}, True),
                           ({"mode": "off", "floor": "10/s"}, False)):
        headgate.write({"protect": protect, "rules": []})
        headgate.cli("reload")
        wait_until(lambda: (len(link.deliver(strays)) < len(strays)) == sheds, str(protect))


def test_the_flag_observes_whatever_the_file_says(headgate, link):
    headgate.start(RULES | {"observe": "off"}, "--observe")
    headgate.cli("reload")
    strays = [tcp(SOURCE[4], 443, ACK)] * 2000
    assert link.deliver(strays) == strays


def test_no_rule_can_have_the_name_of_its_reason(headgate):
    headgate.write({"rules": [{"name": "(protect)", "always": "drop"}]})
    assert "letters, digits" in headgate.cli("check", "-c", headgate.rules_path, status=1).stderr


@pytest.mark.parametrize("name", ["web-edge", "udp-server", "gateway"])
def test_a_recommended_file_is_protect_and_a_limit_or_two_for_each_source(name):
    file = yaml.safe_load((REPOSITORY / f"docs/examples/{name}.yaml").read_text())
    assert file["protect"] is True and len(file["rules"]) <= 2
    assert all("rate" in rule and "per" not in rule for rule in file["rules"])


@pytest.mark.slow
@pytest.mark.timed
def test_with_no_file_a_flood_of_40_real_floors_is_shed_and_a_new_client_connects(headgate, link):
    headgate.start(None)
    listener = link.edge.socket()
    listener.bind(("", 443))
    listener.listen()
    flood = link.flood(tcp("10.0.0.0"), sources=1 << 24, rate=40 * 5000, seconds=3)
    wait_until(lambda: headgate.stats()["refused"], "shedding")
    link.client.socket().connect((link.edge_address[4], 443))
    assert flood.running
    sent = flood.wait()
    floors = 5000 * (sent.end_s - sent.start_s + 1)
    assert headgate.stats()["passed"] <= floors + 0.03 * sent.packets
