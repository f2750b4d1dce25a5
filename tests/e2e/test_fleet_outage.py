# SPDX-License-Identifier: MIT
"""What fleet rules do without Redis or the daemon, and what is charged afterwards."""

import signal
import time

import pytest

from harness import stalls
from harness.fleet import OTHER_ADDRESS, REDIS_ADDRESS, WEB, Fleet, spread
from harness.packets import udp
from harness.process import wait_until
from harness.redis import Redis, acl_settings, cluster, replica_of, sentinel_of

HOSTS, OFFERED = 4, 1000
CHOICES = {"local": 100 * HOSTS, "share": 100, "open": OFFERED, "closed": 0}
RULES = [{**WEB, "name": choice, "match": {"ports": port}, "on_outage": choice}
         for port, choice in enumerate(CHOICES, 1)]
STREAMS = [spread("192.0.2.1", OFFERED, HOSTS, port=port) for port in range(1, 5)]
IN_OUTAGE = dict(zip(STREAMS, CHOICES.values()))
SHARED = dict.fromkeys(STREAMS, 100)

# It does not refill, so its level in Redis tells exactly what was charged.
LEDGER = {**WEB, "name": "ledger", "match": {"ports": 5}, "rate": "1/day", "burst": 1000}


def charged(redis):
    levels = [redis.level(key) for key in redis.keys("*:ledger:*")]
    return sum(round(1000 - level) for level in levels)


def send(fleet, count, host=0):
    assert len(fleet.links[host].deliver([udp("192.0.2.9", 5)] * count)) == count


def problems(host):
    return "\n".join(host.json("status")["problems"])


def mounting(ours, path):
    """A wrapper under which a command sees `ours` at `path`."""
    return ["unshare", "-m", "sh", "-c", f'mount --bind {ours} {path} && exec "$@"', "-"]


@pytest.mark.slow
def test_every_kind_of_outage_under_load(lab, tmp_path):
    fleet = Fleet(lab, HOSTS)
    master = Redis(fleet.client, REDIS_ADDRESS)
    replica = replica_of(master)
    sentinel = sentinel_of(master, "limits")
    fleet.start({"redis": [f"redis://{REDIS_ADDRESS}:1", sentinel.url], "mode": "sentinel",
                 "master": "limits", "outage_after": "1s", **acl_settings(tmp_path)}, RULES)

    def fail_over():
        wait_until(lambda: sentinel.cli("sentinel", "failover", "limits") == "OK")
        wait_until(lambda: str(replica.port) in sentinel.cli(
            "sentinel", "get-master-addr-by-name", "limits"))

    with fleet.traffic(STREAMS, 300):
        fleet.settles(SHARED)
        for fail, mend in ((master.freeze, master.thaw), (master.kill, fail_over),
                           (replica.kill, replica.start)):
            fail()
            fleet.settles(IN_OUTAGE)
            status = fleet.hosts[0].json("status")
            assert status["degraded"] and status["fleet"]["state"] == "outage"
            mend()
            with stalls.watching() as stalls_s:
                took_s = fleet.settles(SHARED)
            print(f"{fail.__name__}, {mend.__name__}: shared again after {took_s:.1f} s")
            assert took_s < 5 + 3 * sum(stalls_s)  # A stall also spoils the windows around it.

        assert not sentinel.cli("acl", "log")
        for host in fleet.hosts:
            host.daemon.kill()
        fleet.settles(IN_OUTAGE)
        assert fleet.hosts[0].json("status")["fleet"]["state"] == "outage"


def test_redis_is_down_at_the_start_and_then_never_answers(lab):
    fleet = Fleet(lab, 1)
    [host] = fleet.hosts
    redis = Redis(fleet.client, REDIS_ADDRESS)
    redis.kill()
    host.start(fleet.rules(0, {"redis": redis.url}, [LEDGER]))
    wait_until(lambda: "Connection refused" in problems(host))
    assert "Connection refused" in host.cli("fleet", status=1).stderr
    assert len(fleet.links[0].deliver([udp("192.0.2.8", 5)] * 1100)) == 1000

    redis.start()
    fleet.wait_for("shared")
    redis.freeze()
    fleet.wait_for("local")
    assert "no answer" in problems(host)
    assert host.metrics().sum("headgate_fleet_sync_age_seconds") >= 2
    send(fleet, 500)

    redis.thaw()
    fleet.wait_for("shared")
    assert not host.json("status")["degraded"]
    send(fleet, 7)
    wait_until(lambda: charged(redis) == 7)


def test_no_source_is_banned_in_an_outage(lab):
    fleet = Fleet(lab, 1)
    [link] = fleet.links
    redis = Redis(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": redis.url, "outage_after": "1s"},
                [{**rule, "rate": "1/day", "burst": 2, "ban": {"after": 1}} for rule in RULES])
    redis.kill()
    fleet.wait_for("outage")
    assert [len(link.deliver([udp("192.0.2.1", port)] * 10))
            for port in range(1, 6)] == [2, 2, 10, 0, 10]


def test_reconnecting_backs_off(lab):
    fleet = Fleet(lab, 1)
    server = fleet.client.socket()
    server.bind((REDIS_ADDRESS, 6379))
    server.listen()
    fleet.hosts[0].start(fleet.rules(0, {"redis": f"redis://{REDIS_ADDRESS}"}))
    for _ in range(6):
        with server.accept()[0]:
            failed = time.monotonic()
    server.accept()[0].close()
    assert time.monotonic() - failed >= 0.5


