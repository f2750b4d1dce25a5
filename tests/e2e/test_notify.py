# SPDX-License-Identifier: MIT
"""Who hears of an incident: the receiver of `notify`, `incidents --follow`, and Alertmanager."""

import json
import re

import pytest
import yaml

from harness.incidents import (DIRECT, LATER, PORT, PROTECT, SECRET, URL, Receiver, described,
                               listed, server_tls, settled, syn_flood)
from harness.packets import EDGE
from harness.process import REPOSITORY, wait_until
from harness.service import WITH_UNIT_CAPABILITIES

NOTIFY = {**PROTECT, "notify": {"url": URL}}


def warnings(headgate):
    return " ".join(headgate.json("status").get("warnings", []))


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.timed
def test_the_start_growth_and_end_are_posted_and_followed_once_each(headgate, link):
    receiver = Receiver(link.edge)
    headgate.start(NOTIFY, wrapper=DIRECT)
    follower = headgate.background("incidents", "--follow", "--json")
    syn_flood(link, 1500, 3).wait()
    syn_flood(link, 30000, 2, "11.0.0.0").wait()
    incident = settled(headgate)
    log = headgate.daemon.log
    assert headgate.daemon.stop() == 0
    headgate.start(wrapper=LATER)
    follower.wait_for_log('"event": "ended"')
    wait_until(lambda: "ended" in receiver.events)
    assert receiver.events == ["started", "grew", "ended"]
    assert list(map(json.loads, follower.log.splitlines())) == receiver.messages
    assert receiver.messages[-1]["incident"] == listed(headgate)[0]
    assert receiver.messages[0]["text"].startswith(f"Incident {incident['id']} on ")
    assert f"started: forged SYNs to {EDGE[4]}:443, at least " in receiver.messages[0]["text"]
    assert receiver.attempts[0][1] == f"/{SECRET}" and SECRET not in log


def test_a_receiver_that_hangs_or_fails_stalls_nothing_and_is_tried_again(headgate, link, tmp_path):
    receiver = Receiver(link.edge, server_tls(tmp_path / "hook.pem", "IP:127.0.0.1"))
    (headgate.folder / "url").write_text(f"\ufeffhttps://127.0.0.1:{PORT}/{SECRET}\r\n")
    headgate.start({**PROTECT, "notify": {"url_file": "url"}}, wrapper=DIRECT)
    syn_flood(link)
    wait_until(lambda: "certificate" in warnings(headgate))
    assert headgate.metrics().sum("headgate_notify_failing") == 1
    wait_until(lambda: headgate.json("incident", described(headgate)["id"]).get("unannounced"))
    assert headgate.daemon.stop() == 0 and SECRET not in headgate.daemon.log

    receiver.answers.clear()
    receiver.status = 503
    headgate.start(wrapper=[*DIRECT, f"SSL_CERT_FILE={tmp_path}/hook.pem", *WITH_UNIT_CAPABILITIES])
    wait_until(lambda: receiver.attempts)
    assert headgate.json("status")["daemon"] and listed(headgate)
    receiver.answers.set()
    wait_until(lambda: "503" in warnings(headgate))
    receiver.status = 200
    wait_until(lambda: "notify" not in warnings(headgate))
    assert receiver.events == ["started"]


@pytest.mark.parametrize("notify", [
    URL, [URL], {URL: None}, {"uri": URL}, {"url": f"ftp://{SECRET}/"}, {"url": f"{URL} x"},
    {"url": [URL]}, {"url_file": URL}, {"url": URL, "url_file": "url"}, {}])
def test_no_error_quotes_the_url(headgate, notify):
    result = headgate.cli("check", "-c", headgate.write({**PROTECT, "notify": notify}), status=1)
    assert "notify takes" in result.stderr and SECRET not in result.stderr


def test_no_syntax_error_quotes_the_url(headgate):
    result = headgate.cli("check", "-c", headgate.write(f"notify: {{url: {URL}[1]}}"), status=1)
    assert "not valid YAML" in result.stderr and SECRET not in result.stderr


