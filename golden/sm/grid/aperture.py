"""The addresses at which a store reaches other nodes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ....common.errors import InputError, require_range
from ....common.parameters.node import COUNTER_SHIFT, MAX_NODES, NODES_SHIFT
from ..host_memory import Matrix

_COUNTERS = 1 << NODES_SHIFT - COUNTER_SHIFT


class RemoteMatrix(Matrix):
    """A matrix whose base lies in the aperture, so that a kernel can only store to it."""

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "RemoteMatrix":
        return RemoteMatrix(**vars(super().__getitem__(index)))

    def within(self, memory: np.ndarray) -> np.ndarray:
        """None of it lies in the sender's memory, so it overlaps no input there."""
        return np.zeros((0, 0), self.dtype)

    def read(self, memory: np.ndarray) -> np.ndarray:
        raise InputError("to see what a node received, read the matrix that `on_nodes` was given")


def on_nodes(matrix: Matrix, nodes: Iterable[int], counter: int) -> RemoteMatrix:
    """`matrix` of these nodes' memories, for a kernel of any node to store to. Each counts the bytes on `counter`."""
    require_range("counter", counter, 0, _COUNTERS - 1)
    if matrix.base >> COUNTER_SHIFT:
        raise InputError(f"a matrix on other nodes must lie in their own memory, and not at {matrix.base:#x}")
    targets = 0
    for node in nodes:
        require_range("each node", node, 0, MAX_NODES - 1)
        targets |= 1 << node
    if not targets:
        raise InputError("a matrix on other nodes needs at least one node")
    base = targets << NODES_SHIFT | counter << COUNTER_SHIFT | matrix.base
    return RemoteMatrix(**vars(replace(matrix, base=base, owner=None)))


def destinations(address: int) -> list[tuple[int, int]]:
    """Each node that an address names, with the counter. A local address has none."""
    targets = address >> NODES_SHIFT
    counter = (address >> COUNTER_SHIFT) % _COUNTERS
    return [(node, counter) for node in range(targets.bit_length()) if targets >> node & 1]
