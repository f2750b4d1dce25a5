# SPDX-License-Identifier: MIT
"""`protect` tells a closed UDP port from one whose receiver never answers."""

import collections
import signal
import time
import zlib

import pytest

from harness import guests
from harness.capture import SECOND
from harness.packets import ACK, SOURCE, icmp, tcp, udp
from harness.process import wait_until
from harness.protected import FLOOD_PER_S, FLOOR, RULES, VXLAN, Capture, carpet, rtp

both_versions = pytest.mark.parametrize("version", [4, 6])


def wait_for_a_closed_port(link):
    """The daemon describes the host a moment after its start. Until then every port is open to a
    stranger, whom no error reaches."""
    ports = iter(range(1000, 2000))
    wait_until(lambda: len(link.deliver([udp(SOURCE[4], next(ports))] * 500)) < 500,
               "a closed port")


def wait_for_own_addresses(link):
    """The daemon reads them a moment after its start. Only at those are ping replies shed."""
    wait_until(lambda: len(link.deliver([icmp(SOURCE[4], 0)] * 500)) < 250, "the own addresses")


@pytest.mark.parametrize("version, pattern, local_route", [
    (4, "198.18.{}.{}", "198.18.8.0/24"), (6, "2001:db8:eeee:{}::{}", "2001:db8:eeee:8::/64")])