def test_a_silent_name_server_holds_up_nothing(lab):
    fleet = Fleet(lab, 1)
    [host] = fleet.hosts
    name_server = fleet.client.udp_server(53)
    etc = lab.folder("etc")
    (etc / "nsswitch.conf").write_text("hosts: dns\n")
    (etc / "resolv.conf").write_text(f"nameserver {REDIS_ADDRESS}\noptions timeout:30 attempts:5\n")
    host.start(fleet.rules(0, {"redis": "redis://redis.test"}), wrapper=mounting(etc, "/etc"))
    assert b"\5redis\4test" in name_server.recv(512)
    wait_until(lambda: "no answer from DNS" in problems(host))
    assert host.json("ban", "192.0.2.1")["changed"]


def test_a_report_that_timed_out_is_not_sent_again(lab):
    fleet = Fleet(lab, 1)
    redis = Redis(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": redis.url}, [LEDGER])
    send(fleet, 2)
    wait_until(lambda: charged(redis) == 2)
    redis.freeze()
    send(fleet, 30)
    wait_until(lambda: "no answer" in problems(fleet.hosts[0]))
    redis.thaw()
    wait_until(lambda: not problems(fleet.hosts[0]))
    send(fleet, 100)
    wait_until(lambda: charged(redis) in (102, 132))


def test_an_idle_full_table_costs_nothing_and_a_restart_charges_nothing(lab):
    fleet = Fleet(lab, 1)
    [host], [link] = fleet.hosts, fleet.links
    redis = Redis(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": redis.url}, [WEB, LEDGER], sources=1024)

    link.deliver([udp(f"10.0.{n >> 8}.{n & 255}", 1) for n in range(3000)])
    time.sleep(0.3)
    # One packet is not reported, unless two fingerprints happen to be alike.
    assert host.metrics().sum("headgate_fleet_reports_total") <= 10
    link.deliver([udp(f"10.1.{n >> 9}.{n >> 1 & 255}", 1) for n in range(6000)])
    send(fleet, 40)
    wait_until(lambda: charged(redis) == 40)
    wait_until(lambda: host.json("status")["fleet"]["sources"] == 0)
    calls = host.metrics().sum("headgate_fleet_calls_total")
    wait_until(lambda: not redis.keys("*:web:*"), "the keys to expire")
    assert host.metrics().sum("headgate_fleet_calls_total") == calls
    assert all(int(redis.cli("pttl", key)) > 0 for key in redis.keys())

    host.daemon.stop(signal.SIGKILL)
    send(fleet, 5)
    host.start()
    wait_until(lambda: "in sync" in host.daemon.log)
    send(fleet, 3)
    wait_until(lambda: charged(redis) == 43)


def test_a_demoted_master_is_left_for_the_new_address_of_its_name(lab, tmp_path):
    fleet = Fleet(lab, 1)
    old = Redis(fleet.client, REDIS_ADDRESS)
    new = replica_of(old, OTHER_ADDRESS, port=old.port)
    hosts = tmp_path / "hosts"
    hosts.write_text(f"{REDIS_ADDRESS} redis.test\n")
    fleet.start({"redis": f"redis://redis.test:{old.port}"}, [LEDGER],
                wrappers={0: mounting(hosts, "/etc/hosts")})
    send(fleet, 20)
    wait_until(lambda: charged(new) == 20)

    new.cli("replicaof", "no", "one")
    old.cli("replicaof", OTHER_ADDRESS, new.port)
    wait_until(lambda: "is a replica" in problems(fleet.hosts[0]))
    hosts.write_text(f"{OTHER_ADDRESS} redis.test\n")
    wait_until(lambda: not problems(fleet.hosts[0]))
    send(fleet, 11)
    wait_until(lambda: charged(new) == 31)


@pytest.mark.slow
def test_a_cluster_spreads_sources_and_survives_a_moving_slot_and_a_failover(lab, tmp_path):
    fleet = Fleet(lab, 3)
    *nodes, standby = cluster(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": nodes[0].url, "mode": "cluster", **acl_settings(tmp_path)})
    heavy = spread("192.0.2.1", 600, 3)
    light = [spread(f"10.0.0.{n}", 6, 3) for n in range(100)]

    with fleet.traffic([heavy, *light]):
        fleet.settles({heavy: 100})
        wait_until(lambda: all(len(node.keys("*:web:*")) > 10 for node in nodes))
        [source] = [node for node in nodes if node.keys("*:web:192.0.2.1")]
        target = next(node for node in nodes if node is not source)
        [key] = source.keys("*:web:192.0.2.1")
        slot = source.cli("cluster", "keyslot", key)
        source_id, target_id = (node.cli("cluster", "myid") for node in (source, target))

        began = time.time()
        target.cli("cluster", "setslot", slot, "importing", source_id)
        source.cli("cluster", "setslot", slot, "migrating", target_id)
        for moving in source.cli("cluster", "getkeysinslot", slot, 1000).split():
            source.cli("migrate", REDIS_ADDRESS, target.port, moving, 0, 5000, "replace")
            time.sleep(0.5)
        time.sleep(1.5)
        for node in (target, *nodes):
            node.cli("cluster", "setslot", slot, "node", target_id)
        fleet.settles({heavy: 100})
        assert 85 < fleet.rate(heavy, began, time.time()) < 115
        assert target.level(key) < 50
        assert target.calls("asking") and not target.cli("acl", "log")
        assert not problems(fleet.hosts[0])

        standby.cli("cluster", "replicate", target_id)
        wait_until(lambda: standby.keys(key), "a replica")
        target.kill()
        fleet.wait_for("local")
        standby.cli("cluster", "failover", "takeover")
        fleet.wait_for("shared")
        fleet.settles({heavy: 100})
