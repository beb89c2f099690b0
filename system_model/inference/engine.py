"""A serving engine's constants, and what they make of a step whose kernels were priced alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..calibration.constants import Fitted, fitted
from ..calibration.store import Calibration
from ..costs.numbers import Number
from .step import Operation

ENGINES = ("trtllm", "vllm", "sglang")
# Lengths that differ by less than this share end together, so their users come back together.
_EQUAL_SPREAD = 0.05


@dataclass(frozen=True)
class Engine(Fitted):
    """Each efficiency is the speed of the engine's kernels as a share of the best that were timed alone."""

    family = "engine"
    scope = "engine"

    matmul_efficiency: float = fitted(0.9, 0.3, 1)
    attention_efficiency: float = fitted(0.9, 0.3, 1)
    expert_efficiency: float = fitted(0.9, 0.3, 1)
    collective_efficiency: float = fitted(0.9, 0.2, 1)
    launch_share: float = fitted(0.7, 0.05, 3)
    """Of the kernels' fixed costs, what the engine pays after fusing some and adding others."""
    host_step_us: float = fitted(200, 10, 5000)
    host_sequence_us: float = fitted(5, 0.1, 100)
    """Scheduling and sampling that the GPU's work doesn't hide: for a step, and for each sequence in it."""
    eager_kernel_us: float = fitted(40, 1, 400)
    """A step with a prompt in it runs outside a CUDA graph, so no faster than the host can launch its kernels."""
    piggyback_share: float = fitted(0.5, 0.01, 1)
    """Of a decode step's weight reads and launches, what it saves by riding along with a prompt."""


@dataclass(frozen=True)
class Arrivals(Fitted):
    """How a closed loop's requests meet the engine's scheduler, when their lengths are equal or varied."""

    family = "arrivals"
    scope = "engine"

    burst_share: float = fitted(0.1, 0.005, 1)
    """Of the requests, those that arrive together with every other user's, as at the opening of a run."""
    companions: float = fitted(0.3, 0.01, 30)
    """The other prompts that arrive in the same step as one, for each doubling of the users."""
    waited_steps: float = fitted(1.5, 0.1, 8)
    """Steps already scheduled when a request arrives, or run before its first token is sent."""
    request_ms: float = fitted(15, 1, 300)
    """Receiving a request, tokenising it and streaming its first token."""


@dataclass(frozen=True)
class Handover(Fitted):
    """Between a prefill pool and a decode pool."""

    family = "handover"
    scope = "engine"

    routing_ms: float = fitted(80, 1, 1000)
    opening_share: float = fitted(0.1, 0.005, 1)
    """Of the requests, those that arrive together with every other user's."""
    prefill_duty: float = fitted(0.9, 0.3, 1)
    """The share of its time that a prefill worker with a queue spends on full steps."""


def arrivals_of(calibration: Calibration, engine: str, length_spread: float) -> Arrivals:
    return calibration.get(Arrivals, engine, "equal" if length_spread < _EQUAL_SPREAD else "varied")


class StepSums(NamedTuple):
    """A step's seconds, in the groups that an engine scales alike."""

    matmul: Number
    """With all else that is in no other group."""
    attention: Number
    experts: Number
    collectives: Number
    launches: Number
    latencies: Number
    """The blocks' and links' own, which no engine changes."""
    kernels: Number
    """A count."""

    def seconds(self, engine: Engine) -> Number:
        return (
            self.matmul / engine.matmul_efficiency
            + self.attention / engine.attention_efficiency
            + self.experts / engine.expert_efficiency
            + self.collectives / engine.collective_efficiency
            + self.launches * engine.launch_share
            + self.latencies
        )


_LAUNCH = "kernel_launch"
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "expert_dispatch", "expert_combine", "pipeline_send")
_GROUP_OF = {"attention": 1, "experts": 2} | dict.fromkeys(_COLLECTIVES, 3)


def sum_step(operations: Iterable[Operation]) -> StepSums:
    busy, launches, latencies, kernels = [0.0] * 4, 0.0, 0.0, 0
    for name, repeats, cost in operations:
        busy[_GROUP_OF.get(name, 0)] += repeats * cost.busy_s
        kernels += repeats
        for wait, seconds in cost.waits:
            if wait == _LAUNCH:
                launches += repeats * seconds
            else:
                latencies += repeats * seconds
    return StepSums(busy[0], busy[1], busy[2], busy[3], launches, latencies, kernels)


def named_seconds(operations: Iterable[Operation], engine: Engine, times: float) -> dict[str, float]:
    """The operations' busy times, then their waits. The values add up to `times` the step's seconds."""
    efficiencies = (
        engine.matmul_efficiency,
        engine.attention_efficiency,
        engine.expert_efficiency,
        engine.collective_efficiency,
    )
    busy: dict[str, float] = {}
    waits: dict[str, float] = {}
    for name, repeats, cost in operations:
        busy[name] = busy.get(name, 0) + times * repeats * cost.busy_s / efficiencies[_GROUP_OF.get(name, 0)]
        for wait, seconds in cost.waits:
            share = engine.launch_share if wait == _LAUNCH else 1
            waits[wait] = waits.get(wait, 0) + times * repeats * seconds * share
    return busy | waits
