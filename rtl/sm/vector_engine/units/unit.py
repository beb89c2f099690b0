"""What the units share: their ports, and taking a segment in several passes through fewer lanes."""

from collections.abc import Callable, Hashable, Mapping
from typing import ClassVar, NamedTuple

from amaranth.hdl import Cat, Mux, Value, ValueLike
from amaranth.lib.wiring import In, Member, Out

from .....common.parameters.sm import SmParameters
from .....common.vector_interface import Finish
from ....toolkit.part import Part
from ....toolkit.pipeline import Pipeline, new_signal
from ...layouts import CHUNK_BITS
from ..walk import JOB, SEGMENT


class Timing(NamedTuple):
    interval_cycles: int
    """The least time between two segments."""
    latency_cycles: int


class Unit(Part):
    """Takes the segment `x` on `load`, and `timing` later gives its result in `z` and its row's in `row_z`."""

    FINISHES: ClassVar[tuple[Finish, ...]]

    def __init__(self, parameters: SmParameters, *, key: Hashable = (), more: Mapping[str, Member] = {}) -> None:
        self.parameters = parameters
        members = {"advance": In(1), "job": In(JOB), "load": In(1), "x": In(SEGMENT), **more}
        super().__init__(members | {"z": Out(SEGMENT.size), "row_z": Out(CHUNK_BITS)}, key=key)

    @staticmethod
    def timing(parameters: SmParameters, finish: Finish) -> Timing:
        raise NotImplementedError


def in_passes(pipe: Pipeline, load: Value, whole: ValueLike, passes: int, name: str, step: Value | int = 1) -> Value:
    """The first of `passes` equal pieces from the advance after `load`, and the next one after each `step`."""
    whole = Value.cast(whole)
    waiting, width = new_signal(len(whole), f"{name}_waiting", reset_less=True), len(whole) // passes
    with pipe.m.If(pipe.advance & (load | step if passes > 1 else load)):
        pipe.m.d.sync += waiting.eq(Mux(load, whole, waiting.shift_right(width)) if passes > 1 else whole)
    return waiting[:width]


def gathered(pipe: Pipeline, piece: Value, passes: int, name: str) -> Value:
    """The pieces of the last `passes` advances, with the present one on top."""
    if passes == 1:
        return piece
    earlier = new_signal(len(piece) * (passes - 1), f"{name}_earlier", reset_less=True)
    whole = Cat(earlier, piece)
    with pipe.m.If(pipe.advance):
        pipe.m.d.sync += earlier.eq(whole[len(piece) :])
    return whole


def through_lanes(
    pipe: Pipeline,
    load: Value,
    whole: ValueLike,
    *,
    lanes: int,
    passes: int,
    lane: Callable[[int, Value], Value],
    name: str,
) -> Value:
    """`lane(n, element)` of each element, complete `passes` plus the lane's own stages after `load`."""
    piece = in_passes(pipe, load, whole, passes, name)
    results = Cat(lane(n, piece.word_select(n, len(piece) // lanes)) for n in range(lanes))
    return gathered(pipe, results, passes, name)
