"""The steps of docs/reference/blocks/attention.md for `LANES` queries, compiled. Every tile is [row, lane]."""

from typing import Any, NamedTuple

import numpy as np

from ..softmax import DISCARD
from .attention_products import DROPPED, LANES, add_products
from .compiled import compiled, inlined, subroutine
from .intrinsics import fp32_bits, stack_array
from .layout import ABSENT, Rounding
from .rounding import power_of_two
from .softmax import SoftmaxPlan, add_tile

_SMALLEST_NORMAL = 2.0**-126


class Decoded(NamedTuple):
    """An operand's FP32 values, and the exponents by which they align."""

    values: np.ndarray
    exponents: np.ndarray


class HeadPlan(NamedTuple):
    """What all the queries of a head share."""

    k: Decoded
    """[tile, rounding block, dimension in the block, key in the tile]"""
    v: Decoded
    """[tile, key in the tile, dimension]"""
    scale: float
    sparse: bool
    score_rounding: Rounding
    value_rounding: Rounding
    softmax: SoftmaxPlan


@inlined
def _flushed(value: Any) -> Any:
    return value * 0.0 if abs(value) < _SMALLEST_NORMAL else value


@subroutine
def _scale_and_mask(dots: np.ndarray, scale: float, first_key: int, visible: np.ndarray) -> None:
    for k in range(len(dots)):
        for j in range(LANES):
            # The product is exact in float64, so it is flushed before its one rounding.
            score = _flushed(_flushed(np.float64(dots[k, j])) * _flushed(scale))
            dots[k, j] = score if first_key + k < visible[j] else -np.inf


@inlined
def _rank(score: Any) -> Any:
    """An integer that orders scores as the compressor does: -0 < +0, and every NaN above +Inf."""
    bits = fp32_bits(score)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF) if score == score else 0x7FFFFFFF)


@subroutine
def _drop_two_of_four(scores: np.ndarray, dropped: np.ndarray) -> None:
    """A masked score comes after every unmasked one, so as -Inf it loses even a tie with a real -Inf."""
    for k in range(len(scores)):
        for j in range(LANES):
            own, beaten_by = _rank(scores[k, j]), 0
            for step in range(1, 4):  # k ^ step goes through the other three of its group
                other = _rank(scores[k ^ step, j])
                beaten_by += (other > own) | ((other == own) & ((k ^ step) < k))
            dropped[k, j] = beaten_by >= 2
    for k in range(len(scores)):
        for j in range(LANES):
            scores[k, j] = np.float32(-np.inf) if dropped[k, j] else scores[k, j]


@subroutine
def _scale_down(output: np.ndarray, rescale: np.ndarray, first_key: int, reach: np.ndarray) -> None:
    """`golden.fp32.scale_down` in place, for the queries that reach this tile."""
    factor, lowest = stack_array(np.float64, LANES), stack_array(np.float64, LANES)
    for j in range(LANES):
        reached = first_key < reach[j]
        factor[j] = power_of_two(-rescale[j]) if reached else 1.0
        lowest[j] = _SMALLEST_NORMAL if reached else 0.0
    for i in range(len(output)):
        for j in range(LANES):
            scaled = output[i, j] * factor[j]
            output[i, j] = 0.0 if (abs(scaled) < lowest[j]) | (factor[j] == 2.0**-DISCARD) else scaled


@compiled
def attend_lanes(
    q: Decoded, visible: np.ndarray, reach: np.ndarray, head: HeadPlan, output: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `output` [dimension, lane] and to `sums`, for `q` [rounding block, dimension in the block, lane].

    A tile beyond a query's reach is all masked, so it changes no sum. With all of its keys dropped, it adds no term.
    """
    k, v, tile_keys = head.k, head.v, head.v.values.shape[1]
    scores, exponents = np.empty((tile_keys, LANES), np.float32), np.empty((tile_keys, LANES), np.int16)
    dropped = np.empty((tile_keys, LANES), np.bool_)
    maximum, rescale = stack_array(np.float32, LANES), stack_array(np.int32, LANES)
    farthest = 0
    for j in range(LANES):
        maximum[j], farthest = -np.inf, max(farthest, reach[j])

    for tile in range(-(-farthest // tile_keys)):
        first_key = tile * tile_keys
        for i in range(tile_keys):
            for j in range(LANES):
                scores[i, j], dropped[i, j] = 0, False
        for n in range(len(q.values)):
            add_products(
                scores, k.values[tile, n], k.exponents[tile, n], q.values[n], q.exponents[n], head.score_rounding
            )
        _scale_and_mask(scores, head.scale, first_key, visible)
        if head.sparse:
            _drop_two_of_four(scores, dropped)
        add_tile(scores, maximum, sums, rescale, head.softmax)

        # A sparse instruction is a dense block of twice the length, in which the dropped keys give no terms.
        for i in range(tile_keys):
            for j in range(LANES):
                exponent = (fp32_bits(scores[i, j]) >> 23) - 127 if scores[i, j] else ABSENT  # none is subnormal
                exponents[i, j] = DROPPED if dropped[i, j] | (first_key >= reach[j]) else exponent
        _scale_down(output, rescale, first_key, reach)
        add_products(output, v.values[tile], v.exponents[tile], scores, exponents, head.value_rounding)
