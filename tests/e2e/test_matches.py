# SPDX-License-Identifier: MIT
"""ttl, payload, icmp_types, interface, not and per.with, beyond what test_properties.py shows."""

import pytest
import yaml

from harness.capture import at_once, evenly
from harness.daemon import write_rules
from harness.packets import SOURCE, UDP, icmp, ip, tcp, udp
from harness.process import HEADGATE, run
from harness.terminal import Terminal

PLAYER, QUERY = (udp(SOURCE[4], 27015, payload=start + bytes(20))
                 for start in (b"\x01\x02\x03\x04\x05", b"\xff\xff\xff\xffT"))


def test_a_game_s_queries_are_held_and_its_player_loses_nothing(replay):
    rules = "rules: [{name: queries, match: {payload: {hex: ffffffff54}}, rate: 8/s}]"
    trace = sorted(evenly(PLAYER, 200, 100) + evenly(QUERY, 10_000, 5000))
    passed = [frame for (_, frame), verdict in zip(trace, replay.verdicts(rules, trace))
              if verdict.startswith("pass")]
    assert (passed.count(PLAYER), passed.count(QUERY)) == (200, 8 + 15)


@pytest.mark.timed
def test_an_interface_is_matched_wherever_the_file_lists_it(lab):
    client, edge = lab.namespace("client"), lab.namespace("edge")
    links = [lab.link(client, edge, number) for number in range(2)]
    headgate = lab.headgate(*links)
    headgate.interfaces = []
    rules = [{"name": "outside", "match": {"interface": "e1", "ports": 1}, "always": "drop"},
             {"name": "inside", "match": {"not": {"interface": "e1"}, "ports": 2},
              "always": "drop"}]
    frames = [udp(SOURCE[4], 1), udp(SOURCE[4], 2)]
    headgate.start({"interfaces": ["e0", "e1"], "rules": rules})
    assert [link.deliver(frames) for link in links] == [frames[:1], frames[1:]]
    headgate.write({"interfaces": ["e1", "e0"], "rules": rules})
    headgate.cli("reload")
    assert [link.deliver(frames) for link in links] == [frames[:1], frames[1:]]

    links[1].flood(udp(SOURCE[4]), rate=100)
    assert [bool(headgate.json("top", "-m", f"{{ports: 9, interface: {name}}}")["sources"])
            for name in ("e0", "e1")] == [False, True]


def test_a_rule_cannot_name_an_interface_that_is_not_filtered(headgate, replay):
    rules = "rules: [{name: a, match: {not: {interface: eht0}}, always: drop}]"
    assert ':1: interface "eht0" is not filtered' in headgate.refused_start(rules)
    trace = at_once([udp(SOURCE[4])])
    assert "say with --interface" in replay.run(rules, trace, status=1).stderr
    assert [replay.counters(rules, trace, "-i", name)["refused"]
            for name in ("eht0", "x")] == [0, 1]


@pytest.mark.parametrize("keys, message", [
    ("match: {ttl: 256}", "too high"),
    ("match: {payload: {hex: fff}}", "two digits for each byte"),
    ("match: {payload: {hex: zz}}", "two digits for each byte"),
    ("match: {payload: {hex: ff, text: a}}", "either `hex` or `text`"),
    ("match: {payload: {offset: 1}}", "either `hex` or `text`"),
    ("match: {payload: {text: ''}}", "a string such as"),
    ('match: {payload: {text: "\\xff"}}', "write its bytes as `hex`"),
    ("match: {payload: {hex: ffff, offset: 127}}", "first 128 bytes"),
    (f"match: {{payload: {{hex: {'ff' * 129}}}}}", "first 128 bytes"),
    (f"match: {{payload: [{'{hex: ff},' * 257}]}}", "limit of 256"),
    ("match: {payload: []}", "is empty"),
    ("match: {proto: icmp, payload: {hex: ff}}", "can never match"),
    ("match: {icmp_types: echo-reqest}", "echo-request"),
    ("match: {icmp_types: 8, ports: 1}", "can never match"),
    ("match: {not: {}}", "could never match"),
    ("match: {not: {not: {ttl: 1}}}", "cannot hold another"),
    ("per: {with: [colour]}", "source_port"),
    ("per: {ipv4: 0, ipv6: 0, with: port}, ban: {after: 1}", "every address")])
def test_a_bad_key_is_named(tmp_path, keys, message):
    path = write_rules(tmp_path / "rules.yaml", f"rules: [{{name: a, rate: 1/s, {keys}}}]")
    assert message in run(HEADGATE, "check", "-c", path, status=1).stderr


