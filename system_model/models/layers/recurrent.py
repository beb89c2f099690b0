"""Layers that keep a state of fixed size: Mamba-2 and linear attention."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from pydantic import AliasChoices, Field

from ..config import ConfigKeys, Size
from ..dtypes import BF16, FP32_BYTES
from ..reader import ConfigReader
from ..sublayer import Matrix, Split, Sublayer, divide, divide_or_copy

StateDtype = Literal["float32", "bfloat16", "float16", "auto"]


class DeltaConfig(ConfigKeys):
    linear_num_value_heads: Size
    linear_value_head_dim: Size
    linear_num_key_heads: Size
    linear_key_head_dim: Size
    linear_conv_kernel_dim: Size = 4
    mamba_ssm_dtype: StateDtype = "float32"


class MambaConfig(ConfigKeys):
    mamba_num_heads: Size
    mamba_head_dim: Size
    n_groups: Size = Field(default=8, validation_alias=AliasChoices("n_groups", "mamba_n_groups"))
    ssm_state_size: Size = 128
    conv_kernel: Size = Field(default=4, validation_alias=AliasChoices("conv_kernel", "mamba_d_conv"))
    use_conv_bias: bool = True
    mamba_ssm_cache_dtype: StateDtype = "auto"


@dataclass(frozen=True)
class Recurrent(Sublayer):
    """Mamba-2 or a gated delta rule (linear attention): a short convolution, then a state of fixed size."""

    checkpoint_modules = ("linear_attn", "mixer")
    checkpoint_names: ClassVar = {"input": ("in_proj", "in_proj_qkv", "in_proj_qkvz"), "output": ("out_proj",)}
    fused_names: ClassVar = {"input": (("in_proj", "in_proj_z", "in_proj_qkvz"),)}

    heads: int
    head_dim: int
    groups: int
    """Heads of a group share their keys and queries, which Mamba calls B and C."""
    state_dim: int
    conv_taps: int
    state_element_bytes: int
    delta_rule: bool
    channel_decay: bool = False
    """Kimi delta attention: each row of a head's state decays at its own rate."""

    @property
    def conv_channels(self) -> int:
        return self.heads * self.head_dim + 2 * self.groups * self.state_dim

    @property
    def state_elements(self) -> int:
        return self.heads * self.head_dim * self.state_dim

    def matrices(self) -> dict[str, Matrix]:
        inner = self.heads * self.head_dim
        # Each head has a rate of decay, and under the delta rule also a rate of writing.
        rates = 2 * self.heads if self.delta_rule else self.heads
        return {"input": Matrix(self.hidden, self.conv_channels + inner + rates), "output": Matrix(inner, self.hidden)}

    def unfused_matrices(self) -> Iterator[tuple[str, Matrix]]:
        yield "output", self.matrices()["output"]
        for outputs in (self.heads * self.head_dim, self.groups * self.state_dim):
            yield "input", Matrix(self.hidden, outputs)

    def unquantised_params(self) -> int:
        return super().unquantised_params() + self.conv_channels * self.conv_taps

    def fixed_format_bytes(self, context: int) -> int:
        conv_bytes = self.conv_channels * (self.conv_taps - 1) * round(BF16.element_bytes)
        return self.state_elements * self.state_element_bytes + conv_bytes

    def shard(self, split: Split) -> Self:
        heads = divide(self.heads, "recurrent heads", split.tp, "tp")
        return replace(self, heads=heads, groups=divide_or_copy(self.groups, "recurrent groups", split.tp))

    def describe(self) -> str:
        kind = "linear attention" if self.delta_rule else "Mamba-2"
        return f"{kind}: {self.heads} heads with a state of {self.head_dim} x {self.state_dim}"


def read_linear_attention(reader: ConfigReader, _index: int) -> Recurrent:
    keys = reader.read(DeltaConfig)
    return Recurrent(
        hidden=reader.config.hidden_size,
        heads=keys.linear_num_value_heads,
        head_dim=keys.linear_value_head_dim,
        groups=keys.linear_num_key_heads,
        state_dim=keys.linear_key_head_dim,
        conv_taps=keys.linear_conv_kernel_dim,
        state_element_bytes=_state_element_bytes(keys.mamba_ssm_dtype),
        delta_rule=True,
        small_params=2 * keys.linear_num_value_heads + keys.linear_value_head_dim,  # decays, and a norm
    )


def read_mamba(reader: ConfigReader, _index: int) -> Recurrent:
    keys = reader.read(MambaConfig)
    inner = keys.mamba_num_heads * keys.mamba_head_dim
    conv_biases = inner + 2 * keys.n_groups * keys.ssm_state_size if keys.use_conv_bias else 0
    return Recurrent(
        hidden=reader.config.hidden_size,
        heads=keys.mamba_num_heads,
        head_dim=keys.mamba_head_dim,
        groups=keys.n_groups,
        state_dim=keys.ssm_state_size,
        conv_taps=keys.conv_kernel,
        state_element_bytes=_state_element_bytes(keys.mamba_ssm_cache_dtype),
        delta_rule=False,
        small_params=3 * keys.mamba_num_heads + inner + conv_biases,  # decays and skips, and a norm
    )


def _state_element_bytes(dtype: StateDtype) -> int:
    return FP32_BYTES if dtype == "float32" else 2
