# SPDX-License-Identifier: MIT
"""The alert rules, the dashboard and the list of metrics that the manual ships."""

import contextlib
import json
import re
import urllib.parse

import yaml

from harness.packets import SOURCE, udp
from harness.process import REPOSITORY, run
from harness.redis import Redis

ALERTS = REPOSITORY / "docs/examples/alerts.yaml"
DASHBOARD = REPOSITORY / "docs/examples/dashboard.json"
PROMETHEUS_PORT = 9090

PASSED, DROPPED = (f'headgate_packets_total{{verdict="{word}"}}' for word in ("pass", "drop"))

# Each series: its value on a host that must stay quiet, and on one that must fire. A value with a
# plus sign grows by that much each minute.
CASES = {
    "NotifyFailing": {"headgate_notify_failing": ("0", "1")},
    "ProtectBackedOff": {
        'headgate_protect_service{service="udp/53",state="backed-off"}': ("0", "1")},
    "ProtectShedding": {'headgate_protect_service{service="udp/53",state="shedding"}': ("0", "1")},
    "Detached": {'headgate_attached{interface="eth0",mode="native"}': ("1", "0")},
    "MostlyMalformed": {'headgate_mostly_malformed{interface="eth0"}': ("0", "1"),
                        'headgate_mostly_malformed{interface="eth1"}': ("0", "0")},
    "DaemonDown": {"up": ("1", "0")},
    "NotEnforcing": {"headgate_paused": ("0", "1"), "headgate_observing": ("0", "0")},
    "RefusingMostTraffic": {DROPPED: ("0+90000", "0+90000"), PASSED: ("0+99000", "0+80000")},
    "RuleLimiting": {'headgate_rule_limiting{rule="web"}': ("0", "1")},
    "TrafficSurge": {PASSED: ("0+90000", "0+96000"),
                     "headgate_calm_packets_per_second": ("310", "310")},
    "ListOld": {'headgate_list_age_seconds{list="/feeds/drop.txt"}': ("3600", "300000"),
                'headgate_list_entries{list="/feeds/drop.txt"}': ("9", "9")},
    "FileNotInForce": {"headgate_file_in_force": ("1", "0")},
    "StaleList": {"headgate_stale_lists": ("0", "1")},
    "BucketsChurning": {'headgate_table_promotions_total{family="ipv4"}': ("0+1000", "0+1100"),
                        'headgate_table_capacity{family="ipv4"}': ("1024", "1024")},
    "OptionalTableChurning": {
        'headgate_optional_table_inserts_total{table="logs"}': ("0+1000", "0+1100"),
        'headgate_optional_table_capacity{table="logs"}': ("1024", "1024")},
    "LimitsInexact": {"headgate_front_evictions_total": ("0+100", "0+105"),
                      'headgate_table_capacity{family="ipv4"}': ("1024", "1024"),
                      "headgate_longest_refill_seconds": ("60", "60")},
    "MarksNearlyFull": {'headgate_marks{table="bans"}': ("89", "91"),
                        'headgate_marks_capacity{table="bans"}': ("100", "100")},
    "FleetOutOfSync": {'headgate_fleet_state{state="shared"}': ("1", "0"),
                       'headgate_fleet_state{state="outage"}': ("0", "1")},
    "FleetEntriesMissing": {"headgate_fleet_unapplied_entries": ("0", "1"),
                            "headgate_fleet_unread_entries": ("0", "0")},
    "FleetDuplicateName": {"headgate_fleet_duplicate_name": ("0", "1")},
    "ResponderDown": {"headgate_responder_up": ("1", "0")},
    "RedirectTargetDown": {'headgate_redirect_target_up{interface="eth1"}': ("1", "0")},
}


def alert_rules():
    return yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


def promtool_case(name, series):
    def of_host(selector, host):
        metric, _, labels = selector.rstrip("}").partition("{")
        return f'{metric}{{job="headgate",instance="{host}",{labels}}}'

    firing = 'count by (alertname, instance) (ALERTS{alertstate="firing"})'
    return {
        "name": name, "interval": "1m",
        "input_series": [{"series": of_host(selector, host),
                          "values": f"{value if '+' in value else value + '+0'}x40"}
                         for selector, values in series.items()
                         for host, value in zip(("well", "ill"), values)],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "30s", "exp_samples": []},
            {"expr": firing, "eval_time": "35m", "exp_samples": [
                {"labels": f'{{alertname="Headgate{name}",instance="ill"}}', "value": 1}]}]}


