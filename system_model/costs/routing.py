"""How many experts a router wakes on the busiest GPU, and how many rows it sends there."""

import math

from .numbers import Number, larger, log, smaller, whole


def expert_load(
    tokens: Number, count: Number, per_token: Number, ep: Number, *, balanced: bool
) -> tuple[Number, Number]:
    """The experts that get any token, and their rows together.

    Unless it is balanced, an expert's popularity follows a power law of exponent 1 between one token and all of them,
    so its logarithm is uniform over a span of ln(tokens).
    """
    resident, picks = whole(count, ep), tokens * per_token
    if balanced:
        rows = whole(picks, ep)
        return smaller(resident, rows), rows
    span = log(larger(tokens, math.e**2))
    mean = picks / count
    # An expert's variance over its squared mean: from its popularity, and from rounding to whole rows.
    spread = larger(span / 2 - 1, 0.2) * (1 - per_token / count) + 1 / (6 * mean * mean + mean)
    # The largest of n normal draws lies about this many deviations above their mean.
    deviations = (2 * log(ep)) ** 0.5 * (1 - 1 / ep) ** 2 * 0.82 + 0.32 * (ep > 1) / ep
    rows = mean * resident * (1 + deviations * (spread / resident) ** 0.5)
    rows = smaller(larger(rows, whole(picks, ep)), tokens * smaller(resident, per_token))
    # An expert is idle if its share rounds to no row.
    awake = smaller(1, log(1 + 2 * span * rows / resident) / span)
    return smaller(rows, larger(resident * awake, larger(1, rows / tokens))), rows
