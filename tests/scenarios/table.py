# SPDX-License-Identifier: MIT
"""Checks that headgate never does worse to a real client than no filter would.

Each row is a host under a flood, with all clients at once over IPv4 and IPv6. It is compared with
the same under `headgate pause`. With no option, all rules meet every host and each of their floods.
--rules alone selects its rows of that table; --host and --flood select every combination.
The options that take names may be repeated.
"""

import argparse
import collections
import concurrent.futures
import itertools
import json
import os
import sys
import time
from pathlib import Path

from clients import CLIENTS, takes_part
from floods import FLOODS
from harness.process import run
from hosts import HOSTS
from rules import CROWDED_FLOOR, RULES, SCALED_RATE
from trial import FLOOD_RATE, FORGER
from verdict import client_faults, most_at_stack, trial_faults

HERE = Path(__file__).resolve().parent
MAIN_RULES = "web-edge"
TRIES = 3

Cell = collections.namedtuple("Cell", "rules host flood")

QUICK = [Cell(MAIN_RULES, "hairpin", "none"), Cell(MAIN_RULES, "syn-first", "syn"),
         Cell(MAIN_RULES, "dnat", "fragments"), Cell(MAIN_RULES, "other-nic", "ack")]

LEGEND = f"""
.  as good as paused      1  so too, after one retransmission at first contact
FAIL, FAIL4, FAIL6  worse, over both IP versions or one
Floods have {FLOOD_RATE} packets a second or more. The floor of `protect`, and the shared caps
that a flood meets, are scaled down to {SCALED_RATE}/s. The rest is as shipped.
AT MOST is the floors that the flood meets, and 3%. Under rush, early-rush and busy, which are
no floods, the floor is {CROWDED_FLOOR}/s."""


def all_pairs():
    for shift, (name, rules) in enumerate(RULES.items()):
        floods = itertools.islice(itertools.cycle(rules.in_turns), shift, None)
        turns = itertools.islice(zip(itertools.cycle(HOSTS), floods),
                                 max(len(HOSTS), len(rules.in_turns)))
        yield from (Cell(name, *pair)
                    for pair in (*itertools.product(HOSTS, rules.everywhere), *turns))


def chosen_cells(options):
    if options.quick:
        return QUICK
    if not (options.rules or options.host or options.flood):
        return list(all_pairs())
    if not (options.host or options.flood):
        return [cell for cell in all_pairs() if cell.rules in options.rules]
    return [Cell(name, host, flood) for name in options.rules or [MAIN_RULES]
            for host in options.host or HOSTS
            for flood in options.flood or (*RULES[name].everywhere, *RULES[name].in_turns)]


def parse_options():
    parser = argparse.ArgumentParser(prog="tests/scenarios/run", description=__doc__)
    for name, table in (("rules", RULES), ("host", HOSTS), ("flood", FLOODS), ("client", CLIENTS)):
        parser.add_argument(f"--{name}", action="append", choices=table, metavar="NAME",
                            help=", ".join(table))
    parser.add_argument("--quick", action="store_true", help="only the rows that CI runs")
    parser.add_argument("--jobs", type=int, default=3 * len(os.sched_getaffinity(0)),
                        help="trials at a time (%(default)s)")
    parser.add_argument("--patience", type=int, default=20, metavar="SECONDS",
                        help="how long a client waits before it gives up (%(default)s)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER",
                        help="save each trial's logs, counters and results there")
    return parser.parse_args()


def clients_of(cells, options):
    return [name for name in options.client or CLIENTS
            if any(takes_part(CLIENTS[name], cell.rules, cell.flood) for cell in cells)]


