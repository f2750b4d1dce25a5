# SPDX-License-Identifier: MIT
"""suggest --baseline. Its rules are judged by replay, on traffic that it has not seen."""

import functools
import json
import os
import random
import re
import threading

import pytest
import yaml

from harness.advice import assert_fits_screen, prose
from harness.capture import SECOND, evenly, pcap
from harness.packets import ACK, ICMPV6, SYN, icmp, ip, tcp, udp
from harness.process import HEADGATE, run
from model.floods import (FLOODS, any_port, dns_query, faithful_syn, flood, forged, real_traffic,
                          stream)

SEED = int(os.environ.get("HEADGATE_SEED", 0))
real = functools.cache(lambda number, **options: real_traffic(SEED * 10 + number, **options))


@pytest.fixture
def suggest(tmp_path):
    def suggest(now, *options, calm=None):
        (tmp_path / "now.pcap").write_bytes(pcap(sorted(now)))
        (tmp_path / "calm.pcap").write_bytes(pcap(calm or real(0)))
        advice = run(HEADGATE, "suggest", tmp_path / "now.pcap", "--baseline",
                     tmp_path / "calm.pcap", *options).stdout
        print(advice)
        assert_fits_screen(json.loads(advice)["yaml"] if "--json" in options else advice)
        return advice
    return suggest


def refused_shares(replay, rules, *traces):
    """Replays the traces together, and returns the refused share of each."""
    mixed = sorted((packet, number) for number, trace in enumerate(traces) for packet in trace)
    refused = [0] * len(traces)
    for (_, number), verdict in zip(mixed, replay.verdicts(rules, [packet for packet, _ in mixed])):
        refused[number] += not verdict.startswith("pass")
    return [count / len(trace) for count, trace in zip(refused, traces)]


def lost_despite_a_retry(replay, rules, attack, clients):
    """Returns the clients' packets that are refused, and refused again a second later."""
    retries = [(at + SECOND, frame) for at, frame in clients]
    mixed = sorted(attack + clients + retries)
    verdicts = dict(zip(mixed, replay.verdicts(rules, mixed)))
    return [first for first, retry in zip(clients, retries)
            if verdicts[first].startswith("drop") and verdicts[retry].startswith("drop")]


def connections(sources, per_second, seconds=5, port=443):
    """Whole connections, each from one of `sources`."""
    rng, trace = random.Random(SEED), []
    for _ in range(per_second * seconds):
        at, source, its_port = rng.randrange(seconds * SECOND), rng.choice(sources), any_port(rng)
        trace += [(at + step * 1000, tcp(source, port, flags, source_port=its_port))
                  for step, flags in enumerate([SYN, ACK, ACK, ACK])]
    return sorted(trace)


def addresses(count):
    return [f"100.{64 + number // 250}.{number % 250}.9" for number in range(count)]


@pytest.mark.parametrize("kind", FLOODS)
@pytest.mark.sampled(every=5)
def test_the_rules_refuse_the_flood_and_lose_no_client(suggest, replay, kind):
    rules = suggest(real(1) + flood(FLOODS[kind], SEED), "--enforce")
    attack = flood(FLOODS[kind], SEED + 1)
    [of_flood] = refused_shares(replay, rules, attack)
    assert of_flood >= (0.8 if kind in ("heavy-sources", "three-networks") else 0.95)
    assert lost_despite_a_retry(replay, rules, attack, real(2)) == []
    assert not any({"always", "ban"} & set(rule) for rule in yaml.safe_load(rules)["rules"])
    assert re.fullmatch(r"[ -~\n]*", rules), "bytes from packets reached the file"


def test_several_floods_are_stopped_together(suggest, replay):
    kinds = ["udp-one-length", "udp-prefix", "ntp-reflection", "ssdp-reflection", "syn-one-ttl"]
    floods = [flood(FLOODS[kind], SEED, rate)
              for kind, rate in zip(kinds, [3000, 2000, 4000, 600, 1200])]
    rules = suggest(sum(floods, real(1)), "--enforce")
    assert min(refused_shares(replay, rules, *floods)) >= 0.9
    assert lost_despite_a_retry(replay, rules, sum(floods, []), real(2)) == []


def test_rules_that_do_not_fit_the_screen_are_announced(suggest):
    kinds = ["udp-prefix", "ntp-reflection", "ssdp-reflection", "syn-one-ttl", "ack", "gre",
             "dns-any", "big-pings"]
    advice = suggest(sum((flood(FLOODS[kind], SEED, 600) for kind in kinds), real(1)))
    more = int(re.search(r"ask again, for (\d) more", prose(advice))[1])
    assert len(yaml.safe_load(advice)["rules"]) + more == len(kinds) and more <= 4


