"""How many experts a router wakes on one GPU, and how many rows it sends there.

Three rules are in use. `forward/policies.py` says which reader takes which.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from ..constants.assumed_kernels import (
    LEAST_POPULARITY_SPAN,
    LEAST_POPULARITY_VARIANCE,
    NORMAL_MAXIMUM_OFFSET,
    NORMAL_MAXIMUM_SCALE,
    POPULARITY_SHAPE,
    UNFORESEEN_POPULARITY_SHARE,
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


def independent_load(tokens: float, count: int, per_token: int, ep: int, slots: int, *, balancer: bool) -> ExpertLoad:
    """The busiest GPU's load, from tokens that choose independently among experts of gamma-distributed popularity.

    Each GPU holds `slots` experts. Those beyond `count` are copies of the busiest, which only a `balancer` makes.
    """
    picks, spare = tokens * per_token, slots * ep - count
    popularity_variance, least_rows = 1 / POPULARITY_SHAPE, ceil_div(picks, ep)
    if balancer or spare:
        popularity_variance *= UNFORESEEN_POPULARITY_SHARE
        least_rows = max(least_rows, picks / count * _popularity_of_rank(spare + 1, count))
    # Both variances are over the squared mean. A token takes an expert once, which evens out a GPU that has many.
    variance = (popularity_variance / slots + ep / picks) * (1 - per_token / count)
    rows = picks / ep * _gamma_quantile(normal_maximum(ep), variance)
    rows = min(max(rows, least_rows), tokens * min(slots, per_token))
    idle_share = (1 + rows / slots / POPULARITY_SHAPE) ** -POPULARITY_SHAPE
    return ExpertLoad(max(slots * (1 - idle_share), rows / tokens), rows)


def _popularity_of_rank(rank: int, count: int) -> float:
    """That of the `rank`-th busiest expert, over the mean."""
    return _gamma_quantile(NormalDist().inv_cdf(max(1 - rank / (count + 1), 0.5)), 1 / POPULARITY_SHAPE)


def _gamma_quantile(deviations: float, variance: float) -> float:
    """Wilson and Hilferty's rule for a gamma of mean 1, at the quantile where a normal has these deviations."""
    return (1 - variance / 9 + deviations * variance**0.5 / 3) ** 3


def uniform_load(tokens: float, count: int, per_token: int, ep: int) -> ExpertLoad:
    """The load of the mean GPU, from tokens that choose among equally popular experts."""
    return ExpertLoad(ceil_div(count, ep) * (1 - (1 - per_token / count) ** tokens), tokens * per_token / ep)


def normal_maximum(draws: Number) -> Number:
    """About how many deviations the largest of some normal draws lies above their mean. For one draw it is 0."""
    asymptote = (2 * log(draws)) ** 0.5
    return asymptote * (1 - 1 / draws) ** 2 * NORMAL_MAXIMUM_SCALE + NORMAL_MAXIMUM_OFFSET * (draws > 1) / draws
