"""The base-2 exponential unit: lanes of a table-driven interpolator."""

from dataclasses import dataclass, replace

from amaranth.hdl import Cat, Module, Mux, Value, signed
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from ..common.exp_table import COEFFICIENT_BITS, ROUNDING_BIAS, ExpTable, load_table
from ..common.formats import BF16, FP16, FP32
from ..common.parameters.attention import EXP_FORMATS, ExpUnitParameters
from .arithmetic.adders import add, add_all, multiply
from .arithmetic.rounding import round_normalised
from .arithmetic.unpack import Fields, unpack_any
from .toolkit.part import Part
from .toolkit.pipeline import Pipeline, named, total
from .toolkit.streams import array, pipeline_into, sink, source, struct

EXP_STAGES = 6

_REDUCTION_STAGES = 2
_INTEGER_BITS = 7
_SEGMENT_BITS = 6
_WIDE_FRACTION_BITS = 23
_NARROW_FRACTION_BITS = 14


@dataclass(frozen=True)
class _Reduced:
    """An operand after stage 2: 2^x is 2^exponent times the segment's polynomial at `offset`."""

    exponent: Value
    offset: Value
    coefficients: View
    nan: Value


class ExpLane(Part):
    """y = 2^x, `EXP_STAGES` advances later. `format` is an index into `EXP_FORMATS`.

    A 16-bit operand lies in the low half, where it shares the range reduction and the table with FP32.
    If `packed`, a second lies in the high half; otherwise that half of y is zero.
    """

    def __init__(self, parameters: ExpUnitParameters) -> None:
        self.packed = parameters.packed
        self.table = load_table(parameters.table)
        members = {"advance": In(1), "x": In(32), "format": In(range(len(EXP_FORMATS))), "y": Out(32)}
        super().__init__(members, key=(self.packed, self.table))

    def build(self, m: Module) -> None:
        pipe = Pipeline(m, self.advance)
        is_fp32, is_fp16 = (
            pipe.taps(self.format == EXP_FORMATS.index(fmt.name), EXP_STAGES - 1, f"is_{fmt.name}")
            for fmt in (FP32, FP16)
        )
        # The datapath of a format that is not in use stands still.
        wide = pipe.only_while(is_fp32[_REDUCTION_STAGES:-1], "wide")
        narrow = pipe.only_while([~flag for flag in is_fp32[:-1]], "narrow")

        operand = unpack_any(self.x, (FP32, FP16, BF16), self.format)
        fixed = _to_fixed(m, operand, _WIDE_FRACTION_BITS, "low")
        # Without the bits that the high half lacks, both halves give the same result.
        extra = _WIDE_FRACTION_BITS - _NARROW_FRACTION_BITS
        low = _reduce(pipe, operand, Cat(Mux(is_fp32[0], fixed[:extra], 0), fixed[extra:]), self.table, "low")
        halves = [_linear(narrow, low, is_fp16, "low")]
        if self.packed:
            operand = unpack_any(self.x[16:], (FP16, BF16), ~is_fp16[0])
            high = _reduce(narrow, operand, _to_fixed(m, operand, _NARROW_FRACTION_BITS, "high"), self.table, "high")
            halves.append(_linear(narrow, high, is_fp16, "high"))
        # Both formats use the low half's offset, so it must be kept out of the wide multipliers too.
        offset = named(m, Mux(is_fp32[_REDUCTION_STAGES], low.offset, 0), "wide_offset")
        fp32 = _quadratic(wide, replace(low, offset=offset))
        m.d.comb += self.y.eq(pipe.reg(Mux(is_fp32[-1], fp32, Cat(halves)), "result"))


class ExpUnit(Part):
    """`lanes` exponential lanes as a stream. It takes a beat every cycle, and `format` may change with each."""

    def __init__(self, parameters: ExpUnitParameters) -> None:
        self.lanes = [ExpLane(parameters) for _ in range(parameters.lanes)]
        words = array(32, parameters.lanes)
        members = {"i": sink(struct(x=words, format=range(len(EXP_FORMATS)))), "o": source(struct(y=words))}
        super().__init__(members, key=(parameters.lanes, self.lanes[0].key))

    def build(self, m: Module) -> None:
        pipe, result = pipeline_into(m, self.o, start=self.i.valid, latency=EXP_STAGES)
        m.d.comb += self.i.ready.eq(pipe.advance)
        busy = pipe.while_busy()
        for index, lane in enumerate(self.lanes):
            m.submodules[f"lane{index}"] = lane
            m.d.comb += [
                lane.advance.eq(busy.advance),
                lane.x.eq(self.i.payload.x[index]),
                lane.format.eq(self.i.payload["format"]),
                result.y[index].eq(lane.y),
            ]


