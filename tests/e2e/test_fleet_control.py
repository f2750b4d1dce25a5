# SPDX-License-Identifier: MIT
"""`ban`, `trust` and `set` with --fleet, and the list of hosts."""

import re
import shutil
import time

from harness.fleet import REDIS_ADDRESS, WEB, spread
from harness.packets import tcp, udp
from harness.process import wait_until

ENTRIES = "headgate:v1:{control}:entries"


def marks(host, kind="bans"):
    return {mark["prefix"]: mark for mark in host.json("list", kind)[kind]}


def settings_of(host):
    return {(item["key"], item["value"], item["origin"]) for item in host.json("status")["changes"]}


def passes(fleet, number, source):
    return bool(fleet.links[number].deliver([udp(source, 9)]))


def plant(fleet, entries, version=1):
    """Writes everlasting entries, by name and text, past the checks of any host."""
    script = """for i = 2, #ARGV, 2 do
        local seq = redis.call('hincrby', KEYS[1] .. 'entries', '.head', 1)
        redis.call('hset', KEYS[1] .. 'entries', ARGV[i],
                   struct.pack('<ddd', tonumber(ARGV[1]), 1e300, 1e300) .. ARGV[i + 1])
        redis.call('zadd', KEYS[1] .. 'log', seq, ARGV[i])
        redis.call('zadd', KEYS[1] .. 'expiry', 1e15, ARGV[i]) end"""
    fleet.redis.cli("eval", script, 1, "headgate:v1:{control}:", version,
                    *(word for pair in entries.items() for word in pair))


def test_changes_reach_every_host_and_one_that_joins_later(fleet, clock_30_s_ahead):
    [first] = fleet.join(0)
    [second] = fleet.join(1, wrapper=clock_30_s_ahead)
    ban = ["ban", "192.0.2.1", "2001:db8:1::/48", "--for", "10m", "--reason", "a {scan}", "--fleet"]
    began = time.monotonic()
    assert first.json(*ban)["changed"]
    assert not passes(fleet, 0, "192.0.2.1")
    wait_until(lambda: not passes(fleet, 1, "192.0.2.1"))
    print(f"a ban took {time.monotonic() - began:.2f} s")
    assert not second.json(*ban, "--for", "5m")["changed"]
    second.cli("trust", "192.0.2.2", "--fleet")
    first.cli("set", "web", "rate=7/s", "on_outage=open", "--fleet")
    assert not first.json("set", "web", "rate=7/s", "--fleet")["changed"]

    fleet.join(2)
    for host in fleet.hosts:
        wait_until(lambda: settings_of(host) == {("rate", "7/s", "fleet"),
                                                 ("on_outage", "open", "fleet")})
        assert list(marks(host, "trusted")) == ["192.0.2.2"]
        mark = marks(host)["2001:db8:1::/48"]
        assert (mark["origin"], mark["reason"]) == ("fleet", "a {scan}")
        assert 599 - (time.monotonic() - began) <= mark["seconds_left"] <= 600

    second.cli("set", "web", "rate=9/s")
    assert "rate: 9/s" in second.cli("config").stdout and "rate: 7/s" in first.cli("config").stdout
    wait_until(lambda: [host["name"] for host in first.json("fleet")["hosts"]
                        if not host["rules_agree"]] == ["edge-1"])
    assert "DIFFER" in first.cli("fleet").stdout

    first.cli("unset", "web", "--fleet")
    assert "add --fleet" in first.cli("unban", "192.0.2.1").stderr
    first.cli("unban", "192.0.2.1", "--fleet")
    first.cli("untrust", "192.0.2.2", "--fleet")
    wait_until(lambda: not marks(second, "trusted"))
    assert passes(fleet, 1, "192.0.2.1")
    wait_until(lambda: settings_of(second) == {("rate", "9/s", "host")})
    assert not first.json("unban", "192.0.2.1", "--fleet")["changed"]
    assert all(int(fleet.redis.cli("pttl", key)) > 0 for key in fleet.redis.keys())


