# SPDX-License-Identifier: MIT
"""incidents and incident: what opens one, what it holds, and how it is kept."""

import contextlib
import re
import sqlite3
import time

import pytest

from harness.incidents import FORGED, PROTECT, ahead, described, listed, settled, syn_flood
from harness.packets import ACK, EDGE, RST, UDP, icmp, ip, quic, tcp, udp
from harness.process import RELEASED, run, wait_until

LIMIT = {"name": "web", "match": {"proto": "udp"}, "rate": "100/s"}
PAYLOAD = b"private words " * 20


def rate_of(sent):
    return sent.packets / (sent.end_s - sent.start_s)


@pytest.mark.timed
def test_pulses_are_one_incident_that_opens_at_once_and_has_their_size(headgate, link):
    headgate.start(PROTECT)
    first = syn_flood(link, 4000, 2)
    wait_until(lambda: listed(headgate), "an incident")
    opened_s = time.monotonic()
    sent = [first.wait()]
    assert opened_s - sent[0].start_s < 2
    settled(headgate)
    headgate.cli("ban", "192.0.2.9", "--for", "1m", "--reason", "x" * 100)
    sent.append(link.flood(quic("11.0.0.0"), rate=8000, seconds=3, sources=FORGED).wait())
    incident = settled(headgate)

    assert len(listed(headgate)) == 1 and incident["ended"] is None and incident["pulses"] == 2
    assert incident["peak_packets_per_second"] == pytest.approx(rate_of(sent[1]), rel=0.1)
    assert incident["peak_bits_per_second"] == pytest.approx(rate_of(sent[1]) * 1228 * 8, rel=0.1)
    assert incident["packets"] == pytest.approx(sum(pulse.packets for pulse in sent), rel=0.02)
    assert incident["refused"] == pytest.approx(headgate.stats()["refused"], rel=0.02)
    assert [vector["text"] for vector in incident["vectors"]] == [
        f"forged QUIC Initials to {EDGE[4]}:443", f"forged SYNs to {EDGE[4]}:443"]
    assert incident["sources"] == [] and incident["refused_by"][0]["reason"] == "(protect)"
    assert incident["changes"][0]["text"].startswith("ban 192.0.2.9")
    times = [moment["time"] for moment in incident["timeline"]]
    assert times == sorted(set(times)) and incident["step_seconds"] == 1
    for unit in ("packets", "bits"):
        peak = incident[f"peak_{unit}_per_second"]
        passed, refused = zip(*((moment[f"passed_{unit}"], moment[f"refused_{unit}"])
                                for moment in incident["timeline"]))
        assert 0 < max(passed) < 0.2 * peak and max(refused) == pytest.approx(peak, rel=0.1)
    assert listed(headgate)[0].keys() >= {
        "id", "started", "ended", "peak_packets_per_second", "peak_bits_per_second", "packets",
        "refused", "vectors"}
    assert headgate.json("status")["incident"] == incident["id"]
    assert incident["id"] in headgate.cli("incidents", "--since", "1m").stdout
    assert "no incident" in headgate.cli("incident", "20200101-000000", status=1).stderr
    assert "is like" in headgate.cli("incident", "../x", status=1).stderr


@pytest.mark.timed
def test_one_client_over_its_limit_and_one_transfer_are_none(headgate, link):
    headgate.start({"rules": [LIMIT]})
    time.sleep(1.5)  # The first second is what the others are compared with.
    floods = [link.flood(udp("192.0.2.1"), rate=1500, seconds=2.5),
              link.flood(tcp("192.0.2.2", 22, ACK), rate=10000, seconds=2.5)]
    for flood in floods:
        flood.wait()
    assert listed(headgate) == []


@pytest.mark.timed
def test_a_surge_that_passes_is_one(headgate, link):
    headgate.start({"rules": [LIMIT]})
    time.sleep(1.5)
    syn_flood(link, 10000)
    incident = described(headgate)
    assert incident["vectors"][0]["text"] == f"forged SYNs to {EDGE[4]}:443"
    assert incident["vectors"][0]["refused"] == 0