@pytest.mark.parametrize("kind, words", [
    ("dns-other-domain", 'ask for names with "victims.com"'), ("dns-any", "the record type ANY"),
    ("udp-deep-pattern", 'has the text "flooder"'), ("udp-any-port", "has 16 zero bytes")])
def test_a_payload_is_described_in_words(suggest, kind, words):
    assert words in prose(suggest(real(1) + flood(FLOODS[kind], SEED, 1000)))


def test_harm_is_stated_for_each_service(suggest):
    def carpet(rng):
        return udp(forged(rng), rng.randrange(65536), source_port=any_port(rng),
                   payload=rng.randbytes(rng.randrange(1300)), ttl=rng.randint(40, 128))

    def one_time_queries(seed):
        return stream(lambda rng: udp(forged(rng), 53, payload=dns_query(rng, "example.com")),
                      random.Random(seed), 20, 5)

    attack = flood(lambda rng: carpet(rng) if rng.random() < 0.9 else FLOODS["dns-any"](rng), SEED)
    advice = json.loads(suggest(real(1) + one_time_queries(1) + attack, "--json",
                                calm=sorted(real(0) + one_time_queries(0))))
    harms = {harm["service"]: harm for harm in advice["rules"][0]["services"]}
    assert {name: harm["counted"] for name, harm in harms.items()} == {
        "udp/53": "queries", "udp/443": "new connections", "udp/27015": "packets"}
    assert re.search(r"udp/53: \d+% of queries may need one retry", prose(advice["yaml"]))


def test_real_bots_get_a_rate_that_clients_stay_under(suggest, replay):
    bots, clients = connections(addresses(10), 1500), connections(addresses(500)[10:], 50)
    rules = suggest(bots + clients, "--enforce", calm=clients)
    [rule] = yaml.safe_load(rules)["rules"]
    syns = [packet for packet in bots if packet[1][47] == SYN]
    of_bots, of_clients = refused_shares(replay, rules, syns, clients)
    assert "per" not in rule and rule["spare"] == ["trusted"] and of_bots > 0.7 and not of_clients


def test_bots_that_share_networks_get_a_rate_for_each_network(suggest):
    bots = connections([f"45.9.3.{host}" for host in range(250)], 1500)
    clients = connections(addresses(500), 50)
    [rule] = yaml.safe_load(suggest(bots + clients, calm=clients))["rules"]
    assert rule["per"] == {"ipv4": 24, "ipv6": 48} and rule["match"]["new"]


def test_a_known_client_that_surges_gets_no_rule(suggest):
    advice = suggest(connections(["192.0.2.1"], 1500), calm=connections(["192.0.2.1"], 20))
    assert yaml.safe_load(advice) == {"rules": []} and "it is a client" in prose(advice)


def test_bots_as_light_as_clients_get_no_rule(suggest):
    advice = suggest(connections(addresses(2000), 2000), calm=connections(addresses(50), 50))
    assert yaml.safe_load(advice) == {"rules": []}
    assert "packets cannot tell from clients" in prose(advice)


def calm_dns():
    return stream(lambda rng: udp(rng.choice(addresses(50)), 53, source_port=any_port(rng),
                                  payload=dns_query(rng, "example.com")),
                  random.Random(SEED), 150, 5)


@pytest.mark.parametrize("calm, make, words", [
    (connections(addresses(500), 150), lambda rng: tcp(forged(rng), source_port=any_port(rng)),
     "never come back or finish a handshake: they look forged"),
    (calm_dns(), lambda rng: udp(forged(rng), 53, source_port=any_port(rng),
                                 payload=dns_query(rng, "example.com")),
     "they are forged, or clients that ask only once")], ids=["syn", "dns"])
def test_a_modest_forgery_with_no_pattern_is_left_to_protect(suggest, calm, make, words):
    advice = suggest(calm + flood(make, SEED, 500), calm=calm)
    assert yaml.safe_load(advice) == {"rules": []}
    assert words in prose(advice) and "`protect` sheds" in prose(advice)


def repeated(make):
    once = flood(make, SEED, 1000, 1)
    return [(at + second * SECOND, frame) for second in range(5) for at, frame in once]


def test_repeated_syns_are_not_taken_for_connections(suggest):
    advice = suggest(real(1) + repeated(faithful_syn))
    assert yaml.safe_load(advice) == {"rules": []} and "few finish a handshake" in prose(advice)


@pytest.mark.parametrize("kind", ["dns-other-domain", "syn-one-ttl"])
def test_the_pattern_of_a_forger_who_repeats_is_named(suggest, replay, kind):
    attack = repeated(FLOODS[kind])
    advice = suggest(real(1) + attack)
    assert yaml.safe_load(advice) == {"rules": []} and "a forger who repeats" in prose(advice)
    by_hand = {"name": "odd", "match": yaml.safe_load(re.search(r"{.*}", prose(advice))[0]),
               "per": "all", "rate": "10/s"}
    of_flood, of_real = refused_shares(replay, {"rules": [by_hand]}, attack, real(2))
    assert of_flood >= 0.95 and of_real == 0


