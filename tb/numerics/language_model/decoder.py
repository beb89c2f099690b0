"""A Llama's forward pass as kernels. The host puts embeddings in and takes logits out, and the SM does the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ....common.formats import BF16, FP32
from ....common.parameters.sm import SmParameters
from ....golden.sm.host_memory import HostMemory, Matrix
from ....golden.sm.kernels.attention import flash_attention
from ....golden.sm.kernels.epilogue import NO_EPILOGUE, Epilogue
from ....golden.sm.kernels.gemm import gemm
from ....golden.sm.kernels.kernel import Kernel
from ....golden.sm.kernels.rowwise import rms_norm, rope
from .config import LlamaConfig
from .weights import Layer, Linear, Weights

Run = Callable[[list[Kernel]], np.ndarray]
"""Runs kernels in order, and returns global memory after them."""


class Decoder:
    """One sequence of up to `positions` tokens, of which a pass takes up to `pass_tokens`.

    The residual stream is FP32. Every operand of a product, and so the KV cache, is BF16.
    """

    def __init__(
        self,
        sm: SmParameters,
        memory: HostMemory,
        config: LlamaConfig,
        weights: Weights,
        *,
        positions: int,
        pass_tokens: int,
        logit_rows: int = 1,
    ) -> None:
        self._sm, self._memory, self._config, self._weights = sm, memory, config, weights
        self._position = 0
        angles = np.outer(np.arange(positions), config.rope_parameters.frequencies(config.head_columns))
        self._cos, self._sin = memory.matrix(np.cos(angles), FP32), memory.matrix(np.sin(angles), FP32)
        self._caches = [[memory.zeros(positions, config.kv_columns, BF16) for _ in "kv"] for _ in weights.layers]
        self._stream = memory.zeros(pass_tokens, config.hidden_size, FP32)
        self._normed = memory.zeros(pass_tokens, config.hidden_size, BF16)
        self._qk = memory.zeros(pass_tokens, config.q_columns + config.kv_columns, FP32)
        self._queries, self._attended = (memory.zeros(pass_tokens, config.q_columns, BF16) for _ in range(2))
        self._gated = memory.zeros(pass_tokens, config.intermediate_size, BF16)
        self._logits = memory.zeros(logit_rows, config.vocab_size, FP32)

    def forward(self, token_ids: list[int], run: Run) -> np.ndarray:
        """Appends the tokens to the sequence. Returns the logits after each of the last `logit_rows` of them."""
        stream = self._stream[: len(token_ids)]
        stream.within(self._memory.data)[:] = self._weights.embeddings(token_ids)
        kernels = [
            kernel
            for layer, cache in zip(self._weights.layers, self._caches, strict=True)
            for kernel in self._layer(layer, stream, *cache)
        ]
        last = stream[-self._logits.rows :]
        normed, logits = self._normed[: last.rows], self._logits[: last.rows]
        kernels.append(self._norm(last, self._weights.final_gain, normed))
        kernels.append(self._linear("lm_head", normed, self._weights.head, logits))
        self._memory.data[:] = run(kernels)
        self._position += len(token_ids)
        return logits.read(self._memory.data)

    def _layer(self, layer: Layer, stream: Matrix, keys: Matrix, values: Matrix) -> Iterator[Kernel]:
        sm, memory, config = self._sm, self._memory, self._config
        new, seen = slice(self._position, self._position + stream.rows), slice(self._position + stream.rows)
        normed, qk, queries, attended, gated = (
            each[: stream.rows] for each in (self._normed, self._qk, self._queries, self._attended, self._gated)
        )
        cos, sin, head_dim = self._cos[new], self._sin[new], config.head_columns
        yield self._norm(stream, layer.attention_gain, normed)
        yield self._linear("qk_proj", normed, layer.qk, qk)
        yield self._linear("v_proj", normed, layer.v, values[new])
        yield rope(sm, memory, qk[:, : config.q_columns], cos, sin, queries)
        yield rope(sm, memory, qk[:, config.q_columns :], cos, sin, keys[new])
        yield flash_attention(
            sm, memory, queries, keys[seen], values[seen], attended,
            head_dim=head_dim, scale=head_dim**-0.5, causal=True,
        )  # fmt: skip
        yield self._linear("o_proj", attended, layer.out, stream, Epilogue(residual=stream))
        yield self._norm(stream, layer.mlp_gain, normed)
        yield self._linear("gate_up_proj", normed, layer.gate_up, gated, Epilogue(swiglu=True))
        yield self._linear("down_proj", gated, layer.down, stream, Epilogue(residual=stream))

    def _norm(self, x: Matrix, gain: Matrix, out: Matrix) -> Kernel:
        return rms_norm(self._sm, self._memory, x, gain, out, epsilon=self._config.rms_norm_eps)

    def _linear(self, name: str, x: Matrix, linear: Linear, out: Matrix, epilogue: Epilogue = NO_EPILOGUE) -> Kernel:
        epilogue = replace(epilogue, bias=linear.bias)
        return gemm(self._sm, self._memory, x, linear.weight, out, epilogue=epilogue, name=name)
