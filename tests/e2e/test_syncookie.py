# SPDX-License-Identifier: MIT
"""`action: syncookie`: a client gets what the kernel would give it, at worst with a second SYN."""

import socket
import struct
import threading
import time

import pytest

from harness import guests, packets as p
from harness.crowd import Crowd, terms
from harness.process import wait_until
from harness.tap import Tap, accept_xdp_frames
from model.floods import SYN_OPTIONS

SYNS = """
    rules:
      - {name: syns, match: {proto: tcp, new: true}, per: all, rate: 1/day, action: syncookie}
"""
RULES = SYNS + "      - {name: stray, match: {proto: tcp}, always: drop, spare: established}\n"
TIMESTAMPS_SACK_AND_SCALING, ECN = 7, 8
TCP_MD5SIG = 14
SYN_FIRST = "ct state new tcp flags != syn drop"
REPEAT_AFTER_S = 0.25


@pytest.fixture
def crowd(link):
    return Crowd(link).route()


def start(headgate, link, cookies=2, timestamps=2, mode="native", rules=RULES):
    accept_xdp_frames(link)
    link.edge.sysctl("ipv4/tcp_syncookies", cookies)
    link.edge.sysctl("ipv4/tcp_timestamps", timestamps)
    headgate.start(f"\n    mode: {mode}" + rules)
    link.deliver([p.tcp("192.0.2.250", 1)])  # takes the one token


def listen(namespace, port=443, backlog=100, options=()):
    listener = namespace.socket(socket.AF_INET6)
    for option in options:
        listener.setsockopt(socket.SOL_SOCKET, *option)
    listener.bind(("", port))
    listener.listen(backlog)
    return listener


def serve(link, listener, *clients):
    """Checks that each client is heard. Returns the other ends, in the same order."""
    served = {}
    for number, client in enumerate(clients):
        client.send(bytes([number]))
    for _ in clients:
        connection = link.edge.lab.enter_context(listener.accept()[0])
        served[connection.recv(1)[0]] = connection
    return [served[number] for number in range(len(clients))]


def show_the_kernels_answer(headgate, crowd, listener, *clients, **where):
    """Returns what these clients, or one of each IP version, get during a pause."""
    clients = clients or (crowd.socket(4), crowd.socket(6))
    headgate.cli("pause")
    crowd.connect(*clients, **where)
    serve(crowd.link, listener, *clients)
    headgate.cli("resume")
    return [terms(client) for client in clients]


def visit(crowd, listener, *clients, **where):
    """Returns how many SYNs each client repeated, and what it got."""
    clients = clients or (crowd.socket(4), crowd.socket(6))
    repeats = crowd.connect(*clients, **where)
    serve(crowd.link, listener, *clients)
    return repeats, [terms(client) for client in clients]


def results(headgate):
    return {row["result"]: row["packets"] for row in headgate.stats()["actions"]}


def warnings(headgate):
    return "\n".join(headgate.json("status", status=None)["warnings"])


def firewall(link, rule, hook="input"):
    link.edge.run("nft", "-f", "-", input=f"""table inet firewall {{
        chain {hook}_ {{ type filter hook {hook} priority 0; {rule}; }}
        }}""")


def transfer(sender, receiver, size=2 << 20):
    receiver.settimeout(30)
    thread = threading.Thread(target=sender.sendall, args=[bytes(size)])
    thread.start()
    while size:
        size -= len(receiver.recv(size))
    thread.join()


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_first_syn_gets_what_the_kernel_gives_with_the_daemon_dead(headgate, link, crowd, mode):
    listener = listen(link.edge)
    link.client.sysctl("ipv4/tcp_ecn", 1)
    start(headgate, link, mode=mode)
    usual = show_the_kernels_answer(headgate, crowd, listener)
    assert warnings(headgate) == ""
    headgate.daemon.kill()
    for version, expected in zip((4, 6), usual):
        client = crowd.socket(version)
        assert crowd.connect(client) == [0]
        [served] = serve(link, listener, client)
        assert terms(client) == expected and expected.options == TIMESTAMPS_SACK_AND_SCALING | ECN
        assert terms(served) == expected._replace(send_scale=expected.receive_scale,
                                                  receive_scale=expected.send_scale)
        transfer(client, served)
        transfer(served, client)
    assert results(headgate) == {"done": 2} and headgate.rule("stray")["limited"] == 1
    assert [(row["reason"], row["packets"]) for row in headgate.stats()["reasons"]
            if row["verdict"] == "syncookie"] == [("syns", 2)]