@pytest.mark.timed
def test_what_observe_would_refuse_opens_one_and_real_sources_are_named(headgate, link):
    headgate.start({"rules": [LIMIT]}, "--observe")
    link.flood(udp("192.0.2.8", 53), rate=4000, seconds=2, sources=4).wait()
    incident = settled(headgate)
    assert incident["refused"] == 0 and incident["would_refuse"] > incident["packets"] / 2
    assert incident["vectors"][0]["text"] == f"DNS queries to {EDGE[4]}:53 from 4 sources"
    assert {row["source"] for row in incident["sources"]} == {f"192.0.2.{n}" for n in range(8, 12)}
    assert "would have refused" in incident["summary"]
    assert headgate.cli("incident", incident["id"], "--flowspec").stdout.count("src 192.0.2.") == 4


@pytest.mark.timed
def test_a_rule_opens_one_at_once_and_it_tells_how_real_traffic_fared(headgate, link):
    headgate.start({"rules": [{**LIMIT, "match": {"ports": 443}, "per": "all"}]})
    link.flood(udp("192.0.2.1", 53), rate=200)
    time.sleep(1.5)
    flood = syn_flood(link)
    wait_until(lambda: listed(headgate), "an incident")
    opened_s = time.monotonic()
    assert opened_s - flood.wait().start_s < 2
    incident = settled(headgate)
    assert incident["refused_by"][0]["reason"] == "web" and incident["other_refused"] == 0
    assert incident["other_passed"] == pytest.approx(200 * incident["other_seconds"], rel=0.3)


def mixed_flood(link):
    """Returns the vectors that it consists of."""
    def stranger(n):
        return f"10.{n % 250}.{n // 250}.7"

    kinds = {
        f"forged SYNs to [{EDGE[6]}]:443": lambda n: tcp(f"2001:db8:{n:x}::1", payload=PAYLOAD),
        f"forged RSTs to {EDGE[4]}:443": lambda n: tcp(stranger(n), flags=RST),
        f"forged ACKs to {EDGE[4]}:443": lambda n: tcp(stranger(n), flags=ACK, payload=PAYLOAD),
        f"forged ICMP packets to {EDGE[4]}": lambda n: icmp(stranger(n), payload=PAYLOAD),
        f"reflected NTP replies to {EDGE[4]} from many sources":
            lambda n: udp(stranger(n), 2000 + n, source_port=123, payload=PAYLOAD),
        f"UDP fragments to {EDGE[4]} from many sources":
            lambda n: ip(stranger(n), UDP, PAYLOAD, offset=1200, identity=n),
        "forged UDP packets to port 7777 of N addresses in 203.0.113.0/24":
            lambda n: udp(stranger(n), 7777, to=f"203.0.113.{n % 200}", payload=PAYLOAD),
    }
    player = link.play([make(n) for n in range(4000) for make in kinds.values()], 7000, 3)
    time.sleep(3)
    player.stop()
    return set(kinds)


@pytest.mark.timed
def test_a_mixed_flood_fits_a_screen_and_tshark_and_bird_read_it(headgate, link, tmp_path):
    headgate.start({**PROTECT, "protect": {"floor": "20/s"}})
    wanted = mixed_flood(link)
    for number in range(5):
        headgate.cli("ban", f"192.0.2.{number}", "--for", "1m", "--reason", "ü" * 60)
    incident = settled(headgate)
    assert {re.sub(r"\d+ addresses", "N addresses", vector["text"])
            for vector in incident["vectors"]} == wanted

    lines = headgate.cli("incident", incident["id"]).stdout.splitlines()
    assert len(lines) <= 23 and max(map(len, lines)) <= 80

    capture = tmp_path / "flood.pcap"
    headgate.cli("incident", incident["id"], "--pcap", capture)
    rows = [line.split() for line in run(
        "tshark", "-n", "-r", capture, "-o", "ip.defragment:FALSE", "-T", "fields",
        "-e", "frame.cap_len", "-e", "frame.len", "-e", "frame.protocols").stdout.splitlines()]
    assert {(int(kept), layers.split(":")[2]) for kept, _, layers in rows} == {
        (74, "ipv6"), (54, "ip"), (42, "ip"), (34, "ip")}
    assert len(rows) > 200 and max(int(row[1]) for row in rows) == 74 + len(PAYLOAD)
    assert b"priv" not in capture.read_bytes()

    rules = headgate.cli("incident", incident["id"], "--flowspec").stdout
    assert rules.count("route flow") == rules.count("# Expected harm: ") == len(wanted)
    (tmp_path / "bird.conf").write_text("router id 192.0.2.1;\n" + rules)
    socket = tmp_path / "bird.ctl"
    bird = link.edge.start("bird", "-f", "-c", tmp_path / "bird.conf", "-s", socket)
    routes = bird.wait_for(lambda: socket.exists() and re.findall(
        r"flow[46] \{.*\}", run("birdc", "-s", socket, "show route table all").stdout), "routes")
    assert "bgp" not in run("birdc", "-s", socket, "show protocols").stdout.lower()
    assert any("sport 123" in route for route in routes)
    assert any("dst 203.0.113.0/24" in route for route in routes)
    assert not any("dport 443" in route for route in routes)  # Those would drop real clients.


