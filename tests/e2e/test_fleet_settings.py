# SPDX-License-Identifier: MIT
"""Settings and added rules with --fleet, on hosts that differ or that start at different times."""

import re

import pytest

from harness.fleet import WEB
from harness.process import wait_until

WINDOW = {"name": "web", "match": WEB["match"], "rate": "100/s", "algorithm": "fixed-window",
          "scope": "fleet"}
ADDED = "{name: x, match: {proto: udp, ports: 2}, rate: 9/s}"
NO_ROOM = [{**WEB, "name": f"web-{n}"} for n in range(64)]  # for an added rule


def settings(host):
    return {f"{item['rule']} {item['key']}={item['value']}"
            for item in host.json("status")["changes"]}


def wait_for(host, wanted, unapplied=0):
    wait_until(lambda: settings(host) == wanted and
               host.json("status")["fleet"]["unapplied_entries"] == unapplied, (wanted, unapplied))


def reload(fleet, number, rules):
    fleet.hosts[number].write(fleet.rules(number, {"redis": fleet.redis.url}, rules))
    fleet.hosts[number].cli("reload")


def fill_a_page(host):
    """Makes a host that starts later read what comes before and after this in separate steps."""
    host.cli("ban", "-", "--fleet", input="\n".join(f"10.0.{n >> 8}.{n & 255}" for n in range(500)))


def settle(host):
    """Waits until the changes of the rules that `host` has queued are over."""
    host.cli("confirm")


def test_a_setting_that_conflicts_on_one_host_waits_there_and_holds_up_no_other(fleet):
    [issuer] = fleet.join(0)
    [other] = fleet.join(1, rules=[WINDOW])
    issuer.cli("set", "web", "action=observe", "--fleet")
    issuer.cli("set", "web", "rate=7/s", "burst=10", "--fleet")
    wait_for(other, {"web action=observe", "web rate=7/s"}, unapplied=1)
    assert "burst" in str(other.json("status")["problems"])
    assert "set web burst to" not in other.daemon.log

    reload(fleet, 1, [WEB])
    wait_for(other, {"web action=observe", "web rate=7/s", "web burst=10"})


def test_settings_that_fit_only_together_apply_when_they_are_read_apart(fleet):
    [issuer] = fleet.join(0, rules=[{**WEB, "action": "drop", "redirect_to": "x0"}])
    issuer.namespace.ip("link add x0 type veth peer name x1")
    issuer.cli("set", "web", "rate=10mbit/s", "burst=1MB", "--fleet")
    fill_a_page(issuer)
    issuer.cli("set", "web", "burst=2MB", "action=redirect", "--fleet")
    [late] = fleet.join(1)
    wait_for(late, settings(issuer) - {"web action=redirect"}, unapplied=1)


def test_an_unset_that_would_leave_a_conflict_is_refused(fleet):
    [host] = fleet.join(0, rules=[{"name": "web", "match": WEB["match"], "rate": "100/s"}])
    host.cli("set", "web", "rate=10mbit/s", "burst=1MB", "action=observe", "--fleet")
    assert "burst" in host.cli("unset", "web", "rate", "--fleet", status=1).stderr
    assert len(settings(host)) == 3
    host.cli("unset", "web", "rate", "burst", "--fleet")
    assert settings(host) == {"web action=observe"}


def test_a_host_that_reads_a_setting_before_its_added_rule_applies_both(fleet):
    [issuer] = fleet.join(0)
    issuer.cli("rule", "add", ADDED, "--fleet")
    fill_a_page(issuer)
    issuer.cli("set", "x", "action=observe", "--fleet")
    [late] = fleet.join(1)
    wait_for(late, {"x action=observe"})


def test_an_added_rule_that_fits_only_later_gets_its_settings_then(fleet):
    [issuer] = fleet.join(0)
    issuer.cli("rule", "add", ADDED, "--fleet")
    issuer.cli("set", "x", "action=observe", "--fleet")
    [full] = fleet.join(1, rules=NO_ROOM)
    wait_for(full, set(), unapplied=1)
    reload(fleet, 1, [WEB])
    wait_for(full, {"x action=observe"})


