# SPDX-License-Identifier: MIT
"""Who may use the API, and what a bad or slow client can do to it."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import time

import pytest

from harness.bans import lines, listed
from harness.process import HEADGATE, REPOSITORY, run, wait_until

RULES = "rules: [{name: web, match: {proto: tcp}, rate: 100/s}]\n"
GROUPS = "api: {group: adm, gateway_group: www-data}\n"
PATIENCE_S = 10


def socket_path(headgate):
    return str(headgate.run_dir / "headgate.sock")


def connect(headgate):
    client = headgate.namespace.socket(socket.AF_UNIX)
    client.connect(socket_path(headgate))
    return client


def ask(client, method, path, body=None, **headers):
    """Returns the status and the body, and leaves the socket open."""
    connection = http.client.HTTPConnection("headgate")
    connection.sock = client
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def is_closed(client):
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def as_nobody(headgate, credentials, *arguments, **options):
    program = headgate.folder / "headgate"  # the checkout may be closed to other users
    if not program.exists():
        shutil.copy(HEADGATE, program)
    return run("setpriv", "--reuid=nobody", *credentials, program, *arguments, env=headgate.env,
               **options)


def primary(group):
    return [f"--regid={group}", "--clear-groups"]


def supplementary(group):
    return ["--regid=nogroup", f"--groups=users,{group}"]


def test_without_groups_only_root_connects(headgate):
    headgate.start(RULES)
    for credentials in (primary("adm"), primary("root")):
        refusal = as_nobody(headgate, credentials, "ban", "192.0.2.1", status=1).stderr
        assert "cannot reach the daemon" in refusal and "Permission denied" in refusal


def test_each_group_may_do_its_part(headgate):
    headgate.start(RULES + GROUPS)
    for member in (primary, supplementary):
        for arguments in (["status"], ["set", "web", "rate=5/s"], ["list", "bans"],
                          ["ban", "10.0.0.0/7", "--force"]):
            as_nobody(headgate, member("adm"), *arguments)
            refusal = as_nobody(headgate, member("www-data"), *arguments, status=1).stderr
            assert "`api.gateway_group` may" in refusal
        for command in ("ban", "unban", "trust", "untrust"):
            as_nobody(headgate, member("www-data"), command, "192.0.2.1")
        assert "cannot reach" in as_nobody(headgate, member("root"), "ban", "192.0.2.1",
                                           status=1).stderr
    assert "unban 192.0.2.1, owner gateway, by uid 65534" in headgate.daemon.log
    assert "too large" in as_nobody(headgate, primary("www-data"), "trust", "-",
                                    input="192.0.2.1\n" * 100_000, status=1).stderr


@pytest.mark.parametrize("scope", [[], ["--fleet"]])
def test_a_gateway_changes_only_its_own_entries(fleet, scope):
    headgate = fleet.hosts[0]
    headgate.start(RULES + GROUPS + f"fleet: {{redis: '{fleet.redis.url}'}}")

    def gateway(*arguments):
        as_nobody(headgate, primary("www-data"), *arguments, *scope)

    for arguments in ["ban"], ["ban", "--owner", "waf"], ["trust"]:
        headgate.cli(*arguments, "192.0.2.1", *scope)
        gateway(*arguments, "192.0.2.1", "192.0.2.2", "--for", "7d")
    assert len(headgate.json("list", "bans", "--owner", "gateway:waf")["bans"]) == 2
    gateway("unban", "192.0.2.1", "192.0.2.2")
    gateway("unban", "--owner", "waf", "--all")
    gateway("untrust", "192.0.2.1", "192.0.2.2")
    assert sorted((ban["prefix"], ban.get("owner", ""))
                  for ban in headgate.json("list", "bans")["bans"]) == [
        ("192.0.2.1", ""), ("192.0.2.1", "waf")]
    assert list(listed(headgate, "trusted")) == ["192.0.2.1"]


@pytest.mark.parametrize("command, what", [("ban", "bans"), ("trust", "trusted")])
def test_a_gateways_entries_are_timed_and_narrow_in_sum(headgate, command, what):
    headgate.start(RULES + GROUPS)

    def gateway(*arguments, **options):
        return as_nobody(headgate, primary("www-data"), *arguments, **options).stderr

    headgate.cli(command, "30.0.0.0/8")
    for time_asked in "forever", "8d":
        assert "7d at most" in gateway(command, "192.0.2.1", "--for", time_asked, status=1)
    for wide in "20.0.0.0/8", "2a00::/24":
        assert "add up to" in gateway(command, wide, status=1)
    for network in "20.0.0.0/14", "2a00::/28", "20.0.0.0/14":
        gateway(command, network)
    headgate.daemon.kill()
    headgate.start()
    assert "add up to" in gateway(command, "21.0.0.0/24", status=1)
    gateway(command, "21.0.0.1", "2001:db8:1::1")
    gateway("un" + command, "20.0.0.0/14")
    gateway(command, "21.0.0.0/24")
    assert len(listed(headgate, what)) == 5


@pytest.mark.unsanitized  # ASan keeps freed memory
@pytest.mark.parametrize("item", ["{}", '""', '"1.1.1.1"'])
@pytest.mark.sampled(every=5)
def test_two_large_bodies_of_small_values_take_little_memory(headgate, item):
    headgate.start(RULES)
    body = '{"prefixes": [%s0]}' % ((item + ",") * ((60 << 20) // (len(item) + 1)))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda client: ask(client, "POST", "/v1/ban", body),
                                [connect(headgate), connect(headgate)]))
    assert all(status == 400 and "has more than" in text for status, text in answers)
    with open(f"/proc/{headgate.daemon.pid}/status") as status:
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status.read())[1]) < 400_000


def test_credentials_count_even_if_the_socket_is_opened_to_all(headgate):
    headgate.start(RULES + GROUPS)
    os.chmod(socket_path(headgate), 0o666)
    refusal = as_nobody(headgate, primary("users"), "ban", "192.0.2.1", status=1).stderr
    assert refusal.startswith("permission denied")


def test_an_unknown_group_costs_only_its_access(headgate, link):
    headgate.start(RULES + "api: {gateway_group: no-such-group}")
    problem, = headgate.json("status")["problems"]
    assert '`api.gateway_group` names the group "no-such-group"' in problem and link.xdp()
    findings = headgate.cli("check", "--host", *headgate.run_arguments()[1:], status=1)
    assert "no-such-group" in findings.stdout


def test_bad_requests_get_a_status_and_change_nothing(headgate):
    headgate.start(RULES)
    client = connect(headgate)
    for method, path, body, status in [
        ("GET", "/v2/status", None, 404),
        ("GET", "/v1/ban", None, 405),
        ("GET", "/v1/bans?cursor=x", None, 400),
        ("POST", "/v1/ban", "192.0.2.1", 400),
        ("POST", "/v1/resume", '{"for": "1h"}', 400),
        ("POST", "/v1/confirm", '{"for": "1h"}', 400),
        ("POST", "/v1/ban", "{}", 400),
        ("POST", "/v1/ban", '{"prefixes": "192.0.2.1"}', 400),
        ("POST", "/v1/ban", '{"prefixes": ["192.0.2.1", 7]}', 400),
        ("POST", "/v1/ban", '{"prefixes": ["192.0.2.1"], "for": 60}', 400),
        ("POST", "/v1/ban", '{"prefixes": ["192.0.2.1"], "until": "1h"}', 400),
        ("POST", "/v1/ban", '{"prefixes": ["192.0.2.1"], "force": "no"}', 400),
        ("POST", "/v1/ban", '{"prefixes": ["192.0.2.1", "0.0.0.0/0"]}', 409),
    ]:
        answer = ask(client, method, path, body)
        assert answer[0] == status and json.loads(answer[1])["error"], (path, body)
    assert ask(connect(headgate), "POST", "/v1/ban", **{"Content-Length": 65 << 20})[0] == 413
    assert ask(connect(headgate), "GET", "/v1/status", Padding="x" * 9000)[0] in (400, 413)
    assert headgate.http("/v1/ban", "POST")[0].status == 404
    assert listed(headgate, "bans") == {}


def test_a_setting_whose_caller_gave_up_is_not_made_later(headgate):
    daemon = headgate.start(RULES)
    body = b'{"rule": "web", "values": {"rate": "1/s"}}'
    daemon.send_signal(signal.SIGSTOP)
    with connect(headgate) as client:
        client.sendall(b"POST /v1/set HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    daemon.send_signal(signal.SIGCONT)
    daemon.wait_for_log("did not wait")
    assert "100/s" in headgate.cli("config").stdout


def test_slow_clients_hold_up_no_one_and_are_cut_off(headgate):
    headgate.start(RULES)
    began = time.monotonic()
    idle, dripping, deaf, busy = (connect(headgate) for _ in range(4))
    dripping.sendall(b"POST /v1/ban HTTP/1.1\r\nContent-Length: 100000\r\n\r\n")
    deaf.sendall(b"GET /v1/status HTTP/1.1\r\n\r\n" * 2000)

    def all_are_cut_off():
        with contextlib.suppress(ConnectionError):
            dripping.send(b" ")
        assert ask(busy, "GET", "/v1/stats")[0] == 200
        return all(map(is_closed, (idle, dripping, deaf)))

    wait_until(all_are_cut_off, "the slow clients to be cut off")
    assert time.monotonic() - began >= PATIENCE_S - 1
    assert ask(busy, "GET", "/v1/stats")[0] == 200


@pytest.mark.parametrize("port", ["metrics", "api"])
def test_a_crowd_of_idle_connections_locks_no_one_out(headgate, port):
    daemon = headgate.start(RULES, wrapper=["prlimit", "--nofile=400"])
    daemon.send_signal(signal.SIGSTOP)  # so that they all arrive at once
    for _ in range(500):
        if port == "api":
            connect(headgate)
        else:
            headgate.namespace.socket().connect(("127.0.0.1", 9477))
    daemon.send_signal(signal.SIGCONT)
    headgate.cli("ban", "192.0.2.1")
    assert headgate.metrics().sum("headgate_marks") == 1
    assert "cannot accept" not in daemon.log


def test_the_manual_has_every_route_and_its_examples_work(headgate):
    manual = (REPOSITORY / "docs/api.md").read_text()
    routes = re.findall(r'EVHTTP_REQ_(\w+), "(/v1/[^"]+)"',
                        "".join(path.read_text() for path in REPOSITORY.glob("user/**/*.c")))
    assert routes and [route for route in routes if "`%s %s" % route not in manual] == []
    headgate.start(RULES)
    examples = "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL))
    run("bash", "-e", input=examples.replace("/run/headgate", str(headgate.run_dir)))
    assert "scraper" in headgate.daemon.log


@pytest.mark.unsanitized  # ASan keeps freed memory
def test_unfinished_bodies_share_one_limit_and_small_requests_go_on(headgate):
    headgate.start(RULES)
    head = b"POST /v1/ban HTTP/1.1\r\nContent-Length: 50000000\r\n\r\n"
    clients, refusals = [connect(headgate) for _ in range(20)], []
    for client in clients:
        try:
            client.sendall(head + b" " * 49_000_000)
        except ConnectionError:
            with contextlib.suppress(ConnectionResetError):  # A reset can overtake the answer.
                refusals.append(client.recv(4096))
    with open(f"/proc/{headgate.daemon.pid}/status") as status:
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status.read())[1]) < 300_000
    assert any(b" 503 " in refusal and b"try again" in refusal for refusal in refusals)
    headgate.cli("ban", "192.0.2.1")
    for client in clients:
        client.close()
    body = json.dumps({"prefixes": ["192.0.2.2"]}) + " " * 40_000_000
    assert ask(connect(headgate), "POST", "/v1/ban", body)[0] == 200


def test_status_tells_a_daemon_that_does_not_answer_from_none(headgate):
    headgate.start(RULES).send_signal(signal.SIGSTOP)
    text = headgate.cli("status").stdout
    assert "busy or stuck" in text and "not running" not in text


def test_config_prints_whole_rules_while_they_are_reloaded(headgate):
    files = [{"deny": lines(first, 20_000, 2).split(), "rules": [{"name": "web", "rate": "1/s"}]}
             for first in ("20.0.0.0", "30.0.0.0")]
    headgate.start(files[0])
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        printed = [pool.submit(headgate.cli, "config") for _ in range(18)]
        for file in files[::-1] * 2:
            headgate.write(file)
            headgate.cli("reload")
    for result in printed:
        denied = re.findall(r"\b[23]0\.0\.\d+\.\d+", result.result().stdout)
        assert denied in [file["deny"] for file in files]
