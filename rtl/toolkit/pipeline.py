"""Pipeline registers that all stand still together."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth.hdl import Signal, Value


def new_signal(shape: Any, name: str, **options: Any) -> Any:
    return Signal(shape, name=name, **options)


def _like(value: Any, name: str, **options: Any) -> Any:
    shape = value.shape() if hasattr(value, "shape") else Value.cast(value).shape()
    return new_signal(shape, name, **options)


def named(m: Any, value: Any, name: str, shape: Any = None) -> Any:
    """A wire with a name in the Verilog, cut or extended to `shape` if one is given."""
    wire = _like(value, name) if shape is None else new_signal(shape, name)
    m.d.comb += wire.eq(value)
    return wire


def tree(combine: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    """A balanced reduction, whose depth grows with the logarithm of the count."""
    if len(values) == 1:
        return values[0]
    half = (len(values) + 1) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


def total(values: Sequence[Any]) -> Any:
    return tree(lambda x, y: x + y, values)


class Pipeline:
    """Registers that load on every cycle on which `advance` is high.

    Data has no reset, so it costs less and a simulator shows X wherever it is used too early.
    Whatever says that data is valid must ask for `reset=True`.
    """

    def __init__(self, m: Any, advance: Any) -> None:
        self.m = m
        self.advance = advance

    def reg(self, value: Any, name: str, shape: Any = None, *, reset: bool = False) -> Any:
        options = {"reset_less": not reset}
        register = _like(value, name, **options) if shape is None else new_signal(shape, name, **options)
        with self.m.If(self.advance):
            self.m.d.sync += register.eq(value)
        return register

    def taps(self, value: Any, cycles: int, name: str, *, reset: bool = False) -> list[Any]:
        """`value` as it was 0, 1, ... `cycles` advances ago."""
        history = [value]
        for age in range(1, cycles + 1):
            history.append(self.reg(history[-1], f"{name}_d{age}", reset=reset))
        return history

    def delay(self, value: Any, cycles: int, name: str, *, reset: bool = False) -> Any:
        return self.taps(value, cycles, name, reset=reset)[-1]
