# SPDX-License-Identifier: MIT
"""Commands, background processes and waiting, all with deadlines."""

import os
import signal
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
HEADGATE = Path(os.environ.get("HEADGATE_BIN", REPOSITORY / "build/headgate")).resolve()
# `make released` builds these.
FIRST_RELEASE, RELEASED = (REPOSITORY / f"build/{version}/build/headgate"
                           for version in ("0.1.0", "0.2.0"))

DEADLINE_S = 180 if "HEADGATE_VM" in os.environ else 60  # Emulation is slow.


def wait_until(condition, what="the condition", timeout_s=DEADLINE_S):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.01)
    return value


def run(*command, status=0, **options):
    """Runs a command that must exit with `status` (None: any). Options are subprocess.run's."""
    words = [str(word) for word in command]
    options = {"text": True, "timeout": DEADLINE_S, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(words, capture_output=True, **options)
    assert status in (None, result.returncode), f"{words}\n{result.stdout}{result.stderr}"
    return result


class Process:
    """A background command, with its standard output and error in one log file.

    The kernel kills it when the thread that started it ends, so start it from the test's own.
    """

    def __init__(self, command, log_path, env=None):
        self.command = [str(word) for word in command]
        self.log_path = log_path
        with open(log_path, "wb") as log:
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self.command], env=env,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        self.pid = self._child.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self._child.poll() is None

    def wait_for(self, condition, what):
        """Like wait_until(), but fails at once if the process ends first."""
        def met():
            was_running = self.running
            value = condition()
            assert value or was_running, f"{self.command} ended before {what}:\n{self.log}"
            return value
        return wait_until(met, what)

    def wait_for_log(self, text):
        self.wait_for(lambda: text in self.log, f"{text!r} in the log")

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout_s=DEADLINE_S):
        return self._child.wait(timeout_s)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.send_signal(number)
        return self.wait()

    def kill(self):
        """`kill -9`, for its children too."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()
