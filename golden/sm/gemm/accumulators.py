"""The accumulators in tensor memory, which the matrix queue and the vector queue hand to each other."""

from ..program import Program
from ..ring import Ring
from .plan import GemmPlan


class Accumulators:
    """Output tile t, counted from 0, has the accumulator t modulo their number. Its steps come in the order below."""

    def __init__(self, program: Program, plan: GemmPlan) -> None:
        self._program, self._sms = program, range(plan.parameters.sms)
        self._ready = Ring(program, "accumulator_ready", plan.accumulators)
        self._done = Ring(program, "accumulator_done", plan.accumulators)
        self._columns = [program.columns(plan.bands * plan.tile_n) for _ in range(plan.accumulators)]

    def column(self, tile: int) -> int:
        return self._columns[tile % len(self._columns)]

    def release(self, tile: int) -> None:
        """The vector queue has made the accumulator ready for this tile."""
        for sm in self._sms:
            self._program.add("vector", self._ready.barrier(tile).arrive(), sm=sm)

    def acquire(self, tile: int) -> None:
        for sm in self._sms:
            self._program.add("matrix", self._ready.wait(tile), sm=sm)

    def commit(self, tile: int) -> None:
        for sm in self._sms:
            self._program.add("matrix", self._done.barrier(tile).commit(), sm=sm)

    def wait_for_result(self, tile: int) -> None:
        for sm in self._sms:
            self._program.add("vector", self._done.wait(tile), sm=sm)
