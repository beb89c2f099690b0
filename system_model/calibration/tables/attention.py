"""Tables of one layer's attention without its projections. Heads are those of one GPU."""

from typing import Any

from ....common.errors import look_up
from ....common.table import Count, Row
from ...constants.fitted_kernels import DecodeKernel, DecodeLoop, HeadByHead, PrefillKernel, ScoreLoop, WindowMask
from ...costs.attention import grouped_attention, latent_attention
from ...costs.cost import Cost
from ...costs.device import Device
from ...costs.energy import Work, attention_work
from ...costs.numbers import minimum
from ...models.dtypes import ACTIVATION_BYTES, KV_DTYPES, Dtype
from .kind import CountOrZero, KernelKind, MeteredKind

_LATENT, _ROPE = 512, 64
"""The sizes of DeepSeek's cached latent and rotated key, which the tables of MLA time."""


class _AttentionRow(Row):
    kv_dtype: str
    batch: Count
    q_heads: Count


class _GroupedRow(_AttentionRow):
    kv_heads: Count
    head_dim: Count
    window_tokens: CountOrZero = 0


class PrefillRow(_GroupedRow):
    """`attn_dtype` is not read: the measured kernels multiply in the cache's dtype whatever it says."""

    seq_tokens: Count


class DecodeRow(_GroupedRow):
    kv_tokens: Count


class LatentPrefillRow(_AttentionRow):
    seq_tokens: Count


class LatentDecodeRow(_AttentionRow):
    kv_tokens: Count


def _kv(rows: Any) -> Dtype:
    return look_up("kv_dtype", rows.kv_dtype, KV_DTYPES)


def _grouped(device: Device, rows: Any, new: Any, past: Any, *, decode: bool) -> Cost:
    shape = (rows.q_heads, rows.kv_heads, rows.head_dim, _kv(rows))
    return grouped_attention(
        device, rows.batch, new, past, *shape, window=rows.window_tokens, decode=decode, repeated=True
    )


def _work(device: Device, rows: Any, queries: Any, keys: Any, mean_keys: Any, width: Any, stored: Any) -> Work:
    """A score takes `width` MACs, and the cache holds `stored` elements of each key."""
    kv, all_queries = _kv(rows), rows.batch * queries * rows.q_heads
    moved_bytes = rows.batch * keys * stored * kv.element_bytes + all_queries * width * ACTIVATION_BYTES
    return attention_work(device, kv, all_queries * mean_keys * width, moved_bytes, all_queries * mean_keys)


def _in_window(rows: Any, tokens: Any) -> Any:
    return minimum(tokens, rows.window_tokens) if rows.window_tokens else tokens


class AttentionPrefill(MeteredKind[PrefillRow]):
    name = "attention_prefill"
    row = PrefillRow
    fits = (ScoreLoop, PrefillKernel, WindowMask)
    batch_by = ("window_tokens",)

    def cost(self, device: Device, rows: Any) -> Cost:
        return _grouped(device, rows, rows.seq_tokens, 0, decode=False)

    def work(self, device: Device, rows: Any) -> Work:
        tokens, seen, width = rows.seq_tokens, _in_window(rows, rows.seq_tokens), 2 * rows.head_dim
        return _work(device, rows, tokens, tokens, seen - seen * (seen - 1) / 2 / tokens, width, rows.kv_heads * width)


class LatentPrefill(KernelKind[LatentPrefillRow]):
    name = "mla_prefill"
    row = LatentPrefillRow
    fits = (ScoreLoop, PrefillKernel)

    def seconds(self, device: Device, rows: Any) -> Any:
        return latent_attention(device, rows.batch, rows.seq_tokens, 0, rows.q_heads, _kv(rows), decode=False).seconds


class AttentionDecode(MeteredKind[DecodeRow]):
    name = "attention_decode"
    row = DecodeRow
    fits = (DecodeKernel, DecodeLoop, HeadByHead)
    batch_by = ("window_tokens",)

    def cost(self, device: Device, rows: Any) -> Cost:
        return _grouped(device, rows, 1, rows.kv_tokens - 1, decode=True)

    def work(self, device: Device, rows: Any) -> Work:
        keys, width = _in_window(rows, rows.kv_tokens), 2 * rows.head_dim
        return _work(device, rows, 1, keys, keys, width, rows.kv_heads * width)


class LatentDecode(MeteredKind[LatentDecodeRow]):
    name = "mla_decode"
    row = LatentDecodeRow
    fits = (DecodeKernel, DecodeLoop)

    def cost(self, device: Device, rows: Any) -> Cost:
        return latent_attention(
            device, rows.batch, 1, rows.kv_tokens - 1, rows.q_heads, _kv(rows), decode=True, repeated=True
        )

    def work(self, device: Device, rows: Any) -> Work:
        return _work(device, rows, 1, rows.kv_tokens, rows.kv_tokens, 2 * _LATENT + _ROPE, _LATENT + _ROPE)
