# SPDX-License-Identifier: MIT
"""rule add and rule remove on one host."""

import shutil

import pytest
import yaml

from harness.packets import SOURCE, udp
from harness.process import wait_until

FILE = """
    rules:
      - {name: ssh, match: {ports: 22}, always: pass}
      - {name: web, match: {ports: 80}, rate: 100/s}
"""
FRAMES = [udp(SOURCE[4], 7)]


def drop(name, port=7):
    return f"{{name: {name}, match: {{proto: udp, ports: {port}}}, always: drop}}"


def names(headgate):
    in_config = [rule["name"] for rule in yaml.safe_load(headgate.cli("config").stdout)["rules"]]
    assert in_config == [rule["name"] for rule in headgate.json("status")["rules"]]
    return " ".join(in_config)


def test_a_rule_outlasts_a_reload_a_crash_and_a_reboot(headgate, link):
    headgate.start(FILE)
    assert "ports: [7]}, always: drop}, 1h left" in headgate.cli(
        "rule", "add", drop("a"), "--for", "1h").stdout
    headgate.write(FILE.replace("100/s", "200/s"))
    headgate.cli("reload")
    assert link.deliver(FRAMES) == [] and "rule web: rate 100/s to 200/s" in headgate.daemon.log
    headgate.daemon.kill()
    shutil.rmtree(headgate.pin_dir)
    wait_until(lambda: link.xdp() is None, "the program to go")
    headgate.start()
    added, = headgate.json("status")["added_rules"]
    assert link.deliver(FRAMES) == [] and 3500 < added["seconds_left"] <= 3600

    assert headgate.json("rule", "remove", "a") == {"changed": True}
    assert headgate.json("rule", "remove", "a") == {"changed": False}
    assert link.deliver(FRAMES) == FRAMES and names(headgate) == "ssh web"


def test_a_rule_ends_with_its_time_or_when_the_file_takes_its_name(headgate, link):
    headgate.start(FILE)
    headgate.cli("rule", "add", drop("brief"), "--for", "300ms")
    headgate.cli("rule", "add", drop("kept", 8))
    wait_until(lambda: link.deliver(FRAMES), "the rule's end")
    headgate.write(FILE + f"      - {drop('kept', 9)}\n")
    headgate.cli("reload", "--revert-after", "300ms")
    wait_until(lambda: headgate.json("status").get("reverted"), "the revert")
    assert names(headgate) == "kept ssh web"
    headgate.cli("reload")
    assert names(headgate) == "ssh web kept" and "added_rules" not in headgate.json("status")


def test_a_repeat_starts_the_time_afresh(headgate):
    headgate.start(FILE)
    headgate.cli("rule", "add", drop("a"), "--for", "1h")
    assert headgate.json("rule", "add", drop("a"), "--for", "2h")["changed"]
    assert headgate.json("status")["added_rules"][0]["seconds_left"] > 3600


def test_the_order(headgate):
    headgate.start(FILE)
    headgate.cli("rule", "add", "-", input=f"\ufeffrules:\r\n- {drop('z')}\r\n- {drop('y')}\r\n")
    headgate.cli("rule", "add", f"[{drop('x')}, {drop('w')}]", "--after", "ssh")
    headgate.cli("rule", "add", drop("v"), "--after", "z")
    headgate.cli("rule", "add", drop("z", 8))
    assert names(headgate) == "z v y ssh x w web"
    headgate.cli("rule", "remove", "z")
    assert names(headgate) == "y ssh x w web v"


def test_set_works_on_an_added_rule_and_ends_with_it(headgate, link):
    headgate.start(FILE)
    headgate.cli("rule", "add", "{name: a, match: {ports: 7}, rate: 1/day, action: observe}")
    assert len(link.deliver(FRAMES * 3)) == 3
    headgate.cli("set", "a", "action=drop")
    assert link.deliver(FRAMES) == []
    headgate.cli("rule", "remove", "a")
    assert headgate.json("status")["changes"] == []


