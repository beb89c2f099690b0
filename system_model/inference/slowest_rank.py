"""Attention-DP ranks run in step. With a tail, each step waits for the rank that drew the longest requests."""

from math import hypot

from ..costs.routing import normal_maximum
from ..workloads.batch import Batch
from ..workloads.tail import Tail
from .rounds import Round


def slowest_context(mean: float, tail: Tail, sequences: int, ranks: int) -> float:
    """The mean context on the rank that holds the most tokens, if each of `ranks` has `sequences`."""
    return min(mean + normal_maximum(ranks) * tail.context_deviation / sequences**0.5, tail.longest)


def deepest_chunk(mean: Batch, tail: Tail, ranks: int) -> Batch:
    """All `ranks` have as many tokens as `mean`, and this one's lie deepest in their prompts."""
    deeper_tokens = normal_maximum(ranks) * tail.position_deviation / mean.sequences**0.5
    return mean._replace(past_tokens=min(mean.past_tokens + deeper_tokens, tail.longest_isl))


def round_stretch(round_: Round, tail: Tail, ranks: int, deeper_share: float) -> float:
    """How many times longer a round takes than with equal prompts. `deepest_chunk` adds `deeper_share` to a step.

    A round already leaves the ranks with unequal counts of prompts. Unequal lengths add their variance to that.
    """
    fullest, mean = round_.prompts, round_.prompts * round_.evenness
    deviations, each = normal_maximum(max(min(mean, 1) * ranks, 1)), max(mean, 1)
    by_length = deviations * each**0.5 * tail.isl_deviation / tail.isl
    more_tokens = (each + hypot(fullest - each, by_length)) / fullest
    return more_tokens * (1 + deeper_share * deviations / normal_maximum(ranks) / fullest**0.5)
