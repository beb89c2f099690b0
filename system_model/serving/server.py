"""One worker's scheduler: continuous batching, chunked prefill, and preemption when the pages run out."""

from array import array
from collections import deque
from collections.abc import Callable, Generator
from math import ceil
from typing import NamedTuple, Protocol

import simpy

from ..constants.assumed_serving import MOST_MERGED_STEPS
from ..power.draw import Draw
from ..workloads.session import PREFIX_BLOCK_TOKENS
from .kv_cache import BLOCK_PAGES, Tier
from .pipes import transfer
from .plan import Pool
from .rank import Chunk, Rank, Waiting
from .sequence import Ledger, SequenceState
from .steps import Decoding, Step

BURST_FIELDS = ("start_s", "seconds", "watts", "steps", "prompt_tokens", "sequences", "clock_share")


class Traffic(Protocol):
    """What a worker needs of the cluster."""

    env: simpy.Environment
    ledger: Ledger

    def hand_over(self, sequence: SequenceState, source: Rank) -> None: ...
    def finish(self, sequence: SequenceState) -> None: ...


class _Lagging(NamedTuple):
    """A prompt that has arrived, but that the scheduler sees only after the steps it has already planned."""

    due_step: int
    rank: Rank
    sequence: SequenceState


class Server:
    def __init__(self, name: str, domain: int, pool: Pool, traffic: Traffic, storage: Tier | None) -> None:
        self.name, self.domain, self.pool = name, domain, pool
        self._traffic, self._env, self._ledger = traffic, traffic.env, traffic.ledger
        self.ranks = [Rank(self, storage) for _ in range(pool.worker.layout.attn_dp)]
        self.bursts = array("d")
        """`BURST_FIELDS` for each run of steps."""
        self.joules = [0.0] * len(Draw._fields)
        """The energy above idle, for each field of `Draw`."""
        self._new_prompts: list[tuple[Rank, SequenceState]] = []
        self._lagging: deque[_Lagging] = deque()
        self._preempts = pool.preemption != "none"
        self._step_count = 0
        self._pipeline_empty_s = 0.0
        self._prefill_by_step: int | None = None
        self._woken = self._env.event()
        self._env.process(self._run())

    def wake(self) -> None:
        if not self._woken.triggered:
            self._woken.succeed()

    def take_prompt(self, sequence: SequenceState, rank: Rank) -> None:
        rank.expect(sequence)
        self._new_prompts.append((rank, sequence))
        self.wake()

    def _run(self) -> Generator[simpy.Event, None, None]:
        env = self._env
        while True:
            if self._woken.triggered:
                self._woken = env.event()
            steps, chunks = self._schedule()
            decoding, start_s = self._decoding(steps), env.now
            if chunks:
                step = self.pool.pricer.prefill([[chunk.tokens for chunk in each] for each in chunks], decoding)
                self._after(self._enter_pipeline(step), lambda chunks=chunks: self._prefilled(chunks))
                yield env.timeout(step.seconds)
            elif decoding:
                step = self.pool.pricer.decode(decoding)
                run = env.timeout(steps * step.seconds)
                yield run if steps == 1 else run | self._woken
                if not run.processed:  # something new can join after the step that is under way
                    steps = min(max(ceil((env.now - start_s) / step.seconds), 1), steps)
                    yield env.timeout(max(start_s + steps * step.seconds - env.now, 0))
            elif self._lagging:  # the last running sequence was preempted
                continue
            else:
                yield self._woken
                continue
            self._step_count += steps
            self._record(start_s, step, steps, sum(chunk.tokens.new for each in chunks for chunk in each), decoding)
            for rank in self.ranks:
                if rank.decoding:
                    self._decoded(rank, steps)

    def _after(self, delay_s: float, action: Callable[[], None]) -> None:
        self._env.timeout(max(delay_s, 0)).callbacks.append(lambda _: action())

    def _enter_pipeline(self, step: Step) -> float:
        """The time until a step's chunks leave the last stage. A short step cannot pass a long one ahead of it."""
        stages, now_s = self.pool.worker.layout.pp, self._env.now
        latency_s = step.latency_s
        if stages > 1:
            latency_s = max(latency_s, self._pipeline_empty_s + step.latency_s / stages - now_s)
            self._pipeline_empty_s = now_s + latency_s
        return latency_s

    def _schedule(self) -> tuple[int, list[list[Chunk]]]:
        """How many steps can run before the batch changes, and each rank's pieces of prompts."""
        for rank in self.ranks:
            if rank.arrived:
                rank.decoding += rank.arrived
                rank.arrived.clear()
        lagging_steps = self._queue_prompts()
        for rank in self.ranks:
            # Running sequences get their next page before any new one is admitted.
            spare_pages = max(self._make_room(rank), len(rank.decoding)) if rank.decoding and self._preempts else 0
            while rank.waiting and self._admit(rank, spare_pages):
                rank.waiting.popleft()
        steps = self._steps_before_prefill()
        if steps <= 0:
            return 1, [rank.take_chunks(self.pool.worker.chunk_tokens) for rank in self.ranks]
        steps = min(steps, lagging_steps)
        for rank in self.ranks:
            if rank.decoding and steps > 1:
                steps = min(steps, *(each.request.output_tokens - each.generated_tokens for each in rank.decoding))
                while steps > 1 and self._preempts and self._growth(rank, steps) > rank.cache.available_pages:
                    steps //= 2
        return steps, []

    def _queue_prompts(self) -> int:
        """A running engine has scheduled its next steps already. Returns the steps until the next prompt is seen."""
        if not self._new_prompts and not self._lagging:
            return MOST_MERGED_STEPS
        sequences = max(len(rank.decoding) for rank in self.ranks)
        # On average, half of one of those steps has passed since the prompt came.
        due_step = self._step_count + int(min(self.pool.arrivals.waited_steps, sequences) * self.pool.tokens_per_step)
        self._lagging.extend(_Lagging(due_step, *each) for each in self._new_prompts)
        self._new_prompts.clear()
        while self._lagging and (self._lagging[0].due_step <= self._step_count or not sequences):
            _, rank, sequence = self._lagging.popleft()
            rank.waiting.append(Waiting(sequence))
        return self._lagging[0].due_step - self._step_count if self._lagging else MOST_MERGED_STEPS

    def _steps_before_prefill(self) -> int:
        """One rank's prompt stalls them all, so on a busy worker it waits a while for the others to have one."""
        ready = [bool(rank.prefilling) for rank in self.ranks]
        if not any(ready):
            self._prefill_by_step = None
            return MOST_MERGED_STEPS
        if self._prefill_by_step is None:
            held_steps = round(self.pool.arrivals.balancing_steps * self.pool.tokens_per_step)
            busy = self.pool.role == "worker" and all(rank.decoding for rank in self.ranks)
            self._prefill_by_step = self._step_count + (held_steps if busy else 0)
        if all(ready) or not any(rank.decoding for rank in self.ranks):
            self._prefill_by_step = self._step_count
        return self._prefill_by_step - self._step_count

    def _growth(self, rank: Rank, steps: int) -> int:
        pages, held = self.pool.paging.pages, rank.held
        return sum([pages(sequence.context + steps) - held[sequence].pages for sequence in rank.decoding])

    def _make_room(self, rank: Rank) -> int:
        """Preempt the newest sequences until the rest can take a step. Returns the pages that the step will take."""
        while (growth := self._growth(rank, 1)) > rank.cache.available_pages:
            sequence = rank.decoding.pop()
            allocation = rank.held.pop(sequence)
            rank.cache.release(allocation)
            sequence.preemptions += 1
            if swapped := self.pool.preemption == "swap" and rank.cache.host.swap_out(allocation.pages):
                transfer(self._env.now, (rank.pipes["host"], allocation.pages * self.pool.paging.page_bytes))
                self._ledger.swaps += 1
            else:
                self._ledger.recomputations += 1
                self._ledger.discarded_tokens += sequence.context
            rank.waiting.appendleft(Waiting(sequence, None, allocation.pages if swapped else 0))
        return growth

    def _admit(self, rank: Rank, spare_pages: int) -> bool:
        """Give the first waiting sequence its pages, and fetch whatever cache it already has."""
        sequence, source, swapped_pages = rank.waiting[0]
        pool, cache, now_s = self.pool, rank.cache, self._env.now
        if len(rank.held) >= pool.settings.max_batch:
            return False
        needs_prefill = not (source or swapped_pages)
        # A prompt looks for its prefix only when its turn has come, since those ahead of it may compute it.
        if needs_prefill and rank.unchunked_tokens >= pool.worker.chunk_tokens:
            return False
        # A prompt's last token is always computed, since it gives the next.
        reusable = sequence.blocks[: (sequence.context - 1) // PREFIX_BLOCK_TOKENS] if needs_prefill else ()
        resident = cache.resident(reusable)
        tokens = sequence.context + 1
        if not self._preempts and pool.role != "prefill":  # it is admitted only with the pages to finish
            tokens = sequence.request.input_tokens + sequence.request.output_tokens
        allocation = cache.admit(pool.paging.pages(tokens), reusable[:resident], spare_pages)
        if allocation is None:
            return False
        rank.held[sequence] = allocation
        if source:
            ready_s = self._fetch_cache(sequence, source, rank)
            self._after(ready_s - now_s, lambda: self._cache_arrived(sequence, source, rank))
        elif swapped_pages:
            cache.host.swapped_pages -= swapped_pages
            ready_s = transfer(now_s, (rank.pipes["host"], swapped_pages * pool.paging.page_bytes))
            self._after(ready_s - now_s, lambda: self._join(sequence, rank.arrived))
        else:
            self._reuse(sequence, rank, resident, *cache.spilled(reusable[resident:]))
        return True

    def _reuse(self, sequence: SequenceState, rank: Rank, resident: int, from_host: int, from_storage: int) -> None:
        ledger, now_s, block_bytes = self._ledger, self._env.now, BLOCK_PAGES * self.pool.paging.page_bytes
        ledger.reused_gpu_tokens += resident * PREFIX_BLOCK_TOKENS
        ledger.reused_host_tokens += from_host * PREFIX_BLOCK_TOKENS
        ledger.reused_storage_tokens += from_storage * PREFIX_BLOCK_TOKENS
        sequence.computed_tokens = (resident + from_host + from_storage) * PREFIX_BLOCK_TOKENS
        if not sequence.preemptions:
            sequence.reused_tokens = sequence.computed_tokens
        fetches = {"host": from_host, "storage": from_storage}
        if ready := [transfer(now_s, (rank.pipes[name], n * block_bytes)) for name, n in fetches.items() if n]:
            self._after(max(ready) - now_s, lambda: self._join(sequence, rank.prefilling))
        else:
            rank.prefilling.append(sequence)

    def _fetch_cache(self, sequence: SequenceState, source: Rank, rank: Rank) -> float:
        link = self.pool.kv_link if source.server.domain == self.domain else "network"
        pagings = (source.server.pool.paging, self.pool.paging)
        sizes = (paging.pages(sequence.request.input_tokens) * paging.page_bytes for paging in pagings)
        return transfer(self._env.now, *zip((source.pipes[link], rank.pipes[link]), sizes, strict=True))

    def _cache_arrived(self, sequence: SequenceState, source: Rank, rank: Rank) -> None:
        source.release(sequence)
        sequence.first_token_s = self._env.now
        self._join(sequence, rank.arrived)

    def _join(self, sequence: SequenceState, queue: deque[SequenceState]) -> None:
        queue.append(sequence)
        self.wake()

    def _decoding(self, steps: int) -> Decoding | None:
        batches = [rank.decoding for rank in self.ranks if rank.decoding]
        if not batches:
            return None
        sequences, tokens = max(map(len, batches)), max(sum(each.context for each in batch) for batch in batches)
        return Decoding.rounded(sequences, sum(map(len, batches)), tokens / sequences + (steps - 1) / 2)

    def _prefilled(self, chunks: list[list[Chunk]]) -> None:
        for rank, pieces in zip(self.ranks, chunks, strict=True):
            for sequence, (new, past) in pieces:
                if past + new == sequence.context:
                    self._prompt_done(sequence, rank)

    def _prompt_done(self, sequence: SequenceState, rank: Rank) -> None:
        rank.cache.share(rank.held[sequence], sequence.blocks)
        sequence.generate(1)
        self._ledger.generated_tokens += 1
        if sequence.generated_tokens == 1:
            sequence.first_token_s = self._env.now
            rank.fulfil(sequence)
        if sequence.generated_tokens == sequence.request.output_tokens:
            rank.release(sequence)
            self._traffic.finish(sequence)
        elif self.pool.role == "prefill":
            self._traffic.hand_over(sequence, rank)
        else:
            self._join(sequence, rank.arrived)

    def _decoded(self, rank: Rank, steps: int) -> None:
        running, pages = [], self.pool.paging.pages
        for sequence in rank.decoding:
            sequence.generate(steps)
            if (needed := pages(sequence.context)) > rank.held[sequence].pages:
                rank.cache.grow(rank.held[sequence], needed)
            if sequence.generated_tokens < sequence.request.output_tokens:
                running.append(sequence)
            else:
                rank.release(sequence)
                self._traffic.finish(sequence)
        rank.decoding = running

    def _record(self, start_s: float, step: Step, steps: int, prompt_tokens: int, decoding: Decoding | None) -> None:
        gpus, seconds = self.pool.worker.layout.gpus, steps * step.seconds
        sequences = decoding.all_sequences if decoding else 0
        self.bursts.extend((start_s, seconds, gpus * sum(step.draw), steps, prompt_tokens, sequences, step.clock_share))
        self.joules = [so_far + gpus * watts * seconds for so_far, watts in zip(self.joules, step.draw, strict=True)]
        self._ledger.prefilled_tokens += prompt_tokens
        self._ledger.generated_tokens += steps * sequences
