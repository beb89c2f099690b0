"""A worker's prefill and decode steps: priced once here, then combined with any engine's constants.

The fields of `Prefill` and `Decode` are plain numbers in an estimate, and arrays with an entry for each row in a fit.
"""

from math import ceil
from typing import NamedTuple

from ..costs.numbers import Number, larger
from .engine import Engine, StepSums, sum_step
from .step import Batch, Operation, step
from .worker import Worker, Workload


class Speculation(NamedTuple):
    draft_tokens: int = 0
    acceptance: float = 0.0
    """The chance that a drafted token is accepted, given that those before it were."""

    @property
    def tokens_per_step(self) -> float:
        return sum(self.acceptance**position for position in range(self.draft_tokens + 1))


NO_SPECULATION = Speculation()


class Prefill(NamedTuple):
    """On one attention-DP rank, with the others in step."""

    alone: StepSums
    """The middle chunk of one prompt, which stands for all its chunks."""
    full: StepSums
    """A step of `most_prompts`."""
    most_prompts: Number
    chunks: Number
    stages: Number

    def gpu_s(self, engine: Engine, prompts: Number) -> Number:
        alone = self.alone.seconds(engine)
        return alone + (self.full.seconds(engine) - alone) * (prompts - 1) / larger(self.most_prompts - 1, 1)

    def step_s(self, engine: Engine, prompts: Number) -> Number:
        launching = self.alone.kernels * engine.eager_kernel_us * 1e-6
        return larger(self.gpu_s(engine, prompts), launching) + engine.host_step_us * 1e-6

    @property
    def latency_steps(self) -> Number:
        """A prompt's chunks follow each other down the pipeline."""
        return (self.chunks + self.stages - 1) / self.stages

    @property
    def occupied_steps(self) -> Number:
        return self.chunks / self.stages


class Decode(NamedTuple):
    sums: StepSums
    sequences: Number
    """On the fullest attention-DP rank."""
    tokens_per_step: Number

    def host_s(self, engine: Engine) -> Number:
        return (engine.host_step_us + engine.host_sequence_us * self.sequences) * 1e-6

    def step_s(self, engine: Engine) -> Number:
        return self.sums.seconds(engine) + self.host_s(engine)


def price_prefill(worker: Worker, isl: float, ranks: int, users: float) -> tuple[Prefill, list[Operation]]:
    """For `ranks` that each have up to `users` prompts. The operations are those of `Prefill.alone`."""
    budget = worker.device.constants.prefill_chunk_tokens
    chunks, most = ceil(isl / budget), max(1, int(min(budget / isl, users)))
    new, past = isl / chunks, (isl - isl / chunks) / 2
    operations = _kernels(worker, Batch(1, ranks, new, past, decode=False))
    alone = sum_step(operations)
    full = sum_step(_kernels(worker, Batch(most, most * ranks, new, past, decode=False))) if most > 1 else alone
    return Prefill(alone, full, most, chunks, worker.layout.pp), operations


def price_decode(
    worker: Worker, running: int, context: float, speculation: Speculation
) -> tuple[Decode, list[Operation]]:
    sequences = ceil(running / worker.layout.attn_dp)
    # A pipeline keeps its stages busy with one micro-batch each.
    micro_batches = min(worker.layout.pp, sequences)
    batch = Batch(ceil(sequences / micro_batches), ceil(running / micro_batches), 1, context, decode=True)
    operations = _kernels(worker, batch)
    if drafts := speculation.draft_tokens:
        # Each drafted token takes one average layer and the output head, as a multi-token prediction module does.
        depth = len(worker.model.layers)
        drafting = [
            each._replace(repeats=each.repeats * drafts / (1 if each.name == "output_head" else depth))
            for each in operations
        ]
        operations = _kernels(worker, batch._replace(new_tokens=1 + drafts)) + drafting
    return Decode(sum_step(operations), sequences, speculation.tokens_per_step), operations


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


def _kernels(worker: Worker, batch: Batch) -> list[Operation]:
    return [operation for operation in step(worker, batch) if operation.name != "host"]
