# SPDX-License-Identifier: MIT
"""A source that keeps sending is shared again after any change to its rule."""

import pytest

from harness.fleet import REDIS_ADDRESS, WEB, Fleet, spread
from harness.process import wait_until
from harness.redis import Redis

SOURCE = "192.0.2.1"
RULE = {**WEB, "overrides": [{"from": SOURCE, "rate": "20/s"}]}
OTHER = {**WEB, "name": "other", "match": {"proto": "udp", "ports": 2}}

DETOURS = {
    "host scope": [{**RULE, "scope": "host"}],
    "no rule": [OTHER],
    "no override": [WEB],
    "another algorithm": [{"name": "web", "match": WEB["match"], "rate": "100/s",
                           "algorithm": "fixed-window", "scope": "fleet"}],
}


@pytest.fixture
def sending(lab):
    """A host, a way to make its file, and its Redis, while the source sends."""
    fleet = Fleet(lab, 1)
    redis = Redis(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": redis.url}, [RULE])
    with fleet.traffic([spread(SOURCE, 200, 1)]):
        wait_until_shared(redis)
        yield fleet.hosts[0], lambda rules: fleet.rules(0, {"redis": redis.url}, rules), redis


def wait_until_shared(redis):
    """Twice, because the first report may be one that was already on its way."""
    for _ in range(2):
        for key in redis.keys("*:web:*"):
            redis.cli("del", key)
        wait_until(lambda: redis.keys(f"*:web:*{SOURCE}"), "a report", timeout_s=10)


def wait_until_not_tracked(host):
    wait_until(lambda: host.json("status")["fleet"]["sources"] == 0)


@pytest.mark.parametrize("detour", DETOURS)
@pytest.mark.sampled(every=3)
def test_a_rule_is_changed_and_changed_back(sending, detour):
    host, file_of, redis = sending
    host.write(file_of(DETOURS[detour]))
    host.cli("reload")
    if detour in ("host scope", "no rule"):
        wait_until_not_tracked(host)
    else:
        wait_until_shared(redis)
    host.write(file_of([RULE]))
    host.cli("reload")
    wait_until_shared(redis)


def test_a_change_of_scope_is_reverted(sending):
    host, file_of, redis = sending
    host.write(file_of(DETOURS["host scope"]))
    host.cli("reload", "--revert-after", "2s")
    wait_until_not_tracked(host)
    wait_until_shared(redis)


def test_a_source_follows_its_override_to_a_new_key(sending):
    """An override for part of a source has its own key, which all hosts must agree on."""
    host, file_of, redis = sending
    keys = set()
    for part in ("192.0.2.0/30", "192.0.2.0/29"):
        host.write(file_of([{**WEB, "per": {"ipv4": 24},
                             "overrides": [{"from": part, "rate": "20/s"}]}]))
        host.cli("reload")
        keys |= wait_until(lambda: set(redis.keys("*:web:*:192.0.2.0/24")) - keys, "a new key",
                           timeout_s=10)
