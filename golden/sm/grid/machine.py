"""The golden model of several nodes. It runs their kernels step by step, and knows no time."""

from collections.abc import Sequence

import numpy as np

from ....common.parameters.node import COUNTER_SHIFT
from ....common.sm_interface import LINE_BYTES
from ...tensor_core import compute
from ..machine import run_queues
from ..matrix import Multiply
from ..memories import LINE_CHUNKS, GlobalMemory
from .aperture import destinations
from .dependencies import NodeKernels, TilePlan, plan_tiles
from .footprints import footprints


def run_nodes(nodes: NodeKernels, *, multiply: Multiply = compute) -> list[np.ndarray]:
    """Each node's global memory after its kernels. Raises `ProgramError`, as `run_program` does."""
    plans = plan_tiles(nodes)
    memories = [tiles[0].program.host.data.copy() for tiles in plans]
    for step in range(max(map(len, nodes))):
        for node, tiles in enumerate(plans):
            _run_kernel([tile for tile in tiles if tile.step == step], memories, node, multiply)
    return memories


def _run_kernel(tiles: Sequence[TilePlan], memories: list[np.ndarray], node: int, multiply: Multiply) -> None:
    """The lines of the aperture that the kernel stores to count as its own memory, and are delivered at its end."""
    sizes_bytes = [len(memory) for memory in memories]
    copies = [
        copy for tile in tiles if tile.sent_bytes for copy in footprints(tile.program, sizes_bytes) if copy.window
    ]
    remote = sorted({copy.window + int(line) * LINE_BYTES for copy in copies for line in copy.chunks // LINE_CHUNKS})
    local = range(0, sizes_bytes[node], LINE_BYTES)
    memory = GlobalMemory(np.pad(memories[node], (0, len(remote) * LINE_BYTES)), [*local, *remote])
    for program in (tile.program for tile in tiles):
        run_queues(program.parameters, program.queues, memory, barrier_names=program.barrier_names, multiply=multiply)
    memories[node] = memory.lines[: len(local)].reshape(-1)
    for address, line, stored in zip(remote, memory.lines[len(local) :], memory.stored[len(local) :], strict=True):
        for target, _ in destinations(address):
            memories[target][address % (1 << COUNTER_SHIFT) :][:LINE_BYTES][stored] = line[stored]
