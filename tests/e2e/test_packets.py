# SPDX-License-Identifier: MIT
"""Each kind of packet gets its verdict, in a replay and on a live interface alike."""

import collections
import struct

import pytest

from harness.capture import SECOND, at_once, evenly
from harness.packets import (ACK, AH, CWR, DESTINATION, DOT1AD, DOT1Q, ECE, ESP, FRAGMENT, GRE,
                             HOP_BY_HOP, ICMP, ICMPV6, PSH, QUIC_V2, ROUTING, RST, SOURCE, SYN,
                             TCP, UDP, URG, VRRP, arp, ether, icmp, ip, patched, quic, tagged,
                             tcp, udp)

V4, V6 = SOURCE[4], SOURCE[6]
LINK_LOCAL = "fe80::1"

# A rule for each thing that the parser can find, so that the reason tells what it found.
PROBES = """
    allow: [198.51.100.0/25, "2001:db8:a::/48"]
    deny: [198.51.100.0/24, "2001:db8:a::/47"]
    rules:
      - {name: syn, match: {proto: tcp, ports: 443, new: true}, always: drop}
      - {name: initial, match: {proto: udp, new: true}, always: drop}
      - {name: ping, match: {proto: icmp, new: true}, always: drop}
      - {name: port, match: {ports: [443, 8000-8100]}, always: drop}
      - {name: source-port, match: {source_ports: 123}, always: drop}
      - {name: reset, match: {tcp_flags: [rst, no-syn]}, always: drop}
      - {name: gre, match: {proto: 47}, always: drop}
      - {name: fragment, match: {fragment: true}, always: drop}
      - {name: other, always: drop}
"""


def with_word(frame, offset, value):
    return patched(frame, offset, struct.pack("!H", value))


def both_families(source):
    echo, reply, icmp_proto = (8, 0, ICMP) if source == V4 else (128, 129, ICMPV6)
    transport = 34 if source == V4 else 54
    syn = tcp(source)
    segment = syn[transport:]
    return {
        "drop syn": {
            "plain": syn,
            "with PSH, URG, ECE and CWR": tcp(source, flags=SYN | PSH | URG | ECE | CWR),
            "with TCP options": tcp(source, tcp_options=b"\1" * 40),
            "padded": syn + bytes(30),
            "one tag": tagged(syn, DOT1Q),
            "QinQ": tagged(syn, DOT1AD, DOT1Q),
            "four tags": tagged(syn, DOT1AD, DOT1Q, DOT1Q, DOT1Q),
            "first fragment": tcp(source, payload=bytes(100), cut=24, identity=2),
        },
        "drop initial": {
            "v1": quic(source),
            "v2": quic(source, version=QUIC_V2),
            "protected bits set": quic(source, first_byte=0xcf),
            "first fragment": quic(source, cut=16, identity=3),
            "first fragment that hides the version": quic(source, cut=8, identity=4),
        },
        "drop ping": {"echo request": icmp(source)},
        "drop port": {
            "SYN and ACK": tcp(source, flags=SYN | ACK),
            "ACK": tcp(source, flags=ACK),
            "IP length left to the NIC": with_word(tcp(source, flags=ACK, payload=bytes(1000)),
                                                   16 if source == V4 else 18, 0),
            "1,200 bytes of UDP": udp(source, 443, payload=bytes(1200)),
            "start of a range": udp(source, 8000),
            "end of a range": tcp(source, 8100),
            "short Initial": quic(source, size=1199),
            "short Initial, padded": quic(source, size=1199) + bytes(10),
            "v1 Handshake": quic(source, first_byte=0xe0),
            "v2 Retry": quic(source, version=QUIC_V2, first_byte=0xc0),
            "unknown QUIC version": quic(source, version=2),
            "short QUIC header": quic(source, first_byte=0x40),
        },
        "drop source-port": {
            "UDP": udp(source, source_port=123),
            "TCP": tcp(source, 9, source_port=123),
        },
        "drop reset": {"RST": tcp(source, 9, RST | ACK)},
        "drop gre": {"around a SYN": ip(source, GRE, b"\0\0\x08\0" + tcp(V4)[14:])},
        "drop fragment": {
            "first": udp(source, payload=bytes(2000), cut=1000),
            "later, like a SYN": ip(source, TCP, segment, offset=1480),
            "later, like an Initial": ip(source, UDP, quic(source)[transport:], offset=1480),
            "later, like a ping": ip(source, icmp_proto, bytes([echo]) + bytes(7), offset=1480),
            "later, like BGP": ip(source, TCP, tcp(source, 179)[transport:], offset=1480, ttl=255),
            "last, of one byte": ip(source, TCP, b"x", offset=1480),
        },
        "drop other": {
            "below a range": udp(source, 7999),
            "above a range": udp(source, 8101),
            "echo reply": icmp(source, reply),
            "ESP, like a SYN": ip(source, ESP, segment),
            "IP in IP": ip(source, 4, tcp(V4)[14:]),
            "BFD from afar": udp(source, 3784, ttl=254),
            "BFD echo from afar": udp(source, 3785, ttl=253),
            "VRRP from afar": ip(source, VRRP, bytes(20), ttl=254),
            "BGP from afar": tcp(source, 179, ttl=254),
        },
        "drop malformed": {
            "cut IP header": syn[:transport - 1],
            "wrong IP version": patched(syn, 14, b"\x55"),
            "shorter than its IP length": tcp(source, payload=bytes(100))[:-50],
            "cut TCP header": ip(source, TCP, segment[:19]),
            "TCP header in the padding": ip(source, TCP, segment[:8]) + segment[8:],
            "TCP data offset of 4": patched(syn, transport + 12, b"\x40"),
            "TCP options past the end": patched(syn, transport + 12, b"\x60"),
            "cut UDP header": ip(source, UDP, bytes(7)),
            "UDP length past the end": with_word(udp(source), transport + 4, 1300),
            "cut ICMP header": ip(source, icmp_proto, bytes([echo])),
            "five tags": tagged(syn, *[DOT1Q] * 5),
            "first fragment of 8 TCP bytes": tcp(source, cut=8),
            "first fragment without its TCP options": tcp(source, tcp_options=b"\1" * 20, cut=24),
        },
        "pass essential": {
            "BFD": udp(source, 3784, ttl=255),
            "returning BFD echo": udp(source, 3785, ttl=254),
            "VRRP": ip(source, VRRP, bytes(20), ttl=255),
            "BGP to us": tcp(source, 179, ttl=255),
            "BGP from us": tcp(source, 40000, ACK, source_port=179, ttl=255),
        },
    }