@pytest.mark.parametrize("end", ["removal", "expiry"])
def test_a_setting_ends_with_its_added_rule(fleet, end):
    [issuer] = fleet.join(0)
    [full] = fleet.join(1, rules=NO_ROOM)
    issuer.cli("rule", "add", ADDED, "--for", "2h", "--fleet")
    issuer.cli("set", "x", "action=observe", "--fleet")
    issuer.cli("set", "x", "rate=1/s", "--from", "192.0.2.1", "--fleet")
    issuer.cli("rule", "add", ADDED, "--for", "1h", "--fleet")
    assert len(settings(issuer)) == 2
    wait_for(full, set(), unapplied=3)

    if end == "removal":
        issuer.cli("rule", "remove", "x", "--fleet")
    else:
        issuer.cli("rule", "add", ADDED, "--for", "1s", "--fleet")
    for host in (issuer, full):
        wait_for(host, set())

    issuer.cli("rule", "add", ADDED, "--fleet")
    [late] = fleet.join(2)
    wait_until(lambda: late.json("status").get("added_rules"))
    for host in (issuer, late):
        settle(host)
        assert not settings(host)


def test_a_setting_ends_for_good_when_a_new_version_of_its_rule_changes_that_value(fleet):
    [host] = fleet.join(0)
    host.cli("rule", "add", ADDED, "--fleet")
    host.cli("set", "x", "action=observe", "rate=1/s", "--fleet")
    host.cli("rule", "add", ADDED.replace("9/s", "8/s"), "--fleet")
    host.cli("rule", "add", ADDED, "--fleet")
    settle(host)
    assert settings(host) == {"x action=observe"}


def test_a_host_that_lacks_the_rule_can_lift_its_setting(fleet):
    [issuer] = fleet.join(0, rules=[WEB, {**WEB, "name": "extra"}])
    [other] = fleet.join(1)
    issuer.cli("set", "extra", "rate=7/s", "--fleet")
    wait_for(other, set(), unapplied=1)
    assert "unknown rule" in other.cli("unset", "extr", "--fleet", status=1).stderr
    assert other.json("unset", "extra", "--fleet")["changed"]
    for host in (issuer, other):
        wait_for(host, set())


def test_an_added_rule_that_has_moved_into_the_file_can_be_removed_from_the_fleet(fleet):
    [host] = fleet.join(0)
    host.cli("rule", "add", ADDED, "--fleet")
    reload(fleet, 0, [WEB, {**WEB, "name": "x"}])
    host.cli("set", "x", "action=observe", "--fleet")
    assert host.json("rule", "remove", "x", "--fleet")["changed"]
    assert settings(host) == {"x action=observe"}
    assert "is in the file" in host.cli("rule", "remove", "web", "--fleet", status=1).stderr

    host.daemon.stop()
    fleet.join(0)
    settle(host)
    assert not host.json("status").get("added_rules")


def test_the_longest_rule_that_the_fleet_takes_arrives_whole(fleet):
    [host] = fleet.join(0)
    sources = [f"10.0.0.{n}" for n in range(100, 178, 2)]

    def add(name, status):
        rule = f"{{name: {name}, match: {{from: {sources}}}, always: drop}}"
        return host.cli("rule", "add", rule, "--fleet", status=status)

    over = int(re.search(r"(\d+) characters too long", add("x" * 63, 1).stderr)[1])
    add("x" * (63 - over), 0)
    assert len(host.json("status")["added_rules"]) == 1


def test_a_command_builds_on_what_another_host_has_just_done(fleet):
    first, second = fleet.join(0, 1)
    for _ in range(3):  # A heartbeat may come in between.
        first.cli("rule", "add", ADDED, "--fleet")
        second.cli("set", "x", "rate=7/s", "--fleet")
        first.cli("unset", "x", "--fleet")
        second.cli("set", "x", "rate=8/s", "--for", "1h", "--fleet")
        assert not second.json("status").get("not_in_force")  # Nothing would return after it.
        second.cli("rule", "remove", "x", "--fleet")


def test_removing_a_rule_that_was_never_added_lifts_no_setting(fleet):
    owner, = fleet.join(0)
    other = fleet.hosts[1]
    other.start({**fleet.rules(1, {"redis": fleet.redis.url}), "rules": []}).wait_for_log("in sync")
    owner.cli("set", "web", "rate=7/s", "--fleet")
    wait_until(lambda: other.json("status", status=None)["degraded"])  # It lacks the rule.
    assert not other.json("rule", "remove", "web", "--fleet")["changed"]