def test_a_thin_sample_of_real_connections_is_not_taken_for_a_forgery(suggest):
    advice = suggest(connections(addresses(20000), 8000), calm=connections(addresses(50), 50))
    assert yaml.safe_load(advice) == {"rules": []}


def test_real_clients_of_a_new_port_get_no_rule(suggest):
    advice = suggest(real(1) + connections(addresses(5), 600, port=8443))
    assert yaml.safe_load(advice) == {"rules": []} and "too little calm traffic" in prose(advice)


@pytest.mark.parametrize("frame", [udp("192.0.2.1", 27015, payload=bytes(1200)),
                                   tcp("192.0.2.1", 443, ACK, payload=bytes(1200))],
                         ids=["tunnel", "upload"])
def test_one_large_transfer_gets_no_rule(suggest, frame):
    advice = suggest(real(1) + evenly(frame, 3000, 15000))
    assert yaml.safe_load(advice) == {"rules": []} and "192.0.2.1 sends most" in prose(advice)


def test_a_flood_from_a_client_s_address_does_not_lock_that_client_out(suggest, replay):
    def queries(name, seed, rate):
        return stream(lambda rng: udp("192.0.2.1", 53, source_port=any_port(rng),
                                      payload=dns_query(rng, name)), random.Random(seed), rate, 5)

    resolver, attack = queries("example.com", 0, 10), queries("example.com", 1, 2000)
    advice = suggest(real(1) + resolver + attack, "--enforce", calm=sorted(real(0) + resolver))
    assert yaml.safe_load(advice) == {"rules": []} and "forged as one" in prose(advice)


def test_a_pattern_is_found_while_real_traffic_is_above_its_usual_rate(suggest, replay):
    def players(per_second):
        return stream(lambda rng: udp(rng.choice(addresses(40)), 27015, source_port=any_port(rng),
                                      payload=rng.randbytes(rng.randrange(25, 200))),
                      random.Random(per_second), per_second, 5)

    attack = flood(lambda rng: udp(forged(rng), 27015, source_port=any_port(rng), payload=(
        b"query" + rng.randbytes(rng.randrange(20, 195)))), SEED, 2000)
    rules = suggest(players(400) + attack, "--enforce", calm=players(300))
    of_flood, of_players = refused_shares(replay, rules, attack, players(400))
    assert of_flood >= 0.95 and of_players == 0


def test_a_flood_is_found_in_a_crowd(suggest, replay):
    crowd, attack = real(1, per_second=6000, clients=1500), flood(FLOODS["syn-one-ttl"], SEED)
    of_flood, of_crowd = refused_shares(replay, suggest(crowd + attack, "--enforce"), attack, crowd)
    assert of_flood >= 0.95 and of_crowd < 0.01


@pytest.mark.parametrize("make", [FLOODS["game-queries"], faithful_syn])
def test_a_pattern_that_calm_traffic_shares_gets_a_rate_with_room(suggest, replay, make):
    attack = flood(make, SEED)
    advice = json.loads(suggest(real(1) + attack, "--enforce", "--json"))
    rule, = yaml.safe_load(advice["yaml"])["rules"]
    assert "always" not in rule and rule["per"] == "all"
    assert refused_shares(replay, advice["yaml"], real(2)) == [0]
    of_flood, of_real = refused_shares(replay, advice["yaml"], attack, real(2))
    assert advice["caught"] == pytest.approx(of_flood, abs=0.03) and of_flood > 0.9
    assert 0 < of_real <= advice["harm"] < 0.03
    assert lost_despite_a_retry(replay, advice["yaml"], attack, real(2)) == []


@pytest.mark.parametrize("calm_clients, per_second, clients", [
    (150, 600, 150), (150, 6000, 1500), (150, 6000, 150), (5, 6000, 50), (20, 20000, 1000)])
def test_real_clients_get_no_rule(suggest, calm_clients, per_second, clients):
    advice = suggest(real(1, per_second=per_second, clients=clients),
                     calm=real(0, clients=calm_clients))
    assert yaml.safe_load(advice) == {"rules": []} and "forge" not in advice


def test_a_cap_on_any_udp_port_spares_this_host_s_replies(suggest):
    attack = flood(lambda rng: udp(forged(rng), any_port(rng), source_port=any_port(rng),
                                   payload=rng.randbytes(rng.randrange(300))), per_second=1000)
    rules = yaml.safe_load(suggest(real(1) + attack, "--enforce"))["rules"]
    assert rules and all("established" in rule["spare"] for rule in rules)


