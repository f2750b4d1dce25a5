# SPDX-License-Identifier: MIT
"""What is in force follows from what is stored, and `status` says why the rest is not."""

import json

import pytest

from harness.bans import passing
from harness.fleet import WEB
from harness.packets import udp
from harness.process import HEADGATE, RELEASED, wait_until
from test_added_rules import drop
from test_live_changes import reboot, rules
from test_reload_durability import locked

A = "192.0.2.1"
UNSIZED = {"name": "web", "match": WEB["match"], "rate": "100/s"}
WINDOW = {**UNSIZED, "algorithm": "fixed-window"}


def held(host):
    """The values of the settings, and the names of the added rules, that are in force."""
    status = host.json("status")
    return {*(setting["value"] for setting in status["changes"]),
            *(rule["name"] for rule in status.get("added_rules", []))}


def fates(host):
    return {f"{item['rule']} {item['key'] or ''}".strip(): item["fate"]
            for item in host.json("status").get("not_in_force", [])}


def problems(host):
    return host.json("status", status=None)["problems"]


def reload(fleet, number, file_rules, *options):
    fleet.hosts[number].write(fleet.rules(number, {"redis": fleet.redis.url}, file_rules))
    fleet.hosts[number].cli("reload", *options)


def catch_up(issuer, host):
    """Waits until `host` has resolved all that Redis had before this call."""
    issuer.cli("rule", "add", drop("marker", 5), "--fleet")
    wait_until(lambda: "marker" in held(host))
    issuer.cli("rule", "remove", "marker", "--fleet")
    wait_until(lambda: "marker" not in held(host))


def test_what_a_reload_has_ended_returns_with_no_restart_of_redis_or_the_daemon(fleet):
    [host] = fleet.join(0)
    host.cli("rule", "add", drop("a"), "--fleet")
    host.cli("set", "web", "rate=7/s", "--fleet")
    reload(fleet, 0, [{**WEB, "rate": "7/s"}, {**WEB, "name": "a"}])
    reload(fleet, 0, [WEB])
    fleet.redis.cli("flushall")
    wait_until(lambda: fleet.redis.cli("hexists", "headgate:v1:{control}:entries", "rule a") == "1")
    for _ in range(2):
        catch_up(host, host)
        assert not held(host) and fleet.links[0].deliver([udp(A, 7)])
        assert fates(host) == {"a": "superseded", "web rate": "superseded"}
        assert "rule remove a --fleet" in str(host.json("status")["warnings"])
        reboot(host)
        fleet.join(0)


def test_hosts_that_meet_a_conflict_before_and_after_a_setting_agree(fleet):
    issuer, after = fleet.join(0, 1, rules=[UNSIZED])
    [before] = fleet.join(2, rules=[WINDOW])
    issuer.cli("set", "web", "rate=7/s", "burst=10", "--fleet")
    wait_until(lambda: held(after) == {"7/s", "10"} and held(before) == {"7/s"})
    reload(fleet, 1, [WINDOW])
    for host in (before, after):
        assert held(host) == {"7/s"} and fates(host) == {"web burst": "conflicts"}
        assert "burst=10" in problems(host)[0]
    for number in (1, 2):
        reload(fleet, number, [UNSIZED])
        assert held(fleet.hosts[number]) == {"7/s", "10"} and not problems(fleet.hosts[number])


def test_a_setting_that_comes_while_a_revert_is_pending_outlasts_it(fleet):
    hosts = fleet.join(0, 1)
    reload(fleet, 0, [{**WEB, "rate": "50/s", "burst": 50}], "--revert-after", "1h")
    hosts[0].cli("set", "web", "rate=7/s", "--fleet")
    hosts[0].cli("set", "web", "burst=3")
    hosts[0].cli("reload", "--revert-after", "1ms")
    wait_until(lambda: hosts[0].json("status")["reverted"])
    assert held(hosts[0]) == {"7/s", "3"}
    fleet.join(2)
    for host in fleet.hosts[1:]:
        wait_until(lambda: held(host) == {"7/s"})


def test_a_rule_that_a_revert_leaves_no_room_for_waits_and_says_so(headgate):
    full = f"rules: [{', '.join(drop(f'r{n}', 9) for n in range(64))}]"
    headgate.start(full)
    headgate.write("rules: []")
    headgate.cli("reload", "--revert-after", "1h")
    assert "after the revert" in headgate.cli("rule", "add", drop("a")).stderr
    headgate.cli("reload", "--revert-after", "1ms")
    wait_until(lambda: fates(headgate) == {"a": "conflicts"})
    assert "limit of 64" in problems(headgate)[0]
    headgate.cli("reload")
    assert held(headgate) == {"a"}


