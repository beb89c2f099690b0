"""An attention-DP rank: its own sequences and cache, in step with the worker's other ranks."""

from collections import Counter, deque
from typing import NamedTuple, Protocol

from ..workloads.session import PREFIX_BLOCK_TOKENS
from .kv_cache import Allocation, KvCache, Tier
from .pipes import Pipe
from .plan import Pool
from .sequence import SequenceState
from .steps import ChunkTokens


class Scheduler(Protocol):
    """What a rank, and those who hold one, need of the worker that it belongs to."""

    name: str
    domain: int
    pool: Pool

    def wake(self) -> None: ...
    def take_prompt(self, sequence: SequenceState, rank: "Rank") -> None: ...


class Waiting(NamedTuple):
    sequence: SequenceState
    source: "Rank | None" = None
    """The prefill rank that holds its cache."""
    swapped_pages: int = 0


class Chunk(NamedTuple):
    sequence: SequenceState
    tokens: ChunkTokens


class Rank:
    def __init__(self, server: Scheduler, storage: Tier | None) -> None:
        self.server, pool = server, server.pool
        self.cache = KvCache(pool.paging.capacity_pages, Tier(pool.host_pages, storage))
        self.pipes = {name: Pipe(link) for name, link in pool.links.items()}
        self.waiting: deque[Waiting] = deque()
        self.held: dict[SequenceState, Allocation] = {}
        self.prefilling: deque[SequenceState] = deque()
        self.decoding: list[SequenceState] = []
        self.arrived: deque[SequenceState] = deque()
        """The sequences that are ready to decode from the next step on."""
        self.backlog_tokens = 0
        """What it expects to compute for the prompts that have no first token yet."""
        self._promised: dict[SequenceState, int] = {}
        self._coming_blocks: Counter[int] = Counter()

    def new_tokens(self, sequence: SequenceState) -> int:
        """The prompt's tokens that this rank neither keeps nor will have computed for an earlier prompt."""
        known = 0
        for block in sequence.blocks:
            if block not in self._coming_blocks and not self.cache.keeps(block):
                break
            known += 1
        return sequence.request.input_tokens - known * PREFIX_BLOCK_TOKENS

    def expect(self, sequence: SequenceState) -> None:
        self._promised[sequence] = self.new_tokens(sequence)
        self.backlog_tokens += self._promised[sequence]
        self._coming_blocks.update(sequence.blocks)

    def fulfil(self, sequence: SequenceState) -> None:
        self.backlog_tokens -= self._promised.pop(sequence)
        for block in sequence.blocks:
            self._coming_blocks[block] -= 1
            if not self._coming_blocks[block]:
                del self._coming_blocks[block]

    @property
    def unchunked_tokens(self) -> int:
        return sum(sequence.context - sequence.computed_tokens for sequence in self.prefilling)

    def take_chunks(self, budget: int) -> list[Chunk]:
        chunks = []
        while budget and self.prefilling:
            sequence = self.prefilling[0]
            new = min(sequence.context - sequence.computed_tokens, budget)
            chunks.append(Chunk(sequence, ChunkTokens(new, sequence.computed_tokens)))
            budget -= new
            sequence.computed_tokens += new
            if sequence.computed_tokens == sequence.context:
                self.prefilling.popleft()
        return chunks

    def submit(self, waiting: Waiting) -> None:
        self.waiting.append(waiting)
        self.server.wake()

    def release(self, sequence: SequenceState) -> None:
        self.cache.release(self.held.pop(sequence))
        if self.waiting:
            self.server.wake()
