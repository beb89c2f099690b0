"""A kernel is a grid of programs, and a list of kernels runs in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ....common.errors import WrongType, require_range
from ...tensor_core import compute
from ..machine import run_queues
from ..matrix import Multiply
from ..memories import GlobalMemory
from ..program import Program, host_of

_Tile = TypeVar("_Tile")


@dataclass(frozen=True)
class Kernel:
    """Each program is a tile of the grid, for one SM. None reads what another writes, so they may run in any order."""

    name: str
    programs: Sequence[Program]

    def __post_init__(self) -> None:
        if not isinstance(self.programs, Sequence) or not all(isinstance(each, Program) for each in self.programs):
            raise WrongType(f"a kernel needs a list of programs, not {self.programs!r:.60}")


def shared_out(tiles: Sequence[_Tile], programs: int) -> list[Sequence[_Tile]]:
    """Runs of neighbouring tiles, as even as can be. There are never more runs than tiles."""
    require_range("programs", programs, 1)
    count = min(programs, len(tiles))
    return [tiles[len(tiles) * index // count : len(tiles) * (index + 1) // count] for index in range(count)]


def programs_of(kernels: Iterable[Kernel]) -> list[Program]:
    """All of their programs, in order."""
    return [program for kernel in kernels for program in kernel.programs]


def run_kernels(
    kernels: Iterable[Kernel], *, multiply: Multiply = compute, on_progress: Callable[[int], None] = lambda ended: None
) -> np.ndarray:
    """Global memory after the kernels, on the golden model. `on_progress` is told how many programs have ended."""
    programs = programs_of(kernels)
    memory = GlobalMemory(host_of(programs).data)
    for ended, program in enumerate(programs, 1):
        run_queues(program.parameters, program.queues, memory, barrier_names=program.barrier_names, multiply=multiply)
        on_progress(ended)
    return memory.lines.reshape(-1)
