"""`moe.csv`: one rank's routed experts, without communication."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import model_validator

from ....common.errors import InputError
from ....common.table import Count, Row
from ...constants.fitted_kernels import ExpertKernel
from ...costs.cost import Cost
from ...costs.device import Device
from ...costs.energy import Work
from ...costs.experts import experts
from ...costs.kernel_names import borrowed_kernel_notes
from ...costs.operations.compute import Matmul
from ...costs.routing import expert_load
from .gemm import dtype_on, named_dtypes
from .kind import MeteredKind


class MoeRow(Row):
    dtype: str
    kernel: str = "default"
    routing: str = "power_law"
    tokens: Count
    hidden: Count
    expert_inter: Count
    topk: Count
    experts: Count
    tp: Count = 1
    ep: Count = 1

    @model_validator(mode="after")
    def _has_enough_experts(self) -> Self:
        if max(self.topk, self.ep) > self.experts:
            raise ValueError(f"neither topk nor ep may exceed the {self.experts} experts")
        return self


class MoeTable(MeteredKind[MoeRow]):
    name = "moe"
    row = MoeRow
    fits = (ExpertKernel,)

    def notes(self, rows: Sequence[MoeRow]) -> Iterable[str]:
        return borrowed_kernel_notes((), named_dtypes(row.dtype for row in rows))

    def cost(self, device: Device, rows: Any) -> Cost:
        if rows.routing != "balanced" and not rows.routing.startswith("power_law"):
            raise InputError(f"routing must be balanced or power_law, not {rows.routing!r:.40}")
        return experts(
            device, rows.tokens, rows.hidden, rows.expert_inter / rows.tp, rows.experts, rows.topk, rows.ep,
            dtype_on(device, rows.dtype),
            balanced=rows.routing == "balanced", low_latency=rows.kernel == "min_latency", alone=True,
        )  # fmt: skip

    def work(self, device: Device, rows: Any) -> Work:
        touched, routed = expert_load(
            rows.tokens, rows.experts, rows.topk, rows.ep, balanced=rows.routing == "balanced"
        )
        dtype, width = dtype_on(device, rows.dtype), rows.expert_inter / rows.tp
        up = Matmul("", "", routed / touched, rows.hidden, 2 * width, dtype, touched)
        return up.work(device).plus(replace(up, inputs=width, outputs=rows.hidden).work(device))
