# SPDX-License-Identifier: MIT
"""`established` and `returning`: who earns them, wherever the server sits, and who never does."""

import json
import os
import socket
import struct
import time

import pytest

from harness import guests
from harness.packets import ACK, DOT1Q, FIN, PSH, RST, SYN, tagged, tcp, udp
from harness.process import FIRST_RELEASE, wait_until
from harness.site import fetches_http3, http3_command, resolves, start_http3, start_resolver
from harness.tap import Tap

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
FORGED = "198.18.0.77"
PROBE_PORT = 9
HAS_TCX = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 6)

# Only the first packet of a handshake passes without being spared.
STRICT = """
    sources: 1024
    rules:
      - {name: probe, match: {proto: udp, ports: 9}, always: drop, spare: [returning]}
      - {name: new, match: {new: true}, always: pass}
      - {name: open-port, match: {proto: udp, ports: 7, length: 100-1500}, always: pass}
      - {name: rest, match: {proto: [tcp, udp]}, always: drop, spare: [established]}
"""

everywhere = pytest.mark.parametrize("place", guests.PLACES, ids=lambda place: place.__name__)


def is_returning(link, source):
    """The last rule drops the probe either way, so the first one's counter tells."""
    before = link.headgate.rule("probe")["spared"]
    link.deliver([udp(source, PROBE_PORT)])
    return link.headgate.rule("probe")["spared"] > before


@pytest.fixture(autouse=True)
def forger(headgate, link):
    """Replies to the forged address leave the edge, and nobody gets them."""
    link.headgate = headgate
    link.edge.ip(f"neighbour add {FORGED} lladdr 02:00:00:00:00:77 dev {link.name}")


def listen(namespace, port):
    listener = namespace.socket(socket.AF_INET6)
    listener.bind(("", port))
    listener.listen(4096)
    return listener


def connect(namespace, address, listener):
    client = namespace.socket(FAMILY[6 if ":" in address else 4])
    client.connect((address, 443))
    return client, namespace.lab.enter_context(listener.accept()[0])


def talk(speaker, hearer):
    hearer.settimeout(speaker.gettimeout() or 30)
    speaker.sendall(b"hello")
    assert hearer.recv(9) == b"hello"


def used_entries(headgate):
    return headgate.json("status")["tables"]["connections"]["used"]


def start_and_read_conntrack(headgate, link, server, listener):
    """That reading runs beside the traffic, and would add a NAT connection that opens meanwhile.
    An older connection shows when it has ended, by its entries, which are counted together."""
    talk(*connect(link.client, server.address[4], listener))
    headgate.start(STRICT)
    wait_until(lambda: used_entries(headgate) >= 2, "the older connection")


def egress_filters(link):
    return link.edge.run("tc", "filter", "show", "dev", link.name, "egress").stdout.count("handle")


def egress_programs(headgate, link):
    return egress_filters(link) + len(list(headgate.pin_dir.glob("egress-*")))


@everywhere
def test_tcp_is_spared_from_the_last_ack_of_its_handshake(headgate, link, place):
    server = place(link)
    listener, remote = listen(server.namespace, server.port), listen(link.client, 443)
    headgate.start(STRICT)
    for version, cookies in ((4, 1), (6, 2), (6, 1), (4, 2)):
        server.namespace.sysctl("ipv4/tcp_syncookies", cookies)
        client, served = connect(link.client, server.address[version], listener)
        assert is_returning(link, link.client_address[version])
        talk(client, served)
        talk(served, client)
        talk(*reversed(connect(server.namespace, link.client_address[version], remote)))
    assert headgate.rule("rest")["limited"] == headgate.rule("probe")["spared"] == 4


@everywhere
def test_own_queries_are_answered_and_reflections_dropped(headgate, link, place):
    asker = place(link).namespace
    start_resolver(link.client)
    headgate.start(STRICT)
    for resolver in link.client_address.values():
        assert resolves(asker, resolver) and resolves(asker, resolver, connected=False)
        assert link.deliver([udp(resolver, 20000, source_port=53)]) == []
        assert not is_returning(link, resolver)


