# SPDX-License-Identifier: MIT
"""The files in docs/examples, with the real nginx, HAProxy, fail2ban and CrowdSec."""

import contextlib
import http.client
import os
import shutil
import time

import pytest
import yaml
from harness.bans import listed, passing
from harness.nginx import start_nginx
from harness.process import DEADLINE_S, HEADGATE, REPOSITORY, run, wait_until

EXAMPLES = REPOSITORY / "docs/examples"
APPLICATION = """server {
    listen 127.0.0.1:8080;
    location / { return 200 "hello"; }
    location /private { return 401; }
}"""
ALICE, BOB = "example-key-of-alice", "example-key-of-bob"
GROUPS = {"nginx": "www-data", "haproxy": "haproxy"}
REFUSALS_ALLOWED = 100

each_gateway = pytest.mark.parametrize("gateway", GROUPS)


def rules_for(gateway):
    rules = yaml.safe_load((EXAMPLES / "gateway.yaml").read_text())
    return {**rules, "api": {"gateway_group": GROUPS[gateway]}}


def start_gateway(gateway, headgate, fleet=False):
    edge = headgate.namespace
    folder = edge.lab.folder(gateway)

    def example(name):
        text = (EXAMPLES / name).read_text().replace("/run/headgate", str(headgate.run_dir))
        for path in "/var/lib/nginx", "/etc/haproxy", "/dev":
            text = text.replace(path, str(folder))
        for switch in ("default ", "HEADGATE_FLEET ") if fleet else ():
            text = text.replace(f"{switch}false", f"{switch}true")
        return text

    if gateway == "nginx":
        shutil.chown(folder, "www-data")
        return start_nginx(edge, example("nginx.conf") + APPLICATION, folder=folder,
                           user="www-data")
    start_nginx(edge, APPLICATION)
    for name in "haproxy.cfg", "haproxy.lua":
        (folder / name).write_text(example(name))
    # The master stays root, so it still dies with the test, and its worker follows.
    haproxy = edge.start("/usr/sbin/haproxy", "-W", "-db", "-f", folder / "haproxy.cfg")
    haproxy.wait_for_log("Loading success")
    return haproxy


@contextlib.contextmanager
def connected(link, version=4, timeout_s=DEADLINE_S):
    connection = http.client.HTTPConnection(link.edge_address[version], 80, timeout=timeout_s)
    with link.client.entered(), contextlib.closing(connection):
        yield connection


def ask(connection, key, method="GET", path="/", body=None):
    connection.request(method, path, body, {"X-API-Key": key})
    response = connection.getresponse()
    response.read()
    return response


def request(link, key, version=4, **options):
    with connected(link, version) as connection:
        return ask(connection, key, **options)


def refusals_until_banned(headgate, link, key, **options):
    """Asks until the ban cuts the client off, and returns the statuses of the refusals."""
    statuses, deadline = [], time.monotonic() + DEADLINE_S
    while not listed(headgate, "bans"):
        assert time.monotonic() < deadline
        with contextlib.suppress(TimeoutError), connected(link, timeout_s=0.5) as connection:
            for _ in range(200):
                statuses.append(ask(connection, key, **options).status)
    return [status for status in statuses if status != 200]


@each_gateway
def test_a_gateway_limits_each_key_and_reports_who_authenticated(headgate, link, gateway):
    headgate.start(rules_for(gateway))
    start_gateway(gateway, headgate)
    refusal = request(link, "wrong", method="POST", body="a=1")
    assert (refusal.status, refusal.headers["Retry-After"]) == (401, None)
    for route in "trust", "ban", "count":
        assert request(link, "wrong", path=f"/headgate/{route}").status in (401, 404)
    assert request(link, ALICE, 6, method="POST", body="a=1").status == 200
    assert list(wait_until(lambda: listed(headgate, "trusted"))) == ["2001:db8:ffff::/64"]

    began, served = time.monotonic(), 0
    with connected(link) as connection:
        while (response := ask(connection, BOB)).status == 200:
            served += 1
            assert served <= 22 + 20 * (time.monotonic() - began)
    assert served >= 20
    assert (response.status, response.headers["Retry-After"]) == (429, "1")
    assert request(link, ALICE).status == 200
    assert wait_until(lambda: listed(headgate, "trusted").get("198.18.0.1"))["owner"] == "gateway"
    assert not listed(headgate, "bans")


