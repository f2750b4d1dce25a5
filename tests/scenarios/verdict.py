# SPDX-License-Identifier: MIT
"""The property: compares a trial that enforced with one that was paused."""

from rules import SCALED_RATE

TOLERANCE = 0.01
SHARE_PAST_FLOORS = 0.03
LEAST_FLOOD_RATE = 10 * SCALED_RATE


def _share(client):
    return client["succeeded"] / client["attempts"]


def most_at_stack(flood):
    """Each floor that the flood meets has also saved a second's worth."""
    return int(flood["floors"] * SCALED_RATE * (flood["seconds"] + 1) +
               SHARE_PAST_FLOORS * flood["sent"])


def client_faults(enforcing, paused, is_flooded):
    """Yields what is wrong with one client's results, for one IP version."""
    def lost(client):
        is_excused = is_flooded and client["is_first_time"]
        return client["lost_later"] + (0 if is_excused else client["lost_at_first"])

    tolerance = TOLERANCE if is_flooded else 0
    if not paused["succeeded"] or not paused["sent"]:
        yield "does not work even when paused, so there is nothing to compare"
    if _share(enforcing) < _share(paused) - tolerance:
        yield (f"{enforcing['succeeded']} of {enforcing['attempts']} succeeded; "
               f"paused, {paused['succeeded']} of {paused['attempts']}")
    if lost(enforcing) > (lost(paused) + tolerance * enforcing["attempts"] if is_flooded else 0):
        yield (f"lost {enforcing['lost_at_first']} packets at first contact and "
               f"{enforcing['lost_later']} later, of {enforcing['sent']}; paused, {lost(paused)}")
    if worse := sorted(set(enforcing["offers"]) - set(paused["offers"])):
        yield f"was offered {' or '.join(worse)}; paused, {' or '.join(paused['offers'])}"


def trial_faults(enforcing, paused):
    """Yields what is wrong with a cell as a whole, or makes it prove nothing."""
    flood, refusals = enforcing["flood"], enforcing["refusals"]
    if enforcing["bans"]:
        yield f"{enforcing['bans']} automatic bans"
    if enforcing["is_calm"] and refusals:
        yield f"packets were refused with no flood: {refusals}"
    if not flood:
        return
    if (rate := min(flood["rate"], paused["flood"]["rate"])) < LEAST_FLOOD_RATE:
        yield f"the flood had only {rate:.0f} packets a second"
    if paused["flood"]["at_stack"] < 0.99 * paused["flood"]["sent"]:
        yield "the flood did not reach the stack when paused"
    if flood["floors"] and flood["at_stack"] > most_at_stack(flood):
        yield (f"{flood['at_stack']} of {flood['sent']} forged packets reached the stack; "
               f"{flood['floors']} floors and {SHARE_PAST_FLOORS:.0%} are {most_at_stack(flood)}")
    if flood["caps"] and not refusals.keys() & flood["caps"]:
        yield f"the flood exceeded none of these: {', '.join(flood['caps'])}"
