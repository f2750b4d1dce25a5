# SPDX-License-Identifier: MIT
"""Reaching Redis: TLS, ACL users and sockets, through the host's own rules, and bad answers."""

import socket
import struct
from pathlib import Path

import pytest
import yaml

from harness.delay import DelayingProxy
from harness.fleet import OTHER_ADDRESS, REDIS_ADDRESS, WEB, Fleet, spread
from harness.packets import tcp
from harness.process import run, wait_until
from harness.redis import PASSWORD, Redis, acl_settings, replica_of, sentinel_of


@pytest.fixture
def fleet(lab):
    return Fleet(lab, 1)


def certify(folder, name, *options):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options,
        cwd=folder)


def redis_finding(host, **options):
    findings = host.json("check", "--host", "-c", host.rules_path, "-i", "e0", **options)["host"]
    return next(finding for finding in findings if finding["check"] == "redis")


def problem_with(fleet, settings):
    [host] = fleet.hosts
    daemon = host.start(fleet.rules(0, settings))
    daemon.wait_for_log("warning: fleet:")
    status = host.json("status")
    assert status["degraded"] and status["enforcing"]
    shown = str(status) + daemon.log + Path(f"/proc/{daemon.pid}/cmdline").read_text()
    assert "horse" not in shown
    daemon.stop()
    assert status["problems"][-1] == redis_finding(host, status=1)["message"]
    return status["problems"][-1]