def test_a_host_that_joins_stores_many_bans_in_one_commit(fleet):
    [first] = fleet.join(0)
    for number in range(30):
        first.cli("ban", f"192.0.2.{number}", "--reason", f"scan {number}", "--fleet")
    [second] = fleet.join(1)
    wait_until(lambda: len(marks(second)) == 30)
    second.daemon.kill()
    commits = int.from_bytes((second.state_dir / "state.db").read_bytes()[24:28], "big")
    assert commits < 10

    fleet.redis.kill()
    second.start(None, "--reset-state")
    assert marks(second)["192.0.2.7"]["reason"] == "scan 7"


def test_an_emptied_redis_is_refilled_and_what_was_lifted_stays_lifted(fleet):
    first, away = fleet.join(0, 1)
    many = [f"10.0.{n >> 8}.{n & 255}" for n in range(1200)]
    first.cli("ban", "-", "--for", "forever", "--fleet", input="\n".join([*many, "192.0.2.1"]))
    first.cli("set", "web", "rate=7/s", "burst=3", "--fleet")
    wait_until(lambda: len(settings_of(away)) == 2)
    away.daemon.stop()
    first.cli("unban", "192.0.2.1", "--fleet")
    first.cli("unset", "web", "burst", "--fleet")
    first.daemon.stop()

    # The host that missed the news is the first to refill Redis.
    fleet.redis.kill()
    fleet.redis.start()
    fleet.join(1)
    wait_until(lambda: fleet.redis.cli("hexists", ENTRIES, "ban 192.0.2.1") == "1")
    fleet.join(0, 2)
    for host in fleet.hosts:
        wait_until(lambda: sorted(marks(host)) == sorted(many))
        wait_until(lambda: settings_of(host) == {("rate", "7/s", "fleet")})
        assert marks(host)[many[0]]["seconds_left"] is None

    count = fleet.redis.cli("hlen", ENTRIES)
    fleet.redis.cli("flushall")
    wait_until(lambda: fleet.redis.cli("hlen", ENTRIES) == count)


def test_with_redis_down_a_command_fails_and_changes_nothing(fleet):
    [host] = fleet.join(0)
    fleet.redis.kill()
    for command in (["ban", "192.0.2.1"], ["trust", "192.0.2.1"], ["set", "web", "rate=1/s"]):
        assert f"Redis {REDIS_ADDRESS}" in host.cli(*command, "--fleet", status=1).stderr
    fleet.redis.start()
    wait_until(lambda: not host.json("status")["degraded"])
    assert not marks(host) and not marks(host, "trusted") and not settings_of(host)


def test_what_redis_says_cannot_cut_a_host_off(fleet):
    [host] = fleet.join(0, allow=["203.0.113.0/24"])
    gateway = fleet.links[0].client_address[4]
    for refused in (["0.0.0.0/0", "--force"], [gateway], ["203.0.113.7"]):
        host.cli("ban", *refused, "--fleet", status=1)

    planted = {"ban 0.0.0.0/0": "", "ban ::/0": "", f"ban {gateway}": "", "ban 203.0.113.7": "",
               "ban 203.0.112.0/23": "", "trust junk": "", "ban junk": "", "x" * 5000: "",
               "ban 192.0.2.5": "x" * 100000, "set web rate": "-1/s 100/s", "set gone rate": "1/s",
               "set web burst": "99999999999999 100", "ban 192.0.2.1": "\x1b[2J"}
    plant(fleet, planted)
    wait_until(lambda: "192.0.2.1" in marks(host))
    assert marks(host)["192.0.2.1"]["reason"] == "?[2J"
    assert set(marks(host)) == {"192.0.2.1", "203.0.112.0/23"}
    assert not marks(host, "trusted") and not settings_of(host)
    assert all(passes(fleet, 0, source) for source in (gateway, "203.0.113.7", "192.0.2.5"))
    host.cli("pause")
    assert passes(fleet, 0, "192.0.2.1")


