# SPDX-License-Identifier: MIT
"""`action: respond`, with curl in front and nginx behind."""

import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import packets as p
from harness.capture import SECOND
from harness.nginx import start_nginx
from harness.process import DEADLINE_S, HEADGATE, run, wait_until
from harness.tap import Tap

REQUEST = b"GET / HTTP/1.1\r\nHost: edge\r\n\r\n"
TLS = {"tls": {"ports": [443], "cert": "site.pem", "key": "site.key"}}
PER_SOURCE, IN_ALL, CONNECTION_S = 20, 500, 5
MAX_CONNECTIONS, HANDSHAKES = 3072, 1000


def rules(rate="1/day", responder=None, **keys):
    rule = {"name": "web", "match": {"proto": "tcp", "ports": [80, 443], "new": True},
            "rate": rate, "action": "respond", **keys}
    return {"rules": [rule], **({"responder": responder} if responder else {})}


def make_certificate(folder, name="site"):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=edge", "-addext", "subjectAltName=IP:198.18.0.2,IP:2001:db8:ffff::2",
        "-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem")
    return folder / f"{name}.pem"


class Site:
    """nginx on the edge, and curl on the client."""

    def __init__(self, headgate, link):
        self.link, self.folder = link, headgate.folder
        self.certificate = make_certificate(self.folder)
        start_nginx(link.edge, f"""server {{
            listen 80; listen [::]:80; listen 443 ssl; listen [::]:443 ssl;
            ssl_certificate {self.folder}/site.pem; ssl_certificate_key {self.folder}/site.key;
            location / {{ return 200 "hello\\n"; }} }}""", folder=self.folder)

    def curl(self, *options, scheme="http", version=4, status=0):
        host = self.link.edge_address[4] if version == 4 else f"[{self.link.edge_address[6]}]"
        return self.link.client.run("curl", "-q", "--noproxy", "*", "-sSi", "--cacert",
                                    self.certificate, *options, f"{scheme}://{host}/",
                                    status=status).stdout

    def get(self, *options, **choices):
        """The status code, and the header fields."""
        first, *lines = self.curl(*options, **choices).split("\n\n")[0].splitlines()
        return int(first.split()[1]), dict(line.split(": ", 1) for line in lines)

    def connect(self):
        client = self.link.client.socket()
        client.connect((self.link.edge_address[4], 80))
        return client

    def served(self):
        return len((self.folder / "access.log").read_text().splitlines())


@pytest.fixture
def site(headgate, link):
    return Site(headgate, link)


def start_spent(headgate, site, *arguments, **options):
    """Starts the daemon, and takes the client's one token."""
    headgate.start(*arguments, **options)
    assert site.get()[0] == 200


def responder_pid(headgate):
    wait_until(lambda: headgate.json("status")["responder"]["up"], "the responder")
    return headgate.json("status")["responder"]["pid"]


