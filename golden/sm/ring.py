"""A barrier for each of some buffers that are used in turn."""

from .commands import Wait
from .program import Barrier, Program


class Ring:
    """Turn t, counted from 0, uses the buffer t modulo `size`."""

    def __init__(self, program: Program, name: str, size: int) -> None:
        self.size = size
        self._barriers = [program.barrier(f"{name}[{slot}]") for slot in range(size)]

    def barrier(self, turn: int) -> Barrier:
        return self._barriers[turn % self.size]

    def wait(self, turn: int) -> Wait:
        """Wait for this turn's signal."""
        return self.barrier(turn).wait(turn // self.size)

    def wait_for_last_use(self, turn: int) -> Wait:
        """Wait for the signal of the turn that had this buffer before, if there was one."""
        return self.wait(turn - self.size)
