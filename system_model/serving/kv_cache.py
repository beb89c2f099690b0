"""One attention-DP rank's paged KV cache, with its prefix blocks and the tiers that they spill to."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from math import ceil

from ..constants.assumed_serving import PAGE_TOKENS
from ..costs.numbers import ceil_div
from ..forward.context_parallel import BEYOND_ANY_WINDOW_TOKENS
from ..forward.worker import Worker
from ..workloads.session import PREFIX_BLOCK_TOKENS

BLOCK_PAGES = PREFIX_BLOCK_TOKENS // PAGE_TOKENS
_MOST_CACHED_LENGTHS = 1 << 15


class Paging:
    """How a worker's sequences fill pages.

    A page is what `PAGE_TOKENS` add to a long sequence on one GPU. Windows and recurrent state take such pages too.
    """

    def __init__(self, worker: Worker) -> None:
        cache_bytes = worker.sequence_bytes
        growth_bytes = cache_bytes(BEYOND_ANY_WINDOW_TOKENS + PAGE_TOKENS) - cache_bytes(BEYOND_ANY_WINDOW_TOKENS)
        self.shares_prefixes = growth_bytes > 0
        self.page_bytes = growth_bytes or cache_bytes(PAGE_TOKENS) or 1

        @cache
        def pages_of_spans(spans: int) -> int:
            return max(ceil(cache_bytes(spans * PAGE_TOKENS) / self.page_bytes - 1e-6), 1)

        # Every step asks this of every sequence.
        self.pages = lru_cache(_MOST_CACHED_LENGTHS)(lambda tokens: pages_of_spans(ceil_div(tokens, PAGE_TOKENS)))
        self.capacity_pages = max(int(worker.filled_memory(BEYOND_ANY_WINDOW_TOKENS).kv_cache / self.page_bytes), 0)


class Tier:
    """Slower memory. It keeps the prefix blocks that were used last, in the room that swapped sequences leave."""

    def __init__(self, capacity_pages: int, below: "Tier | None" = None) -> None:
        self.capacity_pages, self.below = capacity_pages, below
        self.blocks: OrderedDict[int, None] = OrderedDict()
        self.swapped_pages = 0

    def keep(self, block: int) -> None:
        self.blocks[block] = None
        self.blocks.move_to_end(block)
        self._make_room()

    def swap_out(self, pages: int) -> bool:
        if self.swapped_pages + pages > self.capacity_pages:
            return False
        self.swapped_pages += pages
        self._make_room()
        return True

    def _make_room(self) -> None:
        while len(self.blocks) * BLOCK_PAGES + self.swapped_pages > self.capacity_pages:
            oldest, _ = self.blocks.popitem(last=False)
            if self.below:
                self.below.keep(oldest)


@dataclass(slots=True)
class Allocation:
    """A sequence's pages. Those of its first `blocks` are shared with any sequence that begins alike."""

    pages: int = 0
    blocks: list[int] = field(default_factory=list)


class KvCache:
    def __init__(self, capacity_pages: int, host: Tier) -> None:
        self.capacity_pages = self.free_pages = capacity_pages
        self.host = host
        self.taken_pages = self.returned_pages = self.peak_pages = 0
        self._users: Counter[int] = Counter()
        self._unused: OrderedDict[int, None] = OrderedDict()

    @property
    def available_pages(self) -> int:
        """The pages that are free, or that hold only a prefix which nobody uses now."""
        return self.free_pages + len(self._unused) * BLOCK_PAGES

    def resident(self, blocks: Sequence[int]) -> int:
        """How many of the first blocks are on the GPU."""
        return next((n for n, block in enumerate(blocks) if block not in self._users), len(blocks))

    def keeps(self, block: int) -> bool:
        storage = self.host.below
        return block in self._users or block in self.host.blocks or (storage is not None and block in storage.blocks)

    def spilled(self, blocks: Sequence[int]) -> tuple[int, int]:
        """How many of the first blocks must come from the host, and how many from storage."""
        from_host = from_storage = 0
        for block in blocks:
            if block in self.host.blocks or block in self._users:
                from_host += 1
            elif self.host.below and block in self.host.below.blocks:
                from_storage += 1
            else:
                break
        return from_host, from_storage

    def admit(self, pages: int, resident: Sequence[int], spare_pages: int) -> Allocation | None:
        """`pages` in all, the `resident` blocks among them; None if that would leave fewer than `spare_pages`."""
        revived = sum(block in self._unused for block in resident)
        if pages + (revived - len(resident)) * BLOCK_PAGES + spare_pages > self.available_pages:
            return None
        for block in resident:
            self._use(block)
        allocation = Allocation(len(resident) * BLOCK_PAGES, list(resident))
        self.grow(allocation, pages)
        return allocation

    def grow(self, allocation: Allocation, pages: int) -> None:
        more = pages - allocation.pages
        while self.free_pages < more:
            oldest, _ = self._unused.popitem(last=False)
            del self._users[oldest]
            self._give_back(BLOCK_PAGES)
            self.host.keep(oldest)
        allocation.pages = pages
        self.free_pages -= more
        self.taken_pages += more
        self.peak_pages = max(self.peak_pages, self.capacity_pages - self.available_pages)

    def share(self, allocation: Allocation, blocks: Sequence[int]) -> None:
        """Offer a computed prompt's blocks to later sequences."""
        for block in blocks[len(allocation.blocks) :]:
            if block in self._users:  # another sequence computed it meanwhile
                self._give_back(BLOCK_PAGES)
            self._use(block)
            allocation.blocks.append(block)

    def release(self, allocation: Allocation) -> None:
        self._give_back(allocation.pages - len(allocation.blocks) * BLOCK_PAGES)
        for block in reversed(allocation.blocks):  # so that a prefix outlives its continuation
            self._users[block] -= 1
            if not self._users[block]:
                self._unused[block] = None

    def _use(self, block: int) -> None:
        self._users[block] += 1
        self._unused.pop(block, None)

    def _give_back(self, pages: int) -> None:
        self.free_pages += pages
        self.returned_pages += pages