def test_tls_with_a_private_ca_and_the_documented_acl_user(fleet):
    [host] = fleet.hosts
    folder = host.folder
    certify(folder, "ca")
    certify(folder, "client", "-CA", "ca.pem", "-CAkey", "ca.key")
    certify(folder, "server", "-CA", "ca.pem", "-CAkey", "ca.key",
            "-addext", f"subjectAltName=IP:{REDIS_ADDRESS}")
    redis = Redis(fleet.client, REDIS_ADDRESS, f"bind {REDIS_ADDRESS} {OTHER_ADDRESS}",
                  f"tls-cert-file {folder}/server.pem", f"tls-key-file {folder}/server.key",
                  f"tls-ca-cert-file {folder}/ca.pem", tls=True)
    (folder / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    (folder / "wrong").write_text("wrong-horse\n")
    tls = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
    good = {"redis": redis.url, "username": "headgate", "password_file": "password", "tls": tls}

    fleet.start(good)
    with fleet.traffic([spread("192.0.2.1", 50, 1)]):
        wait_until(lambda: redis.keys("*:web:192.0.2.1"))
    assert [found["name"] for found in host.json("fleet")["hosts"]] == ["edge-0"]
    host.write(host.cli("config").stdout)
    host.cli("reload")  # it would refuse a `fleet` section that reads back as another
    redis.cli("set", "headgate:v1:{control}:log", "of the wrong type")
    wait_until(lambda: not redis.keys("*:log"))
    assert redis.cli("acl", "log") == ""
    host.daemon.stop()

    misnamed = f"rediss://{OTHER_ADDRESS}:{redis.port}"
    for change, cause in (({"redis": misnamed}, "another host name"),
                          ({"password_file": "wrong"}, "authentication failed"),
                          ({"tls": {**tls, "ca": "client.pem"}}, "not trusted"),
                          ({"namespace": "other"}, "NOPERM")):
        assert cause in problem_with(fleet, {**good, **change})


def test_a_unix_socket_and_a_plain_password(fleet):
    redis = Redis(fleet.client, REDIS_ADDRESS, f"requirepass {PASSWORD}",
                  cli_options=["-a", PASSWORD])
    (fleet.hosts[0].folder / "password").write_text(PASSWORD)
    settings = {"redis": f"unix://{redis.socket}"}
    assert "authentication required" in problem_with(fleet, settings)
    settings["password_file"] = "password"
    fleet.hosts[0].write(fleet.rules(0, settings))
    assert redis_finding(fleet.hosts[0])["result"] == "ok"
    assert not redis.keys()
    fleet.start(settings)


@pytest.mark.parametrize("version", [4, 6])
def test_no_rule_refuses_the_daemons_own_connection(fleet, version):
    [link] = fleet.links
    address = link.client_address[version]
    redis = Redis(fleet.client, address)
    url = f"redis://[{address}]:{redis.port}" if version == 6 else redis.url
    fleet.start({"redis": url}, [{"name": "shut", "match": {"proto": "tcp"}, "always": "drop"}])
    assert not link.deliver([tcp(address, 443, source_port=redis.port)])


def assert_syncs_without_a_failure(fleet, redis):
    with fleet.traffic([spread("192.0.2.1", 50, 1)]):
        wait_until(lambda: redis.keys("*:web:192.0.2.1"))
    assert "warning: fleet:" not in fleet.hosts[0].daemon.log


def tls_redis(fleet, *settings):
    """A server, and the `tls` section that trusts it."""
    folder = fleet.hosts[0].folder
    certify(folder, "server", "-addext", f"subjectAltName=IP:{REDIS_ADDRESS}")
    return Redis(fleet.client, REDIS_ADDRESS, f"tls-cert-file {folder}/server.pem",
                 f"tls-key-file {folder}/server.key", "tls-auth-clients no", *settings,
                 tls=True), {"ca": "server.pem"}


@pytest.mark.parametrize("protocol", ["TLSv1.2", pytest.param("TLSv1.3", marks=pytest.mark.slow)])
@pytest.mark.timed
def test_a_distant_redis_with_tls(fleet, tmp_path, protocol):
    redis, tls = tls_redis(fleet, f"tls-protocols {protocol}")
    proxy = DelayingProxy(fleet.client, REDIS_ADDRESS, (REDIS_ADDRESS, redis.port), 0.2)
    fleet.start({"redis": f"rediss://{REDIS_ADDRESS}:{proxy.port}", "tls": tls,
                 **acl_settings(tmp_path)})
    assert_syncs_without_a_failure(fleet, redis)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.timed
def test_no_rule_refuses_a_connection_that_local_nat_has_changed(fleet, version):
    [link] = fleet.links
    address, other = link.client_address[version], link.client_address[version] + "00"
    redis = Redis(fleet.client, address)
    family, real, named = (("ip", address, other) if version == 4 else
                           ("ip6", f"[{address}]", f"[{other}]"))
    link.edge.run("nft", "-f", "-", input=f"""table {family} nat {{
        chain out {{
            type nat hook output priority -100; tcp dport 6379 dnat to {real}:{redis.port}
        }}
        chain post {{
            type nat hook postrouting priority 100; tcp dport {redis.port} masquerade to :2000
        }}
    }}""")
    fleet.start({"redis": f"redis://{named}:6379"},
                [WEB, {"name": "shut", "match": {"proto": "tcp"}, "always": "drop"}])
    assert_syncs_without_a_failure(fleet, redis)
    assert not link.deliver([tcp(address, 443, source_port=redis.port),
                             tcp(other, 2000, source_port=redis.port)])


def test_a_password_may_be_as_long_as_redis_takes(fleet):
    [host] = fleet.hosts
    passwords = ["p" * 1400, "q" * 16384]
    redis = Redis(fleet.client, REDIS_ADDRESS)
    redis.cli("acl", "setuser", "headgate", *(f">{password}" for password in passwords))
    settings = {"redis": redis.url, "username": "headgate", "password_file": "password"}
    for password in passwords:
        (host.folder / "password").write_text(f"\ufeff{password}\r\n")
        fleet.start(settings)
        host.daemon.wait_for_log("in sync")
        host.daemon.stop()
    (host.folder / "password").write_text("q" * 16385)
    host.start().wait_for_log("too long: Redis takes 16384 bytes")


def test_the_check_finds_the_master_past_a_dead_sentinel(fleet):
    [host] = fleet.hosts
    master = Redis(fleet.client, REDIS_ADDRESS)
    replica_of(master)
    sentinels = [f"redis://{REDIS_ADDRESS}:1", sentinel_of(master, "limits").url]
    host.write(fleet.rules(0, {"redis": sentinels, "mode": "sentinel", "master": "limits"}))
    for _ in range(4):  # it starts at a random one
        assert redis_finding(host)["result"] == "ok"


def test_a_replica_is_named(fleet):
    replica = replica_of(Redis(fleet.client, REDIS_ADDRESS))
    assert "is a replica" in problem_with(fleet, {"redis": replica.url})


@pytest.mark.parametrize("command, cause", [
    ("acl setuser headgate -@write", "give the user the commands"),
    ("acl setuser headgate resetkeys %R~headgate:*", "give the user the commands"),
    ("acl setuser headgate -zadd", "give the user the commands"),
    ("acl setuser headgate -script", "script|load"),
    ("config set maxmemory 1", "out of memory: raise its `maxmemory`"),
])
@pytest.mark.sampled(every=5)
def test_a_redis_that_takes_no_writes_is_named(fleet, tmp_path, command, cause):
    [host] = fleet.hosts
    redis = Redis(fleet.client, REDIS_ADDRESS)
    assert redis.cli(*command.split()) == "OK"
    host.write(fleet.rules(0, {"redis": redis.url, **acl_settings(tmp_path)}))
    finding = redis_finding(host, status=1)
    assert finding["result"] == "error" and cause in finding["message"]
    assert not redis.keys()
    host.start()
    wait_until(lambda: cause in str(host.json("status")["problems"]), cause)


@pytest.mark.parametrize("way", ["tcp", "login", "unix", "tls"])
@pytest.mark.sampled(every=3)
def test_a_redis_with_too_many_clients_is_named(fleet, tmp_path, way):
    redis, tls = tls_redis(fleet) if way == "tls" else (Redis(fleet.client, REDIS_ADDRESS), None)
    only_client = fleet.client.socket(socket.AF_UNIX)
    only_client.connect(str(redis.socket))
    only_client.sendall(b"config set maxclients 1\r\n")
    assert only_client.recv(100) == b"+OK\r\n"
    settings = {"tcp": {}, "login": acl_settings(tmp_path), "tls": {"tls": tls},
                "unix": {"redis": f"unix://{redis.socket}"}}[way]
    assert "max number of clients" in problem_with(fleet, {"redis": redis.url, **settings})


def test_an_eviction_policy_that_can_lose_keys_gets_a_warning(fleet, tmp_path):
    [host] = fleet.hosts
    redis = Redis(fleet.client, REDIS_ADDRESS)
    host.write(fleet.rules(0, {"redis": redis.url}))
    for limit, policy, result in (("0", "allkeys-lru", "ok"), ("1gb", "noeviction", "ok"),
                                  ("1gb", "allkeys-lru", "warning"),
                                  ("1gb", "volatile-ttl", "warning")):
        redis.cli("config", "set", "maxmemory", limit, "maxmemory-policy", policy)
        finding = redis_finding(host)
        assert finding["result"] == result
        assert (policy in finding["message"]) == (result == "warning")
    host.write(fleet.rules(0, {"redis": redis.url, **acl_settings(tmp_path)}))
    assert "eviction policy is unknown" in redis_finding(host)["message"]


def test_tls_without_rediss_gets_a_warning(fleet):
    [host] = fleet.hosts
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url, "tls": {"ca": "ca.pem"}})
    assert "plain text" in host.daemon.log
    assert "plain text" in host.cli("check", "-c", host.rules_path).stderr