def test_config_prints_the_keys_so_that_they_load_again(headgate):
    headgate.start("""
        rules:
          - name: a
            match: {ttl: [1, 200-255], interface: e0, not: {from: 192.0.2.0/24, ports: 22},
                    payload: [{hex: "0x12 34"}, {text: "GET /\\r\\n", offset: 3}]}
            per: {with: [destination, port]}
            rate: 1/s
          - {name: b, match: {icmp_types: [Echo-Request, 13]}, always: drop, action: observe}
    """)
    printed = headgate.cli("config").stdout
    first, second = yaml.safe_load(printed)["rules"]
    assert first["match"]["payload"] == [{"hex": "1234"}, {"text": "GET /\r\n", "offset": 3}]
    assert first["per"]["with"] == ["port", "destination"]
    assert second["match"] == {"proto": "icmp", "icmp_types": [13, "echo-request"]}
    headgate.write(printed)
    headgate.cli("reload")
    assert headgate.cli("config").stdout == printed and "nothing changed" in headgate.daemon.log


def test_an_observed_drop_can_be_enforced_with_set(headgate, link):
    headgate.start("rules: [{name: a, match: {from: 192.0.2.1}, always: drop, action: observe}]")
    frames = [icmp(SOURCE[4])]
    assert link.deliver(frames) == frames and headgate.rule("a")["limited"] == 1
    assert "passes, but would be dropped" in headgate.json("explain", SOURCE[4])["answer"]
    headgate.cli("set", "a", "action=drop")
    assert link.deliver(frames) == []
    assert "only `always: drop`" in headgate.cli("set", "a", "action=reject", status=1).stderr


def test_explain_settles_a_not_by_the_address(headgate):
    headgate.start("rules: [{name: others, match: {not: {from: 192.0.2.0/24}}, always: drop}]")
    assert [headgate.json("explain", address)["reason"]
            for address in ("192.0.2.1", "198.51.100.1")] == ["unmatched", "others"]


def test_players_behind_one_address_have_a_budget_each(headgate, link):
    headgate.start("rules: [{name: game, per: {with: source_port}, rate: 1/day, burst: 3}]")
    limit, = headgate.json("explain", SOURCE[4])["rules"]
    assert limit["needs"] == "source port" and "tokens" not in limit
    frames = [udp(SOURCE[4], source_port=port) for port in (1, 2, 3, 4)]
    assert link.deliver(frames * 2 + frames[:1] * 5) == frames * 2 + frames[:1]
    assert "at source port 1): 0 of 3" in headgate.json("explain", SOURCE[4])["answer"]
    assert headgate.json("explain", SOURCE[4], "--source-port", 2)["rules"][0]["tokens"] == 1


def test_one_flooded_port_leaves_the_other_ports_alone(headgate, link):
    headgate.start("rules: [{name: a, per: {ipv4: 0, ipv6: 0, with: port}, rate: 1/day, burst: 4}]")
    flood = [tcp(source, 7000) for source in (*SOURCE.values(), "64:ff9b::1.2.3.4")] * 9
    others = [tcp(SOURCE[4], port) for port in range(7001, 7100)]
    assert link.deliver(flood + others) == flood[:4] + others


def test_the_later_fragments_of_all_ports_share_no_budget(replay):
    rules = "rules: [{name: a, per: {ipv4: 0, ipv6: 0, with: [port]}, rate: 2/s}]"
    frames = [frame for port in range(1, 5) for frame in (
        udp(SOURCE[4], port, payload=bytes(2000), cut=1480),
        ip(SOURCE[4], UDP, bytes(528), offset=1480))]
    assert {verdict.split()[0] for verdict in replay.verdicts(rules, at_once(frames))} == {"pass"}


@pytest.mark.parametrize("keys, warns", [
    ("match: {proto: udp, not: {ports: 4500}}, always: drop", True),
    ("match: {not: {payload: {hex: '00'}}}, always: drop", True),
    ("match: {proto: udp, ports: 0-65535, not: {ports: 4500}}, always: drop", False),
    ("match: {proto: tcp, not: {ports: 22}}, always: drop", False),
    ("match: {not: {proto: tcp, ports: 22}}, always: drop", False),
    ("match: {proto: udp, not: {ports: 4500}}, rate: 9/s", False)])
def test_a_drop_that_breaks_the_datagrams_that_it_excepts_gets_a_warning(headgate, keys, warns):
    headgate.write(f"rules: [{{name: a, {keys}}}]")
    assert ("later fragments" in headgate.cli("check", "-c", headgate.rules_path).stderr) == warns


def test_explain_leaves_its_answer_on_a_small_screen(headgate):
    rules = [{"name": f"rule-{port}", "match": {"ports": list(range(port, port + 30))},
              "rate": "9/s"} for port in range(100, 900, 100)]
    headgate.start({"rules": rules})
    assert "192.0.2.1 passes" in Terminal(headgate, "explain", SOURCE[4]).wait_for("exit 0")
