# SPDX-License-Identifier: MIT
"""Seeds and runs the targets in tests/fuzz. An input that fails is saved in build/fuzz."""

import re
import struct

import pytest

from harness import packets
from harness.process import DEADLINE_S, REPOSITORY, run
from test_packets import TABLES, rows

FUZZERS = REPOSITORY / "build/fuzz"

pytestmark = pytest.mark.unsanitized

FRAMES = [packets.arp()] + [frame for source in packets.SOURCE.values() for frame in (
    packets.tcp(source, tcp_options=bytes(4)), packets.icmp(source), packets.quic(source),
    packets.quic(source, cut=16), packets.udp(source, 3784, ttl=255),
    packets.ip(source, packets.UDP, bytes(8), offset=8),
    packets.tagged(packets.udp(source), packets.DOT1AD, packets.DOT1Q),
    packets.udp(source, options=bytes(8),
                extensions=[packets.HOP_BY_HOP, packets.FRAGMENT, packets.AH]))]

ADDRESSES = ["192.0.2.1", "198.51.100.7/24", "2001:db8::/32", "::ffff:192.0.2.1/120", "::/0",
             "192.0.2.10 - 192.0.2.20", "2001:db8::1-2001:db8::ffff"]


def resp(value):
    if isinstance(value, list):
        return b"*%d\r\n" % len(value) + b"".join(map(resp, value))
    return b":%d\r\n" % value if isinstance(value, int) else b"$%d\r\n%b\r\n" % (len(value), value)


def conversations():
    """For each mode: single, Sentinel and cluster."""
    pong = b"+PONG\r\n"
    beat = resp([b"1", 1, 1, 0, 0, 10**15, 2, 0, 1, 0, 0, 1,
                 b"ban 192.0.2.1 owner", struct.pack("<3d", 1, 9e3, 9e3) + b"why"])
    rest = [beat, beat, resp(struct.pack("<2d", -5, 2)), beat]
    return [bytes([mode]) + b"~".join([*start, *rest, b""]) for mode, start in [
        (0, [pong]), (0, [pong, b"-NOSCRIPT No script\r\n", resp(b"sha")]),
        (0, [pong, b"-READONLY replica\r\n"]),
        (1, [pong, resp([b"192.0.2.9", b"6379"]), resp([b"master", 0, []])]),
        (2, [pong, b"-MOVED 1 2001:db8::9:7000\r\n", pong]),
        (2, [pong, b"-ASK 1 :7001\r\n", pong, b"+OK\r\n"])]]


SEEDS = {
    "packet": FRAMES + [frame for table in TABLES.values() for _, _, frame in rows(table)],
    "units": ["100/s", "5/10s", "1.5/h", "20k/min", "100pps", "10mbit/s", "512KiB/s", "1/day",
              "2MB", "64KiB", "1h30m", "500ms", "forever"],
    "prefix": ADDRESSES,
    "redis": conversations(),
    "list": ['{"a": 1}\n{\0\n{"b": 123456}',
             'a;start;end\n"x\ny";192.0.2.0;192.0.2.9', "add s [::]/8 nomatch\nsshd:10.0.0.0,8",
             '{"new": [{"from": "::1", "to": "::2", "len": 8}], "deleted": [["::1", "::2"]]}',
             "\n".join(ADDRESSES), "\ufeff; a list\r\n192.0.2.0/25 ; SBL1\r\n\r\n::1 # one",
             'a,b\n"192.0.2.1",192.0.2.9|x', '{"a": ["192.0.2.1", {"b": "::/0"}]}\n{"a": 1}'],
    "rules": [re.sub(r"file: [\w./-]+", "file: list.txt", example)
              for page in sorted(REPOSITORY.glob("docs/**/*.md"))
              for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)],
}

REQUESTS = [
    "GET /v1/status\n", "GET /v1/stats\n", "GET /v1/config\n",
    'POST /v1/set\n{"rule": "web", "values": {"rate": "5/s", "burst": "9"}, "for": "1m"}',
    'POST /v1/set\n{"rule": "web", "values": {"rate": "50/s"}, "from": "192.0.2.0/24"}',
    'POST /v1/unset\n{"rule": "web", "keys": ["rate"], "from": "192.0.2.0/24"}',
    'POST /v1/reload\n{"revert_after": "1m"}', "POST /v1/confirm\n",
    'POST /v1/pause\n{"for": "1s"}', "POST /v1/resume\n{}",
    'POST /v1/ban\n{"prefixes": ["192.0.2.1", "2001:db8::/48"], "for": "1s", "reason": "why"}',
    'POST /v1/unban\n{"prefixes": ["192.0.2.1"]}', 'POST /v1/untrust\n{"prefixes": ["::/64"]}',
    'POST /v1/trust\n{"prefixes": ["198.51.100.0/24"], "force": true}',
    "GET /v1/bans\n", "GET /v1/trusted\n", "GET /v1/explain?address=192.0.2.1\n",
    "GET /v1/top?limit=5&sort=bytes&window_ms=100\n", "GET /v1/monitor?from=0\n",
]


@pytest.fixture
def fuzz(tmp_path, pytestconfig):
    def fuzz(target, seeds, *options, runner=run, **run_options):
        corpus = tmp_path / "corpus"
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed if isinstance(seed, bytes) else seed.encode())
        seconds = pytestconfig.getoption("--fuzz-seconds")
        result = runner(FUZZERS / f"fuzz_{target}", corpus, "-seed=1", f"-max_total_time={seconds}",
                        f"-timeout={DEADLINE_S}", f"-artifact_prefix={FUZZERS}/{target}-",
                        "-verbosity=0", "-print_final_stats=1", "-print_funcs=0",
                        "-entropic_scale_per_exec_time=1", *options,
                        status=None, errors="replace", timeout=seconds + 2 * DEADLINE_S,
                        **run_options)
        assert result.returncode == 0, result.stdout + result.stderr[-8000:]
        assert int(re.search(r"executed_units: +(\d+)", result.stderr)[1]) >= len(seeds)
        print(result.stderr[-200:])
    return fuzz


@pytest.mark.parametrize("target", SEEDS)
def test_parser(fuzz, target):
    fuzz(target, SEEDS[target])


def test_api(fuzz, headgate, link):
    rules = headgate.write({"interfaces": link.name, "sources": 1024, "metrics": "off",
                            "rules": [{"name": "web", "rate": "20/s", "spare": "trusted"}]})
    # The daemon keeps what it is told, so leaks are looked for once, at the end.
    fuzz("api", REQUESTS, "-detect_leaks=0", runner=link.edge.run,
         env={**headgate.env, "FUZZ_RULES": str(rules)})
