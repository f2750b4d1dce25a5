# SPDX-License-Identifier: MIT
"""explain: it must say what the XDP program does, and leave no trace."""

import pytest
from harness.packets import sized, tcp, udp
from harness.process import wait_until
from harness.terminal import Terminal

RULES = """\
    allow: [198.51.100.7]
    deny: [{file: blocklist.txt}]
    rules:
      - {name: office, match: {from: 100.64.0.0/24}, always: pass}
      - {name: scanners, match: {from: 100.64.1.0/24, proto: udp}, always: drop}
      - name: web
        match: {proto: tcp, ports: [80, 443], new: true}
        rate: 1/day
        burst: 100
        overrides:
          - {from: [203.0.113.0/24], rate: 2/day, burst: 200}
          - {from: [203.0.113.8/29], rate: 3/day, burst: 300}
          - {from: trusted, rate: 4/day, burst: 400}
      - {name: volume, match: {ports: 9}, rate: 1KiB/day, burst: 64KiB, per: {ipv4: 24, ipv6: 48}}
      - {name: dns, match: {ports: 53}, rate: 1/day, burst: 2, action: observe}
      - {name: shed, match: {ports: 7}, rate: 1/day, burst: 5, per: all, spare: trusted}
      - {name: ssh, match: {ports: 22}, rate: 1/day, burst: 1, ban: {after: 2, for: 10m}}
"""


@pytest.fixture
def running(headgate):
    (headgate.folder / "blocklist.txt").write_text("; a list\n198.51.0.0/16\n198.51.100.0/24\n")
    headgate.start(RULES)
    return headgate


def rule(headgate, address, name):
    return next(rule for rule in headgate.json("explain", address)["rules"] if rule["name"] == name)


def answer(headgate, address):
    return headgate.cli("explain", address).stdout.splitlines()[0].removeprefix(f"{address} ")


@pytest.mark.parametrize("address, source, burst", [
    ("192.0.2.1", "192.0.2.1", 100),
    ("203.0.113.1", "203.0.113.1", 200),
    ("203.0.113.9", "203.0.113.9", 300),
    ("2001:db8:1::1", "2001:db8:1::/64", 100),
    ("64:ff9b::c000:201", "64:ff9b::c000:201/128", 100)])