@pytest.mark.parametrize("version", [4, 6])
def test_a_request_that_leaves_in_fragments_is_answered(headgate, link, version):
    headgate.start(STRICT)
    server, asker = (side.socket(FAMILY[version], socket.SOCK_DGRAM)
                     for side in (link.client, link.edge))
    server.bind(("", 5060))
    asker.sendto(bytes(2000), (link.client_address[version], 5060))
    server.sendto(b"answer", server.recvfrom(2000)[1])
    assert asker.recv(100) == b"answer"


def test_a_peer_can_finish_long_after_this_side_has_closed(headgate, link):
    listener = listen(link.edge, 443)
    headgate.start(STRICT)
    client, server = connect(link.client, link.edge_address[4], listener)
    server.close()
    wait_until(lambda: "timewait" in link.edge.run("ss", "-Hto", "state", "fin-wait-2").stdout,
               "the kernel to keep only a small socket")
    peer, port = client.getsockname()
    last_words = tcp(peer, 443, PSH | ACK, source_port=port, payload=b"bye", sequence=1 << 31)
    assert link.deliver([last_words]) == [last_words]
    client.close()
    wait_until(lambda: not link.client.run("ss", "-Ht", "state", "last-ack").stdout, "the last ACK")


@everywhere
def test_quic_is_spared_once_the_client_has_proved_its_address(headgate, link, place):
    server = place(link)
    start_http3(server.namespace, "0.0.0.0", server.port)
    headgate.start(STRICT)
    assert fetches_http3(link.client, server.address[4])
    assert headgate.rule("rest")["limited"] == 0 < headgate.rule("rest")["spared"]
    assert is_returning(link, link.client_address[4])


def sent_to_the_forged(link):
    return Tap(link, lambda frame: frame[30:34] == socket.inet_aton(FORGED))


def test_a_blind_forger_gains_nothing_from_tcp(headgate, link):
    listen(link.edge, 443)
    link.client.ip(f"link set {link.client_name} promisc on")
    headgate.start(STRICT.replace("{new: true}", "{not: {tcp_flags: psh}}"))
    replies = sent_to_the_forged(link)
    link.deliver([tcp(FORGED)])
    [sequence] = struct.unpack_from("!I", replies.take(1)[0], 38)
    # A segment outside the window draws a bare ACK from the half-open connection.
    link.deliver([tcp(FORGED, 443, 0, sequence=1 << 30)])
    wait_until(lambda: any(frame[47] == ACK for frame in replies.take(1)), "the bare ACK")
    guesses = [tcp(FORGED, 443, flags | PSH, sequence=2, acknowledged=(sequence + miss) % 2**32)
               for flags in (ACK, ACK | FIN, ACK | RST, ACK | SYN) for miss in (-1, 0, 3, 1000)]
    assert link.deliver(guesses) == [] and not is_returning(link, FORGED)
    assert link.deliver([tcp(FORGED, 443, ACK | PSH, sequence=2, acknowledged=sequence + 1)])
    assert is_returning(link, FORGED)


def long_header(destination, source):
    return b"\xe0\0\0\0\1" + b"".join(
        bytes([len(each)]) + each for each in (destination, source)) + os.urandom(99)


def ids_of(packet):
    end = 6 + packet[5]
    return packet[6:end], packet[end + 1:end + 1 + packet[end]]


def test_a_blind_forger_gains_nothing_from_quic(headgate, link):
    def send(*payloads):
        link.deliver([udp(FORGED, 443, payload=payload) for payload in payloads])

    with link.edge.udp_server(443) as recorder:
        client = link.client.start(*http3_command(link.edge_address[4], "--quiet"))
        initial = recorder.recv(2000)
        client.kill()
    start_http3(link.edge, "0.0.0.0")
    headgate.start(STRICT.replace("{new: true}", "{proto: udp, ports: 443}"))
    replies = sent_to_the_forged(link)
    send(initial)
    _, servers_id = ids_of(replies.take(1)[0][42:])
    # These draw Version Negotiation, and stateless resets.
    send(initial[:1] + b"\x1a\x2a\x3a\x4a" + initial[5:],
         *(b"\x40same" + bytes(20) + os.urandom(99) for _ in range(3)))
    replies.take(1)
    send(initial, *(long_header(guess, b"") for guess in (*ids_of(initial), servers_id[:-1])))
    assert not is_returning(link, FORGED)
    send(long_header(servers_id, b""))
    assert is_returning(link, FORGED)


