"""The small matmuls, one for each head, that fold MLA's expansion into the query and the output."""

from ..constants.fitted_layers import HeadMatmulKernel
from ..models.dtypes import Dtype
from .cost import LAUNCH, Cost
from .device import Device, cached_cost
from .engine_kernels import head_matmul_dtype
from .gemm import gemm
from .matmul import excess_s, product
from .numbers import Number


@cached_cost
def head_matmul(
    device: Device, rows: Number, inputs: Number, outputs: Number, stored: Dtype, heads: Number, *, alone: bool = False
) -> Cost:
    """It has a grouped GEMM's formula, and losses of its own."""
    dtype = head_matmul_dtype(device, stored)
    kernel, work = (
        device.fitted(HeadMatmulKernel, dtype.name),
        product(device, dtype, rows, inputs, outputs, heads, alone=alone),
    )
    arranging_s = heads * rows * inputs * kernel.cycles_per_input * device.cycle_s / device.sms
    extra_s = excess_s(device, kernel, work) + arranging_s
    plain = gemm(device, rows, inputs, outputs, dtype, heads, alone=alone)
    waits = ((LAUNCH, 1e-6 * kernel.software_us), *plain.waits[1:])
    return plain._replace(busy_s=work.tiles.busy_s + extra_s, waits=waits, excess_s=extra_s)