def test_tokens_are_what_the_program_then_admits(running, link, address, source, burst):
    sent = 0
    for batch in (0, 1, 10, burst // 2):  # unseen, in the front table, and promoted
        link.deliver([tcp(address)] * batch)
        sent += batch
        web = rule(running, address, "web")
        assert (web["source"], web["burst"], web["tokens"]) == (source, burst, burst - sent)
    assert answer(running, address) == "passes: it is within every limit"
    assert len(link.deliver([tcp(address)] * burst)) == web["tokens"]

    facts = running.json("explain", address)
    assert (facts["verdict"], facts["reason"]) == ("drop", "web")
    assert rule(running, address, "web")["next_token_seconds"] == pytest.approx(
        86400 * 100 / burst, abs=60)


def test_the_whole_text(running, link):
    link.deliver([tcp("203.0.113.9")] * 301 + [sized("203.0.113.200", 1024)] * 4)
    first, standing, *rules = running.cli("explain", "203.0.113.9").stdout.split("\n\n")
    assert first.startswith("203.0.113.9 is limited by rule web (3/day): 0 of 300 tokens left, ")
    assert standing == "It is not allowed, denied, banned or trusted."
    assert "does not apply" in rules[0]
    assert rules[2].splitlines()[:4] == [
        "rule web",
        "  match    proto: tcp, ports: [80, 443], new: true",
        f"  override 203.0.113.8/29 ({running.rules_path}:12)",
        "  limit    3/day for 203.0.113.9, then drop"]
    assert "for 203.0.113.0/24" in rules[3] and "60.0 KiB of 64.0 KiB left" in rules[3]


def test_lists_and_always(running):
    assert answer(running, "198.51.100.7") == (
        f"always passes, by the allow entry 198.51.100.7 ({running.rules_path}:1)")
    assert answer(running, "198.51.100.8") == (
        f"is dropped by the deny entry 198.51.100.0/24 ({running.folder}/blocklist.txt:3)")
    assert answer(running, "100.64.0.1") == "passes by rule office, always"
    assert answer(running, "100.64.1.1") == (
        "is dropped by rule scanners, where it matches {proto: udp}")
    assert rule(running, "100.64.1.1", "scanners")["from"]["line"] == 5


def test_shared_and_observed_budgets(running, link):
    link.deliver([udp("192.0.2.1", 53)] * 3)
    assert answer(running, "192.0.2.1").startswith("passes, but would be limited by rule dns")
    link.deliver([udp("2001:db8:1::1", 7)] * 5)
    assert answer(running, "192.0.2.1").startswith("is limited by rule shed (1/day for all")
    assert running.json("explain", "100.64.0.1")["reason"] == "office"


def test_bans_and_trust(running, link):
    running.cli("ban", "192.0.2.0/28", "--for", "forever", "--reason", "scraper \x1b[2J")
    assert answer(running, "192.0.2.1") == (
        "is dropped by a ban on 192.0.2.0/28 until further notice (local): scraper ?[2J")

    link.deliver([tcp("192.0.2.99", 22)] * 3)
    ban = running.json("explain", "192.0.2.99")["ban"]
    assert (ban["origin"], ban["rule"]) == ("auto", "ssh") and 540 < ban["seconds_left"] <= 600

    link.deliver([tcp("2001:db8:1::1")] * 10)
    running.cli("trust", "2001:db8:1::1", "203.0.113.1")
    assert running.json("explain", "2001:db8:1::2")["trust"]["prefix"] == "2001:db8:1::/64"
    assert rule(running, "2001:db8:1::2", "shed")["spared"]
    assert rule(running, "203.0.113.1", "web")["burst"] == 200
    web = rule(running, "2001:db8:1::2", "web")
    assert web["override"] == {"entry": "trusted"}
    assert len(link.deliver([tcp("2001:db8:1::2")] * 400)) == web["tokens"] == 390


def test_it_follows_set_pause_and_observe(running, link):
    link.deliver([tcp("192.0.2.1")] * 30)
    running.cli("set", "web", "burst=40", "--from", "192.0.2.0/24")
    web = rule(running, "192.0.2.1", "web")
    assert web["override"] == {"entry": "192.0.2.0/24", "set": True}
    assert len(link.deliver([tcp("192.0.2.1")] * 40)) == web["tokens"] == 10

    running.cli("pause", "--for", "1h")
    assert answer(running, "198.51.100.8").startswith("passes: headgate is paused for another ")
    running.cli("resume")
    running.daemon.stop()
    running.start(None, "--observe")
    facts = running.json("explain", "198.51.100.8")
    assert (facts["verdict"], facts["reason"]) == ("pass", "deny")
    assert "passes under --observe; without it, it is dropped" in facts["answer"]


def test_a_fast_flood_reads_as_limited(headgate, link):
    headgate.start("rules: [{name: all, rate: 2000/s}]")
    link.flood(udp("192.0.2.1"), rate=20_000)
    wait_until(lambda: headgate.json("explain", "192.0.2.1")["verdict"] == "drop", "the answer")


def test_it_does_not_keep_a_bucket_from_eviction(headgate, link):
    headgate.start("{sources: 1024, rules: [{name: all, rate: 1/day, burst: 2}]}")
    link.deliver([udp("192.0.2.1")] * 2)
    assert rule(headgate, "192.0.2.1", "all")["tokens"] == 0
    for net in range(100):
        link.deliver([udp(f"10.0.{net}.{host}") for host in range(200) for _ in range(2)])
        if rule(headgate, "192.0.2.1", "all")["tokens"]:
            return
    pytest.fail("20,000 newer sources did not evict it")


def test_addresses_as_people_paste_them(running):
    for text, address in (("::ffff:192.0.2.1", "192.0.2.1"), ("2001:DB8:1::/64", "2001:db8:1::")):
        assert running.json("explain", text)["address"] == address
    assert "example.com" in running.cli("explain", "example.com", status=1).stderr
    running.daemon.stop()
    assert "not running" in running.cli("explain", "192.0.2.1", status=1).stderr


def test_a_drop_of_one_port_is_in_the_answer(headgate):
    headgate.start("rules: [{name: no-ssh, match: {proto: tcp, ports: 22}, always: drop}]")
    assert headgate.json("explain", "192.0.2.1")["answer"].startswith(
        "192.0.2.1 is dropped by rule no-ssh, where it matches {proto: tcp, ports: [22]}. "
        "Its other")
    assert headgate.json("explain", "192.0.2.1", "--port", 22)["verdict"] == "drop"
    assert "dropped" not in headgate.json("explain", "192.0.2.1", "--port", 443)["answer"]


def test_stats_and_explain_fit_a_screen_with_the_answer_on_it(headgate, link):
    headgate.start({"rules": [{"name": f"port-{port}-" + "x" * 40, "rate": "1/day", "burst": 1,
                               "match": {"proto": "udp", "ports": port}} for port in range(1, 41)]})
    link.deliver([udp("192.0.2.2", port) for port in range(1, 41)] * 2)
    link.deliver([udp("192.0.2.1", 33)] * 99)
    stats, explanation = (Terminal(headgate, *command).wait_for("exit 0").splitlines()
                          for command in (["stats"], ["explain", "192.0.2.1"]))
    assert " packets: " in stats[0] and sum("port-33-" in line for line in stats) == 2
    assert explanation[0].startswith("192.0.2.1 is limited by rule port-33-")
    assert any(line.startswith("  bucket") for line in explanation)
    assert headgate.cli("stats").stdout.count("x" * 40) == 80
