"""The programs behind the SM's entry in `blocks.json`, and the figures that follow from their cycles.

A program is a series of sections in one queue. A section ends with a wait for its work, and then with `Nop`s, the last
of which enters the queue a fixed time later. A rate comes from two sections of different lengths, so their ends cancel.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from math import ceil

import numpy as np

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, LINE_BYTES
from ....golden.sm.commands import Command, Load, Mma, Move, Nop, Scales
from ....golden.sm.gemm.plan import COLUMN_BYTES, pitch_for
from ....golden.sm.program import Program, Tensor
from ...env.bench import Trace
from ..matrix_stimulus import modes

_MARK_COMMANDS = 8
"""More than a queue holds, so that the last of them cannot enter while the wait before them goes on."""
_MORE_INSTRUCTIONS = 2
"""How much longer a long section is than a short one."""
_USUAL_N = 128
_USUAL_CYCLES = 64
"""What the presets' arrays take for `_USUAL_N` columns. Narrower arrays get fewer columns, or they would take long."""
_NARROW_N = 32
"""So few columns that reading A takes longer than multiplying it."""
_BOX_ROWS = 64


class Sections:
    """A program, and the place in its queue at which each section ends."""

    def __init__(self, parameters: SmParameters, queue: str) -> None:
        self.parameters, self.program, self._queue = parameters, Program(parameters), queue
        self._ends: dict[str, int] = {}

    def begin(self, commands: Sequence[Command]) -> None:
        """What comes first is not timed. The empty section after it times the mark alone."""
        self.add("preparation", commands)
        self.add("empty", [])

    def add(self, name: str, commands: Sequence[Command]) -> None:
        self.program.add(self._queue, *commands, *[Nop()] * _MARK_COMMANDS)
        self._ends[name] = len(self.program.queues[0][self._queue]) - 1

    def cycles(self, trace: Trace) -> dict[str, int]:
        marks = [trace[self._queue][end] for end in self._ends.values()]
        spans = dict(zip(list(self._ends)[1:], np.diff(marks).tolist(), strict=True))
        return {name: span - spans["empty"] for name, span in spans.items()}

    def zeros(self, rows: int) -> Tensor:
        """A tensor of one box, whose rows are lines."""
        return self.program.tensor(np.zeros((rows, LINE_BYTES), np.uint8), (rows, LINE_BYTES))


class MatrixSections(Sections):
    """The usual instruction has all lanes, up to 128 columns, and both operands in shared memory."""

    def __init__(self, parameters: SmParameters) -> None:
        super().__init__(parameters, "matrix")
        p, program = parameters, self.program
        a_columns = p.k_bytes // COLUMN_BYTES
        in_tmem = program.columns(a_columns)
        most_n = min(_USUAL_N, p.tmem_columns - a_columns, _USUAL_CYCLES * p.dot_products_per_cycle // p.lanes)
        self.n = max(1, most_n // GROUP_ROWS) * GROUP_ROWS
        self.narrow_n = min(_NARROW_N, self.n)
        d, rows = program.columns(self.n), max(p.lanes, self.n)
        # A, B and the scales are all zeros, so they can share their room.
        tile = program.tile(rows, p.k_bytes, pitch_for(p.k_bytes))
        tensor, ready, done = (
            self.zeros(rows * p.k_bytes // LINE_BYTES),
            program.barrier("ready"),
            program.barrier("done"),
        )
        program.add("load", ready.arrive(tensor.box_bytes), Load(tensor.box_at(0, 0), tile.address, ready.index))
        move = Move(to_tmem=True, column=in_tmem, tile=tile, rows=p.lanes, columns=a_columns)
        program.add("vector", ready.wait(0), move, done.arrive())

        mode = modes(p.datapath.arithmetic)[0]
        scales = [Scales(m=p.lanes, n=self.n, a=tile.address, b=tile.address)] if mode.scale else []
        phases = count(1)

        def completed(*commands: Command) -> list[Command]:
            return [*commands, done.commit(), done.wait(next(phases))]

        self.begin(completed(done.wait(0), *scales))
        usual = Mma(m=p.lanes, n=self.n, a=tile, b=tile, d=d, mode=mode, accumulate=False)
        self.add("lone", completed(usual))
        # With A in tensor memory, the first few instructions are slower than the rest.
        for name, mma, warm_up in (
            ("usual", usual, 2),
            ("a_in_tmem", replace(usual, a=in_tmem), 8),
            ("narrow", replace(usual, n=self.narrow_n), 2),
            ("dependent", replace(usual, m=GROUP_ROWS, n=GROUP_ROWS, a=in_tmem, accumulate=True), 2),
        ):
            self.add(f"short {name}", completed(*[mma] * warm_up))
            self.add(f"long {name}", completed(*[mma] * (warm_up + _MORE_INSTRUCTIONS)))

    def figures(self, trace: Trace) -> dict[str, float]:
        p, cycles = self.parameters, self.cycles(trace)

        def interval(name: str) -> float:
            return (cycles[f"long {name}"] - cycles[f"short {name}"]) / _MORE_INSTRUCTIONS

        dot_products = p.lanes * self.n / interval("a_in_tmem")
        return {
            "latency": cycles["lone"],
            "interval": interval("usual"),
            "macs_per_cycle": dot_products * p.datapath.k,
            "dot_products_per_cycle": dot_products,
            "smem_bytes_per_cycle": (p.lanes + self.narrow_n) * p.k_bytes / interval("narrow"),
            "accumulator_loop": interval("dependent"),
        }


class CopySections(Sections):
    """A load is timed only after another with the same descriptor, which even the smallest cache then holds."""

    def __init__(self, parameters: SmParameters) -> None:
        super().__init__(parameters, "load")
        program, phases = self.program, count()
        self.rows = min(_BOX_ROWS, parameters.smem_bytes // LINE_BYTES)
        line, box = self.zeros(1), self.zeros(self.rows)
        full, other = program.barrier("full"), program.barrier("other")

        def issued(*tensors: Tensor) -> list[Command]:
            loads = [Load(tensor.box_at(0, 0), 0, full.index) for tensor in tensors]
            return [full.arrive(sum(tensor.box_bytes for tensor in tensors)), *loads]

        def loaded(*tensors: Tensor) -> list[Command]:
            return [*issued(*tensors), full.wait(next(phases))]

        self.begin(loaded(box))
        # A barrier's phase also waits for the arrival that expects the bytes, which must not hide the last box.
        hidden_cycles = max(0, parameters.barrier_cycles - parameters.l2_cycles - parameters.copy_cycles)
        boxes = [box] * (1 + ceil(hidden_cycles / self.rows))
        self.add("some boxes", loaded(*boxes))
        self.add("one box more", loaded(*boxes, box))
        self.add("another descriptor", loaded(line))
        self.add("load_round_trip", loaded(line))
        # The vector queue answers the arrival, which makes two hand-overs.
        program.add("vector", other.wait(0), full.arrive())
        self.add("two hand-overs", [other.arrive(), full.wait(next(phases))])
        self.add("stage_issue", [other.wait(0), *issued(line, line)])

    def figures(self, trace: Trace) -> dict[str, float]:
        cycles = self.cycles(trace)
        return {
            "copy_rows_per_cycle": self.rows / (cycles["one box more"] - cycles["some boxes"]),
            "load_round_trip": cycles["load_round_trip"],
            "stage_issue": cycles["stage_issue"],
            "barrier_handover": cycles["two hand-overs"] / 2,
        }


PROBES = {"matrix": MatrixSections, "copies": CopySections}
