# SPDX-License-Identifier: MIT
"""The servers that floods aim at, or that several clients share."""

import contextlib
import socket
import threading
from pathlib import Path

from harness.nginx import start_nginx
from harness.process import run
from harness.site import start_http3

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}

LARGE_RECORD = " ".join(['"' + "x" * 250 + '"'] * 12)
ZONE = f"""$ORIGIN example.com.
@ 60 SOA ns hostmaster 1 60 60 60 60
@ 60 NS ns
* 60 A 192.0.2.80
large 60 TXT {LARGE_RECORD}
"""


def start_all(host):
    namespace = host.namespace
    for address in host.local.values():
        # A small window keeps uploads from overflowing the link's queue.
        cert, key = start_http3(namespace, address, options=["--max-data=48K", "--max-window=48K"])
    options = "ssl reuseport backlog=4096" if host.web_workers else "ssl"
    start_nginx(namespace, f"""server {{
        listen 443 {options}; listen [::]:443 {options};
        ssl_certificate {cert}; ssl_certificate_key {key};
        error_page 497 =200 /; return 200 "hello\\n"; }}""", workers=host.web_workers)
    start_nsd(namespace, *host.local.values())
    start_sshd(namespace)
    start_sink(namespace)


def start_nsd(namespace, *addresses):
    """It is authoritative for example.com, in which large.example.com needs three fragments."""
    folder = namespace.lab.folder("nsd")
    (folder / "zone").write_text(ZONE)
    (folder / "nsd.conf").write_text("\n".join([
        "server:", *(f"ip-address: {address}" for address in addresses),
        *(f'{key}: ""' for key in ("username", "database", "pidfile", "xfrdfile", "zonelistfile")),
        f"zonesdir: {folder}", f"xfrdir: {folder}", "ipv4-edns-size: 4096", "ipv6-edns-size: 4096",
        "rrl-ratelimit: 0", "rrl-size: 1", "remote-control:", "control-enable: no",
        "zone:", "name: example.com", "zonefile: zone", ""]))
    namespace.start("nsd", "-d", "-c", folder / "nsd.conf").wait_for_log("nsd started")


def start_sshd(namespace):
    """It echoes what the user `visitor` types. That user exists only in this mount namespace."""
    folder = namespace.lab.folder("sshd")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    users = Path("/etc/passwd").read_text()
    (folder / "passwd").write_text(f"{users}visitor::60123:60123::/:/bin/sh\n")
    run("mount", "--bind", folder / "passwd", "/etc/passwd")
    run("mkdir", "/run/sshd")
    namespace.start("/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", folder / "key",
                    "-oPermitEmptyPasswords=yes", "-oAllowUsers=visitor", "-oForceCommand=cat",
                    "-oPidFile=none").wait_for_log("listening on :: port 22")


def start_sink(namespace):
    """On port 80, it reads all that a client sends, and answers with the number of bytes."""
    def swallow(connection):
        with connection, contextlib.suppress(OSError):
            count = sum(map(len, iter(lambda: connection.recv(1 << 20), b"")))
            connection.sendall(str(count).encode())

    def accept():
        while True:
            threading.Thread(target=swallow, args=listener.accept()[:1], daemon=True).start()

    listener = namespace.call(socket.create_server, ("", 80), family=socket.AF_INET6,
                              dualstack_ipv6=True)
    threading.Thread(target=accept, daemon=True).start()
