"""Programs that time the SM as microbenchmarks time a GPU: by the period of a loop in its steady state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import lcm

import numpy as np

from ....common.errors import CheckFailed, InputError
from ....common.parameters.sm import SmParameters
from ....common.profiles import Mode
from ....common.sm_interface import CHUNK_BYTES, LINE_BYTES, QUEUES, TMEM_WORD_COLUMNS, Activity
from ....golden.sm.commands import Command, Load, Mma, Move, Scales, Tile
from ....golden.sm.gemm import GemmPlan, main_loop
from ....golden.sm.program import Program, round_up
from ....golden.sm.rules import COLUMN_BYTES
from .run import SmRun, run_on_rtl

MOST_ACCUMULATORS = 4
"""A burst takes turns among this many if they fit, so that no instruction waits for the one before."""
_BURST_WINDOW = 24
_CHAIN_WINDOW = 2
_SETTLED_SHARE = 0.002
_MOST_DOUBLINGS = 4

Loop = Callable[[int], Program]
"""Gives a program of that many turns, each of which keeps the arrays busy for equally long."""


def turn_end_cycles(run: SmRun, turns: int) -> np.ndarray:
    """The cycle in which the arrays finish each turn.

    Handshakes would not do: commands enter faster than they are done for as long as the engine's queues still fill.
    """
    cycles = run.activity["cycle"].astype(np.int64)
    busy = run.activity["state"][:-1, 0, QUEUES.index("matrix")] == Activity.BUSY
    ends, steps_done = cycles[1:][busy], np.cumsum(np.diff(cycles)[busy])
    steps_per_turn, left_over = divmod(steps_done[-1], turns)
    if left_over:
        raise CheckFailed(f"the arrays took {steps_done[-1]} steps, which are not {turns} equal turns")
    last_steps = steps_per_turn * np.arange(1, turns + 1)
    stretches = np.searchsorted(steps_done, last_steps)
    return ends[stretches] - (steps_done[stretches] - last_steps)


def period_cycles(loop: Loop, *, warm_up: int, window: int, drain: int = 0, cold: bool = False) -> float:
    """The mean cycles of a turn, once two windows in a row agree. Until they do, the run is made twice as long."""
    first = second = 0.0
    for _ in range(_MOST_DOUBLINGS + 1):
        turns = warm_up + 2 * window + 1 + drain
        ends = turn_end_cycles(run_on_rtl(loop(turns), cold=cold), turns)
        first, second = np.diff(ends[warm_up::window][:3]) / window
        if abs(first - second) <= _SETTLED_SHARE * second:
            return float(second)
        warm_up, window = 2 * warm_up, 2 * window
    raise CheckFailed(f"the loop does not settle: a turn takes {first:.1f} cycles, and later {second:.1f}")


def k_tile_cycles(plan: GemmPlan, *, cold: bool = False) -> float:
    """The period of the GEMM kernel's main loop."""
    # The stages repeat, and so do the K tiles that are the first to read a line.
    # If those wait for HBM, a round of the stages can stretch to the next of them.
    per_line = LINE_BYTES // plan.pitch
    window = lcm(plan.stages, 4, per_line, round_up(plan.stages, per_line) if cold else 1)
    return period_cycles(partial(main_loop, plan), warm_up=2 * plan.stages, window=window, drain=plan.stages, cold=cold)