def test_what_would_cut_the_host_off_needs_force(headgate, link):
    link.edge.ip(f"route add 10.0.0.0/8 via {link.client_address[4]}")
    headgate.start(FILE)
    for keys in ("always: drop", "match: {proto: tcp}, always: drop", "per: all, rate: 1/min",
                 "match: {ports: 0-65535, ttl: 1-255, length: 20-9000}, always: drop",
                 "match: {not: {proto: udp}}, always: drop", "match: {new: true}, always: drop",
                 "match: {from: 0.0.0.0/1}, always: drop", "match: {interface: e0}, always: drop",
                 "match: {tcp_flags: ack}, always: drop",
                 "match: {not: {from: 192.0.2.0/24}}, always: drop",
                 f"match: {{to: {link.edge_address[4]}}}, always: drop",
                 f"match: {{from: {link.client_address[4]}}}, always: drop"):
        assert "--force" in headgate.cli("rule", "add", f"{{name: a, {keys}}}", status=1).stderr
    assert names(headgate) == "ssh web"
    for keys in ("always: drop, action: observe", "rate: 1/min", "per: all, rate: 9000/s",
                 "match: {proto: udp}, always: drop", "match: {from: 10.0.0.0/8}, always: drop",
                 "match: {new: true, ttl: 200-255}, always: drop",
                 "match: {tcp_flags: ack}, always: drop, spare: established"):
        headgate.cli("rule", "add", f"{{name: a, {keys}}}")
    headgate.cli("rule", "add", "{name: a, always: drop}", "--force")
    headgate.cli("reload")
    assert link.deliver(FRAMES) == []


def test_bad_input_adds_nothing(headgate):
    headgate.start(FILE)
    for text, message in [
            ("", "is empty"), (f"rules:\n- {drop('a')}\n- {{name: b}}", "input:3: rule"),
            (drop("web"), "the file has a rule"), ("deny: [192.0.2.1]\nrules: []", "only `rules`"),
            ("{name: a, match: {from: {file: /etc/hosts}}, rate: 1/s}", "only the rules file"),
            ("{name: a, match: {interface: e9}, rate: 1/s}", "not filtered"),
            ("{name: a, rate: 1/s, scope: fleet}", "needs a Redis"),
            ("#" * 70000, "past the limit"),
            (f"[{', '.join(drop(f'r{n}') for n in range(63))}]", "limit of 64"),
            ("\0", "not UTF-8")]:
        assert message in headgate.cli("rule", "add", "-", input=text, status=1).stderr
    assert "no rule" in headgate.cli("rule", "add", drop("a"), "--after", "x", status=1).stderr
    assert "in no fleet" in headgate.cli("rule", "add", drop("a"), "--fleet", status=1).stderr
    assert "is in the file" in headgate.cli("rule", "remove", "web", status=1).stderr
    assert headgate.json("rule", "add", "-", input="# none\nrules: []\n") == {"changed": False}
    assert names(headgate) == "ssh web"


@pytest.mark.parametrize("words", ["list a", "add", "remove a --for 1h"])
def test_wrong_usage(headgate, words):
    assert "usage: headgate rule" in headgate.cli("rule", *words.split(), status=2).stderr


def test_a_reload_that_leaves_no_room_fails_and_a_start_makes_room(headgate, link):
    headgate.start(FILE)
    headgate.cli("rule", "add", f"[{drop('a')}, {drop('b')}]")
    headgate.write(f"rules: [{', '.join(drop(f'r{n}', 9) for n in range(63))}]")
    assert "past the limit of 64" in headgate.cli("reload", status=1).stderr
    headgate.daemon.kill()
    assert "the added rule b is not in force" in headgate.start().log
    assert link.deliver(FRAMES) == []


def test_a_replaced_rule_stays_in_its_place_unless_after_moves_it(headgate):
    headgate.start(FILE)
    headgate.cli("rule", "add", drop("a"), "--after", "ssh")
    headgate.cli("rule", "add", drop("a", 8))
    assert names(headgate) == "ssh a web"
    assert not headgate.json("rule", "add", drop("a", 8))["changed"]
    headgate.cli("rule", "add", drop("a", 8), "--after", "web")
    assert names(headgate) == "ssh web a"


