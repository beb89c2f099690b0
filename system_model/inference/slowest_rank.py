"""Attention-DP ranks run in step. With a tail, each step waits for the rank that drew the longest requests."""

from math import ceil, hypot
from typing import NamedTuple

from ..costs.routing import normal_maximum
from ..workloads.batch import Batch
from ..workloads.tail import Tail
from .rounds import Round


class Rivals(NamedTuple):
    """The ranks that prefill together, and what the fullest of them has to do."""

    ranks: float = 1
    prompts: float = 1
    stretch: float = 1
    """Its prompts' length over the mean. It is 1 if prompts queue, since every rank then fills its steps."""


NO_RIVALS = Rivals()


def rivals_in(round_: Round, ranks: int, tail: Tail) -> Rivals:
    """A round already leaves the ranks with unequal counts of prompts. Unequal lengths add their variance to that."""
    fullest, mean = round_.prompts, round_.prompts * round_.evenness
    busy, each = max(min(mean, 1) * ranks, 1), max(mean, 1)
    by_length = normal_maximum(busy) * each**0.5 * tail.isl_deviation / tail.isl
    return Rivals(busy, fullest, max((each + hypot(fullest - each, by_length)) / fullest, 1))


def slowest_chunk(mean: Batch, tail: Tail, rivals: Rivals) -> Batch:
    """It has more tokens than the mean rank's, and they lie deeper in their prompts."""
    deviations = normal_maximum(rivals.ranks) / max(mean.sequences, rivals.prompts) ** 0.5
    past_tokens = min(mean.past_tokens + deviations * tail.position_deviation, tail.longest_isl)
    sequences = mean.sequences * rivals.stretch
    return Batch(sequences, max(mean.all_sequences, sequences), mean.new_tokens, past_tokens)


def slowest_context(mean: float, tail: Tail, running: int, ranks: int) -> float:
    """The mean context of the sequences on the rank that holds the most tokens."""
    deviations = normal_maximum(min(running, ranks)) / ceil(running / ranks) ** 0.5
    return min(mean + deviations * tail.context_deviation, tail.longest)
