# SPDX-License-Identifier: MIT
"""Reads what `suggest` prints against a flood."""


def prose(advice):
    """The comments, as one line."""
    return " ".join(line[2:] for line in advice.splitlines() if line.startswith("# "))


def assert_fits_screen(advice):
    lines = advice.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) < 80, advice
    assert all(line.startswith("# ") for line in advice.split("\n# Verdict: ")[1].splitlines()[1:])
