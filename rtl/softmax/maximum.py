"""The running maximum of each row, and how far each tile raises it."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isqrt

from amaranth.hdl import Cat, Mux, Value
from amaranth.lib.data import View

from ...common.formats import FP32
from ..arithmetic.fp32 import MINUS_INFINITY, exponent_field, larger, order
from ..arithmetic.scalar import Subtractor, apply, ceiling
from ..toolkit.pipeline import Pipeline, named, new_signal, tree
from ..toolkit.streams import array

MAXIMUM_STAGES = 5
RESCALE_STAGES = MAXIMUM_STAGES + Subtractor.STAGES + 1


@dataclass(frozen=True)
class RunningMaximum:
    value: Value
    """With this tile in it, `MAXIMUM_STAGES` advances after the tile."""
    rescale: Value
    """`RESCALE_STAGES` advances after the tile."""


def running_maximum(
    pipe: Pipeline, scores: Iterable[Value], live: Value, control: list[View], rows: int, floor: Value | None
) -> RunningMaximum:
    """`control[n]` is the tile's control word n advances on."""
    m = pipe.m
    keys = [order(Mux(live[n], score, MINUS_INFINITY)) for n, score in enumerate(scores)]
    if floor is not None:
        keys[0] = larger(keys[0], order(Mux(exponent_field(floor).all(), MINUS_INFINITY, floor)))
    keys = [pipe.reg(key, f"key{n}") for n, key in enumerate(keys)]
    size = isqrt(len(keys))
    partial = [pipe.reg(tree(larger, keys[n : n + size]), f"largest{n // size}") for n in range(0, len(keys), size)]
    largest = pipe.reg(order(tree(larger, partial)), "largest", 32)
    candidate = pipe.reg(ceiling(m, largest), "candidate")

    # The only loop: one comparison, so a row can take a tile every cycle.
    now = control[MAXIMUM_STAGES - 1]
    maxima = new_signal(array(32, rows), "maxima", reset_less=True)
    old = named(m, Mux(now.first, MINUS_INFINITY, maxima[now.id]), "old_maximum")
    new = named(m, Mux(order(candidate) > order(old), candidate, old), "new_maximum")
    with m.If(pipe.advance & now.valid):
        m.d.sync += maxima[now.id].eq(new)
    old, new = pipe.reg(old, "previous_maximum"), pipe.reg(new, "maximum")

    rise = apply(pipe, Subtractor(), "rise", x=new, y=old)
    field = rise[23:31]
    rise_as_integer = Mux(field.any(), Cat(rise[16:23], 1) >> (FP32.bias + 7 - field)[:3], 0)
    discard = pipe.delay(old == MINUS_INFINITY, Subtractor.STAGES, "no_maximum") | (field > FP32.bias + 7)
    return RunningMaximum(new, pipe.reg(Mux(discard, 255, rise_as_integer), "rescale"))
