"""One worker's scheduler: continuous batching, chunked prefill, and preemption when the pages run out."""

from array import array
from collections import deque
from collections.abc import Callable, Generator
from math import ceil
from typing import Protocol

import simpy

from ..workloads.session import PREFIX_BLOCK_TOKENS
from .flight import Flight, Ledger
from .kv_cache import BLOCK_PAGES, Tier
from .pipes import transfer
from .plan import Pool
from .rank import Chunk, Rank, Waiting
from .steps import Decoding, Step

# Decode steps that change nothing but the context are simulated as one, up to this many.
_MOST_TURNS = 128
_BALANCING_TURNS = 50
BURST_FIELDS = ("start_s", "seconds", "watts", "steps", "prompt_tokens", "sequences", "clock_share")


class Traffic(Protocol):
    """What a worker needs of the cluster."""

    env: simpy.Environment
    ledger: Ledger

    def hand_over(self, flight: Flight, source: Rank) -> None: ...
    def finish(self, flight: Flight) -> None: ...


class Server:
    def __init__(self, name: str, domain: int, pool: Pool, traffic: Traffic, storage: Tier | None) -> None:
        self.name, self.domain, self.pool = name, domain, pool
        self._traffic, self._env, self._ledger = traffic, traffic.env, traffic.ledger
        self.ranks = [Rank(self, storage) for _ in range(pool.worker.layout.attn_dp)]
        self.bursts = array("d")
        """`BURST_FIELDS` for each run of steps."""
        self.joules = [0.0] * 4
        """Above idle, for each field of `Draw`."""
        self._budget = pool.worker.device.constants.prefill_chunk_tokens
        self._new_prompts: list[tuple[Rank, Flight]] = []
        self._lagging: deque[tuple[int, Rank, Flight]] = deque()
        self._turn = 0
        self._prefill_by_turn: int | None = None
        self._woken = self._env.event()
        self._env.process(self._run())

    def wake(self) -> None:
        if not self._woken.triggered:
            self._woken.succeed()

    def take_prompt(self, flight: Flight, rank: Rank) -> None:
        rank.expect(flight)
        self._new_prompts.append((rank, flight))
        self.wake()

    def _run(self) -> Generator[simpy.Event, None, None]:
        env = self._env
        while True:
            if self._woken.triggered:
                self._woken = env.event()
            turns, chunks = self._schedule()
            decoding, start_s = self._decoding(turns), env.now
            if chunks:
                step = self.pool.pricer.prefill([[chunk[1:] for chunk in each] for each in chunks], decoding)
                self._after(step.latency_s, lambda chunks=chunks: self._prefilled(chunks))
                yield env.timeout(step.seconds)
            elif decoding:
                step = self.pool.pricer.decode(decoding)
                run = env.timeout(turns * step.seconds)
                yield run if turns == 1 else run | self._woken
                if not run.processed:  # something new can join after the step that is under way
                    turns = min(max(ceil((env.now - start_s) / step.seconds), 1), turns)
                    yield env.timeout(max(start_s + turns * step.seconds - env.now, 0))
            elif self._lagging:  # the last running sequence was preempted
                continue
            else:
                yield self._woken
                continue
            self._turn += turns
            self._record(start_s, step, turns, sum(chunk.new_tokens for each in chunks for chunk in each), decoding)
            for rank in self.ranks:
                if rank.decoding:
                    self._decoded(rank, turns)

    def _after(self, delay_s: float, action: Callable[[], None]) -> None:
        self._env.timeout(max(delay_s, 0)).callbacks.append(lambda _: action())

    def _schedule(self) -> tuple[int, list[list[Chunk]]]:
        """How many steps can run before the batch changes, and each rank's pieces of prompts."""
        for rank in self.ranks:
            if rank.arrived:
                rank.decoding += rank.arrived
                rank.arrived.clear()
        lagging_turns = self._queue_prompts()
        for rank in self.ranks:
            # Running sequences get their next page before any new one is admitted.
            growth = self._make_room(rank) if rank.decoding else 0
            while rank.waiting and self._admit(rank, max(growth, len(rank.decoding))):
                rank.waiting.popleft()
        turns = self._turns_before_prefill()
        if turns <= 0:
            return 1, [rank.take_chunks(self._budget) for rank in self.ranks]
        turns = min(turns, lagging_turns)
        for rank in self.ranks:
            if rank.decoding and turns > 1:
                turns = min(turns, *(each.request.output_tokens - each.generated_tokens for each in rank.decoding))
                while turns > 1 and self._growth(rank, turns) > rank.cache.available_pages:
                    turns //= 2
        return turns, []

    def _queue_prompts(self) -> int:
        """A running engine has scheduled its next steps already. Returns the steps until the next prompt is seen."""
        if not self._new_prompts and not self._lagging:
            return _MOST_TURNS
        sequences = max(len(rank.decoding) for rank in self.ranks)
        # On average, half of one of those steps has passed since the prompt came.
        due_turn = self._turn + int(min(self.pool.waited_steps, sequences) * self.pool.tokens_per_step)
        self._lagging.extend((due_turn, *each) for each in self._new_prompts)
        self._new_prompts.clear()
        while self._lagging and (self._lagging[0][0] <= self._turn or not sequences):
            _, rank, flight = self._lagging.popleft()
            rank.waiting.append(Waiting(flight))
        return self._lagging[0][0] - self._turn if self._lagging else _MOST_TURNS

    def _turns_before_prefill(self) -> int:
        """One rank's prompt stalls them all, so on a busy worker it waits a while for the others to have one."""
        ready = [bool(rank.prefilling) for rank in self.ranks]
        if not any(ready):
            self._prefill_by_turn = None
            return _MOST_TURNS
        if self._prefill_by_turn is None:
            busy = self.pool.role == "worker" and all(rank.decoding for rank in self.ranks)
            self._prefill_by_turn = self._turn + _BALANCING_TURNS * busy
        if all(ready) or not any(rank.decoding for rank in self.ranks):
            self._prefill_by_turn = self._turn
        return self._prefill_by_turn - self._turn

    def _growth(self, rank: Rank, turns: int) -> int:
        pages, held = self.pool.paging.pages, rank.held
        return sum(pages(flight.context + turns) - held[flight].pages for flight in rank.decoding)

    def _make_room(self, rank: Rank) -> int:
        """Preempt the newest sequences until the rest can take a step. Returns the pages that the step will take."""
        while (growth := self._growth(rank, 1)) > rank.cache.available_pages:
            flight = rank.decoding.pop()
            holding = rank.held.pop(flight)
            rank.cache.release(holding)
            flight.preemptions += 1
            if swapped := rank.cache.host.swap_out(holding.pages):
                transfer(self._env.now, (rank.pipes["host"], holding.pages * self.pool.paging.page_bytes))
                self._ledger.swaps += 1
            else:
                self._ledger.recomputations += 1
                self._ledger.discarded_tokens += flight.context
            rank.waiting.appendleft(Waiting(flight, None, holding.pages * swapped))
        return growth

    def _admit(self, rank: Rank, spare_pages: int) -> bool:
        """Give the first waiting sequence its pages, and fetch whatever cache it already has."""
        flight, source, swapped_pages = rank.waiting[0]
        pool, cache, now_s = self.pool, rank.cache, self._env.now
        if len(rank.held) >= pool.max_batch:
            return False
        needs_prefill = not (source or swapped_pages)
        # A prompt looks for its prefix only when its turn has come, since those ahead of it may compute it.
        if needs_prefill and rank.unchunked_tokens >= self._budget:
            return False
        # A prompt's last token is always computed, since it gives the next.
        reusable = flight.blocks[: (flight.context - 1) // PREFIX_BLOCK_TOKENS] if needs_prefill else ()
        resident = cache.resident(reusable)
        holding = cache.admit(pool.paging.pages(flight.context + 1), reusable[:resident], spare_pages)
        if holding is None:
            return False
        rank.held[flight] = holding
        if source:
            ready_s = self._fetch_cache(flight, source, rank)
            self._after(ready_s - now_s, lambda: self._cache_arrived(flight, source, rank))
        elif swapped_pages:
            cache.host.swapped_pages -= swapped_pages
            ready_s = transfer(now_s, (rank.pipes["host"], swapped_pages * pool.paging.page_bytes))
            self._after(ready_s - now_s, lambda: self._join(flight, rank.arrived))
        else:
            self._reuse(flight, rank, resident, *cache.spilled(reusable[resident:]))
        return True

    def _reuse(self, flight: Flight, rank: Rank, resident: int, from_host: int, from_storage: int) -> None:
        ledger, now_s, block_bytes = self._ledger, self._env.now, BLOCK_PAGES * self.pool.paging.page_bytes
        ledger.reused_gpu_tokens += resident * PREFIX_BLOCK_TOKENS
        ledger.reused_host_tokens += from_host * PREFIX_BLOCK_TOKENS
        ledger.reused_storage_tokens += from_storage * PREFIX_BLOCK_TOKENS
        flight.computed_tokens = (resident + from_host + from_storage) * PREFIX_BLOCK_TOKENS
        if not flight.preemptions:
            flight.reused_tokens = flight.computed_tokens
        fetches = {"host": from_host, "storage": from_storage}
        if ready := [transfer(now_s, (rank.pipes[name], n * block_bytes)) for name, n in fetches.items() if n]:
            self._after(max(ready) - now_s, lambda: self._join(flight, rank.prefilling))
        else:
            rank.prefilling.append(flight)

    def _fetch_cache(self, flight: Flight, source: Rank, rank: Rank) -> float:
        link = self.pool.kv_link if source.server.domain == self.domain else "network"
        pagings = (source.server.pool.paging, self.pool.paging)
        sizes = (paging.pages(flight.request.input_tokens) * paging.page_bytes for paging in pagings)
        return transfer(self._env.now, *zip((source.pipes[link], rank.pipes[link]), sizes, strict=True))

    def _cache_arrived(self, flight: Flight, source: Rank, rank: Rank) -> None:
        source.release(flight)
        flight.first_token_s = self._env.now
        self._join(flight, rank.arrived)

    def _join(self, flight: Flight, queue: deque[Flight]) -> None:
        queue.append(flight)
        self.wake()

    def _decoding(self, turns: int) -> Decoding | None:
        batches = [rank.decoding for rank in self.ranks if rank.decoding]
        if not batches:
            return None
        sequences, tokens = max(map(len, batches)), max(sum(each.context for each in batch) for batch in batches)
        return Decoding.rounded(sequences, sum(map(len, batches)), tokens / sequences + (turns - 1) / 2)

    def _prefilled(self, chunks: list[list[Chunk]]) -> None:
        for rank, pieces in zip(self.ranks, chunks, strict=True):
            for flight, new, past in pieces:
                if past + new == flight.context:
                    self._prompt_done(flight, rank)

    def _prompt_done(self, flight: Flight, rank: Rank) -> None:
        rank.cache.share(rank.held[flight], flight.blocks)
        flight.generated_tokens += 1
        self._ledger.generated_tokens += 1
        if flight.generated_tokens == 1:
            flight.first_token_s = self._env.now
            rank.fulfil(flight)
        if flight.generated_tokens == flight.request.output_tokens:
            rank.release(flight)
            self._traffic.finish(flight)
        elif self.pool.role == "prefill":
            self._traffic.hand_over(flight, rank)
        else:
            self._join(flight, rank.arrived)

    def _decoded(self, rank: Rank, turns: int) -> None:
        running, pages = [], self.pool.paging.pages
        for flight in rank.decoding:
            flight.generated_tokens += turns
            if (needed := pages(flight.context)) > rank.held[flight].pages:
                rank.cache.grow(rank.held[flight], needed)
            if flight.generated_tokens < flight.request.output_tokens:
                running.append(flight)
            else:
                rank.release(flight)
                self._traffic.finish(flight)
        rank.decoding = running

    def _record(self, start_s: float, step: Step, turns: int, prompt_tokens: int, decoding: Decoding | None) -> None:
        gpus, seconds, sequences = (
            self.pool.worker.layout.gpus,
            turns * step.seconds,
            decoding.all_sequences if decoding else 0,
        )
        self.bursts.extend((start_s, seconds, gpus * sum(step.draw), turns, prompt_tokens, sequences, step.clock_share))
        self.joules = [so_far + gpus * watts * seconds for so_far, watts in zip(self.joules, step.draw, strict=True)]
        self._ledger.prefilled_tokens += prompt_tokens
        self._ledger.generated_tokens += turns * sequences