def test_no_address_of_the_host_is_taken_for_a_guests(headgate, link, version, pattern,
                                                      local_route):
    """Unasked ping replies pass only for a guest. The host has 1,000 addresses, and a local route
    that it then gives up."""
    addresses = [pattern.format(1 + number // 250, number % 250) for number in range(1000)]
    link.edge.run("ip", "-batch", "-", input=f"route add local {local_route} dev lo\n" + "".join(
        f"address add {address} dev lo\n" for address in addresses))
    headgate.start(RULES)
    routed, guests = pattern.format(8, 7), pattern.format(9, 7)
    replies = {icmp(SOURCE[version], 0 if version == 4 else 129, to=address): address
               for address in (*addresses, routed, guests)}

    def taken_for_a_guests():
        passed = collections.Counter(link.deliver(list(replies) * 4))
        return {address for reply, address in replies.items() if passed[reply] == 4}

    wait_until(lambda: taken_for_a_guests() == {guests}, "all to be known as the host's own")
    link.edge.run("ip", "route", "del", "local", local_route, "dev", "lo")
    wait_until(lambda: taken_for_a_guests() == {guests, routed}, "the route to be forgotten")


def test_one_source_is_shed_at_a_closed_port_and_named_at_an_open_one(headgate, link):
    headgate.start(RULES)
    link.edge.udp_server(514)
    wait_for_a_closed_port(link)
    for_a_container = [udp(SOURCE[4], 516, to="198.18.0.9")] * 500
    time.sleep(1.1)
    assert link.deliver(for_a_container) == for_a_container
    start_s = time.monotonic()
    passed = link.deliver([udp(SOURCE[4], port) for port in (514, 515)] * 2000)
    assert passed.count(udp(SOURCE[4], 514)) == 2000
    assert len(passed) - 2000 <= 1.2 * FLOOR * (1 + time.monotonic() - start_s)
    link.flood(udp(SOURCE[4], 514), rate=FLOOD_PER_S)
    wait_until(lambda: "suggest --live" in headgate.cli("status").stdout, "the pointer")


def test_mirrored_traffic_needs_no_socket(headgate, link):
    headgate.start(RULES)
    wait_for_a_closed_port(link)
    mirrored = [udp(SOURCE[4], 4789, source_port=port, payload=VXLAN) for port in range(2000, 4000)]
    assert link.deliver(mirrored) == mirrored


def nft(rule, hook="filter hook prerouting", family="ip"):
    return [["nft", f"table {family} t {{ chain c {{ type {hook} priority 0; {rule}; }}; }}"]]


def iptables(table, target):
    return [["iptables-nft", "-t", table, *"-A PREROUTING -p udp --dport 514 -j".split(),
             *target.split()]]


DIVERSIONS = {
    "redirect": lambda _: nft("udp dport 514 redirect to :5514", "nat hook prerouting"),
    "dnat": lambda _: nft("udp dport 514 dnat to :5514", "nat hook prerouting"),
    "rewrite": lambda _: nft("udp dport 514 udp dport set 5514"),
    "late-rewrite": lambda _: nft("udp dport 514 udp dport set 5514", "filter hook input"),
    "iptables": lambda _: iptables("nat", "REDIRECT --to-ports 5514"),
    "tc": lambda name: [
        f"tc qdisc replace dev {name} clsact".split(),
        f"tc filter add dev {name} ingress protocol ip u32 match ip dport 514 0xffff action mirred "
        "ingress redirect dev lo".split()],
}


@pytest.mark.parametrize("diversion", DIVERSIONS)
def test_a_port_without_a_socket_is_open_once_the_host_diverts_packets(headgate, link, diversion):
    headgate.start(RULES)
    wait_for_a_closed_port(link)
    for command in DIVERSIONS[diversion](link.name):
        link.edge.run(*command)
    same = [udp(SOURCE[4], 514)] * 2000
    wait_until(lambda: link.deliver(same) == same, "the port to open")


def test_strays_in_sequence_make_a_connection_only_at_a_balancer(headgate, link):
    """The firewall keeps the stack from resetting them."""
    link.edge.sysctl("ipv4/ip_forward", 1)
    link.edge.run(*nft("tcp dport 443 drop", "filter hook input")[0])
    headgate.start(RULES)
    ports = iter(range(2000, 3000))

    def passing():
        port = next(ports)
        return len(link.deliver([tcp(SOURCE[4], 443, ACK, source_port=port, payload=b"data",
                                     sequence=4 * number) for number in range(1000)]))

    wait_until(lambda: passing() < 500, "the daemon to describe the host")
    time.sleep(1)
    assert passing() < 500
    for command in DIVERSIONS["tc"](link.name):
        link.edge.run(*command)
    wait_until(lambda: time.sleep(0.5) or passing() == 1000, "the flow to be believed")


@pytest.mark.parametrize("version, size", [(4, "56"), (6, "2000")])
def test_only_the_hosts_own_pings_have_replies(headgate, link, version, size):
    headgate.start(RULES)
    wait_for_a_closed_port(link)
    peer, kind = link.client_address[version], {4: 0, 6: 129}[version]
    assert len(link.deliver([icmp(peer, kind)] * 1000)) < 500
    link.edge.run("ping", "-c1", "-W1", "-s", size, peer, status=None)
    assert len(link.deliver([icmp(peer, kind)] * 1000)) == 1000


def test_a_firewall_that_only_filters_hides_no_closed_port(headgate, link):
    for command in nft("udp dport 53 notrack; udp dport 1000-2000 drop") + iptables("raw", "DROP"):
        link.edge.run(*command)
    headgate.start(RULES)
    wait_for_a_closed_port(link)
    assert len(link.deliver([udp(SOURCE[4], 514)] * 2000)) < 1000


def test_a_stream_passes_whole_as_soon_as_its_receiver_starts(headgate, link):
    headgate.start(RULES)
    source = link.client_address[4]
    link.client.run("ping", "-c1", link.edge_address[4])
    wait_for_a_closed_port(link)
    stream = [udp(source, 5004)] * 500
    wait_until(lambda: len(link.deliver(stream)) < 250, "the port to be shed")
    link.edge.udp_server(5004)
    assert link.deliver(stream) == stream


@both_versions
def test_a_router_learns_of_a_closed_port_from_the_error(headgate, link, version):
    link.edge.sysctl("ipv4/ip_forward", 1)
    link.client.run("ping", "-c1", link.edge_address[version])  # before ICMP's budget is spent
    headgate.start(RULES)
    wait_for_own_addresses(link)
    source = link.client_address[version]
    wait_until(lambda: len(link.deliver([udp(source, 515)] * 500)) < 250, "the port to be shed")
    link.edge.udp_server(515)
    assert len(link.deliver([udp(source, 515)] * 500)) == 500


@both_versions
def test_a_stream_to_a_guest_passes_whole_as_soon_as_its_receiver_starts(headgate, link, version):
    guest = guests.container(link)
    headgate.start(RULES)
    source = link.client_address[version]
    link.client.run("ping", "-c1", link.edge_address[version])
    wait_until(lambda: len(link.deliver([udp(source, 443)] * 500)) < 250, "the port to be shed")
    stream = [udp(source, 443, payload=rtp(number)) for number in range(500)]
    link.deliver(stream[:10])
    guest.namespace.udp_server(guest.port)
    assert link.deliver(stream) == stream


def closed_by_errors(capture, datagram, start_s, end_s):
    """A guest tells a source six times at first and then once a second, after a moment."""
    kind = (3, 3) if capture.version == 4 else (1, 4)
    for at_s in range(start_s, end_s):
        capture.add(at_s + 0.005, None, icmp(capture.edge, *kind, to=SOURCE[capture.version],
                                             payload=datagram[14:]))


@both_versions
@pytest.mark.parametrize("make", [
    lambda c: {}, lambda c: {"payload": c.rng.randbytes(40)},
    lambda c: {"payload": b"x" * 200, "source_port": c.port()},
    lambda c: {"payload": bytes(c.rng.randrange(1400))},
    lambda c: {"port": c.rng.randrange(514, 525)}, lambda c: {"to": carpet(c)}],
    ids=["same", "random", "any-source-port", "any-length", "eleven-ports", "carpet"])
@pytest.mark.sampled(every=5)
def test_a_flood_of_a_guests_closed_port_is_shed_until_an_error_is_overdue(replay, version, make):
    def datagram(c):
        return udp(SOURCE[version], **{"port": 514} | make(c))

    capture = Capture(version)
    for start_s in (0, 20):
        for at_s in (0, 0, 0, 0, 0, 0, 1, 2, 3):
            closed_by_errors(capture, datagram(capture), start_s + at_s, start_s + at_s + 1)
        capture.stream("flood", datagram, FLOOD_PER_S, start_s, start_s + 4)
    capture.stream("open", datagram, FLOOD_PER_S, 24.1, 25)
    capture.run(replay)
    assert capture.passed("flood") <= 10 * FLOOR + 0.03 * capture.sent["flood"]
    assert not capture.refused["open"]


def test_a_source_that_draws_errors_is_shed_at_all_the_ports_that_it_scatters_over(replay):
    capture = Capture()
    for port in range(7000, 7006):
        closed_by_errors(capture, udp(SOURCE[4], port), 0, 4 if port == 7000 else 1)
    capture.stream("flood", lambda c: udp(SOURCE[4], c.rng.randrange(7000, 7100)),
                   FLOOD_PER_S, 0, 4)
    assert capture.run(replay).passed("flood") <= 5 * FLOOR + 0.03 * capture.sent["flood"]


def test_a_port_stays_closed_while_its_errors_give_way_to_anothers(replay):
    capture, datagram = Capture(), udp(SOURCE[4], 514)
    closed_by_errors(capture, datagram, 0, 1)
    closed_by_errors(capture, tcp(SOURCE[4], 81), 1, 3)
    capture.stream("flood", lambda c: datagram, FLOOD_PER_S, 0, 2.9)
    assert capture.run(replay).passed("flood") <= 4 * FLOOR + 0.01 * capture.sent["flood"]


def test_errors_close_no_port_to_a_stream_nor_one_that_is_in_use(replay):
    capture, source = Capture(), SOURCE[4]
    capture.ask(0, None, capture.stranger())
    capture.stream("real", lambda c: udp(source, 8125), 10, 0, 2)
    for port in (53, 514, 4789, 5004, 8125, 12201):
        closed_by_errors(capture, udp(source, port), 2, 4)
    for make in (lambda c: udp(source, 53, source_port=c.port()), lambda c: udp(source, 8125),
                 lambda c: udp(source, 514, payload=b"<13>Jan  2 16:20:19 web sshd: Connection "
                               b"from port %d" % c.port()),
                 lambda c: udp(source, 12201, source_port=c.port(),
                               payload=zlib.compress(b'{"short_message":"%d"}' % c.port())),
                 lambda c: udp(source, 4789, source_port=c.port(), payload=VXLAN),
                 lambda c: [udp(source, 5004, source_port=port, payload=rtp(len(c.packets)))
                            for port in (40000, 40002)]):
        capture.stream("real", make, 20 * FLOOR, 2, 4)
    assert not capture.run(replay).refused


def test_a_port_opens_although_its_sender_goes_on_drawing_errors_elsewhere(replay):
    capture, datagram = Capture(), udp(SOURCE[4], 514)
    closed_by_errors(capture, datagram, 0, 1)
    closed_by_errors(capture, udp(SOURCE[4], 515), 1, 13)
    capture.stream("flood", lambda c: datagram, 10 * FLOOR, 0, 10)
    capture.stream("open", lambda c: datagram, 10 * FLOOR, 10.1, 12)
    capture.run(replay)
    assert capture.passed("flood") <= 11 * FLOOR + 0.03 * capture.sent["flood"]
    assert not capture.refused["open"]


@pytest.mark.parametrize("traceroute_s, start_s", [(0, 18), (12, 0)], ids=["before", "during"])
def test_a_traceroute_and_a_dead_port_do_not_close_a_senders_working_one(replay, traceroute_s,
                                                                         start_s):
    capture, source = Capture(), SOURCE[4]
    for port in range(33434, 33450):
        closed_by_errors(capture, udp(source, port), traceroute_s, traceroute_s + 1)
    closed_by_errors(capture, udp(source, 515), 0, 22)
    capture.stream("statsd", lambda c: udp(source, 8125, payload=c.rng.randbytes(20)),
                   5 * FLOOR, start_s, 22)
    assert not capture.run(replay).refused


def test_the_first_container_of_a_host_loses_nothing_with_the_daemon_dead(headgate, link):
    headgate.start(RULES)
    wait_for_a_closed_port(link)
    headgate.daemon.kill()
    guest = guests.container(link)
    guest.namespace.udp_server(guest.port)
    same = [udp(source, 443) for source in ("192.0.2.200", "2001:db8:200::1")] * 250
    assert link.deliver(same) == same


def test_without_the_daemon_junk_is_still_shed_and_a_stream_is_believed(headgate, link):
    """No error reaches these sources, as if a firewall dropped their packets."""
    headgate.start(RULES)
    stream = [udp(SOURCE[4], 515, payload=rtp(number)) for number in range(500)]
    wait_for_a_closed_port(link)
    headgate.daemon.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: link.deliver(stream) == stream, "the daemon's finding to lapse")
        time.sleep(1.2)
        assert link.deliver(stream) == stream
        assert len(link.deliver([udp(SOURCE[4], 516)] * 2000)) < 1000
    finally:
        headgate.daemon.send_signal(signal.SIGCONT)
    wait_until(lambda: len(link.deliver(stream)) < 250, "the port to be shed again", timeout_s=20)


def test_a_port_that_was_closed_hours_ago_stays_open(replay):
    capture, datagram = Capture(), udp(SOURCE[4], 514)
    wrap_s = 2**44 / SECOND
    capture.add(0, None, datagram, icmp(capture.edge, 3, 3, to=SOURCE[4], payload=datagram[14:]))
    capture.stream("closed", lambda c: datagram, 10 * FLOOR, 0, 1)
    capture.stream("syslog", lambda c: datagram, 10 * FLOOR, wrap_s - 1, wrap_s + 2)
    capture.run(replay)
    assert capture.refused["closed"] and not capture.refused["syslog"]


def test_a_slow_scan_gives_no_port_a_floor_of_its_own(replay):
    capture = Capture()
    for number in range(1000):
        for at_s in (0, 1, 2):
            capture.add(at_s + number / 10, None, udp(SOURCE[4], 1000 + number))
    capture.stream("flood", lambda c: udp(c.stranger(), c.rng.randrange(1000, 2000)),
                   FLOOD_PER_S, 200, 205)
    assert capture.run(replay).passed("flood") <= 5 * (FLOOR + 0.03 * FLOOD_PER_S)


def test_errors_about_one_target_cost_a_sources_others_nothing(replay):
    capture, source = Capture(), SOURCE[4]
    closed_by_errors(capture, udp(source, 514), 0, 2)
    capture.stream("real", lambda c: [udp(source, 515, source_port=c.port()),
                                      udp(source, 514, source_port=c.port(), to="198.18.0.9")],
                   20 * FLOOR, 0, 2)
    assert not capture.run(replay).refused