def test_config_and_the_log_hide_the_url(headgate):
    headgate.start(NOTIFY, wrapper=DIRECT)
    headgate.write({**PROTECT, "notify": {"url": URL + "2"}})
    shown = headgate.cli("reload").stdout + headgate.cli("status", "--json").stdout
    printed = headgate.cli("config").stdout
    assert "notify" in headgate.daemon.log
    assert SECRET not in shown + printed + headgate.daemon.log
    headgate.write(printed)
    headgate.cli("reload")
    assert "put the real one back" in warnings(headgate)


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.timed
def test_a_fleet_pages_once_and_adds_up_its_hosts(fleet):
    receivers = [Receiver(link.edge) for link in fleet.links]
    fleet.start({"redis": fleet.redis.url}, [], dict.fromkeys(range(3), DIRECT),
                protect=PROTECT["protect"], notify={"url": URL})

    def messages():
        return [message for receiver in receivers for message in receiver.messages]

    for flood in [syn_flood(link, 3000, 3) for link in fleet.links[:2]]:
        flood.wait()
    syn_flood(fleet.links[2], 4000, 2).wait()
    parts = [settled(host) for host in fleet.hosts]
    [whole] = listed(fleet.hosts[2], "--fleet")
    assert sorted(whole["hosts"]) == ["edge-0", "edge-1", "edge-2"]
    assert whole["packets"] == sum(part["packets"] for part in parts)
    assert whole["peak_packets_per_second"] == pytest.approx(6000, rel=0.15)
    assert fleet.hosts[2].json("incident", whole["id"])["id"] == parts[2]["id"]
    assert [message["event"] for message in messages()] == ["started"]
    assert SECRET not in str(fleet.redis.keys())

    for host in fleet.hosts:
        assert host.daemon.stop() == 0
    for host in fleet.hosts:
        host.start(wrapper=LATER)
    [ended] = wait_until(lambda: [one for one in messages() if one["event"] == "ended"])
    assert ended["incident"]["packets"] == whole["packets"] and "on 3 hosts" in ended["text"]
    assert len({message["incident"]["id"] for message in messages()}) == 1

    fleet.redis.kill()
    for link in fleet.links:
        syn_flood(link, source="12.0.0.0")
    wait_until(lambda: len(messages()) == 5)
    assert all(receiver.events[-1] == "started" for receiver in receivers)


@pytest.mark.slow
@pytest.mark.timed
def test_the_shipped_alerts_page_for_a_pulse_of_five_seconds(headgate, link, tmp_path):
    """The pulse is over before Prometheus starts, as if it fell between two scrapes."""
    receiver = Receiver(link.edge)
    headgate.start(PROTECT)
    syn_flood(link, 10000, 5).wait()
    incident = settled(headgate)
    (tmp_path / "alertmanager.yaml").write_text(yaml.safe_dump({
        "route": {"receiver": "pager", "group_wait": "0s"},
        "receivers": [{"name": "pager", "webhook_configs": [{"url": URL}]}]}))
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(REPOSITORY / "docs/examples/alerts.yaml")],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": ["127.0.0.1:9093"]}]}]},
        "scrape_configs": [{"job_name": "headgate",
                            "static_configs": [{"targets": ["127.0.0.1:9477"]}]}]}))
    link.edge.start(*DIRECT, "prometheus-alertmanager", "--cluster.listen-address=",
                    f"--config.file={tmp_path}/alertmanager.yaml",
                    f"--storage.path={tmp_path}/alerts", "--web.listen-address=127.0.0.1:9093")
    link.edge.start(*DIRECT, "prometheus", f"--config.file={tmp_path}/prometheus.yaml",
                    f"--storage.tsdb.path={tmp_path}/data", "--web.listen-address=127.0.0.1:9090")
    [alert] = wait_until(lambda: receiver.messages, "a page")[0]["alerts"]
    assert alert["labels"] == {"alertname": "HeadgateIncident", "job": "headgate",
                               "severity": "critical"}
    assert re.fullmatch(
        rf"Attack of up to [\d.]+k packets/s \(3[\d.]+Mbit/s\): forged SYNs to {EDGE[4]}:443; "
        rf"see `headgate incident {incident['id']}` on 127.0.0.1:9477",
        alert["annotations"]["summary"])
