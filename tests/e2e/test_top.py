# SPDX-License-Identifier: MIT
"""top, and the sampling under it."""

import concurrent.futures
import re

import pytest
from harness.packets import ACK, arp, icmp, sized, tcp, udp
from harness.process import run, wait_until
from harness.program import SAMPLE_BURST_OFFSET, pinned_words, shared_word
from harness.terminal import Terminal

RULES = """
    sampling: off
    deny: [198.51.100.0/24]
    rules:
      - {name: web, match: {proto: tcp}, rate: 1/day, burst: 10}
      - {name: dns, match: {ports: 53}, rate: 1/day, burst: 5, action: observe}
      - {name: ntp, match: {ports: 123}, always: pass}
"""


def is_sampling(headgate):
    """The XDP program's own switch. The tests' files have `sampling: off`."""
    return shared_word(headgate, SAMPLE_BURST_OFFSET) & 0xffffffff


def next_sample_weight(headgate):
    """The highest in any struct hg_count. Its other words are below 2^32 here."""
    return max(word >> 32 for word in pinned_words(headgate, "cpus"))


def top_while(headgate, action, *options):
    """A snapshot whose window holds all that `action` sends."""
    def attempt():
        wait_until(lambda: not is_sampling(headgate), "the last window to end")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            snapshot = pool.submit(headgate.json, "top", *options)
            wait_until(lambda: is_sampling(headgate) or snapshot.done(), "sampling")
            action()
            return is_sampling(headgate) and snapshot.result()
    return wait_until(attempt, "a window that was long enough")


def by_source(snapshot):
    return {row["source"]: row for row in snapshot["sources"]}


def test_light_traffic_is_counted_exactly(headgate, link):
    headgate.start(RULES)
    link.deliver([tcp("192.0.2.1")] * 10 + [udp("192.0.2.2", 53)] * 5)
    frames = ([tcp("192.0.2.1")] * 3 + [udp("192.0.2.1")] * 4 + [udp("192.0.2.2", 53)] * 6
              + [udp("198.51.100.9")] * 5 + [sized("192.0.2.3", 1000, 123)] + [arp()] * 9
              + [udp(f"2001:db8:1::{host}") for host in range(1, 5)]
              + [udp("64:ff9b::c000:201")] * 3 + [udp("64:ff9b::c000:202")] * 2)
    snapshot = top_while(headgate, lambda: link.send(frames))
    rows = [row for row in snapshot["sources"] if row["reason"] != "essential"]

    def amount(row, name):
        return round(row[f"{name}_per_second"] * snapshot["seconds"])

    assert snapshot["one_in"] == 1
    assert [(row["source"], row["packets"], amount(row, "refused"), amount(row, "observed"),
             row["reason"]) for row in rows] == [
        ("192.0.2.1", 7, 3, 0, "web"),
        ("192.0.2.2", 6, 0, 6, "dns"),
        ("198.51.100.9", 5, 5, 0, "deny"),
        ("2001:db8:1::/64", 4, 0, 0, "unmatched"),
        ("64:ff9b::c000:201/128", 3, 0, 0, "unmatched"),
        ("64:ff9b::c000:202/128", 2, 0, 0, "unmatched"),
        ("192.0.2.3", 1, 0, 0, "ntp")]
    assert (amount(snapshot, "refused"), amount(rows[-1], "bytes")) == (8, 1000)
    for order, first in (("bytes", "192.0.2.3"), ("refused", "198.51.100.9")):
        ranked = top_while(headgate, lambda: link.send(frames), "--sort", order, "--limit", 1)
        assert list(by_source(ranked)) == [first]


@pytest.mark.timed
def test_the_ten_heaviest_stand_out_among_a_million(headgate, link):
    headgate.start(RULES)
    crowd = link.flood(tcp("10.0.0.0"), sources=1 << 26, seconds=60)
    heavy = link.flood(udp("192.0.2.10"), sources=10, rate=20_000, seconds=60)
    wait_until(lambda: headgate.rule("web")["admitted"] > 1_000_000, "a million sources")
    snapshot = headgate.json("top")
    assert crowd.running and heavy.running
    assert set(list(by_source(snapshot))[:10]) == {f"192.0.2.{n}" for n in range(10, 20)}
    assert not any(row["reason"] == "admitted" for row in snapshot["sources"]) or (
        snapshot["one_in"] == 1)


