"""Both products of attention, with a query in each SIMD lane.

BF16 and E4M3 have at most 8 significant bits, so their products are exact in FP32 unless they leave its range.
A block that stays well inside that range runs in 32-bit lanes. Any other runs in float64, as a matrix product does.
"""

from typing import Any

import numpy as np

from .compiled import inlined, subroutine
from .intrinsics import fp32_bits, fp32_of, fp64_bits, fp64_of, stack_array
from .layout import ABSENT, Rounding
from .rounding import align_c, round_totals

LANES = 64
"""Queries that go through together."""
DROPPED = ABSENT - 1
"""The exponent of a zero that is no operand at all, so that it gives no NaN with an infinity or a NaN."""

_RUN = 16
"""Products summed in an int32. Each is under 4 x 2^25 units, so 16 fit. It divides every block's length."""
_LONGEST_BLOCK = 32
_SAFE_EXPONENT = 100
"""With a block's largest exponent within this of 0, its unit and its sum are normal FP32 numbers or zero.
A product that underflows is then less than a unit, and truncates to 0 however it was rounded."""


@inlined
def truncated(value: Any, fraction_bits: int) -> Any:
    """A float64 cut toward zero to an FP32 number. It must be zero, a quiet NaN or in FP32's normal range."""
    return np.float32(fp64_of(fp64_bits(value) & (-1 << (52 - fraction_bits))))


@subroutine
def add_products(
    d: np.ndarray,
    a_values: np.ndarray,
    a_exponents: np.ndarray,
    b_values: np.ndarray,
    b_exponents: np.ndarray,
    rounding: Rounding,
) -> None:
    """d[row, lane] += the sum over k of a[k, row] x b[k, lane], as one rounding block with an FP32 result."""
    length = len(a_values)
    values = stack_array(np.float32, _LONGEST_BLOCK, LANES)
    exponents = stack_array(np.int16, _LONGEST_BLOCK, LANES)
    largest, c = stack_array(np.int16, LANES), stack_array(np.float32, LANES)
    unit, to_units = stack_array(np.float32, LANES), stack_array(np.float32, LANES)
    run_units = stack_array(np.int32, LANES)
    total, wide_to_units = stack_array(np.float64, LANES), stack_array(np.float64, LANES)

    # Every row reads B, so it is copied to where its loads are aligned and their offsets constant.
    finite = True
    for k in range(length):
        for j in range(LANES):
            values[k, j], exponents[k, j] = b_values[k, j], b_exponents[k, j]
            finite &= abs(values[k, j]) < np.inf
        for i in range(len(d)):
            finite &= abs(a_values[k, i]) < np.inf

    for i in range(len(d)):
        for j in range(LANES):
            c[j], largest[j] = d[i, j], ABSENT
        for run in range(length // _RUN):
            for j in range(LANES):
                top = largest[j]
                for u in range(_RUN):
                    k = run * _RUN + u
                    top = max(top, np.int16(a_exponents[k, i] + exponents[k, j]))
                largest[j] = top

        # A c that is NaN or infinite has the exponent 128, so it is not safe either.
        safe = finite
        for j in range(LANES):
            c_exponent = np.int32((fp32_bits(c[j]) >> 23 & 0xFF) - 127 if c[j] != 0 else ABSENT)
            exponent = max(c_exponent, np.int32(largest[j]))
            bounded = min(max(exponent, np.int32(-_SAFE_EXPONENT)), np.int32(_SAFE_EXPONENT))
            safe &= (exponent == bounded) | (exponent < ABSENT // 2)  # zeros alone add up to 0 in any unit
            unit[j] = fp32_of((127 + bounded - rounding.alignment_bits) << 23)
            to_units[j] = fp32_of((127 - bounded + rounding.alignment_bits) << 23)

        if safe:
            for j in range(LANES):
                total[j] = np.trunc(c[j] * to_units[j])
            for run in range(length // _RUN):
                for j in range(LANES):
                    units = np.int32(0)
                    for u in range(_RUN):
                        k = run * _RUN + u
                        units = np.int32(units + np.int32(a_values[k, i] * values[k, j] * to_units[j]))
                    run_units[j] = units
                for j in range(LANES):  # in the loop above, float64 would halve the lanes of every instruction
                    total[j] += run_units[j]  # adding an integer also turns -0 into +0
            for j in range(LANES):
                d[i, j] = truncated(total[j], rounding.kept_fraction_bits) * unit[j]
        else:
            for j in range(LANES):
                largest[j] = max(largest[j], rounding.zero_exponent)
            align_c(c, largest, wide_to_units, total, rounding)
            for k in range(length):
                for j in range(LANES):
                    term = np.trunc(np.float64(a_values[k, i]) * values[k, j] * wide_to_units[j])
                    total[j] += 0.0 if exponents[k, j] == DROPPED else term
            round_totals(c, wide_to_units, total, rounding)
            for j in range(LANES):
                d[i, j] = c[j]