def test_each_alert_fires_alone_and_only_for_the_ill_host(tmp_path):
    """The first alert is for all hosts at once, and test_notify.py has it."""
    assert [rule["alert"] for rule in alert_rules()[1:]] == [f"Headgate{name}" for name in CASES]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({
        "rule_files": [str(ALERTS)],
        "tests": [promtool_case(name, series) for name, series in CASES.items()]}))
    run("promtool", "test", "rules", tmp_path / "tests.yaml")


def test_limits_are_also_inexact_when_an_exact_table_turns_over_within_a_refill(tmp_path):
    tables = [("table_promotions_total", "table_capacity", 'family="ipv6"'),
              ("optional_table_inserts_total", "optional_table_capacity", 'table="logs"')]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({
        "rule_files": [str(ALERTS)],
        "tests": [promtool_case("LimitsInexact", {
            f"headgate_{inserts}{{{label}}}": ("0+15", "0+20"),
            f"headgate_{capacity}{{{label}}}": ("1024", "1024"),
            "headgate_longest_refill_seconds": ("3600", "3600")})
            for inserts, capacity, label in tables]}))
    run("promtool", "test", "rules", tmp_path / "tests.yaml")


def start_with_every_metric(headgate, link):
    redis = Redis(link.edge, "127.0.0.1")
    (headgate.folder / "deny.txt").write_text("203.0.113.1\n")
    headgate.start({"fleet": {"redis": redis.url}, "deny": {"file": "deny.txt"}, "rules": [
        {"name": "echo", "match": {"proto": "udp", "ports": 7}, "always": "drop"},
        {"name": "udp", "match": {"proto": "udp"}, "rate": "1/day", "scope": "fleet",
         "action": "redirect", "redirect_to": link.name},
        {"name": "web", "match": {"proto": "tcp", "ports": 80, "new": True}, "rate": "1/s",
         "action": "respond"}]})
    link.deliver([udp(SOURCE[4])] * 5)


def test_the_manual_and_the_alerts_name_the_real_metrics(headgate, link):
    start_with_every_metric(headgate, link)
    real = set(re.findall(r"^# TYPE (\w+)", headgate.metrics().text, re.MULTILINE))
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    assert {f"headgate_{name}" for name in re.findall(r"^\| `([a-z_]+)", manual, re.M)} == real
    assert set(re.findall(r"headgate_\w+", ALERTS.read_text() + DASHBOARD.read_text())) <= real
    assert all(rule["alert"] in manual for rule in alert_rules())


def test_every_query_of_the_dashboard_returns_data(headgate, link, tmp_path):
    start_with_every_metric(headgate, link)
    link.flood(udp(SOURCE[4], 7), rate=5000, seconds=2)  # The table of incidents needs one.
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump({
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "headgate", "scrape_interval": "200ms",
                            "static_configs": [{"targets": ["127.0.0.1:9477"]}]}]}))
    prometheus = link.edge.start("prometheus", "--config.file", tmp_path / "prometheus.yaml",
                                 "--storage.tsdb.path", tmp_path / "data",
                                 "--web.listen-address", f"127.0.0.1:{PROMETHEUS_PORT}")

    def answer(query):
        query = query.replace("$__rate_interval", "1m").replace("$instance", "127.0.0.1:9477")
        query = query.replace("$__range", "1h")
        with contextlib.suppress(ConnectionError):
            response, body = headgate.http("/api/v1/query?query=" + urllib.parse.quote(query),
                                           port=PROMETHEUS_PORT)
            assert response.status in (200, 503), body
            return response.status == 200 and json.loads(body)["data"]["result"]

    dashboard = json.loads(DASHBOARD.read_text())
    hosts = re.fullmatch(r"label_values\((\w+), instance\)",
                         dashboard["templating"]["list"][1]["query"])[1]
    for query in [hosts] + [target["expr"] for panel in dashboard["panels"]
                            for target in panel["targets"]] + [
            annotation["expr"] for annotation in dashboard["annotations"]["list"]]:
        prometheus.wait_for(lambda: answer(query), f"data for {query}")