@pytest.mark.timed
def test_a_flood_is_sampled_within_the_budget_and_without_bias(headgate, link):
    headgate.start(RULES)
    link.flood(tcp("192.0.2.1"), cpu=0)
    snapshots = [headgate.json("top") for _ in range(3)]
    rows = [by_source(snapshot)["192.0.2.1"] for snapshot in snapshots]
    counted = sum(snapshot["packets_per_second"] for snapshot in snapshots)
    assert sum(row["packets_per_second"] for row in rows) == pytest.approx(counted, rel=0.05)
    for snapshot, row in zip(snapshots, rows):
        rounds = snapshot["seconds"] / 0.05 + 2
        assert row["samples"] < 2 * 2048 * rounds


@pytest.mark.timed
def test_sampling_ends_with_its_last_watcher_or_a_dead_daemon(headgate, link):
    daemon = headgate.start(RULES)
    assert not is_sampling(headgate)
    assert "SOURCE" in headgate.cli("top").stdout
    wait_until(lambda: not is_sampling(headgate), "the end of sampling")

    headgate.background("monitor").wait_for_log("watching")
    daemon.kill()
    link.flood(tcp("192.0.2.1"), count=500_000).wait()
    assert next_sample_weight(headgate) > 64, "the odds did not lengthen"
    link.flood(tcp("192.0.2.1"), rate=1000)
    assert "not running" in headgate.cli("top", status=1).stderr

    headgate.start()
    row = by_source(headgate.json("top"))["192.0.2.1"]
    assert row["packets_per_second"] < 2500, "the dead daemon's samples were counted"


@pytest.mark.timed
def test_the_live_view(headgate, link):
    daemon = headgate.start(RULES)
    link.flood(tcp("192.0.2.1"), rate=1000)
    link.flood(sized("2001:db8:1::1", 1400, 53), rate=200)
    terminal = Terminal(headgate, "top")
    screen = terminal.wait_for("dns (observed)")
    assert re.search(r"packets/s.* refused \(\d+\.\d%\)", screen)
    assert re.search(r"^192\.0\.2\.1 .* web\n2001:db8:1::/64 ", screen, re.MULTILINE)

    terminal.press("b")
    wait_until(lambda: re.search(r"REASON\n2001", terminal.screen), "bytes first")
    terminal.resize(38, 8)
    wait_until(lambda: re.search(r"SOURCE +BITS/s +REASON\n2001", terminal.screen), "fewer columns")
    assert terminal.screen.splitlines()[-1].startswith("q quit")
    terminal.resize(2, 2)
    terminal.resize(80, 24)

    assert daemon.stop() == 0
    terminal.wait_for("not running")
    headgate.start(None, "--observe")
    terminal.wait_for("observing: everything passes")
    terminal.press("q")
    assert "SOURCE" not in terminal.wait_for("exit 0")

    terminal = Terminal(headgate, "top")
    terminal.wait_for("SOURCE")
    terminal.press("C-c")
    assert "SOURCE" not in terminal.wait_for("exit 0")


def keyed(snapshot):
    return {row["key"]: row["packets"] for row in snapshot["rows"]}


@pytest.mark.parametrize("by, expected", {
    "source": {"192.0.2.1": 4, "192.0.2.2": 3, "2001:db8:1:1::/64": 2, "2001:db8:1:2::/64": 1},
    "network": {"192.0.2.0/24": 7, "2001:db8:1::/48": 3},
    "destination": {"198.18.0.2": 4, "198.18.0.9": 3, "2001:db8:ffff::2": 3},
    "proto": {"udp": 6, "tcp": 3, "icmp": 1},
    "port": {"7": 4, "443": 3, "123": 2, "none": 1},
    "source_port": {"19": 4, "40000": 5, "none": 1},
    "length": {"33": 4, "40": 3, "48": 3},
    "ttl": {"7": 7, "8": 3},
    "tcp_flags": {"none": 7, "syn,ack": 3},
    "payload": {"none": 6, "68656c6c": 4},
    "rule": {"unmatched": 5, "admitted": 3, "ntp": 2}}.items())
