"""What an engine makes of a step whose kernels were priced alone: a weighted sum of a few totals."""

from collections import defaultdict
from typing import NamedTuple

from ..constants.fitted_engines import Engine
from ..costs.device import LAUNCH
from ..costs.numbers import Number
from ..costs.operations.base import Kind, Operation, unknown_operation
from ..forward.policies import GENERAL_MATMULS
from ..forward.step import Kernel

_GROUP_OF_KIND: dict[Kind, str] = {
    "matmul": "matmul",
    "experts": "experts",
    "attention": "attention",
    "collective": "collectives",
    "elementwise": "other",
}


class Scales(NamedTuple):
    """What an engine multiplies each of a step's totals by."""

    matmul: Number
    experts: Number
    attention: Number
    collectives: Number
    launches: Number
    expert_launches: Number
    matmul_roofline: Number = 0
    expert_roofline: Number = 0
    routing_s: Number = 0
    """The time added for each layer of experts."""
    exchange_s: Number = 0
    """The time added for each collective."""
    other: Number = 1


class StepTotals(NamedTuple):
    """The time of one step, split by kind of kernel, so that each kind can take its engine's efficiency."""

    matmul_s: Number = 0
    experts_s: Number = 0
    attention_s: Number = 0
    collectives_s: Number = 0
    other_s: Number = 0
    """The remaining kernels, and the blocks' and links' latencies."""
    launches_s: Number = 0
    expert_launches_s: Number = 0
    matmul_roofline_s: Number = 0
    expert_roofline_s: Number = 0
    expert_layer_count: Number = 0
    collective_count: Number = 0
    kernel_count: Number = 0

    def seconds(self, scales: Scales) -> Number:
        return (
            self.matmul_s * scales.matmul
            + self.experts_s * scales.experts
            + self.attention_s * scales.attention
            + self.collectives_s * scales.collectives
            + self.other_s * scales.other
            + self.launches_s * scales.launches
            + self.expert_launches_s * scales.expert_launches
            + self.matmul_roofline_s * scales.matmul_roofline
            + self.expert_roofline_s * scales.expert_roofline
            + self.expert_layer_count * scales.routing_s
            + self.collective_count * scales.exchange_s
        )


class PricedStep(NamedTuple):
    kernels: list[Kernel]
    rooflines_s: dict[str, float]
    """The roofline of each entry of the breakdown. Only a decode step has these."""
    totals: StepTotals


def decode_scales(engine: Engine) -> Scales:
    """A matmul's time lies between its roofline and that of the kernel which was timed alone."""
    matmul, experts = 1 / engine.matmul_efficiency, 1 / engine.expert_efficiency
    return Scales(
        matmul=matmul * engine.matmul_excess_share,
        matmul_roofline=matmul * (1 - engine.matmul_excess_share),
        experts=experts * engine.expert_excess_share,
        expert_roofline=experts * (1 - engine.expert_excess_share),
        attention=1 / engine.attention_efficiency,
        collectives=1 / engine.collective_efficiency,
        launches=engine.launch_share,
        expert_launches=engine.expert_excess_share,
        routing_s=engine.routing_us * 1e-6,
        exchange_s=engine.exchange_us * 1e-6,
    )


def prefill_scales(engine: Engine) -> Scales:
    slowdown = 1 / engine.prefill_efficiency
    return Scales(
        matmul=slowdown,
        experts=slowdown,
        attention=slowdown,
        collectives=1 / engine.collective_efficiency,
        launches=engine.launch_share,
        expert_launches=1,
    )


def priced_step(kernels: list[Kernel], rooflines_s: dict[str, float]) -> PricedStep:
    busy_s = dict.fromkeys(_GROUP_OF_KIND.values(), 0.0)
    launches_s = expert_launches_s = expert_layers = collectives = kernel_count = 0.0
    for operation, repeats, cost in kernels:
        group = _group(operation)
        busy_s[group] += repeats * cost.busy_s
        kernel_count += repeats
        if group == "experts":
            expert_layers += repeats
        elif group == "collectives":
            collectives += repeats
        for wait, seconds in cost.waits:
            if wait != LAUNCH:
                busy_s["other"] += repeats * seconds
            elif group == "experts":
                expert_launches_s += repeats * seconds
            else:
                launches_s += repeats * seconds
    totals = StepTotals(
        matmul_s=busy_s["matmul"],
        experts_s=busy_s["experts"],
        attention_s=busy_s["attention"],
        collectives_s=busy_s["collectives"],
        other_s=busy_s["other"],
        launches_s=launches_s,
        expert_launches_s=expert_launches_s,
        matmul_roofline_s=sum([s for entry, s in rooflines_s.items() if entry != "experts"]),
        expert_roofline_s=rooflines_s.get("experts", 0),
        expert_layer_count=expert_layers,
        collective_count=collectives,
        kernel_count=kernel_count,
    )
    return PricedStep(kernels, rooflines_s, totals)


def breakdown_s(step: PricedStep, scales: Scales) -> dict[str, float]:
    """The operations' busy times, then their waits. The values add up to the step's seconds."""
    busy_s: dict[str, float] = defaultdict(float)
    waits_s: dict[str, float] = defaultdict(float)
    for operation, repeats, cost in step.kernels:
        busy_s[operation.entry] += repeats * cost.busy_s * getattr(scales, _group(operation))
        launch_scale = scales.expert_launches if operation.kind == "experts" else scales.launches
        for wait, seconds in cost.waits:
            waits_s[wait] += repeats * seconds * (launch_scale if wait == LAUNCH else scales.other)
    for entry, seconds in step.rooflines_s.items():
        busy_s[entry] += seconds * (scales.expert_roofline if entry == "experts" else scales.matmul_roofline)
    totals = step.totals
    waits_s[LAUNCH] += totals.expert_layer_count * scales.routing_s + totals.collective_count * scales.exchange_s
    return {**busy_s, **waits_s}


def _group(operation: Operation) -> str:
    """The field of `Scales` that applies to its busy time."""
    if operation.name in GENERAL_MATMULS:
        return "other"
    try:
        return _GROUP_OF_KIND[operation.kind]
    except KeyError:
        raise unknown_operation(operation, "a step's time") from None
