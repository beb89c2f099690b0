"""The commands of one program of flash attention.

Each tile of keys is a step with three parts: the scores Q K^T, their softmax, and the product of the weights with V.
The scores run a few steps ahead, each in its own columns of tensor memory, where its weights then take its place.
"""

from dataclasses import replace
from typing import NamedTuple

from ....common.errors import InputError
from ....common.formats import BF16, FP32
from ....common.profiles import Mode
from ....common.sm_interface import LINE_BYTES, TMEM_WORD_COLUMNS
from ....common.vector_interface import SEGMENT_COLUMNS, Combine, Finish, SoftmaxColumn
from ..commands import Constant, Load, Mma, PerRow, Tile, Vector, constant
from ..host_memory import Matrix, round_up
from ..program import Program
from ..ring import Ring
from ..rules import CHUNK_COLUMNS, COLUMN_BYTES
from ..staging import STAGING_BUFFERS, Staging, pitch_for

TILE_KEYS = 128
_MOST_SCORE_BUFFERS = 3
_STAGE_CHOICES = ((2, 3), (2, 2), (1, 2), (1, 1))
"""The buffers for Q, and for each of K and V, best first."""


class QueryTile(NamedTuple):
    """One head's matrices, and the queries from `row` on."""

    q: Matrix
    k: Matrix
    v: Matrix
    out: Matrix
    row: int
    fewest_keys: int
    """What its first query sees."""
    most_keys: int
    limits: Matrix | None
    """If the queries see different numbers of keys, that number for each of the head's."""


class _Step(NamedTuple):
    tile_number: int
    first_key: int
    keys: int
    is_last: bool


