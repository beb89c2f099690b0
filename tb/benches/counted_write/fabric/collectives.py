"""What the nodes of a fabric send each other, and what each must hold when it wakes."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from .....common.errors import InputError
from .....common.parameters.counted_write import GRANULE_BYTES

WORD_BYTES = 4


@dataclass(frozen=True)
class Copy:
    """A copy from one node's memory to another's. Offsets count from the first byte beyond the counters."""

    source: int
    target: int
    source_offset: int
    target_offset: int
    size: int
    add: bool = False


@dataclass(frozen=True)
class Collective:
    memories: np.ndarray
    """The contents at the start, as [node, word]."""
    phases: list[list[Copy]]
    """A node starts a phase when it wakes from the one before."""
    results: list[np.ndarray]
    """The words with which each node's memory must begin when it wakes from the last."""

    def busiest_port_bytes(self, phase: int) -> int:
        """The most that any node sends, or receives."""
        traffic = np.zeros((len(self.memories),) * 2, int)
        for copy in self.phases[phase]:
            traffic[copy.source, copy.target] += copy.size
        return int(max(traffic.sum(0).max(), traffic.sum(1).max()))


def _random_words(rng: np.random.Generator, rows: int, size_bytes: int) -> np.ndarray:
    return rng.integers(1 << 32, size=(rows, size_bytes // WORD_BYTES), dtype=np.uint32)


def _require_multiple(name: str, size_bytes: int, step: int) -> None:
    if size_bytes <= 0 or size_bytes % step:
        raise InputError(f"{name} must be a positive multiple of {step} bytes, not {size_bytes}")


def all_reduce(nodes: int, size_bytes: int, rng: np.random.Generator) -> Collective:
    """Sum 32-bit integers. Each node's share is added into its memory, and it then sends the sum to all."""
    _require_multiple("an all-reduce", size_bytes, nodes * GRANULE_BYTES)
    vectors, share = _random_words(rng, nodes, size_bytes), size_bytes // nodes
    pairs = list(permutations(range(nodes), 2))
    scatter = [Copy(source, target, target * share, target * share, share, add=True) for source, target in pairs]
    gather = [Copy(source, target, source * share, source * share, share) for source, target in pairs]
    return Collective(vectors, [scatter, gather], [vectors.sum(0, dtype=np.uint32)] * nodes)


def moe_dispatch(nodes: int, tokens: int, token_bytes: int, rng: np.random.Generator, top_k: int = 2) -> Collective:
    """Each of a node's tokens goes to `top_k` other nodes, drawn at random. Every node knows the routing."""
    _require_multiple("a token", token_bytes, GRANULE_BYTES)
    values = _random_words(rng, nodes * tokens, token_bytes)
    inbox_bytes = (nodes - 1) * tokens * token_bytes
    inboxes: list[list[int]] = [[] for _ in range(nodes)]
    copies = []
    for number in range(nodes * tokens):
        source, token = divmod(number, tokens)
        for step in rng.choice(range(1, nodes), top_k, replace=False):
            target = (source + int(step)) % nodes
            place = len(inboxes[target]) * token_bytes
            copies.append(Copy(source, target, inbox_bytes + token * token_bytes, place, token_bytes))
            inboxes[target].append(number)
    memories = np.hstack([_random_words(rng, nodes, inbox_bytes), values.reshape(nodes, -1)])
    return Collective(memories, [copies], [values[inbox].reshape(-1) for inbox in inboxes])
