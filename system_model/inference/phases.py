"""A worker's prefill and decode steps: priced once here, then combined with any engine's constants.

The fields of `Prefill` and `Decode` are plain numbers in an estimate, and arrays with an entry for each row in a fit.
"""

from math import ceil
from typing import NamedTuple

from ..constants.engine_defaults import PREEMPTION
from ..constants.fitted_engines import Engine
from ..costs.device import Device, cached_cost
from ..costs.numbers import Number, maximum, minimum
from ..forward.worker import Worker
from ..power.draw import Draw, PowerModel, serving_power
from ..power.governor import Governed
from ..workloads.tail import Tail
from ..workloads.workload import Workload
from .passes import chunk_count, chunk_length, decode_step, micro_batches, middle_chunk, prefill_step
from .slowest_rank import deepest_chunk, slowest_context
from .speculation import Speculation
from .step_time import PricedStep, Scales, StepTotals, breakdown_s, decode_scales, prefill_scales


class Phase(NamedTuple):
    """What explains a TTFT or a TPOT."""

    step: PricedStep
    scales: Scales
    steps: float
    """How many times the step runs in it."""
    extra_s: dict[str, float]

    @property
    def seconds(self) -> dict[str, float]:
        """The times by name, which add up to the TTFT or the TPOT."""
        return {name: self.steps * s for name, s in breakdown_s(self.step, self.scales).items()} | self.extra_s


class Prefill(NamedTuple):
    """The prefill steps of one attention-DP rank, which runs in step with the others."""

    alone: StepTotals
    """The middle chunk of one prompt, which stands for all its chunks."""
    full: StepTotals
    """A step of `most_prompts`."""
    most_prompts: Number
    chunks: Number
    stages: Number
    power: PowerModel
    ranks: Number = 1
    """The ranks that have prompts in those two steps."""
    lone: StepTotals | None = None
    """The step of `alone` if only one rank has a prompt, and the others lend it their experts."""

    def times(self, engine: Engine) -> "PrefillTimes":
        alone = self.governed(self.alone, engine)
        alone_s = alone.seconds
        full_s, lone_s = (
            alone_s if step is None or step is self.alone else self.governed(step, engine).seconds
            for step in (self.full, self.lone)
        )
        further_s = (full_s - alone_s) / maximum(self.most_prompts - 1, 1e-9)
        launching_s = self.alone.kernel_count * engine.eager_kernel_us * 1e-6
        others_s = maximum(alone_s - lone_s, 0)
        pooled_s = engine.pooled_share * others_s * self.ranks / maximum(self.ranks - 1, 1)
        return PrefillTimes(
            alone_s, further_s, pooled_s, launching_s, engine.host_step_us * 1e-6, alone_s - alone.free_s
        )

    def governed(self, step: StepTotals, engine: Engine) -> Governed:
        return step.governed(self.power, prefill_scales(engine))

    def clock_share(self, engine: Engine) -> Number:
        return self.governed(self.alone, engine).clock_share

    def busy_w(self, engine: Engine, prompts: Number) -> Number:
        """The watts above idle while the GPUs run a step of so many prompts, which lies between the two priced."""
        (alone_s, alone_w), (full_s, full_w) = (self._timed(step, engine) for step in (self.alone, self.full))
        of_full_s = full_s * (prompts - 1) / maximum(self.most_prompts - 1, 1e-9)
        of_alone_s = alone_s * (1 - of_full_s / full_s)
        return (of_alone_s * alone_w + of_full_s * full_w) / (of_alone_s + of_full_s)

    def _timed(self, step: StepTotals, engine: Engine) -> tuple[Number, Number]:
        run = self.governed(step, engine)
        return run.seconds, sum(run.draw(self.power, step.demand.work))

    @property
    def latency_steps(self) -> Number:
        """A prompt's chunks follow each other down the pipeline."""
        return (self.chunks + self.stages - 1) / self.stages

    @property
    def occupied_steps(self) -> Number:
        return self.chunks / self.stages


class PrefillTimes(NamedTuple):
    alone_s: Number
    further_s: Number
    """The GPUs' time for a step's first prompt, and for each further one."""
    pooled_s: Number
    """The part of a prompt's time that the ranks share, so that it follows their mean load and not the fullest's."""
    launching_s: Number
    host_s: Number
    slowed_s: Number
    """The part of `alone_s` that the power limit adds."""

    def gpu_s(self, prompts: Number, evenness: Number = 1) -> Number:
        """The fullest rank has `prompts`, and the mean one `evenness` times as many."""
        pooled_s = self.pooled_s + minimum(self.pooled_s, self.further_s) * (prompts - 1)
        return self.alone_s + self.further_s * (prompts - 1) - (1 - evenness) * pooled_s

    def idle_s(self, prompts: Number) -> Number:
        """While the GPUs wait for the host."""
        return maximum(self.launching_s - self.gpu_s(prompts), 0) + self.host_s

    def step_s(self, prompts: Number, evenness: Number = 1) -> Number:
        return maximum(self.gpu_s(prompts, evenness), self.launching_s) + self.host_s


