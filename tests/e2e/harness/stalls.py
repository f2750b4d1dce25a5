# SPDX-License-Identifier: MIT
"""A pytest plugin: a stall of the machine spoils a measurement, which is then made again.

It applies only to tests that are marked `timed`. They must pass whole, and a failure on a machine
that did not stall is final.
"""

import contextlib
import threading
import time
import warnings

from _pytest.runner import runtestprotocol

TICK_S, STALL_S = 0.01, 0.05
TRIES = 5


@contextlib.contextmanager
def watching():
    """Gives a list, which gets the length of each stall."""
    stalls_s, done = [], threading.Event()

    def watch(before_s):
        while not done.is_set():
            time.sleep(TICK_S)
            if (now_s := time.monotonic()) - before_s > STALL_S:
                stalls_s.append(now_s - before_s)
            before_s = now_s

    thread = threading.Thread(target=watch, args=[time.monotonic()])
    thread.start()
    try:
        yield stalls_s
    finally:
        done.set()
        thread.join()


def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("timed"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for tries_left in reversed(range(TRIES)):
        with watching() as stalls_s:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        # A sanitizer's report fails the teardown, and no stall excuses that.
        failed = [report for report in reports if report.failed]
        if not (failed and stalls_s and tries_left) or reports[-1].failed:
            break
        item.ihook.pytest_warning_recorded.call_historic(kwargs={
            "when": "runtest", "nodeid": item.nodeid, "location": None,
            "warning_message": warnings.WarningMessage(
                UserWarning(f"repeated after a stall of {max(stalls_s):.2f} s: "
                            f"{failed[0].longrepr.reprcrash.message:.200}"),
                UserWarning, *item.location[:2])})
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
