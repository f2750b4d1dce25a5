# SPDX-License-Identifier: MIT
"""rule --fleet, top --fleet, stats --fleet, and per.with under `scope: fleet`."""

import signal

import pytest

from harness.capture import pcap
from harness.fleet import WEB, spread
from harness.packets import SOURCE, udp
from harness.process import FIRST_RELEASE, wait_until
from model.floods import FLOODS, flood, real_traffic

DROP = "{name: a, match: {proto: udp, payload: {text: 'a b'}}, always: drop}"
FRAMES = [udp(SOURCE[4], payload=b"a b")]


def wait_for_verdicts(fleet, *passing):
    wait_until(lambda: tuple(bool(link.deliver(FRAMES)) for link in fleet.links) == passing,
               passing)


def test_an_added_rule_reaches_every_host_and_leaves_them(fleet):
    fleet.start({"redis": fleet.redis.url})
    first, second, late = fleet.hosts
    assert late.daemon.stop() == 0
    assert first.json("rule", "add", DROP, "--for", "1h", "--fleet")["added_rules"][0][
        "origin"] == "fleet"
    assert fleet.links[0].deliver(FRAMES) == []
    late.start()
    wait_for_verdicts(fleet, False, False, False)
    wait_until(lambda: first.json("fleet")["rules_agree"], "equal digests")

    assert "add --fleet" in second.cli("rule", "remove", "a", status=1).stderr
    late.daemon.kill()
    second.cli("rule", "remove", "a", "--fleet")
    late.start()
    wait_for_verdicts(fleet, True, True, True)


def test_what_suggest_prints_can_be_added_on_every_host(fleet, tmp_path):
    fleet.start({"redis": fleet.redis.url})
    attack = flood(FLOODS["ntp-reflection"], per_second=500)
    (tmp_path / "now").write_bytes(pcap(sorted(real_traffic(1) + attack)))
    (tmp_path / "calm").write_bytes(pcap(real_traffic(0)))
    host = fleet.hosts[0]
    advice = host.cli("suggest", tmp_path / "now", "--baseline", tmp_path / "calm", "--enforce")
    frames = [frame for _, frame in attack[:200]]
    assert all(link.deliver(frames) == frames for link in fleet.links)
    host.cli("rule", "add", "-", "--for", "1h", "--fleet", input=advice.stdout)
    wait_until(lambda: all(len(link.deliver(frames)) < 100 for link in fleet.links), "the rule")


def test_each_host_guards_itself(fleet):
    fleet.start({"redis": fleet.redis.url})
    first, second, _ = fleet.hosts
    everything = "{name: a, always: drop}"
    refusal = first.cli("rule", "add", everything, "--fleet", status=1).stderr
    assert "would refuse all TCP" in refusal
    assert "forced" in first.cli("rule", "add", everything, "--fleet", "--force", status=1).stderr
    long = f"{{name: a, match: {{from: {[f'10.0.0.{n}' for n in range(99)]}}}, always: drop}}"
    assert "too long for the fleet" in first.cli("rule", "add", long, "--fleet", status=1).stderr

    router = fleet.links[1].client_address[4]
    first.cli("rule", "add", f"{{name: a, match: {{from: {router}}}, always: drop}}", "--fleet")
    wait_until(lambda: "router" in str(second.json("status")["problems"]), "the refusal")
    first.cli("rule", "remove", "a", "--fleet")
    wait_until(lambda: not second.json("status")["degraded"], "the recovery")


@pytest.mark.timed
def test_a_source_that_is_thin_on_each_host_heads_the_fleet(fleet):
    fleet.start({"redis": fleet.redis.url})
    for number, link in enumerate(fleet.links):
        link.flood(udp(f"10.{number}.0.0"), sources=50, rate=50 * 300)
        link.flood(udp(SOURCE[4]), rate=200)
    assert SOURCE[4] not in str(fleet.hosts[0].json("top"))
    top = fleet.hosts[1].json("top", "--fleet")
    assert top["hosts"] == 3 and top["sources"][0]["source"] == SOURCE[4]
    assert top["sources"][0]["packets_per_second"] == pytest.approx(600, rel=0.3)
    rows = fleet.hosts[2].json("top", "--fleet", "--by", "network",
                               "-m", "{from: 10.0.0.0/8}")["rows"]
    assert {row["key"] for row in rows} == {f"10.{number}.0.0/24" for number in range(3)}


def test_stats_add_up_and_a_silent_host_is_named(fleet):
    fleet.hosts[2].program = FIRST_RELEASE
    fleet.start({"redis": fleet.redis.url}, deny=SOURCE[4])
    for number, link in enumerate(fleet.links):
        link.deliver(FRAMES * (number + 1))
    stats = fleet.hosts[0].json("stats", "--fleet")
    assert stats["refused"] == 3 and stats["silent_hosts"] == ["edge-2"]
    assert [(host["name"], host["refused"]) for host in stats["hosts"]] == [
        ("edge-0", 1), ("edge-1", 2)]
    assert [row["packets"] for row in stats["reasons"] if row["reason"] == "deny"] == [3]
    assert "2 hosts; no answer from edge-2" in fleet.hosts[1].cli("top", "--fleet").stdout

    fleet.hosts[0].cli("rule", "add", DROP, "--fleet")
    wait_until(lambda: not fleet.hosts[0].json("fleet")["rules_agree"], "the old host to differ")
    assert not fleet.hosts[2].json("status")["degraded"]
    fleet.redis.process.send_signal(signal.SIGKILL)
    assert "cannot ask the fleet" in fleet.hosts[0].cli("stats", "--fleet", status=1).stderr


def test_the_fleet_shares_a_budget_for_each_port(fleet):
    rule = WEB | {"match": {"proto": "udp", "ports": [1, 2]}, "per": {"with": ["port"]}}
    fleet.start({"redis": fleet.redis.url}, [rule])
    streams = [spread(SOURCE[4], 240, 3, port=port, at_once=150) for port in (1, 2)]
    with fleet.traffic(streams):
        fleet.settles({stream: 100 for stream in streams})
