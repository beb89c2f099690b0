"""An attention-DP rank: its own sequences and cache, in step with the worker's other ranks."""

from collections import Counter, deque
from typing import TYPE_CHECKING, NamedTuple

from ..workloads.session import PREFIX_BLOCK_TOKENS
from .flight import Flight
from .kv_cache import Holding, KvCache, Tier
from .pipes import Pipe

if TYPE_CHECKING:
    from .server import Server


class Waiting(NamedTuple):
    flight: Flight
    source: "Rank | None" = None
    """The prefill rank that holds its cache."""
    swapped_pages: int = 0


class Chunk(NamedTuple):
    flight: Flight
    new_tokens: int
    past_tokens: int


class Rank:
    def __init__(self, server: "Server", storage: Tier | None) -> None:
        self.server, pool = server, server.pool
        self.cache = KvCache(pool.paging.capacity_pages, Tier(pool.host_pages, storage))
        self.pipes = {name: Pipe(link) for name, link in pool.links.items()}
        self.waiting: deque[Waiting] = deque()
        self.held: dict[Flight, Holding] = {}
        self.prefilling: deque[Flight] = deque()
        self.decoding: list[Flight] = []
        self.arrived: deque[Flight] = deque()
        """Ready to decode, from the next step on."""
        self.backlog_tokens = 0
        """What it expects to compute for the prompts that have no first token yet."""
        self._promised: dict[Flight, int] = {}
        self._coming_blocks: Counter[int] = Counter()

    def new_tokens(self, flight: Flight) -> int:
        """Of the prompt, those that it neither keeps nor will have computed for a prompt ahead."""
        known = 0
        for block in flight.blocks:
            if block not in self._coming_blocks and not self.cache.keeps(block):
                break
            known += 1
        return flight.request.input_tokens - known * PREFIX_BLOCK_TOKENS

    def expect(self, flight: Flight) -> None:
        self._promised[flight] = self.new_tokens(flight)
        self.backlog_tokens += self._promised[flight]
        self._coming_blocks.update(flight.blocks)

    def fulfil(self, flight: Flight) -> None:
        self.backlog_tokens -= self._promised.pop(flight)
        for block in flight.blocks:
            self._coming_blocks[block] -= 1
            if not self._coming_blocks[block]:
                del self._coming_blocks[block]

    @property
    def unchunked_tokens(self) -> int:
        return sum(flight.context - flight.computed_tokens for flight in self.prefilling)

    def take_chunks(self, budget: int) -> list[Chunk]:
        chunks = []
        while budget and self.prefilling:
            flight = self.prefilling[0]
            new = min(flight.context - flight.computed_tokens, budget)
            chunks.append(Chunk(flight, new, flight.computed_tokens))
            budget -= new
            flight.computed_tokens += new
            if flight.computed_tokens == flight.context:
                self.prefilling.popleft()
        return chunks

    def submit(self, waiting: Waiting) -> None:
        self.waiting.append(waiting)
        self.server.wake()

    def release(self, flight: Flight) -> None:
        self.cache.release(self.held.pop(flight))
        if self.waiting:
            self.server.wake()
