# SPDX-License-Identifier: MIT
"""IPv4 clients behind a translator. test_properties.py covers their buckets and lists too."""

import pytest

from harness.bans import listed, passing
from harness.packets import udp
from harness.process import wait_until

OWN = "2001:db8:64::"
FILE = {"nat64": [f"2001:db8:{number}::/96" for number in range(57, 65)],
        "allow": ["198.51.100.9"], "deny": ["198.51.100.0/24", "0.0.0.0/8"],
        "rules": [{"name": "game", "match": {"ports": 7}, "rate": "1/day", "burst": 2,
                   "ban": {"after": 2}, "spare": ["trusted"],
                   "overrides": [{"from": "203.0.113.0/24", "rate": "1/day", "burst": 5}]}]}


@pytest.mark.parametrize("start", ["64:ff9b::", "64:ff9b:1::", "64:ff9b:1:fffe::", OWN])
@pytest.mark.sampled(every=5)
def test_each_translated_client_is_a_source(headgate, link, start):
    abuser, banned, trusted, other = (f"{start}c000:20{number}" for number in range(1, 5))
    headgate.start(FILE)
    headgate.cli("ban", banned)
    headgate.cli("trust", trusted)
    sent = [udp(source, 7) for source in (abuser, banned, trusted) for _ in range(5)]
    assert link.deliver(sent + [udp(other, 7)]) == sent[:2] + sent[10:] + [udp(other, 7)]
    assert sorted(listed(headgate, "bans")) == [abuser + "/128", banned + "/128"]
    assert list(listed(headgate, "trusted")) == [trusted + "/128"]
    assert headgate.json("explain", other)["rules"][0].items() >= {
        "source": other + "/128", "tokens": 1}.items()
    wait_until(lambda: abuser in headgate.cli("history", abuser).stdout, "the episode")
    assert not headgate.json("history", other)["episodes"]
    assert "NAT64" in headgate.cli("ban", start + "/64", status=1).stderr

    denied, allowed, tiered = start + "c633:6401", start + "c633:6409", start + "cb00:7101"
    assert passing(link, denied, allowed) == [allowed]
    assert len(link.deliver([udp(tiered, 7)] * 6)) == 5
    assert headgate.json("explain", denied)["deny"]["entry"] == "198.51.100.0/24"
    assert headgate.json("explain", tiered)["rules"][0]["burst"] == 5


def test_the_key_follows_a_reload(headgate, link):
    denied, allowed = OWN + "c633:6401", OWN + "c633:6409"
    headgate.start({**FILE, "nat64": []})
    assert passing(link, denied)
    headgate.write(FILE)
    headgate.cli("reload")
    assert "2001:db8:64::/96" in headgate.cli("config").stdout
    assert "inside the allow entry" in headgate.cli("ban", allowed, status=1).stderr
    flood = link.flood(udp(OWN + "c000:201"), rate=200, seconds=20)
    wait_until(lambda: OWN + "c000:201/128" in headgate.cli("top", "--json").stdout, "top")
    flood.stop()
    headgate.daemon.kill()
    assert not passing(link, denied)


def test_a_translator_with_a_shorter_prefix_is_not_misread(headgate, link):
    headgate.start(FILE)
    assert passing(link, "64:ff9b:1:c000:2:100::")  # 192.0.2.1 behind a /48, not 0.0.0.0


@pytest.mark.parametrize("prefixes, message", [
    (["2001:db8::/64"], "length 96"), (["10.0.0.0/8"], "length 96"), ([{}], "nat64"),
    (FILE["nat64"] + ["2001:db8:65::/96"], "limit of 8")])
def test_other_prefixes_are_refused(headgate, prefixes, message):
    headgate.write({"nat64": prefixes, "rules": []})
    assert message in headgate.cli("check", "-c", headgate.rules_path, status=1).stderr
