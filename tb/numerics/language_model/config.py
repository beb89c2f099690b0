"""A Llama's `config.json`, with the defaults of transformers. A key that changes the result is used or refused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, model_validator

from ....common.errors import InputError
from ....common.files import read_json_object
from ....common.schema import validate

_ARCHITECTURES = ("LlamaForCausalLM", "LLaMAForCausalLM")
_HEAD_UNIT, _WIDEST_HEAD = 16, 256
_Size = Annotated[int, Field(gt=0, lt=2**31)]
_TokenIds = Annotated[
    list[int], BeforeValidator(lambda ids: [] if ids is None else ids if isinstance(ids, list) else [ids])
]


_NOT_FOR_PICKING = ("bos_token_id", "pad_token_id", "transformers_version", "use_cache")
_NEUTRAL = [(key, 1) for key in ("num_beams", "repetition_penalty", "temperature", "top_p")]


class _Keys(BaseModel):
    """Other keys don't bear on the logits."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Rope(_Keys):
    rope_type: Literal["default", "linear", "llama3"]
    rope_theta: PositiveFloat
    partial_rotary_factor: float | None = None
    factor: PositiveFloat | None = None
    low_freq_factor: PositiveFloat | None = None
    high_freq_factor: PositiveFloat | None = None
    original_max_position_embeddings: _Size

    @model_validator(mode="after")
    def _require_complete(self) -> Self:
        if self.partial_rotary_factor not in (None, 1):
            raise ValueError(
                f"RoPE turns whole heads here, so partial_rotary_factor cannot be {self.partial_rotary_factor}"
            )
        if self.rope_type != "default" and self.factor is None:
            raise ValueError(f"{self.rope_type} needs a factor")
        if self.rope_type == "llama3" and not (self.low_freq_factor or np.inf) < (self.high_freq_factor or 0):
            raise ValueError("llama3 needs a low_freq_factor, and a high_freq_factor above it")
        return self

    def frequencies(self, head_dim: int) -> np.ndarray:
        """The radians by which each pair of a head turns from one position to the next."""
        plain = self.rope_theta ** (-np.arange(0, head_dim, 2) / head_dim)
        if self.rope_type == "default" or self.factor is None:
            return plain
        kept = 0.0
        if self.rope_type == "llama3":
            # A pair that turns often within the original context keeps its frequency, and a slow one is scaled.
            turns = self.original_max_position_embeddings * plain / (2 * np.pi)
            kept = np.interp(turns, np.array([self.low_freq_factor, self.high_freq_factor]), [0, 1])
        return plain * (kept + (1 - kept) / self.factor)


class LlamaConfig(_Keys):
    vocab_size: _Size = 32000
    hidden_size: _Size = 4096
    intermediate_size: _Size = 11008
    num_hidden_layers: _Size = 32
    num_attention_heads: _Size = 32
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    hidden_act: Literal["silu", "swish"] = "silu"
    max_position_embeddings: _Size = 2048
    rms_norm_eps: Annotated[float, Field(ge=0)] = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    eos_token_id: _TokenIds = [2]
    rope_parameters: Rope
    # These are no part of Llama, but transformers or the library that trained the model would act on them.
    is_causal: Literal[True] = True
    rope_interleaved: Literal[False] = False
    sliding_window: None = None
    attention_chunk_size: None = None
    layer_types: list[Literal["full_attention"]] | None = None

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_columns(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def q_columns(self) -> int:
        return self.num_attention_heads * self.head_columns

    @property
    def kv_columns(self) -> int:
        return self.kv_heads * self.head_columns

    @model_validator(mode="after")
    def _require_whole_heads(self) -> Self:
        if self.num_attention_heads % self.kv_heads:
            raise ValueError(f"{self.num_attention_heads} heads cannot share {self.kv_heads} heads of keys and values")
        if self.head_columns not in range(_HEAD_UNIT, _WIDEST_HEAD + 1, _HEAD_UNIT):
            raise ValueError(
                f"the SM's kernels need a head_dim that is a multiple of {_HEAD_UNIT} up to {_WIDEST_HEAD}, "
                f"not {self.head_columns}"
            )
        return self


class GenerationConfig(_Keys):
    model_config = ConfigDict(extra="allow")

    eos_token_id: _TokenIds = []

    @property
    def unused_keys(self) -> list[str]:
        """Those that ask for more than the likeliest token, such as sampling, beams, a penalty or a limit."""
        given = {key: value for key, value in (self.model_extra or {}).items() if value and not key.startswith("_")}
        return [key for key, value in given.items() if key not in _NOT_FOR_PICKING and (key, value) not in _NEUTRAL]


def read_config(path: Path) -> LlamaConfig:
    keys = read_json_object(path)
    _require_llama(keys, path)
    for key in ("quantization_config", "compression_config", "quantization"):
        if keys.get(key):
            raise InputError(f"{path} has a {key}; run-model takes weights in BF16, FP16 or FP32, not quantised ones")
    return validate(LlamaConfig, keys | {"rope_parameters": _rope_keys(keys)}, path)


def read_generation_config(path: Path | None) -> GenerationConfig:
    return validate(GenerationConfig, read_json_object(path), path) if path else GenerationConfig()


def _require_llama(keys: Mapping[str, Any], path: Path) -> None:
    kind, classes = keys.get("model_type"), keys.get("architectures") or []
    others = [each for each in (classes if isinstance(classes, list) else [classes]) if each not in _ARCHITECTURES]
    if others or kind != "llama":
        found = f"{others[0]!s:.60} (model_type {kind!r:.40})" if others else f"the model_type {kind!r:.40}"
        raise InputError(f"run-model runs only {_ARCHITECTURES[0]}, and {path} describes {found}")
    if keys.get("auto_map"):
        raise InputError(f"run-model runs only transformers' own Llama, and the auto_map of {path} names other code")


def _rope_keys(keys: Mapping[str, Any]) -> Any:
    """The old spelling and the new one as one table, where each key wins as it does in transformers."""
    table = keys.get("rope_scaling") or keys.get("rope_parameters") or {}
    if not isinstance(table, dict):
        return table
    nested = any(isinstance(value, dict) for value in table.values())
    defaults = {
        "rope_type": "one for each kind of layer" if nested else table.get("type", "default"),
        "rope_theta": keys.get("rope_theta", 10_000),
        "partial_rotary_factor": keys.get("partial_rotary_factor"),
        "original_max_position_embeddings": keys.get("max_position_embeddings", 2048),
    }
    original = "original_max_position_embeddings"
    return defaults | table | ({original: keys[original]} if original in keys else {})
