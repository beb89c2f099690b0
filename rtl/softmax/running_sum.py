"""The running sum of each row."""

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib.data import View

from ...common.formats import BF16, FP32
from ...common.parameters.attention import SoftmaxParameters
from ..arithmetic.adders import add, add_all
from ..arithmetic.rounding import NORMALISE_STAGES, leading_zeros, normalise, round_magnitude
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.streams import array

SUM_STAGES = 3 + NORMALISE_STAGES + 1

_TERM_FRACTION_BITS = 40
_FRACTION_BITS = 24


def running_sum(
    pipe: Pipeline, p: SoftmaxParameters, weights: list[Value], rescale: Value, control: list[View]
) -> tuple[Value, Value]:
    """The FP32 sum with a tile of `weights` in it, and whether it has just overflowed, `SUM_STAGES` advances later.

    `control[n]` is n advances after `weights`. A sum is 0 or at least 1/2, so fixed point holds every value that it
    can take. That leaves a shift, an addition and a mask in the loop, where floating point would need several cycles.
    """
    m = pipe.m
    sum_bits = _FRACTION_BITS + p.sum_bits
    # FP16 has no value between the multiples of 2^-24.
    term_bits = _FRACTION_BITS if p.exp_format == "fp16" else _TERM_FRACTION_BITS
    terms = []
    for n, code in enumerate(weights):
        distance = (BF16.bias - code[BF16.fraction_bits :])[:7]
        fixed = Cat(code[: BF16.fraction_bits], 1).shift_left(term_bits - BF16.fraction_bits) >> distance[:6]
        terms.append(pipe.reg(Mux(distance[6], 0, fixed), f"term{n}"))
    all_terms = add_all(m, terms, "terms", len(terms[0]) + (len(terms) - 1).bit_length())
    tile_sum = pipe.reg(all_terms.shift_right(term_bits - _FRACTION_BITS), "tile_sum")

    now, shift = control[2], pipe.delay(rescale, 2, "sum_rescale")
    sums = new_signal(array(sum_bits, p.rows), "sums", reset_less=True)
    carried = named(m, Mux(shift[6:].any(), 0, sums[now.id] >> shift[:6]), "carried")
    added = named(m, Mux(now.normalise, 0, tile_sum), "added")
    with_carry = add(m, carried, added, "exact", sum_bits + 1)
    exact, overflow = with_carry[:-1], with_carry[-1]
    # A sum's top bit is its larger operand's or the next, so most of the mask is found while the adder works.
    upper = named(m, (carried | added).shift_right(FP32.fraction_bits + 1), "upper")
    up_to_top = Mux(upper.any(), Const((1 << len(upper)) - 1) >> leading_zeros(upper), 0)
    beyond_fp32 = up_to_top | exact.shift_right(FP32.fraction_bits + 1)
    kept = named(m, exact & ~Cat(beyond_fp32, [0] * (FP32.fraction_bits + 1)), "kept_sum")
    with m.If(pipe.advance & now.valid):
        m.d.sync += sums[now.id].eq(kept)

    top_excess = named(m, sum_bits - 1 - _FRACTION_BITS - FP32.min_exponent, "sum_top_excess")
    value = normalise(pipe, pipe.reg(kept, "sum_fixed"), top_excess, "sum_")
    total = pipe.reg(round_magnitude(m, value, FP32, nearest_even=False), "sum", 32)
    return total, pipe.delay(overflow, SUM_STAGES - 2, "overflow")