@pytest.mark.sampled(every=3)
def test_each_grouping(headgate, link, by, expected):
    headgate.start(RULES.replace("1/day, burst: 10", "1000/s"))
    frames = ([udp("192.0.2.1", 7, source_port=19, payload=b"hello", ttl=7)] * 4
              + [tcp("192.0.2.2", flags=ACK | 2, to="198.18.0.9", ttl=7)] * 3
              + [udp("2001:db8:1:1::1", 123, ttl=8)] * 2 + [icmp("2001:db8:1:2::1", 129, ttl=8)]
              + [udp("192.0.2.3")])
    snapshot = top_while(headgate, lambda: link.send(frames), "--by", by, "--match", "{ttl: 7-8}")
    assert keyed(snapshot) == expected and ("sources" in snapshot) == (by == "source")
    assert list(keyed(snapshot).values()) == sorted(expected.values(), reverse=True)


def test_a_match_under_a_flood_does_not_claim_to_be_exact(headgate, link):
    headgate.start(RULES)
    narrow = ("top", "--match", "{ports: 7777}")
    assert "no packet matches" in headgate.cli(*narrow).stdout
    link.flood(udp("192.0.2.1"))
    table = wait_until(lambda: "every packet" not in (out := headgate.cli(*narrow).stdout) and out,
                       "a sampled window")
    assert re.search(r"^no sample matches; up to about \S+ packets/s can go unseen$", table, re.M)
    assert "too few samples match" in table and "no packet matches" not in table


@pytest.mark.timed
def test_light_sources_add_up_to_a_heavy_network(headgate, link):
    headgate.start(RULES)
    link.flood(udp("10.0.0.0"), sources=1 << 24, rate=20_000).process.wait_for_log("sending")
    link.flood(udp("172.16.4.0"), sources=768, rate=30_000)
    rows = headgate.json("top", "--by", "network")["rows"]
    assert {row["key"] for row in rows[:3]} == {f"172.16.{n}.0/24" for n in (4, 5, 6)}


@pytest.mark.timed
def test_keys_regroup_and_narrow_the_live_view(headgate, link):
    headgate.start(RULES)
    link.flood(sized("192.0.2.1", 1000, 443), rate=2000)
    link.flood(sized("192.0.2.2", 700, 7), rate=500)
    terminal = Terminal(headgate, "top", "--by", "proto")
    terminal.wait_for("PROTO")
    terminal.press("Tab")
    wait_until(lambda: re.search(r"^PORT .*\n443 .*\n7 ", terminal.screen, re.M), "ports")
    for key in ("Down", "Enter"):
        terminal.press(key)
    terminal.wait_for("SOURCE_PORT")
    terminal.press("Right")
    screen = terminal.wait_for("LENGTH")
    assert screen.startswith("only port 7\n") and "\n700 " in screen and "\n1000 " not in screen
    assert re.search(r"^5m \[_+[^_]+\] peak ", screen, re.MULTILINE)
    assert screen.splitlines()[-2].endswith("rule") and screen.endswith("observed\n")
    terminal.press("Escape")
    wait_until(lambda: re.search(r"^PORT .*\n443 ", terminal.screen, re.M), "the ports again")


def test_stats_shows_rates(headgate, link):
    headgate.start(RULES)
    link.flood(udp("198.51.100.1"), rate=2000)
    stats = wait_until(lambda: (now := headgate.stats())["refused_per_second"] == pytest.approx(
        2000, rel=0.05) and now)
    assert {"verdict": "drop", "reason": "deny",
            "packets_per_second": stats["refused_per_second"]} in stats["reason_rates"]
    assert re.search(r"^now \S+ packets/s.*\n\n.* PACKETS/s$", headgate.cli("stats").stdout, re.M)


@pytest.mark.parametrize("options", [("--sort", "size"), ("--sort", "p"), ("--limit", "0"),
                                     ("--limit", "1001")])
def test_wrong_usage(headgate, options):
    assert f'not "{options[1]}"' in headgate.cli("top", *options, status=2).stderr


def test_the_api_bounds_what_a_caller_can_ask(headgate):
    headgate.start(RULES)
    for query in ("window_ms=2001", "window_ms=-1", "limit=0", "sort=size", "by=colour",
                  "within=port", "fleet=maybe"):
        answer = run("curl", "-sw", "%{http_code}", "--unix-socket",
                     headgate.run_dir / "headgate.sock", f"http://headgate/v1/top?{query}").stdout
        assert answer.endswith("400") and query.split("=")[1] in answer
