# SPDX-License-Identifier: MIT
"""The clients. Each is a generator that takes a Visit, and runs once for each IP version.

It gets ready, and yields. The flood is then under way, and it does its work. It may yield again,
to wait for the end of the flood. It returns a boolean for each attempt: whether that succeeded.
"""

import asyncio
import contextlib
import itertools
import json
import random
import select
import socket
import subprocess
import threading
import time

from floods import FLOODS, VICTIM
from harness.network import BUFFER_BYTES, SO_RCVBUFFORCE
from harness.process import run, wait_until
from hosts import BGP_PORT, NEW_PORT
from model.floods import dns_query
from rules import CROWDED_FLOOR
from servers import FAMILY, start_nsd

SO_MAX_PACING_RATE = 47
CROWD_USERS, CROWD_S = 300, 3
HEAVY_PER_S = 10 * CROWDED_FLOOR  # Both IP versions together make 20 times the floor.
EDNS_4096 = bytes.fromhex("0000291000000000000000")

CLIENTS = {}
_serial = itertools.count(1)


def client(function=None, *, flood=None, rules=None):
    """With `flood` or `rules`, it runs only under those."""
    def register(function):
        function.flood, function.rules = flood, rules
        CLIENTS[function.__name__.replace("_", "-")] = function
        return function
    return register(function) if function else register


def takes_part(each, rules, flood):
    """Heavy real clients come alone, since all may lose nothing and the CPUs are few."""
    if flood in ("busy", "early-rush"):
        return each.flood == flood
    if each is regular and FLOODS[flood].at_start:
        return False
    return each.flood in (None, flood) and each.rules in (None, rules)


