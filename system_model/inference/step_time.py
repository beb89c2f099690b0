"""What an engine makes of a step whose kernels were priced alone: a weighted sum of a few totals."""

from collections.abc import Iterable, Mapping
from operator import mul
from typing import NamedTuple

from ..costs.numbers import Number
from .engine import Engine
from .step import Operation


class StepSums(NamedTuple):
    """A step's seconds in the groups that an engine scales alike, then some counts. Also an engine's scales."""

    matmul: Number = 0
    experts: Number = 0
    attention: Number = 0
    collectives: Number = 0
    other: Number = 0
    """The remaining kernels, and the blocks' and links' latencies."""
    launches: Number = 0
    expert_launches: Number = 0
    matmul_roofline: Number = 0
    expert_roofline: Number = 0
    expert_layers: Number = 0
    exchanges: Number = 0
    kernels: Number = 0

    def seconds(self, scales: "StepSums") -> Number:
        return sum(map(mul, self, scales))


_LAUNCH = "kernel_launch"
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "expert_dispatch", "expert_combine", "pipeline_send")
_GROUP_OF = {
    **dict.fromkeys(("attention_projections", "feed_forward", "shared_experts"), "matmul"),
    **dict.fromkeys(("attention", "scan", "indexer"), "attention"),
    **dict.fromkeys(_COLLECTIVES, "collectives"),
    "experts": "experts",
}


def decode_scales(engine: Engine) -> StepSums:
    """A matmul's time lies between its roofline and that of the kernel which was timed alone."""
    matmul, experts = 1 / engine.matmul_efficiency, 1 / engine.expert_efficiency
    return StepSums(
        matmul=matmul * engine.matmul_excess_share,
        matmul_roofline=matmul * (1 - engine.matmul_excess_share),
        experts=experts * engine.expert_excess_share,
        expert_roofline=experts * (1 - engine.expert_excess_share),
        attention=1 / engine.attention_efficiency,
        collectives=1 / engine.collective_efficiency,
        other=1,
        launches=engine.launch_share,
        expert_launches=engine.expert_excess_share,
        expert_layers=engine.routing_us * 1e-6,
        exchanges=engine.exchange_us * 1e-6,
    )


def prefill_scales(engine: Engine) -> StepSums:
    slowdown = 1 / engine.prefill_efficiency
    return StepSums(slowdown, slowdown, slowdown, 1 / engine.collective_efficiency, 1, engine.launch_share, 1)


def sum_step(operations: Iterable[Operation], rooflines: Mapping[str, float] = {}) -> StepSums:
    sums = dict.fromkeys(StepSums._fields, 0.0)
    for name, repeats, (busy_s, _, waits) in operations:
        group = _GROUP_OF.get(name, "other")
        sums[group] += repeats * busy_s
        sums["kernels"] += repeats
        if group in ("experts", "collectives"):
            sums["expert_layers" if group == "experts" else "exchanges"] += repeats
        for wait, seconds in waits:
            sums[_wait_group(wait, name)] += repeats * seconds
    for name, seconds in rooflines.items():
        sums[_roofline_group(name)] += seconds
    return StepSums(*sums.values())


def named_seconds(operations: list[Operation], rooflines: Mapping[str, float], scales: StepSums) -> dict[str, float]:
    """The operations' busy times, then their waits. The values add up to the step's seconds."""
    busy: dict[str, float] = {}
    waits: dict[str, float] = {}
    for name, repeats, cost in operations:
        busy[name] = busy.get(name, 0) + repeats * cost.busy_s * getattr(scales, _GROUP_OF.get(name, "other"))
        for wait, seconds in cost.waits:
            waits[wait] = waits.get(wait, 0) + repeats * seconds * getattr(scales, _wait_group(wait, name))
    for name, seconds in rooflines.items():
        busy[name] += seconds * getattr(scales, _roofline_group(name))
    counts = sum_step(operations)
    waits[_LAUNCH] += counts.expert_layers * scales.expert_layers + counts.exchanges * scales.exchanges
    return busy | waits


def _wait_group(wait: str, operation: str) -> str:
    return "other" if wait != _LAUNCH else "expert_launches" if operation == "experts" else "launches"


def _roofline_group(operation: str) -> str:
    return "expert_roofline" if operation == "experts" else "matmul_roofline"
