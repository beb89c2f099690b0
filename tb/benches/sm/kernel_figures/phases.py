"""Each kernel's prologue, steady state and drain. Its operands are zeros, as no cycle depends on a value."""

from collections.abc import Callable
from math import lcm
from typing import NamedTuple

from .....common.formats import BF16, FP32
from .....common.parameters.sm import SmParameters
from .....common.sm_interface import GROUP_ROWS, LINE_BYTES
from .....golden.sm.gemm.packing import Packed
from .....golden.sm.host_memory import HostMemory, round_up
from .....golden.sm.kernels.attention import flash_attention
from .....golden.sm.kernels.epilogue import Epilogue
from .....golden.sm.kernels.experts import expert_gemm
from .....golden.sm.kernels.gemm import Tiling, gemm
from .....golden.sm.kernels.kernel import Kernel
from .....golden.sm.kernels.rowwise import rms_norm, rope, swiglu
from ...matrix_stimulus import modes
from ..activity import spans
from ..run import run_on_rtl

_SHORT_STEPS, _LONG_STEPS = 12, 24
"""Both have filled every ring of buffers, and they differ by whole rounds of rings of 2, 3, 4 and 6."""
_GEMM_N = 256
_EXPERT_K_TILES = 4
_HEAD_DIM = _KEYS_A_STEP = _SWIGLU_COLUMNS = 128
_NORM_COLUMNS = 512


class Probe(NamedTuple):
    name: str
    kernel: Callable[[SmParameters, HostMemory, int], Kernel]
    """Builds one program with that many steps."""
    sm: SmParameters
    queue: str
    """The prologue ends when this queue's engine first works."""
    cold: bool = False

    def figures(self) -> dict[str, float]:
        """They add up to the longer run: prologue + steps x step + drain."""
        short, long = (self.kernel(self.sm, HostMemory(), steps).programs[0] for steps in (_SHORT_STEPS, _LONG_STEPS))
        short_run, long_run = (run_on_rtl(program, cold=self.cold) for program in (short, long))
        prologue = next(span.start_cycle for span in spans(long, long_run, self.queue) if span.state == "busy")
        step = (long_run.cycles - short_run.cycles) / (_LONG_STEPS - _SHORT_STEPS)
        # Where loads set the pace, the last step is shorter than the others, which can outweigh a short drain.
        drain = max(0, long_run.cycles - prologue - _LONG_STEPS * step)
        phases = {"prologue": prologue, "step": step, "drain": drain}
        return {f"{self.name}_{phase}": round(cycles, 2) for phase, cycles in phases.items()}


def _k_tile(sm: SmParameters) -> int:
    """At least a line of each row, in whole instructions and half lines, since narrower rows copy slowly."""
    return round_up(LINE_BYTES, lcm(sm.k_bytes, LINE_BYTES // 2)) // sm.k_bytes * sm.datapath.k


def _operand(sm: SmParameters, memory: HostMemory, rows: int, k_tiles: int) -> Packed:
    mode = modes(sm.datapath.arithmetic)[0]
    return Packed.zeros(sm, memory, (rows, k_tiles * _k_tile(sm)), mode.a, mode.scale, tile_k=_k_tile(sm))


def gemm_of(sm: SmParameters, memory: HostMemory, steps: int) -> Kernel:
    a, b = (_operand(sm, memory, rows, steps) for rows in (sm.lanes, _GEMM_N))
    epilogue = Epilogue(scale=0.5)
    tiling = Tiling(m=sm.lanes, n=_GEMM_N, k=_k_tile(sm))
    return gemm(sm, memory, a, b, memory.zeros(sm.lanes, _GEMM_N, BF16), epilogue=epilogue, tiling=tiling)


def expert_gemm_of(sm: SmParameters, memory: HostMemory, steps: int) -> Kernel:
    a, d = _operand(sm, memory, steps * GROUP_ROWS, _EXPERT_K_TILES), memory.zeros(steps * GROUP_ROWS, _GEMM_N, BF16)
    experts = [_operand(sm, memory, _GEMM_N, _EXPERT_K_TILES) for _ in range(steps)]
    tiling = Tiling(n=_GEMM_N, k=_k_tile(sm))
    return expert_gemm(sm, memory, a, experts, d, counts=[GROUP_ROWS] * steps, override=sm.tma.override, tiling=tiling)


def attention_of(sm: SmParameters, memory: HostMemory, steps: int, *, sparse: bool = False) -> Kernel:
    q, k, v, out = (memory.zeros(rows, _HEAD_DIM, BF16) for rows in (sm.lanes, *[steps * _KEYS_A_STEP] * 2, sm.lanes))
    return flash_attention(sm, memory, q, k, v, out, head_dim=_HEAD_DIM, scale=_HEAD_DIM**-0.5, sparse=sparse)


def rms_norm_of(sm: SmParameters, memory: HostMemory, steps: int) -> Kernel:
    x, out = (memory.zeros(steps * sm.lanes, _NORM_COLUMNS, element) for element in (FP32, BF16))
    return rms_norm(sm, memory, x, memory.zeros(1, _NORM_COLUMNS, FP32), out, epsilon=1e-5)


def rope_of(sm: SmParameters, memory: HostMemory, steps: int) -> Kernel:
    x, out = (memory.zeros(sm.lanes, steps * _HEAD_DIM, element) for element in (FP32, BF16))
    cos, sin = (memory.zeros(sm.lanes, _HEAD_DIM // 2, FP32) for _ in range(2))
    return rope(sm, memory, x, cos, sin, out)


def swiglu_of(sm: SmParameters, memory: HostMemory, steps: int) -> Kernel:
    gate, up, out = (memory.zeros(sm.lanes, steps * _SWIGLU_COLUMNS, element) for element in (FP32, FP32, BF16))
    return swiglu(sm, memory, gate, up, out)