class Visit:
    """What one client needs, for one IP version."""

    def __init__(self, host, version, patience_s, crowd_users):
        self.host, self.version, self.family = host, version, FAMILY[version]
        self.patience_s, self.crowd_users = patience_s, crowd_users
        self.internet, self.lab = host.link.client, host.edge.lab
        self.server = host.address[version]
        self.url_host = self.server if version == 4 else f"[{self.server}]"
        self.sources = []  # Packets from these addresses are this client's,
        self.source_ports = None  # or only those from these ports.
        self.is_first_time = True  # If so, a flood may cost it one retransmission.

    def new_source(self):
        """An address that the host has never seen, in a network of its own."""
        number = next(_serial)
        self.sources.append(f"10.{number >> 8}.{number & 255}.1" if self.version == 4
                            else f"2001:db8:{0x8000 + number:x}::1")
        return self.sources[-1]

    def route_from_new_source(self, selector):
        """For a program that cannot choose its address. `selector` is that of an `ip rule`."""
        source, table = self.new_source(), 1000 + next(_serial)
        [way] = json.loads(self.internet.ip(f"route get {self.server}"))
        via = f"via {way['gateway']}" if "gateway" in way else ""
        self.internet.call(run, "ip", f"-{self.version}", "-batch", "-", input=f"""
            address add {source} dev lo {"nodad" if self.version == 6 else ""}
            route add {self.server} {via} dev {way['dev']} src {source} table {table}
            rule add {selector} lookup {table}""")

    def socket(self, source, kind=socket.SOCK_STREAM):
        made = self.internet.socket(self.family, kind)
        made.settimeout(self.patience_s)
        made.bind((source, 0))
        return made

    def converse(self, *command):
        """Starts a client with pipes for its input and output."""
        child = subprocess.Popen([*self.internet.prefix, *map(str, command)], bufsize=0,
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lab.callback(child.kill)
        return child

    def eventually(self, condition):
        with contextlib.suppress(AssertionError):
            return bool(wait_until(condition, timeout_s=self.patience_s))
        return False

    def receive(self, readers):
        """Yields a message from each of `readers`, or b"" from one that stays silent."""
        deadline = time.monotonic() + self.patience_s
        for reader in readers:
            poll = select.poll()
            poll.register(reader, select.POLLIN)
            ready = poll.poll(1000 * max(deadline - time.monotonic(), 0))
            yield reader.recv(65536) if ready else b""


def _uploads(connection, server, size, bytes_per_s):
    """The pace and the small buffer keep the link's own queue from overflowing."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
    connection.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, bytes_per_s)
    with contextlib.suppress(OSError):
        connection.connect((server, 80))
        connection.sendall(bytes(size))
        connection.shutdown(socket.SHUT_WR)
        return connection.recv(99) == str(size).encode()
    return False


@client
def https(visit):
    """Ten first-time visitors: curl and nginx."""
    requests = [["--next", "--interface", visit.new_source(), "--insecure", "--noproxy", "*",
                 "--max-time", visit.patience_s, f"https://{visit.url_host}/"] for _ in range(10)]
    yield
    pages = visit.internet.run("curl", "--disable", "--parallel", "--parallel-immediate",
                               *sum(requests, [])[1:], status=None, timeout=None).stdout
    return [number < pages.count("hello") for number in range(len(requests))]


@client
def bulk(visit):
    """An upload of 4 MB, at 5,500 packets a second."""
    connection = visit.socket(visit.new_source())
    yield
    return [_uploads(connection, visit.server, 4_000_000, 8_000_000)]


@client
def ssh(visit):
    """An OpenSSH session that is older than the flood, and idle until well into it."""
    def echoes():
        with contextlib.suppress(OSError):
            session.stdin.write(b"hello\n")
            return (bool(select.select([session.stdout], [], [], visit.patience_s)[0]) and
                    session.stdout.read(99) == b"hello\n")
        return False

    visit.is_first_time = False
    session = visit.converse(
        "ssh", "-T", "-F", "none", "-b", visit.new_source(), "-oBatchMode=yes", "-oLogLevel=error",
        "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oIdentityAgent=none",
        "-oPubkeyAuthentication=no", "-oKexAlgorithms=curve25519-sha256", f"visitor@{visit.server}")
    logged_in = echoes()
    yield
    time.sleep(2)
    return [logged_in and all(echoes() for _ in range(5))]


@client
def http3(visit):
    """Three first-time visitors with ngtcp2. The first uploads 2 MB."""
    folders = {60200 + next(_serial): visit.lab.folder("http3") for _ in range(3)}
    for user, folder in folders.items():
        visit.route_from_new_source(f"uidrange {user}-{user}")
        folder.chmod(0o777)
    upload = visit.lab.folder("upload") / "data"
    upload.write_bytes(bytes(2_000_000))
    yield
    for number, (user, folder) in enumerate(folders.items()):
        visit.internet.start(
            "setpriv", f"--reuid={user}", "gtlsclient", "--quiet", "--exit-on-all-streams-close",
            f"--handshake-timeout={visit.patience_s}s", f"--download={folder}",
            *([] if number else [f"--data={upload}"]), visit.server, 443, "https://site/index.html")
    pages = [folder / "index.html" for folder in folders.values()]

    def fetched():
        return [page.exists() and page.read_text() == "hello\n" for page in pages]

    visit.eventually(lambda: all(fetched()))
    return fetched()


@client
def resolver(visit):
    """Unbound, which the host has never seen, looks up 20 names at its NSD."""
    folder, port = visit.lab.folder("unbound"), 5300 + visit.version
    (folder / "unbound.conf").write_text(f"""
        server:
            interface: 127.0.0.1@{port}
            outgoing-interface: {visit.new_source()}
            outgoing-port-avoid: 0-32767
            username: ""
            chroot: ""
            pidfile: ""
            use-syslog: no
            module-config: iterator
            qname-minimisation: no
        stub-zone:
            name: example.com
            stub-addr: {visit.server}""")
    visit.internet.start("unbound", "-d", "-c", folder / "unbound.conf").wait_for_log("start of")
    askers = [visit.internet.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(20)]
    yield
    for number, asker in enumerate(askers):
        asker.sendto(dns_query(random, f"www{number}.example.com"), ("127.0.0.1", port))
        time.sleep(0.08)
    return [socket.inet_aton("192.0.2.80") in answer for answer in visit.receive(askers)]


@client
def own_dns(visit):
    """The host asks a remote NSD 20 times, with no retry. Each answer is three fragments."""
    visit.is_first_time, remote = False, visit.new_source()
    start_nsd(visit.internet, remote)
    askers = [visit.host.namespace.socket(visit.family, socket.SOCK_DGRAM) for _ in range(20)]
    yield
    for asker in askers:
        query = dns_query(random, "large.example.com", kind=16)
        asker.sendto(query[:11] + b"\1" + query[12:] + EDNS_4096, (remote, 53))
        time.sleep(0.05)
    return [len(answer) > 3000 for answer in visit.receive(askers)]


def _x25519_keys():
    """The private and the public key, in hex."""
    text = run("openssl", "genpkey", "-algorithm", "X25519", "-text").stdout
    return ["".join(half.split()).replace(":", "") for half in text.split("priv:")[1].split("pub:")]


def _start_wireguard(visit, namespace, name, address, settings):
    process = namespace.start("env", "GOMAXPROCS=1", "LOG_LEVEL=verbose", "wireguard-go",
                              "--foreground", name)
    process.wait_for_log("UAPI listener started")
    control = namespace.socket(socket.AF_UNIX)
    control.connect(f"/run/wireguard/{name}.sock")
    control.sendall("\n".join(["set=1", *settings, "allowed_ip=0.0.0.0/0", "", ""]).encode())
    assert control.recv(99).startswith(b"errno=0"), process.log
    namespace.ip(f"address add {address}/24 dev {name}", f"link set {name} up")
    process.wait_for_log("Interface state was Down, requested Up, now Up")


@client
def wireguard(visit):
    """A new peer with wireguard-go sends 2 MB through its tunnel, at 2,000 packets a second."""
    version = visit.version
    port, near, far = 51820 + version, f"192.168.{version}.1", f"192.168.{version}.2"
    (near_private, near_public), (far_private, far_public) = _x25519_keys(), _x25519_keys()
    visit.route_from_new_source(f"ipproto udp dport {port}")
    _start_wireguard(visit, visit.host.namespace, f"far{version}", far, [
        f"private_key={far_private}", f"listen_port={port}", f"public_key={near_public}"])
    _start_wireguard(visit, visit.internet, f"near{version}", near, [
        f"private_key={near_private}", f"public_key={far_public}",
        f"endpoint={visit.url_host}:{port}"])
    connection = visit.internet.socket()
    connection.settimeout(visit.patience_s)
    yield
    return [_uploads(connection, far, 2_000_000, 2_800_000)]


@client
def syslog(visit):
    """`logger`, which was logging before the flood, sends 100 lines that get no answer."""
    def log(count, gap_s):
        for _ in range(count):
            logger.stdin.write(b"hello\n")
            time.sleep(gap_s)
        return [b"hello" in line for line in visit.receive([collector] * count)]

    visit.is_first_time = False
    visit.route_from_new_source("ipproto udp dport 514")
    collector = visit.host.namespace.socket(visit.family, socket.SOCK_DGRAM)
    collector.bind((visit.host.local[visit.version], 514))
    logger = visit.converse("logger", "--udp", "--server", visit.server, "--port", 514)
    earlier = log(1, 0) + log(2, 0.3)
    yield
    return earlier + log(100, 0.015)


@client(rules="protect")
def slow_sender(visit):
    """A new sender has an unused port, and gets no answer. Only its first datagram may be lost."""
    sender = visit.socket(visit.new_source(), socket.SOCK_DGRAM)
    collector = visit.host.namespace.socket(visit.family, socket.SOCK_DGRAM)
    port = 51821 + visit.version
    collector.bind((visit.host.local[visit.version], port))
    yield
    for number in range(20):
        sender.sendto(bytes([number]), (visit.server, port))
        time.sleep(0.1)
    arrived = set(itertools.takewhile(lambda datagram: datagram and datagram[0] < 19,
                                      visit.receive([collector] * 20)))
    return [bytes([number]) in arrived for number in range(1, 19)]


def _start_bird(namespace, number, local, neighbour, options):
    folder = namespace.lab.folder("bird")
    (folder / "bird.conf").write_text(f"""
        log stderr all; debug protocols {{ states }}; router id 192.0.2.{number};
        protocol bgp peer {{
            local {local} as {64500 + number}; neighbor {neighbour} port {BGP_PORT} external;
            multihop; strict bind; password "scenarios"; {options};
            ipv4 {{ import all; export none; }};
        }}""")
    bird = namespace.start("bird", "-f", "-c", folder / "bird.conf", "-s", folder / "control")
    bird.wait_for_log("Started")
    return bird


@client
def bgp(visit):
    """BIRD opens a multihop session with TCP-MD5."""
    source, router = visit.new_source(), visit.host.link.edge_address[visit.version]
    listener = _start_bird(visit.host.edge, 1, router, source, "passive")
    yield
    _start_bird(visit.internet, 2, source, router, "connect delay time 1")
    return [visit.eventually(lambda: "peer: State changed to up" in listener.log)]


def _fetch_all(visit, connections, seconds, port=443, expected=b"hello", is_over=lambda: False):
    """Connects each of some bound sockets, evenly over `seconds` or until it `is_over`.

    To save the CPUs they speak no TLS, which nginx is set to allow.
    """
    async def fetch(connection):
        loop = asyncio.get_running_loop()
        await loop.sock_connect(connection, (visit.server, port))
        if port == 443:
            await loop.sock_sendall(connection, b"GET / HTTP/1.1\r\nHost: site\r\n\r\n")
        return expected in await loop.sock_recv(connection, 999)

    async def attempt(connection):
        connection.setblocking(False)
        with connection, contextlib.suppress(OSError, asyncio.TimeoutError):
            return await asyncio.wait_for(fetch(connection), visit.patience_s)
        return False

    async def arrive():
        attempts, due_s = [], time.monotonic()
        for connection in itertools.takewhile(lambda _: not is_over(), connections):
            attempts.append(asyncio.create_task(attempt(connection)))
            due_s += seconds / len(connections)
            await asyncio.sleep(due_s - time.monotonic())
        return await asyncio.gather(*attempts)

    return asyncio.run(arrive())


@client
def crowd(visit):
    """300 users behind one address connect within 3 s; fewer if its limit allows fewer."""
    source = visit.new_source()
    connections = [visit.socket(source) for _ in range(visit.crowd_users)]
    yield
    return _fetch_all(visit, connections, CROWD_S)


def _strangers(visit, count):
    return [visit.socket(visit.new_source()) for _ in range(count)]


@client(rules="protect")
def regular(visit):
    """Visitors who were served before the flood."""
    visit.is_first_time = False
    earlier = _fetch_all(visit, _strangers(visit, 5), 0.1)
    connections = [visit.socket(source) for source in visit.sources]
    yield
    return earlier + _fetch_all(visit, connections, 2)


@client(rules="protect")
def bystander(visit):
    """First-time visitors of a service that is in use, and is not flooded."""
    visit.is_first_time, connections = False, _strangers(visit, 4)
    earlier = _fetch_all(visit, connections[:1], 0, port=22, expected=b"SSH-2.0")
    yield
    return earlier + _fetch_all(visit, connections[1:], 2, port=22, expected=b"SSH-2.0")


@client(rules="protect")
def afterwards(visit):
    """First-time visitors, a second after the flood."""
    visit.is_first_time, connections = False, _strangers(visit, 10)
    yield
    yield
    time.sleep(1)
    return _fetch_all(visit, connections, 0.1)


@client(flood="rush")
def newcomers(visit):
    """A sudden crowd of first-time visitors."""
    connections = _strangers(visit, 2 * HEAVY_PER_S)
    yield
    return _fetch_all(visit, connections, 2)


@client(flood="early-rush")
def early_crowd(visit):
    """First-time visitors keep coming while headgate starts, and for two seconds more."""
    def is_over():
        return time.monotonic() > visit.host.filtered_since_s + 2

    connections = _strangers(visit, 12 * HEAVY_PER_S)
    yield
    results = _fetch_all(visit, connections, 12, is_over=is_over)
    assert is_over(), "the crowd ended before headgate had started"
    return results


@client(flood="busy")
def new_service(visit):
    """A port opens, and has a crowd at once."""
    def greet():
        while True:
            with listener.accept()[0] as connection:
                connection.send(b"hello")

    connections = _strangers(visit, 2 * HEAVY_PER_S)
    yield
    listener = visit.host.namespace.call(
        socket.create_server, (visit.host.local[visit.version], NEW_PORT), family=visit.family,
        backlog=4096)
    threading.Thread(target=greet, daemon=True).start()
    return _fetch_all(visit, connections, 2, port=NEW_PORT)


def _send_heavily(senders, message, to):
    """The sockets take turns for three seconds."""
    start_s = time.monotonic()
    for number in range(3 * HEAVY_PER_S):
        senders[number % len(senders)].sendto(message, to)
        time.sleep(max(start_s + number / HEAVY_PER_S - time.monotonic(), 0))


@client(flood="busy")
def busy_resolver(visit):
    """One address that the host has never seen asks its NSD from 500 ports."""
    source = visit.new_source()
    askers = [visit.socket(source, socket.SOCK_DGRAM) for _ in range(HEAVY_PER_S)]
    yield
    _send_heavily(askers, dns_query(random, "www.example.com"), (visit.server, 53))
    return [socket.inet_aton("192.0.2.80") in answer for answer in visit.receive(askers * 3)]


@client(flood="busy")
def stream(visit):
    """A new sender's datagrams get no answer, as with video."""
    sender = visit.socket(visit.new_source(), socket.SOCK_DGRAM)
    collector = visit.host.namespace.socket(visit.family, socket.SOCK_DGRAM)
    collector.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    collector.bind((visit.host.local[visit.version], 514))
    yield
    _send_heavily([sender], bytes(1200), (visit.server, 514))
    return [bool(datagram) for datagram in visit.receive([collector] * 3 * HEAVY_PER_S)]


@client(flood="busy")
def office(visit):
    """5,000 users behind one address."""
    source = visit.new_source()
    connections = [visit.socket(source) for _ in range(5000)]
    yield
    return _fetch_all(visit, connections, 5000 / HEAVY_PER_S)


def _victim_sockets(visit, count):
    """Three clients share the address. All bind before any closes, so their ports differ."""
    visit.sources = [VICTIM[visit.version]]
    sockets = [visit.socket(*visit.sources) for _ in range(count)]
    visit.source_ports = [each.getsockname()[1] for each in sockets]
    return sockets


@client(flood="own")
def victim(visit):
    """The forged address itself, on the flooded port. The flood has spent its budget."""
    connections = _victim_sockets(visit, 10)
    yield
    return _fetch_all(visit, connections, 2)


@client(flood="own")
def victim_22(visit):
    """The forged address, on another port."""
    connections = _victim_sockets(visit, 5)
    yield
    time.sleep(1.5)
    return _fetch_all(visit, connections, 0.5, port=22, expected=b"SSH-2.0")


@client(flood="own")
def victim_after(visit):
    """The forged address, on the flooded port, a second after the flood."""
    visit.is_first_time = False
    connections = _victim_sockets(visit, 5)
    yield
    yield
    time.sleep(1)
    return _fetch_all(visit, connections, 0.3)
