"""The way out of every kernel: FP32 columns of tensor memory are converted or quantised, and stored."""

from dataclasses import replace

import numpy as np

from ....common.errors import InputError
from ....common.formats import FP32
from ....common.sm_interface import CHUNK_BYTES, TMEM_WORD_COLUMNS
from ....common.vector_interface import OUTPUTS, SOFTMAXES, Combine, Finish
from ..commands import Vector
from ..gemm.packing import Packed
from ..host_memory import HostMemory, Matrix
from ..program import Program
from ..staging import Staging

_FINISHES = {
    (output.element, output.scale): finish
    for finish, output in OUTPUTS.items()
    if output.element and finish not in SOFTMAXES and (output.element != FP32 or finish == Finish.FP32)
}


def finish_for(d: Packed) -> Finish:
    finish = _FINISHES.get((d.format, d.scale_format))
    if finish is None or d.element_bits != d.format.bits:
        names = ", ".join(each.name for each in _FINISHES.values())
        raise InputError(f"a kernel writes one of {names}, and not {d.format.name} in {d.element_bits} bits")
    return finish


def column_unit(d: Packed) -> int:
    """The columns of D that are written at a time are a multiple of this. With block scales, they are one set."""
    unit = max(OUTPUTS[finish_for(d)].column_unit, TMEM_WORD_COLUMNS)
    if d.scales and d.scales.tile_k > d.scales.per_set * d.scales.format.elements_per_scale:
        raise InputError(f"a result's tile_k must take one set of scales, and {d.scales.tile_k} takes more")
    return d.scales.tile_k if d.scales else unit


def scale_columns(d: Packed) -> int:
    """The tensor memory that an `Output` takes."""
    return TMEM_WORD_COLUMNS if d.scales else 0


def require_fp32(name: str, matrix: Matrix, shape: tuple[int, int]) -> None:
    """The vector engine has no way to widen a narrower format."""
    if matrix.dtype != np.float32 or matrix.shape != shape:
        raise InputError(f"{name} must be float32 in the shape {shape}, not {matrix.dtype} in {matrix.shape}")


def require_apart(memory: HostMemory, d: Packed, **inputs: Matrix | Packed | None) -> None:
    """One tile would overwrite what another has still to read."""
    memory.require_copyable(d.data)
    for name, each in inputs.items():
        if not each:
            continue
        memory.require_copyable(data := Packed.of(each).data)
        if np.shares_memory(d.data.within(memory.data), data.within(memory.data)):
            raise InputError(f"the result must not overlap {name}")


class Output:
    """Writes slices of matrices that have the format of `d`."""

    def __init__(self, program: Program, d: Packed, staging: Staging) -> None:
        self._program, self._staging, self._finish = program, staging, finish_for(d)
        self._scales = program.columns(scale_columns(d)) if d.scales else None

    def write(self, d: Packed, row: int, column: int, last: Vector, *, sm: int = 0) -> None:
        """`last` is the final arithmetic on the slice. It takes the conversion too, and overwrites its own A."""
        if last.combine != Combine.COPY or self._finish != Finish.FP32:
            self._program.add("vector", replace(last, finish=self._finish, d=last.a, row_d=self._scales), sm=sm)
        first_byte, row_bytes = (count * d.element_bits // 8 for count in (column, last.columns))
        self._staging.store(d.data, row, first_byte, last.a, row_bytes, sm=sm)
        if d.scales and self._scales is not None:
            self._staging.store(d.scales[column // d.scales.tile_k], row, 0, self._scales, CHUNK_BYTES, sm=sm)