def test_short_and_idle_connections_do_not_stop_cookies(headgate, link, crowd):
    listener = listen(link.edge)
    start(headgate, link, rules=SYNS)
    show_the_kernels_answer(headgate, crowd, listener)
    for ending in ("stays", "closes", "resets", "stays"):
        client = crowd.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                          struct.pack("ii", ending == "resets", 0))
        assert crowd.connect(client) == [0]
        served = link.edge.lab.enter_context(listener.accept()[0])
        if ending != "stays":
            client.close()
            served.close()
        time.sleep(REPEAT_AFTER_S)
    assert results(headgate) == {"done": 4} and warnings(headgate) == ""


def test_a_source_that_came_back_gets_a_cookie_or_else_passes(headgate, link, crowd):
    listener = listen(link.edge)
    start(headgate, link)
    for repeats in (1, 0):  # The first shows the kernel's answer.
        assert visit(crowd, listener, crowd.socket(address="10.7.0.1"))[0] == [repeats]
    assert results(headgate) == {"no-listener": 1, "queued": 1, "done": 1}
    signed = p.tcp("10.7.0.1", tcp_options=b"\x13\x12" + bytes(18))
    assert link.deliver([signed]) == [signed]
    accept_xdp_frames(link, False)
    assert visit(crowd, listener, crowd.socket(address="10.7.0.1"))[0] == [1]


def test_the_listeners_buffer_and_each_routes_mss_are_kept(headgate, link, crowd):
    listener = listen(link.edge, options=[(socket.SO_RCVBUF, 100_000)])
    link.edge.ip(f"route add 10.9.0.0/16 via {link.client_address[4]} advmss 1300")
    start(headgate, link)
    usual = show_the_kernels_answer(headgate, crowd, listener)
    assert visit(crowd, listener) == ([0, 0], usual) and usual[0].send_scale < 7
    for address, repeats in (("10.9.0.1", 1), ("10.9.0.2", 0)):  # The first shows this route's.
        assert visit(crowd, listener, crowd.socket(address=address)) == (
            [repeats], [usual[0]._replace(mss=1288)])


@pytest.mark.parametrize("cookies, timestamps, listeners, rule, cause", [
    (1, 1, 1, None, "tcp_timestamps is not 2"),
    (2, 1, 1, None, "tcp_timestamps is not 2"),
    (0, 2, 1, None, "tcp_syncookies is 0"),
    (1, 2, 64, None, ""),
    (2, 2, 1, (SYN_FIRST, "input"), "firewall"),
    (2, 2, 1, ("tcp flags & syn == syn tcp option maxseg size set 1300", "output"), "firewall"),
], ids=["stock", "secret-timestamps", "no-cookies", "reuseport", "syn-first", "clamp"])
@pytest.mark.sampled(every=3)
def test_where_a_cookie_would_be_worse_the_second_syn_connects(headgate, link, crowd, cookies,
                                                               timestamps, listeners, rule, cause):
    for _ in range(listeners):
        listen(link.edge, options=[(socket.SO_REUSEPORT, 1)])
    start(headgate, link, cookies, timestamps)
    headgate.cli("pause")
    crowd.connect(crowd.socket(4), crowd.socket(6))
    if rule:
        firewall(link, *rule)
    crowd.connect(*(paused := [crowd.socket(4), crowd.socket(6)]))
    headgate.cli("resume")
    wait_until(lambda: cause in warnings(headgate))
    clients = [crowd.socket(4), crowd.socket(6)]
    assert link.deliver([p.tcp(f"10.2.0.{n}", tcp_options=SYN_OPTIONS) for n in range(200)]) == []
    assert crowd.connect(*clients) == [1, 1]
    assert [terms(each) for each in clients] == [terms(each) for each in paused]
    wait_until(lambda: link.edge.run("ss", "-Htn", "state", "established").stdout.count("\n") == 6)
    assert results(headgate) == {"no-cookies": 202, "queued": 2}


def test_a_server_behind_dnat_is_reached_though_a_proxy_listens(headgate, link, crowd):
    listen(link.edge)
    place = guests.container(link)
    listener = listen(place.namespace, place.port)
    start(headgate, link)
    usual = show_the_kernels_answer(headgate, crowd, listener)
    assert visit(crowd, listener) == ([1, 1], usual) and "NAT" in warnings(headgate)