@pytest.mark.parametrize("scope", [[], ["--fleet"]], ids=["host", "fleet"])
def test_a_lasting_change_returns_after_a_timed_one(fleet, scope):
    [host] = fleet.join(0)
    host.cli("set", "web", "rate=7/s", *scope)
    host.cli("rule", "add", drop("a"), *scope)
    lasting = host.cli("config").stdout
    for length in ("1h", "500ms"):
        host.cli("set", "web", "rate=8/s", "--for", length, *scope)
        assert host.json("rule", "add", drop("a", 8), "--for", length, *scope)["changed"]
        if length == "1h":
            assert held(host) == {"8/s", "a"}
            assert fates(host) == {"a": "shadowed", "web rate": "shadowed"}
    wait_until(lambda: host.cli("config").stdout == lasting)
    if scope:
        [late] = fleet.join(1)
        wait_until(lambda: held(late) == {"7/s", "a"})
    host.cli("set", "web", "rate=8/s", "--for", "1h", *scope)
    host.cli("unset", "web", *scope)
    host.cli("rule", "remove", "a", *scope)
    assert not held(host) and not fates(host)


@pytest.mark.parametrize("scope", [[], ["--fleet"]], ids=["host", "fleet"])
def test_changed_means_the_same_for_each_command_and_after_a_restart(fleet, scope):
    [host] = fleet.join(0)
    gives = ["set", "web", "rate=7/s"], ["rule", "add", drop("a")], ["ban", A]
    lifts = ["unset", "web"], ["rule", "remove", "a"], ["unban", A]

    def changed(commands, *options):
        return [host.json(*words, *options, *scope)["changed"] for words in commands]

    for commands, options in (gives, ["--for", "forever"]), (lifts, []):
        assert changed(commands, *options) == [True] * 3
        assert changed(commands, *options) == [False] * 3
        reboot(host)
        fleet.join(0)
        assert changed(commands, *options) == [False] * 3
    for length in "1h", "2h":
        assert changed(gives, "--for", length) == [True] * 3


def test_each_entry_that_fails_has_its_own_cause_and_holds_up_no_other(fleet):
    [issuer] = fleet.join(0, rules=[UNSIZED, {**WEB, "name": "extra"}])
    [other] = fleet.join(1, rules=[WINDOW], allow=[A, "192.0.2.2"])
    issuer.cli("set", "web", "rate=7/s", "burst=10", "action=observe", "--fleet")
    issuer.cli("set", "extra", "rate=8/s", "--fleet")
    issuer.cli("ban", A, "192.0.2.2", "--fleet")
    wait_until(lambda: len(problems(other)) == 4)
    assert held(other) == {"7/s", "observe"}
    assert fates(other) == {"web burst": "conflicts", "extra rate": "no-rule"}
    for words in ("fixed-window", "no rule of that name", f"{A} is inside", "192.0.2.2 is inside"):
        assert words in str(problems(other))


def test_a_locked_store_lets_no_settings_merge_into_a_lockout(fleet):
    issuer, host = fleet.join(0, 1)
    issuer.cli("rule", "add", "{name: a, per: all, rate: 9000/s, action: observe}", "--fleet")
    wait_until(lambda: held(host) == {"a"})
    host.cli("set", "a", "rate=1/min")
    host.daemon.stop()
    issuer.cli("set", "a", "action=drop", "--fleet")
    with locked(host):
        fleet.join(1)
        wait_until(lambda: fates(host) == {"a action": "guarded"})
    assert len(fleet.links[1].deliver([udp(A, 7)] * 5)) == 5


@pytest.mark.parametrize("namespace", [None, "other"])
def test_a_host_that_leaves_its_fleet_with_a_locked_store_keeps_nothing_of_it(fleet, namespace):
    [host] = fleet.join(0)
    host.cli("set", "web", "rate=7/s", "--fleet")
    host.cli("rule", "add", drop("own"))
    host.cli("ban", A, "--for", "forever", "--fleet")
    host.daemon.stop()
    with locked(host):
        if namespace:
            fleet.join(0, settings={"namespace": namespace})
        else:
            host.start(rules("100/s", 100))
        assert held(host) == {"own"}
    wait_until(lambda: not problems(host) and not host.json("list", "bans")["bans"])
    assert passing(fleet.links[0], A) == [A]


def test_guards_hold_against_addresses_that_come_later(headgate, link):
    subnet, router, far = "203.0.113.0/28", "203.0.113.2", "203.0.113.200"
    (headgate.folder / "feed.txt").write_text("203.0.113.0/24")
    headgate.start({**rules("100/s"), "deny": [{"file": "feed.txt"}]})
    headgate.cli("rule", "add", f"{{name: a, match: {{from: {router}}}, always: drop}}")
    assert passing(link, router, far) == []
    link.edge.ip(f"address add 203.0.113.1/28 dev {link.name}",
                 f"route add 10.0.0.0/8 via {router}")
    for _ in range(2):
        wait_until(lambda: passing(link, router, far) == [router])
        assert fates(headgate) == {"a": "guarded"} and subnet in str(problems(headgate))
        reboot(headgate)
        headgate.start()
    link.edge.ip("route del 10.0.0.0/8", f"address del 203.0.113.1/28 dev {link.name}")
    wait_until(lambda: held(headgate) == {"a"} and not problems(headgate))
    assert passing(link, router, far) == []


