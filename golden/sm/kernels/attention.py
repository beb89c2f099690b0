"""Flash attention: the matrix engine works on the key tiles around the one whose softmax the vector engine computes."""

from dataclasses import dataclass, replace
from math import e, isfinite, log2

import numpy as np

from ....common.errors import InputError, require_range
from ....common.formats import BF16, FP16, FP32
from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, MAX_N
from ....common.vector_interface import SEGMENT_COLUMNS
from ..gemm.packing import Packed
from ..host_memory import HostMemory, Matrix, round_up
from ..program import Program
from .attention_pipeline import AttentionPipeline, QueryTile
from .kernel import Kernel
from .output import require_apart


@dataclass(frozen=True)
class _Head:
    q: Matrix
    k: Matrix
    v: Matrix
    out: Matrix


def flash_attention(
    parameters: SmParameters,
    memory: HostMemory,
    q: Matrix,
    k: Matrix,
    v: Matrix,
    out: Matrix,
    *,
    head_dim: int,
    scale: float,
    causal: bool = False,
    sparse: bool = False,
    programs: int = 1,
) -> Kernel:
    """out = softmax(scale x Q K^T) V for each head. A row of each matrix is one token, with its heads side by side.

    Q may have a multiple of K's heads. If `causal`, the last query sees every key. `sparse` keeps two of every four
    scores. The query tiles are dealt out to at most `programs` programs. Neither that nor the width changes a bit.
    """
    _check(parameters, q, k, v, out, head_dim, sparse)
    require_apart(memory, Packed.of(out), Q=q, K=k, V=v)
    require_range("programs", programs, 1)
    if not isfinite(scale):
        raise InputError(f"the scale must be finite, not {scale}")
    visible = np.arange(k.rows - q.rows + 1, k.rows + 1, dtype=np.int32)
    limits = memory.matrix(visible[:, None].repeat(4, axis=1)) if causal and q.rows > 1 else None
    heads = _heads(q, k, v, out, head_dim)
    rows = min(parameters.lanes, round_up(heads[0].q.rows, GROUP_ROWS))
    tiles = []
    for head in heads:
        for row in range(0, head.q.rows, rows):
            seen = visible[row : row + rows] if limits else np.array([k.rows])
            tiles.append(QueryTile(head.q, head.k, head.v, head.out, row, int(seen[0]), int(seen[-1]), limits))

    grid = [Program(parameters, memory=memory) for _ in range(min(programs, len(tiles)))]
    for number, program in enumerate(grid):
        AttentionPipeline(program, tiles[number :: len(grid)], rows, scale * log2(e), sparse=sparse).add_commands()
    return Kernel("attention", grid)


def _heads(q: Matrix, k: Matrix, v: Matrix, out: Matrix, head_dim: int) -> list[_Head]:
    """With one token, the heads that share a K become the rows of one tile, so that the cache is read only once."""
    q_heads, kv_heads = q.columns // head_dim, k.columns // head_dim
    group = q_heads // kv_heads

    def one(matrix: Matrix, number: int, count: int) -> Matrix:
        width = matrix.columns // count
        return matrix[:, number * width : (number + 1) * width]

    heads = [
        _Head(one(q, n, q_heads), one(k, n // group, kv_heads), one(v, n // group, kv_heads), one(out, n, q_heads))
        for n in range(q_heads)
    ]
    if q.rows > 1:
        return heads

    def stacked(first: Matrix) -> Matrix:
        return replace(first, rows=group, stride=first.row_bytes)

    return [replace(head, q=stacked(head.q), out=stacked(head.out)) for head in heads[::group]]


def _check(sm: SmParameters, q: Matrix, k: Matrix, v: Matrix, out: Matrix, head_dim: int, sparse: bool) -> None:
    if sm.tensor_core.family != "16bit" or sm.pair or not sm.vector_lanes:
        raise InputError("attention needs one SM that is built for 16bit and has vector_lanes")
    if 2 * sm.datapath.k != SEGMENT_COLUMNS:
        raise InputError(f"attention needs instructions of {SEGMENT_COLUMNS // 2} products, not {sm.datapath.k}")
    if sparse and not sm.compressor:
        raise InputError("2:4 attention needs tensor_core.sparse=true, and a preset that has a sparse_compressor")
    if (q.format, k.format, v.format) not in ((BF16, BF16, BF16), (FP16, FP16, BF16)) or out.format not in (FP32, BF16):
        raise InputError("attention takes Q and K in BF16 or FP16 and V in BF16, and gives FP32 or BF16")
    require_range("head_dim", head_dim, GROUP_ROWS, MAX_N)
    shapes = f"Q {q.shape}, K {k.shape}, V {v.shape} and the output {out.shape}"
    if not (q.rows and k.rows and q.columns and k.columns) or k.columns % head_dim or q.columns % k.columns:
        raise InputError(f"{shapes} do not agree: K needs whole heads of {head_dim}, and Q a multiple of them")
    value_dim, left_over = divmod(v.columns, k.columns // head_dim)
    if left_over or v.rows != k.rows or out.shape != (q.rows, q.columns // head_dim * value_dim):
        raise InputError(f"{shapes} do not agree: V needs K's tokens and heads, and the output Q's")
    if head_dim % GROUP_ROWS or value_dim not in range(GROUP_ROWS, MAX_N + 1, GROUP_ROWS):
        raise InputError(
            f"a head must be a multiple of {GROUP_ROWS} up to {MAX_N} wide, not {head_dim} and {value_dim}"
        )