def test_a_flood_at_a_firewalled_port_is_not_answered_and_costs_others_nothing(headgate, link,
                                                                               crowd):
    listener = listen(link.edge)
    listen(link.edge, 5432)
    start(headgate, link)
    show_the_kernels_answer(headgate, crowd, listener)
    headgate.daemon.kill()
    firewall(link, "tcp dport 5432 drop")
    flood = [p.tcp(f"10.2.0.{n}", 5432, tcp_options=SYN_OPTIONS) for n in range(200)]
    assert link.deliver(flood) == []
    time.sleep(REPEAT_AFTER_S)
    assert link.deliver(flood[:100]) == flood[:100]
    assert link.deliver([p.tcp("10.3.0.1", 5432)]) == []
    assert visit(crowd, listener)[0] == [0, 0]
    assert results(headgate) == {"no-listener": 201, "queued": 100, "done": 2}


def test_one_refused_ack_stops_cookies_with_the_daemon_dead(headgate, link, crowd):
    listener = listen(link.edge)
    start(headgate, link, rules=SYNS)
    show_the_kernels_answer(headgate, crowd, listener)
    headgate.daemon.kill()
    firewall(link, SYN_FIRST)
    assert crowd.connect(crowd.socket()) == [0]
    time.sleep(0.01)
    assert visit(crowd, listener, *(crowd.socket() for _ in range(20)))[0] == [1] * 20
    assert "198.18.0.2 port 443 came back and made no connection" in warnings(headgate)
    assert visit(crowd, listener)[0] == [1, 1] and results(headgate)["done"] == 1


def test_cookies_that_do_not_arrive_stop_with_the_daemon_dead(headgate, link, crowd):
    listener = listen(link.edge)
    start(headgate, link, rules=SYNS.replace("action:", "spare: seen, action:"))
    show_the_kernels_answer(headgate, crowd, listener)
    headgate.daemon.kill()
    accept_xdp_frames(link, False)
    assert visit(crowd, listener, *(crowd.socket() for _ in range(8)))[0] == [1] * 8
    assert "did not reach their clients" in warnings(headgate)
    assert link.deliver([p.tcp("10.2.0.1")]) == []
    assert results(headgate) == {"done": 8, "no-cookies": 1}


def test_a_secret_timestamp_stops_cookies_with_the_daemon_dead(headgate, link, crowd):
    listener = listen(link.edge)
    start(headgate, link)
    usual = show_the_kernels_answer(headgate, crowd, listener)
    headgate.daemon.kill()
    link.edge.sysctl("ipv4/tcp_timestamps", 1)
    show_the_kernels_answer(headgate, crowd, listener)
    assert visit(crowd, listener) == ([1, 1], usual)


def test_direct_server_return_goes_by_the_router(headgate, link, crowd):
    address = guests.behind_balancer(link)
    listener = listen(link.edge)
    start(headgate, link)
    usual = show_the_kernels_answer(headgate, crowd, listener, to=address)
    assert visit(crowd, listener, to=address) == ([0, 0], usual)
    assert results(headgate) == {"done": 2}


def test_a_listener_that_is_bound_to_a_bridge_is_reached(headgate, link):
    link.edge.ip("link add br0 type bridge mcast_snooping 0", f"address flush dev {link.name}",
                 f"link set br0 address {p.EDGE_MAC.hex(':')} up",
                 f"link set {link.name} master br0",
                 f"address add {link.edge_address[4]}/24 dev br0",
                 f"address add {link.edge_address[6]}/64 dev br0 nodad")
    crowd = Crowd(link).route()
    listener = listen(link.edge, options=[(socket.SO_BINDTODEVICE, b"br0")])
    start(headgate, link)
    usual = show_the_kernels_answer(headgate, crowd, listener)
    assert visit(crowd, listener) == ([1, 1], usual)
    assert "bound to a bridge" in warnings(headgate)


def test_a_signed_syn_is_left_to_the_stack(headgate, link, crowd):
    def sign(connection, peer):
        address = struct.pack("HH4s", socket.AF_INET, 0, socket.inet_aton(peer))
        connection.setsockopt(socket.IPPROTO_TCP, TCP_MD5SIG,
                              struct.pack("128sxxH4x80s", address, 6, b"secret"))
        return connection

    listener = sign(link.edge.socket(), "10.7.0.1")
    listener.bind(("", 443))
    listener.listen()
    start(headgate, link)
    show_the_kernels_answer(headgate, crowd, listener, crowd.socket())
    peer = sign(crowd.socket(address="10.7.0.1"), link.edge_address[4])
    assert visit(crowd, listener, peer, crowd.socket())[0] == [1, 0]


