"""Wide sums and products that stay shallow.

Without a timing constraint, synthesis turns `x + y` into a ripple of two gates a bit, and does the same to a prefix
adder that is written out. It leaves carries that skip whole blocks alone, so anything wider than about 16 bits
is added here. Every result is unsigned and wraps at `width`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Mux, Value

from ..toolkit.pipeline import named

_BLOCK_BITS = 6
_INCREMENT_BLOCK_BITS = 8


def add(m: Any, x: Any, y: Any, name: str, width: int, carry: Any = 0) -> Any:
    """x + y + carry."""
    x, y = named(m, x, f"{name}_x", width), named(m, y, f"{name}_y", width)
    inverse, blocks = ~y, []
    for low in range(0, width, _BLOCK_BITS):
        bits = slice(low, low + _BLOCK_BITS)
        blocks.append((x[bits] + y[bits] + carry)[: len(x[bits])])
        if bits.stop < width:
            carry = named(m, Mux(x[bits] == inverse[bits], carry, x[bits] > inverse[bits]), f"{name}_carry{bits.stop}")
    return named(m, Cat(blocks), f"{name}_sum")


def subtract(m: Any, x: Any, y: Any, name: str, width: int) -> Any:
    return add(m, x, ~named(m, y, f"{name}_subtrahend", width), name, width, carry=1)


def increment(m: Any, x: Any, carry: Any, name: str) -> Any:
    """x + carry, as wide as x."""
    x, carry = named(m, x, f"{name}_x"), named(m, carry, f"{name}_carry")
    return _with_carries(m, x, lambda low: carry & x[:low].all(), name)


def absolute(m: Any, x: Any, name: str) -> Any:
    """Of a value in two's complement, which must not be the most negative."""
    sign, inverted = x[-1], named(m, invert_if(x[-1], x[:-1]), f"{name}_inverted")
    return _with_carries(m, inverted, lambda low: sign & ~x[:low].any(), name)


def _with_carries(m: Any, x: Any, carry_into: Callable[[int], Any], name: str) -> Any:
    blocks = {low: x[low : low + _INCREMENT_BLOCK_BITS] for low in range(0, len(x), _INCREMENT_BLOCK_BITS)}
    return named(m, Cat((block + carry_into(low))[: len(block)] for low, block in blocks.items()), f"{name}_sum")


def invert_if(condition: Any, x: Any) -> Any:
    return Mux(condition, ~x, x)


def carry_save(
    m: Any, rows: Sequence[Any], name: str, width: int, *, until: int = 2, carries: list[Any] | None = None
) -> list[Any]:
    """At most `until` rows with the same sum. Each row that goes makes room for one bit, taken off `carries`."""
    rows, step = [Value.cast(row) for row in rows], 0
    while len(rows) > until:
        x, y, z, *rows = rows
        differ = x ^ y
        total, carry = differ ^ z, Cat(carries.pop() if carries else Const(0), x & y | differ & z)
        if total.shape().signed:
            carry = carry.as_signed()
        for value, kind in ((total, "bits"), (carry, "carries")):
            rows.append(named(m, value[:width] if len(value) >= width else value, f"{name}_{kind}{step}"))
        step += 1
    return rows


def add_all(m: Any, rows: Sequence[Any], name: str, width: int) -> Any:
    x, y = carry_save(m, rows, name, width)
    return add(m, x, y, name, width)


def sum_exceeds(m: Any, x: Any, y: Any, limit: int, name: str) -> Any:
    """x + y > limit, for unsigned values, as one comparison with no adder before it."""
    width = max(len(x), len(y), limit.bit_length())
    bits, carries = carry_save(m, [x, y, Const((1 << width) - 1 - limit, width)], name, width + 1)
    return carries > ~bits


def partial_products(x: Any, y: Any) -> list[Any]:
    """Rows that sum to the product of two unsigned values, one for each bit of y."""
    return [Mux(bit, x, 0).shift_left(n) for n, bit in enumerate(y)]


def multiply(m: Any, x: Any, y: Any, name: str) -> Any:
    return add_all(m, partial_products(x, y), name, len(x) + len(y))
