"""How many experts a router wakes on one GPU, and how many rows it sends there.

Three rules are in use. `forward/policies.py` says which reader takes which.
"""

import math
from typing import NamedTuple

from ..constants.assumed_kernels import (
    LEAST_POPULARITY_SPAN,
    LEAST_POPULARITY_VARIANCE,
    NORMAL_MAXIMUM_OFFSET,
    NORMAL_MAXIMUM_SCALE,
    POPULARITY_SHAPE,
)
from .numbers import Number, ceil_div, log, maximum, minimum


class ExpertLoad(NamedTuple):
    touched: Number
    """The experts that get any token, and whose weights are therefore read."""
    rows: Number
    """The tokens that those experts get, together."""


def expert_load(tokens: Number, count: Number, per_token: Number, ep: Number, *, balanced: bool) -> ExpertLoad:
    """The load of the busiest GPU, as the measured kernels were given it.

    Unless it is balanced, an expert's popularity follows a power law of exponent 1 between one token and all of them,
    so its logarithm is uniform over a span of ln(tokens).
    """
    resident, picks = ceil_div(count, ep), tokens * per_token
    if balanced:
        rows = ceil_div(picks, ep)
        return ExpertLoad(minimum(resident, rows), rows)
    span = log(maximum(tokens, math.e**LEAST_POPULARITY_SPAN))
    mean = picks / count
    # An expert's rows vary with its popularity, and with rounding to whole rows. Both are over the squared mean.
    popularity_variance = maximum(span / 2 - 1, LEAST_POPULARITY_VARIANCE) * (1 - per_token / count)
    variance = popularity_variance + 1 / (6 * mean * mean + mean)
    rows = mean * resident * (1 + normal_maximum(ep) * (variance / resident) ** 0.5)
    rows = minimum(maximum(rows, ceil_div(picks, ep)), tokens * minimum(resident, per_token))
    # An expert is idle if its share rounds to no row.
    awake_share = minimum(1, log(1 + 2 * span * rows / resident) / span)
    return ExpertLoad(minimum(rows, maximum(resident * awake_share, maximum(1, rows / tokens))), rows)


def independent_load(tokens: float, count: int, per_token: int, ep: int) -> ExpertLoad:
    """The busiest GPU's rows, from tokens that choose independently among experts of gamma-distributed popularity."""
    resident, rows = ceil_div(count, ep), expert_load(tokens, count, per_token, ep, balanced=False).rows
    idle_share = (1 + rows / resident / POPULARITY_SHAPE) ** -POPULARITY_SHAPE
    return ExpertLoad(max(resident * (1 - idle_share), rows / tokens), rows)


def uniform_load(tokens: float, count: int, per_token: int, ep: int) -> ExpertLoad:
    """The load of the mean GPU, from tokens that choose among equally popular experts."""
    return ExpertLoad(ceil_div(count, ep) * (1 - (1 - per_token / count) ** tokens), tokens * per_token / ep)


def normal_maximum(draws: Number) -> Number:
    """About how many deviations the largest of some normal draws lies above their mean. For one draw it is 0."""
    asymptote = (2 * log(draws)) ** 0.5
    return asymptote * (1 - 1 / draws) ** 2 * NORMAL_MAXIMUM_SCALE + NORMAL_MAXIMUM_OFFSET * (draws > 1) / draws
