"""The main loop: the load queue fills stages of shared memory, and the matrix queue multiplies what they hold."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES
from ..commands import Command, Load, Mma, Scales, Tile
from ..host_memory import Locate, Matrix
from ..program import Program
from ..ring import Ring
from .packing import Packed
from .plan import GemmPlan


class OutputTile(NamedTuple):
    """The product of the rows of `a` from `row` on, and of each of `bs` from `column` on, side by side."""

    a: Packed
    bs: Sequence[Packed]
    row: int
    column: int


class _Loads(NamedTuple):
    """What fills one stage of one SM."""

    expect: Command
    a: list[Load]
    a_scales: list[Load]
    b: list[Load]


class Pipeline:
    """A turn is one K tile, and turns go on across output tiles.

    With `b_first`, the first stages get all of their B before any of their A. A kernel that is launched early can
    then fetch its weights while the kernel that writes its activations still runs.
    """

    def __init__(
        self, program: Program, plan: GemmPlan, *, b_first: bool = False, locate: Locate | None = None
    ) -> None:
        self.program, self.plan = program, plan
        self._b_first, self._locate = b_first, locate or program.host.locate
        self.turn = 0

        stages = range(plan.stages)
        self.a_tiles = [[self._room(plan.instruction_m) for _ in range(plan.bands)] for _ in stages]
        self.b_tiles = [self._room(plan.b_rows) for _ in stages]
        self.scale_sets = [[self._scale_set() for _ in range(plan.scale_sets(plan.steps))] for _ in stages]

        self.full = Ring(program, "full", plan.stages)
        self.empty = Ring(program, "empty", plan.stages)
        self.a_empty = Ring(program, "a_empty", plan.stages) if plan.releases_a_early else None

    def add_tile(self, tile: OutputTile, accumulator: int, *, onto_c: bool = False) -> None:
        """All of K for one output tile."""
        for _ in self.k_tiles(tile, accumulator, onto_c=onto_c):
            pass

    def k_tiles(self, tile: OutputTile, accumulator: int, *, onto_c: bool = False) -> Iterator[int]:
        """The same, but it yields after each K tile how many it has added, so that other loads can go in between."""
        plan, sms = self.plan, range(self.plan.parameters.sms)
        total_steps = ceil(tile.a.columns / plan.parameters.datapath.k)
        count = ceil(total_steps / plan.steps)
        prologue = min(count, plan.stages) if self._b_first and not self.turn else 0
        held: list[list[Load]] = [[] for _ in sms]
        for k_tile in range(count):
            steps = min(plan.steps, total_steps - k_tile * plan.steps)
            multiplies = self._multiplies(steps, accumulator, accumulate=onto_c or k_tile > 0)
            for sm in sms:
                loads = self._loads(sm, tile, k_tile, steps)
                if k_tile < prologue:
                    held[sm] += loads.a + loads.a_scales
                    self.program.add("load", loads.expect, *loads.b, *held[sm] if k_tile == prologue - 1 else (), sm=sm)
                else:
                    self.program.add("load", *self._once_free(loads), sm=sm)
                self.program.add("matrix", *multiplies, sm=sm)
            self.turn += 1
            if k_tile + 1 >= prologue:
                yield k_tile + 1

    def _room(self, rows: int) -> Tile:
        return self.program.tile(rows, self.plan.row_bytes, self.plan.pitch)

    def _scale_set(self) -> Scales:
        m, n = self.plan.a_rows, self.plan.tile_n
        a, b = (self.program.tile(rows, CHUNK_BYTES, CHUNK_BYTES).address for rows in (m, n))
        return Scales(m=m, n=n, a=a, b=b)

    def _loads(self, sm: int, tile: OutputTile, k_tile: int, steps: int) -> _Loads:
        plan, stage, full = self.plan, self.turn % self.plan.stages, self.full.barrier(self.turn)
        row, part_rows, copied_bytes = tile.row + sm * plan.a_rows, plan.tile_n // len(tile.bs), []

        def load(matrix: Matrix, box: tuple[int, int], first_row: int, first_byte: int, smem: int) -> Load:
            copied_bytes.append(box[0] * box[1])
            return Load(self._locate(matrix, box, first_row, first_byte), smem, full.index)

        def blocks(operand: Packed, first_row: int, rows: int, room: Tile, room_rows: int) -> list[Load]:
            box, first = (rows, plan.pitch), k_tile * plan.row_bytes
            offsets = range(0, steps * plan.parameters.k_bytes, plan.pitch)
            return [load(operand.data, box, first_row, first + at, room.at(at, room_rows).address) for at in offsets]

        def scales(operand: Packed, index: int, first_row: int, rows: int, smem: int) -> Load:
            assert operand.scales
            set_lines = operand.scales.stride_bytes // LINE_BYTES
            line = (k_tile * len(self.scale_sets[stage]) + index) * set_lines + first_row // GROUP_ROWS
            return load(operand.scales.lines, (rows // GROUP_ROWS, LINE_BYTES), line, 0, smem)

        of_a, of_a_scales, of_b = [], [], []
        for band, room in enumerate(self.a_tiles[stage]):
            of_a += blocks(tile.a, row + band * plan.instruction_m, plan.instruction_m, room, plan.instruction_m)
        rows = min(part_rows, plan.b_rows)
        for at in range(0, plan.b_rows, rows):
            part, within = divmod(sm * plan.b_rows + at, part_rows)
            room = Tile(self.b_tiles[stage].address + at * plan.pitch, plan.pitch)
            of_b += blocks(tile.bs[part], tile.column + within, rows, room, plan.b_rows)
        for index, each in enumerate(self.scale_sets[stage][: plan.scale_sets(steps)]):
            of_a_scales.append(scales(tile.a, index, row, each.m, each.a))
            for part, b in enumerate(tile.bs):
                of_b.append(scales(b, index, tile.column, part_rows, each.b + part * part_rows * CHUNK_BYTES))
        return _Loads(full.arrive(sum(copied_bytes)), of_a, of_a_scales, of_b)

    def _once_free(self, loads: _Loads) -> list[Command]:
        stage_is_free, others = self.empty.wait_for_last_use(self.turn), [*loads.b, *loads.a_scales]
        if self.a_empty:
            return [self.a_empty.wait_for_last_use(self.turn), loads.expect, *loads.a, stage_is_free, *others]
        return [stage_is_free, loads.expect, *loads.a, *others]

    def _multiplies(self, steps: int, accumulator: int, *, accumulate: bool) -> list[Command]:
        plan, turn, stage, sm = self.plan, self.turn, self.turn % self.plan.stages, self.plan.parameters
        commands: list[Command] = [self.full.wait(turn)]
        for step in range(steps):
            index, within_set = divmod(step, plan.steps_per_scale_set) if plan.mode.scale else (0, 0)
            if plan.mode.scale and within_set == 0:
                commands.append(self.scale_sets[stage][index])
            commands += (
                Mma(
                    m=plan.instruction_m,
                    n=plan.tile_n,
                    a=tile.at(step * sm.k_bytes, plan.instruction_m),
                    b=None if band and sm.reuses_b else self.b_tiles[stage].at(step * sm.k_bytes, plan.b_rows),
                    d=accumulator + band * plan.tile_n,
                    mode=plan.mode,
                    accumulate=accumulate or step > 0,
                    pair=sm.pair,
                    scale_offset=within_set * plan.scales_per_step,
                    scale_block=band if plan.mode.scale else 0,
                )
                for band, tile in enumerate(self.a_tiles[stage])
            )
        if self.a_empty:
            commands.append(self.a_empty.barrier(turn).commit(early=True))
        return [*commands, self.empty.barrier(turn).commit()]