ONE_FAMILY = {
    "pass not-ip": {
        "ARP": arp(),
        "ARP behind four tags": tagged(arp(), *[DOT1Q] * 4),
        "LLDP": ether(0x88cc, bytes(46)),
        "LACP": ether(0x8809, bytes(110)),
        "spanning tree": ether(38, b"\x42\x42\x03" + bytes(43)),
    },
    "drop syn": {
        "IPv4 options": tcp(V4, options=b"\1" * 40),
        "hop-by-hop and destination options": tcp(V6, extensions=[HOP_BY_HOP, DESTINATION]),
        "routing header": tcp(V6, extensions=[ROUTING]),
        "AH": tcp(V6, extensions=[AH, DESTINATION]),
        "fragment header with offset 0": tcp(V6, extensions=[FRAGMENT]),
        "eight extension headers": tcp(V6, extensions=[DESTINATION] * 8),
    },
    "drop malformed": {
        "IPv4 header length of 16": patched(tcp(V4), 14, b"\x44"),
        "IPv4 options past the end": patched(udp(V4), 14, b"\x4f"),
        "IPv4 length within its header": with_word(udp(V4), 16, 19),
        "nine extension headers": tcp(V6, extensions=[DESTINATION] * 9),
        "extension header past the end": ip(V6, DESTINATION, bytes([TCP, 9]) + bytes(30)),
        "first fragment that ends before TCP": ip(V6, DESTINATION, bytes([TCP]) + bytes(7),
                                                  more=True),
        "IPv4-mapped source": tcp("::ffff:192.0.2.1"),
        "from an allowed source": tcp("198.51.100.1", cut=8),
    },
    "pass essential": {
        **{f"ICMPv6 {kind} from {source}": icmp(source, kind, ttl=255, payload=bytes(16))
           for kind in range(133, 137) for source in (LINK_LOCAL, V6)},
        **{f"MLD {kind}": icmp(LINK_LOCAL, kind, to="ff02::1", ttl=1, extensions=[HOP_BY_HOP],
                               payload=bytes(16)) for kind in (130, 131, 132, 143)},
        "duplicate address detection": icmp("::", 135, ttl=255, payload=bytes(16)),
        "DHCP reply": udp(V4, 68, source_port=67, payload=bytes(300)),
        "DHCPv6 reply": udp(LINK_LOCAL, 546, source_port=547, payload=bytes(100)),
        "fragmentation needed": icmp(V4, 3, 4, payload=bytes(28)),
        "packet too big": icmp(V6, 2, payload=bytes(48)),
        "from a denied source": icmp("198.51.100.200", 3, 4, payload=bytes(28)),
    },
    "drop other": {
        "neighbour solicitation from afar": icmp(V6, 135, ttl=254, payload=bytes(16)),
        "ICMPv6 redirect": icmp(LINK_LOCAL, 137, ttl=255, payload=bytes(32)),
        "port unreachable": icmp(V4, 3, 3, payload=bytes(28)),
        "DHCP request": udp(V4, 67, source_port=68, payload=bytes(300)),
        "ICMPv6's echo type in ICMP": icmp(V4, 128),
        "ICMP's echo type in ICMPv6": icmp(V6, 8),
        "no next header": ip(V6, 59, b""),
    },
    "pass allow": {"IPv4, also denied": tcp("198.51.100.127"), "IPv6": tcp("2001:db8:a::1")},
    "drop deny": {"IPv4": tcp("198.51.100.128"), "IPv6": tcp("2001:db8:b::1")},
}

