# SPDX-License-Identifier: MIT
"""Turns samples into medians, judges the targets, and words both."""

import math
import statistics
from dataclasses import asdict
from operator import sub, truediv
from typing import Any

from loads import Load, Target
from measure import Outcome

Record = dict[str, Any]  # as in results.json

FORMATS = {"ns": "{:7.1f} ns", "requests_per_s": "{:7.0f} requests/s", "p99_ms": "p99 {:7.2f} ms"}
COMPARE = {"cheaper": lambda ours, theirs: theirs / ours, "dearer": truediv, "extra": sub}
WORDING = {
    "cheaper": ("{:.2f}x cheaper than", "at least {:g}x"),
    "dearer": ("{:.2f}x the cost of", "at most {:g}x"),
    "extra": ("{:+.1f} ns over", "at most {:g} ns"),
}


def _judge(target: Target, results: dict[str, Record]) -> Record:
    baseline = min(target.baselines, key=lambda name: results[name]["medians"]["ns"])
    # Compared round by round, so that a machine whose speed drifts slows both sides alike.
    value = statistics.median(map(COMPARE[target.kind], results[target.subject]["samples"]["ns"],
                                  results[baseline]["samples"]["ns"]))
    if any(results[name]["faults"] for name in (target.subject, *target.baselines)):
        status = "VOID"
    elif target.bound is None:
        status = ""
    else:
        met = value >= target.bound if target.kind == "cheaper" else value <= target.bound
        status = "met" if met else "MISSED"
    return {"subject": target.subject, "baseline": baseline, "kind": target.kind, "value": value,
            "bound": target.bound, "status": status}


def summarize(load: Load, outcomes: dict[str, Outcome]) -> Record:
    results = {
        name: {"medians": {metric: statistics.median(values)
                           for metric, values in outcome.samples.items()}, **asdict(outcome)}
        for name, outcome in outcomes.items()}
    return {"name": load.name, "contenders": results,
            "targets": [_judge(target, results) for target in load.targets
                        if {target.subject, *target.baselines} <= results.keys()]}


def contender_line(name: str, result: Record) -> str:
    figures = "  ".join(FORMATS[metric].format(value)
                        for metric, value in result["medians"].items())
    samples = next(iter(result["samples"].values()))
    spread = f"({min(samples):.0f} to {max(samples):.0f})"
    notes = ([f"VOID: {fault}" for fault in result["faults"]] or
             [f"{share:.1%} {counter}" for counter, share in result["shares"].items()])
    return f"  {name:14}{figures}  {spread:19}{', '.join(notes)}".rstrip()


def _shortfall(target: Record) -> float:
    """Above 1 is a miss. A comparison without a bound sorts last."""
    if target["bound"] is None:
        return -math.inf
    ratio: float = target["value"] / target["bound"]
    return 1 / ratio if target["kind"] == "cheaper" else ratio


def _target_row(record: Record, target: Record) -> str:
    finding, demand = WORDING[target["kind"]]
    ours, theirs = (record["contenders"][target[side]]["medians"]["ns"]
                    for side in ("subject", "baseline"))
    subject = "" if target["subject"] == "headgate" else f", {target['subject']}"
    wanted = "" if target["bound"] is None else demand.format(target["bound"])
    return (f"| `{record['name']}`{subject} | {ours:.0f} | {finding.format(target['value'])} "
            f"{target['baseline']} ({theirs:.0f}) | {wanted} | {target['status']} |")


def target_table(records: list[Record]) -> list[str]:
    """In Markdown, with the worst first."""
    rows = sorted(((record, target) for record in records for target in record["targets"]),
                  key=lambda row: -_shortfall(row[1]))
    return ["| Load | ns | Result (the other's ns) | Target | |", "|---|---|---|---|---|",
            *(_target_row(*row) for row in rows)]