@pytest.mark.parametrize("protocols", [range(256), [ICMPV6]], ids=["any", "icmpv6-in-ipv4"])
def test_a_flood_that_no_protocol_describes_is_still_reported(suggest, replay, protocols):
    attack = flood(lambda rng: ip(forged(rng), rng.choice(protocols), rng.randbytes(40)),
                   per_second=1500)
    advice = suggest(real(0) + attack, "--enforce")
    assert yaml.safe_load(advice) == {"rules": []} and "no great excess" not in advice
    hinted = {"name": "odd", "match": yaml.safe_load(re.search(r"{.*}", prose(advice))[0]),
              "per": "all", "rate": "10/s", "spare": ["seen"]}
    of_flood, of_real = refused_shares(replay, {"rules": [hinted]}, attack, real(0))
    assert of_flood >= 0.95 and of_real == 0


@pytest.mark.parametrize("now_bytes, calm_bytes", [(64, 64), (64, 9000), (9000, 66)])
def test_what_a_snap_length_cut_off_is_no_pattern(tmp_path, replay, now_bytes, calm_bytes):
    attack = flood(FLOODS["dns-other-domain"], per_second=1000)
    (tmp_path / "now").write_bytes(pcap(sorted(real(1) + attack), snap_length=now_bytes))
    (tmp_path / "calm").write_bytes(pcap(real(0), snap_length=calm_bytes))
    with (tmp_path / "now").open() as now:
        advice = run(HEADGATE, "suggest", "-", "--baseline", "calm", "--enforce", cwd=tmp_path,
                     stdin=now)
    of_flood, of_real = refused_shares(replay, advice.stdout, attack, real(2))
    assert of_flood >= 0.95 and of_real <= 0.01 and "tcpdump -s 256" in advice.stderr


def test_essential_packets_are_not_counted_as_caught(suggest, replay):
    attack = flood(lambda rng: icmp(f"2001:db8:{rng.randrange(9999)}:{rng.randrange(9999)}::1", 135,
                                    ttl=255, payload=bytes(16)), per_second=4000)
    advice = json.loads(suggest(real(1) + attack, "--enforce", "--json"))
    [of_flood] = refused_shares(replay, advice["yaml"], attack)
    assert "1.00k/s are essential" in prose(advice["yaml"]) and advice["caught"] < 0.8
    assert advice["caught"] == pytest.approx(of_flood, abs=0.1)


def test_a_high_calm_rate_is_easy_to_read(suggest):
    calm, now = (evenly(udp("192.0.2.1"), rate, rate) for rate in (1500, 40_000))
    assert "(calm: 1.50k) from 1 source." in prose(suggest(now, calm=calm))


def test_the_rules_only_observe_unless_enforced(suggest, replay):
    attack = flood(FLOODS["ntp-reflection"], per_second=500)
    rules = suggest(real(1) + attack)
    counters = replay.counters(rules, attack)
    assert counters["refused"] == 0 and counters["rules"][0]["limited"] > 0.9 * len(attack)


@pytest.mark.parametrize("words, status, message", [
    ("", 2, "needs one of"), ("a --live", 2, "needs one of"), ("a --enforce", 2, "--enforce goes"),
    ("--live --baseline a", 2, "only with a CAPTURE"), ("- --baseline -", 2, "only one capture"),
    ("a --baseline missing", 1, "cannot read missing"), ("a --baseline empty", 1, "no IP packet")])
def test_wrong_usage(tmp_path, words, status, message):
    (tmp_path / "a").write_bytes(pcap([(0, udp("192.0.2.1"))]))
    (tmp_path / "empty").write_bytes(pcap([]))
    assert message in run(HEADGATE, "suggest", *words.split(), cwd=tmp_path, status=status).stderr


@pytest.mark.slow
@pytest.mark.unsanitized
def test_ten_million_packets_fit_in_80_mib(tmp_path, replay):
    header, attack = pcap([]), flood(FLOODS["syn-one-ttl"], SEED)
    packets = sorted(real(1) + attack)
    records = pcap(packets)[len(header):]
    (tmp_path / "calm.pcap").write_bytes(pcap(real(0)))
    os.mkfifo(fifo := tmp_path / "now.pcap")

    def write():
        with fifo.open("wb") as capture:
            capture.writelines([header] + [records] * (10_000_000 // len(packets) + 1))

    threading.Thread(target=write, daemon=True).start()
    rules = run("prlimit", f"--data={80 << 20}", HEADGATE, "suggest", fifo, "--enforce",
                "--baseline", tmp_path / "calm.pcap", timeout=300).stdout
    of_flood, of_real = refused_shares(replay, rules, attack, real(2))
    assert of_flood >= 0.95 and of_real <= 0.01
