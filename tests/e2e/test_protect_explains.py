# SPDX-License-Identifier: MIT
"""What `explain`, `history`, `status`, incidents and metrics say about `protect`."""

import re

import pytest

from harness.incidents import described
from harness.packets import ACK, EDGE, UDP, ip, tcp, udp
from harness.process import wait_until
from harness.protected import FLOOD_PER_S, FLOOR, RULES, Capture

pytestmark = pytest.mark.timed

FLOODER = "203.0.113.9"
RETRY = "real clients among first contacts would get in at their retry"
OBSERVING = {
    "protect": RULES | {"protect": {"mode": "observe", "floor": f"{FLOOR}/s"}},
    "all": RULES | {"observe": "on"},
}


def flood(link, frame, **options):
    return link.flood(frame, rate=FLOOD_PER_S, seconds=120, **options)


def explained(headgate, address, words):
    def with_the_words():
        facts = headgate.json("explain", address)
        return words in facts["answer"] and facts

    return wait_until(with_the_words, f"explain to say: {words}")


def status_with(headgate, *parts):
    def with_the_parts():
        text = headgate.cli("status").stdout
        return all(part in text for part in parts) and text

    return wait_until(with_the_parts, f"status to say {parts}")


def states(headgate, service):
    return set(re.findall(f'service="{service}",state="(.*)"', headgate.metrics().text))


def episodes(headgate, *arguments):
    return {(row["source"], row["rule"], row["kind"])
            for row in headgate.json("history", *arguments)["episodes"]}


def test_explain_says_that_a_source_is_shed_and_why(headgate, link):
    headgate.start(RULES)
    link.edge.udp_server(514)
    cases = {
        "udp/7777, because either that port seems to be closed": lambda source: udp(source, 7777),
        "tcp/443, because they belong to no open connection": lambda source: tcp(source, 443, ACK),
        "udp/514, because either they look like reflected replies":
            lambda source: udp(source, 514, source_port=123),
        "udp, because they are fragments of no datagram":
            lambda source: ip(source, UDP, bytes(80), offset=1480),
    }
    for number, (words, make) in enumerate(cases.items()):
        source = f"203.0.113.{number + 1}"
        sender = flood(link, make(source))
        facts = explained(headgate, source, f"protect is refusing its packets to {words}")
        assert (facts["verdict"], facts["reason"]) == ("drop", "(protect)")
        assert headgate.json("explain", source, "--port", 22)["verdict"] == "pass"
        assert headgate.json("explain", "192.0.2.1")["verdict"] == "pass"
        sender.stop()
    explained(headgate, source, f"{source} passes")
    assert re.search(r"^history .* \(protect\) refused \S+ of its packets",
                     headgate.cli("explain", source).stdout, re.M)


def test_explain_does_not_blame_the_port_when_a_busy_nat_has_just_become_known(headgate, link):
    headgate.start(RULES)
    listener = link.edge.socket()
    listener.bind(("", 443))
    listener.listen()
    link.client.socket().connect((link.edge_address[4], 443))
    flood(link, tcp("10.0.0.0"), sources=1 << 20)
    status_with(headgate, "tcp/443: under attack")
    nat = "192.0.2.1"
    assert "one retry" in headgate.json("explain", nat, "--port", 443)["answer"]
    assert "protect" not in headgate.json("explain", nat, "--port", 44)["answer"]
    link.play([tcp(nat, source_port=port) for port in range(1024, 21024)], FLOOD_PER_S)
    explained(headgate, nat, "because they are first contacts")

    def once_known():
        link.deliver([tcp(nat, source_port=1)])
        facts = headgate.json("explain", nat)
        return "seen" in facts and facts

    assert "they were its first contacts" in wait_until(once_known, "a retry")["shed"]["why"]


