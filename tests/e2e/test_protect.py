# SPDX-License-Identifier: MIT
"""`protect` sheds floods with no rule written, and leaves real traffic alone.

Most tests replay a capture of both directions, so that they are exact. tests/scenarios has the
same floods on real hosts.
"""

import random

import pytest

from harness.packets import ACK, SOURCE, SYN, fragments, icmp, ip, tcp, udp
from harness.process import wait_until
from harness.protected import FLOOD_PER_S, FLOODS, FLOOR, RTT_S, RULES, Capture, reflector

both_versions = pytest.mark.parametrize("version", [4, 6])


def regulars(capture):
    """Clients that were served before the flood, and come again during it."""
    for number in range(10):
        web, resolver = capture.stranger(), capture.stranger()
        for at_s in (number / 5, 603 + number / 10):
            capture.connect(at_s, "regular", web)
            capture.ask(at_s, "regular", resolver)
        port = capture.port()
        capture.add(604, None, udp(capture.edge, 53, source_port=port, to=resolver))
        answer = fragments(resolver, port, source_port=53, size=3000)
        capture.add(604.1, "regular", *(reversed(answer) if number % 2 else answer))


@pytest.mark.parametrize("name, version", [
    pytest.param(name, version, marks=[pytest.mark.slow] * ((number + version // 2) % 2))
    for number, name in enumerate(FLOODS) for version in (4, 6)])
def test_a_flood_is_shed_and_real_clients_get_in(replay, name, version):
    capture = Capture(version)
    regulars(capture)
    capture.stream("flood", FLOODS[name], FLOOD_PER_S, 600, 605)
    for number in range(10):
        capture.connect(601 + number / 5, "retry", capture.stranger(), retry_after_s=1)
        capture.connect(606, "afterwards", capture.stranger())
    capture.run(replay)
    frames = capture.sent["flood"] / (5 * FLOOD_PER_S)
    assert capture.passed("flood") <= frames * 5 * (FLOOR + 0.03 * FLOOD_PER_S)
    assert capture.refused["flood"][0] < 600.1
    assert not any(capture.refused[label] for label in ("regular", "retry", "afterwards"))


@both_versions
@pytest.mark.parametrize("count, port", [(3, None), (40, 53)])
def test_fragments_do_not_multiply_the_floor(replay, version, count, port):
    capture = Capture(version)
    capture.stream("flood", lambda c: fragments(c.stranger(), port or c.port(), size=1190 * count),
                   FLOOD_PER_S / count, 0, 5)
    capture.ask(6, "afterwards", capture.stranger())
    capture.run(replay)
    assert capture.passed("flood") <= 2 * FLOOR * (5 + 1) + 0.03 * capture.sent["flood"]
    assert not capture.refused["afterwards"]


def test_a_flood_on_one_service_costs_an_idle_one_nothing(replay):
    capture = Capture()
    for name in ("syn", "ack", "dns", "quic"):
        capture.stream(name, FLOODS[name], FLOOD_PER_S, 0, 3)
    for number in range(20):
        capture.connect(1 + number / 10, "ssh", capture.stranger(), 22)
        capture.ask(1 + number / 10, "ntp", capture.stranger(), 123)
    capture.run(replay)
    assert not capture.refused["ssh"] and not capture.refused["ntp"] and capture.refused["syn"]


def test_a_flood_over_many_listeners_gets_one_floor(replay):
    capture = Capture()
    for port in range(8000, 8100):
        capture.add(0, None, tcp(capture.edge, 1, SYN | ACK, source_port=port, to=SOURCE[4]))
    capture.stream("flood", lambda c: tcp(c.stranger(), c.rng.randrange(8000, 8100)),
                   FLOOD_PER_S, 1, 6)
    assert capture.run(replay).passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S)


@both_versions
def test_answers_to_pings_and_to_a_servers_own_queries_pass_a_flood(replay, version):
    capture = Capture(version)
    capture.ask(0, "client", SOURCE[version])
    for name in ("dns", "icmp"):
        capture.stream(name, FLOODS[name], FLOOD_PER_S, 0, 1)
    for number in range(10):
        peer, at_s = capture.stranger(), 0.5 + number / 50
        capture.add(at_s, None, icmp(capture.edge, to=peer),
                    udp(capture.edge, 53, source_port=53, to=peer))
        capture.add(at_s + RTT_S, "answer", icmp(peer, 0 if version == 4 else 129),
                    udp(peer, 53, source_port=53))
    assert capture.run(replay).passed("answer") == 20


def test_a_busy_resolver_gets_every_answer_during_a_reflection(replay):
    capture = Capture()
    capture.stream("flood", lambda c: udp(reflector(c), c.port(), source_port=53),
                   FLOOD_PER_S, 0, 2)
    for number in range(5000):
        server, port = capture.stranger(), capture.port()
        capture.add(1 + number / 20000, None, udp(capture.edge, 53, source_port=port, to=server))
        capture.add(1.5 + number / 20000, "answer", udp(server, port, source_port=53))
    assert not capture.run(replay).refused["answer"] and capture.refused["flood"]


def test_clients_that_were_served_in_a_rush_lose_nothing_for_an_hour(replay):
    capture = Capture()
    capture.stream("flood", FLOODS["syn"], FLOOD_PER_S, 7000, 7001)
    capture.stream("flood", FLOODS["dns"], FLOOD_PER_S, 7500, 7502)
    for number in range(FLOOR):
        source = capture.stranger()
        capture.ask(4000, "client", source)
        capture.ask(7501 + number / FLOOR, "client", source)
    assert not capture.run(replay).refused["client"]


@pytest.mark.slow
def test_a_looped_flood_evicts_no_client_that_was_served(replay):
    """Health checks finish no handshake, so only their entries among the served protect them."""
    capture = Capture()
    capture.connect(7999, "client", capture.stranger())
    for number in range(200):
        checker = capture.stranger()
        for at_s in (8000 + number / 2, 8201 + number / 200):
            capture.add(at_s, "client", tcp(checker, 443, source_port=capture.port()))
    for number in range(300000):
        frame = udp(capture.stranger(), 53)
        for start_s in (8110, 8130):
            capture.add(start_s + number / 50000, "flood", frame)
    capture.stream("flood", FLOODS["syn"], 10 * FLOOR, 8200, 8202)
    assert not capture.run(replay).refused["client"]


def test_nothing_is_refused_up_to_the_floor(replay):
    capture = Capture()
    for name in ("syn", "ack", "dns", "quic", "icmp"):
        capture.stream(name, FLOODS[name], FLOOR, 0, 10)
    assert not capture.run(replay).refused


@both_versions
def test_heavy_real_senders_lose_nothing(replay, version):
    capture = Capture(version)
    source = SOURCE[version]
    capture.stream("syslog", lambda c: udp(source, 514), 20 * FLOOR, 0, 3)
    capture.stream("tunnel", lambda c: ip(source, 50, bytes(40)), 20 * FLOOR, 0, 3)
    capture.stream("video", lambda c: fragments(
        source, 5004, size=3000, identity=c.rng.randrange(65536))[::-1], 5 * FLOOR, 0, 3)
    for number in range(20 * FLOOR * 3):
        capture.ask(number / (20 * FLOOR), "resolver", source)
        capture.connect(number / (20 * FLOOR), "office", source)
    assert not capture.run(replay).refused


@both_versions
@pytest.mark.parametrize("payload, acknowledged", [(bytes(600), 0), (b"", 2896)],
                         ids=["down", "up"])
def test_a_router_that_sees_one_direction_of_a_connection_passes_it(replay, version, payload,
                                                                    acknowledged):
    capture, rng = Capture(version), random.Random(2)
    capture.connect(0, None, capture.stranger())
    for number in range(20 * FLOOR * 2):
        at_s = 1 + number / (20 * FLOOR)
        capture.add(at_s, "real", tcp(
            SOURCE[version], 50000, ACK, source_port=443, payload=payload,
            sequence=(number * len(payload) - 1000) % 2**32, acknowledged=number * acknowledged))
        capture.add(at_s + 0.1, "junk", tcp(
            SOURCE[version], 443, ACK, payload=payload, sequence=rng.getrandbits(32)))
    capture.run(replay)
    assert not capture.refused["real"] and capture.passed("junk") <= 4 * FLOOR


def test_senders_that_report_seldom_and_never_retry_become_known(replay):
    capture = Capture()
    capture.add(0, None, udp(SOURCE[4]))
    devices = [capture.stranger() for _ in range(2 * FLOOR * 10)]
    for number, source in enumerate(devices * 5):
        capture.add(4000 + number / (2 * FLOOR), "report", udp(source, 514))
    assert max(capture.run(replay, RULES | {"sources": 16384}).refused["report"]) < 4020


def test_a_flood_that_narrows_to_one_idle_service_frees_the_others(replay):
    capture = Capture()
    capture.stream("flood", FLOODS["syn-any-port"], FLOOD_PER_S, 0, 1)
    capture.stream("flood", FLOODS["syn"], FLOOD_PER_S, 1, 6)
    for number in range(10):
        capture.connect(4 + number / 7, "other", capture.stranger(), 8000 + number)
    assert not capture.run(replay).refused["other"]


@pytest.mark.parametrize("port, rejection", [
    (53, "00008001 0000"), (53, "0000d004 0000"), (443, "ca00000000 08")])
def test_a_reflection_is_shed_although_the_server_rejects_each_datagram(replay, port, rejection):
    capture = Capture()
    for number in range(FLOOD_PER_S * 3):
        at_s, source = number / FLOOD_PER_S, reflector(capture)
        capture.add(at_s, "flood", udp(source, port, source_port=27015, payload=b"HTTP/1.0 200"))
        capture.add(at_s, None, udp(capture.edge, 27015, source_port=port, to=source,
                                    payload=bytes.fromhex(rejection)))
    assert capture.run(replay).passed("flood") <= 4 * FLOOR + 0.03 * capture.sent["flood"]


@pytest.mark.parametrize("keys", [
    {"allow": "0.0.0.0/0"}, {"rules": [{"name": "a", "match": {"ports": 443}, "always": "pass"}]},
    {"protect": {"mode": "observe", "floor": "50/s"}}, {"observe": "on"}, {"protect": "off"}])
def test_what_is_exempt_or_only_observed_passes(replay, keys):
    capture = Capture()
    capture.stream("flood", FLOODS["syn"], FLOOD_PER_S, 0, 1)
    assert not capture.run(replay, RULES | keys).refused


@pytest.mark.parametrize("text, printed", [
    ("on", "on"), ("True", "on"), ("Observe", "observe"), ("off", None),
    ("{floor: 5k/s}", "{mode: on, floor: 5000/s}"), ("maybe", "`on`, `observe` or `off`"),
    ("{floor: 1mbit/s}", "a rate of packets"), ("{floor: 1/s}", "from 10/s")])
def test_the_key(headgate, text, printed):
    headgate.write(f"protect: {text}\nrules: []")
    result = headgate.cli("check", "-c", headgate.rules_path, status=None)
    if result.returncode:
        assert printed in result.stderr
        return
    headgate.start()
    config = headgate.cli("config").stdout
    assert f"protect: {printed}\n" in config if printed else "protect" not in config


def services(headgate):
    return {each["service"]: each["state"]
            for each in headgate.json("status")["protect"]["services"]}


@pytest.mark.timed
def test_it_explains_itself_and_needs_no_daemon(headgate, link):
    headgate.start(RULES)
    headgate.cli("trust", "192.0.2.9")
    flood = link.flood(tcp("10.0.0.0"), sources=1 << 20, rate=FLOOD_PER_S, seconds=300)
    wait_until(lambda: services(headgate) == {"tcp/443": "shedding"}, "the service to be named")
    wait_until(lambda: "tcp/443: under attack" in headgate.cli("status").stdout, "its line")
    wait_until(lambda: "may need one retry" in headgate.json("explain", SOURCE[4])["answer"],
               "explain to know")
    wait_until(lambda: 'service="tcp/443",state="shedding"} 1' in headgate.metrics().text,
               "the metric")
    assert "(protect)" in headgate.cli("monitor", "--count", 1).stdout
    assert "(protect)" in headgate.cli("top", "--by", "rule").stdout
    trusted = [tcp("192.0.2.9", source_port=port) for port in range(1, 200)]
    assert [frame for frame in link.deliver(trusted) if frame in trusted] == trusted

    headgate.daemon.kill()
    refused = headgate.stats()["refused"]
    wait_until(lambda: headgate.stats()["refused"] > refused + 100 and services(headgate),
               "shedding without the daemon")
    flood.stop()
    wait_until(lambda: not services(headgate), "the line to go")


def test_a_router_names_what_it_cannot_tell_from_many_video_streams(headgate, link):
    link.edge.sysctl("ipv4/ip_forward", 1)
    headgate.start(RULES)
    link.play([udp(SOURCE[4], port, to="198.18.0.9") for port in range(5000, 5100)],
              FLOOD_PER_S, seconds=300)
    wait_until(lambda: services(headgate) == {"udp/ranges": "busy"}, "the ports to be named")


@pytest.mark.slow
@pytest.mark.timed
def test_a_busy_service_is_named_beside_more_ports_than_there_are_watches(headgate, link):
    def passing_per_s():
        return {service["service"]: service["passed_per_second"]
                for service in headgate.json("status")["protect"]["services"]}

    link.edge.sysctl("ipv4/ip_forward", 1)
    link.edge.udp_server(514)
    headgate.start({**RULES, "sources": 65536})
    link.play([udp(SOURCE[4], port, to="198.18.0.9") for port in range(5000, 7000)],
              40000, seconds=300)
    wait_until(lambda: passing_per_s().get("udp/ranges", 0) > 20000, "every watch to be taken")
    link.flood(udp("203.0.113.9", 514), rate=FLOOD_PER_S, seconds=120)
    wait_until(lambda: "udp/514" in passing_per_s(), "the service to be named")


def test_the_built_in_rules_hold_a_forger_within_one_network_to_one_sources_limit(replay):
    capture = Capture(6)
    capture.stream("flood", lambda c: tcp(f"2001:db8:1::{c.port():x}:{c.port():x}"), 4000, 0, 2)
    verdicts = replay.verdicts(None, [(at_ns, frame) for at_ns, _, frame in capture.packets])
    assert sum(verdict.startswith("pass") for verdict in verdicts) <= 1000 + 2 * 200


def test_observe_shows_afterwards_what_it_would_have_refused_and_whose(headgate, link):
    headgate.start(RULES | {"observe": "on"})
    strays = [tcp(SOURCE[4], 443, ACK)] * 2000
    assert link.deliver(strays) == strays
    [row] = [row for row in headgate.stats()["reasons"] if row["reason"] == "(protect)"]
    assert row["verdict"] == "pass" and row["packets"] > 1000
    flood = link.flood(strays[0], rate=FLOOD_PER_S, seconds=300)
    wait_until(lambda: "tcp/stray: over its floor; would refuse" in headgate.cli("status").stdout,
               "its line")
    [incident] = wait_until(lambda: headgate.json("incidents")["incidents"], "an incident")
    flood.stop()
    wait_until(lambda: SOURCE[4] in headgate.cli("incident", incident["id"]).stdout, "the source")


def test_it_is_on_without_a_file(headgate):
    headgate.start(None)
    assert headgate.json("status")["protect"]["mode"] == "on"


def test_reload_switches_observing_on_and_off(headgate, link):
    rules = [{"name": "wall", "match": {"ports": 9}, "always": "drop"}]
    headgate.start({"observe": "on", "rules": rules})
    assert "only observing" in headgate.daemon.log
    for observes in (True, False, True):
        headgate.write({"observe": observes, "rules": rules})
        headgate.cli("reload")
        assert headgate.json("status", status=None)["observing"] == observes
        assert len(link.deliver([udp(SOURCE[4])])) == observes
