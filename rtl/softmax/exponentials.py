"""2^(score - maximum) for a whole tile, through however many lanes the exp unit has."""

from amaranth.hdl import Cat, Mux, Value

from ...common.formats import BF16, FORMATS, FP32
from ...common.parameters.attention import EXP_FORMATS, SoftmaxParameters
from ..arithmetic.scalar import Converter, Subtractor, apply
from ..exp_unit import EXP_STAGES, ExpLane
from ..toolkit.pipeline import Pipeline, new_signal

WEIGHT_BITS = 14
"""Of the BF16 code of a probability, whose sign and top exponent bit are always 0."""


def _per_lane(p: SoftmaxParameters) -> int:
    return 2 if p.exp_unit.packed and p.exp_format != "fp32" else 1


def passes(p: SoftmaxParameters) -> int:
    """Cycles that a tile holds the lanes."""
    return max(1, p.tile // (p.exp_unit.lanes * _per_lane(p)))


def exponential_stages(p: SoftmaxParameters) -> int:
    conversions = 1 if p.exp_format == "fp32" else 2
    return passes(p) + Subtractor.STAGES + EXP_STAGES + conversions * Converter.STAGES


def exponentials(pipe: Pipeline, p: SoftmaxParameters, load: Value, scores: Value, maximum: Value) -> list[Value]:
    """The results, `exponential_stages` advances after `load`. Loads must be `passes` advances apart."""
    m, fmt, width = pipe.m, FORMATS[p.exp_format], p.tile // passes(p)
    waiting = new_signal(32 * p.tile, "waiting", reset_less=True)
    offset = new_signal(32, "offset", reset_less=True)
    with m.If(pipe.advance):
        m.d.sync += [
            waiting.eq(Mux(load, scores, waiting.shift_right(32 * width))),
            offset.eq(Mux(load, maximum, offset)),
        ]

    arguments = []
    for n in range(width):
        # No score that counts is above the maximum. Saying so spares all the logic for results above 1.
        x = Cat(apply(pipe, Subtractor(), f"subtract{n}", x=waiting.word_select(n, 32), y=offset)[:-1], 1)
        arguments.append(x if fmt == FP32 else apply(pipe, Converter(FP32, fmt), f"narrow{n}", x=x))
    results = []
    for n in range(0, width, _per_lane(p)):
        m.submodules[f"exp{n}"] = lane = ExpLane(p.exp_unit)
        m.d.comb += [
            lane.advance.eq(pipe.advance),
            lane.format.eq(EXP_FORMATS.index(p.exp_format)),
            lane.x.eq(Cat(arguments[n : n + _per_lane(p)])),
        ]
        results += [lane.y.word_select(half, fmt.bits) for half in range(_per_lane(p))]
    rounded = Cat(apply(pipe, Converter(fmt, BF16), f"round{n}", x=y)[:WEIGHT_BITS] for n, y in enumerate(results))

    # The first pass has waited longest by the time the last comes out.
    tile = Cat(reversed(pipe.taps(rounded, passes(p) - 1, "finished")))
    return [tile.word_select(n, WEIGHT_BITS) for n in range(p.tile)]
