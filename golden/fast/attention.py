"""Lays a head out for the attention kernel, and runs groups of its queries side by side."""

from functools import cache

import numpy as np

from ...common.errors import InputError
from ...common.formats import BF16, FORMATS, FP32, Format
from ...common.parameters.attention import AttentionParameters
from ..attention import Head, key_limits
from ..fp32 import multiply
from ..numbers import Codes, decode
from ..operands import Operand, pad_last_axis
from ..softmax import reciprocal_of
from .attention_kernel import Decoded, HeadPlan, attend_lanes
from .attention_products import LANES
from .layout import rounding_of, table_of
from .softmax import softmax_plan
from .threads import run_on_threads


def attend_fast(head: Head, parameters: AttentionParameters, *, threads: int | None = None) -> Codes:
    """The same bits as `golden.attention.attend`. By default there is a thread for each usable core."""
    p, fmt = parameters, FORMATS[parameters.format]
    block_k = p.score_core.datapath.arithmetic.block_k
    q, k, v = Operand(head.q, fmt), Operand(head.k, fmt), Operand(head.v, BF16)
    if q.k != k.k or k.rows != v.rows:
        raise InputError(f"Q {q.codes.shape}, K {k.codes.shape} and V {v.codes.shape} do not agree")
    plan = HeadPlan(
        k=_decoded(_in_blocks(_in_groups(k.codes, p.tile_keys), block_k), fmt),
        v=_decoded(_in_groups(v.codes, p.tile_keys), BF16),
        scale=float(decode(head.scale, FP32)),
        sparse=p.sparse,
        score_rounding=rounding_of(p.score_core.datapath.arithmetic, FP32),
        value_rounding=rounding_of(p.value_core.datapath.arithmetic, FP32),
        softmax=softmax_plan(p.own_softmax),
    )
    queries = _in_blocks(_in_groups(q.codes, LANES), block_k)
    visible, reach = (_in_groups(limit, LANES) for limit in key_limits(head, p.rows))
    output = np.empty((len(queries), LANES, v.k), np.uint32)

    def run(group: int) -> None:
        weighted, sums = np.zeros((v.k, LANES), np.float32), np.zeros(LANES)
        attend_lanes(_decoded(queries[group], fmt), visible[group], reach[group], plan, weighted, sums)
        output[group] = multiply(weighted.view(np.uint32), reciprocal_of(sums)).T

    run_on_threads(run, range(len(queries)), threads)
    return output.reshape(-1, v.k)[: q.rows]


def _in_groups(rows: np.ndarray, size: int) -> np.ndarray:
    """As [group, row in the group, ...], filled up with zeros."""
    padding = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, padding).reshape(-1, size, *rows.shape[1:])


def _in_blocks(codes: Codes, block_k: int) -> Codes:
    """[group, row, dimension] as [group, rounding block, dimension in the block, row], filled up with zeros."""
    groups, rows, head_dim = codes.shape
    return pad_last_axis(codes, head_dim + -head_dim % block_k).swapaxes(1, 2).reshape(groups, -1, block_k, rows)


def _decoded(codes: Codes, fmt: Format) -> Decoded:
    table, codes = table_of(fmt), np.ascontiguousarray(codes)  # numba would compile again for each memory order
    return Decoded(_fp32_values(fmt)[codes], table.exponents[codes])


@cache
def _fp32_values(fmt: Format) -> np.ndarray:
    return table_of(fmt).values.astype(np.float32)
