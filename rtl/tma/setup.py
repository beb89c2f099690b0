"""From an instruction and its descriptor to what the walk needs: an origin, steps and bounds."""

from amaranth.hdl import Cat, Const, Module, Mux, Value, signed
from amaranth.lib.data import View

from ...common.parameters.tma import MAX_BOX, MAX_RANK, OVERRIDE_SIZE_BITS, STRIDE_BITS, TmaError
from ..arithmetic.adders import add_all, carry_save, partial_products, subtract
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named
from ..toolkit.streams import sink, source
from .layouts import ALIGNMENT_BITS, DESCRIBED, TILE

_STAGES = 4


def clamp(value: Value, highest: int) -> Value:
    return Mux(value < 0, 0, Mux(value > highest, highest, value))


class TileSetup(Part):
    """Applies and checks the overrides. An unused dimension becomes one of size 1, so the walk needs no rank."""

    def __init__(self) -> None:
        super().__init__({"i": sink(DESCRIBED), "o": source(TILE)}, key=())

    def build(self, m: Module) -> None:
        instruction, descriptor, tile = self.i.payload.instruction, self.i.payload.descriptor, self.o.payload
        pipe = Pipeline(m, self.i.ready)
        used = [named(m, descriptor.rank > d, f"used{d}") for d in range(MAX_RANK)]
        error = named(m, _error_code(instruction, descriptor.rank, used), "error")
        m.d.comb += [
            self.i.ready.eq(~self.o.valid | self.o.ready),
            self.o.valid.eq(pipe.delay(self.i.valid, _STAGES, "valid", reset=True)),
            tile.error.eq(pipe.delay(error, _STAGES, "error")),
        ]

        base = Mux(instruction.override_base, instruction.base, descriptor.base_units << ALIGNMENT_BITS)
        terms = [pipe.delay(base, 3, "base")]
        for d in range(MAX_RANK):
            size = Mux(instruction.override_shape, instruction.sizes[d][:OVERRIDE_SIZE_BITS], descriptor.sizes[d])
            size = pipe.reg(Mux(used[d], size, 1), f"size{d}")
            start = pipe.reg(Mux(used[d], instruction.start[d], 0), f"start{d}", signed(32))
            last = pipe.delay(Mux(used[d], descriptor.box_last[d], 0), 3, f"last{d}")
            low, high = (
                pipe.reg(
                    clamp(pipe.reg(edge, f"{name}_edge{d}", signed(34)), MAX_BOX), f"{name}{d}", range(MAX_BOX + 1)
                )
                for name, edge in (
                    ("low", subtract(m, 0, start, f"low{d}", 34)),
                    ("high", subtract(m, size, start, f"high{d}", 34)),
                )
            )
            if d == 0:
                element_log2 = pipe.delay(descriptor.element_log2, 3, "element_log2")
                terms.append(pipe.delay(start, 2, "column") << element_log2)
                for name, elements in (("bytes", last + 1), ("low", low), ("high", high)):
                    m.d.comb += tile.row[name].eq(pipe.reg(elements << element_log2, f"row_{name}"))
            else:
                given = instruction.strides[d - 1][ALIGNMENT_BITS:][:STRIDE_BITS]
                stride = pipe.reg(Mux(instruction.override_shape, given, descriptor.stride_units[d - 1]), f"stride{d}")
                terms.append(_product(pipe, start, stride, f"offset{d}") << ALIGNMENT_BITS)
                stride = pipe.delay(stride, 2, f"stride{d}")
                for name, value in (("stride_units", stride), ("last", last), ("low", low), ("high", high)):
                    m.d.comb += tile.outer[d - 1][name].eq(pipe.reg(value, f"outer{d}_{name}"))
        m.d.comb += tile.origin.eq(pipe.reg(add_all(m, terms, "origin", 64), "origin"))


def _product(pipe: Pipeline, start: Value, stride: Value, name: str) -> Value:
    """In two stages, and cut to the bits that reach an address. The top bit of `start` has a negative weight."""
    width = 64 - ALIGNMENT_BITS
    *rows, top = partial_products(stride, start)
    rows = carry_save(pipe.m, [*rows, ~named(pipe.m, top, f"{name}_top", width)], name, width, carries=[Const(1)])
    return pipe.reg(
        add_all(pipe.m, [pipe.reg(row, f"{name}_part{n}") for n, row in enumerate(rows)], name, width), name
    )


def _error_code(instruction: View, rank: Value, used: list[Value]) -> Value:
    def in_shape(field: str, bits: slice) -> Value:
        """Whether a shape override has any of these bits set, in a dimension that the tensor has."""
        values = instruction[field]
        flags = [use & values[n][bits].any() for n, use in enumerate(used[-len(values) :])]
        return instruction.override_shape & Cat(flags).any()

    rules = {
        TmaError.BAD_RANK: (rank == 0) | (rank > MAX_RANK),
        TmaError.BASE_MISALIGNED: instruction.override_base & instruction.base[:ALIGNMENT_BITS].any(),
        TmaError.SHAPE_WITHOUT_BASE: instruction.override_shape & ~instruction.override_base,
        TmaError.START_NOT_ZERO: in_shape("start", slice(None)),
        TmaError.SIZE_TOO_LARGE: in_shape("sizes", slice(OVERRIDE_SIZE_BITS, None)),
        TmaError.STRIDE_MISALIGNED: in_shape("strides", slice(ALIGNMENT_BITS)),
        TmaError.STRIDE_TOO_LARGE: in_shape("strides", slice(ALIGNMENT_BITS + STRIDE_BITS, None)),
    }
    error = Const(TmaError.NONE.value)
    for code, broken in reversed(rules.items()):
        error = Mux(broken, code.value, error)
    return error
