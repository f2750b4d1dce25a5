# SPDX-License-Identifier: MIT
"""Measures headgate beside its peers. docs/dev/benchmark.md has the method.

Exits with 1 if a check voids a figure. A missed target is a result, and exits with 0.
"""

import argparse
import contextlib
import fnmatch
import json
import os
import platform
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import report
from commands import report_commands
from connections import report_egress
from harness import sandbox
from largest_flood import report_largest_flood
from loads import LOADS, Load, Target, edge_flood
from measure import measure
from pauses import report_pauses
from rig import CPUS, TOOLS
from sampler_load import report_sampler_load
from sync import report_sync

# The sections that are not a table of loads. Of these, the default run has only `egress`.
PARTS = {"commands": report_commands,
         "largest-flood": report_largest_flood, "sync": report_sync, "pauses": report_pauses,
         "sampler-load": report_sampler_load, "egress": report_egress}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench BENCH_ARGS=", description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="LOAD", default=["*"],
                        help="a section, a name or a pattern: peers, sync, pauses, '*/new'")
    parser.add_argument("--only", metavar="NAME,...", help="run only these contenders")
    parser.add_argument("--against", type=Path, nargs="+", default=[], metavar="BINARY",
                        help="also run these builds of headgate, in the same rounds")
    parser.add_argument("--rounds", type=int, help="samples of each contender")
    parser.add_argument("--perf", action="store_true",
                        help=f"also record each receiver with perf, in {TOOLS}")
    parser.add_argument("--json", type=Path, default=TOOLS / "results.json", metavar="FILE")
    parser.add_argument("--list", action="store_true", help="name the loads and contenders")
    return parser.parse_args()


def matches(load: Load, pattern: str) -> bool:
    return fnmatch.fnmatch(f"{load.name}/", f"{pattern}/*")


def loads_of(pattern: str) -> list[Load]:
    """Any flood can be named in full, though the default run has only a selection."""
    with contextlib.suppress(KeyError, ValueError):
        return ([load for load in LOADS if matches(load, pattern)] or
                [edge_flood(pattern.removeprefix("floods/"))])
    sys.exit(f"No load matches {pattern}; --list names them.")


def with_builds(load: Load, programs: list[Path]) -> Load:
    others = tuple(replace(who, name=str(program), setup=partial(who.setup, program=program))
                   for who in load.contenders if who.name == "headgate" for program in programs)
    return replace(load, contenders=load.contenders + others, targets=load.targets + tuple(
        Target("headgate", (who.name,), "cheaper", None) for who in others if not load.policy.web))


def select(patterns: list[str], only: str | None) -> list[Load]:
    loads = list({load.name: load for pattern in patterns for load in loads_of(pattern)}.values())
    if not only:
        return loads
    names = set(only.split(","))
    if unknown := names - {who.name for load in loads for who in load.contenders}:
        sys.exit(f"Those loads have no contender {min(unknown)}; --list names them.")
    return [replace(load, contenders=chosen) for load in loads
            if (chosen := tuple(who for who in load.contenders if who.name in names))]


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{(models or [platform.machine()])[0]}, {len(CPUS)} CPUs, Linux {platform.release()}"


def main() -> int:
    arguments = parse_arguments()
    loads = select([name for name in arguments.loads if name not in PARTS], arguments.only)
    loads = [with_builds(load, arguments.against) for load in loads]
    everything = arguments.loads == ["*"] and not arguments.only
    parts = [name for name in PARTS if name in arguments.loads or (everything and name == "egress")]
    if arguments.list:
        for load in loads:
            print(f"{load.name:44}", *(who.name for who in load.contenders))
        for name in parts:
            print(name)
        return 0
    if os.geteuid() != 0 or len(CPUS) < 2:
        sys.exit("The benchmark needs root and two CPUs: run `sudo make bench`.")

    sandbox.enter()
    machine, records = describe_machine(), []
    print(f"{machine}; on veth. Medians, with the lowest and highest sample.")
    for load in loads:
        print(f"\n{load.name}", flush=True)
        record = report.summarize(load, measure(load, arguments.rounds, arguments.perf))
        records.append(record)
        for name, result in record["contenders"].items():
            print(report.contender_line(name, result))
        arguments.json.write_text(json.dumps({"machine": machine, "loads": records}, indent=1))

    results: dict[str, object] = {"machine": machine, "loads": records}
    for name in parts:
        results[name] = PARTS[name]()
        arguments.json.write_text(json.dumps(results, indent=1))

    print("", *report.target_table(records), "", sep="\n")
    print(f"Results are in {arguments.json}")
    if arguments.perf:
        print(f"Read a profile with: perf report --no-children -i {TOOLS}/LOAD-CONTENDER.perf")
    return any(result["faults"] for record in records for result in record["contenders"].values())


if __name__ == "__main__":
    sys.exit(main())
