"""One GPU's part of a sublayer."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..costs.operations.base import Operation
from ..costs.operations.compute import Matmul
from ..models.dtypes import Dtype, Precision, as_multiplied
from ..models.sublayer import ROUTED, Split, Sublayer

Operations = Iterator[Operation]

PROJECTIONS = "attention_projections"


class Weight(NamedTuple):
    inputs: int
    outputs: int
    dtype: Dtype


class Shard:
    """The sublayer's shapes on one GPU, with each matrix's dtype."""

    def __init__(self, layer: Sublayer, split: Split, precision: Precision, *, exchanges_tokens: bool = False) -> None:
        """`layer` is already cut down by `split`. With `exchanges_tokens`, tokens must travel to their experts."""
        self.layer, self.split, self.exchanges_tokens = layer, split, exchanges_tokens
        self.kv_dtype, self.expert_dtype = as_multiplied(precision.kv), layer.dtype(ROUTED, precision)
        self.weights = {
            name: Weight(matrix.inputs, matrix.outputs, layer.dtype(name, precision))
            for name, matrix in layer.matrices().items()
        }

    def matmuls(self, entry: str, rows: float, names: Iterable[str] | None = None) -> list[Matmul]:
        """The products of some rows with the named matrices, by default with all of them.

        Their names have a prefix that no policy uses, so every reader counts them, whatever a layer calls its matrices.
        """
        return [Matmul("weights." + name, entry, rows, *self.weights[name]) for name in names or self.weights]