@pytest.mark.parametrize("command", [["reload"], ["set", "web", "rate=7/s"]], ids=" ".join)
def test_a_change_is_not_blamed_for_a_router_that_has_just_come(headgate, link, command):
    headgate.start(rules())
    headgate.cli("rule", "add", "{name: a, match: {from: 203.0.113.2}, always: drop}")
    link.edge.ip(f"route add 10.0.0.0/8 via 203.0.113.2 dev {link.name} onlink")
    headgate.cli(*command)
    assert fates(headgate) == {"a": "guarded"}


def test_a_reload_that_would_newly_drop_all_tcp_needs_a_way_past_the_guard(headgate):
    wall, ssh = {"name": "wall", "always": "drop"}, {"name": "ssh", "match": {"ports": 22}}

    def reload_to(file_rules, *options, status=0, **keys):
        headgate.write({"rules": file_rules, **keys})
        return headgate.cli("reload", *options, status=status).stderr

    headgate.start({"rules": []})
    assert "--revert-after" in reload_to([wall], status=1)
    reload_to([wall], allow=[A])
    reload_to([{**ssh, "always": "pass"}, wall])
    reload_to([wall, {**ssh, "always": "pass"}], status=1)
    reload_to([wall], "--force")
    reload_to([wall, {**ssh, "rate": "1/s"}])
    reload_to([])
    reload_to([wall], "--revert-after", "1h")


@pytest.mark.parametrize("text", ["{", '{"amendments": [{}]}'], ids=["cut", "entry"])
@pytest.mark.sampled(every=3)
def test_damaged_amendments_lose_nothing_and_revive_nothing(headgate, link, text):
    headgate.start(rules())
    headgate.cli("set", "web", "burst=3")
    headgate.cli("rule", "add", f"[{drop('a')}, {drop('b', 8)}]")
    headgate.cli("rule", "remove", "b")
    for name in ("amendments.json", "amendments.copy", "amendments.json"):
        reboot(headgate)
        (headgate.state_dir / name).write_text(text)
        headgate.start()
        assert held(headgate) == {"3", "a"} and len(link.deliver([udp(A)] * 20)) == 3
        assert ("its copy is in force" in str(problems(headgate))) == name.endswith("json")
    reboot(headgate)
    (headgate.state_dir / "amendments.json").unlink()
    headgate.start()
    assert not held(headgate)


@pytest.mark.parametrize("text", ["{", '{"format": 99}'], ids=["damaged", "newer"])
def test_unreadable_amendments_are_kept_and_the_file_applies(headgate, link, text):
    headgate.start(rules()).stop()
    for path in headgate.state_dir.glob("amendments.*"):
        path.write_text(text)
    headgate.start()
    assert "amendments.json" in problems(headgate)[0]
    assert len(link.deliver([udp(A)] * 20)) == 10
    headgate.cli("set", "web", "burst=3", status=int("99" in text))
    assert text in [path.read_text() for path in headgate.state_dir.glob("amendments.json*")]


@pytest.mark.parametrize("is_locked", [False, True])
def test_the_releases_settings_and_rules_carry_over_once(headgate, is_locked):
    headgate.program = RELEASED
    headgate.start(rules())
    headgate.cli("set", "web", "rate=7/s", "--from", A, "--for", "1h")
    headgate.cli("set", "web", "burst=3")
    headgate.cli("rule", "add", "{name: wall, always: drop}", "--force", "--after", "web")
    headgate.cli("rule", "add", "{name: soft, always: drop, action: observe}")
    before = headgate.json("status")
    reboot(headgate)
    headgate.program = HEADGATE
    if is_locked:
        with locked(headgate):
            headgate.start()
            headgate.cli("unset", "web", "burst")
        wait_until(lambda: held(headgate) == {"7/s", "wall", "soft"})
    else:
        headgate.start()
        assert headgate.json("status")["rules"] == before["rules"]
        headgate.cli("unset", "web", "burst")
    headgate.cli("set", "soft", "action=drop", status=1)
    reboot(headgate)
    headgate.start()
    assert held(headgate) == {"7/s", "wall", "soft"}
    assert 3000 < headgate.json("status")["changes"][0]["seconds_left"] <= 3600
    assert json.loads((headgate.state_dir / "amendments.json").read_text())["has_old_store"]


def test_a_fleet_with_the_release_shares_settings_and_rules(fleet):
    fleet.hosts[1].program = RELEASED
    new, old = fleet.join(0, 1)
    old.cli("set", "web", "rate=7/s", "--fleet")
    new.cli("rule", "add", drop("a"), "--fleet")
    new.cli("set", "web", "rate=8/s", "--for", "1h", "--fleet")
    wait_until(lambda: held(new) == held(old) == {"8/s", "a"})
    old.cli("unset", "web", "--fleet")
    wait_until(lambda: held(new) == {"a"})
    old.cli("set", "web", "burst=3", "--fleet")
    old.daemon.kill()
    old.program = HEADGATE
    fleet.join(1)
    catch_up(new, old)
    assert held(old) == held(new) == {"3", "a"}
