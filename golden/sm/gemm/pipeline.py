"""The main loop: the load queue fills stages of shared memory, and the matrix queue multiplies what they hold."""

from math import ceil

from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES
from ...operands import Operand
from ..commands import Command, Load, Mma, Scales, Tile
from ..host_memory import Tensor
from ..memories import element_bytes
from ..program import Program
from ..ring import Ring
from .packing import scale_lines
from .plan import GemmPlan


class Pipeline:
    """`a` and `b` have a K of whole instructions. A turn is one K tile, and turns go on across output tiles."""

    def __init__(self, program: Program, plan: GemmPlan, a: Operand, b: Operand) -> None:
        self.program, self.plan = program, plan
        self.total_steps = a.k // plan.parameters.datapath.k
        self.k_tiles = ceil(self.total_steps / plan.steps)
        self.turn = 0

        bits, stages = plan.parameters.datapath.arithmetic.element_bits, range(plan.stages)
        self.a = program.tensor(element_bytes(a.codes, bits), (plan.instruction_m, plan.pitch))
        self.b = program.tensor(element_bytes(b.codes, bits), (plan.b_rows, plan.pitch))
        self.scales = [
            program.tensor(scale_lines(operand.scales, plan, rows), (rows // GROUP_ROWS, LINE_BYTES))
            for operand, rows in ((a, plan.a_rows), (b, plan.tile_n))
            if operand.scales is not None
        ]
        self.a_tiles = [[self._room(plan.instruction_m) for _ in range(plan.bands)] for _ in stages]
        self.b_tiles = [self._room(plan.b_rows) for _ in stages]
        self.scale_sets = [[self._scale_set() for _ in range(plan.scale_sets(plan.steps))] for _ in stages]

        self.full = Ring(program, "full", plan.stages)
        self.empty = Ring(program, "empty", plan.stages)
        self.a_empty = Ring(program, "a_empty", plan.stages) if plan.releases_a_early else None

    def add_tile(self, row: int, column: int, accumulator: int, *, onto_c: bool = False) -> None:
        """All of K for the output tile that starts at this row and column of D."""
        for k_tile in range(self.k_tiles):
            steps = min(self.plan.steps, self.total_steps - k_tile * self.plan.steps)
            multiplies = self._multiplies(steps, accumulator, accumulate=onto_c or k_tile > 0)
            for sm in range(self.plan.parameters.sms):
                self.program.add("load", *self._loads(sm, row, column, k_tile, steps), sm=sm)
                self.program.add("matrix", *multiplies, sm=sm)
            self.turn += 1

    def _room(self, rows: int) -> Tile:
        return self.program.tile(rows, self.plan.row_bytes, self.plan.pitch)

    def _scale_set(self) -> Scales:
        m, n = self.plan.a_rows, self.plan.tile_n
        a, b = (self.program.tile(rows, CHUNK_BYTES, CHUNK_BYTES).address for rows in (m, n))
        return Scales(m=m, n=n, a=a, b=b)

    def _loads(self, sm: int, row: int, column: int, k_tile: int, steps: int) -> list[Command]:
        plan, turn, stage = self.plan, self.turn, self.turn % self.plan.stages
        row += sm * plan.a_rows
        full, copied_bytes = self.full.barrier(turn), []

        def load(tensor: Tensor, first_row: int, first_byte: int, smem: int) -> Load:
            copied_bytes.append(tensor.box_bytes)
            return Load(tensor.box_at(first_row, first_byte), smem, full.index)

        def blocks(tensor: Tensor, first_row: int, tile: Tile, rows: int) -> list[Load]:
            offsets = range(0, steps * plan.parameters.k_bytes, plan.pitch)
            return [load(tensor, first_row, k_tile * plan.row_bytes + at, tile.at(at, rows).address) for at in offsets]

        of_a = []
        for band, tile in enumerate(self.a_tiles[stage]):
            of_a += blocks(self.a, row + band * plan.instruction_m, tile, plan.instruction_m)
        others = blocks(self.b, column + sm * plan.b_rows, self.b_tiles[stage], plan.b_rows)
        sets = self.scale_sets[stage]
        for index, scales in enumerate(sets[: plan.scale_sets(steps)]):
            places = ((row, scales.m, scales.a), (column, scales.n, scales.b))
            for tensor, (first, rows, smem) in zip(self.scales, places, strict=True):
                sets_before = (first // rows * self.k_tiles + k_tile) * len(sets) + index
                others.append(load(tensor, sets_before * rows // GROUP_ROWS, 0, smem))

        expect, stage_is_free = full.arrive(sum(copied_bytes)), self.empty.wait_for_last_use(turn)
        if self.a_empty:
            return [self.a_empty.wait_for_last_use(turn), expect, *of_a, stage_is_free, *others]
        return [stage_is_free, expect, *of_a, *others]

    def _multiplies(self, steps: int, accumulator: int, *, accumulate: bool) -> list[Command]:
        plan, turn, stage, sm = self.plan, self.turn, self.turn % self.plan.stages, self.plan.parameters
        commands: list[Command] = [self.full.wait(turn)]
        for step in range(steps):
            index, within_set = divmod(step, plan.steps_per_scale_set) if self.scales else (0, 0)
            if self.scales and within_set == 0:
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
                    scale_block=band if self.scales else 0,
                )
                for band, tile in enumerate(self.a_tiles[stage])
            )
        if self.a_empty:
            commands.append(self.a_empty.barrier(turn).commit(early=True))
        return [*commands, self.empty.barrier(turn).commit()]