def _to_fixed(m: Module, x: Fields, fraction_bits: int, name: str) -> Value:
    """|x| truncated to fixed point. It means nothing from 128 on."""
    width = _INTEGER_BITS + fraction_bits
    distance = named(m, _INTEGER_BITS - 1 - x.exponent, f"{name}_distance", 8)
    return named(m, x.significand.shift_left(width - len(x.significand)) >> distance, f"{name}_magnitude", width)


def _reduce(pipe: Pipeline, x: Fields, fixed: Value, table: ExpTable, name: str) -> _Reduced:
    """Stages 1 and 2: apply the sign, and read the table."""
    fixed = pipe.reg(fixed, f"{name}_fixed")
    negative = pipe.reg(x.negative, f"{name}_negative")
    huge = pipe.reg(x.exponent >= _INTEGER_BITS, f"{name}_huge")

    # A huge operand becomes +-128, which overflows or vanishes in every format.
    integer = Mux(huge, 1 << _INTEGER_BITS, fixed[-_INTEGER_BITS:])
    fraction = fixed[:-_INTEGER_BITS]
    borrow = negative & fraction.any()
    fraction = named(pipe.m, Mux(borrow, ~fraction, fraction), f"{name}_fraction")
    return _Reduced(
        exponent=pipe.reg(Mux(borrow, -1 - integer, Mux(negative, -integer, integer)), f"{name}_exponent", signed(9)),
        offset=pipe.reg(fraction[:-_SEGMENT_BITS], f"{name}_offset"),
        coefficients=pipe.reg(_look_up(pipe.m, table, fraction[-_SEGMENT_BITS:], name), f"{name}_coefficients"),
        nan=pipe.delay(x.nan, 2, f"{name}_operand_nan"),
    )


def _look_up(m: Module, table: ExpTable, segment: Value, name: str) -> View:
    layout = struct(**COEFFICIENT_BITS)
    options = [Value.cast(layout.const(dict(zip(COEFFICIENT_BITS, row, strict=True)))) for row in table.rows]
    # A tree, since a Switch exports as a one-hot case statement that is slow to simulate.
    for bit in segment:
        options = [Mux(bit, odd, even) for even, odd in zip(options[::2], options[1::2], strict=True)]
    return named(m, options[0], f"{name}_entry", layout)


def _quadratic(pipe: Pipeline, x: _Reduced) -> Value:
    """Stages 3 to 5, and the FP32 code that follows from them."""
    u, c = x.offset, x.coefficients
    # The squarer has only the partial products of weight 2^18 and above.
    square = pipe.reg(total([Mux(u[k], u[18 - k :], 0) for k in range(2, len(u))])[1:], "square", 15)
    slope_term = pipe.reg(multiply(pipe.m, u, c.c1, "slope"), "slope_term")
    c0, c2 = pipe.reg(c.c0, "c0"), pipe.reg(c.c2, "c2")

    line = pipe.reg(add_all(pipe.m, [c0.shift_left(13), slope_term, ROUNDING_BIAS], "line", 39), "line")
    curve_term = pipe.reg(multiply(pipe.m, square, c2, "curve"), "curve_term")

    # A valid table keeps the significand in [1, 2), so its top bit is the hidden one.
    fraction = pipe.reg(add(pipe.m, line, curve_term, "polynomial", 38)[15:], "fp32_fraction", FP32.fraction_bits)
    exponent = pipe.delay(x.exponent, 3, "fp32_exponent")

    code = Cat(fraction, (exponent + FP32.bias)[: FP32.exponent_bits])
    code = Mux(exponent > FP32.max_exponent, FP32.infinity_code, Mux(exponent < FP32.min_exponent, 0, code))
    return Mux(pipe.delay(x.nan, 3, "fp32_nan"), FP32.nan_code, code)


def _linear(pipe: Pipeline, x: _Reduced, is_fp16: list[Value], name: str) -> Value:
    """Stages 3 to 5, and the 16-bit code that follows from them. `is_fp16[n]` is for the operand after stage n."""
    u, c = x.offset[_SEGMENT_BITS - _NARROW_FRACTION_BITS :], x.coefficients
    rise = pipe.reg((c.c1[6:] * u)[len(u) :], f"{name}_rise")
    start = pipe.reg(c.c0[10:], f"{name}_start")

    significand = pipe.reg(start + rise, f"{name}_significand", len(start))
    exponent = pipe.delay(x.exponent, 2, f"{name}_exponent")

    as_fp16, as_bf16 = pipe.only_while([is_fp16[-2]], f"{name}_fp16"), pipe.only_while([~is_fp16[-2]], f"{name}_bf16")
    fp16 = round_normalised(as_fp16, significand, exponent, FP16, f"{name}_fp16", flush=False)
    bf16 = round_normalised(as_bf16, significand, exponent, BF16, f"{name}_bf16", flush=True)
    code = Mux(is_fp16[-1], fp16, bf16)
    # The two formats have the same canonical NaN.
    return named(pipe.m, Mux(pipe.delay(x.nan, 3, f"{name}_nan"), FP16.nan_code, code), f"{name}_code", 16)