@pytest.mark.slow
@pytest.mark.unsanitized
def test_it_spans_a_crash_and_minutes_and_ends_after_five_quiet_minutes(headgate, link):
    headgate.start(PROTECT)
    syn_flood(link).wait()
    before = settled(headgate)
    headgate.daemon.kill()
    headgate.start(wrapper=ahead(200))
    sent = syn_flood(link, source="11.0.0.0").wait()
    after = settled(headgate)
    assert (after["id"], after["ended"]) == (before["id"], None) and after["pulses"] == 2
    assert after["packets"] == pytest.approx(before["packets"] + sent.packets, rel=0.02)
    headgate.daemon.kill()
    headgate.start(wrapper=ahead(600)).wait_for_log("ended after")
    assert [(one["id"], one["ended"]) for one in listed(headgate)] == [
        (after["id"], after["latest"])]
    syn_flood(link, source="12.0.0.0")
    newer, older = wait_until(lambda: len(found := listed(headgate)) == 2 and found)
    assert older["id"] == after["id"] and newer["started"] > older["ended"]


def test_a_released_history_migrates_and_the_file_is_bounded(headgate, link):
    rules = {"rules": [{"name": "all", "match": {"proto": "tcp"}, "per": "all", "rate": "1/s"},
                       LIMIT]}
    path = headgate.state_dir / "history.db"
    headgate.program, current = RELEASED, headgate.program
    headgate.start(rules)
    link.deliver([udp("192.0.2.1")] * 900)
    wait_until(lambda: headgate.json("history")["episodes"])
    assert headgate.daemon.stop() == 0
    headgate.program = current
    headgate.start()
    assert listed(headgate) == [] and headgate.json("history", "192.0.2.1")["episodes"]

    syn_flood(link, seconds=30)
    described(headgate)
    with contextlib.closing(sqlite3.connect(path, timeout=9, isolation_level=None)) as db:
        def stored():
            return db.execute("SELECT count(), sum(stored_bytes) FROM incidents").fetchone()

        def add_older(first, last, size):
            db.execute("""WITH RECURSIVE n(i) AS (SELECT ? UNION SELECT i + 1 FROM n WHERE i < ?),
                newest AS (SELECT * FROM incidents ORDER BY 1 DESC LIMIT 1)
                REPLACE INTO incidents SELECT started_unix_s - 600 * i, latest_unix_s - 600 * i, ?,
                detail_bytes, json_set(brief, '$.id', '' || i), detail FROM n, newest""",
                       (first, last, size))

        add_older(1, 1200, 1000)
        wait_until(lambda: stored()[0] == 1000)
        assert len(listed(headgate)) == 1000
        add_older(1, 999, 1 << 20)
        wait_until(lambda: stored()[0] == 48)
        headgate.write({**rules, "history": "55m"})
        headgate.cli("reload")
        wait_until(lambda: stored()[0] == 6)
    headgate.write({**rules, "history": "off"})
    headgate.cli("reload")
    wait_until(lambda: headgate.json("incident", described(headgate)["id"]) and not path.exists())
    assert len(listed(headgate)) == 1
