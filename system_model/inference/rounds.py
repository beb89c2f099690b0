"""How the prompts of a closed loop gather into rounds, in each of which a worker stops decoding to prefill them."""

from typing import NamedTuple

from ..constants.fitted_engines import Arrivals
from ..costs.numbers import Number, log, maximum, minimum
from ..costs.routing import normal_maximum

_LN2 = log(2)


class Round(NamedTuple):
    prompts: Number
    """The prompts of the fullest attention-DP rank."""
    evenness: Number
    """The mean rank's prompts over the fullest's."""
    held_steps: Number
    """The decode steps for which the mean prompt waits until the round begins."""


def prefill_round(users: Number, ranks: Number, steps: Number, arrivals: Arrivals) -> Round:
    """Each of `ranks` has `users`, whose requests last `steps` decode steps.

    One rank's prompt stalls them all. So a busy worker holds it until every rank has one, or until its time is up.
    """
    per_step = maximum(users * ranks - 1, 1e-9) / (steps + 1)
    # Requests that were prefilled together tend to end together, and then arrive together again.
    companions = arrivals.companions * log(users) / _LN2
    # The router gives each new prompt to a rank that has none. A rank with one user is idle meanwhile, so not busy.
    filling_steps = (ranks - 1) / per_step / (1 + companions)
    window_steps = minimum(filling_steps, arrivals.balancing_steps) * minimum(users - 1, 1)
    gathered = minimum(1 + per_step * (window_steps + 1) + ranks * companions, users * ranks)
    mean = gathered / ranks
    deviation = (maximum(gathered - 1, 0) / ranks * (1 - 1 / ranks)) ** 0.5
    scattered = mean + arrivals.rank_scatter * normal_maximum(ranks) * deviation
    fullest = maximum(minimum(scattered, minimum(users, gathered)), 1)
    return Round(fullest, mean / fullest, window_steps * (gathered + 1) / (2 * gathered))
