"""Whose fitted constants a dtype's matmuls take. A dtype that no table times borrows the nearest kernel's."""

from collections.abc import Iterable, Iterator

from ..constants.assumed_kernels import TIMED_EXPERT_DTYPES, TIMED_GEMM_DTYPES
from ..models.dtypes import BF16, NVFP4, Dtype


def gemm_kernel(dtype: Dtype) -> str:
    """The nearest kernel multiplies in the same mode, with or without block scales."""
    if dtype.name in TIMED_GEMM_DTYPES:
        return dtype.name
    for plain in (BF16, NVFP4):
        if dtype.mode == plain.mode:
            return plain.name
    return "fp8" if dtype.element_bytes == 1 else "fp8_block"


def expert_kernel(dtype: Dtype) -> str:
    """Experts also have kernels that expand narrow weights on the way to the tensor core."""
    if dtype.name in TIMED_EXPERT_DTYPES:
        return dtype.name
    if dtype.mode == BF16.mode:
        return "w4a16_mxfp4"
    return "w4a8_mxfp4_mxfp8" if dtype.mode != NVFP4.mode and dtype.element_bytes < 1 else gemm_kernel(dtype)


def borrowed_kernel_notes(dense: Iterable[Dtype], routed: Iterable[Dtype]) -> Iterator[str]:
    for what, dtypes, kernel_of in (("matmuls", dense, gemm_kernel), ("experts", routed, expert_kernel)):
        for dtype in dtypes:
            if (kernel := kernel_of(dtype)) != dtype.name:
                yield (
                    f"No table times {dtype.name} {what}, so they borrow the {kernel} kernel's constants; "
                    "an engine's own kernel may be several times faster or slower."
                )
