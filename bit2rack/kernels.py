"""The SM's kernels, on matrices in a global memory that they share. docs/reference/sm/kernels.md describes them."""

from collections.abc import Iterable

import numpy as np

from .common.arguments import checked
from .golden.fast import compute_fast
from .golden.sm.gemm.packing import Packed
from .golden.sm.host_memory import HostMemory, Matrix
from .golden.sm.kernels import attention, experts, kernel, rowwise
from .golden.sm.kernels import gemm as dense
from .golden.sm.kernels.epilogue import Epilogue
from .golden.sm.kernels.gemm import Tiling
from .golden.sm.kernels.kernel import Kernel
from .tb.benches.sm.run import SmRun, run_all_on_rtl

gemm = checked(dense.gemm)
expert_gemm = checked(experts.expert_gemm)
flash_attention = checked(attention.flash_attention)
rms_norm = checked(rowwise.rms_norm)
rope = checked(rowwise.rope)
swiglu = checked(rowwise.swiglu)


@checked
def run(kernels: Iterable[Kernel]) -> np.ndarray:
    """Global memory after the kernels, on the golden model. The `HostMemory` stays as it is."""
    return kernel.run_kernels(kernels, multiply=compute_fast)


@checked
def run_on_rtl(kernels: Iterable[Kernel], *, cold: bool = False) -> list[SmRun]:
    """A result for each program. They run in order on one SM under Verilator, and each has the final `memory`."""
    return run_all_on_rtl(kernel.programs_of(kernels), cold=cold)


__all__ = [
    "Epilogue",
    "HostMemory",
    "Kernel",
    "Matrix",
    "Packed",
    "Tiling",
    "expert_gemm",
    "flash_attention",
    "gemm",
    "rms_norm",
    "rope",
    "run",
    "run_on_rtl",
    "swiglu",
]