def run_trial(cell, is_paused, options):
    """Returns the results, or the text of an error. A paused trial serves for all rules."""
    cells = [cell._replace(rules=name) for name in RULES] if is_paused else [cell]
    order = {**cell._asdict(), "paused": is_paused, "clients": clients_of(cells, options),
             "patience_s": options.patience}
    done = run("setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--kill-child", "--mount-proc",
               sys.executable, "-B", HERE / "trial.py", json.dumps(order), status=None,
               timeout=None)
    if options.keep:
        name = "_".join([*cell, "paused" if is_paused else "enforcing"])
        (options.keep / f"{name}.log").write_text(done.stderr)
        (options.keep / f"{name}.json").write_text(done.stdout)
    if done.returncode:
        return "the trial broke: " + done.stderr[done.stderr.rfind("  File"):][:2000]
    return json.loads(done.stdout)


def run_row(cell, clients, paused, options):
    """A row that fails is repeated only if the link itself lost packets, which look refused."""
    for _ in range(TRIES):
        enforcing = run_trial(cell, False, options)
        texts, faults = judge(clients, enforcing, paused.result())
        if not faults or isinstance(enforcing, str) or not enforcing["overflows"]:
            return texts, faults
    return texts, [f"the machine may be too busy: the link overflowed in all {TRIES} tries, "
                   f"last by {enforcing['overflows']} packets", *faults]


def judge_client(name, enforcing, paused):
    """Returns the client's mark in the table, and its faults."""
    results = {version: enforcing["clients"].get(f"{name}/{version}") for version in (4, 6)}
    if not results[4]:
        return "", []
    faults = [(version, fault) for version, result in results.items() for fault in client_faults(
        result, paused["clients"][f"{name}/{version}"], not enforcing["is_calm"])]
    if versions := {version for version, _ in faults}:
        return (f"FAIL{versions.pop() if len(versions) == 1 else ''}",
                [f"{name}, IPv{version}: {fault}" for version, fault in faults])
    return "1" if any(result["lost_at_first"] for result in results.values()) else ".", []


def judge(clients, enforcing, paused):
    """Returns a row's texts, from the flood's share on, and its faults."""
    if errors := [result for result in (enforcing, paused) if isinstance(result, str)]:
        return ["", "", *["?"] * len(clients)], errors
    flood = enforcing["flood"]
    share = f"{flood['at_stack'] / flood['sent']:.1%}" if flood else ""
    most = f"{most_at_stack(flood) / flood['sent']:.1%}" if flood and flood["floors"] else ""
    marks, faults = zip(*(judge_client(name, enforcing, paused) for name in clients))
    return [share, most, *marks], [*trial_faults(enforcing, paused), *sum(faults, [])]


def main():
    options, start_s = parse_options(), time.monotonic()
    if os.geteuid() != 0:
        sys.exit("The scenarios need root.")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    cells = chosen_cells(options)
    clients = clients_of(cells, options)
    titles = ["RULES", "HOST", "FLOOD", "AT STACK", "AT MOST", *clients, "ROW"]
    widths = [*(max(map(len, column)) for column in zip(titles, *cells)),
              *(max(len(title), 5) for title in titles[3:])]

    def print_row(texts):
        print(" ".join(map(str.ljust, texts, widths)).rstrip(), flush=True)

    failed, paused, rows = {}, {}, {}
    run("cc", "-O2", "-D_GNU_SOURCE", "-o", FORGER, HERE / "forger.c")
    jobs = concurrent.futures.ThreadPoolExecutor(options.jobs)
    try:
        for cell in cells:
            if cell[1:] not in paused:  # While paused, the rules make no difference.
                paused[cell[1:]] = jobs.submit(run_trial, cell, True, options)
            rows[cell] = jobs.submit(run_row, cell, clients, paused[cell[1:]], options)
        print_row(titles)
        for cell in cells:
            texts, faults = rows[cell].result()
            print_row([*cell, *texts, "FAIL" if faults else "ok"])
            if faults:
                failed[cell] = faults
    finally:
        jobs.shutdown(cancel_futures=True)

    print(LEGEND)
    for cell, faults in failed.items():
        print("\ntests/scenarios/run --rules {} --host {} --flood {}".format(*cell))
        print("\n".join(f"  {fault}" for fault in faults))
    print(f"\n{len(cells) - len(failed)} passed, {len(failed)} failed "
          f"in {time.monotonic() - start_s:.0f}s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
