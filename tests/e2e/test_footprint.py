# SPDX-License-Identifier: MIT
"""What the built-in rules and the default table cost a host."""

import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from harness.packets import SOURCE, tcp
from harness.process import run

MIB = 1 << 20

pytestmark = pytest.mark.unsanitized


def bpftool(*words):
    return json.loads(run("/usr/sbin/bpftool", "--json", *words).stdout)


def map_bytes(map_id):
    """With the maps that it holds."""
    info = bpftool("map", "show", "id", map_id)
    entries = bpftool("map", "dump", "id", map_id) if info["type"].endswith("_of_maps") else []
    inner = [int.from_bytes(bytes(int(byte, 16) for byte in entry["value"]), sys.byteorder)
             for entry in entries if isinstance(entry.get("value"), list)]
    return info["bytes_memlock"] + sum(map(map_bytes, inner))


def test_memory(headgate, link):
    daemon = headgate.start()
    link.flood(tcp(SOURCE[4], to="203.0.113.1"), count=200_000, sources=1000).wait()
    headgate.metrics()

    extra = max(os.cpu_count() - 2, 0) * MIB // 4
    program = bpftool("prog", "show", "id", link.xdp()["id"])
    assert program["bytes_memlock"] + sum(map(map_bytes, program["map_ids"])) <= 128 * MIB + extra
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    # Most of the whole is shared libraries, and the maps that are counted above.
    for kind, most_mib in ("RssAnon", 8), ("VmRSS", 32):
        assert int(re.search(kind + r":\s*(\d+) kB", status)[1]) * 1024 <= most_mib * MIB


def test_an_idle_daemon_uses_under_half_a_percent_of_a_core(headgate):
    threads = Path(f"/proc/{headgate.start().pid}/task")

    def cpu_ns():
        return sum(int(path.read_text().split()[0]) for path in threads.glob("*/schedstat"))

    headgate.stats()  # an answer shows that start-up is over
    start_ns, start_cpu_ns = time.monotonic_ns(), cpu_ns()
    time.sleep(3)
    assert cpu_ns() - start_cpu_ns < 0.005 * (time.monotonic_ns() - start_ns)
