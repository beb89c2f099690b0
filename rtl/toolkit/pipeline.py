"""Pipeline registers that all stand still together.

The overloads tell a type checker what Amaranth does: a signal with a layout is a `View`, and any other a `Signal`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from amaranth.hdl import Cat, Module, Shape, Signal, Value, ValueCastable, ValueLike
from amaranth.lib.data import Layout, View

from .register import Register

_PlainShape = Shape | int | range
_Wire = TypeVar("_Wire", Value, View)


@overload
def new_signal(shape: _PlainShape, name: str, **options: Any) -> Signal: ...
@overload
def new_signal(shape: Layout, name: str, **options: Any) -> View: ...
def new_signal(shape: _PlainShape | Layout, name: str, **options: Any) -> Signal | View:
    return Signal(shape, name=name, **options)


def _shape_of(value: ValueLike) -> Any:
    return value.shape() if isinstance(value, ValueCastable) else Value.cast(value).shape()


@overload
def named(m: Module, value: Value | int, name: str) -> Signal: ...
@overload
def named(m: Module, value: View, name: str) -> View: ...
@overload
def named(m: Module, value: ValueLike, name: str, shape: _PlainShape) -> Signal: ...
@overload
def named(m: Module, value: ValueLike, name: str, shape: Layout) -> View: ...
def named(m: Module, value: ValueLike, name: str, shape: _PlainShape | Layout | None = None) -> Signal | View:
    """A wire with a name in the Verilog, cut or extended to `shape` if one is given."""
    wire = new_signal(_shape_of(value) if shape is None else shape, name)
    m.d.comb += wire.eq(value)
    return wire


def tree(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """A balanced reduction, whose depth grows with the logarithm of the count."""
    if len(values) == 1:
        return values[0]
    half = (len(values) + 1) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


def total(values: Sequence[Value]) -> Value:
    return tree(lambda x, y: x + y, values)


class Pipeline:
    """Registers that load on every cycle on which `advance` is high.

    Data has no reset, so it costs less and a simulator shows X wherever it is used too early.
    Whatever says that data is valid must ask for `reset=True`.
    """

    def __init__(self, m: Module, advance: Value | int) -> None:
        self.m = m
        self.advance = advance

    @overload
    def reg(self, value: _Wire, name: str, *, reset: bool = False) -> _Wire: ...
    @overload
    def reg(self, value: ValueLike, name: str, shape: _PlainShape, *, reset: bool = False) -> Signal: ...
    @overload
    def reg(self, value: ValueLike, name: str, shape: Layout, *, reset: bool = False) -> View: ...
    def reg(
        self, value: ValueLike, name: str, shape: _PlainShape | Layout | None = None, *, reset: bool = False
    ) -> Value | View:
        register = new_signal(_shape_of(value) if shape is None else shape, name, reset_less=not reset)
        with self.m.If(self.advance):
            self.m.d.sync += register.eq(value)
        return register

    def taps(self, value: _Wire, cycles: int, name: str, *, reset: bool = False) -> list[_Wire]:
        """`value` as it was 0, 1, ... `cycles` advances ago."""
        history = [value]
        for age in range(1, cycles + 1):
            history.append(self.reg(history[-1], f"{name}_d{age}", reset=reset))
        return history

    def delay(self, value: _Wire, cycles: int, name: str, *, reset: bool = False) -> _Wire:
        return self.taps(value, cycles, name, reset=reset)[-1]

    def only_while(self, wanted: Sequence[Value], name: str) -> "Pipeline":
        """The same pipeline, for stages that stand still unless one of the flags `wanted` is high.

        There must be a flag for what is about to enter each of those stages. Synthesis then gates their clock.
        """
        return Pipeline(self.m, named(self.m, self.advance & Cat(wanted).any(), f"{name}_advance"))

    def carry(self, value: Value | View, wanted: Sequence[Value], name: str) -> Value:
        """`value`, as many advances later as there are flags. Stage n loads only if `wanted[n]`, and else holds."""
        word = Value.cast(value)
        for age, flag in enumerate(wanted, 1):
            self.m.submodules[f"{name}_d{age}"] = register = Register(len(word))
            self.m.d.comb += [register.load.eq(self.advance & flag), register.d.eq(word)]
            word = register.q
        return word