def test_a_reply_is_sound_and_never_longer_than_its_syn(headgate, link, crowd):
    listener = listen(link.edge)
    start(headgate, link)
    show_the_kernels_answer(headgate, crowd, listener)
    ports = iter(range(40000, 41000))
    tap = Tap(link, lambda frame: b"\1\xbb\x9c" in frame)
    mss, stamp = SYN_OPTIONS[:4], b"\x08\x0a" + bytes(8)
    for source in ("10.2.0.1", "2001:db8:1::1"):
        for options, reply_bytes in [
                (b"", 0), (mss, 4), (SYN_OPTIONS, 20), (stamp + b"\4\2", 12), (b"\3\3\7\0", 0),
                (stamp + b"\3\3\xff\0\0\0", 16), (b"\1" * 12, 0), (b"\2\0\0\0" + mss, 0),
                (mss + b"\1\1\x08\x0a", 4), (mss + b"\x22\2\0\0", 4)]:
            port = next(ports)
            link.send([p.tcp(source, source_port=port, tcp_options=options,
                             payload=b"data" * bool(options), sequence=77)])
            [reply] = tap.take(1)
            header = reply[14 + (20 if p.version_of(source) == 4 else 40):]
            assert len(header) == 20 + reply_bytes <= 20 + len(options), options
            assert header[:4] + header[8:14] == struct.pack(
                "!HHIBB", 443, port, 78, len(header) << 2, p.SYN | p.ACK)
            assert reply.endswith(p._transport(p.EDGE[p.version_of(source)], p.TCP,
                                               p.patched(header, 16, b"\0\0"), 16,
                                               to=source)[-len(header):])
    assert results(headgate) == {"done": 20}


def test_cookies_begin_when_the_listeners_queue_is_full(headgate, link, crowd):
    listener = listen(link.edge, backlog=20)
    link.edge.ip(f"route add 192.0.2.0/24 via {link.client_address[4]}")
    start(headgate, link, cookies=1)
    show_the_kernels_answer(headgate, crowd, listener)
    assert link.deliver([p.tcp("192.0.2.100")]) == []
    headgate.cli("pause")
    link.deliver([p.tcp(f"192.0.2.{n}") for n in range(1, 30)])
    headgate.cli("resume")
    assert visit(crowd, listener)[0] == [0, 0]
    assert link.deliver([p.tcp("192.0.2.1")]) == []
    assert results(headgate) == {"no-cookies": 1, "done": 2, "duplicate": 1}


def test_what_cannot_be_answered_passes_the_second_time(headgate, link, crowd):
    listener = listen(link.edge)
    link.edge.ip("link add g0 type veth peer name g1", "link set g0 up", "link set g1 up",
                 "route add 172.17.0.0/24 dev g0")
    start(headgate, link)
    show_the_kernels_answer(headgate, crowd, listener)
    frames = [p.tcp("10.2.0.1", 81), p.tcp("10.2.0.2", to="172.17.0.2"), p.tcp("224.0.0.1"),
              p.tcp("10.2.0.3", flags=p.SYN | p.FIN), p.tcp("10.2.0.4", tcp_options=b"\1" * 40)]
    assert link.deliver(frames) == []
    assert results(headgate) == {"no-listener": 2, "unanswerable": 2, "no-cookies": 1}
    time.sleep(REPEAT_AFTER_S)
    link.deliver(frames)
    assert results(headgate)["queued"] == len(frames)


def test_check_names_the_obstacle_and_the_match(headgate, link):
    def finding():
        report = headgate.cli("check", "--host", "-i", link.name, "-c", headgate.rules_path).stdout
        return " ".join(report[report.rfind("\n", 0, report.index(" syncookie ")):].split())

    headgate.write(RULES)
    assert finding().startswith("warning") and "tcp_timestamps is not 2" in finding()
    link.edge.sysctl("ipv4/tcp_timestamps", 2)
    assert finding().startswith("ok")
    firewall(link, SYN_FIRST)
    assert finding().startswith("warning") and "firewall" in finding()
    headgate.write(RULES.replace(", new: true", ""))
    assert "is for new TCP" in headgate.cli("check", "-c", headgate.rules_path, status=1).stderr