class Decode(NamedTuple):
    totals: StepTotals
    sequences: Number
    """The sequences of the fullest attention-DP rank."""
    tokens_per_step: Number
    power: PowerModel
    draft_tokens: Number = 0
    busy_stages_share: Number = 1
    """A pipeline with fewer sequences than stages leaves some of them idle."""

    def host_s(self, engine: Engine) -> Number:
        return (engine.host_step_us + engine.host_sequence_us * self.sequences * (1 + self.draft_tokens)) * 1e-6

    def step_s(self, engine: Engine) -> Number:
        return self.governed(engine).seconds + self.host_s(engine)

    def governed(self, engine: Engine) -> Governed:
        return self.totals.governed(self.power, decode_scales(engine))

    def slowed_s(self, engine: Engine) -> Number:
        """The part of a step that the power limit adds."""
        run = self.governed(engine)
        return run.seconds - run.free_s

    def draw(self, engine: Engine) -> Draw:
        """The mean GPU's over a whole step, in part of which it waits for the host."""
        run = self.governed(engine)
        busy_share = self.busy_stages_share * run.seconds / (run.seconds + self.host_s(engine))
        return run.draw(self.power, self.totals.demand.work).times(busy_share)

    def mixing_s(self, engine: Engine) -> Number:
        """What it adds to run in one step with a prompt."""
        return self.totals.expert_layers * engine.mixed_experts_us * 1e-6

    def shareable_s(self, engine: Engine) -> Number:
        """The weight reads and the launches, which a prompt in the same step pays for anyway."""
        return self.totals.shareable().seconds(decode_scales(engine))


def price_prefill(
    worker: Worker, isl: float, ranks: int, users: float, tail: Tail | None = None, deepest_of: int = 1
) -> tuple[Prefill, PricedStep]:
    """Each of `ranks` has up to `users` prompts. The step that is returned is that of `Prefill.alone`.

    With a `tail`, the steps are those of the slowest among `deepest_of` ranks that all have a chunk.
    """
    chunks = chunk_count(worker, isl, tail)
    most = max(1, min(worker.chunk_tokens / chunk_length(worker, isl, tail), users))

    def step_of(prompts: float) -> PricedStep:
        chunk = middle_chunk(worker, isl, prompts, ranks, tail)
        return prefill_step(worker, deepest_chunk(chunk, tail, deepest_of) if tail else chunk)

    step = step_of(1)
    full = step_of(most) if most > 1 else step
    power = serving_power(worker.device, worker.precision.weights)
    return Prefill(step.totals, full.totals, most, chunks, worker.layout.pp, power, ranks, step.totals), step


def price_decode(worker: Worker, running: int, context: float, speculation: Speculation) -> tuple[Decode, PricedStep]:
    return _even_decode(worker.device, worker, running, context, speculation)


@cached_cost
def _even_decode(
    _device: Device, worker: Worker, running: int, context: float, speculation: Speculation
) -> tuple[Decode, PricedStep]:
    return price_uneven_decode(worker, ceil(running / worker.layout.attn_dp), running, context, speculation)


def price_uneven_decode(
    worker: Worker, sequences: int, running: int, context: float, speculation: Speculation
) -> tuple[Decode, PricedStep]:
    """The fullest attention-DP rank has `sequences` of the `running`. An idle rank runs a dummy, to stay in step."""
    running = max(running, worker.layout.attn_dp * min(sequences, worker.layout.pp))
    batch, number = micro_batches(worker, sequences, running, context, speculation.draft_tokens)
    step = decode_step(worker, batch, speculation.draft_tokens)
    power, busy_share = serving_power(worker.device, worker.precision.weights), number / worker.layout.pp
    return Decode(
        step.totals, sequences, speculation.tokens_per_step, power, speculation.draft_tokens, busy_share
    ), step


def mean_lengths(workload: Workload, length_spread: float) -> tuple[float, float]:
    """Lengths are uniform from 1 - `length_spread` to 1 times the workload's."""
    if workload.tail:
        return workload.tail.isl, workload.tail.osl
    share = 1 - length_spread / 2
    return max(workload.isl * share, 1), max(workload.osl * share, 1)


def running_lengths(workload: Workload, length_spread: float) -> tuple[float, float]:
    """The mean lengths of the requests in flight, among which a tail's long answers are more common."""
    tail = workload.tail
    return (tail.running_isl, tail.running_osl) if tail else mean_lengths(workload, length_spread)


def decode_context(worker: Worker, workload: Workload, length_spread: float, running: int) -> float:
    """The mean tokens before a sequence's new one, on the attention-DP rank that has the most of them."""
    isl, osl = running_lengths(workload, length_spread)
    context, tail = isl + osl / 2 - 1, workload.tail
    if not tail:
        return context
    ranks = worker.layout.attn_dp
    return slowest_context(context, tail, ceil(running / ranks / worker.layout.pp), min(running, ranks))


def admitted(worker: Worker, workload: Workload, length_spread: float) -> int:
    """How many requests run at once. The rest wait for room in the KV cache."""
    (isl, osl), concurrency = running_lengths(workload, length_spread), workload.concurrency
    # An engine that never preempts reserves a request's whole length. The others take pages as it grows.
    reserves = PREEMPTION[worker.device.settings.engine] == "none"
    room = worker.room(ceil(isl) + ceil(osl if reserves else osl / 2))
    # A measured worker that seems to have no room at all ran anyway, so its memory is not as we count it.
    return min(concurrency, int(room) * worker.layout.attn_dp) if room >= 1 else concurrency