def test_explain_promises_no_retry_for_strays_and_spares_the_exempt(headgate, link):
    headgate.start(RULES | {"rules": [{"name": "ours", "match": {"from": ["192.0.2.7"]},
                                       "always": "pass"}]})
    flood(link, tcp("10.0.0.0", 443, ACK), sources=1 << 20)
    explained(headgate, "192.0.2.1", "shedding tcp/stray, where this address can lose only junk")
    assert "protect" not in headgate.json("explain", "192.0.2.7")["answer"]


@pytest.mark.parametrize("mode", OBSERVING)
def test_observe_shows_afterwards_whose_packets_it_would_have_refused(headgate, link, mode):
    daemon = headgate.start(OBSERVING[mode])
    sender = flood(link, tcp(FLOODER, 443, ACK))
    facts = explained(headgate, FLOODER, "protect would refuse its packets to tcp/443")
    assert (facts["verdict"], facts["reason"]) == ("pass", "(protect)")
    assert "under attack" not in status_with(headgate, "would refuse up to", RETRY)
    assert "shedding" not in wait_until(lambda: states(headgate, "tcp/stray"), "the metric")
    assert re.search(r"\(protect\) +would drop", headgate.cli("stats").stdout)
    sender.stop()
    assert "limiting" not in daemon.log

    daemon.stop()
    headgate.start()
    assert episodes(headgate, FLOODER) == {(FLOODER, "(protect)", "observed")}
    assert "(protect) (observed)" in headgate.cli("history").stdout
    wait_until(lambda: "(protect) would have refused" in headgate.cli("explain", FLOODER).stdout,
               "explain to quote the history")


@pytest.mark.parametrize("sampling, source", [("on", FLOODER), ("off", None)])
def test_observe_records_rules_too_and_apart_from_real_refusals(headgate, link, sampling, source):
    rules = RULES | {"sampling": sampling,
                     "rules": [{"name": "web", "match": {"ports": 80}, "rate": "1/day"}]}
    headgate.start(rules | {"observe": "on"})
    link.deliver([tcp(FLOODER, 80)] * 9 + [tcp(FLOODER, 443, ACK)] * 10 * FLOOR)
    observed = {(source, "web", "observed"), (source, "(protect)", "observed")}
    assert observed <= episodes(headgate)
    assert headgate.metrics().sum("headgate_rule_limiting") == 0
    headgate.write(rules)
    headgate.cli("reload")
    link.deliver([tcp(FLOODER, 80)] * 9)
    assert observed | {(source, "web", "limited")} <= episodes(headgate)


def test_an_observed_crowd_is_not_called_forged_and_its_networks_are_named(headgate, link):
    headgate.start(OBSERVING["protect"])
    capture = Capture()
    resolvers = (f"2001:db8:{number % 2 + 1}:{number:x}::1" for number in range(30000))
    link.play([udp(source, 53, source_port=capture.port()) for source in resolvers],
              FLOOD_PER_S, seconds=15)
    incident = headgate.json("incident", described(headgate)["id"])
    vector = incident["vectors"][0]
    assert vector["text"] == f"DNS queries to [{EDGE[6]}]:53 from new sources, real or forged"
    assert not vector["forged"]
    assert {row["source"] for row in incident["sources"]} == {"2001:db8:1::/48", "2001:db8:2::/48"}
    assert "would have refused up to" in incident["summary"] and RETRY in incident["summary"]
    assert RETRY in headgate.cli("incident", incident["id"]).stdout


def test_status_says_both_what_is_refused_and_what_passes(headgate, link):
    headgate.start(RULES)
    link.edge.udp_server(514)
    flood(link, udp("10.0.0.0", 514), sources=1 << 20)
    wait_until(lambda: "suggest" not in status_with(headgate, "udp/514: under attack"),
               "the burst to be spent")
    flood(link, udp(FLOODER, 514))
    status_with(headgate, "udp/514: under attack", "pass, since they look like real traffic",
                "headgate suggest --live")
    wait_until(lambda: states(headgate, "udp/514") == {"shedding", "busy"}, "both series")
