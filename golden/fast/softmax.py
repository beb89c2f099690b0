"""The steps of docs/reference/blocks/softmax.md for one tile [key, lane], with a query in each SIMD lane.

A masked score is -Inf here, which gives the same 0. So is one that 2:4 compression drops.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...common.exp_table import ROUNDING_BIAS, ExpTable, load_table
from ...common.formats import BF16, FP16
from ...common.parameters.attention import SoftmaxParameters
from ..exp_unit import DROPPED_BITS, OFFSET_BITS, exp2, truncated_squares
from ..numbers import decode, encode
from ..softmax import DISCARD
from .attention_products import LANES, truncated
from .compiled import inlined, subroutine
from .intrinsics import fp32_bits, fp32_of, stack_array
from .rounding import power_of_two

_FP16_INFINITY = FP16.infinity_code


class SoftmaxPlan(NamedTuple):
    """The tables of the exponential. Those of the other format are empty."""

    fp16_probabilities: np.ndarray
    """The BF16 value of 2^-x for each FP16 code x, up to infinity."""
    coefficients: np.ndarray
    squares: np.ndarray
    sum_limit: float


def softmax_plan(parameters: SoftmaxParameters) -> SoftmaxPlan:
    tables = _exp_tables(parameters.exp_format, load_table(parameters.exp_unit.table))
    return SoftmaxPlan(*tables, sum_limit=2.0**parameters.sum_bits)


@lru_cache(maxsize=4)
def _exp_tables(exp_format: str, table: ExpTable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if exp_format == "fp32":
        return np.empty(0, np.float32), np.array(table.rows, np.int32), truncated_squares().astype(np.uint16)
    powers = decode(exp2(np.arange(_FP16_INFINITY + 1) | 0x8000, FP16, table), FP16)
    return decode(encode(powers, BF16), BF16).astype(np.float32), np.empty((0, 3), np.int32), np.empty(0, np.uint16)


@inlined
def _without_low_bits(bits: Any, count: int) -> Any:
    """Rounded to nearest even. A carry moves into the exponent field, as it should."""
    return np.int32(bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count


@subroutine
def _fp16_exponentials(x: np.ndarray, probabilities: np.ndarray) -> None:
    """2^x in place, for x <= 0, looked up by the FP16 code of its size."""
    codes = stack_array(np.int32, LANES)
    for k in range(len(x)):
        for j in range(LANES):
            size = abs(x[k, j])
            code = np.int32(_without_low_bits(fp32_bits(size), 13) - ((127 - 15) << 10))
            codes[j] = min(code, np.int32(_FP16_INFINITY)) if size >= 2.0**-14 else 0
        for j in range(LANES):
            x[k, j] = probabilities[np.uint32(codes[j])]


@subroutine
def _fp32_exponentials(x: np.ndarray, coefficients: np.ndarray, squares: np.ndarray) -> None:
    """2^x in place, for x <= 0, rounded to BF16. It follows `golden.exp_unit`, as no table could hold every x."""
    arguments, significands = stack_array(np.int32, LANES), stack_array(np.int32, LANES)
    for k in range(len(x)):
        for j in range(LANES):
            fixed = np.int32(min(abs(x[k, j]), np.float32(128)) * np.float32(1 << 23))
            arguments[j] = ~fixed if fixed & 0x7FFFFF else -fixed
        for j in range(LANES):
            segment, u = arguments[j] >> OFFSET_BITS & 63, arguments[j] & ((1 << OFFSET_BITS) - 1)
            c0, c1, c2 = coefficients[segment, 0], coefficients[segment, 1], coefficients[segment, 2]
            significands[j] = ((c0 << 13) + c1 * u + c2 * squares[u] + ROUNDING_BIAS) >> DROPPED_BITS
        for j in range(LANES):
            # A table keeps its significands in [1, 2), so their leading bit adds the last 1 to the exponent field.
            whole = arguments[j] >> 23
            bits = _without_low_bits(((whole + 126) << 23) + significands[j], 16) << 16
            x[k, j] = fp32_of(bits if whole >= -126 else 0)


@subroutine
def add_tile(scores: np.ndarray, maximum: np.ndarray, sums: np.ndarray, rescale: np.ndarray, plan: SoftmaxPlan) -> None:
    """Turn the scores into probabilities, bring `maximum` and `sums` up to date, and fill in `rescale`.

    NaN or +Inf gives a probability of 0 here. It makes the sum NaN, and with that the row's whole output.
    """
    top, tile_units = stack_array(np.float32, LANES), stack_array(np.float64, LANES)
    for j in range(LANES):
        top[j], tile_units[j] = maximum[j], 0
    for k in range(len(scores)):
        for j in range(LANES):
            score = scores[k, j]
            top[j] = score if (score > top[j]) & (score < np.inf) else top[j]
            tile_units[j] = tile_units[j] if score < np.inf else np.nan
    for j in range(LANES):
        top[j] = np.ceil(top[j])
        rise = np.float64(top[j]) - maximum[j]
        rescale[j] = rise if rise < DISCARD else DISCARD  # also for the NaN of -Inf less -Inf
        maximum[j] = top[j]

    for k in range(len(scores)):
        for j in range(LANES):
            scores[k, j] = scores[k, j] - top[j] if abs(scores[k, j]) < np.inf else np.float32(-np.inf)
    if len(plan.fp16_probabilities):
        _fp16_exponentials(scores, plan.fp16_probabilities)
    else:
        _fp32_exponentials(scores, plan.coefficients, plan.squares)

    for k in range(len(scores)):
        for j in range(LANES):
            tile_units[j] += np.floor(scores[k, j] * np.float32(2.0**40))
    for j in range(LANES):
        total = (np.floor(sums[j] * power_of_two(24 - rescale[j])) + np.floor(tile_units[j] * 2.0**-16)) * 2.0**-24
        sums[j] = truncated(total if total < plan.sum_limit else np.nan, 23)
