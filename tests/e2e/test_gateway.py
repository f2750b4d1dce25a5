# SPDX-License-Identifier: MIT
"""The files in docs/examples, with the real nginx and the real fail2ban."""

import contextlib
import http.client
import shutil
import time

from harness.bans import listed, passing
from harness.nginx import start_nginx
from harness.process import DEADLINE_S, HEADGATE, REPOSITORY, wait_until

EXAMPLES = REPOSITORY / "docs/examples"
APPLICATION = 'server { listen 127.0.0.1:8080; return 200 "hello"; }'


def start_gateway(lab, headgate):
    folder = lab.folder("nginx")
    shutil.chown(folder, "www-data")
    example = (EXAMPLES / "nginx.conf").read_text()
    example = example.replace("/run/headgate", str(headgate.run_dir))
    headgate.start((EXAMPLES / "gateway.yaml").read_text())
    start_nginx(headgate.namespace, example.replace("/var/lib/nginx", str(folder)) + APPLICATION,
                folder=folder, user="www-data")


def request(link, key, version=4, method="GET", path="/", body=None):
    connection = http.client.HTTPConnection(link.edge_address[version], 80, timeout=DEADLINE_S)
    with link.client.entered(), contextlib.closing(connection):
        connection.request(method, path, body, {"X-API-Key": key})
        response = connection.getresponse()
        response.read()
        return response


def test_nginx_limits_each_key_and_reports_who_authenticated(lab, headgate, link):
    start_gateway(lab, headgate)
    assert request(link, "wrong", 4).status == 401
    assert request(link, "wrong", 4, path="/headgate-trust").status == 404
    assert request(link, "example-key-of-alice", 6, "POST", body="a=1").status == 200
    assert list(wait_until(lambda: listed(headgate, "trusted"))) == ["2001:db8:ffff::/64"]

    began, served = time.monotonic(), 0
    while (response := request(link, "example-key-of-bob")).status == 200:
        served += 1
        assert served <= 22 + 10 * (time.monotonic() - began)
    assert served >= 21
    assert (response.status, response.headers["Retry-After"]) == (429, "1")
    assert request(link, "example-key-of-alice").status == 200
    wait_until(lambda: link.client_address[4] in listed(headgate, "trusted"))
    assert "trust 198.18.0.1 for 15m, by uid 33" in headgate.daemon.log


def test_nginx_serves_while_the_daemon_is_down(lab, headgate, link):
    start_gateway(lab, headgate)
    headgate.daemon.kill()
    assert request(link, "example-key-of-alice").status == 200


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
