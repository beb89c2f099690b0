"""Tables of a whole latent attention layer with its projections, priced by the operations of a serving step."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from ....common.errors import InputError
from ....common.table import Count, Row
from ...constants.calibration_file import Calibration
from ...constants.fitted_layers import (
    DecodeTopK,
    IndexScores,
    PagedIndexScores,
    PrefillTopK,
    SparseDecode,
    SparsePrefill,
)
from ...costs.device import Device
from ...costs.engine_kernels import SGLANG
from ...costs.gemm import gemm
from ...costs.kernel_names import borrowed_kernel_notes
from ...costs.operations.base import Operation
from ...costs.operations.compute import Matmul
from ...costs.operations.indexer import IndexScoring
from ...costs.operations.latent_attention import LatentCoreAttention
from ...forward.branches.latent_attention import latent_attention
from ...forward.policies import TIME_LEAVES_OUT
from ...forward.precision import choose_precision
from ...forward.shard import Shard
from ...models.dtypes import BF16, FOUR_BIT_KV_NAMES, Precision
from ...models.layers.latent_attention import LatentAttention
from ...models.model import Model
from ...models.sublayer import Split
from ...workloads.batch import Batch, load_of
from .gemm import dtype_on, named_dtypes
from .kind import Context, Predictor, RowGroup, TableKind, grouped_predictor


class _ModuleRow(Row):
    model: str
    gemm_dtype: str
    kv_dtype: str
    batch: Count
    q_heads: Count


class ModulePrefillRow(_ModuleRow):
    seq_tokens: Count


class ModuleDecodeRow(_ModuleRow):
    kv_tokens: Count


class IndexedDecodeRow(ModuleDecodeRow):
    indexer: Annotated[int, Field(ge=0, le=1)]
    """0 is a layer that reuses an earlier one's choice of keys."""


ModuleRowT = TypeVar("ModuleRowT", bound=_ModuleRow)


class _ModuleKind(TableKind[ModuleRowT]):
    """The indexer and sparse attention are fitted here. Every other operation has its constants from earlier tables."""

    @abstractmethod
    def batch(self, row: ModuleRowT) -> Batch: ...

    def fold(self, row: ModuleRowT) -> Hashable:
        """A whole shape: the same sizes on every GPU, in every dtype and of every model."""
        return row.q_heads, *self.batch(row)

    def notes(self, rows: Sequence[ModuleRowT]) -> Iterable[str]:
        yield from borrowed_kernel_notes(named_dtypes(row.gemm_dtype for row in rows), ())
        if any(row.kv_dtype.lower() in FOUR_BIT_KV_NAMES for row in rows):
            yield "No table times a 4-bit KV cache. It is priced as a wider one's kernels reading fewer bytes."

    def prepare(self, rows: Sequence[ModuleRowT], context: Context) -> Predictor:
        device_of = cache(lambda gpu: context.device(gpu, engine=self.engine).cached())
        shard_of = cache(lambda gpu, name, *choices: _shard(device_of(gpu), context.model(name), *choices))
        others_us = np.zeros((len(rows), 1))
        alike: dict[Hashable, list[tuple[int, Operation]]] = defaultdict(list)
        for index, row in enumerate(rows):
            choices = (row.gemm_dtype, row.kv_dtype, row.q_heads, getattr(row, "indexer", None))
            device, shard, batch = device_of(row.gpu), shard_of(row.gpu, row.model, *choices), self.batch(row)
            layer, others_s = shard.layer, 0.0
            assert isinstance(layer, LatentAttention)
            context.saw_context(context.model(row.model), round(batch.context))
            for operation in latent_attention(layer, shard, load_of([batch]), always_gathers=True):
                if layer.selected and isinstance(operation, IndexScoring | LatentCoreAttention):
                    alike[row.gpu, type(operation), operation.dtype, layer.selected, not layer.indexer].append(
                        (index, operation)
                    )
                elif operation.name not in TIME_LEAVES_OUT:
                    others_s += _alone_s(operation, device)
            others_us[index] = 1e6 * others_s

        groups = []
        for members in alike.values():
            places, operations = zip(*members, strict=True)
            groups.append(RowGroup(rows[places[0]].gpu, np.array(places), partial(_alone_s, _stacked(operations))))
        predict_fitted = grouped_predictor(groups, len(rows), context, self.engine)

        def predict(calibration: Calibration) -> np.ndarray:
            return others_us + predict_fitted(calibration)

        return predict


class ModulePrefill(_ModuleKind[ModulePrefillRow]):
    name = "attention_module_prefill"
    row = ModulePrefillRow
    fits = (IndexScores, PrefillTopK, SparsePrefill)

    def batch(self, row: ModulePrefillRow) -> Batch:
        return Batch(row.batch, row.batch, row.seq_tokens, 0)


class ModuleDecode(_ModuleKind[ModuleDecodeRow]):
    name = "attention_module_decode"
    row = ModuleDecodeRow
    fits = (PagedIndexScores, DecodeTopK, SparseDecode)

    def batch(self, row: ModuleDecodeRow) -> Batch:
        return Batch(row.batch, row.batch, 1, row.kv_tokens - 1, decode=True)


class IndexedModuleDecode(ModuleDecode):
    name = "dsa_module_decode_1m"
    row = IndexedDecodeRow
    engine = SGLANG


def _shard(device: Device, model: Model, gemm_dtype: str, kv_dtype: str, heads: int, indexer: int | None) -> Shard:
    """The model's first latent attention with so many heads, every matrix in one dtype, and no residual connection."""
    layers = [layer for layer in model.sublayers if type(layer) is LatentAttention]
    if indexer is not None:
        layers = [layer if indexer else replace(layer, indexer=None) for layer in layers if layer.indexer]
    if not layers:
        raise InputError(f"{model.name} has no latent attention{'' if indexer is None else ' with an indexer'}")
    dtype = dtype_on(device, gemm_dtype)
    precision = Precision(dtype, dtype, choose_precision(model, device, BF16.name, kv_dtype=kv_dtype).kv)
    return Shard(replace(layers[0], heads=heads, stored=(), residual=None), Split(), precision)


def _alone_s(operation: Operation, device: Device) -> Any:
    """Outside an engine's fused step, a projection quantises its own input, as in the table of GEMMs."""
    if type(operation) is Matmul:
        shape = (operation.rows, operation.inputs, operation.outputs, operation.dtype, operation.groups)
        return gemm(device, *shape, quantise_input=True, alone=True).seconds
    return sum(cost.seconds for cost in operation.kernels(device))


def _stacked(values: Sequence[Any]) -> Any:
    """One value that stands for many of one type. Each number in which they differ becomes an array."""
    first = values[0]
    if all(value == first for value in values):
        return first
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return replace(first, **{name: _stacked([getattr(value, name) for value in values]) for name in names})
    if isinstance(first, tuple):
        return type(first)(*map(_stacked, zip(*values, strict=True)))
    return np.array(values, float) if isinstance(first, int | float) else first