def test_damaged_buckets_count_as_full(fleet):
    redis = Redis(fleet.client, REDIS_ADDRESS)
    fleet.start({"redis": redis.url})
    streams = [spread(f"192.0.2.{n}", 300, 1) for n in range(4)]
    with fleet.traffic(streams):
        wait_until(lambda: len(redis.keys("*:web:*")) == 4)
        redis.cli("eval", """
            redis.call('del', KEYS[1]) redis.call('lpush', KEYS[1], 'a list')
            redis.call('set', KEYS[2], string.rep('x', 4e6))
            redis.call('set', KEYS[3], struct.pack('<dddd', -1e300, 1e300, 1e300, 1))
            redis.call('set', KEYS[4], struct.pack('<dddd', 0/0, 0/0, 0/0, 0/0))
            """, 4, *redis.keys("*:web:*"))
        fleet.settles(dict.fromkeys(streams, 100))
    assert not fleet.hosts[0].json("status")["degraded"]


def test_a_server_that_talks_nonsense_harms_nothing(fleet):
    [host] = fleet.hosts
    server = fleet.client.socket()
    server.bind((REDIS_ADDRESS, 6379))
    server.listen()
    host.start(fleet.rules(0, {"redis": f"redis://{REDIS_ADDRESS}"}, [WEB]))

    for answer, cause in ((b"HTTP/1.1 400 Bad Request\r\n", "unreadable"),
                          (b"*2000000000\r\n", "unreadable"),
                          (b"*1\r\n" * 100, "unreadable"),
                          (b"$400000000\r\n" + bytes(3 << 20), "more than 2.0 MiB"),
                          (b"*2\r\n:1\r\n$-1\r\n", "cannot have made"),
                          (b"-MOVED 1 \r\n", "mode: cluster"),
                          (b"-ERR \x1b[2Jboo\r\n", "ERR ?[2Jboo")):
        connection, _ = server.accept()
        with connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.recv(100)
            connection.sendall(b"+PONG\r\n")
            connection.recv(1000)
            try:
                connection.sendall(answer)
            except ConnectionError:
                pass
            wait_until(lambda: cause in str(host.json("status")["problems"]), cause)
    assert host.json("status")["enforcing"]


def test_config_prints_every_key_and_an_idle_section_gets_a_warning(fleet):
    [host] = fleet.hosts
    folder = host.folder
    certify(folder, "ca")
    certify(folder, "client")
    (folder / "password").write_text(PASSWORD)
    settings = {"mode": "sentinel", "redis": [f"rediss://{REDIS_ADDRESS}:1"], "master": "limits",
                "username": "me", "password_file": f"{folder}/password",
                "tls": {"ca": f"{folder}/ca.pem", "cert": f"{folder}/client.pem",
                        "key": f"{folder}/client.key"},
                "namespace": "eu", "host": "edge-7", "interval": "250ms", "outage_after": "3s",
                "max_reports": 2000}
    daemon = host.start(fleet.rules(0, settings, [{**WEB, "scope": "host"}]))
    assert "no rule has `scope: fleet`" in daemon.log
    assert yaml.safe_load(host.cli("config").stdout)["fleet"] == settings
