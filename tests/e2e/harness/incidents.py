# SPDX-License-Identifier: MIT
"""Floods that open an incident, and a receiver for `notify`."""

import contextlib
import http.server
import json
import ssl
import threading
import time

from .packets import tcp
from .process import run, wait_until

PROTECT = {"sources": 1024, "protect": {"floor": "100/s"}, "rules": []}
FORGED = 1 << 22  # sources, so that none comes twice
PORT = 8099
SECRET = "T0P-s3cret"
URL = f"http://127.0.0.1:{PORT}/{SECRET}"
DIRECT = ["env", "no_proxy=*"]  # a daemon's wrapper


def ahead(seconds):
    """A wrapper that sets a daemon's wall clock forward."""
    return [*DIRECT, "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "--exclude-monotonic", "-f",
            f"+{seconds}"]


LATER = ahead(400)  # by when an open incident has been quiet for long enough


def syn_flood(link, rate=4000, seconds=2, source="10.0.0.0"):
    return link.flood(tcp(source, to=link.edge_address[4]), rate=rate, seconds=seconds,
                      sources=FORGED)


def listed(headgate, *arguments):
    return headgate.json("incidents", *arguments)["incidents"]


def described(headgate):
    """Waits for the newest incident to have vectors, and returns it."""
    return wait_until(lambda: [one for one in listed(headgate)[:1] if one["vectors"]],
                      "an incident")[0]


def settled(headgate):
    """Waits until the newest incident has had two calm seconds, and returns it in full."""
    def full():
        incident = headgate.json("incident", described(headgate)["id"])
        time.sleep(0.1)
        return incident["timeline"][-1]["time"] > incident["latest"] and incident
    return wait_until(full, "the flood's end")


def server_tls(certificate, name):
    """Writes a certificate for a name such as "IP:127.0.0.1", and returns a Receiver's `tls`."""
    key = certificate.with_suffix(".key")
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=hook", "-addext",
        f"subjectAltName={name}", "-out", certificate, "-keyout", key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls


class Receiver:
    """Takes POSTs on a namespace's loopback. It answers with `status`, once `answers` is set."""

    def __init__(self, namespace, tls=None):
        self.messages, self.attempts, self.status = [], [], 200
        self.answers = threading.Event()
        self.answers.set()
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.attempts.append((time.monotonic(), self.path))
                receiver.answers.wait()
                status = receiver.status
                if status == 200:
                    receiver.messages.append(message)
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.end_headers()

            def log_message(self, *_):
                pass

        server = namespace.call(http.server.ThreadingHTTPServer, ("127.0.0.1", PORT), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        for finish in (server.server_close, server.shutdown, self.answers.set):
            namespace.lab.callback(finish)

    @property
    def events(self):
        return [message["event"] for message in self.messages]
