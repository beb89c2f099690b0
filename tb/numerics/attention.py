"""`attention`: real tensors through the attention block, with the error against float64."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import e, isfinite, log2, sqrt
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from threadpoolctl import threadpool_limits

from ...common.arguments import public_command
from ...common.errors import InputError, require_choice
from ...common.files import PathLike, require_writable
from ...common.formats import BF16, FP32
from ...common.jobs import Progress, silent
from ...common.parameters.attention import AttentionParameters
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ...golden.attention import Head
from ...golden.numbers import encode, holds_numbers
from ...golden.operands import pad_last_axis
from ...golden.quantise.quantisers import cast, quantise_per_tensor
from ...golden.quantise.tensors import row_chunks
from ..benches.attention.bench import AttentionBench
from ..sim.bulk import Traffic, run_bulk
from .arrays import load_arrays, save_array
from .attention_sm import attend_on_sm
from .gemm_operands import require_floats
from .products import ENGINES
from .relative_error import relative_error
from .sm_settings import require_timeline

_FEWEST_KEYS = 512
_REFERENCE_CHUNK_SCORES = 1 << 20
"""Enough rows at once that BLAS does not spend its time reading K and V again."""


class AttentionResult(Result, BaseModel):
    """The output of attention, and its error."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    out: np.ndarray = Field(exclude=True, repr=False)
    """The output in float32, with the leading axes of Q and the last of V."""
    relative_error: list[float]
    """Each head's error in the Frobenius norm, against dense attention in float64."""
    causal: bool
    sparse: bool
    on: str
    block: str
    cycles: int | None
    """The cycles of all heads, one after another, with their loading."""
    output: Path | None
    timeline: Path | None
    notes: list[str]

    def to_rows(self) -> list[FlatRow]:
        """A row for each head, with its `relative_error`. `cycles` is that of all heads."""
        run = row_of(self, without=("relative_error",))
        return [{"head": head, "relative_error": float(error)} | run for head, error in enumerate(self.relative_error)]

    def _short_form(self) -> ShortForm:
        figures = self._figures("causal", "sparse", "cycles")
        return ShortForm(f"Attention: {self.block} on {self.on}", figures, self.to_rows(), ("head", "relative_error"))


