"""Tables of collectives: NCCL's, a serving stack's own all-reduce, and the all-to-all of experts."""

from typing import Any, Literal

from ...common.errors import InputError, look_up
from ..costs.collectives import FusedAllReduce, Nccl, ScaleOut, SwitchReduction, all_reduce, collective
from ..costs.device import Device
from ..costs.expert_exchange import ONE_SIDED, TWO_SIDED, Exchange, Routing, exchange_leg, exchange_plan, prepare_plan
from ..costs.links import quickest
from ..dtypes import BF16, DTYPES, NVFP4
from .kind import Count, KernelKind, Row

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


class FusedAllReduceTable(KernelKind[AllReduceRow]):
    name = "fused_allreduce"
    row = AllReduceRow
    fits = (FusedAllReduce,)
    batch_by = ("gpus",)

    def seconds(self, device: Device, rows: Any) -> Any:
        return all_reduce(device, rows.bytes, _group("gpus", rows.gpus)).seconds


class ExchangeTable(KernelKind[ExchangeRow]):
    name = "moe_alltoall"
    row = ExchangeRow
    fits = (Exchange, Routing)
    batch_by = ("ep", "hidden", "topk")

    def seconds(self, device: Device, rows: Any) -> Any:
        kernel, dtype = look_up("kernel", rows.kernel, _KERNELS), look_up("dtype", rows.dtype, DTYPES)
        gpus, tokens = _group("ep", rows.ep), rows.tokens_per_rank
        if rows.op == "prepare":
            return quickest(device, [prepare_plan(device, tokens * rows.topk, gpus)]).seconds
        sent = {"dispatch": dtype, "combine": BF16, "combine_low_precision": NVFP4}[rows.op]
        token_bytes = rows.hidden * sent.input_bytes
        # The measured times grow as if each of a token's experts were on another GPU, as far as there are GPUs.
        copies = min(rows.topk, gpus) * (gpus - 1) / gpus
        plan = exchange_plan(device, kernel, rows.op, tokens, rows.hidden, token_bytes, copies, gpus)
        return quickest(device, [plan], exchange_leg(device, tokens * token_bytes, rows.topk, gpus)).seconds