@pytest.mark.slow
@each_gateway
@pytest.mark.parametrize("key, status", [("wrong", 401), (BOB, 429)])
def test_a_gateway_bans_who_collects_refusals(headgate, link, gateway, key, status):
    headgate.start(rules_for(gateway))
    start_gateway(gateway, headgate)
    statuses = refusals_until_banned(headgate, link, key)
    assert set(statuses) == {status} and len(statuses) >= REFUSALS_ALLOWED
    [(banned, ban)] = listed(headgate, "bans").items()
    assert (banned, ban["owner"], ban["origin"]) == ("198.18.0.1", f"gateway:{gateway}", "local")
    assert 500 < ban["seconds_left"] <= 600
    assert passing(link, "198.18.0.1") == []
    assert request(link, ALICE, 6).status == 200


@pytest.mark.slow
def test_haproxy_counts_the_applications_refusals_too(headgate, link):
    headgate.start(rules_for("haproxy"))
    start_gateway("haproxy", headgate)
    statuses = refusals_until_banned(headgate, link, ALICE, path="/private")
    assert statuses.count(401) >= 20 and not listed(headgate, "trusted")


@each_gateway
def test_a_gateways_bans_and_trust_reach_the_fleet(fleet, gateway):
    # The client's usual address is the host's router, which no ban may cover.
    fleet.client.ip("address add 198.18.0.9/24 dev c0",
                    "route add 198.18.0.2 dev c0 src 198.18.0.9")
    here, there = fleet.join(0, 1, **rules_for(gateway))
    start_gateway(gateway, here, fleet=True)
    assert request(fleet.links[0], ALICE, 6).status == 200
    assert wait_until(lambda: listed(there, "trusted"))["2001:db8:ffff::/64"]["origin"] == "fleet"
    refusals_until_banned(here, fleet.links[0], "wrong")
    ban = wait_until(lambda: listed(there, "bans"))["198.18.0.9"]
    assert (ban["origin"], ban["owner"]) == ("fleet", f"gateway:{gateway}")
    assert passing(fleet.links[1], "2001:db8:ffff::1", "198.18.0.9") == ["2001:db8:ffff::1"]


@each_gateway
def test_a_gateway_answers_as_usual_while_the_daemon_is_down(headgate, link, gateway):
    headgate.start(rules_for(gateway))
    server = start_gateway(gateway, headgate)
    headgate.daemon.kill()
    with connected(link) as connection:
        assert ask(connection, ALICE).status == 200
        assert {ask(connection, "wrong").status for _ in range(2 * REFUSALS_ALLOWED)} == {401}
    server.wait_for_log("/v1/ban" if gateway == "nginx" else "headgate did not ban")


def start_crowdsec(headgate):
    """Starts its local API, with no hub and no online API, and the bouncer. Returns `cscli`."""
    edge = headgate.namespace
    folder = edge.lab.folder("crowdsec")
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump({
        "common": {"log_media": "stdout", "log_level": "info"},
        "config_paths": {"config_dir": str(folder), "data_dir": str(folder)},
        "db_config": {"type": "sqlite", "db_path": f"{folder}/db", "use_wal": True},
        "api": {"client": {"credentials_path": f"{folder}/login.yaml"},
                "server": {"listen_uri": "127.0.0.1:8080",
                           "profiles_path": "/etc/crowdsec/profiles.yaml"}}}))
    (folder / "login.yaml").touch()

    def cscli(*arguments, **options):
        return edge.run("cscli", "-c", config, *arguments, **options)

    cscli("machines", "add", "--auto", "--file", folder / "login.yaml")
    (folder / "bouncer.yaml").write_text(yaml.safe_dump({
        "bin_path": str(EXAMPLES / "crowdsec-headgate"), "log_mode": "stdout",
        "update_frequency": "200ms", "api_url": "http://127.0.0.1:8080/",
        "api_key": cscli("bouncers", "add", "headgate", "-o", "raw").stdout.strip()}))
    server = edge.start("crowdsec", "-c", config, "-no-cs")
    server.wait_for(lambda: not cscli("decisions", "list", status=None).returncode, "it answered")
    bouncer = edge.start("crowdsec-custom-bouncer", "-c", folder / "bouncer.yaml",
                         env={**headgate.env, "PATH": f"{HEADGATE.parent}:{os.environ['PATH']}"})
    return cscli, bouncer


