# SPDX-License-Identifier: MIT
"""A rule's `ban`: `up_to`, `blocks`, `scope`, and its guards."""

import json
import time

import pytest

from harness.bans import CHANGED, UNCHANGED, listed, passing
from harness.capture import SECOND
from harness.packets import udp
from harness.process import RELEASED, run, wait_until

A, B = "192.0.2.1", "2001:db8:1::1"


def rule(**ban):
    return {"name": "game", "match": {"proto": "udp", "ports": 7}, "rate": "1/day",
            "ban": {"after": 1, **ban}}


def offend(link, *sources):
    link.deliver([udp(source, 7) for source in sources for _ in range(2)])


def offences(headgate):
    pin, = headgate.pin_dir.glob("maps-v*/offences")
    return json.loads(run("/usr/sbin/bpftool", "-j", "map", "dump", "pinned", pin).stdout)


def ban_lengths(reasons):
    """In seconds, for a packet each quarter second. A ban starts at each refusal by the rule."""
    runs = "".join("b" if reason == "ban" else " " for reason in reasons).split()
    return [(len(run) + 1) / 4 for run in runs]


@pytest.mark.parametrize("blocks", ["all", "rule"])
@pytest.mark.parametrize("clear_s, next_s", [(9, 10), (10, 2)])
def test_each_repeat_doubles_the_ban(replay, blocks, clear_s, next_s):
    ticks = [*range(4 * 34 + 1), *range(4 * (34 + clear_s) + 1, 4 * (34 + clear_s + next_s) + 1)]
    trace = [(tick * SECOND // 4, udp(A, 7)) for tick in ticks]
    escalating = rule(**{"for": "2s"}, up_to="10s", blocks=blocks)
    verdicts = replay.verdicts({"rules": [escalating]}, trace)
    assert ban_lengths(verdict.split()[1] for verdict in verdicts) == [2, 4, 8, 10, 10, next_s]


def test_unban_starts_the_doubling_again(headgate, link):
    headgate.start({"rules": [rule(**{"for": "200ms"}, up_to="1h")]})
    wait_until(lambda: offend(link, A) or "for 1s600ms" in headgate.daemon.log or
               listed(headgate, "bans").get(A, {}).get("seconds_left", 0) > 2)
    wait_until(lambda: offend(link, A) or headgate.json("unban", A) == CHANGED)
    offend(link, A)
    time.sleep(0.3)
    assert passing(link, A)


@pytest.mark.parametrize("blocks", ["all", "rule"])
@pytest.mark.parametrize("lifted, remembered", [("192.0.2.2", 0), ("192.0.2.2/31", 1)])
def test_unban_forgets_a_ban_that_has_ended(headgate, link, blocks, lifted, remembered):
    headgate.start({"rules": [rule(**{"for": "100ms"}, up_to="1h", blocks=blocks)]})
    offend(link, "192.0.2.2")
    wait_until(lambda: not listed(headgate, "bans"), "the ban to end")
    assert len(offences(headgate)) == 1
    assert headgate.json("unban", lifted) == UNCHANGED
    assert len(offences(headgate)) == remembered


@pytest.mark.parametrize("blocks", ["all", "rule"])
def test_trust_wins_over_an_automatic_ban(headgate, link, blocks):
    trusted, neighbour = "192.0.2.9", "2001:db8:1::2"
    headgate.start({"rules": [rule(blocks=blocks)]})
    headgate.cli("trust", trusted)
    offend(link, A, B, trusted)
    assert list(listed(headgate, "bans")) == [A, "2001:db8:1::/64"]

    headgate.cli("set", "game", "rate=1000/s", "burst=1000")
    headgate.cli("trust", A, B + "/128")
    assert link.deliver([udp(source, 7) for source in (A, B, neighbour)]) == [udp(A, 7), udp(B, 7)]
    assert [headgate.json("explain", source)["reason"] == "ban"
            for source in (A, B, neighbour)] == [False, False, True]
    headgate.cli("ban", "192.0.2.0/24")
    headgate.cli("untrust", B + "/128")
    assert link.deliver([udp(A, 7), udp(B, 7)]) == []


def test_check_warns_of_a_ban_on_packets_that_can_be_forged(headgate):
    proof = {"name": "proof", "match": rule()["match"], "always": "drop", "spare": ["established"]}
    for rules, warns in ([rule()], True), ([proof, rule()], False), ([rule(), proof], True):
        headgate.write({"rules": rules})
        assert ("can be forged" in headgate.cli("check", "-c", headgate.rules_path).stderr) == warns


def test_a_ban_that_finds_no_room_does_not_lengthen_the_next(headgate, link):
    headgate.start({"rules": [rule(up_to="1d")]})
    tables, = headgate.pin_dir.glob("maps-v*/mark_tables")
    run("/usr/sbin/bpftool", "map", "delete", "pinned", tables, "key", 2, 0, 0, 0)
    offend(link, A)
    assert headgate.metrics().sum("headgate_marks_failures_total", table="auto_bans") == 1
    assert offences(headgate) == []


def test_a_ban_on_one_rule_leaves_the_rest(headgate, link):
    headgate.start({"rules": [rule(blocks="rule"), {**rule(), "name": "x", "match": {"ports": 8}}]})
    offend(link, A, B)
    headgate.cli("set", "game", "rate=1000/s", "burst=1000")
    headgate.daemon.kill()
    headgate.start()
    assert link.deliver([udp(A, 7), udp(B, 7)]) == [] and passing(link, A, B) == [A, B]
    assert listed(headgate, "bans")[A].items() >= {"rule": "game", "blocks": "rule"}.items()
    facts = headgate.json("explain", B)
    assert facts["reason"] == "ban" and "from the traffic of rule game" in facts["answer"]
    assert headgate.json("unban", A) == CHANGED and link.deliver([udp(A, 7)])

    for name in ("second", "third"):  # the third gets the first one's id
        headgate.write({"rules": [{**rule(blocks="rule"), "name": name}]})
        headgate.cli("reload")
    assert link.deliver([udp(B, 7)]) and listed(headgate, "bans") == {}


def test_unban_lifts_a_ban_on_a_rule_that_only_observes_for_now(headgate, link):
    headgate.start({"rules": [rule(blocks="rule")]})
    offend(link, A, B)
    headgate.cli("set", "game", "rate=1000/s", "burst=1000", "action=observe")
    headgate.cli("unban", A)
    headgate.cli("unset", "game", "action")
    assert link.deliver([udp(A, 7), udp(B, 7)]) == [udp(A, 7)]


def test_a_ban_that_outlives_its_rule_is_lifted_when_it_comes_to_cover_the_router(headgate, link):
    headgate.start({"rules": [rule()]})
    offend(link, "198.18.0.5", A)
    headgate.daemon.kill()
    link.edge.ip("route add 11.0.0.0/8 via 198.18.0.5")
    headgate.start({"rules": []})
    assert list(listed(headgate, "bans")) == [A]


def test_a_ban_on_one_rule_is_listed_only_while_it_fits_the_rules_per(headgate, link):
    headgate.start({"rules": [rule(blocks="rule")]})
    offend(link, A, B)
    headgate.write({"rules": [{**rule(blocks="rule"), "per": {"ipv4": 24}}]})
    headgate.cli("reload")
    assert list(listed(headgate, "bans")) == ["2001:db8:1::/64"]
    assert link.deliver([udp(A, 7), udp(B, 7)]) == [udp(A, 7)]


def test_an_ended_ban_on_one_rule_is_swept(headgate, link):
    headgate.start({"rules": [rule(blocks="rule", **{"for": "100ms"})]})
    offend(link, A)
    headgate.daemon.wait_for_log("by rule game, from that rule's traffic")
    wait_until(lambda: headgate.metrics().sum("headgate_marks", table="auto_bans") == 0)


def test_no_rule_bans_this_host_or_its_router(headgate, link):
    router, own, later = link.client_address[4], link.edge_address[6], "198.18.0.5"
    link.edge.ip(f"route add 10.0.0.0/8 via {router}")
    headgate.start({"rules": [rule()]})
    offend(link, router, own, later)
    assert list(listed(headgate, "bans")) == [later] and link.deliver([udp(router, 7)]) == []
    assert headgate.metrics().sum("headgate_guarded_bans_total") == 3

    link.edge.ip(f"route add 11.0.0.0/8 via {later}")
    headgate.write({"rules": [{**rule(), "per": {"ipv4": 24}}]})
    headgate.cli("reload")
    offend(link, "198.18.0.200")
    assert listed(headgate, "bans") == {}


@pytest.mark.parametrize("ban, message", [
    ({"for": "1h", "up_to": "1m"}, "shorter than the first ban"), ({"blocks": "some"}, "all"),
    ({"scope": "fleet"}, "needs a Redis")])
def test_bad_options_are_refused(headgate, ban, message):
    headgate.write({"rules": [rule(**ban)]})
    assert message in headgate.cli("check", "-c", headgate.rules_path, status=1).stderr


def test_a_fleet_that_shares_only_bans_gets_no_warning(headgate):
    headgate.write({"fleet": {"redis": "redis://127.0.0.1:1"}, "rules": [rule(scope="fleet")]})
    assert "no rule has" not in headgate.cli("check", "-c", headgate.rules_path).stderr


def start(fleet, host, rules, **keys):
    fleet.hosts[host].start({"fleet": {"redis": fleet.redis.url, "host": f"host-{host}"},
                             "sources": 4096, "rules": rules, **keys})


@pytest.mark.unsanitized
def test_bans_reach_the_fleet_and_a_host_without_the_rules_gets_only_whole_ones(fleet):
    rules = [rule(scope="fleet", blocks="rule"),
             {**rule(scope="fleet"), "name": "whole", "match": {"ports": 8}},
             {**rule(), "name": "local", "match": {"ports": 6}}]
    fleet.hosts[2].program = RELEASED
    start(fleet, 0, rules)
    start(fleet, 1, rules, allow="192.0.2.4")
    start(fleet, 2, [])
    first, second, old = fleet.links
    offend(first, A)
    first.deliver([udp(source, port) for source, port in
                   (("192.0.2.3", 6), ("192.0.2.4", 8), (B, 8)) for _ in range(2)])
    wait_until(lambda: not passing(second, B) and not passing(old, B), "the whole ban")
    wait_until(lambda: A in listed(fleet.hosts[1], "bans"), "the rule's ban")
    assert second.deliver([udp(A, 7)]) == []
    assert passing(second, A, "192.0.2.3") == passing(old, A, "192.0.2.3") == [A, "192.0.2.3"]
    assert listed(fleet.hosts[1], "bans")["2001:db8:1::/64"].items() >= {
        "owner": "auto:whole", "reason": "over the limit of rule whole on host-0"}.items()
    wait_until(lambda: not fleet.hosts[1].json("status")["degraded"], "full health")

    fleet.hosts[1].cli("unban", A, B, "--fleet")
    wait_until(lambda: passing(first, B) and A not in listed(fleet.hosts[0], "bans"), "the lift")
    wait_until(lambda: second.deliver([udp(A, 7)]), "the lift")
    assert fleet.hosts[1].metrics().sum("headgate_fleet_shared_bans_total") == 0
    assert "are for rules" in fleet.hosts[1].cli("ban", A, "--owner", "auto:x", status=1).stderr


def test_trust_wins_over_the_ban_of_another_hosts_rule(fleet):
    for host in (0, 1):
        start(fleet, host, [{**rule(scope="fleet"), "per": {"ipv4": 24}}])
    offend(fleet.links[0], A, B)
    wait_until(lambda: not passing(fleet.links[1], A, B), "the bans")
    fleet.hosts[1].cli("trust", A, B)
    assert passing(fleet.links[1], A, B, "192.0.2.2") == [A, B]
    assert fleet.hosts[1].json("explain", A)["ban"] is None
    fleet.hosts[1].cli("ban", "192.0.0.0/16", B, "--for", "1m", "--fleet")
    assert passing(fleet.links[1], A, B) == []


def test_a_fleet_unban_forgets_a_ban_that_has_ended(fleet):
    for host in (0, 1):
        start(fleet, host, [rule(**{"for": "100ms"}, up_to="1h")])
    offend(fleet.links[0], A)
    wait_until(lambda: not listed(fleet.hosts[0], "bans"), "the ban to end")
    assert offences(fleet.hosts[0])
    fleet.hosts[1].cli("unban", A, "--fleet")
    wait_until(lambda: not offences(fleet.hosts[0]), "the offence to go")


def test_rules_with_long_names_keep_their_shared_bans_apart(fleet):
    rules = [{**rule(scope="fleet", blocks="rule"), "name": "n" * 60 + str(port),
              "match": {"ports": port}} for port in (7, 8)]
    for host in (0, 1):
        start(fleet, host, rules)
    offend(fleet.links[0], A)
    wait_until(lambda: listed(fleet.hosts[1], "bans"), "the ban")
    assert fleet.links[1].deliver([udp(A, 7), udp(A, 8)]) == [udp(A, 8)]


def test_a_host_publishes_only_so_many(fleet):
    for host in (0, 1):
        start(fleet, host, [rule(scope="fleet")])
    offend(fleet.links[0], *(f"10.0.{n // 250}.{n % 250}" for n in range(1200)))
    issuer = fleet.hosts[0]
    wait_until(lambda: [issuer.metrics().sum("headgate_fleet_shared_bans_total", result=kind)
                        for kind in ("published", "over-cap")] == [1000, 200])
    wait_until(lambda: len(listed(fleet.hosts[1], "bans")) == 1000)
    assert "has shared 1000 automatic bans" in fleet.hosts[0].daemon.log

    # The cap outlasts a restart, and only a ban that the fleet has lifted makes room.
    issuer.daemon.kill()
    issuer.start().wait_for_log("fleet: in sync")
    first, second = list(listed(fleet.hosts[1], "bans"))[:2]
    issuer.cli("unban", first)
    issuer.cli("unban", second, "--fleet")
    wait_until(lambda: second not in listed(issuer, "bans"), "the lift")
    offend(fleet.links[0], "10.1.0.1", "10.1.0.2", "10.1.0.3")
    wait_until(lambda: [issuer.metrics().sum("headgate_fleet_shared_bans_total", result=kind)
                        for kind in ("published", "over-cap")] == [1, 2])


def test_a_host_says_when_it_cannot_use_a_ban_on_one_rule(fleet):
    shared = rule(scope="fleet", blocks="rule")
    for host, rules in enumerate(([shared], [], [{**shared, "per": {"ipv4": 24}}])):
        start(fleet, host, rules)
    offend(fleet.links[0], A)
    for host, cause in zip(fleet.hosts[1:], ("no such rule", "another `per`")):
        host.daemon.wait_for_log(cause)
        assert host.metrics().sum("headgate_fleet_ignored_bans_total") >= 1
        assert listed(host, "bans") == {}
    assert fleet.hosts[0].metrics().sum("headgate_fleet_ignored_bans_total") == 0