def is_gone(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def actions(headgate, result):
    return sum(row["packets"] for row in headgate.stats()["actions"] if row["result"] == result)


def await_endings(headgate, result, count):
    wait_until(lambda: headgate.metrics().sum("headgate_responder_connections_total",
                                              result=result) == count, f"{count} {result}")


def read_to_end(client):
    try:
        return b"".join(iter(lambda: client.recv(4096), b""))
    except ConnectionResetError:
        return b""


def test_answers_429_in_place_of_the_gateway(headgate, site):
    tier = {"from": "2001:db8:ffff::/64", "rate": "1.5/h", "burst": 1}
    headgate.start(rules("2/10min", TLS, burst=1, overrides=[tier]))
    for version, quota, window_s in ((4, 2, 600), (6, 3, 7200)):
        began = time.monotonic()
        assert site.get(version=version)[0] == 200
        for scheme in ("http", "https"):
            code, fields = site.get(scheme=scheme, version=version)
            wait = fields["Retry-After"]
            assert 0 <= window_s / quota - int(wait) <= time.monotonic() - began
            assert code == 429 and fields.items() >= {
                "RateLimit-Policy": f'"web";q={quota};w={window_s}',
                "RateLimit": f'"web";r=0;t={wait}', "X-RateLimit-Limit": str(quota),
                "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": wait}.items()
    assert site.served() == 2
    await_endings(headgate, "answered", 4)
    assert headgate.metrics().sum("headgate_packets_total", verdict="respond", reason="web") == 4
    assert "HTTP and HTTPS, 4 answered" in headgate.cli("status").stdout


@pytest.mark.timed
def test_a_client_that_waits_gets_in(headgate, site):
    start_spent(headgate, site, rules("1/2500ms"))
    output = site.curl("--retry", "1")
    assert output.startswith("HTTP/1.1 429") and output.endswith("hello\n")


@pytest.mark.parametrize("algorithm", ["token-bucket", "leaky-bucket", "fixed-window",
                                       "sliding-window", "sliding-log"])
@pytest.mark.timed
@pytest.mark.sampled(every=5)
def test_retry_after_is_enough_and_no_more(headgate, site, algorithm):
    headgate.start(rules("2/3s", algorithm=algorithm))

    def ask():
        client = site.connect()
        client.sendall(REQUEST)
        wait = re.search(rb"Retry-After: (\d+)", client.recv(4096))
        return wait and int(wait[1])

    wait_s = wait_until(ask, "a refusal")
    told = time.monotonic()
    time.sleep(max(wait_s - 1.5, 0))
    assert wait_s == 1 or ask() or time.monotonic() - told > wait_s - 1.4  # unless it overslept
    time.sleep(max(told + wait_s - time.monotonic(), 0))
    assert not ask()


@pytest.mark.timed
def test_odd_clients(headgate, site):
    start_spent(headgate, site, rules(responder=TLS))
    began = time.monotonic()
    silent, dripping = site.connect(), site.connect()

    def exchange(*parts):
        client = site.connect()
        try:
            for part in parts:
                client.sendall(part)
            client.shutdown(socket.SHUT_WR)
        except OSError:
            pass  # it has been cut off
        return read_to_end(client)

    assert exchange(b"\r\nGET / HT", b"TP/1.0\n", b"\n").endswith(b" s.\n")
    assert exchange(b"HEAD / HTTP/1.1\r\n\r\n").endswith(b"\r\n\r\n")
    assert exchange(REQUEST * 3).count(b"HTTP/1.1 429") == 1
    assert exchange(b"SSH-2.0-client\r\n") == b""
    assert exchange(b"GET / HTTP/1.1\r\nCookie: " + b"x" * 70000, b"\r\n\r\n") == b""
    site.curl("--request-target", "/", "--connect-to", "::198.18.0.2:443", status=None)
    (site.folder / "upload").write_bytes(bytes(1_000_000))
    assert site.get("-H", "Expect:", "--data-binary", f"@{site.folder}/upload")[0] == 429
    await_endings(headgate, "bad-request", 3)

    while not select.select([dripping], [], [], 0.2)[0]:
        dripping.send(b"G")
    assert read_to_end(silent) == read_to_end(dripping) == b""
    assert time.monotonic() - began >= CONNECTION_S - 0.1
    await_endings(headgate, "timed-out", 2)
    assert site.served() == 1


@pytest.mark.parametrize("user", ["root", "another user"])
def test_the_responder_has_no_privileges(headgate, site, user):
    wrapper = []
    if user != "root":
        capabilities = "+bpf,+net_admin,+perfmon"
        program = shutil.copy(HEADGATE, headgate.folder)  # the build may be in a private folder
        headgate.pin_dir.mkdir()
        run("chown", "-R", "4321", headgate.folder, headgate.pin_dir)
        wrapper = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups", "--pdeathsig=KILL",
                   f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}",
                   "sh", "-c", f'exec {program} "$@"']
    start_spent(headgate, site, rules(responder=TLS), wrapper=wrapper)
    process = Path(f"/proc/{responder_pid(headgate)}")
    status = {key: value.split() for key, value in
              (line.split(":", 1) for line in (process / "status").read_text().splitlines())}
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    assert {int(status[f"Cap{name}"][0], 16) for name in ("Inh", "Prm", "Eff", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    assert "bpf-map" not in (process / "maps").read_text()
    kinds = {os.readlink(fd).split(":[")[0] for fd in (process / "fd").iterdir()}
    assert kinds <= {"/dev/null", "socket", "pipe", "anon_inode"}  # not "anon_inode:bpf-map"
    assert site.get(scheme="https")[0] == 429


@pytest.mark.parametrize("tls", [False, True])
def test_the_responder_keeps_its_own_bounds(lab, tmp_path, tls):
    """XDP never sends it this much, so the test plays the daemon: see responder/responder.h."""
    pem = make_certificate(tmp_path).read_bytes(), (tmp_path / "site.key").read_bytes()
    channel, far = map(lab.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
    idle, _ = map(lab.enter_context, socket.socketpair())
    channel.settimeout(DEADLINE_S)
    channel.send(struct.pack("32769s32769s", *pem))
    script = 'ulimit -n 4096; ulimit -Sn 1024; exec -a headgate-responder "$0" 3<&0'
    child = lab.enter_context(subprocess.Popen(["bash", "-c", script, HEADGATE], stdin=far))
    lab.callback(child.kill)
    assert channel.recv(1024)[0] == 0

    offered, began = MAX_CONNECTIONS + 50, time.monotonic()
    for _ in range(offered):
        socket.send_fds(channel, [struct.pack("24x64s?7x", b"web", tls)], [idle.fileno()])

    def has_refused_enough():
        busy = struct.unpack("4Q", channel.recv(32))[3]
        seconds = int(time.monotonic()) - int(began) + 1
        return offered - busy <= min(MAX_CONNECTIONS, HANDSHAKES * seconds if tls else offered)

    wait_until(has_refused_enough, "the excess to be refused")
    limits = Path(f"/proc/{child.pid}/limits").read_text()
    assert int(re.search(r"Max open files +(\d+)", limits)[1]) > MAX_CONNECTIONS


def test_no_responder_runs_as_a_root_that_cannot_be_given_up(headgate):
    headgate.start(rules(), wrapper=["setpriv", "--bounding-set=-setuid"])
    status = headgate.json("status")
    assert "CAP_SETUID" in str(status["problems"]) and not status["responder"]["pid"]


def test_without_a_responder_xdp_drops(headgate, site, link):
    start_spent(headgate, site, rules())
    first = responder_pid(headgate)
    os.kill(first, signal.SIGKILL)
    headgate.daemon.wait_for_log("it died (Killed)")
    second = responder_pid(headgate)
    assert second != first and site.get()[0] == 429
    assert headgate.metrics().sum("headgate_responder_restarts_total") == 1

    os.kill(second, signal.SIGSTOP)  # so that only the kernel can end it
    headgate.daemon.stop(signal.SIGKILL)
    wait_until(lambda: is_gone(second), "the responder's end")
    before = actions(headgate, "no-responder")
    assert link.deliver([p.tcp(link.client_address[4], 80)] * 3) == []
    assert actions(headgate, "no-responder") == before + 3

    headgate.start()
    assert (site.get()[0], site.served()) == (429, 1)


def test_a_stalled_responder_is_taken_out(headgate, site, link):
    sources = [f"198.18.0.{host}" for host in range(10, 110)]
    link.client.ip(*(f"address add {source}/24 dev c0" for source in sources))
    start_spent(headgate, site, rules(per="all"))
    pid = responder_pid(headgate)
    os.kill(pid, signal.SIGSTOP)

    def knock():
        for source in sources:
            with link.client.call(socket.socket) as client:
                client.bind((source, 0))
                client.setblocking(False)
                client.connect_ex((link.edge_address[4], 80))
        return actions(headgate, "no-responder")

    wait_until(knock, "XDP to drop")
    assert "does not keep up" in headgate.cli("status").stdout
    os.kill(pid, signal.SIGCONT)
    assert responder_pid(headgate) == pid
    assert (site.get()[0], site.served()) == (429, 1)


def test_nat_does_not_lead_to_the_gateway(lab, headgate, site, link):
    start_spent(headgate, site, rules())
    inner = lab.link(lab.namespace("container"), link.edge, 1)
    link.edge.sysctl("ipv4/ip_forward", 1)
    tap = Tap(inner, lambda frame: frame[12:14] == b"\x08\x00")

    def translate(how):
        link.edge.run("nft", "flush ruleset; table ip nat { chain in { type nat hook prerouting "
                      f"priority -100; tcp dport 443 {how}; }}; }}")

    translate("redirect to 80")
    assert site.get("--connect-to", "::198.18.0.2:443")[0] == 429
    translate(f"dnat to {inner.client_address[4]}")
    site.curl("--connect-to", "::198.18.0.2:443", "--max-time", "3", status=7)
    assert (tap.take(0), site.served()) == ([], 1)
    wait_until(lambda: headgate.metrics().sum("headgate_action_packets_total", action="respond",
                                              result="no-target"))
    assert {row["result"]: row["packets"] for row in headgate.stats()["actions"]} == {
        "done": 1, "no-target": 1}


def test_a_syn_for_a_bridged_guest_is_not_counted_as_answered(headgate, link):
    link.edge.ip("link add br0 type bridge", "link set e0 master br0", "link set br0 up")
    headgate.start({"rules": [{"name": "web", "match": {"proto": "tcp", "new": True},
                               "rate": "1/day", "action": "respond"}]})
    for_guest = bytes.fromhex("020000000077") + p.tcp(p.SOURCE[4], to="198.18.0.77")[6:]
    assert link.deliver([for_guest] * 3) == [for_guest]
    assert headgate.stats()["actions"] == [
        {"action": "respond", "result": "unanswerable", "packets": 2}]


def test_set_and_reload_bring_it_in(headgate, site):
    other = {"name": "all", "rate": "1000/s"}
    start_spent(headgate, site, {"rules": [*rules(action="drop")["rules"], other]})
    assert "responder" not in headgate.json("status")
    assert "new TCP connections" in headgate.cli("set", "all", "action=respond", status=1).stderr
    headgate.cli("set", "web", "action=respond")
    assert site.get()[0] == 429
    pid = responder_pid(headgate)
    headgate.cli("unset", "web")
    assert is_gone(pid)

    headgate.write(rules(responder=TLS))
    headgate.cli("reload")
    assert site.get(scheme="https")[0] == 429
    assert not headgate.json("reload")["changed"]

    # Half of a renewal: it stops a reload, and nothing else.
    renewed = make_certificate(site.folder, "renewed")
    shutil.copy(site.folder / "renewed.key", site.folder / "site.key")
    assert "matching pair" in headgate.cli("reload", status=1).stderr
    headgate.cli("set", "web", "rate=2/day", "burst=1")
    os.kill(responder_pid(headgate), signal.SIGKILL)
    headgate.daemon.wait_for_log("the responder is back")
    assert site.get(scheme="https")[1]["X-RateLimit-Limit"] == "2"

    shutil.copy(renewed, site.certificate)
    assert headgate.json("reload")["changed"]
    assert site.get(scheme="https")[0] == 429


def test_observe_and_pause_divert_nothing(headgate, site):
    start_spent(headgate, site, rules(), "--observe")
    assert site.get()[0] == 200 and "responder" not in headgate.json("status")
    headgate.daemon.stop()
    start_spent(headgate, site, rules())
    headgate.cli("pause")
    assert site.get()[0] == 200


def test_check_reads_the_certificate(headgate):
    folder = headgate.folder
    certificate = make_certificate(folder)
    run("openssl", "pkey", "-in", folder / "site.key", "-aes128", "-passout", "pass:secret",
        "-out", folder / "locked.key")
    (folder / "saved.pem").write_bytes(
        b"\xef\xbb\xbf" + certificate.read_bytes().replace(b"\n", b"\r\n") * 2)
    for keys, words in (({"cert": "saved.pem"}, ""), ({"cert": "absent.pem"}, "cannot open"),
                        ({"cert": "site.key"}, "no certificate"), ({"cert": "."}, "not a PEM"),
                        ({"key": "site.pem"}, "no private key"),
                        ({"key": "locked.key"}, "passphrase")):
        path = headgate.write(rules(responder={"tls": {**TLS["tls"], **keys}}))
        message = headgate.cli("check", "-c", path, status=int(bool(words))).stderr
        assert not words or (words in message and f"{path}:3: " in message)


def test_replay_has_the_budgets_and_needs_no_socket(replay):
    source = p.SOURCE[4]
    odd = [p.tcp(source, flags=p.SYN | p.RST), p.tcp(source, payload=bytes(50), cut=24)]
    forged = [(5 * SECOND, p.tcp(f"10.0.{n // 250}.{n % 250}")) for n in range(600)]
    trace = [(0, frame) for frame in [p.tcp(source), *odd, *[p.tcp(source)] * 25]] + forged
    assert replay.verdicts(rules(per="all"), trace) == [
        "pass admitted", *["drop web"] * 2, *["respond web"] * PER_SOURCE, *["drop web"] * 5,
        *["respond web"] * IN_ALL, *["drop web"] * 100]
