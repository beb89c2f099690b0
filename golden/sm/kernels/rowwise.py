"""The kernels that need only the vector engine: RMSNorm, RoPE and SwiGLU. They read FP32 and write any format."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, product
from typing import TypeVar

from ....common.errors import InputError, require_range
from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, LINE_BYTES, TMEM_WORD_COLUMNS
from ....common.vector_interface import Combine, Finish
from ..commands import PerRow, Vector, constant
from ..gemm.packing import Packed
from ..host_memory import HostMemory, Matrix, round_up
from ..program import Program
from ..rules import CHUNK_COLUMNS
from ..staging import STAGING_BUFFERS, Staging
from .epilogue import swiglu_commands
from .kernel import Kernel, shared_out
from .output import Output, column_unit, require_apart, require_fp32

_SLICE_COLUMNS = 128
"""RMSNorm sums this many squares at a time on every SM, so that its bits don't depend on the SM's size."""
_ROPE_PAIRS = 64
"""RoPE needs six columns of tensor memory for each pair that it turns at a time."""
_INPUT_BUFFERS = 4
_Tile = TypeVar("_Tile")


class _Band:
    """A program that works on as many rows at a time as the SM has lanes."""

    def __init__(self, parameters: SmParameters, memory: HostMemory, out: Packed) -> None:
        if parameters.pair:
            raise InputError("this kernel runs on one SM; leave out sm.pair=true")
        self.program, self.rows = Program(parameters, memory), _band_rows(parameters, out)
        room_bytes = parameters.smem_bytes // (_INPUT_BUFFERS + STAGING_BUFFERS) // self.rows
        row_bytes = next((lines * LINE_BYTES for lines in (4, 2, 1) if lines * LINE_BYTES <= room_bytes), 32)
        self.load = Staging(self.program, "input", self.rows, row_bytes, buffers=_INPUT_BUFFERS).load
        self.write = partial(
            Output(self.program, out, Staging(self.program, "output", self.rows, row_bytes)).write, out
        )
        self.run = partial(self.program.add, "vector")

    def step(self, columns: int, a: int, combine: Combine, b: int | PerRow | float) -> Vector:
        """A command whose result replaces its A. A float stands for that constant."""
        operand = constant(b) if isinstance(b, float) else b
        return Vector(rows=self.rows, columns=columns, a=a, combine=combine, b=operand, d=a)


def rms_norm(
    parameters: SmParameters,
    memory: HostMemory,
    x: Matrix,
    gain: Matrix,
    out: Matrix | Packed,
    *,
    epsilon: float,
    programs: int = 1,
    name: str = "rms_norm",
) -> Kernel:
    """out = x / sqrt(the mean of x^2 along its row + epsilon) x gain. It reads x twice, so rows may be any length."""
    out = Packed.of(out)
    require_fp32("x", x, out.shape)
    require_fp32("the gain", gain, (1, out.columns))
    require_apart(memory, out, x=x, gain=gain)
    require_range("epsilon", epsilon, 0)
    gains, slices = gain.repeated(x.rows), _slices(out)

    def add_tiles(band: _Band, tiles: Sequence[tuple[int, int, int]]) -> None:
        values, factors = (band.program.columns(max(slices[0][1], _SLICE_COLUMNS)) for _ in range(2))
        total, partial_sum = (band.program.columns(CHUNK_COLUMNS) for _ in range(2))
        for row, of_row in groupby(tiles, lambda tile: tile[0]):
            own = [(column, columns) for _, column, columns in of_row]
            # The first gains go ahead of x, as they don't wait for an earlier kernel.
            band.load(gains, row, own[0][0], factors, own[0][1])
            for column in range(0, x.columns, _SLICE_COLUMNS):
                columns = min(_SLICE_COLUMNS, round_up(x.columns - column, CHUNK_COLUMNS))
                band.load(x, row, column, values, columns)
                squares = band.step(columns, values, Combine.MULTIPLY, values)
                band.run(replace(squares, finish=Finish.SUM, d=None, row_d=partial_sum if column else total))
                if column:
                    band.run(band.step(CHUNK_COLUMNS, total, Combine.ADD, partial_sum))
            band.run(band.step(CHUNK_COLUMNS, total, Combine.MULTIPLY, 1 / x.columns))
            band.run(replace(band.step(CHUNK_COLUMNS, total, Combine.ADD, float(epsilon)), finish=Finish.RSQRT))
            for column, columns in own:
                if column != own[0][0]:
                    band.load(gains, row, column, factors, columns)
                band.load(x, row, column, values, columns)
                band.run(band.step(columns, values, Combine.MULTIPLY, PerRow(total)))
                band.write(row, column, band.step(columns, values, Combine.MULTIPLY, factors))

    # Programs that share rows each find the sums for themselves, which is quicker than waiting for one of them.
    tiles = [(row, *each) for row in _first_rows(parameters, out) for each in slices]
    return _kernel(name, parameters, memory, out, tiles, programs, add_tiles)


def rope(
    parameters: SmParameters,
    memory: HostMemory,
    x: Matrix,
    cos: Matrix,
    sin: Matrix,
    out: Matrix,
    *,
    programs: int = 1,
    name: str = "rope",
) -> Kernel:
    """Turns each head of x [tokens, heads x head_dim] by its token's row of `cos` and `sin` [tokens, head_dim / 2].

    Column i of a head is paired with column i + head_dim / 2, as in Hugging Face's Llama.
    """
    result, half = Packed.of(out), cos.columns
    require_fp32("x", x, result.shape)
    for table_name, table in (("cos", cos), ("sin", sin)):
        require_fp32(table_name, table, (x.rows, half))
    if result.scales or not half or half % TMEM_WORD_COLUMNS or x.columns % (2 * half):
        raise InputError(
            f"RoPE needs whole heads of a multiple of {2 * TMEM_WORD_COLUMNS} columns and no block scales, "
            f"not {x.columns} columns in heads of {2 * half}"
        )
    require_apart(memory, result, x=x, cos=cos, sin=sin)

    width = min(half, _ROPE_PAIRS)
    if half > width and half % column_unit(result):
        raise InputError(f"a head of {2 * half} cannot be written as {out.dtype}; its halves must be whole chunks")

    def add_tiles(band: _Band, tiles: Sequence[tuple[int, int, int]]) -> None:
        cosines, sines, first, second, first_sine, second_sine = (band.program.columns(width) for _ in range(6))
        for (row, pair), heads in groupby(tiles, lambda tile: tile[:2]):
            pairs = min(width, half - pair)
            band.load(cos, row, pair, cosines, pairs)
            band.load(sin, row, pair, sines, pairs)
            # For each run of columns: its place in the head, its place in tensor memory, and its length.
            runs = [(0, first, 2 * half)] if pairs == half else [(pair, first, pairs), (half + pair, second, pairs)]
            for _, _, head in heads:
                for column, values, columns in runs:
                    band.load(x, row, head + column, values, columns)
                for values, turned in ((first, first_sine), (second, second_sine)):
                    band.run(replace(band.step(pairs, values, Combine.MULTIPLY, sines), d=turned))
                    band.run(band.step(pairs, values, Combine.MULTIPLY, cosines))
                band.run(band.step(pairs, first, Combine.SUBTRACT, second_sine))
                band.run(band.step(pairs, second, Combine.ADD, first_sine))
                for column, values, columns in runs:
                    band.write(row, head + column, Vector(rows=band.rows, columns=columns, a=values))

    tiles = list(product(_first_rows(parameters, result), range(0, half, width), range(0, x.columns, 2 * half)))
    return _kernel(name, parameters, memory, result, tiles, programs, add_tiles)


def swiglu(
    parameters: SmParameters,
    memory: HostMemory,
    gate: Matrix,
    up: Matrix,
    out: Matrix | Packed,
    *,
    programs: int = 1,
    name: str = "swiglu",
) -> Kernel:
    """out = silu(gate) x up, with the bits that a GEMM's epilogue gives."""
    out = Packed.of(out)
    require_fp32("the gate", gate, out.shape)
    require_fp32("up", up, out.shape)
    require_apart(memory, out, gate=gate, up=up)
    slices = _slices(out)

    def add_tiles(band: _Band, tiles: Sequence[tuple[int, int, int]]) -> None:
        gates, ups = (band.program.columns(slices[0][1]) for _ in range(2))
        for row, column, columns in tiles:
            band.load(gate, row, column, gates, columns)
            band.load(up, row, column, ups, columns)
            *steps, last = swiglu_commands(band.rows, columns, gates, ups)
            band.run(*steps)
            band.write(row, column, last)

    tiles = [(row, *each) for row in _first_rows(parameters, out) for each in slices]
    return _kernel(name, parameters, memory, out, tiles, programs, add_tiles)


def _band_rows(parameters: SmParameters, out: Packed) -> int:
    if 0 in out.shape:
        raise InputError(f"a kernel's result needs rows and columns, not the shape {out.shape}")
    return min(parameters.lanes, round_up(out.rows, GROUP_ROWS))


def _first_rows(parameters: SmParameters, out: Packed) -> range:
    return range(0, out.rows, _band_rows(parameters, out))


def _slices(out: Packed) -> list[tuple[int, int]]:
    """The first column and the width of each slice in which a row is written."""
    unit = column_unit(out)
    width = unit if out.scales else _SLICE_COLUMNS
    return [(first, min(width, round_up(out.columns - first, unit))) for first in range(0, out.columns, width)]


def _kernel(
    name: str,
    parameters: SmParameters,
    memory: HostMemory,
    out: Packed,
    tiles: Sequence[_Tile],
    programs: int,
    add_tiles: Callable[[_Band, Sequence[_Tile]], None],
) -> Kernel:
    built = []
    for share in shared_out(tiles, programs):
        band = _Band(parameters, memory, out)
        add_tiles(band, share)
        built.append(band.program)
    return Kernel(name, built)
