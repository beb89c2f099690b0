"""One attention head, as docs/reference/blocks/attention.md defines it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..common.formats import BF16, FORMATS, FP32
from ..common.parameters.attention import AttentionParameters
from ..common.profiles import Datapath
from .fp32 import multiply, scale_down
from .numbers import Codes, Integers
from .operands import Operand
from .softmax import OnlineSoftmax
from .sparse_compressor import compress
from .tensor_core import Product, compute


@dataclass(frozen=True)
class Head:
    """Codes of Q [queries, head_dim], and of K and V [keys, head_dim]."""

    q: Codes
    k: Codes
    v: Codes
    scale: int
    """The FP32 code of what turns a dot product into a base-2 score."""
    position: int | None = None
    """If causal, query n sees the keys up to `position` + n."""


def key_limits(head: Head, block_rows: int) -> tuple[Integers, Integers]:
    """For each query, how many keys it sees, and its reach: it takes in the tiles that start before that key.

    Queries go through in blocks. A block reads the first tile, and stops after the last that any of its rows could see.
    """
    queries, keys = np.arange(len(head.q)), len(head.k)
    if head.position is None:
        return np.full_like(queries, keys), np.full_like(queries, keys)
    visible = np.minimum(keys, queries + head.position + 1)
    return visible, np.clip(visible - queries % block_rows + block_rows - 1, 1, keys)


def attend(
    head: Head, parameters: AttentionParameters, matmul: Callable[[Product, Datapath], Codes] = compute
) -> Codes:
    """The FP32 codes of the output [queries, head_dim]."""
    p, fmt, keys = parameters, FORMATS[parameters.format], len(head.k)
    k, v = (np.pad(x, ((0, -keys % p.tile_keys), (0, 0))) for x in (head.k, head.v))
    visible, reach = key_limits(head, p.rows)
    rows = OnlineSoftmax(p.own_softmax, visible.shape)
    output = np.zeros((len(head.q), head.v.shape[1]), np.uint32)

    for start in range(0, keys, p.tile_keys):
        tile = slice(start, start + p.tile_keys)
        dots = matmul(Product.of(Operand(head.q, fmt), Operand(k[tile], fmt)), p.score_core.datapath)
        scores, masked = multiply(dots, head.scale), np.arange(tile.start, tile.stop) >= visible[:, None]
        metadata = None
        if p.sparse:
            kept = compress(scores, FP32, "max", masked)
            scores, masked, metadata = kept.values, kept.masked, kept.metadata
        weights = rows.add_tile(scores, masked)
        product = Product.of(Operand(weights.p, BF16, metadata=metadata), Operand(v[tile].T, BF16))
        summed = matmul(replace(product, c=scale_down(output, weights.rescale[:, None])), p.value_core.datapath)
        output = np.where((start < reach)[:, None], summed, output)
    return multiply(output, rows.reciprocal[:, None])
