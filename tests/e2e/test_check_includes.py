# SPDX-License-Identifier: MIT
"""scripts/check-includes, on small trees with one fault each."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check-includes"
# Each file of user/, and the headers that it includes.
SOUND = {"base/log.h": [], "base/text.h": ["base/log.h"], "store/store.h": ["base/log.h"],
         "store/file.h": [], "daemon/daemon.h": [], "daemon/modules.h": ["store/store.h"],
         "cli/commands/run.c": ["daemon/daemon.h"]}


def check(root, files):
    for name, headers in files.items():
        path = root / "user" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f'#include "{header}"\n' for header in headers))
    return subprocess.run([SCRIPT, root], capture_output=True, text=True, timeout=30)


def test_a_sound_tree_passes(tmp_path):
    result = check(tmp_path, SOUND)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("fault, words", [
    ({"base/log.c": ["base/text.h"]},
     ["cycle of modules", "user/base/log.c includes user/base/text.h",
      "user/base/text.h includes user/base/log.h"]),
    ({"base/text.c": ["store/file.h"]},
     ["cycle of folders", "user/base/text.c includes user/store/file.h"]),
    ({"api/api.c": ["daemon/daemon.h"]}, ["user/api/api.c includes user/daemon/daemon.h"]),
    ({"cli/main.c": ["daemon/modules.h"]}, ["user/cli/main.c includes user/daemon/modules.h"]),
])
def test_a_fault_is_named(tmp_path, fault, words):
    result = check(tmp_path, SOUND | fault)
    assert (result.returncode, result.stderr.count("error:")) == (1, 1)
    for phrase in words:
        assert phrase in result.stderr
