"""MiMo's GQA: values have a size of their own, and windowed layers have heads of their own shape."""

from dataclasses import replace
from typing import Literal

from ..config import ConfigKeys, PatternConfig, PerLayer, Size
from ..reader import ConfigReader
from .grouped_attention import GroupedAttention, GroupedConfig, read_full_attention, read_sliding_attention


class MimoConfig(ConfigKeys):
    hybrid_layer_pattern: PerLayer[Literal[0, 1]] | None = None
    v_head_dim: Size | None
    swa_num_attention_heads: Size | None = None
    swa_num_key_value_heads: Size | None = None
    swa_head_dim: Size | None = None
    swa_v_head_dim: Size | None = None
    add_swa_attention_sink_bias: bool = True
    add_full_attention_sink_bias: bool = False


def mimo_kinds(reader: ConfigReader) -> list[str]:
    depth = reader.config.num_hidden_layers
    slides = reader.read(MimoConfig).hybrid_layer_pattern or [index and (index + 1) % 6 for index in range(depth)]
    implied = ["sliding_attention" if each else "full_attention" for each in slides[:depth]]
    return reader.read(PatternConfig).layer_types or implied


def read_mimo_full(reader: ConfigReader, index: int) -> GroupedAttention:
    keys = reader.read(MimoConfig)
    return _completed(reader, read_full_attention(reader, index), keys.v_head_dim, keys.add_full_attention_sink_bias)


def read_mimo_sliding(reader: ConfigReader, index: int) -> GroupedAttention:
    """Where the config doesn't say, transformers doubles the KV heads."""
    keys, full, heads = reader.read(MimoConfig), reader.read(GroupedConfig), reader.config.num_attention_heads
    own = {
        "num_attention_heads": keys.swa_num_attention_heads or heads,
        "num_key_value_heads": keys.swa_num_key_value_heads or 2 * (full.num_key_value_heads or heads),
        "head_dim": keys.swa_head_dim or full.head_dim,
    }
    layer = read_sliding_attention(reader.with_keys(own, "windowed layers"), index)
    return _completed(reader, layer, keys.swa_v_head_dim or keys.v_head_dim, keys.add_swa_attention_sink_bias)


def _completed(reader: ConfigReader, layer: GroupedAttention, value_dim: int | None, sinks: bool) -> GroupedAttention:
    layer = replace(layer, own_value_dim=value_dim)
    spare_biases = layer.kv_heads * (layer.head_dim - layer.value_dim) if reader.config.attention_bias else 0
    return replace(layer, small_params=layer.small_params - spare_biases + (layer.heads if sinks else 0))
