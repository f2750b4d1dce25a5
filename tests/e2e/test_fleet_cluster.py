# SPDX-License-Identifier: MIT
"""A Redis Cluster: what one master's failure costs, and how the shards load the masters."""

import binascii
import collections
import re

import pytest

from harness.fleet import REDIS_ADDRESS, WEB, Fleet, spread
from harness.packets import udp
from harness.process import REPOSITORY, wait_until
from harness.redis import Redis, acl_settings, cluster

SOURCES = [f"10.0.0.{n}" for n in range(12)] + [f"2001:db8:{n}::1" for n in range(1, 13)]
# Each source sends two packets in a row, so that it is tracked at once.
STREAMS = [spread(source, 20, 1, at_once=2) for source in SOURCES]
RULE = {**WEB, "on_outage": "closed"}


def slot_of(tag):
    return binascii.crc_hqx(str(tag).encode(), 0) % 16384


def master_of(tag, masters):
    """With the slots divided evenly, in order."""
    return slot_of(tag) * masters // 16384


def passing(link):
    return {source for source in SOURCES if link.deliver([udp(source, 1)])}


def explained(host, source):
    [rule] = host.json("explain", source)["rules"]
    return rule["fleet"]


@pytest.mark.parametrize("holds_control, fail, mend", [
    (True, Redis.freeze, Redis.thaw),
    pytest.param(False, Redis.kill, Redis.start, marks=pytest.mark.slow),
    pytest.param(True, Redis.kill, Redis.start, marks=pytest.mark.slow),
    pytest.param(False, Redis.freeze, Redis.thaw, marks=pytest.mark.slow),
])
def test_a_failed_master_is_an_outage_only_for_its_own_sources(lab, tmp_path, holds_control, fail,
                                                               mend):
    fleet = Fleet(lab, 1)
    [host], [link] = fleet.hosts, fleet.links
    nodes = cluster(fleet.client, REDIS_ADDRESS)
    for node in nodes:
        node.cli("config", "set", "cluster-require-full-coverage", "no")
    index = (master_of("control", 3) + (not holds_control)) % 3
    failed, others = nodes[index], nodes[:index] + nodes[index + 1:]
    fleet.start({"redis": [failed.url, others[0].url], "mode": "cluster", "outage_after": "2s",
                 **acl_settings(tmp_path)}, [RULE])
    lost_shards = {shard for shard in range(64) if master_of(shard, 3) == index}
    counts = {"shared": 64 - len(lost_shards), "local": 0, "outage": len(lost_shards)}

    fail(failed)
    fleet.wait_for("outage")
    wait_until(lambda: passing(link), "the other masters' sources to pass", timeout_s=10)
    fleet.wait_for("outage", shards=counts)
    kept = {source for source in SOURCES if explained(host, source)["shard"] not in lost_shards}
    assert 0 < len(kept) < len(SOURCES)
    assert passing(link) == kept
    assert {source for source in SOURCES if explained(host, source)["state"] == "shared"} == kept
    with fleet.traffic(STREAMS):
        wait_until(lambda: sum(len(node.keys("*:web:*")) for node in others) == len(kept))

    status = host.cli("status", status=None).stdout
    assert f"outage in {len(lost_shards)} of 64 shards" in status and f":{failed.port}" in status
    assert {state: host.metrics().sum("headgate_fleet_shards", state=state)
            for state in counts} == counts
    check = ("check", "--host", "-c", host.rules_path, "-i", "e0")
    assert f":{failed.port}" in host.cli(*check, status=1).stdout

    host.daemon.stop()
    host.start()
    host.daemon.wait_for_log("warning: fleet:")
    fleet.wait_for("outage", shards=counts)
    wait_until(lambda: passing(link) == kept)

    mend(failed)
    fleet.wait_for("shared")
    assert passing(link) == set(SOURCES)
    with fleet.traffic(STREAMS):
        wait_until(lambda: len(failed.keys("*:web:*")) == len(SOURCES) - len(kept))
    wait_until(lambda: not host.json("status")["degraded"])
    assert "takes writes" in host.cli(*check).stdout


def test_the_manual_gives_the_real_load_of_the_busiest_master():
    manual = (REPOSITORY / "docs/fleet.md").read_text()
    sizes, busiest, planned = (
        [int(cell.replace(",", "")) for cell in
         re.search(rf"^\| {title} \|(.*)\|$", manual, re.MULTILINE)[1].split("|")]
        for title in ("Masters", "Shards on the busiest", "Thousands of reports a second"))
    assert busiest == [max(collections.Counter(master_of(shard, size)
                                               for shard in range(64)).values()) for size in sizes]
    assert planned == [100 * 64 // shards // 10 * 10 for shards in busiest]
