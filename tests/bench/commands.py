# SPDX-License-Identifier: MIT
"""What each command costs, through the CLI and the API, at a usual size and at ten times that."""

import contextlib
import http.client
import json
import os
import resource
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness.bans import lines
from harness.capture import pcap
from harness.daemon import Headgate
from harness.network import Link
from harness.packets import tcp
from rig import quiet_lab

# The bans, the entries in `deny`, the packets in the capture and the flood's sources.
SIZES = (100_000, 1_000_000)
RULES = "{deny: [{file: deny.txt}], rules: [{name: web, match: {proto: tcp}, rate: 20/s}]}"

Step = tuple[str, Callable[[], object]]


def api(headgate: Headgate, path: str, body: object = None) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("headgate")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(headgate.run_dir / "headgate.sock"))
        connection.request("GET" if body is None else "POST", path,
                           None if body is None else json.dumps(body))
        response = connection.getresponse()
        reply = response.read()
        assert response.status == 200, reply
        return reply


def read_all_bans(headgate: Headgate) -> None:
    cursor = "0"
    while cursor:
        cursor = json.loads(api(headgate, f"/v1/bans?cursor={cursor}"))["next"]


def cpu_seconds(headgate: Headgate) -> float:
    """The CPU time of the running daemon, and of the processes that have ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    if headgate.daemon and headgate.daemon.running:
        fields = Path(f"/proc/{headgate.daemon.pid}/stat").read_text().rpartition(")")[2].split()
        seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds


def steps(headgate: Headgate, link: Link, size: int) -> Iterator[Step]:
    """What happens between two steps is not timed."""
    cli, ask = headgate.cli, partial(api, headgate)
    deny, capture = headgate.folder / "deny.txt", headgate.folder / "traffic.pcap"
    rules, feed = headgate.write(RULES), lines("10.0.0.0", size)
    frames = [tcp(source) for source in lines("30.0.0.0", size // 10).split()]
    capture.write_bytes(pcap([(n * 50_000, frames[n % len(frames)]) for n in range(size)]))
    deny.write_text(lines("20.0.0.0", size, 2))

    yield "check", partial(cli, "check", "-c", rules)
    yield "replay", partial(cli, "replay", "-c", rules, capture)
    yield "suggest", partial(cli, "suggest", capture)
    yield "start", headgate.start
    for number, reload in enumerate([
            ("reload", partial(cli, "reload")),
            ("reload, API", partial(ask, "/v1/reload", {})),
            ("reload --lists", partial(cli, "reload", "--lists")),
            ("reload --lists, API", partial(ask, "/v1/reload", {"lists": True}))]):
        with deny.open("a") as changed:
            changed.write(f"21.0.{number}.0\n")
        yield reload
    yield "ban, API", partial(ask, "/v1/ban", {"prefixes": feed.split()})
    yield "unban -", partial(cli, "unban", "-", input=feed)
    yield "ban -", partial(cli, "ban", "-", "--reason", "feed", input=feed)
    yield "list bans", partial(cli, "list", "bans")
    yield "list bans --json", partial(cli, "list", "bans", "--json")
    yield "list bans, API", partial(read_all_bans, headgate)
    yield "explain", partial(cli, "explain", "10.0.0.1")
    yield "explain, API", partial(ask, "/v1/explain?address=10.0.0.1")
    flood = link.flood(frames[0], rate=50_000, sources=size)
    yield "top", partial(cli, "top")
    yield "top, API", partial(ask, "/v1/top")
    flood.stop()
    headgate.daemon.stop()
    yield "start, with the bans", headgate.start


def measure_commands(size: int) -> dict[str, dict[str, float]]:
    results = {}
    # The store is on a real disk, so that its syncs count.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk, quiet_lab() as lab:
        link = lab.link(lab.namespace("client"), lab.namespace("edge"))
        headgate = lab.headgate(link)
        headgate.env["HEADGATE_STATE_DIR"] = str(Path(disk) / "state")
        for name, work in steps(headgate, link, size):
            began, spent = time.monotonic(), cpu_seconds(headgate)
            work()
            results[name] = {"seconds": time.monotonic() - began,
                             "cpu_seconds": cpu_seconds(headgate) - spent}
    return results


def report_commands() -> dict[int, dict[str, dict[str, float]]]:
    print("\ncommands: seconds of CPU in the daemon and the CLI (and seconds passed), worst first")
    print(f"{'entries':24}", *(f"{size:16,}" for size in SIZES), flush=True)
    results = {size: measure_commands(size) for size in SIZES}
    largest = results[SIZES[-1]]
    for name in sorted(largest, key=lambda name: -largest[name]["cpu_seconds"]):
        print(f"{name:24}", *(f"{result[name]['cpu_seconds']:8.2f} ({result[name]['seconds']:5.2f})"
                              for result in results.values()))
    return results