TABLES = {"ipv4": both_families(V4), "ipv6": both_families(V6), "one-family": ONE_FAMILY}


def rows(table):
    return [(verdict, name, frame) for verdict, named in table.items()
            for name, frame in named.items()]


@pytest.mark.parametrize("table", TABLES)
def test_replayed(replay, table):
    cases = rows(TABLES[table])
    verdicts = replay.verdicts(PROBES, at_once(frame for _, _, frame in cases))
    assert [f"{name}: {verdict}, not {expected}"
            for (expected, name, _), verdict in zip(cases, verdicts, strict=True)
            if verdict != expected] == []


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_live(headgate, link, mode):
    cases = [row for table in TABLES.values() for row in rows(table)]
    expected = collections.Counter(verdict for verdict, _, _ in cases)
    link.client.sysctl("ipv6/conf/all/disable_ipv6", 1)  # its MLD reports would be counted
    headgate.start(f"{PROBES}    mode: {mode}\n")

    passed = link.deliver([frame for _, _, frame in cases])

    assert len(passed) == sum(verdict.startswith("pass") for verdict, _, _ in cases)
    expected["pass not-ip"] += 1  # deliver()'s marker
    assert expected == {f"{labels['verdict']} {labels['reason']}": value
                        for name, labels, value in headgate.metrics().samples
                        if name == "headgate_packets_total" and value}


def test_an_aggregate_from_segmentation_offload_is_not_malformed(replay):
    large = [tcp(source, flags=ACK, payload=bytes(60000)) for source in (V4, V6)]
    length_left_to_the_nic = [with_word(large[0], 16, 0), with_word(large[1], 18, 0)]
    past_64_kib = [frame + bytes(60000) for frame in length_left_to_the_nic]
    trace = at_once(large + length_left_to_the_nic + past_64_kib)
    assert replay.verdicts(PROBES, trace) == ["drop port"] * 6


def test_a_flood_of_one_essential_kind_is_bounded_and_spares_the_others(replay):
    flood = evenly(icmp(V4, 3, 4, payload=bytes(28)), 25000, per_second=5000)
    solicitation = icmp(LINK_LOCAL, 135, ttl=255, payload=bytes(16))
    verdicts = replay.verdicts(PROBES, flood + [(flood[-1][0], solicitation)])

    assert verdicts.pop() == "pass essential"
    assert set(verdicts) == {"pass essential", "drop other"}
    after_the_burst = [verdict for verdict, (time_ns, _) in zip(verdicts, flood)
                       if time_ns >= SECOND]
    assert after_the_burst.count("pass essential") == pytest.approx(4000, abs=1)


def test_a_bogon_list_drops_nothing_that_keeps_the_link_working(replay):
    rules = {"deny": ["0.0.0.0/8", "10.0.0.0/8", "169.254.0.0/16", "8000::/1"], "rules": []}
    igmp, eigrp, ospf, pim, private = 2, 88, 89, 103, "10.0.0.1"
    from_the_link = [
        *(ip(source, protocol, bytes(24), to=to, ttl=1) for protocol in (eigrp, ospf, pim)
          for source, to in [(LINK_LOCAL, "ff02::5"), (LINK_LOCAL, "fe80::2"),
                             ("fd00::1", "ff02::d"), (private, "224.0.0.5")]),
        ip("0.0.0.0", igmp, bytes(8), to="224.0.0.1", ttl=1, options=b"\x94\4\0\0"),
        ip(private, igmp, bytes(8), to="239.1.1.1", ttl=1),
        tcp(LINK_LOCAL, 179, to="fe80::2", ttl=1),
        tcp("169.254.0.1", 40000, ACK, source_port=179, to="169.254.0.2", ttl=1),
        udp("0.0.0.0", 67, source_port=68, to="255.255.255.255"),
        udp(private, 67, source_port=68, to="255.255.255.255"),
        udp(private, 520, to="224.0.0.9", ttl=1),
        *(udp(LINK_LOCAL, port, to="ff02::1:2", ttl=1) for port in (521, 547, 646, 6696))]
    from_afar = [
        *(ip(source, protocol, bytes(24), ttl=1) for protocol in (igmp, eigrp, ospf, pim)
          for source in (private, "fd00::1")),
        tcp(private, 179, ttl=1), udp(private, 67, source_port=68), udp("fd00::1", 547),
        udp(private, 520, to="224.0.1.9")]
    other_services = [tcp(LINK_LOCAL, 22, to="fe80::2"), udp("0.0.0.0", 53)]
    assert replay.verdicts(rules, at_once(from_the_link + from_afar + other_services)) == (
        ["pass essential"] * len(from_the_link) + ["drop deny"] * len(from_afar + other_services))
    flood = replay.verdicts(rules, at_once(from_the_link[:1] * 3000))
    assert flood.count("pass essential") == pytest.approx(1000, abs=1)