def test_a_budget_that_wide_prefixes_share_needs_force(headgate):
    headgate.start(FILE)
    for keys in ("per: {ipv4: 0, ipv6: 0}, rate: 1/day", "per: {ipv4: 7}, rate: 1/day",
                 "per: {ipv6: 15}, rate: 1/day",
                 "per: {ipv4: 0}, rate: 9000/s, overrides: [{from: 0.0.0.0/0, rate: 1/day}]"):
        assert "--force" in headgate.cli("rule", "add", f"{{name: a, {keys}}}", status=1).stderr
    headgate.cli("rule", "add", "{name: a, per: {ipv4: 8, ipv6: 16}, rate: 1/day}")


@pytest.mark.parametrize("keys, harmless, harmful", [
    ("always: drop, action: observe", "action=observe", "action=drop"),
    ("per: all, rate: 9000/s", "rate=50/s", "rate=1/min"),
    ("per: all, rate: 9000/s", "action=observe --for 1h", "rate=1/min"),
    ("per: all, rate: 9000/s, action: observe", "rate=1/min", "action=drop"),
    ("per: {ipv4: 0}, rate: 9000/s", "rate=1/min --from 10.0.0.0/8",
     "rate=1/min --from 0.0.0.0/0")])
def test_set_cannot_make_an_added_rule_cut_the_host_off(headgate, keys, harmless, harmful):
    headgate.start(FILE)
    headgate.cli("rule", "add", f"{{name: a, {keys}}}")
    headgate.cli("set", "a", *harmless.split())
    assert "rule add --force" in headgate.cli("set", "a", *harmful.split(), status=1).stderr
    assert len(headgate.json("status")["changes"]) == 1


def test_a_rule_is_guarded_with_the_settings_that_it_inherits(headgate):
    headgate.start(FILE)
    headgate.cli("rule", "add", "{name: a, match: {ports: 7}, always: drop, action: observe}")
    headgate.cli("set", "a", "action=drop")
    everything = "{name: a, always: drop, action: observe}"
    assert "unset" in headgate.cli("rule", "add", everything, status=1).stderr
    headgate.cli("rule", "add", everything, "--force")
    headgate.cli("set", "a", "action=drop", "--for", "1h")


def test_set_is_free_on_a_forced_rule_and_on_the_files(headgate):
    headgate.start(FILE + "      - {name: rest, always: drop, action: observe}\n")
    headgate.cli("rule", "add", "{name: a, per: all, rate: 1/min}", "--force")
    headgate.daemon.kill()
    headgate.start()
    for words in ("a rate=50/s", "a rate=2/min", "a action=observe", "a action=drop",
                  "rest action=drop"):
        headgate.cli("set", *words.split())


def test_a_setting_is_guarded_for_the_rule_that_a_revert_would_bring_back(headgate):
    headgate.start(FILE)
    headgate.cli("rule", "add", "{name: a, always: drop, action: observe}")
    headgate.write(FILE + "      - {name: a, match: {ports: 7}, always: drop, action: observe}\n")
    headgate.cli("reload", "--revert-after", "1h")
    assert "would refuse all TCP" in headgate.cli("set", "a", "action=drop", status=1).stderr
    headgate.cli("confirm")
    headgate.cli("set", "a", "action=drop")


def test_no_host_takes_a_fleet_setting_that_would_cut_it_off(fleet):
    hosts = fleet.join(0, 1)
    hosts[0].cli("rule", "add", "{name: a, always: drop, action: observe}", "--fleet")
    wait_until(lambda: "added_rules" in hosts[1].json("status"))
    refusal = hosts[0].cli("set", "a", "action=drop", "--fleet", status=1).stderr
    assert "would refuse all TCP" in refusal
    hosts[0].cli("set", "web", "rate=7/s", "--fleet")
    for host in hosts:
        wait_until(lambda: [one["rule"] for one in host.json("status")["changes"]] == ["web"])
        assert not host.json("status")["degraded"]  # since it was never sent


def test_a_fleet_setting_that_would_cut_off_only_another_host_is_refused_there(fleet):
    issuer, other = fleet.join(0, 1)
    issuer.cli("rule", "add", "{name: a, per: all, rate: 9000/s, action: observe}", "--fleet")
    wait_until(lambda: "added_rules" in other.json("status"))
    other.cli("set", "a", "rate=1/min")
    issuer.cli("set", "a", "action=drop", "--fleet")
    wait_until(lambda: "would refuse all TCP" in other.cli("status", status=None).stdout)
    assert len(other.json("status")["changes"]) == 1
