"""Tables of one layer's attention without its projections. Heads are those of one GPU."""

from typing import Any

from ....common.errors import look_up
from ....common.table import Count, Row
from ...constants.fitted_kernels import DecodeKernel, DecodeLoop, HeadByHead, PrefillKernel, ScoreLoop, WindowMask
from ...costs.attention import grouped_attention, latent_attention
from ...costs.device import Device
from ...models.dtypes import KV_DTYPES, Dtype
from .kind import CountOrZero, KernelKind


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


def _grouped_s(device: Device, rows: Any, new: Any, past: Any, *, decode: bool) -> Any:
    shape = (rows.q_heads, rows.kv_heads, rows.head_dim, _kv(rows))
    return grouped_attention(
        device, rows.batch, new, past, *shape, window=rows.window_tokens, decode=decode, repeated=True
    ).seconds


class AttentionPrefill(KernelKind[PrefillRow]):
    name = "attention_prefill"
    row = PrefillRow
    fits = (ScoreLoop, PrefillKernel, WindowMask)
    batch_by = ("window_tokens",)

    def seconds(self, device: Device, rows: Any) -> Any:
        return _grouped_s(device, rows, rows.seq_tokens, 0, decode=False)


class LatentPrefill(KernelKind[LatentPrefillRow]):
    name = "mla_prefill"
    row = LatentPrefillRow
    fits = (ScoreLoop, PrefillKernel)

    def seconds(self, device: Device, rows: Any) -> Any:
        return latent_attention(device, rows.batch, rows.seq_tokens, 0, rows.q_heads, _kv(rows), decode=False).seconds


class AttentionDecode(KernelKind[DecodeRow]):
    name = "attention_decode"
    row = DecodeRow
    fits = (DecodeKernel, DecodeLoop, HeadByHead)
    batch_by = ("window_tokens",)

    def seconds(self, device: Device, rows: Any) -> Any:
        return _grouped_s(device, rows, 1, rows.kv_tokens - 1, decode=True)


class LatentDecode(KernelKind[LatentDecodeRow]):
    name = "mla_decode"
    row = LatentDecodeRow
    fits = (DecodeKernel, DecodeLoop)

    def seconds(self, device: Device, rows: Any) -> Any:
        return latent_attention(
            device, rows.batch, 1, rows.kv_tokens - 1, rows.q_heads, _kv(rows), decode=True, repeated=True
        ).seconds
