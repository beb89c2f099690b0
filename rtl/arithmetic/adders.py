"""Wide sums and products that stay shallow.

Without a timing constraint, synthesis turns `x + y` into a ripple of two gates a bit, and does the same to a prefix
adder that is written out. It leaves carries that skip whole blocks alone, so anything wider than about 16 bits
is added here. Every result is unsigned and wraps at `width`.
"""

from collections.abc import Callable, Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Value, ValueLike

from ..toolkit.pipeline import named

_BLOCK_BITS = 6
_INCREMENT_BLOCK_BITS = 8


def add(m: Module, x: ValueLike, y: ValueLike, name: str, width: int, carry: ValueLike = 0) -> Value:
    """x + y + carry."""
    x, y = named(m, x, f"{name}_x", width), named(m, y, f"{name}_y", width)
    inverse, blocks = ~y, []
    for low in range(0, width, _BLOCK_BITS):
        bits = slice(low, low + _BLOCK_BITS)
        blocks.append((x[bits] + y[bits] + carry)[: len(x[bits])])
        if bits.stop < width:
            carry = named(m, Mux(x[bits] == inverse[bits], carry, x[bits] > inverse[bits]), f"{name}_carry{bits.stop}")
    return named(m, Cat(blocks), f"{name}_sum")


def subtract(m: Module, x: ValueLike, y: ValueLike, name: str, width: int) -> Value:
    return add(m, x, ~named(m, y, f"{name}_subtrahend", width), name, width, carry=1)


def increment(m: Module, x: Value, carry: Value, name: str) -> Value:
    """x + carry, as wide as x."""
    x, carry = named(m, x, f"{name}_x"), named(m, carry, f"{name}_carry")
    return _with_carries(m, x, lambda low: carry & x[:low].all(), name)


def absolute(m: Module, x: Value, name: str) -> Value:
    """Of a value in two's complement, which must not be the most negative."""
    sign, inverted = x[-1], named(m, invert_if(x[-1], x[:-1]), f"{name}_inverted")
    return _with_carries(m, inverted, lambda low: sign & ~x[:low].any(), name)


def _with_carries(m: Module, x: Value, carry_into: Callable[[int], Value], name: str) -> Value:
    blocks = {low: x[low : low + _INCREMENT_BLOCK_BITS] for low in range(0, len(x), _INCREMENT_BLOCK_BITS)}
    return named(m, Cat((block + carry_into(low))[: len(block)] for low, block in blocks.items()), f"{name}_sum")


def invert_if(condition: Value, x: Value) -> Value:
    return Mux(condition, ~x, x)


def carry_save(
    m: Module, rows: Sequence[ValueLike], name: str, width: int, *, until: int = 2, carries: list[Value] | None = None
) -> list[Value]:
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


def add_all(m: Module, rows: Sequence[ValueLike], name: str, width: int) -> Value:
    x, y = carry_save(m, rows, name, width)
    return add(m, x, y, name, width)


def sum_exceeds(m: Module, x: Value, y: Value, limit: int, name: str) -> Value:
    """x + y > limit, for unsigned values, as one comparison with no adder before it."""
    width = max(len(x), len(y), limit.bit_length())
    bits, carries = carry_save(m, [x, y, Const((1 << width) - 1 - limit, width)], name, width + 1)
    return carries > ~bits


def partial_products(x: Value, y: Value) -> list[Value]:
    """Rows that sum to the product of two unsigned values, one for each bit of y."""
    return [Mux(bit, x, 0).shift_left(n) for n, bit in enumerate(y)]


def multiply(m: Module, x: Value, y: Value, name: str) -> Value:
    return add_all(m, partial_products(x, y), name, len(x) + len(y))
