"""The rules whose breach is a `BAD_COMMAND`."""

from collections.abc import Iterator

from ...common.parameters.sm import SmParameters
from ...common.profiles import Mode
from ...common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, MAX_N, PITCHES, TMEM_WORD_COLUMNS
from ...common.vector_interface import OFFSET_BITS, OUTPUTS, Combine, Finish
from .commands import Arrive, Command, Commit, Constant, Load, Mma, Move, Nop, PerRow, Scales, Store, Tile, Vector, Wait

COLUMN_BYTES = 4
"""What a column of tensor memory holds in each lane."""
CHUNK_COLUMNS = CHUNK_BYTES // COLUMN_BYTES
"""The columns of tensor memory that make a chunk."""
MAX_ARRIVALS = 255
"""The most that one phase can need."""
_OWN_COMMANDS = {"load": (Load,), "matrix": (Mma, Scales, Commit), "vector": (Move, Vector), "store": (Store,)}


class Rules:
    """Judges one SM's commands. Those of the matrix queue must come in order, as some depend on those before."""

    def __init__(self, parameters: SmParameters) -> None:
        self._parameters = parameters
        self._datapath = parameters.datapath
        self._mma: Mma | None = None
        self._scales: Scales | None = None

    def breach(self, queue: str, command: Command) -> str | None:
        """The first rule that the command breaks."""
        if not isinstance(command, (Nop, Wait, Arrive, *_OWN_COMMANDS[queue])):
            return f"the {queue} queue has no such command"
        breach = next(self._breaches(command), None)
        if isinstance(command, Mma):
            self._mma = command
        elif isinstance(command, Scales):
            self._scales = command
        return breach

    def _breaches(self, command: Command) -> Iterator[str]:
        parameters = self._parameters
        if isinstance(command, Wait | Arrive | Commit | Load | Store):
            yield from _within("the barrier", command.barrier, 0, parameters.barriers - 1)
        match command:
            case Wait():
                yield from _within("the parity", command.parity, 0, 1)
            case Arrive():
                yield from _within("arrivals", command.arrivals, 1, MAX_ARRIVALS)
                if command.bytes < 0:
                    yield "bytes must not be negative"
            case Commit():
                yield from _within("arrivals", command.arrivals, 1, MAX_ARRIVALS)
                if command.early and not parameters.early_release:
                    yield "this SM has no early_release"
            case Load() | Store():
                for name, address in (("smem", command.smem), ("the descriptor", command.copy.descriptor_address)):
                    if address < 0 or address % LINE_BYTES:
                        yield f"{name} must be at a multiple of {LINE_BYTES}, not {address}"
            case Mma():
                yield from self._of_mma(command)
            case Scales():
                yield from self._of_scales(command)
            case Move():
                yield from _within("rows", command.rows, GROUP_ROWS, parameters.lanes, GROUP_ROWS)
                yield from _within("columns", command.columns, CHUNK_COLUMNS, parameters.tmem_columns, CHUNK_COLUMNS)
                yield from self._of_columns("column", command.column, command.columns, CHUNK_COLUMNS)
                yield from self._of_tile("the tile", command.tile, command.rows, command.columns * COLUMN_BYTES)
            case Vector():
                yield from self._of_vector(command)

    def _of_vector(self, command: Vector) -> Iterator[str]:
        parameters = self._parameters
        if not parameters.vector_lanes:
            yield "this SM has no vector_lanes"
        yield from _within("combine", command.combine, 0, max(Combine))
        yield from _within("finish", command.finish, 0, max(Finish))
        if command.finish == Finish.SPARSE_SOFTMAX and not parameters.compressor:
            yield "this SM has no sparse_compressor, which needs a preset that has one and tensor_core.sparse=true"
        output = OUTPUTS[command.finish]
        most_columns = min(parameters.tmem_columns, output.most_columns or parameters.tmem_columns)
        yield from _within("rows", command.rows, GROUP_ROWS, parameters.lanes, GROUP_ROWS)
        yield from _within("columns", command.columns, output.column_unit, most_columns, output.column_unit)
        yield from _within("offset", command.offset, 0, 2**OFFSET_BITS - 1)
        yield from self._of_columns("a", command.a, command.columns, TMEM_WORD_COLUMNS)
        if isinstance(command.b, Constant):
            yield from _within("the constant's code", command.b.code, 0, 2**32 - 1)
        elif isinstance(command.b, PerRow):
            yield from self._of_columns("b's column", command.b.column, 1, 1)
        elif command.b is not None:
            yield from self._of_columns("b", command.b, command.columns, TMEM_WORD_COLUMNS)
        if command.d is not None:
            yield from self._of_columns("d", command.d, result_columns(command), TMEM_WORD_COLUMNS)
        if command.row_d is not None:
            yield from self._of_columns("row_d", command.row_d, CHUNK_COLUMNS, TMEM_WORD_COLUMNS)

    def _of_mma(self, mma: Mma) -> Iterator[str]:
        parameters = self._parameters
        halves = 2 if mma.pair else 1
        a_bytes, b_bytes = parameters.a_bytes(sparse=mma.sparse), parameters.b_bytes(sparse=mma.sparse)
        if mma.sparse and not parameters.tensor_core.sparse:
            yield "this SM is not built with tensor_core.sparse=true"
        if mma.transposed_rows and not parameters.transposes_b:
            yield "only an SM that is built for 16bit transposes B"
        if mma.pair and (mma.sparse or mma.transposed_rows):
            yield "a pair's instruction is dense, and does not transpose B"
        if mma.pair and not parameters.pair:
            yield "this SM is not one of a pair"
        yield from _within("m", mma.m, GROUP_ROWS, parameters.lanes, GROUP_ROWS)
        yield from _within("n", mma.n, GROUP_ROWS * halves, parameters.max_n, GROUP_ROWS * halves)
        yield from self._of_columns("d", mma.d, mma.n, TMEM_WORD_COLUMNS)
        if isinstance(mma.a, Tile):
            yield from self._of_tile("A", mma.a, mma.m, a_bytes)
        else:
            yield from self._of_columns("A's column", mma.a, a_bytes // COLUMN_BYTES, TMEM_WORD_COLUMNS)
        if mma.b is not None and mma.transposed_rows:
            yield from _within("transposed_rows", mma.transposed_rows, b_bytes // 2, MAX_N, GROUP_ROWS)
            yield from self._of_tile("B", mma.b, mma.transposed_rows, 2 * mma.n)
        elif mma.b is not None:
            yield from self._of_tile("B", mma.b, mma.n // halves, b_bytes)
        elif not parameters.reuses_b:
            yield "this SM cannot reuse B"
        elif self._mma is None or (self._mma.n, self._mma.pair) != (mma.n, mma.pair):
            yield "to reuse B, the Mma before must have the same n and pair"
        if not self._datapath.arithmetic.supports(mma.mode):
            yield lacks_mode(parameters, mma.mode)
        elif mma.mode.scale:
            scales = self._datapath.k // mma.mode.scale.elements_per_scale
            yield from _within("scale_offset", mma.scale_offset, 0, CHUNK_BYTES - scales)
            yield from _within("scale_block", mma.scale_block, 0, 1)
            rows_a = mma.scale_block * parameters.lanes + mma.m
            if self._scales is None or self._scales.m < rows_a or self._scales.n < mma.n:
                yield f"the latest Scales must have loaded {rows_a} rows of A and {mma.n} of B"

    def _of_scales(self, scales: Scales) -> Iterator[str]:
        parameters = self._parameters
        if not self._datapath.scales:
            yield "this SM has no scaled formats"
        yield from _within("m", scales.m, GROUP_ROWS, 2 * parameters.lanes, GROUP_ROWS)
        yield from _within("n", scales.n, GROUP_ROWS, parameters.max_n, GROUP_ROWS)
        for name, address, rows in (("a", scales.a, scales.m), ("b", scales.b, scales.n)):
            yield from _within(name, address, 0, parameters.smem_bytes - rows * CHUNK_BYTES, LINE_BYTES)

    def _of_columns(self, name: str, first: int, columns: int, unit: int) -> Iterator[str]:
        yield from _within(name, first, 0, self._parameters.tmem_columns - columns, unit)

    def _of_tile(self, name: str, tile: Tile, rows: int, row_bytes: int) -> Iterator[str]:
        address, pitch = tile
        if pitch not in PITCHES:
            yield f"{name} has the pitch {pitch}, which is none of {PITCHES}"
        elif address < 0 or address % CHUNK_BYTES or address % (GROUP_ROWS * pitch) >= pitch:
            yield f"{name} must be at a multiple of {CHUNK_BYTES}, in a row at a multiple of {GROUP_ROWS} pitches"
        else:
            last_block = tile.at(row_bytes - 1, rows).address // pitch * pitch
            if last_block + rows * pitch > self._parameters.smem_bytes:
                yield f"{name} ends beyond SMEM"


def result_columns(command: Vector) -> int:
    """The columns that the command writes at `d`."""
    return command.columns * OUTPUTS[command.finish].bits // (8 * COLUMN_BYTES)


def lacks_mode(parameters: SmParameters, mode: Mode) -> str:
    return f"this SM has no {mode}, as it is built for tensor_core.family={parameters.tensor_core.family}"


def _within(name: str, value: int, lowest: int, highest: int, unit: int = 1) -> Iterator[str]:
    if value % unit or not lowest <= value <= highest:
        multiple = f"a multiple of {unit} " if unit > 1 else ""
        yield f"{name} must be {multiple}from {lowest} to {highest}, not {value}"
