# SPDX-License-Identifier: MIT
"""This kernel accepts both forms of the program, from each build that $HEADGATE_BUILDS names."""

import os
import re

import pytest

from harness.process import run


@pytest.mark.parametrize("program", os.environ["HEADGATE_BUILDS"].split())
@pytest.mark.parametrize("keys", ["", "libxdp: {priority: 10}"], ids=["own", "member"])
def test_the_verifier_accepts_it(tmp_path, program, keys):
    rules = tmp_path / "rules.yaml"
    rules.write_text(f"fleet: {{redis: 'unix:///run/no-redis'}}\nrules: []\n{keys}")
    found = run(program, "check", "--host", "-c", rules, status=1)
    assert re.search(r"^ok +program ", found.stdout, re.MULTILINE), found.stdout
