"""A Llama's weights in the SM's global memory: matrices in BF16, and gains and biases in FP32."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....common.errors import InputError
from ....common.formats import BF16, FP32
from ....golden.sm.host_memory import HostMemory, Matrix
from ..checkpoints.files import Checkpoint, Tensor
from .config import LlamaConfig

_EMBEDDINGS, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_PLAIN_DTYPES = ("bfloat16", "float16", "float32", "float64")
_LAYER = re.compile(r"model\.layers\.(\d+)\.")


@dataclass(frozen=True)
class Linear:
    weight: Matrix
    bias: Matrix | None = None


@dataclass(frozen=True)
class Layer:
    attention_gain: Matrix
    qk: Linear
    """The rows of the query's projection and then the key's, since both go on to RoPE."""
    v: Linear
    out: Linear
    mlp_gain: Matrix
    gate_up: Linear
    down: Linear


class Weights:
    """Those of the first `layers` layers, and of what comes before and after all of them."""

    def __init__(self, memory: HostMemory, checkpoint: Checkpoint, config: LlamaConfig, layers: int) -> None:
        self._memory, self._checkpoint, self._config = memory, checkpoint, config
        self._used: set[str] = set()
        self._rounded_dtypes: set[str] = set()

        # As in transformers, either tensor of a tied pair stands for both, and a file that has both is not tied.
        embeddings, head = _EMBEDDINGS, _HEAD
        if config.tie_word_embeddings and _HEAD not in checkpoint:
            head = _EMBEDDINGS
        elif config.tie_word_embeddings and _EMBEDDINGS not in checkpoint:
            embeddings = _HEAD
        self._embeddings = self._tensor(embeddings, config.vocab_size, config.hidden_size)
        self.layers = [self._layer(f"model.layers.{number}") for number in range(layers)]
        self.final_gain = self._row({"model.norm.weight": config.hidden_size})
        self.head = Linear(self._stacked({head: config.vocab_size}, config.hidden_size))

    def embeddings(self, token_ids: list[int]) -> np.ndarray:
        return np.stack([self._embeddings.read(token_id) for token_id in token_ids]).astype(np.float32)

    def notes(self) -> Iterator[str]:
        if self._rounded_dtypes:
            yield f"The weights were rounded from {' and '.join(sorted(self._rounded_dtypes))} to BF16."
        left_out = range(len(self.layers), self._config.num_hidden_layers)
        unused = [
            name
            for name in self._checkpoint.names
            if name not in self._used
            and not name.endswith("rotary_emb.inv_freq")  # older files hold this constant
            and not ((layer := _LAYER.match(name)) and int(layer[1]) in left_out)
        ]
        if unused:
            more = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
            yield f"The config gives no use for the tensor {unused[0]}{more}."

    def _layer(self, prefix: str) -> Layer:
        config, attention, mlp = self._config, f"{prefix}.self_attn", f"{prefix}.mlp"
        hidden, inner, q, kv = config.hidden_size, config.intermediate_size, config.q_columns, config.kv_columns

        def linear(module: str, k: int, **rows: int) -> Linear:
            weight = self._stacked({f"{module}.{name}.weight": count for name, count in rows.items()}, k)
            if config.attention_bias if module == attention else config.mlp_bias:
                return Linear(weight, self._row({f"{module}.{name}.bias": count for name, count in rows.items()}))
            return Linear(weight)

        return Layer(
            attention_gain=self._row({f"{prefix}.input_layernorm.weight": hidden}),
            qk=linear(attention, hidden, q_proj=q, k_proj=kv),
            v=linear(attention, hidden, v_proj=kv),
            out=linear(attention, q, o_proj=hidden),
            mlp_gain=self._row({f"{prefix}.post_attention_layernorm.weight": hidden}),
            gate_up=linear(mlp, hidden, gate_proj=inner, up_proj=inner),
            down=linear(mlp, inner, down_proj=hidden),
        )

    def _stacked(self, rows: dict[str, int], k: int) -> Matrix:
        values = np.concatenate([self._tensor(name, count, k).read() for name, count in rows.items()])
        matrix = self._memory.matrix(values, BF16)
        if values.dtype != matrix.dtype and not np.array_equal(matrix.within(self._memory.data), values):
            self._rounded_dtypes.add(values.dtype.name)
        return matrix

    def _row(self, lengths: dict[str, int]) -> Matrix:
        parts = [self._tensor(name, length).read().astype(np.float32) for name, length in lengths.items()]
        return self._memory.matrix(np.concatenate(parts)[None], FP32)

    def _tensor(self, name: str, *shape: int) -> Tensor:
        if name not in self._checkpoint:
            raise InputError(f"{self._checkpoint.path} has no tensor {name}, which the config asks for")
        tensor = self._checkpoint[name]
        if tensor.dtype not in _PLAIN_DTYPES:
            raise InputError(f"{name} is {tensor.dtype}; run-model takes BF16, FP16 or FP32, not quantised weights")
        if tensor.shape != shape:
            raise InputError(f"{name} has the shape {tensor.shape}, and the config asks for {shape}")
        self._used.add(name)
        return tensor
