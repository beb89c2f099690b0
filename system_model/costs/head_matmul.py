"""The small matmuls, one for each head, that fold MLA's expansion into the query and the output."""

from ..constants.fitted_layers import HeadMatmulKernel
from ..models.dtypes import Dtype
from .cost import LAUNCH, Cost
from .device import Device, cached_cost
from .engine_kernels import head_matmul_dtype
from .gemm import gemm
from .numbers import Number


@cached_cost
def head_matmul(
    device: Device, rows: Number, inputs: Number, outputs: Number, stored: Dtype, heads: Number, *, alone: bool = False
) -> Cost:
    """It has a grouped GEMM's formula, and losses of its own."""
    dtype = head_matmul_dtype(device, stored)
    kernel = device.fitted(HeadMatmulKernel, dtype.name)
    plain = gemm(device, rows, inputs, outputs, dtype, heads, alone=alone)
    cycles = heads * rows * (inputs * kernel.cycles_per_input + outputs * kernel.cycles_per_output)
    excess_s = cycles * device.cycle_s / device.sms
    waits = ((LAUNCH, 1e-6 * kernel.software_us), *plain.waits[1:])
    return plain._replace(busy_s=plain.busy_s - plain.excess_s + excess_s, waits=waits, excess_s=excess_s)
