# SPDX-License-Identifier: MIT
"""Cuts this process off from the host's network, pins and state.

All that the tests mount or name lives in this process's own mount namespace, so runs cannot
collide, and the kernel clears everything away however the process ends.
"""

import ctypes
import functools
import os
from pathlib import Path

from .process import run

ROOT = Path("/run/tests")
BPFFS = ROOT / "bpf"

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def syscall(name, *args):
    if getattr(_libc, name)(*args) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


@functools.cache
def enter():
    syscall("unshare", CLONE_NEWNS | CLONE_NEWNET)
    run("mount", "--make-rprivate", "/")
    for folder in ("/run", "/sys/fs/bpf", "/etc/headgate", "/var/lib/headgate", "/dev/shm"):
        if os.path.isdir(folder):
            run("mount", "-t", "tmpfs", "-o", "mode=755", "tests", folder)
    # Not under /sys, which `ip netns exec` mounts afresh.
    BPFFS.mkdir(parents=True)
    run("mount", "-t", "bpf", "tests", BPFFS)
    for name in ("HEADGATE_RUN_DIR", "HEADGATE_PIN_DIR", "HEADGATE_STATE_DIR"):
        os.environ[name] = str(ROOT / "unused")
