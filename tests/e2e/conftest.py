# SPDX-License-Identifier: MIT
"""Fixtures for the end-to-end tests. harness/__init__.py says what the harness offers."""

import collections
import itertools
import os
import tempfile
import time
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import sandbox  # noqa: E402
from harness.fleet import REDIS_ADDRESS, Fleet  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.redis import Redis  # noqa: E402
from harness.replay import Replay  # noqa: E402
from harness.stalls import pytest_runtest_protocol  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--sanitized", action="store_true",
                     help="$HEADGATE_BIN has ASan and UBSan: a report fails the test")
    parser.addoption("--slow", action="store_true", help="run the tests marked slow, and no others")
    parser.addoption("--fuzz-seconds", type=int, default=3, help="for each fuzz target")
    parser.addoption("--soak-seconds", type=int, default=15)
    parser.addoption("--seeds", default="1-30", help="of the slow run of test_state_properties.py")


def mark_unsampled_cases_slow(items):
    """Of a test marked `sampled(every=3)`, CI runs the first case, the fourth, and so on."""
    cases = collections.defaultdict(itertools.count)
    for item in items:
        sampled = item.get_closest_marker("sampled")
        if sampled and not item.get_closest_marker("slow"):
            if next(cases[item.function]) % sampled.kwargs["every"]:
                item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    mark_unsampled_cases_slow(items)
    slow = config.getoption("--slow")
    items[:] = [item for item in items if bool(item.get_closest_marker("slow")) == slow]
    if config.getoption("--sanitized"):
        items[:] = [item for item in items if not item.get_closest_marker("unsanitized")]


@pytest.fixture(scope="session", autouse=True)
def sandboxed():
    if os.geteuid() != 0:
        pytest.skip("the end-to-end tests need root")
    sandbox.enter()


@pytest.fixture
def tmp_path():
    """Replaces pytest's own, which outlives the run and is too long for a socket's path."""
    with tempfile.TemporaryDirectory(dir=sandbox.ROOT) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(autouse=True)
def sanitizer_reports(sandboxed, pytestconfig, monkeypatch):
    """Reports go to files, since a test may expect a failure, or never read the daemon's log."""
    with tempfile.TemporaryDirectory(dir=sandbox.ROOT) as folder:
        os.chmod(folder, 0o777)
        if pytestconfig.getoption("--sanitized"):
            monkeypatch.setenv("ASAN_OPTIONS", f"log_path={folder}/report")
        yield
        reports = [path.read_text(errors="replace") for path in Path(folder).iterdir()]
    assert not reports, "\n".join(reports)


@pytest.fixture(scope="session")
def clock_30_s_ahead(pytestconfig):
    """A daemon's wrapper. Empty under ASan, whose malloc reads the clock and can hang faketime."""
    if pytestconfig.getoption("--sanitized"):
        return []
    return ["env", "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "-f", "+30s"]


@pytest.fixture
def lab(tmp_path, pytestconfig):
    with Lab(tmp_path) as lab:
        yield lab
        if pytestconfig.getoption("--sanitized"):
            lab.stop_daemons()  # leaks show only at a clean exit


@pytest.fixture
def link(lab):
    """A veth from `link.client` (c0) to `link.edge` (e0)."""
    return lab.link(lab.namespace("client"), lab.namespace("edge"))


@pytest.fixture
def headgate(lab, link):
    """An instance for `link`, not yet started."""
    return lab.headgate(link)


@pytest.fixture
def fleet(lab):
    """Three hosts that have not started yet, and their Redis."""
    fleet = Fleet(lab, 3)
    fleet.redis = Redis(fleet.client, REDIS_ADDRESS)
    return fleet


@pytest.fixture
def replay(tmp_path):
    return Replay(tmp_path)


@pytest.fixture
def one_day():
    """For tests that must not see a daily window end."""
    if (left_s := -time.time() % 86400) < 60:
        time.sleep(left_s + 1)
