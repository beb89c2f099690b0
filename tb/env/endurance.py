"""The sizes of the endurance tests, which look for counters that wrap and time-outs that drop work."""

from collections.abc import Callable
from math import ceil

from .bench import Stimulus

RUN_BEATS = 4200
"""More than a counter of 12 bits can hold."""
RUN_RESULTS = 2100
STALL_CYCLES = 1100
"""More than a time-out of 1,000 cycles, or of 10 bits."""
STALL_BEATS = 200
"""More than any of our blocks holds."""

_MARGIN = 1.05  # so that one more draw is usually enough
_MOST_GROWTH = 16  # a short draw says little of a long one's length
_MOST_DRAWS = 8


def _beats(stimulus: Stimulus) -> int:
    return max([stimulus.results, *map(len, stimulus.beats.values())])


def lengthened(draw: Callable[[int], Stimulus], transactions: int, beats: int, results: int = 1) -> Stimulus:
    """A stimulus with at least so many beats going in on one stream or coming out, and so many results.

    It is one draw, since a block may keep state that a second draw would know nothing of.
    """

    def shortfall(stimulus: Stimulus) -> float:
        return max(beats / max(1, _beats(stimulus)), results / max(1, stimulus.results))

    stimulus = draw(transactions)
    for _ in range(_MOST_DRAWS):
        if shortfall(stimulus) <= 1:
            return stimulus
        transactions = ceil(transactions * min(_MARGIN * shortfall(stimulus), _MOST_GROWTH))
        shorter, stimulus = stimulus, draw(transactions)
        if _beats(stimulus) == _beats(shorter) and transactions > _MOST_GROWTH:
            break
    # The bench takes no notice of `transactions`, so only several draws in a row can be long enough.
    return Stimulus.joined([stimulus, *(draw(transactions) for _ in range(ceil(shortfall(stimulus)) - 1))])