def test_no_version_puts_an_entry_out_of_reach(fleet):
    [host] = fleet.join(0)
    plant(fleet, {"ban 192.0.2.1": "", "ban 192.0.2.2": ""}, version=2**53 - 1)
    plant(fleet, {"ban 192.0.2.3": ""}, version=2**52 + time.time_ns() // 1000 - 10**6)
    wait_until(lambda: "192.0.2.3" in marks(host))
    host.cli("unban", "192.0.2.1", "192.0.2.3", "--fleet")
    host.cli("ban", "192.0.2.2", "--reason", "ours", "--fleet")
    assert {prefix: mark["reason"] for prefix, mark in marks(host).items()} == {"192.0.2.2": "ours"}


def test_an_automatic_ban_counts_the_fleets_refusals_and_stays_on_its_host(fleet):
    rule = {**WEB, "ban": {"after": 20}}
    hosts = fleet.join(0, 1, 2, rules=[rule])
    with fleet.traffic([spread("192.0.2.1", 190, 2)]):
        wait_until(lambda: marks(hosts[0]) or marks(hosts[1]))
    time.sleep(0.5)
    assert not marks(hosts[2])


def test_explain_shows_the_shared_bucket_on_a_host_that_never_saw_the_source(fleet):
    _, other = fleet.join(0, 1, rules=[{**WEB, "rate": "1/day", "on_outage": "closed"}],
                          settings={"outage_after": "1s"})

    def explained(source):
        return other.json("explain", source)["rules"][0]

    for source in ("192.0.2.1", "2001:db8:1::1"):
        fleet.links[0].deliver([udp(source, 1)] * 60)
        wait_until(lambda: explained(source)["fleet"]["tokens"] == 40)
        assert explained(source)["tokens"] == 40 and not explained(source)["exhausted"]
    fleet.links[0].deliver([udp("192.0.2.1", 1)] * 60)
    wait_until(lambda: "is limited by rule web" in other.cli("explain", "192.0.2.1").stdout)
    print(other.cli("explain", "192.0.2.1").stdout, other.cli("status").stdout)

    assert not explained("192.0.2.2")["exhausted"]
    fleet.redis.kill()
    fleet.wait_for("outage", among=[other])
    assert explained("192.0.2.2")["exhausted"]


def test_retry_after_counts_the_fleets_debt(fleet):
    rule = {"name": "web", "match": {"proto": "tcp", "ports": 80, "new": True}, "rate": "1/min",
            "burst": 5, "action": "respond", "scope": "fleet"}
    hosts = fleet.join(0, 1, rules=[rule])
    link = fleet.links[1]
    syn = tcp(link.client_address[4], 80, to=link.edge_address[4])
    for other in fleet.links[:2]:
        other.send([syn] * 4)

    def retry_after():
        answer = fleet.client.run("curl", "-si", "-m", 1, f"http://{link.edge_address[4]}/",
                                  status=None).stdout
        return re.search(r"(?i)retry-after: (\d+)", answer)

    # This host's own bucket is never more than one packet short.
    wait_until(lambda: hosts[1].json("explain", link.client_address[4])["rules"][0]["exhausted"])
    wait_until(lambda: (found := retry_after()) and 100 < int(found[1]) <= 180)


def test_leaving_a_fleet_lifts_its_entries_and_a_damaged_copy_stops_nothing(fleet):
    leaving, damaged = fleet.join(0, 1)
    leaving.cli("ban", "192.0.2.1", "--for", "forever", "--fleet")
    leaving.cli("set", "web", "rate=7/s", "--fleet")
    leaving.write(fleet.rules(0, {"redis": fleet.redis.url, "namespace": "other"}))
    assert "`fleet` has changed" in leaving.cli("reload", status=1).stderr
    leaving.daemon.stop()
    fleet.join(0, settings={"namespace": "other"})
    assert not marks(leaving) and not settings_of(leaving)

    damaged.daemon.stop()
    shutil.rmtree(damaged.state_dir)
    damaged.state_dir.mkdir()
    (damaged.state_dir / "fleet.db").write_text("not a database" * 100)
    fleet.join(1)
    assert list(marks(damaged)) == ["192.0.2.1"]
    assert "fleet.db" in str(damaged.json("status")["problems"])
