# SPDX-License-Identifier: MIT
"""Every released command, flag, JSON member, metric and route is still there.

The same session runs against the release and against this tree, and notes each thing that it sees.
"""

import json
import re

import pytest

from harness.capture import evenly, pcap
from harness.fleet import REDIS_ADDRESS, WEB, Fleet, spread
from harness.packets import tcp, udp
from harness.process import HEADGATE, RELEASED, run, wait_until
from harness.redis import Redis

RULES = [
    {**WEB, "overrides": [{"from": "192.0.2.64/26", "rate": "5/s"},
                          {"from": "trusted", "rate": "500/s"}]},
    {"name": "login", "match": {"ports": 20}, "rate": "1/day", "ban": {"after": 2}},
    {"name": "wall", "match": {"ports": 2, "from": "192.0.2.0/24"}, "always": "drop"},
    {"name": "log", "match": {"proto": "udp", "ports": 21}, "rate": "5/min",
     "algorithm": "sliding-log", "spare": "returning", "action": "reject"},
    {"name": "sink", "match": {"ports": 22}, "rate": "1/s", "action": "redirect",
     "redirect_to": "e9"},
    {"name": "http", "match": {"proto": "tcp", "ports": 80, "new": True}, "rate": "1/s",
     "action": "respond"},
]
EXPLAINED = ["192.0.2.1", "192.0.2.2", "192.0.2.5", "192.0.2.65", "192.0.2.9", "198.51.100.1",
             "203.0.113.1"]
CHANGES = [
    ("ban", {"prefixes": ["192.0.2.20"], "for": "1m", "reason": "why", "force": True}),
    ("unban", {"prefixes": ["192.0.2.20"], "fleet": False}),
    ("trust", {"prefixes": ["192.0.2.20"], "for": "1m", "fleet": True}),
    ("untrust", {"prefixes": ["192.0.2.20"], "fleet": True}),
    ("set", {"rule": "web", "values": {"burst": 7}, "from": "192.0.2.0/30", "for": "1m"}),
    ("unset", {"rule": "web", "keys": ["burst"], "from": "192.0.2.0/30"}),
    ("reload", {"revert_after": "1m"}), ("confirm", {}), ("pause", {"for": "1m"}), ("resume", {}),
    ("ban", {"prefixes": ["nonsense"]}), ("set", {"rule": "none", "values": {"burst": 1}}),
]
QUERIES = ["status", "stats", "config", "fleet", "bans?cursor=0", "trusted?cursor=0",
           "top?limit=5&sort=refused&window_ms=200", "explain?address=192.0.2.1", "monitor?from=0"]


def members(value, path):
    """The path and type of everything in a JSON value. A null may stand for any type."""
    if isinstance(value, dict):
        return {path}.union(*(members(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {path}.union(*(members(item, f"{path}[]") for item in value))
    kind = {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))
    return {path, f"{path}: {kind}"} if kind else {path}


def commands_and_flags(program):
    def flags(text):
        return {flag for line in re.findall(r"^ +(-.*?)(?:  |$)", text, re.MULTILINE)
                for flag in re.findall(r"(?<![\w-])--?[\w-]+", line)}

    usage = run(program, "--help").stdout
    seen = flags(usage)
    for command in re.findall(r"^  ([a-z]+)  ", usage, re.MULTILINE):
        seen |= {f"{command} {flag}" for flag in flags(run(program, command, "--help").stdout)}
    return seen


def route(host, path, body=None):
    data = [] if body is None else ["--data", json.dumps(body)]
    reply, status = run("curl", "-sS", "--unix-socket", host.run_dir / "headgate.sock", *data,
                        "--write-out", "\n%{http_code}",
                        f"http://headgate/v1/{path}").stdout.rsplit("\n", 1)
    return members(json.loads(reply), f"/v1/{path} {body or ''} {status} ")


def session(lab, program):
    fleet = Fleet(lab, 1)
    [host], [link] = fleet.hosts, fleet.links
    host.program = program
    fleet.start({"redis": Redis(fleet.client, REDIS_ADDRESS).url}, RULES,
                allow="198.51.100.0/24", deny="203.0.113.0/24")
    seen = set()

    def command(*words):
        result = host.cli(*words, "--json", status=None)
        name = " ".join(map(str, words)).replace(str(host.folder), "")
        seen.update(members(json.loads(result.stdout), f"{name} exits {result.returncode} "))

    capture = host.folder / "capture"
    capture.write_bytes(pcap(evenly(tcp("192.0.2.1", 80), 200, 20)))
    command("check", "-c", host.rules_path)
    command("check", "-c", host.rules_path, "--host", "-i", link.name)
    command("replay", "-c", host.rules_path, capture)
    command("suggest", capture)
    command("ban", "192.0.2.1", "--reason", "why")
    command("ban", "192.0.2.3", "--fleet")
    command("trust", "192.0.2.2")
    command("set", "login", "burst=2", "--for", "1h")
    link.deliver([udp("192.0.2.5", 20)] * 5 + [udp("192.0.2.6", 21), udp("192.0.2.6", 22)] * 7)

    with fleet.traffic([spread("192.0.2.9", 500, 1), spread("192.0.2.10", 500, 1, port=2)]):
        wait_until(lambda: host.rule("web")["limited"], "a refusal")
        for words in (["status"], ["stats"], ["config"], ["fleet"], ["list", "bans"], ["top"],
                      ["list", "trusted"], ["monitor", "--count", 1],
                      *(["explain", address] for address in EXPLAINED)):
            command(*words)
        seen.update(*(route(host, query) for query in QUERIES if "monitor" not in query))
        seen.update(wait_until(lambda: (found := route(host, QUERIES[-1])) and
                               any("packets[]" in item for item in found) and found, "a sample"))
    seen.update(*(route(host, path, body) for path, body in CHANGES))

    metrics = host.metrics()
    seen.update(re.findall(r"^# TYPE .*", metrics.text, re.MULTILINE))
    seen.update(f"{name} {sorted(labels.items())}" for name, labels, _ in metrics.samples
                if name != "headgate_build_info")

    for words in (["unban", "192.0.2.1"], ["untrust", "192.0.2.2"], ["unset", "login"], ["pause"],
                  ["status"], ["resume"], ["reload"], ["confirm"]):
        command(*words)
    host.daemon.kill()
    for words in (["stats"], ["pause", "--for", "1m"], ["status"], ["resume"], ["detach"]):
        command(*words)
    return seen


@pytest.mark.unsanitized
def test_commands_and_flags():
    released = commands_and_flags(RELEASED)
    assert {"--version", "ban --fleet", "top -n"} <= released
    assert not released - commands_and_flags(HEADGATE)


@pytest.mark.timed
def test_json_members_metrics_and_routes(lab):
    released = session(lab, RELEASED)
    assert "status exits 0 .fleet.state: string" in released
    assert not sorted(released - session(lab, HEADGATE))
