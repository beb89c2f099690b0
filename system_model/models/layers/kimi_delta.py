"""Kimi delta attention (KDA), and where Kimi's and GLM's configs put it."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..config import ConfigKeys, Count, PatternConfig, PerLayer, Size, nested_key
from ..dtypes import FP32_BYTES
from ..reader import ConfigReader
from ..sublayer import Matrix
from .recurrent import Recurrent

_TABLE = "linear_attn_config"
LINEAR, _FULL = "linear_attention", "full_attention"


class KimiDeltaConfig(ConfigKeys):
    linear_attn_config: dict[str, Any] | None = None
    linear_num_heads: Size = nested_key(_TABLE, "num_heads", "linear_num_heads", default=32)
    linear_head_dim: Size = nested_key(_TABLE, "head_dim", "linear_head_dim", default=128)
    conv_taps: Size = nested_key(_TABLE, "short_conv_kernel_size", "linear_conv_kernel_dim", default=4)
    full_rank_gate: bool = nested_key(_TABLE, "use_full_rank_gate", default=False)
    kda_layers: PerLayer[Count] | None = nested_key(_TABLE, "kda_layers", default=None)
    full_attn_layers: PerLayer[Count] | None = nested_key(_TABLE, "full_attn_layers", default=None)


@dataclass(frozen=True)
class KimiDeltaAttention(Recurrent):
    """The decays pass through a bottleneck of one head's size, as the output gate does unless it has full rank."""

    checkpoint_modules = ("self_attn",)
    checkpoint_names: ClassVar = {
        "input": ("q_proj", "qkv_proj", "fused_qkvbfg_a_proj"),
        "decay_up": ("f_b_proj", "forget_gate.f_b_proj"),
        "gate_up": ("g_b_proj",),
        "output": ("o_proj",),
    }
    fused_names: ClassVar = {"input": (("k_proj", "qkv_proj"), ("v_proj", "qkv_proj"))}

    full_rank_gate: bool = False

    def matrices(self) -> dict[str, Matrix]:
        inner = self.heads * self.head_dim
        gate, way_up = inner if self.full_rank_gate else self.head_dim, Matrix(self.head_dim, inner)
        return {
            "input": Matrix(self.hidden, self.conv_channels + self.heads + self.head_dim + gate),
            "decay_up": way_up,
            **({} if self.full_rank_gate else {"gate_up": way_up}),
            "output": Matrix(inner, self.hidden),
        }

    def describe(self) -> str:
        return f"Kimi delta attention: {self.heads} heads with a state of {self.head_dim} x {self.state_dim}"


def read_kimi_delta(reader: ConfigReader, _index: int) -> KimiDeltaAttention:
    keys = reader.read(KimiDeltaConfig)
    heads, head_dim = keys.linear_num_heads, keys.linear_head_dim
    for key in ("mamba_ssm_dtype", "mamba_ssm_cache_dtype"):
        if reader.document.get(key) not in (None, "auto", "float32"):
            reader.note_unused(key, "engines keep Kimi delta attention's state in FP32 by default")
    return KimiDeltaAttention(
        hidden=reader.config.hidden_size,
        heads=heads,
        head_dim=head_dim,
        groups=heads,
        state_dim=head_dim,
        conv_taps=keys.conv_taps,
        state_element_bytes=FP32_BYTES,
        delta_rule=True,
        channel_decay=True,
        full_rank_gate=keys.full_rank_gate,
        small_params=heads * (1 + head_dim) + head_dim,  # decays, and a norm
    )


def kimi_kinds(reader: ConfigReader) -> list[str]:
    """Kimi's lists count layers from 1. Engines need both of them, and follow `kda_layers`."""
    if listed := reader.read(PatternConfig).layer_types:
        return listed
    keys, layers = reader.read(KimiDeltaConfig), range(1, reader.config.num_hidden_layers + 1)
    linear, full = keys.kda_layers, keys.full_attn_layers
    if linear is None:
        if full is not None:
            raise reader.refusal("full_attn_layers needs kda_layers beside it, as it does in engines")
        linear = [layer for layer in layers if layer % 4 != 1 or layer == 1]
    if full is not None and any((layer in full) == (layer in linear) for layer in layers):
        reader.note_unused("full_attn_layers", "the layers with full attention are those that kda_layers leaves out")
    return [LINEAR if layer in linear else _FULL for layer in layers]


def glm_kinds(reader: ConfigReader) -> list[str]:
    """GLM's lists count layers from 0."""
    keys = reader.read(KimiDeltaConfig)
    listed = dict.fromkeys(keys.full_attn_layers or (), _FULL) | dict.fromkeys(keys.kda_layers or (), LINEAR)
    implied = [
        listed.get(index, _FULL if index % 4 == 3 else LINEAR) for index in range(reader.config.num_hidden_layers)
    ]
    return reader.read(PatternConfig).layer_types or implied