@pytest.mark.parametrize("port", [7, 443])
def test_a_reply_proves_nothing_even_if_it_is_an_echo(headgate, link, port):
    server = link.edge.udp_server(port)
    headgate.start(STRICT.replace("ports: 7,", f"ports: {port},"))
    ids = [b"A" * 8, b"B" * 8]
    for source_port in (40000, 53):
        for payload in (long_header(*ids), long_header(*reversed(ids)), long_header(*ids),
                        b"\x40same" + os.urandom(99), b"\x40same" + os.urandom(99)):
            assert link.deliver([udp(FORGED, port, source_port=source_port, payload=payload)])
            server.sendto(*server.recvfrom(2000))
        assert link.deliver([udp(FORGED, port, source_port=source_port)]) == []
    assert not is_returning(link, FORGED)


def test_a_late_reply_of_a_known_server_is_no_request(headgate, link):
    server = link.edge.udp_server(7)
    headgate.start(STRICT)
    link.deliver([udp(FORGED, 7, payload=bytes(99))])
    server.sendto(*server.recvfrom(2000))
    for port in (7, 53, 50000):
        server.sendto(b"late", (f"::ffff:{FORGED}", port))
        assert link.deliver([udp(FORGED, 7, source_port=port)]) == []


def test_a_flood_in_the_resolvers_name_does_not_spoil_later_queries(headgate, link):
    headgate.start(STRICT.replace("ports: 7,", "source_ports: 53,"))
    asker = link.edge.udp_server(50000)
    assert link.deliver([udp(FORGED, 50000, source_port=53, payload=bytes(99))])
    time.sleep(0.2)
    asker.sendto(b"query", (f"::ffff:{FORGED}", 53))
    assert link.deliver([udp(FORGED, 50000, source_port=53)])


def test_half_open_connections_evict_no_open_one(headgate, link):
    server = guests.container(link)
    link.edge.ip(f"route add 240.0.0.0/4 via {FORGED}")
    listener = listen(server.namespace, server.port)
    start_and_read_conntrack(headgate, link, server, listener)
    client, served = connect(link.client, server.address[4], listener)
    talk(client, served)
    link.deliver([tcp(f"240.0.{n // 250}.{n % 250}") for n in range(10_000)])
    assert headgate.json("status")["tables"]["connections"] == {"used": 3, "capacity": 1024}
    talk(client, served)
    assert headgate.rule("rest")["limited"] == 0


@everywhere
def test_a_connection_that_is_older_than_headgate_counts(headgate, link, place):
    server = place(link)
    listener = listen(server.namespace, server.port)
    pairs = [connect(link.client, address, listener) for address in server.address.values()]
    for pair in pairs:
        talk(*pair)
    headgate.start(STRICT)
    for client, served in pairs:
        if place is guests.bridged:  # Nothing on the host knows of it, until the guest sends.
            talk(served, client)
        talk(client, served)


def test_a_quic_connection_that_is_older_than_the_rule_counts(headgate, link):
    start_http3(link.edge, "0.0.0.0")
    headgate.start("rules: []")
    client = link.client.start(*http3_command(link.edge_address[4], "--quiet", "-n", 10**7))
    wait_until(lambda: headgate.stats()["passed"] > 100, "the requests")
    headgate.cli("rule", "add", "{name: cap, match: {proto: udp}, per: all, rate: 20/s, "
                                "spare: established}")
    wait_until(lambda: headgate.rule("cap")["spared"] > 100, "the connection to be spared")
    assert client.running


