"""`dsa_kernels.csv`: the kernels of GLM-5's indexed attention, each alone. They are SGLang's for prefill."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ....common.table import Count, Row
from ...constants.fitted_layers import IndexScores, PrefillTopK, SparsePrefill
from ...costs.device import Device
from ...costs.engine_kernels import SGLANG
from ...costs.indexer import index_scores, top_k
from ...costs.sparse_attention import mean_keys, sparse_attention
from ...models.dtypes import BF16
from ...models.layers.latent_attention import Indexer
from .kind import CountOrZero, KernelKind

_INDEXER, _CHOSEN = Indexer(heads=32, head_dim=128), 2048
_KEY_DIM, _VALUE_DIM = 576, 512


class IndexedKernelRow(Row):
    op: Literal["indexer_logits", "topk", "sparse_attention"]
    q_heads: Count
    batch: Count
    new_tokens: Count
    past_kv_tokens: CountOrZero


class IndexedKernels(KernelKind[IndexedKernelRow]):
    name = "dsa_kernels"
    row = IndexedKernelRow
    fits = (IndexScores, PrefillTopK, SparsePrefill)
    engine = SGLANG

    def notes(self, rows: Sequence[IndexedKernelRow]) -> Iterable[str]:
        if any(row.op != "sparse_attention" for row in rows):
            yield f"The indexer of dsa_kernels has {_INDEXER.heads} heads of its own, whatever q_heads is."

    def seconds(self, device: Device, rows: Any) -> Any:
        step = (rows.batch, rows.new_tokens, rows.past_kv_tokens)
        if rows.op == "indexer_logits":
            return index_scores(device, *step, _INDEXER, decode=False).seconds
        if rows.op == "topk":
            return top_k(device, *step, _CHOSEN, decode=False).seconds
        return sparse_attention(
            device, rows.batch * rows.new_tokens, mean_keys(rows.new_tokens, rows.past_kv_tokens, _CHOSEN),
            rows.q_heads, _KEY_DIM, _VALUE_DIM, BF16, decode=False, slots=_CHOSEN,
        ).seconds  # fmt: skip