@public_command
def attention(
    tensors: PathLike | Mapping[str, np.ndarray],
    *,
    causal: bool = False,
    sparse: bool = False,
    scale: float | None = None,
    on: str = "golden",
    output: PathLike | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    block: str = "attention",
    timeline: PathLike | None = None,
    progress: Progress = silent,
) -> AttentionResult:
    """Run attention heads on the golden model or on the RTL, and measure their error.

    softmax(scale x Q K^T) V for `q`, `k` and `v` [..., tokens, head_dim]. `scale` defaults to head_dim^-1/2.

    If `causal`, the last query sees every key. `sparse` keeps two of every four scores, which is lossy.
    `block="sm"` runs flash attention on the SM. On RTL, `timeline` takes what each of its engines did.
    """
    require_writable(output, timeline)
    require_choice("--on", on, ENGINES)
    require_choice("--block", block, ("attention", "sm"))
    require_timeline(timeline, block, on, output)
    design = Design.of(preset, overrides)
    arrays = load_arrays(tensors) if isinstance(tensors, str | os.PathLike) else tensors
    q, k, v = _checked_heads(arrays)
    scale = 1 / sqrt(q.shape[-1]) if scale is None else scale
    if not isfinite(scale):
        raise InputError(f"--scale must be finite, not {scale}")
    position = k.shape[1] - q.shape[1] if causal else None
    started = partial(progress, f"running {len(q)} heads on {on}")
    by_head = [(q[n], k[n * len(k) // len(q)], v[n * len(k) // len(q)]) for n in range(len(q))]
    if block == "sm":
        run = attend_on_sm(
            design, [q, k, v], scale=scale, causal=causal, sparse=sparse, on=on, timeline=timeline, started=started
        )
        out, cycles, notes = run.out, run.cycles, run.notes
    else:
        p = _fitted(design, max(q.shape[-1], v.shape[-1]), k.shape[1], sparse)
        heads = [_quantised(p, *head, scale, position) for head in by_head]
        started()
        codes, cycles = _on_golden(p, heads) if on == "golden" else _on_rtl(p, heads, on)
        out, sparse, notes = codes[..., : v.shape[-1]].view(np.float32), p.sparse, []
    # More BLAS threads would only spin while numpy works between the products.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        errors = [relative_error(out[n], _reference(*head, scale, position)) for n, head in enumerate(by_head)]
    out = out.reshape(*np.shape(arrays["q"])[:-1], -1)
    if output is not None:
        save_array(output, out)
    return AttentionResult(
        out=out, relative_error=errors, causal=causal, sparse=sparse, on=on, block=block, cycles=cycles, notes=notes,
        output=None if output is None else Path(output), timeline=None if timeline is None else Path(timeline),
    )  # fmt: skip


def _checked_heads(arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Q, K and V as float64 [heads, tokens, head_dim]. With grouped heads, K and V have fewer."""
    if missing := [name for name in "qkv" if name not in arrays]:
        raise InputError(
            f"the tensors must be named q, k and v, but there is no {missing[0]} among {', '.join(arrays)}"
        )
    if wrong := [name for name in "qkv" if not holds_numbers(arrays[name])]:
        raise InputError(f"{wrong[0]} must be an array of floating-point numbers")
    q, k, v = (np.asarray(arrays[name]) for name in "qkv")
    for name, array in zip("qkv", (q, k, v), strict=True):
        require_floats(name, array.dtype)
        if array.ndim < 2 or not array.size:
            raise InputError(f"{name} must have the shape [..., tokens, head_dim], not {array.shape}")
    shapes = f"q {q.shape}, k {k.shape} and v {v.shape}"
    if q.shape[-1] != k.shape[-1] or k.shape[:-1] != v.shape[:-1]:
        raise InputError(f"{shapes} do not agree: q and k need one head_dim, and k and v the same heads and tokens")
    same_batch = q.ndim == k.ndim and q.shape[:-3] == k.shape[:-3]
    q, k, v = (x.reshape(-1, *x.shape[-2:]).astype(np.float64) for x in (q, k, v))
    if not same_batch or len(q) % len(k):
        raise InputError(f"{shapes} do not agree: q needs the batch of k, and a multiple of its heads")
    return [q, k, v]


def _fitted(design: Design, head_dim: int, keys: int, sparse: bool) -> AttentionParameters:
    """The block, sized for these tensors. Sizes go up in steps, so that similar inputs share a build."""
    step = design.parameters("attention").score_core.k
    sizes = {"head_dim": -(-head_dim // step) * step, "max_keys": max(_FEWEST_KEYS, 1 << (keys - 1).bit_length())}
    p = design.parameters("attention", **sizes)
    if p.head_dim < head_dim or p.max_keys < keys:
        raise InputError(
            f"{keys} keys of {head_dim} do not fit attention.max_keys={p.max_keys} and head_dim={p.head_dim}"
        )
    return replace(p, sparse=sparse or p.sparse)


def _quantised(
    p: AttentionParameters, q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, position: int | None
) -> Head:
    """FP8's two tensor scales join the softmax's, as does the change to base 2."""
    q, k, v = (pad_last_axis(x, p.head_dim) for x in (q, k, v))
    queries, keys = (cast(x, BF16) if p.format == "bf16" else quantise_per_tensor(x) for x in (q, k))
    factor = encode(scale * log2(e) * queries.tensor_scale * keys.tensor_scale, FP32)
    return Head(queries.operand.codes, keys.operand.codes, encode(v, BF16), int(factor), position)


def _on_golden(p: AttentionParameters, heads: list[Head]) -> tuple[np.ndarray, None]:
    from ...golden.fast import attend_fast

    return np.stack([attend_fast(head, p) for head in heads]), None


def _on_rtl(p: AttentionParameters, heads: list[Head], simulator: str) -> tuple[np.ndarray, int]:
    bench = AttentionBench(p)
    beats = [bench.head_beats(head) for head in heads]
    blocks, chunks = len(beats[0]["q"]["last"]), p.head_dim // p.cols
    result = run_bulk(
        bench.verilog(),
        {stream: [head[stream] for head in beats] for stream in ("kv", "q")},
        {"o": len(heads) * blocks * chunks},
        simulator=simulator,
        traffic=Traffic(quiet_cycles=bench.patience_cycles),
    )
    tiles = result.outputs["o"]["o"].reshape(len(heads), blocks, chunks, p.rows, p.cols).swapaxes(2, 3)
    return tiles.reshape(len(heads), blocks * p.rows, p.head_dim)[:, : len(heads[0].q)], result.cycles


def _reference(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, position: int | None) -> np.ndarray:
    out = np.empty((len(q), v.shape[1]))
    for rows in row_chunks((len(q), len(k)), _REFERENCE_CHUNK_SCORES):
        scores = scale * q[rows] @ k.T
        if position is not None:
            scores[np.arange(len(k)) > position + np.arange(len(q))[rows, None]] = -np.inf
        largest = scores.max(axis=1, keepdims=True)
        scores -= np.where(largest == -np.inf, 0, largest)
        weights = np.exp(scores, out=scores)
        out[rows] = weights @ v / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return out