class _Stages:
    """Buffers of shared memory that the load queue fills and the matrix queue empties, in turn."""

    def __init__(self, program: Program, name: str, count: int, rows: int, row_bytes: int) -> None:
        self._program, self._rows, self._row_bytes = program, rows, row_bytes
        self._tiles = [program.tile(rows, row_bytes, pitch_for(row_bytes)) for _ in range(count)]
        self._full, self._empty = Ring(program, f"{name}_full", count), Ring(program, f"{name}_empty", count)

    def fill(self, turn: int, matrix: Matrix, row: int) -> None:
        tile, full, size = self.tile(turn), self._full.barrier(turn), matrix.dtype.itemsize
        tensor = self._program.host.tensor(matrix, (self._rows, tile.pitch // size))
        loads = [
            Load(tensor.box_at(row, at // size), tile.at(at, self._rows).address, full.index)
            for at in range(0, self._row_bytes, tile.pitch)
        ]
        self._program.add(
            "load", self._empty.wait_for_last_use(turn), full.arrive(self._rows * self._row_bytes), *loads
        )
        self._program.add("matrix", self._full.wait(turn))

    def tile(self, turn: int) -> Tile:
        return self._tiles[turn % len(self._tiles)]

    def release(self, turn: int) -> None:
        self._program.add("matrix", self._empty.barrier(turn).commit())


class AttentionPipeline:
    """All `tiles` have the same shapes and `rows` queries. `scale` turns a dot product into a base-2 score."""

    def __init__(self, program: Program, tiles: list[QueryTile], rows: int, scale: float, *, sparse: bool) -> None:
        self._program, self._tiles, self._rows = program, tiles, rows
        self._scale, self._sparse = constant(scale), sparse
        sm, first = program.parameters, tiles[0]
        self._keys = min(TILE_KEYS, round_up(first.k.rows, SEGMENT_COLUMNS))
        self._value_dim, self._qk_bytes = first.v.columns, round_up(first.q.row_bytes, sm.k_bytes)

        q_count, kv_count = self._stage_counts(first.v.row_bytes)
        # V comes first, as the rule for a transposed B counts whole blocks from each instruction's own first row.
        self._v = _Stages(program, "v", kv_count, self._keys, first.v.row_bytes)
        self._k = _Stages(program, "k", kv_count, self._keys, self._qk_bytes)
        self._q = _Stages(program, "q", q_count, rows, self._qk_bytes)
        self._staging = Staging(program, "out", rows)
        self._limit_staging = Staging(program, "limits", rows, CHUNK_COLUMNS * COLUMN_BYTES) if first.limits else None

        self._output, self._limits = program.columns(self._value_dim), program.columns(CHUNK_COLUMNS)
        # A query tile's sums are still needed once the next one's softmax has begun.
        self._states = [program.columns(CHUNK_COLUMNS) for _ in range(2)]
        spare_columns = sm.tmem_columns - self._states[-1] - TMEM_WORD_COLUMNS
        buffers = max(1, min(_MOST_SCORE_BUFFERS, spare_columns // self._keys))
        self._scores = [program.columns(self._keys) for _ in range(buffers)]
        self._scored = Ring(program, "scores", buffers)
        self._weighted, self._summed = program.barrier("weights"), program.barrier("output")

    def add_commands(self) -> None:
        steps = []
        for number, tile in enumerate(self._tiles):
            end = round_up(max(1, tile.most_keys), SEGMENT_COLUMNS)
            for first in range(0, end, TILE_KEYS):
                steps.append(_Step(number, first, min(TILE_KEYS, end - first), first + TILE_KEYS >= end))
        ahead = len(self._scores)
        for turn, step in enumerate(steps[:ahead]):
            self._add_scores(turn, step)
        for turn, step in enumerate(steps):
            self._add_softmax(turn, step)
            if turn:
                self._program.add("vector", self._summed.wait(turn - 1))
            if step.first_key:
                self._scale_output(step.tile_number, SoftmaxColumn.RESCALE, Finish.FP32)
            elif turn:
                self._add_epilogue(step.tile_number - 1)
            self._program.add("vector", self._weighted.arrive())
            self._add_values(turn, step)
            if turn + ahead < len(steps):
                self._add_scores(turn + ahead, steps[turn + ahead])
        self._program.add("vector", self._summed.wait(len(steps) - 1))
        self._add_epilogue(len(self._tiles) - 1)

    def _stage_counts(self, v_bytes: int) -> tuple[int, int]:
        sm = self._program.parameters
        # This leaves room for staging the output and the limits.
        room_bytes = sm.smem_bytes - STAGING_BUFFERS * self._rows * (LINE_BYTES + CHUNK_COLUMNS * COLUMN_BYTES)
        for q_count, kv_count in _STAGE_CHOICES:
            needed_bytes = q_count * self._rows * self._qk_bytes + kv_count * self._keys * (self._qk_bytes + v_bytes)
            if needed_bytes <= room_bytes:
                return q_count, kv_count
        raise InputError(f"a tile of attention needs more than this SM's {sm.smem_kib} KiB of shared memory")

    def _score_columns(self, turn: int) -> int:
        return self._scores[turn % len(self._scores)]

    def _add_scores(self, turn: int, step: _Step) -> None:
        tile, k_bytes = self._tiles[step.tile_number], self._program.parameters.k_bytes
        if not step.first_key:
            self._q.fill(step.tile_number, tile.q, tile.row)
        self._k.fill(turn, tile.k, step.first_key)
        for at in range(0, self._qk_bytes, k_bytes):
            a, b = self._q.tile(step.tile_number).at(at, self._rows), self._k.tile(turn).at(at, self._keys)
            mode, d = Mode(tile.q.format, tile.k.format), self._score_columns(turn)
            self._program.add("matrix", Mma(m=self._rows, n=step.keys, a=a, b=b, d=d, mode=mode, accumulate=at > 0))
        self._program.add("matrix", self._scored.barrier(turn).commit())
        self._k.release(turn)
        if step.is_last:
            self._q.release(step.tile_number)

    def _add_softmax(self, turn: int, step: _Step) -> None:
        tile, scores = self._tiles[step.tile_number], self._score_columns(turn)
        if tile.limits and self._limit_staging and not step.first_key:
            self._limit_staging.load(tile.limits, tile.row, 0, self._limits, CHUNK_COLUMNS)
        self._program.add("vector", self._scored.wait(turn))
        scaled = Vector(rows=self._rows, columns=step.keys, a=scores, combine=Combine.MULTIPLY, b=self._scale)
        if step.first_key + step.keys > tile.fewest_keys:
            # The scale comes first, since a negative one would turn the mask's -Inf round.
            self._program.add("vector", replace(scaled, d=scores))
            limit = PerRow(self._limits) if tile.limits else Constant(tile.most_keys)
            scaled = replace(scaled, combine=Combine.MASK, b=limit, offset=step.first_key)
        state, finish = self._states[step.tile_number % 2], Finish.SPARSE_SOFTMAX if self._sparse else Finish.SOFTMAX
        self._program.add(
            "vector",
            replace(scaled, finish=Finish.MAXIMUM, row_d=state),
            replace(scaled, finish=finish, d=scores, row_d=state, ends_rows=step.is_last),
        )

    def _add_values(self, turn: int, step: _Step) -> None:
        self._v.fill(turn, self._tiles[step.tile_number].v, step.first_key)
        self._program.add("matrix", self._weighted.wait(turn))
        v = self._v.tile(turn)
        for key in range(0, step.keys, self._program.parameters.datapath.k * (1 + self._sparse)):
            product = Mma(
                m=self._rows,
                n=self._value_dim,
                a=self._score_columns(turn) + key // 2,
                b=Tile(v.address + key * v.pitch, v.pitch),
                d=self._output,
                mode=Mode(BF16, BF16),
                accumulate=step.first_key + key > 0,
                sparse=self._sparse,
                transposed_rows=self._keys,
            )
            self._program.add("matrix", product)
        self._program.add("matrix", self._summed.commit())
        self._v.release(turn)

    def _scale_output(self, tile_number: int, factor: SoftmaxColumn, finish: Finish) -> None:
        b, output = PerRow(self._states[tile_number % 2] + factor), self._output
        scaled = Vector(rows=self._rows, columns=self._value_dim, a=output, combine=Combine.MULTIPLY, b=b)
        self._program.add("vector", replace(scaled, finish=finish, d=output))

    def _add_epilogue(self, tile_number: int) -> None:
        tile = self._tiles[tile_number]
        finish = Finish.FP32 if tile.out.format == FP32 else Finish.BF16
        self._scale_output(tile_number, SoftmaxColumn.RECIPROCAL, finish)
        self._staging.store(tile.out, tile.row, 0, self._output, self._value_dim)
