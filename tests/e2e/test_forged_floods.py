# SPDX-License-Identifier: MIT
"""The recommended files, with real servers and clients under three forged floods at once."""

import os
import random
import re
import socket
import time

import yaml

from harness.nginx import start_nginx
from harness.packets import ACK, fragments, tcp, udp
from harness.process import DEADLINE_S, REPOSITORY, wait_until
from harness.service import WITH_UNIT_CAPABILITIES
from harness.site import http3_command, resolves, start_http3, start_resolver
from harness.tap import accept_xdp_frames
from model.floods import GAME_QUERY, SYN_OPTIONS, any_port, forged

IS_SMALL = "HEADGATE_VM" in os.environ
CAP = 10 if IS_SMALL else 100
CLIENTS, QUIC_CLIENTS = (20, 2) if IS_SMALL else (200, 5)
BACKLOG = 32


def example(name):
    config = yaml.safe_load((REPOSITORY / "docs/examples" / name).read_text())
    del config["allow"]
    return config | {"sources": 16384}


def web_edge_with_a_small_floor():
    return example("web-edge.yaml") | {"protect": {"floor": f"{CAP}/s"}}


def forged_frames(rng):
    """Each kind is as a real client would send it. A segment comes again only after 7 s, which is
    no retry. Any later datagram is a return, so those outlast the test."""
    def source():
        return forged(rng) if rng.random() < 0.5 else (
            f"2001:db8:{rng.randrange(9999)}:{rng.randrange(9999)}::1")

    def datagram():
        if rng.random() < 0.5:
            return udp(source(), 443, source_port=any_port(rng), payload=b"@" + rng.randbytes(60))
        return udp(source(), any_port(rng), source_port=53, payload=rng.randbytes(300))

    segments = [
        (tcp(source(), 80, source_port=any_port(rng), tcp_options=SYN_OPTIONS),
         tcp(source(), 80, ACK, source_port=any_port(rng), acknowledged=rng.getrandbits(32)))
        for _ in range(7 * 20 * CAP)]
    return [frame for pair in segments * (8 if IS_SMALL else 4) for frame in (*pair, datagram())]


def get(connection):
    connection.sendall(b"GET / HTTP/1.1\r\nHost: site\r\n\r\n")
    return connection.recv(999).endswith(b"hello\n")


def test_real_clients_keep_everything_under_floods_of_twenty_times_the_caps(headgate, link):
    def connect(version):
        return link.client.call(socket.create_connection, (link.edge_address[version], 80),
                                DEADLINE_S)

    accept_xdp_frames(link)
    link.edge.ip(f"route add 0.0.0.0/1 via {link.client_address[4]}",
                 f"route add 2001:db8::/32 via {link.client_address[6]}")
    start_nginx(link.edge, f"""server {{ listen 80 backlog={BACKLOG};
        listen [::]:80 backlog={BACKLOG}; keepalive_timeout 300; return 200 "hello\\n"; }}""")
    start_http3(link.edge, link.edge_address[4])
    start_resolver(link.client)
    headgate.start(web_edge_with_a_small_floor(), wrapper=WITH_UNIT_CAPABILITIES)
    for version in (4, 6):
        connect(version).close()
    frames = forged_frames(random.Random(0))
    kept_open = [link.client.lab.enter_context(connect(version)) for version in (4, 6)]
    quic = [link.client.start(*http3_command(link.edge_address[4], "--timeout=5m", "-n", 100,
                                             f"--delay-stream={20 if IS_SMALL else 3}s"))
            for _ in range(QUIC_CLIENTS)]
    for client in quic:
        client.wait_for_log("QUIC handshake has been confirmed")

    start_s = time.monotonic()
    flood = link.play(frames, 3 * 20 * CAP, seconds=600)
    wait_until(lambda: headgate.stats()["refused"] > 2 * CAP, "the caps to be reached")
    for number in range(CLIENTS):
        with connect((4, 6)[number % 2]) as client:
            assert get(client) and get(kept_open[number % 2])
        assert resolves(link.edge, link.client_address[(4, 6)[number % 2]], number % 3,
                        DEADLINE_S)
    for client in quic:
        assert client.wait(5 * DEADLINE_S) == 0 and client.log.count("[:status: 200]") == 100
    sent, elapsed_s = flood.stop(), time.monotonic() - start_s
    link.deliver([])

    # The flood meets four budgets: those of two services, of idle ports, and of strays.
    assert sent - headgate.stats()["refused"] <= 4 * CAP * (2 + elapsed_s) + 0.03 * sent


def test_the_udp_server_file_keeps_its_own_dns_and_its_players(headgate, link):
    start_resolver(link.client)
    headgate.start(example("udp-server.yaml") | {"protect": {"floor": "200/s"}})
    assert not re.search("warning: .*yaml", headgate.daemon.log)
    queries = [udp("198.51.100.1", 27015, payload=GAME_QUERY)] * 300
    joining = [udp("198.51.100.1", 27015, payload=b"\xff\xff\xff\xffqconnect")] * 100
    reflected = [frame for number in range(1000) for frame in fragments(
        "198.51.100.2", 27015, source_port=53, size=3000, identity=number)]
    link.edge.udp_server(27015)
    start_s = time.monotonic()
    passed = link.deliver(reflected)
    assert len(passed) <= 3 * 250 * (1 + time.monotonic() - start_s)
    time.sleep(0.1)
    assert link.deliver(queries + joining)[-100:] == joining
    assert headgate.json("list", "bans")["bans"] == []
    assert resolves(link.edge, link.client_address[4], patience_s=DEADLINE_S)
