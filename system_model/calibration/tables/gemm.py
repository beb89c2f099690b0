"""`gemm.csv`: a BF16 input [m, k] times a weight [n, k], with the input's quantising."""

from collections.abc import Iterable, Sequence
from typing import Any

from ....common.errors import InputError, look_up
from ....common.table import Count, Row
from ...constants.fitted_kernels import GemmKernel, Quantiser, Stream
from ...costs.cost import Cost
from ...costs.device import Device
from ...costs.energy import Work
from ...costs.gemm import gemm
from ...costs.kernel_names import borrowed_kernel_notes
from ...costs.operations.compute import Matmul
from ...models.dtypes import DTYPES, Dtype
from .kind import MeteredKind


def dtype_on(device: Device, name: str) -> Dtype:
    dtype = look_up("dtype", name, DTYPES)
    if dtype.mode not in device.peak_flops:
        raise InputError(f"{device.name}'s tensor cores cannot multiply {name}")
    return dtype


def named_dtypes(names: Iterable[str]) -> list[Dtype]:
    return [DTYPES[name] for name in dict.fromkeys(names) if name in DTYPES]


class GemmRow(Row):
    dtype: str
    m: Count
    n: Count
    k: Count


class GemmTable(MeteredKind[GemmRow]):
    name = "gemm"
    row = GemmRow
    fits = (Stream, GemmKernel, Quantiser)

    def notes(self, rows: Sequence[GemmRow]) -> Iterable[str]:
        return borrowed_kernel_notes(named_dtypes(row.dtype for row in rows), ())

    def cost(self, device: Device, rows: Any) -> Cost:
        dtype = dtype_on(device, rows.dtype)
        return gemm(device, rows.m, rows.k, rows.n, dtype, quantise_input=True, alone=True)

    def work(self, device: Device, rows: Any) -> Work:
        return Matmul("", "", rows.m, rows.k, rows.n, dtype_on(device, rows.dtype)).work(device)
