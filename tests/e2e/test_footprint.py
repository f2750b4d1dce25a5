# SPDX-License-Identifier: MIT
"""What the built-in rules and the default table cost a host."""

import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from harness.incidents import PROTECT, described, syn_flood
from harness.packets import SOURCE, tcp
from harness.process import run, wait_until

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


def assert_resident(daemon, anonymous_mib, whole_mib):
    """Most of the whole is shared libraries. The maps are left out, since they count as kernel
    memory, and kernels differ in how much of them they call resident."""
    process = Path(f"/proc/{daemon.pid}")
    anonymous_kib = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])
    areas = re.findall(r"^([0-9a-f]+-.*)\n(?:.*\n)*?Rss:\s*(\d+)",
                       (process / "smaps").read_text(), re.M)
    whole_kib = sum(int(kib) for area, kib in areas if not area.endswith("bpf-map"))
    assert anonymous_kib <= anonymous_mib * 1024
    assert anonymous_kib < whole_kib <= whole_mib * 1024


def test_memory(headgate, link):
    daemon = headgate.start()
    headgate.metrics()
    assert_resident(daemon, 8, 26)
    link.flood(tcp(SOURCE[4], to="203.0.113.1"), rate=50_000, sources=1000)
    described(headgate)
    assert_resident(daemon, 24, 42)

    extra = max(os.cpu_count() - 2, 0) * MIB // 4
    program = bpftool("prog", "show", "id", link.xdp()["id"])
    assert program["bytes_memlock"] + sum(map(map_bytes, program["map_ids"])) <= 128 * MIB + extra


def share_of_a_core(daemon):
    """In the next three seconds. A busy machine can only raise it, so the tests try again."""
    threads = Path(f"/proc/{daemon.pid}/task")

    def cpu_ns():
        return sum(int(path.read_text().split()[0]) for path in threads.glob("*/schedstat"))

    start_ns, start_cpu_ns = time.monotonic_ns(), cpu_ns()
    time.sleep(3)
    return (cpu_ns() - start_cpu_ns) / (time.monotonic_ns() - start_ns)


def test_an_idle_daemon_uses_under_half_a_percent_of_a_core(headgate):
    daemon = headgate.start()
    headgate.stats()  # an answer shows that start-up is over
    wait_until(lambda: share_of_a_core(daemon) < 0.005, "a quiet daemon")


@pytest.mark.slow
def test_recording_an_incident_takes_under_a_percent_of_a_core(headgate, link):
    daemon = headgate.start(PROTECT)
    flood = syn_flood(link, 20_000, 120)
    described(headgate)
    wait_until(lambda: share_of_a_core(daemon) < 0.01, "a quiet daemon")
    assert flood.running
