# SPDX-License-Identifier: MIT
"""One source's state under each algorithm. Times are Unix seconds, as exact fractions."""

import collections
import re
from fractions import Fraction

SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "min": 60, "h": 3600, "day": 86400}
PACKETS = {"": 1, "k": 10**3, "M": 10**6}
BYTES = {"kB": 10**3, "MB": 10**6, "KiB": 2**10, "MiB": 2**20, "kbit": 125, "mbit": 125_000}


def _quantity(text, units):
    number, unit = re.fullmatch(r"([\d.]*)(\w*)", str(text)).groups()
    return Fraction(number or 1) * units[unit]


def duration(text):
    return _quantity(text, SECONDS)


class Limit:
    """The `rate` and `burst` of a rule or an override."""

    def __init__(self, keys):
        count, period = keys["rate"].split("/")
        self.in_bytes = count.endswith(tuple(BYTES))
        units = BYTES if self.in_bytes else PACKETS
        self.count, self.period = _quantity(count, units), duration(period)
        self.burst = _quantity(keys["burst"], units) if "burst" in keys else max(1, int(self.count))


class TokenBucket:
    def __init__(self, limit, now):
        self.limit, self.tokens, self.time = limit, limit.burst, now

    def advance(self, now):
        refill = (now - self.time) * self.limit.count / self.limit.period
        self.tokens, self.time = min(self.limit.burst, self.tokens + refill), now

    def full(self):
        return self.tokens == self.limit.burst

    def take(self, cost, overdraft):
        if self.tokens + overdraft < cost:
            return False
        self.tokens -= cost
        return True


class LeakyBucket(TokenBucket):
    def __init__(self, limit, now):
        limit.burst = 1
        super().__init__(limit, now)


class SlidingLog:
    """Keeps every admission for as long as it has any weight."""

    def __init__(self, limit, now):
        self.limit, self.admissions, self.now = limit, [], now

    def weight(self, time):
        return int(self.now - time < self.limit.period)

    def advance(self, now):
        self.now = now
        self.admissions = [(time, cost) for time, cost in self.admissions if self.weight(time)]

    def full(self):
        return not self.admissions

    def spent(self, limit):
        """What a window was overdrawn by does not count in the next."""
        by_weight = collections.Counter()
        for time, amount in self.admissions:
            by_weight[self.weight(time)] += amount
        return sum(weight * min(amount, limit) for weight, amount in by_weight.items())

    def take(self, cost, overdraft):
        if int(self.spent(self.limit.count + overdraft)) + cost > self.limit.count + overdraft:
            return False
        self.admissions.append((self.now, cost))
        return True


class FixedWindow(SlidingLog):
    def weight(self, time):
        return int(time // self.limit.period == self.now // self.limit.period)


class SlidingWindow(SlidingLog):
    def weight(self, time):
        since_its_window_began = self.now / self.limit.period - time // self.limit.period
        return max(0, min(1, 2 - since_its_window_began))


ALGORITHMS = {"token-bucket": TokenBucket, "leaky-bucket": LeakyBucket, "sliding-log": SlidingLog,
              "fixed-window": FixedWindow, "sliding-window": SlidingWindow}