@pytest.mark.slow
def test_crowdsecs_bans_arrive_and_are_lifted(headgate, link):
    headgate.start()
    cscli, bouncer = start_crowdsec(headgate)
    cscli("decisions", "add", "--ip", "192.0.2.9", "--type", "captcha")
    cscli("decisions", "add", "--scope", "username", "--value=--force")
    cscli("decisions", "add", "--ip", "192.0.2.1", "--duration", "4h", "--reason", "ssh-bf")
    cscli("decisions", "add", "--range", "203.0.113.0/24", "--duration", "720h")
    cscli("decisions", "add", "--ip", "2001:db8:1::1", "--reason", "long " * 99)
    bouncer.wait_for(lambda: len(listed(headgate, "bans")) >= 3, "it banned")
    assert passing(link, "192.0.2.1", "203.0.113.5", "2001:db8:1::1", "192.0.2.9") == ["192.0.2.9"]
    ban = listed(headgate, "bans")["192.0.2.1"]
    assert (ban["owner"], ban["reason"]) == ("crowdsec", "CrowdSec: ssh-bf")
    assert 14000 < ban["seconds_left"] <= 14400

    # Neither the end of a shorter decision nor that of CrowdSec's own lifts a ban that should stay.
    cscli("decisions", "add", "--range", "203.0.113.0/24", "--duration", "1s")
    headgate.cli("ban", "2001:db8:1::1")
    cscli("decisions", "delete", "--ip", "2001:db8:1::1")
    bouncer.wait_for(lambda: "unban 2001:db8:1::/64" in headgate.daemon.log, "it lifted its ban")
    time.sleep(2)
    cscli("decisions", "delete", "--ip", "192.0.2.1")
    wait_until(lambda: passing(link, "192.0.2.1"), "the unban")
    assert passing(link, "203.0.113.5", "2001:db8:1::1") == []

    headgate.daemon.kill()
    cscli("decisions", "add", "--ip", "192.0.2.2")
    bouncer.wait_for(lambda: run("pgrep", "--session", bouncer.pid, "sleep", status=None).stdout,
                     "the script waited")
    headgate.start()
    wait_until(lambda: not passing(link, "192.0.2.2"), "the ban that came while it was down")


def test_fail2ban_bans_and_unbans(lab, headgate, link):
    headgate.start()
    folder = lab.folder("fail2ban")
    (folder / "action.d").mkdir()
    shutil.copy(EXAMPLES / "fail2ban.conf", folder / "action.d/headgate.conf")
    (folder / "auth.log").write_text("".join(
        f"{time.strftime('%F %T')} bad password from {source}\n"
        for source in ["192.0.2.1", "2001:db8:1::1"] * 3 + ["192.0.2.2"]))
    (folder / "fail2ban.conf").write_text(
        f"[Definition]\nsocket = {folder}/socket\npidfile = {folder}/pid\ndbfile = None\n"
        "loglevel = INFO\nlogtarget = STDERR\nsyslogsocket = auto\nallowipv6 = yes\n")
    (folder / "jail.conf").write_text(
        f"[DEFAULT]\nenabled = true\nfilter =\nbackend = polling\nlogpath = {folder}/auth.log\n"
        f"usedns = no\nignoreself = false\nmaxretry = 3\naction = headgate[headgate={HEADGATE}]\n"
        "[login]\nfailregex = bad password from <ADDR>\nbantime = 10m\n"
        "[worst]\nfailregex = never from <ADDR>\nbantime = -1\n")
    server = link.edge.start("fail2ban-server", "-c", folder, "-f", "start", env=headgate.env)

    def fail2ban(*arguments):
        link.edge.run("fail2ban-client", "-c", folder, "set", *arguments)

    server.wait_for(lambda: len(listed(headgate, "bans")) == 2, "it banned")
    assert passing(link, "192.0.2.1", "2001:db8:1::1", "192.0.2.2") == ["192.0.2.2"]
    ban = listed(headgate, "bans")["192.0.2.1"]
    assert ban["reason"] == "fail2ban: login" and 500 < ban["seconds_left"] <= 600
    fail2ban("worst", "banip", "192.0.2.3")
    assert wait_until(lambda: listed(headgate, "bans").get("192.0.2.3"))["seconds_left"] is None
    headgate.cli("ban", "2001:db8:1::1", "--for", "7d")
    fail2ban("login", "unbanip", "2001:db8:1::1")
    server.wait_for(lambda: "unban 2001:db8:1::/64, owner fail2ban-login" in headgate.daemon.log,
                    "it lifted its own ban")
    assert passing(link, "2001:db8:1::1") == []
    fail2ban("login", "unbanip", "192.0.2.1")
    wait_until(lambda: passing(link, "192.0.2.1"), "the unban")

    fail2ban("login", "banip", "2001:db8:2::1", "2001:db8:2::2", "192.0.2.4")
    wait_until(lambda: not passing(link, "192.0.2.4"), "the bans")
    fail2ban("login", "unbanip", "2001:db8:2::1")
    server.wait_for(lambda: "unban 2001:db8:2::/64" in headgate.daemon.log, "it lifted one")
    assert passing(link, "2001:db8:2::2") == []
    link.edge.run("fail2ban-client", "-c", folder, "stop", "login")
    assert "unban 192.0.2.4 2001:db8:2::/64, owner fail2ban-login" in headgate.daemon.log
    assert list(listed(headgate, "bans")) == ["192.0.2.3", "2001:db8:1::/64"]
