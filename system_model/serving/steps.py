"""A step's time and power, at the highest clock that the power cap allows."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import log
from typing import NamedTuple

from ..constants.assumed_serving import CLOCK_SHARES, CONTEXT_RATIO
from ..constants.fitted_engines import Engine
from ..forward.worker import Worker
from ..hardware.schema import Parts
from ..inference.passes import MicroBatches, micro_batches, prefill_step
from ..inference.phases import Decode, price_uneven_decode
from ..inference.speculation import Speculation
from ..inference.step_time import prefill_scales
from ..power.draw import Draw, draw, idle_w
from ..power.work import pass_work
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

    def __init__(
        self, worker_at: Callable[[float], Worker], parts: Parts, engine: Engine, speculation: Speculation,
        cap_w: float | None, prefill_duty: float,
    ) -> None:  # fmt: skip
        self._worker_at = cache(worker_at)
        self._parts, self._engine, self._speculation, self._prefill_duty = parts, engine, speculation, prefill_duty
        self._room_w = None if cap_w is None else cap_w - idle_w(parts)
        self.decode = lru_cache(100_000)(lambda decoding: self._capped(lambda share: self._decode(decoding, share)))

    def prefill(self, ranks: Sequence[Chunks], decoding: Decoding | None) -> Step:
        """Attention-DP ranks wait for the slowest: the one with the most tokens, or with the most attention."""
        batches = [_as_one_batch(chunks) for chunks in ranks if chunks]
        tokens = sum(batch.tokens for batch in batches)
        fullest = {
            max(batches, key=lambda batch: batch.tokens),
            max(batches, key=lambda batch: batch.tokens * (batch.past_tokens + batch.new_tokens / 2)),
        }
        slowest = [batch._replace(all_sequences=tokens / batch.new_tokens) for batch in fullest]
        return self._capped(lambda share: self._mixed(slowest, batches, decoding, share))

    def _capped(self, price_at: Callable[[float], Step]) -> Step:
        room_w, chosen = self._room_w, price_at(1)
        if room_w is None or sum(chosen.draw) <= room_w:
            return chosen
        index = bisect_left(CLOCK_SHARES, True, 1, len(CLOCK_SHARES) - 1, key=lambda s: sum(price_at(s).draw) <= room_w)
        seconds, latency_s, watts, share = price_at(CLOCK_SHARES[index])
        stretch = max(sum(watts) / room_w, 1)  # below the lowest clock, the GPU pauses
        return Step(seconds * stretch, latency_s * stretch, watts.times(1 / stretch), share)

    def _price_decode(self, decoding: Decoding, clock_share: float) -> tuple[Decode, MicroBatches]:
        worker = self._worker_at(clock_share)
        priced, _ = price_uneven_decode(worker, *decoding, self._speculation)
        return priced, micro_batches(worker, *decoding, self._speculation.draft_tokens)

    def _decode(self, decoding: Decoding, clock_share: float) -> Step:
        priced, (batch, passes) = self._price_decode(decoding, clock_share)
        whole_s = priced.step_s(self._engine)
        work = pass_work(self._worker_at(clock_share), batch, passes=passes)
        seconds = whole_s / priced.tokens_per_step
        return Step(seconds, whole_s, draw(self._parts, work, whole_s, clock_share), clock_share)

    def _mixed(self, slowest: list[Batch], batches: list[Batch], decoding: Decoding | None, clock_share: float) -> Step:
        worker, engine = self._worker_at(clock_share), self._engine
        totals = [prefill_step(worker, batch).totals for batch in slowest]
        gpu_s = max(each.seconds(prefill_scales(engine)) for each in totals)
        latency_s = max(gpu_s, totals[0].kernel_count * engine.eager_kernel_us * 1e-6) + engine.host_step_us * 1e-6
        seconds = latency_s / worker.layout.pp / self._prefill_duty
        if decoding:
            priced, (batch, passes) = self._price_decode(decoding, clock_share)
            saved_s = min(priced.shareable_s(engine), seconds)
            added_s = (
                priced.step_s(engine) / priced.tokens_per_step - saved_s + priced.mixing_s(engine) / worker.layout.pp
            )
            seconds, latency_s = seconds + added_s, latency_s + added_s
            batches = [*batches, batch._replace(all_sequences=batch.all_sequences * passes)]
        watts = draw(self._parts, pass_work(worker, *batches), seconds, clock_share)
        return Step(seconds, latency_s, watts, clock_share)


def _as_one_batch(chunks: Chunks) -> Batch:
    """One attention kernel takes them all. Equal sequences stand for them, with as many tokens and as many scores."""
    tokens = sum(new for new, _ in chunks)
    new_tokens = sum(new * new for new, _ in chunks) / tokens
    sequences = tokens / new_tokens
    return Batch(sequences, sequences, new_tokens, sum(new * past for new, past in chunks) / tokens)