@dataclass(frozen=True, kw_only=True)
class MmaProbe:
    """A matrix instruction on operands that are loaded once beforehand, scales included."""

    parameters: SmParameters
    mode: Mode
    m: int
    """In a pair, the total over both SMs. More rows than an SM has lanes make several instructions on one B."""
    n: int
    a_in_tmem: bool = False

    def __post_init__(self) -> None:
        self._plan.require_runnable()
        if not self._accumulators:
            raise InputError(f"A and D do not fit this SM's {self.parameters.tmem_columns} columns of tensor memory")

    def latency_cycles(self) -> float:
        """From issuing the instruction to the end of the wait for its commit."""
        return period_cycles(self.chain, warm_up=2, window=_CHAIN_WINDOW)

    def interval_cycles(self) -> float:
        """The period of a long burst."""
        return period_cycles(self.burst, warm_up=_BURST_WINDOW, window=_BURST_WINDOW)

    def chain(self, turns: int) -> Program:
        program, by_accumulator = self._prepared()
        done = program.barrier("done")
        for turn in range(turns):
            _add_to_every_sm(program, *by_accumulator(0, False), done.commit(), done.wait(turn))
        return program

    def burst(self, turns: int) -> Program:
        program, by_accumulator = self._prepared()
        count = self._accumulators
        for turn in range(turns):
            _add_to_every_sm(program, *by_accumulator(turn % count, turn >= count))
        return program

    @property
    def _plan(self) -> GemmPlan:
        sm = self.parameters
        return GemmPlan(
            parameters=sm, mode=self.mode, tile_m=self.m, tile_n=self.n, tile_k=sm.datapath.k, stages=1, stores_d=False
        )

    @property
    def _a_columns(self) -> int:
        return self.parameters.k_bytes // COLUMN_BYTES if self.a_in_tmem else 0

    @property
    def _accumulators(self) -> int:
        free = self.parameters.tmem_columns // self._plan.bands - round_up(self._a_columns, TMEM_WORD_COLUMNS)
        return min(MOST_ACCUMULATORS, free // self.n)

    def _prepared(self) -> tuple[Program, Callable[[int, bool], list[Mma]]]:
        """A program that loads the operands, and the instructions on one of its accumulators, accumulating or not."""
        sm, plan, program = self.parameters, self._plan, Program(self.parameters)
        loaded, moved = program.barrier("loaded"), program.barrier("moved")
        loads: list[Load] = []
        sizes_bytes: list[int] = []

        def zeros(rows: int, row_bytes: int, pitch: int) -> Tile:
            tile, shape = program.tile(rows, row_bytes, pitch), (rows * row_bytes // LINE_BYTES, LINE_BYTES)
            tensor = program.tensor(np.zeros(shape, np.uint8), shape)
            loads.append(Load(tensor.box_at(0, 0), tile.address, loaded.index))
            sizes_bytes.append(tensor.box_bytes)
            return tile

        a_tiles = [zeros(plan.instruction_m, sm.k_bytes, plan.pitch) for _ in range(plan.bands)]
        b = zeros(plan.b_rows, sm.k_bytes, plan.pitch)
        scales = []
        if self.mode.scale:
            of_a, of_b = (zeros(rows, CHUNK_BYTES, CHUNK_BYTES).address for rows in (plan.a_rows, self.n))
            scales.append(Scales(m=plan.a_rows, n=self.n, a=of_a, b=of_b))
        moves = [
            Move(to_tmem=True, column=program.columns(columns), tile=tile, rows=plan.instruction_m, columns=columns)
            for tile in a_tiles
            if (columns := self._a_columns)
        ]
        for each in range(sm.sms):
            program.add("load", loaded.arrive(sum(sizes_bytes)), *loads, sm=each)
            program.add("vector", loaded.wait(0), *moves, moved.arrive(), sm=each)
        _add_to_every_sm(program, moved.wait(0), *scales)
        accumulators = [program.columns(plan.bands * self.n) for _ in range(self._accumulators)]

        def by_accumulator(index: int, accumulate: bool) -> list[Mma]:
            return [
                Mma(
                    m=plan.instruction_m,
                    n=self.n,
                    a=a,
                    b=None if band and sm.reuses_b else b,
                    d=accumulators[index] + band * self.n,
                    mode=self.mode,
                    accumulate=accumulate,
                    pair=sm.pair,
                    scale_block=band if scales else 0,
                )
                for band, a in enumerate([move.column for move in moves] or a_tiles)
            ]

        return program, by_accumulator


def _add_to_every_sm(program: Program, *commands: Command) -> None:
    for sm in range(program.parameters.sms):
        program.add("matrix", *commands, sm=sm)
