"""Tables of the small kernels around a layer's matmuls: MLA's folded products, and FP8's scales."""

from typing import Any, Literal

from ....common.errors import look_up
from ....common.table import Count, Row
from ...constants.fitted_layers import HeadMatmulKernel, ScaleKernel
from ...costs.device import Device
from ...costs.head_matmul import head_matmul
from ...costs.matmul import overlapped
from ...costs.streaming import streaming_cost
from ...models.dtypes import ACTIVATION_BYTES, BF16, FP8
from .kind import KernelKind

_LATENT_RANK, _HEAD_DIM = 512, 128


class HeadMatmulRow(Row):
    op: Literal["mla_gen_pre", "mla_gen_post"]
    dtype: str
    tokens: Count
    q_heads: Count


class ScaleRow(Row):
    op: Literal["compute_scale", "scale_matrix"]
    dtype: Literal["fp8"]
    m: Count
    k: Count


class HeadMatmulTable(KernelKind[HeadMatmulRow]):
    """DeepSeek's shapes, before attention on the latent and after it."""

    name = "mla_bmm"
    row = HeadMatmulRow
    fits = (HeadMatmulKernel,)

    def seconds(self, device: Device, rows: Any) -> Any:
        dtype = look_up("dtype", rows.dtype, {each.name: each for each in (BF16, FP8)})
        sides = (_HEAD_DIM, _LATENT_RANK) if rows.op == "mla_gen_pre" else (_LATENT_RANK, _HEAD_DIM)
        return head_matmul(device, rows.tokens, *sides, dtype, rows.q_heads, alone=True).seconds


class ScaleTable(KernelKind[ScaleRow]):
    """Finding the scale of a BF16 matrix [m, k] reads it. Applying the scale also writes it in FP8."""

    name = "quantise"
    row = ScaleRow
    fits = (ScaleKernel,)

    def seconds(self, device: Device, rows: Any) -> Any:
        kernel, elements = device.fitted(ScaleKernel, rows.op), rows.m * rows.k
        moved_bytes = elements * (ACTIVATION_BYTES + (rows.op == "scale_matrix") * FP8.element_bytes)
        shared_cycle_s = device.cycle_s / device.sms
        timed_s = overlapped(
            kernel.memory_passes * moved_bytes / device.peak_memory_bytes_per_s,
            elements * kernel.cycles_per_element * shared_cycle_s,
        )
        vector_s = elements / device.figures.sm.vector.plain_rate * shared_cycle_s
        return streaming_cost(device, "vector", vector_s, moved_bytes, timed_s, kernel.software_us).seconds