@pytest.mark.unsanitized
def test_it_outlasts_an_upgrade_a_restart_and_the_daemon(headgate, link):
    server = guests.container(link)
    listener = listen(server.namespace, server.port)
    start_resolver(link.client)
    ours, headgate.program = headgate.program, FIRST_RELEASE
    headgate.start("sources: 1024\nrules: []")
    old = connect(link.client, server.address[4], listener)
    talk(*old)
    headgate.daemon.kill()
    headgate.program = ours
    for _ in range(2):
        headgate.start(STRICT)
        talk(*old)
        headgate.daemon.kill()
        talk(*connect(link.client, server.address[6], listener))
        assert resolves(server.namespace, link.client_address[4])
        assert egress_programs(headgate, link) == 1
    assert "libbpf" not in headgate.cli("detach").stderr and egress_programs(headgate, link) == 0
    link.edge.run("tc", "qdisc", "add", "dev", link.name, "ingress")


def test_a_reset_ends_it(headgate, link):
    server = guests.redirected(link)
    listener = listen(link.edge, server.port)
    start_and_read_conntrack(headgate, link, server, listener)
    client, served = connect(link.client, server.address[4], listener)
    probe = [tcp(link.client_address[4], 443, ACK, source_port=client.getsockname()[1])]
    served.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    served.close()
    assert link.deliver(probe) == []


def test_a_request_behind_vlan_tags_counts(headgate, link):
    headgate.start(STRICT)
    with link.edge.call(socket.socket, socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.bind((link.name, 0))
        request = udp(link.edge_address[4], 53, to="192.0.2.53")
        sender.send(tagged(tagged(request, DOT1Q), DOT1Q))
    replies = [udp("192.0.2.53", port, source_port=53) for port in (40000, 40001)]
    assert link.deliver(replies) == replies[:1]


def test_the_egress_program_is_there_only_while_a_rule_needs_it(headgate, link):
    headgate.start("rules: [{name: a, rate: 9/s, spare: trusted}]")
    assert "clsact" not in link.edge.run("tc", "qdisc").stdout
    link.edge.run("sh", "-ec", "tc qdisc add dev e0 clsact; tc filter add dev e0 egress prio 1 "
                               "protocol arp bpf bytecode '1,6 0 0 0'")
    headgate.cli("rule", "add", "{name: b, rate: 9/s, spare: established}")
    assert egress_programs(headgate, link) == 2
    if HAS_TCX:
        next(headgate.pin_dir.glob("egress-*")).unlink()
    else:
        link.edge.run("tc", "filter", "delete", "dev", link.name, "egress", "prio", 2)
    wait_until(lambda: egress_programs(headgate, link) == 2, "the program to come back")
    headgate.cli("rule", "remove", "b")
    assert egress_programs(headgate, link) == 1
    assert "connections" not in headgate.json("status")["tables"]


def test_an_ingress_qdisc_hides_nothing_or_is_named(headgate, link):
    link.edge.run("tc", "qdisc", "add", "dev", link.name, "ingress")
    server = guests.container(link)
    start_resolver(link.client)
    headgate.start(STRICT)
    problems = json.dumps(headgate.json("status", status=None)["problems"])
    assert problems == "[]" if HAS_TCX else "`ingress` qdisc" in problems
    assert link.edge.run("tc", "filter", "show", "dev", link.name, "ingress").stdout == ""
    talk(*connect(link.client, server.address[4], listen(server.namespace, server.port)))
    assert resolves(server.namespace, link.client_address[4])


@pytest.mark.parametrize("match, cause", [
    ("{proto: tcp, new: true}", "a SYN"), ("{tcp_flags: [syn, no-ack]}", "a SYN"),
    ("{proto: icmp}", "only TCP and UDP"), ("{new: true}", None), ("{proto: udp}", None),
    ("{tcp_flags: syn}", None)])
def test_a_spare_that_can_never_apply_gets_a_warning(headgate, match, cause):
    headgate.write(f"rules: [{{name: a, match: {match}, rate: 1/s, spare: established}}]")
    warning = headgate.cli("check", "-c", headgate.rules_path).stderr
    assert f"never applies to this rule, since {cause}" in warning if cause else not warning
