"""What each tile must wait for, found from the boxes that the programs load and store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ....common.errors import InputError, WrongType, require_range
from ....common.parameters.node import MAX_NODES
from ....common.sm_interface import CHUNK_BYTES
from ..errors import ProgramError
from ..kernels.kernel import Kernel, programs_of
from ..memories import LINE_CHUNKS
from ..program import Program
from .aperture import destinations
from .footprints import Footprint, fault_in, footprints

NodeKernels = Sequence[Sequence[Kernel]]
"""For each node, its kernels in order. A kernel's place in that list is its step."""
_NOBODY = -1


@dataclass
class TilePlan:
    """One program of a kernel. A node's tiles are numbered in the order of its kernels and their programs."""

    name: str
    step: int
    program: Program
    producers: set[int] = field(default_factory=set)
    """The node's earlier tiles that last wrote what this one touches, or that read what it writes."""
    awaited_bytes: dict[int, int] = field(default_factory=dict)
    """For each counter behind which lies something that it touches, all the bytes that the counter will get."""
    sent_bytes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """What it stores to each node and counter."""
    local_gates: dict[str, int] = field(default_factory=dict)
    """For each queue, the first command that must wait for `producers`, if any must."""
    remote_gates: dict[str, int] = field(default_factory=dict)
    """The same for `awaited_bytes`."""


def plan_tiles(nodes: NodeKernels) -> list[list[TilePlan]]:
    """Each node's tiles. Raises `ProgramError` if their result would depend on timing."""
    sizes_bytes = [len(programs[0].host.data) for programs in _checked(nodes)]
    plans = [
        [
            TilePlan(f"{kernel.name}[{index}]", step, program)
            for step, kernel in enumerate(kernels)
            for index, program in enumerate(kernel.programs)
        ]
        for kernels in nodes
    ]
    copies = [[list(footprints(tile.program, sizes_bytes)) for tile in tiles] for tiles in plans]
    memories = [_History(node, tiles, sizes_bytes[node]) for node, tiles in enumerate(plans)]
    for memory, tiles, of_tiles in zip(memories, plans, copies, strict=True):
        for tile, of_tile in zip(tiles, of_tiles, strict=True):
            for copy in of_tile:
                for node, counter in destinations(copy.window):
                    memories[node].receive(memory, tile, copy, counter)
    for memory, of_tiles in zip(memories, copies, strict=True):
        memory.follow(of_tiles)
    return plans


def _checked(nodes: NodeKernels) -> list[list[Program]]:
    for kernels in nodes:
        if not isinstance(kernels, Sequence) or not all(isinstance(kernel, Kernel) for kernel in kernels):
            raise WrongType(f"each node needs a list of kernels, not {kernels!r:.60}")
    require_range("the number of nodes", len(nodes), 1, MAX_NODES)
    programs = [programs_of(kernels) for kernels in nodes]
    if not all(programs):
        raise InputError(f"node {programs.index([])} has no program, and each node needs one, which names its memory")
    if len({id(each[0].host) for each in programs}) < len(nodes):
        raise InputError("each node's kernels must be built on a HostMemory of its own")
    parameters = programs[0][0].parameters
    if any(program.parameters != parameters for each in programs for program in each):
        raise InputError("all programs that run together must be built for the same SM")
    if parameters.pair:
        raise InputError("a tile runs on one SM, so leave out sm.pair=true")
    return programs


class _History:
    """Who has touched each chunk of one node's memory."""

    def __init__(self, node: int, tiles: list[TilePlan], size_bytes: int) -> None:
        self._node, self._tiles = node, tiles
        self._writers = np.full(size_bytes // CHUNK_BYTES, _NOBODY, np.int32)
        self._counters = np.full(len(self._writers), _NOBODY, np.int32)
        self._was_read = np.zeros(len(self._writers), bool)
        self._reads: list[np.ndarray] = []
        """For each tile so far, the chunks that it read, of those that any tile writes."""
        self._totals = Counter[int]()
        self._last_steps: dict[int, int] = {}
        """For each counter, the last step in which anything is sent to it."""

    def receive(self, sender: "_History", tile: TilePlan, copy: Footprint, counter: int) -> None:
        """Flits overtake each other, so no chunk may get two."""
        if (self._counters[copy.chunks] != _NOBODY).any() or len(np.unique(copy.chunks)) < len(copy.chunks):
            raise sender._race(tile, copy, f"stores to bytes of node {self._node} that already get a remote store")
        self._counters[copy.chunks] = counter
        tile.sent_bytes[self._node, counter] += len(copy.chunks) * CHUNK_BYTES
        self._totals[counter] += len(copy.chunks) * CHUNK_BYTES
        self._last_steps[counter] = max(tile.step, self._last_steps.get(counter, 0))

    def follow(self, copies: list[list[Footprint]]) -> None:
        """Go through the node's own copies, once all remote stores have been received."""
        changes = self._counters != _NOBODY
        for copy in (copy for of_tile in copies for copy in of_tile if copy.is_store and not copy.window):
            changes[copy.chunks] = True
        for number, (tile, of_tile) in enumerate(zip(self._tiles, copies, strict=True)):
            for copy in of_tile:
                if changes[copy.descriptor_address // CHUNK_BYTES :][:LINE_CHUNKS].any():
                    raise self._race(tile, copy, "uses a descriptor that a store overwrites")
            local = [copy for copy in of_tile if not copy.window and changes[copy.chunks].any()]
            for copy in local:
                self._order_after_tiles(tile, copy)
                self._order_after_counters(tile, copy)
            reads = [copy.chunks for copy in local if not copy.is_store]
            self._reads.append(np.unique(np.concatenate(reads)) if reads else np.zeros(0, np.int64))
            self._was_read[self._reads[-1]] = True
            for copy in local:
                if copy.is_store:
                    self._writers[copy.chunks] = number

    def _order_after_tiles(self, tile: TilePlan, copy: Footprint) -> None:
        earlier = set(np.unique(self._writers[copy.chunks]).tolist()) - {_NOBODY}
        if copy.is_store and self._was_read[copy.chunks].any():
            earlier |= {number for number, read in enumerate(self._reads) if np.isin(copy.chunks, read).any()}
        for other in (self._tiles[number] for number in earlier):
            if other.step == tile.step:
                raise self._race(tile, copy, f"and {other.name} touch the same bytes, and one of them writes")
        if earlier:
            tile.producers |= earlier
            tile.local_gates.setdefault(copy.place.queue, copy.place.position)

    def _order_after_counters(self, tile: TilePlan, copy: Footprint) -> None:
        for counter in set(np.unique(self._counters[copy.chunks]).tolist()) - {_NOBODY}:
            if (step := self._last_steps[counter]) >= tile.step:
                problem = f"is in step {tile.step}, and touches bytes behind counter {counter}"
                raise self._race(tile, copy, f"{problem}, to which step {step} still sends")
            tile.awaited_bytes[counter] = self._totals[counter]
            tile.remote_gates.setdefault(copy.place.queue, copy.place.position)

    def _race(self, tile: TilePlan, copy: Footprint, problem: str) -> ProgramError:
        return fault_in(
            tile.program, f"a race in global memory: {tile.name} of node {self._node} {problem}", copy.place
        )
