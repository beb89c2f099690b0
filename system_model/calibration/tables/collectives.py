"""Tables of collectives: NCCL's, a serving stack's own all-reduce, and the all-to-all of experts."""

from typing import Any, Literal

from ....common.errors import InputError, look_up
from ....common.table import Count, Row
from ...constants.fitted_collectives import (
    ExchangeKernel,
    ExchangeRouting,
    FusedAllReduce,
    Nccl,
    ScaleOut,
    SwitchReduction,
)
from ...costs.collectives import all_reduce, collective
from ...costs.cost import Cost
from ...costs.device import Device
from ...costs.energy import Work
from ...costs.expert_exchange import (
    ONE_SIDED,
    TWO_SIDED,
    exchange_algorithm,
    exchange_between_domains,
    prepare_algorithm,
)
from ...costs.links import fastest
from ...costs.operations.collectives import AllReduce
from ...models.dtypes import BF16, DTYPES, NVFP4
from .kind import KernelKind, MeteredKind

_KERNELS = {"nvlinkonesided": ONE_SIDED, "nvlinktwosided": TWO_SIDED}


class AllReduceRow(Row):
    gpus: Count
    bytes: Count


class NcclRow(AllReduceRow):
    op: Literal["all_reduce", "all_gather", "reduce_scatter", "alltoall"]


class ExchangeRow(Row):
    kernel: str
    op: Literal["prepare", "dispatch", "combine", "combine_low_precision"]
    dtype: str
    ep: Count
    tokens_per_rank: Count
    hidden: Count
    topk: Count
    experts: Count


def _group(column: str, gpus: int) -> int:
    if gpus < 2:
        raise InputError(f"a collective needs at least 2 GPUs, but {column} is {gpus}")
    return gpus


class NcclTable(KernelKind[NcclRow]):
    name = "nccl"
    row = NcclRow
    fits = (Nccl, SwitchReduction, ScaleOut)
    batch_by = ("gpus",)

    def seconds(self, device: Device, rows: Any) -> Any:
        return collective(device, rows.op, rows.bytes, _group("gpus", rows.gpus)).seconds


class FusedAllReduceTable(MeteredKind[AllReduceRow]):
    name = "fused_allreduce"
    row = AllReduceRow
    fits = (FusedAllReduce,)
    batch_by = ("gpus",)

    def cost(self, device: Device, rows: Any) -> Cost:
        return all_reduce(device, rows.bytes, _group("gpus", rows.gpus))

    def work(self, device: Device, rows: Any) -> Work:
        return AllReduce("", rows.bytes, rows.gpus).work(device)


class ExchangeTable(KernelKind[ExchangeRow]):
    name = "moe_alltoall"
    row = ExchangeRow
    fits = (ExchangeKernel, ExchangeRouting)
    batch_by = ("ep", "hidden", "topk")

    def seconds(self, device: Device, rows: Any) -> Any:
        kernel, dtype = look_up("kernel", rows.kernel, _KERNELS), look_up("dtype", rows.dtype, DTYPES)
        gpus, tokens = _group("ep", rows.ep), rows.tokens_per_rank
        if rows.op == "prepare":
            return fastest(device, [prepare_algorithm(device, tokens * rows.topk, gpus)]).seconds
        sent = {"dispatch": dtype, "combine": BF16, "combine_low_precision": NVFP4}[rows.op]
        token_bytes = rows.hidden * sent.input_bytes
        # The measured times grow as if each of a token's experts were on another GPU, as far as there are GPUs.
        copies = min(rows.topk, gpus) * (gpus - 1) / gpus
        algorithm = exchange_algorithm(device, kernel, rows.op, tokens, rows.hidden, token_bytes, copies, gpus)
        return fastest(
            device, [algorithm], exchange_between_domains(device, tokens * token_bytes, rows.topk, gpus)
        ).seconds
