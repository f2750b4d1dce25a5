# SPDX-License-Identifier: MIT
"""Real servers at a link's edge, and their real clients: nginx, ngtcp2's HTTP/3, and dnsmasq."""

import collections
import concurrent.futures
import os
import socket
import ssl
import threading
import time

from .nginx import start_nginx
from .process import run, wait_until

QUERY = bytes.fromhex("01000001000000000000") + b"\3www\7example\3com\0\0\1\0\1"
PATIENCE_S = 5


def start_resolver(namespace):
    """It answers for example.com."""
    resolver = namespace.start("/usr/sbin/dnsmasq", "--no-daemon", "--conf-file=/dev/null",
                               "--no-resolv", "--no-hosts", "--address=/example.com/192.0.2.80")
    resolver.wait_for_log("started")


def resolves(namespace, server, connected=True, patience_s=PATIENCE_S):
    """Asks once, from a new socket."""
    family = socket.AF_INET6 if ":" in server else socket.AF_INET
    query = os.urandom(2) + QUERY
    with namespace.call(socket.socket, family, socket.SOCK_DGRAM) as asker:
        asker.settimeout(patience_s)
        if connected:
            asker.connect((server, 53))
        asker.sendto(query, (server, 53))
        try:
            return asker.recv(512)[:2] == query[:2]
        except TimeoutError:
            return False


def start_http3(namespace, address, port=443, options=()):
    """Returns the paths of its certificate and key."""
    folder = namespace.lab.folder("site")
    cert, key = folder / "cert.pem", folder / "key.pem"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
        "-nodes", "-subj", "/CN=site", "-out", cert, "-keyout", key)
    (folder / "index.html").write_text("hello\n")
    namespace.start("/usr/sbin/gtlsserver", "--quiet", "--timeout=5m", "--htdocs", folder, *options,
                    address, port, key, cert)
    wait_until(lambda: f":{port} " in namespace.run("ss", "-uln").stdout, "the HTTP/3 server")
    return cert, key


def http3_command(address, *options):
    return ["gtlsclient", "--exit-on-all-streams-close", "--no-quic-dump", *options, address, 443,
            "https://site/index.html"]


def fetches_http3(namespace, address, patience_s=PATIENCE_S):
    command = http3_command(address, f"--timeout={patience_s}s")
    return "[:status: 200]" in namespace.run(*command, status=None).stderr


class Site:
    def __init__(self, link):
        self.link = link
        cert, key = start_http3(link.edge, link.edge_address[4])
        start_nginx(link.edge, f"""server {{
            listen 443 ssl; listen [::]:443 ssl; ssl_certificate {cert}; ssl_certificate_key {key};
            return 200 "hello\\n"; }}""")
        start_resolver(link.edge)

    def https(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        try:
            with context.wrap_socket(self.link.client.call(
                    socket.create_connection, (self.link.edge_address[4], 443), PATIENCE_S)) as tls:
                tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return tls.recv(99).startswith(b"HTTP/1.1 200")
        except OSError:
            return False

    def http3(self):
        return fetches_http3(self.link.client, self.link.edge_address[4])

    def dns(self):
        return resolves(self.link.client, self.link.edge_address[4])


class Visitors:
    """Calls each of `requests` again and again, each on a thread, until the end of a `with`."""

    def __init__(self, *requests, pause_s=0.03):
        self.results = collections.defaultdict(list)  # of (start by time.monotonic(), success)
        self._stopped = threading.Event()
        self._threads = concurrent.futures.ThreadPoolExecutor(len(requests))
        self._visits = [self._threads.submit(self._visit, each, pause_s) for each in requests]

    def _visit(self, request, pause_s):
        while not self._stopped.wait(pause_s):
            self.results[request].append((time.monotonic(), request()))

    def since(self, start):
        """For each request, whether its calls from `start` on succeeded."""
        return [[ok for at, ok in results if at >= start]
                for results in list(self.results.values())]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._threads.shutdown()
        for visit in self._visits:
            visit.result()
