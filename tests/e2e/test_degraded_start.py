# SPDX-License-Identifier: MIT
"""A host that has run before always starts. What is missing or broken costs only its feature."""

import pytest

from harness.fleet import REDIS_ADDRESS
from harness.packets import udp
from harness.process import wait_until
from harness.redis import Redis
from test_fates import problems
from test_live_changes import reboot, rules
from test_respond import TLS, make_certificate

FRAMES = [udp("192.0.2.1")] * 20


@pytest.mark.parametrize("fault", ["missing", "mismatched"])
def test_a_bad_certificate_costs_only_https(headgate, link, fault):
    key = make_certificate(headgate.folder).with_suffix(".key")
    key.unlink()
    if fault == "mismatched":
        make_certificate(headgate.folder, "other").with_suffix(".key").rename(key)
    http = {"name": "http", "match": {"proto": "tcp", "ports": [80, 443], "new": True},
            "rate": "1/s", "action": "respond"}
    headgate.start({"rules": [*rules()["rules"], http], "responder": TLS})
    assert len(link.deliver(FRAMES)) == 10 and "site.key" in problems(headgate)[0]
    headgate.cli("set", "web", "burst=3")
    responder = headgate.json("status")["responder"]
    assert responder["up"] and not responder["tls"] and problems(headgate)
    make_certificate(headgate.folder)
    headgate.cli("reload")
    assert headgate.json("status")["responder"]["tls"] and not problems(headgate)


def test_a_missing_password_file_costs_only_the_fleet_until_it_is_there(fleet):
    fleet.redis.kill()
    redis = Redis(fleet.client, REDIS_ADDRESS, "requirepass secret", cli_options=["-a", "secret"])
    host = fleet.hosts[0]
    host.start({**rules(), "fleet": {"redis": redis.url, "password_file": "password"}})
    assert len(fleet.links[0].deliver(FRAMES)) == 10
    wait_until(lambda: "password_file" in str(problems(host)))
    (host.folder / "password").write_text("secret")
    host.daemon.wait_for_log("in sync")


@pytest.mark.parametrize("name, text", [("rules.d/a.yaml", "rules: ["), ("headgate.yaml", "x: 1")])
def test_a_broken_file_gives_way_to_the_last_good_rules(headgate, link, name, text):
    (headgate.folder / "rules.d").mkdir()
    headgate.start({**rules(), "include": "rules.d/*.yaml"})
    headgate.cli("set", "web", "burst=3")
    path = headgate.folder / name
    good = path.read_text() if path.exists() else ""
    path.write_text(text)
    for _ in range(2):
        reboot(headgate)
        headgate.start()
        assert len(link.deliver(FRAMES)) == 3 and name in problems(headgate)[0]
    path.write_text(good or "rules: []")
    headgate.cli("reload")
    assert not problems(headgate)
