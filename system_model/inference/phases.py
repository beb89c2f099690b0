"""A worker's prefill and decode steps: priced once here, then combined with any engine's constants.

The fields of `Prefill` and `Decode` are plain numbers in an estimate, and arrays with an entry for each row in a fit.
"""

from math import ceil
from typing import NamedTuple

from ...common.errors import require_counts, require_range
from ..costs.device import Device, remembered
from ..costs.numbers import Number, larger
from .batch import Batch
from .engine import Engine
from .roofline import add_rooflines
from .step import Operation, draft_step, step
from .step_time import StepSums, decode_scales, named_seconds, prefill_scales, sum_step
from .worker import Worker, Workload

_MAX_DRAFT_TOKENS = 64


class Speculation(NamedTuple):
    draft_tokens: int = 0
    acceptance: float = 0.0
    """The chance that a drafted token is accepted, given that those before it were."""

    @property
    def tokens_per_step(self) -> float:
        return sum(self.acceptance**position for position in range(self.draft_tokens + 1))


NO_SPECULATION = Speculation()


def checked_speculation(draft_tokens: int, acceptance: float) -> Speculation:
    require_range("draft_tokens", draft_tokens, 0, _MAX_DRAFT_TOKENS)
    require_counts(_MAX_DRAFT_TOKENS, draft_tokens=draft_tokens or None)
    require_range("acceptance", acceptance, 0, 1)
    return Speculation(int(draft_tokens), acceptance)


class Kernels(NamedTuple):
    """A step as it was priced, kept to explain an answer."""

    operations: list[Operation]
    rooflines: dict[str, float]


class Phase(NamedTuple):
    kernels: Kernels
    scales: StepSums
    steps: float
    """How many times the kernels run in one TTFT or TPOT."""
    extra_s: dict[str, float]

    @property
    def seconds(self) -> dict[str, float]:
        """By name; they add up to the TTFT or the TPOT."""
        return {name: self.steps * s for name, s in named_seconds(*self.kernels, self.scales).items()} | self.extra_s


class Prefill(NamedTuple):
    """On one attention-DP rank, with the others in step."""

    alone: StepSums
    """The middle chunk of one prompt, which stands for all its chunks."""
    full: StepSums
    """A step of `most_prompts`."""
    most_prompts: Number
    chunks: Number
    stages: Number

    def times(self, engine: Engine) -> "PrefillTimes":
        scales = prefill_scales(engine)
        alone_s = self.alone.seconds(scales)
        further_s = (self.full.seconds(scales) - alone_s) / larger(self.most_prompts - 1, 1)
        launching_s = self.alone.kernels * engine.eager_kernel_us * 1e-6
        return PrefillTimes(alone_s, further_s, launching_s, engine.host_step_us * 1e-6)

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
    launching_s: Number
    host_s: Number

    def gpu_s(self, prompts: Number) -> Number:
        return self.alone_s + self.further_s * (prompts - 1)

    def idle_s(self, prompts: Number) -> Number:
        """While the GPUs wait for the host."""
        return larger(self.launching_s - self.gpu_s(prompts), 0) + self.host_s

    def step_s(self, prompts: Number) -> Number:
        return self.gpu_s(prompts) + self.idle_s(prompts)


class Decode(NamedTuple):
    sums: StepSums
    sequences: Number
    """On the fullest attention-DP rank."""
    tokens_per_step: Number

    def host_s(self, engine: Engine) -> Number:
        return (engine.host_step_us + engine.host_sequence_us * self.sequences) * 1e-6

    def step_s(self, engine: Engine) -> Number:
        return self.sums.seconds(decode_scales(engine)) + self.host_s(engine)


def price_prefill(worker: Worker, isl: float, ranks: int, users: float) -> tuple[Prefill, Kernels]:
    """For `ranks` that each have up to `users` prompts. The kernels are those of `Prefill.alone`."""
    budget = worker.device.constants.prefill_chunk_tokens
    chunks, most = ceil(isl / budget), max(1, int(min(budget / isl, users)))
    new, past = isl / chunks, (isl - isl / chunks) / 2
    operations = step(worker, Batch(1, ranks, new, past))
    alone = sum_step(operations)
    full = sum_step(step(worker, Batch(most, most * ranks, new, past))) if most > 1 else alone
    return Prefill(alone, full, most, chunks, worker.layout.pp), Kernels(operations, {})


def price_decode(worker: Worker, running: int, context: float, speculation: Speculation) -> tuple[Decode, Kernels]:
    return price_uneven_decode(worker, ceil(running / worker.layout.attn_dp), running, context, speculation)


def micro_batch(worker: Worker, sequences: int, running: int, context: float) -> tuple[Batch, int]:
    """A pipeline keeps its stages busy with one micro-batch each. Also how many there are."""
    count = min(worker.layout.pp, sequences)
    return Batch(ceil(sequences / count), ceil(running / count), 1, context, decode=True), count


def price_uneven_decode(
    worker: Worker, sequences: int, running: int, context: float, speculation: Speculation
) -> tuple[Decode, Kernels]:
    """The fullest attention-DP rank has `sequences` of the `running`."""
    batch = micro_batch(worker, sequences, running, context)[0]
    sums, kernels = _decode_sums(worker.device, worker, batch, speculation.draft_tokens)
    return Decode(sums, sequences, speculation.tokens_per_step), kernels


@remembered
def _decode_sums(_: Device, worker: Worker, batch: Batch, drafts: int) -> tuple[StepSums, Kernels]:
    kernels = decode_kernels(worker, batch._replace(new_tokens=1 + drafts))
    if drafts:
        kernels.operations.extend(each._replace(repeats=each.repeats * drafts) for each in draft_step(worker, batch))
        add_rooflines(kernels.rooflines, worker, worker.draft_parts, batch, drafts)
    return sum_step(*kernels), kernels


def decode_kernels(worker: Worker, batch: Batch) -> Kernels:
    kernels = Kernels(step(worker, batch), {})
    add_rooflines(kernels.rooflines, worker, worker.parts, batch)
    return kernels


def mean_lengths(workload: Workload, length_spread: float) -> tuple[float, float]:
    """Lengths are uniform from 1 - `length_spread` to 1 times the workload's."""
    share = 1 - length_spread / 2
    return max(workload.isl * share, 1), max(workload.osl * share, 1)


def admitted(worker: Worker, isl: float, osl: float, concurrency: int, engine: str) -> int:
    """How many requests run at once. The rest wait for room in the KV cache."""
    # TensorRT-LLM reserves a request's whole length; the others take pages as it grows.
    held = Workload(ceil(isl), ceil(osl if engine == "trtllm" else osl / 2), 1)
    memory = worker.memory(held)
    room = (worker.device.usable_memory_bytes - memory.weights - memory.activations) // max(memory.kv_cache, 1)
    # A measured worker that seems to have no room at all ran anyway, so its memory is not as we count it.
    return min(concurrency, int(room) * worker.layout.attn_dp) if room >= 1 else concurrency
