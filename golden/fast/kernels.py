"""The compiled loops of a matrix product. Each innermost one runs along a row of D, so that LLVM makes it SIMD.

Every term, aligned term and block sum is exact in float64, whose NaN and infinity follow the tensor core's rules.
Only the exponents that alignment uses travel beside the values.
"""

from typing import Any

import numpy as np

from ...common.profiles import FP4_GROUP
from .compiled import compiled, inlined
from .intrinsics import stack_array
from .layout import ABSENT, Plan, Rows
from .rounding import align_c, round_totals

TILE_ROWS = 512
TILE_COLUMNS = 256
_UNROLL = 4
"""Products for each pass over a row. It divides every block's length."""
_PITCH = TILE_ROWS + 32
"""The row length of decoded blocks. A power of two would put all their rows in the same cache sets."""


@inlined
def _find_partners(a: Rows, job: int, start: int, length: int, plan: Plan, partners: np.ndarray) -> None:
    """partners[row, k]: which of the block's elements of B the row's stored element k meets, if A is sparse."""
    stored = plan.kept_offsets.shape[1]
    first = start // stored
    for i in range(a.metadata.shape[1]):
        for group in range(length // stored):
            nibble = a.metadata[job, i, first + group]
            for k in range(stored):
                partners[i, group * stored + k] = 2 * group * stored + plan.kept_offsets[nibble, k]


@inlined
def _dense_partners(rows: int, length: int) -> np.ndarray:
    partners = np.empty((rows, length), np.uint16)
    for i in range(rows):
        for k in range(length):
            partners[i, k] = k
    return partners


@inlined
def _decode_elements(
    x: Rows, job: int, start: int, length: int, per_scale: int, values: np.ndarray, exponents: np.ndarray
) -> None:
    """One block as [k, row], with any scales multiplied in."""
    table, scale_table = x.table, x.scale_table
    run = per_scale if per_scale else length
    for i in range(x.codes.shape[1]):
        for first in range(0, length, run):
            scale, scale_exponent = 1.0, 0
            if per_scale:
                code = x.scales[job, i, (start + first) // per_scale]
                scale, scale_exponent = scale_table.values[code], scale_table.exponents[code]
            for k in range(first, first + run):
                code = np.uint32(x.codes[job, i, np.uint64(start + k)] >> table.ignored_low_bits)
                values[np.uint64(k), i] = table.values[code] * scale
                exponents[np.uint64(k), i] = table.exponents[code] + scale_exponent


@compiled
def multiply_elements(a: Rows, b: Rows, d: np.ndarray, plan: Plan) -> None:
    """d += A x B transposed for one tile [jobs, rows, columns], where each product is a term."""
    edges, span = plan.block_edges, plan.span
    longest, width = edges[1], d.shape[2]
    a_values, a_exponents = np.empty((longest, _PITCH)), np.empty((longest, _PITCH), np.int16)
    b_values, b_exponents = np.empty((span * longest, _PITCH)), np.empty((span * longest, _PITCH), np.int16)
    partners = _dense_partners(d.shape[1], longest)
    largest = stack_array(np.int16, TILE_COLUMNS)
    to_units, total = stack_array(np.float64, TILE_COLUMNS), stack_array(np.float64, TILE_COLUMNS)

    for job in range(len(d)):
        for block in range(len(edges) - 1):
            start, length = edges[block], edges[block + 1] - edges[block]
            _decode_elements(a, job, start, length, plan.elements_per_scale, a_values, a_exponents)
            _decode_elements(b, job, span * start, span * length, span * plan.elements_per_scale, b_values, b_exponents)
            _find_partners(a, job, start, length, plan, partners)
            for i in range(d.shape[1]):
                for j in range(width):
                    largest[j] = plan.rounding.zero_exponent
                for step in range(length // _UNROLL):
                    for j in range(width):
                        top = largest[j]
                        for u in range(_UNROLL):
                            k = step * _UNROLL + u
                            top = max(top, np.int16(a_exponents[k, i] + b_exponents[partners[i, k], j]))
                        largest[j] = top
                align_c(d[job, i], largest, to_units, total, plan.rounding)
                for step in range(length // _UNROLL):
                    for j in range(width):
                        units = total[j]
                        for u in range(_UNROLL):
                            k = step * _UNROLL + u
                            units += np.trunc(a_values[k, i] * b_values[partners[i, k], j] * to_units[j])
                        total[j] = units
                round_totals(d[job, i], to_units, total, plan.rounding)


@inlined
def _group_buffers(length: int) -> tuple[np.ndarray, ...]:
    """Elements in halves [k, row]; then a mask of the non-zero ones, the scale and its exponent [group, row]."""
    shape = (length // FP4_GROUP, _PITCH)
    return np.empty((length, _PITCH), np.int16), np.empty(shape, np.uint32), np.empty(shape), np.empty(shape, np.int16)


@inlined
def _decode_groups(x: Rows, job: int, first: int, groups: int, size: int, plan: Plan, buffers: Any) -> None:
    """`groups` groups of `size` elements, from the group `first` on."""
    halves, masks, scales, exponents = buffers
    in_halves = (2 * x.table.values).astype(np.int16)
    for group in range(groups):
        start = (first + group) * size
        which = (first + group) * FP4_GROUP // plan.elements_per_scale
        for i in range(x.codes.shape[1]):
            mask = 0
            for k in range(size):
                value = in_halves[x.codes[job, i, np.uint64(start + k)]]
                halves[np.uint64(group * size + k), i] = value
                mask |= (value != 0) << k
            code = x.scales[job, i, which]
            masks[group, i] = mask
            scales[group, i] = x.scale_table.values[code] / 2  # back from halves
            exponents[group, i] = x.scale_table.exponents[code]


@inlined
def _spread_masks(halves: np.ndarray, groups: int, partners: np.ndarray, masks: np.ndarray) -> None:
    """Move the bits of a sparse A's masks to where its partners' are in B's."""
    for i in range(len(partners)):
        for group in range(groups):
            mask = 0
            for k in range(group * FP4_GROUP, (group + 1) * FP4_GROUP):
                mask |= (halves[k, i] != 0) << (partners[i, k] % (2 * FP4_GROUP))
            masks[group, i] = mask


@compiled
def multiply_groups(a: Rows, b: Rows, d: np.ndarray, plan: Plan) -> None:
    """d += A x B transposed for one tile of block-scaled FP4, where each group's exact sum is a term."""
    edges, span = plan.block_edges, plan.span
    longest, width = edges[1], d.shape[2]
    a_buffers, b_buffers = _group_buffers(longest), _group_buffers(span * longest)
    a_halves, a_masks, a_scales, a_exponents = a_buffers
    b_halves, b_masks, b_scales, b_exponents = b_buffers
    partners = _dense_partners(d.shape[1], longest)
    largest, sums = stack_array(np.int16, TILE_COLUMNS), stack_array(np.int16, TILE_COLUMNS)
    to_units, total = stack_array(np.float64, TILE_COLUMNS), stack_array(np.float64, TILE_COLUMNS)

    for job in range(len(d)):
        for block in range(len(edges) - 1):
            start, length = edges[block], edges[block + 1] - edges[block]
            first, groups = start // FP4_GROUP, length // FP4_GROUP
            _decode_groups(a, job, first, groups, FP4_GROUP, plan, a_buffers)
            _decode_groups(b, job, first, groups, span * FP4_GROUP, plan, b_buffers)
            if span > 1:
                _find_partners(a, job, start, length, plan, partners)
                _spread_masks(a_halves, groups, partners, a_masks)
            for i in range(d.shape[1]):
                for j in range(width):
                    largest[j] = plan.rounding.zero_exponent
                for group in range(groups):
                    for j in range(width):
                        exponent = np.int16(a_exponents[group, i] + b_exponents[group, j])
                        present = np.uint32(a_masks[group, i] & b_masks[group, j]) != 0
                        largest[j] = max(largest[j], exponent if present else np.int16(ABSENT))
                align_c(d[job, i], largest, to_units, total, plan.rounding)
                for group in range(groups):
                    for j in range(width):
                        quarters = 0
                        for u in range(FP4_GROUP):
                            k = group * FP4_GROUP + u
                            quarters += a_halves[k, i] * b_halves[partners[i, k], j]
                        sums[j] = quarters
                    for j in range(width):
                        total[j] += np.trunc(sums[j] * (a_scales[group, i] * b_scales[group, j] * to_units[j]))
                round_totals(d[job, i], to_units, total, plan.rounding)
