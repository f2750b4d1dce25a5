# SPDX-License-Identifier: MIT
"""suggest: its file, replayed on the same capture, limits the outliers and no one else."""

import ipaddress
import json
import random

import pytest
import yaml

from harness import packets
from harness.capture import SECOND, evenly, pcap
from harness.daemon import by_name
from harness.packets import ACK, icmp, quic, tcp, udp
from harness.process import HEADGATE, run

SERVICES = {"tcp-443": tcp, "udp-53": lambda source: udp(source, 53), "quic-443": quic,
            "ping": icmp}


@pytest.fixture
def suggest(tmp_path):
    def call(trace, *arguments, wrapper=(), **options):
        path = tmp_path / "suggest.pcap"
        path.write_bytes(trace if isinstance(trace, bytes) else pcap(sorted(trace)))
        return run(*wrapper, HEADGATE, "suggest", path, *arguments, **options)
    return call


def services(result):
    return {service["rule"]["name"]: service for service in json.loads(result.stdout)["services"]}


def address(number):
    return f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def crowd(rng, frame_of, count):
    """Clients of both families, a few of them much busier than the rest, all in bursts."""
    trace = []
    for number in range(count):
        frame = frame_of(address(number) if number % 3 else f"2001:db8:1:{number:x}::1")
        for _ in range(rng.randint(1, 3)):
            trace += evenly(frame, min(int(rng.paretovariate(1.2)), 20), rng.choice([5, 1000]),
                            rng.randrange(10 * SECOND))
    return trace


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.sampled(every=5)
def test_its_file_limits_the_outliers_and_no_one_else(suggest, replay, seed):
    rng, trace, sender = random.Random(seed), [], {}
    for name, frame_of in SERVICES.items():
        trace += crowd(rng, frame_of, 60)
        # Two floods, and two sources that may fall on either side of the line.
        for source, count, per_second in [
                ("192.0.2.1", 1500, 3000), ("2001:db8:bad::/64", 2000, 1500),
                ("192.0.2.2", rng.randrange(20, 150), 50),
                ("64:ff9b::c000:203/128", rng.randrange(20, 60), 1000)][:rng.choice([0, 2, 4, 4])]:
            frame = frame_of(source.split("/")[0])
            sender[frame] = name, source
            trace += evenly(frame, count, per_second, rng.randrange(10 * SECOND))
    trace.sort()

    file, found = suggest(trace).stdout, services(suggest(trace, "--json"))
    assert yaml.safe_load(file)["rules"] == [service["rule"] for service in found.values()]
    assert found.keys() == SERVICES.keys()
    outliers = {(name, outlier["source"]) for name in found for outlier in found[name]["outliers"]}
    assert outliers >= {flood for flood in sender.values() if flood[1].endswith((".1", "/64"))}
    assert all(source in file for _, source in outliers)

    verdicts = replay.verdicts(file, trace)
    assert all(verdict.startswith("pass") for verdict in verdicts)
    assert outliers == {sender.get(frame, frame) for (_, frame), verdict in zip(trace, verdicts)
                        if verdict != "pass admitted"}


def test_the_histogram_counts_each_sources_busiest_second(suggest):
    trace = [packet for number, peak in enumerate([1, 1, 2, 3, 9])
             for packet in evenly(tcp(address(number)), 3 * peak, peak)]
    service = services(suggest(trace, "--json"))["tcp-443"]
    assert [(row["from"], row["to"], row["sources"]) for row in service["histogram"]] == [
        (1, 1, 2), (2, 3, 2), (4, 7, 0), (8, 15, 1)]
    assert service.items() >= {"sources": 5, "packets": 48, "ordinary_peak": 9}.items()
    assert service["rule"]["rate"] == "20/s"


def test_it_counts_what_the_rules_match(suggest, replay):
    """Both sides run one parser, each over its own reader."""
    v4, v6 = packets.SOURCE.values()
    headers = [packets.HOP_BY_HOP, packets.ROUTING, packets.FRAGMENT, packets.AH]
    trace = [(0, frame) for frame in [
        packets.tagged(tcp(v4), packets.DOT1AD, packets.DOT1Q), tcp(v4, options=b"\1" * 40),
        tcp(v6, extensions=headers), tcp(v4, flags=packets.SYN | ACK), tcp(v6, flags=ACK),
        quic(v4), quic(v6, version=packets.QUIC_V2), quic(v4, size=1199), quic(v6, version=7),
        udp(v4, 53, payload=bytes(4000), cut=1200), udp(v6, 53, payload=bytes(4000), cut=1200),
        *(packets.ip(source, packets.UDP, udp(v4, 53)[34:], offset=1200, identity=2)
          for source in (v4, v6)),
        icmp(v4), icmp(v6), icmp(v4, 0), icmp(v6, 8), packets.arp()]]
    counted = {name: row["packets"] for name, row in services(suggest(trace, "--json")).items()}
    matched = by_name(replay.counters(suggest(trace).stdout, trace))
    assert counted == {name: rule["admitted"] for name, rule in matched.items()}
    assert counted == {"tcp-443": 3, "quic-443": 2, "udp-53": 2, "ping": 2}


def test_replies_scans_and_other_hosts_are_no_services(suggest):
    rng = random.Random(0)
    frames = [tcp(address(number)) for number in range(20)]
    frames += [udp(address(number), 51820, source_port=50000) for number in range(20)]
    frames += [tcp("192.0.2.9", port) for port in range(1, 3000)]
    frames += [tcp(address(number), 22, to="203.0.113.1") for number in range(20)]
    for port in rng.sample(range(1024, 51000), 100):
        frames += [udp(address(number), port, source_port=53) for number in range(6)]
        frames += [tcp("192.0.2.53", port, packets.SYN | ACK), udp("192.0.2.7", 32768 + port % 999)]
    found = services(suggest([(0, frame) for frame in frames], "--json", "--to", packets.EDGE[4]))
    assert found.keys() == {"tcp-443", "udp-51820"}


@pytest.mark.unsanitized
def test_forged_sources_fill_no_memory_and_blame_no_client(suggest):
    """More sources than its table holds."""
    header, record = pcap([]), pcap([(0, tcp("240.0.0.0"))])[len(pcap([])):]
    source_at, first = 16 + 26, int(ipaddress.ip_address("240.0.0.0"))
    forged = b"".join(record[:source_at] + (first + number).to_bytes(4, "big")
                      + record[source_at + 4:] for number in range(1_000_000))
    real = [packet for number in range(30) for packet in evenly(tcp(address(number)), 30, 30)]
    real += evenly(tcp("192.0.2.1"), 900, 1000)
    capture = header + forged + pcap(sorted(real))[len(header):]
    limited = ["prlimit", f"--data={80 << 20}"]
    service = services(suggest(capture, "--json", wrapper=limited))["tcp-443"]
    assert not service["exact"]
    assert sum(row["sources"] for row in service["histogram"]) == 1_000_031
    assert [outlier["source"] for outlier in service["outliers"]] == ["192.0.2.1"]


def test_it_needs_no_root_and_an_empty_capture_gives_a_valid_file(suggest, replay):
    result = suggest([], wrapper=["setpriv", "--bounding-set=-all", "--inh-caps=-all"])
    assert "no rules" in result.stderr
    assert replay.counters(result.stdout, [])["rules"] == []
    assert "pcap" in suggest(b"not a capture", status=1).stderr
