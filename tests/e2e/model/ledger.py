# SPDX-License-Identifier: MIT
"""What the commands so far allow a host to hold, of one origin's settings and added rules.

It does not know which of them are in force. It only says what may be there, and what must.
"""

import collections

import yaml

LAYERS = ("lasting", "timed")


def gist(rule):
    """Tells an added rule from the others of its name, however it is printed."""
    return rule.get("rate") or f"{rule['always']} {rule['match']['proto']}"


def held(status, origin, with_ended=True):
    """The values that `status` lists for each (rule, key, sources), in force or not."""
    found = collections.defaultdict(set)
    rules = [{**rule, "rule": rule["name"], "value": rule["rule"]}
             for rule in status.get("added_rules", [])]
    for entry in (*status["changes"], *rules, *status.get("not_in_force", [])):
        if entry["origin"] == origin and (with_ended or not entry.get("ended")):
            key = entry.get("key")
            found[entry["rule"], key, entry.get("from")].add(
                entry["value"] if key else gist(yaml.safe_load(entry["value"])))
    return found


class Ledger:
    """For each target and layer it has the values that may be there. None stands for no value."""

    def __init__(self, origin):
        self.origin = origin
        self.possible = collections.defaultdict(lambda: {layer: {None} for layer in LAYERS})

    def note(self, target, layers, is_certain):
        for layer, value in layers.items():
            if is_certain:
                self.possible[target][layer].clear()
            self.possible[target][layer].add(value)

    def check(self, status):
        found, live = held(status, self.origin), held(status, self.origin, with_ended=False)
        for target in {*found, *self.possible}:
            layers = self.possible[target].values()
            assert live[target] <= set.union(*layers), f"{self.origin}: {target} has returned"
            assert all(None in values or values & found[target] for values in layers), (
                f"{self.origin}: {target} is lost: {self.possible[target]}")
