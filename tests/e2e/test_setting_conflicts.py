# SPDX-License-Identifier: MIT
"""Settings that no longer fit their rule."""

import pytest

from harness.process import wait_until
from test_live_changes import reboot

WEB = {"name": "web", "match": {"ports": 9}, "rate": "100/s"}


def rules(**keys):
    return {"sources": 1024, "rules": [WEB | keys]}


def values(headgate):
    return {setting["value"] for setting in headgate.json("status")["changes"]}


def start_with_settings(headgate):
    """The file that it leaves on disk allows no burst."""
    headgate.start(rules())
    headgate.cli("set", "web", "burst=10")
    headgate.cli("set", "web", "action=observe")
    headgate.cli("set", "web", "rate=500/s", "--from", "203.0.113.0/24")
    headgate.write(rules(algorithm="fixed-window"))


def test_a_reload_ends_only_the_setting_that_does_not_fit_and_says_so(headgate):
    start_with_settings(headgate)
    warning = headgate.cli("reload").stderr
    assert values(headgate) == {"observe", "500/s"}
    assert "web burst=10 ends" in warning
    reboot(headgate)
    headgate.start(rules())
    assert values(headgate) == {"observe", "500/s"}


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_setting_that_does_not_fit_waits_for_the_revert(headgate, confirmed):
    start_with_settings(headgate)
    warning = headgate.cli("reload", "--revert-after", "1h").stderr
    assert values(headgate) == {"observe", "500/s"}
    assert "web burst=10 is suspended" in warning
    reboot(headgate)
    headgate.start()
    headgate.cli("set", "web", "burst=10", status=1)
    headgate.cli("set", "web", "rate=7/s")
    if confirmed:
        assert "web burst=10 ends" in headgate.cli("confirm").stderr
        headgate.write(rules())
        headgate.cli("reload")
    else:
        headgate.cli("reload", "--revert-after", "1ms")
        wait_until(lambda: headgate.json("status")["reverted"])
    assert values(headgate) == {"observe", "500/s", "7/s", *([] if confirmed else ["10"])}


def test_the_newest_settings_make_room_for_the_files_overrides(headgate):
    def overrides(count):
        return rules(overrides=[{"from": f"10.0.0.{n}", "rate": "5/s"} for n in range(count)])

    headgate.start(overrides(28))
    headgate.cli("set", "web", "rate=7/s", "burst=3", "--from", "192.0.2.2")
    headgate.cli("set", "web", "rate=8/s", "burst=4", "--from", "192.0.2.1")
    headgate.write(overrides(29))
    headgate.cli("reload")
    assert values(headgate) == {"7/s", "3"}


def test_half_of_a_pair_in_bytes_ends_with_the_other_half(headgate):
    headgate.start(rules(burst=100))
    headgate.cli("set", "web", "rate=1MB/s", "burst=2MB", "action=observe")
    headgate.write(rules(burst=101))
    headgate.cli("reload")
    assert values(headgate) == {"observe"}


def test_a_pair_in_bytes_outlasts_a_setting_that_does_not_fit(headgate):
    headgate.start(rules(burst=100, match={"proto": "tcp", "new": True}))
    headgate.cli("set", "web", "rate=1MB/s", "burst=2MB", "action=syncookie")
    headgate.cli("set", "web", "rate=3MB/s", "--from", "192.0.2.1")
    headgate.write(rules(burst=100))
    headgate.cli("reload")
    assert values(headgate) == {"1MB/s", "2MB", "3MB/s"}
