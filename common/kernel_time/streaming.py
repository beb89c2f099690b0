"""A kernel that only streams values through the vector engine, such as a norm or an activation."""

from typing import NamedTuple

from .figures import SmFigures, VectorEngine

_COMMANDS = 3
"""A slice is moved in, computed and moved out."""


class StreamingEnds(NamedTuple):
    prologue: float
    first_load: float
    drain: float


def streaming_ends(sm: SmFigures) -> StreamingEnds:
    """The cycles that it takes however few its values are."""
    copy = sm.copy
    drain = _COMMANDS * sm.vector.command_cycles + sm.handover_cycles + copy.l2_cycles
    return StreamingEnds(copy.descriptor_cycles, copy.round_trip_cycles, drain)


def value_cycles(vector: VectorEngine) -> float:
    """For each value that is computed and converted."""
    return 1 / vector.plain_rate + 1 / vector.convert_rate


def sigmoid_cycles(vector: VectorEngine) -> float:
    """What SiLU or a gate adds to that."""
    return 1 / vector.exp_rate + 1 / vector.reciprocal_rate
