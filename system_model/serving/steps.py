"""A step's time and power, at the highest clock that the power limit allows."""

from collections.abc import Sequence
from functools import lru_cache
from math import log
from typing import NamedTuple

from ..constants.assumed_serving import CONTEXT_RATIO
from ..forward.step import forward_pass, work_of
from ..forward.worker import Worker
from ..inference.passes import prefill_step
from ..inference.phases import Decode, price_uneven_decode
from ..inference.speculation import Speculation
from ..inference.step_time import prefill_scales
from ..power.draw import Draw, serving_power
from ..workloads.batch import Batch


class ChunkTokens(NamedTuple):
    """A piece of a prompt."""

    new: int
    past: int


Chunks = Sequence[ChunkTokens]
"""What one rank prefills in a step."""


class Decoding(NamedTuple):
    sequences: int
    """The sequences of the fullest attention-DP rank."""
    all_sequences: int
    context: int

    @classmethod
    def rounded(cls, sequences: int, all_sequences: int, context: float) -> "Decoding":
        return cls(sequences, all_sequences, round(CONTEXT_RATIO ** round(log(context, CONTEXT_RATIO))))


class Step(NamedTuple):
    seconds: float
    """The time until the worker can begin another step."""
    latency_s: float
    """The time until its results leave the pipeline's last stage."""
    draw: Draw
    clock_share: float


class StepPricer:
    """Prices the steps of a pool's workers. A step gives each sequence one token, so speculation shortens it."""

    def __init__(self, worker: Worker, speculation: Speculation, prefill_duty: float) -> None:
        self._worker, self._speculation, self._prefill_duty = worker, speculation, prefill_duty
        self._engine, self._power = worker.device.engine, serving_power(worker.device, worker.precision.weights)
        self._decode = lru_cache(100_000)(self._price_decode)

    def decode(self, decoding: Decoding) -> Step:
        return self._decode(decoding)[1]

    def prefill(self, ranks: Sequence[Chunks], decoding: Decoding | None) -> Step:
        """The running requests add their own step, less what the prompts pay for anyway."""
        step, engine = self._prompts([_as_one_batch(chunks) for chunks in ranks if chunks]), self._engine
        if not decoding:
            return step
        priced, alone = self._decode(decoding)
        saved_s = min(priced.shareable_s(engine), step.seconds)
        added_s = alone.seconds - saved_s + priced.mixing_s(engine) / self._worker.layout.pp
        seconds = step.seconds + added_s
        share = max(added_s, 0) / seconds
        draw = step.draw.times(1 - share).plus(alone.draw.times(share))
        return Step(seconds, step.latency_s + added_s, draw, (1 - share) * step.clock_share + share * alone.clock_share)

    def _price_decode(self, decoding: Decoding) -> tuple[Decode, Step]:
        priced, _ = price_uneven_decode(self._worker, *decoding, self._speculation)
        whole_s, clock_share = priced.step_s(self._engine), priced.governed(self._engine).clock_share
        return priced, Step(whole_s / priced.tokens_per_step, whole_s, priced.draw(self._engine), clock_share)

    def _prompts(self, batches: list[Batch]) -> Step:
        """Attention-DP ranks wait for the slowest: the one with the most tokens, or with the most attention."""
        worker, engine, tokens = self._worker, self._engine, sum(batch.tokens for batch in batches)
        fullest = dict.fromkeys([
            max(batches, key=lambda batch: batch.tokens),
            max(batches, key=lambda batch: batch.tokens * (batch.past_tokens + batch.new_tokens / 2)),
        ])  # fmt: skip
        priced = [
            prefill_step(worker, each._replace(all_sequences=tokens / each.new_tokens)).totals for each in fullest
        ]
        runs = [(each.governed(self._power, prefill_scales(engine)), each) for each in priced]
        run, totals = max(runs, key=lambda pair: pair[0].seconds)
        latency_s = (
            max(run.seconds, priced[0].kernel_count * engine.eager_kernel_us * 1e-6) + engine.host_step_us * 1e-6
        )
        busy_w = run.draw(self._power, totals.demand.work)
        if (ranks := worker.layout.attn_dp) > 1:
            # Time is set by the fullest rank, and energy by the mean one.
            mean = (batch._replace(sequences=batch.all_sequences / ranks) for batch in batches)
            of_mean = run._replace(busy_share=run.busy_share * tokens / ranks / max(batch.tokens for batch in batches))
            busy_w = min(
                busy_w, of_mean.draw(self._power, work_of(worker.device, forward_pass(worker, *mean))), key=sum
            )
        draw = busy_w.times(self._prefill_duty * run.seconds / latency_s)
        return Step(latency_s / worker.layout.pp / self._prefill_duty, latency_s, draw, run.clock_share)


def _as_one_batch(chunks: Chunks) -> Batch:
    """One attention kernel takes them all. Equal sequences stand for them, with as many tokens and as many scores."""
    tokens = sum(new for new, _ in chunks)
    new_tokens = sum(new * new for new, _ in chunks) / tokens
    sequences = tokens / new_tokens
    return Batch(sequences, sequences, new_tokens, sum(new * past for new, past in chunks) / tokens)
