"""Multi-query attention in which each query gathers its own keys."""

from ..models.dtypes import Dtype
from .attention import latent_attention
from .cost import Cost
from .device import Device
from .numbers import Number


def sparse_attention(
    device: Device, queries: Number, keys_each: Number, heads: Number, key_dim: int, value_dim: int, kv_dtype: Dtype,
    *, decode: bool,
) -> Cost:  # fmt: skip
    """All heads share the keys, whose first `value_dim` elements are also the values."""
    return latent_attention(
        device, queries, 1, keys_each - 1, heads, kv_dtype, kv_rank=value_dim, rope_dim=key_dim - value_dim, decode=True
    )
