"""The vector engine: moves, and arithmetic on tensor memory."""

import numpy as np

from ...common.exp_table import load_table
from ...common.formats import FP32
from ...common.parameters.sm import SmParameters
from ...common.sm_interface import CHUNK_BYTES
from ...common.vector_interface import OUTPUTS, SEGMENT_COLUMNS, SOFTMAXES, Finish
from ..exp_unit import exp2
from ..fp32 import flushed
from ..numbers import Codes, encode
from ..operands import pad_last_axis
from ..softmax import OnlineSoftmax
from ..sparse_compressor import compress, row_maximum
from .commands import Constant, Move, PerRow, Vector
from .errors import Listing
from .hazards import Access
from .memories import SharedMemory, TensorMemory, element_bytes
from .rules import CHUNK_COLUMNS, COLUMN_BYTES, result_columns
from .vector_arithmetic import combined, converted, inverse_square_root, quantised, reciprocal, row_sum

Results = tuple[np.ndarray | None, np.ndarray | None]
"""The rows that go to `d` and to `row_d`, in elements of any width."""


class VectorEngine:
    """One SM's. It keeps the softmax's state for each lane."""

    def __init__(self, parameters: SmParameters, smem: SharedMemory, tmem: TensorMemory, listing: Listing) -> None:
        self._parameters, self._smem, self._tmem, self._listing = parameters, smem, tmem, listing
        self._maxima, self._sums = np.full(parameters.lanes, -np.inf), np.zeros(parameters.lanes)

    def move(self, access: Access, move: Move) -> None:
        if move.to_tmem:
            data = self._smem.read_tile(access, move.tile, move.rows, move.columns * COLUMN_BYTES)
            self._tmem.write(access, move.column, data.view("<u4"))
        else:
            words = self._tmem.read(access, move.column, move.rows, move.columns)
            self._smem.write_tile(access, move.tile, words.view(np.uint8))

    def run(self, access: Access, command: Vector) -> None:
        if problem := overlap(command):
            raise self._listing.error(f"a race in TMEM: {problem}", access.place)
        a, b = self._tmem.read(access, command.a, command.rows, command.columns), self._read_b(access, command)
        floor = self._column(access, command.row_d or 0, command.rows) if command.finish in SOFTMAXES else None
        x = combined(command.combine, a, b, command.offset)
        results = self._finished(command, x) if floor is None else self._softmax(command, x, floor[:, 0])
        for column, result in zip((command.d, command.row_d), results, strict=True):
            if column is not None and result is not None:
                words = np.ascontiguousarray(result).view("<u4")
                self._tmem.write(access, column, words if self._parameters.exact else np.zeros_like(words))

    def _read_b(self, access: Access, command: Vector) -> Codes:
        match command.b:
            case None:
                return np.zeros((1, 1), np.uint32)
            case Constant(code):
                return np.full((1, 1), code, np.uint32)
            case PerRow(column):
                return self._column(access, column, command.rows)
            case column:
                return self._tmem.read(access, column, command.rows, command.columns)

    def _column(self, access: Access, column: int, rows: int) -> Codes:
        within = column % CHUNK_COLUMNS
        return self._tmem.read(access, column - within, rows, CHUNK_COLUMNS)[:, within, None]

    def _finished(self, command: Vector, x: Codes) -> Results:
        element, scale, _ = OUTPUTS[command.finish]
        match command.finish:
            case Finish.FP32:
                return x, None
            case Finish.EXP2:
                return exp2(x, FP32, load_table(self._parameters.softmax.exp_unit.table)), None
            case Finish.RECIPROCAL:
                return reciprocal(x), None
            case Finish.RSQRT:
                return inverse_square_root(x), None
        if element is None:
            total = row_sum(x) if command.finish == Finish.SUM else row_maximum(x, FP32)
            return None, total[:, None].repeat(CHUNK_COLUMNS, axis=1)
        if scale is None:
            return converted(x, element), None
        elements, scales = quantised(x, element, scale)
        return element_bytes(elements, element.bits), pad_last_axis(scales, CHUNK_BYTES)

    def _softmax(self, command: Vector, scores: Codes, floor: Codes) -> Results:
        parameters, rows = self._parameters.softmax, command.rows
        state = OnlineSoftmax(parameters, (rows,))
        state.maximum, state.sum = self._maxima[:rows], self._sums[:rows]
        kept = compress(scores, FP32) if command.finish == Finish.SPARSE_SOFTMAX else None
        scores = kept.values if kept else scores
        # A tile takes no more than what one segment leaves.
        width = min(parameters.tile, SEGMENT_COLUMNS // 2) if kept else parameters.tile
        unmasked = np.zeros((rows, width), bool)
        tiles = [state.add_tile(tile, unmasked, floor) for tile in np.split(scores, scores.shape[1] // width, axis=1)]
        weights = np.concatenate([tile.p for tile in tiles], axis=1)
        if kept:
            parts = (weights.view(np.uint8), element_bytes(kept.metadata, 4))
            segments = np.concatenate(
                [part.reshape(rows, command.columns // SEGMENT_COLUMNS, -1) for part in parts], -1
            )
            weights = pad_last_axis(segments, 2 * SEGMENT_COLUMNS).reshape(rows, -1)
        rescale = encode(flushed(np.ldexp(1.0, -tiles[0].rescale)), FP32)
        per_row = np.stack([rescale, state.reciprocal, encode(state.maximum, FP32), encode(state.sum, FP32)], axis=1)
        self._maxima[:rows], self._sums[:rows] = (-np.inf, 0) if command.ends_rows else (state.maximum, state.sum)
        return weights, per_row


def overlap(command: Vector) -> str | None:
    """What is wrong with where the results lie. The engine reads ahead of its writes, as far as timing lets it."""
    if command.d is None:
        return None
    d, end = command.d, command.d + result_columns(command)
    for name, first in (("A", command.a), ("B", command.b)):
        if isinstance(first, int | np.integer) and first < d < first + command.columns:
            return f"the command's result overlaps its {name}, and starts after it"
    if command.row_d is not None and d <= command.row_d < end:
        return "the command's result overlaps its row_d"
    return None
