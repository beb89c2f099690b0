"""`attention --block sm`: all heads run as one flash attention kernel on the SM."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import InputError, require_range
from ...common.files import PathLike
from ...common.formats import BF16, FP32
from ...common.parameters.sm import SmParameters
from ...common.presets import Design
from ...common.sm_interface import GROUP_ROWS, MAX_N
from ...golden.operands import pad_last_axis
from ...golden.sm.host_memory import HostMemory, Matrix, round_up
from ...golden.sm.kernels.attention import flash_attention
from ...golden.sm.kernels.kernel import Kernel, run_kernels
from ..benches.sm.activity import write_timeline
from ..benches.sm.run import run_on_rtl
from .sm_settings import TIMING_SETTINGS, kernel_sm, require_sm_settings, starts_in_hbm, unread_notes, unread_settings

_COMPRESSOR_SETTINGS = {"sparse_compressor.lanes", "sparse_compressor.format"}


@dataclass(frozen=True)
class SmAttention:
    out: np.ndarray
    """It is float32 [heads, queries, V's width]."""
    cycles: int | None
    notes: list[str]


def attend_on_sm(
    design: Design,
    heads: list[np.ndarray],
    *,
    scale: float,
    causal: bool,
    sparse: bool,
    on: str,
    timeline: PathLike | None,
    started: Callable[[], object],
) -> SmAttention:
    """`heads` are Q, K and V [heads, tokens, width]. `started` is called once nothing more can be refused."""
    from ...golden.fast import compute_fast

    require_sm_settings(design)
    if design.overrides.get("tensor_core.sparse") and not sparse:
        raise InputError("tensor_core.sparse=true only chooses the SM's build; add --sparse for 2:4 attention")
    if sparse and "sparse_compressor" not in design.blocks:
        raise InputError(f"the {design.preset} preset has no sparse_compressor, so its SM cannot run --sparse")
    # Only the exact build is too slow to compile at the real width.
    narrow = design.parameters("sm").exact
    # One build serves both kinds of attention, as sparse arrays also take dense instructions.
    sm = kernel_sm(design, narrow=narrow, sparse="sparse_compressor" in design.blocks)
    require_range("a head's width on the SM", max(x.shape[-1] for x in heads), 1, MAX_N)
    value_dim = heads[2].shape[-1]
    q, k, v = (pad_last_axis(x, round_up(x.shape[-1], GROUP_ROWS)) for x in heads)

    def built(parameters: SmParameters) -> tuple[Kernel, Matrix]:
        memory = HostMemory()
        queries, keys, values = (memory.matrix(x.swapaxes(0, 1).reshape(x.shape[1], -1), BF16) for x in (q, k, v))
        out = memory.zeros(q.shape[1], len(q) * v.shape[-1], FP32)
        kernel = flash_attention(
            parameters,
            memory,
            queries,
            keys,
            values,
            out,
            head_dim=q.shape[-1],
            scale=scale,
            causal=causal,
            sparse=sparse,
        )
        return kernel, out

    kernel, out = built(sm)
    started()
    cold, run = starts_in_hbm(sm, len(kernel.programs[0].host.data)), None
    if on != "golden":
        run = run_on_rtl(kernel.programs[0], simulator=on, cold=cold)
        if timeline is not None:
            write_timeline(timeline, kernel.programs[0], run)
    if run and sm.exact:
        rows = out.read(run.memory)
    else:
        kernel, out = built(replace(sm, exact=True))
        rows = out.read(run_kernels([kernel], multiply=compute_fast))
    by_head = rows.reshape(len(rows), len(q), -1).swapaxes(0, 1)[..., :value_dim]
    return SmAttention(by_head, run.cycles if run else None, list(_notes(design, sm, on, sparse=sparse, cold=cold)))


def _notes(design: Design, sm: SmParameters, on: str, *, sparse: bool, cold: bool) -> Iterator[str]:
    unread = unread_settings(sm, cold=cold) | {"sm.reciprocal_lanes"} | (set() if sparse else _COMPRESSOR_SETTINGS)
    if on == "golden":
        yield from unread_notes(design.overrides, unread | TIMING_SETTINGS, "on the golden model")
        return
    yield from unread_notes(design.overrides, unread, "on this run")
    if sm.exact:
        yield "An exact SM is narrow unless you widen it; --set sm.exact=false gives the real SM's cycles quickly."
    else:
        yield "The cycles come from the timing build, which has no arithmetic, so the output is the golden model's."
    if cold:
        yield f"The tensors fill {sm.l2_mib} MiB or more, so they start in HBM."
