"""A short program for each rule of a command, whose last command just breaks it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import CHUNK_BYTES, LINE_BYTES, QUEUES, Op
from .....common.vector_interface import Combine, Finish
from .....golden.sm.commands import Arrive, Command, Commit, Load, Mma, Move, PerRow, Scales, Store, Tile, Vector, Wait
from .....golden.sm.rules import COLUMN_BYTES
from .....golden.tma import Copy
from ...matrix_stimulus import modes

_MOVE = Move(to_tmem=False, column=0, tile=Tile(0, 16), rows=8, columns=8)
_VECTOR = Vector(rows=8, columns=16, a=0, combine=Combine.ADD, b=0, d=0)
_QUANTISE = Vector(rows=8, columns=32, a=0, finish=Finish.NVFP4, d=0, row_d=8)


class BadCommand(NamedTuple):
    queue: str
    commands: list[Command]
    fields: dict[str, int] | None = None
    """What to change in the last beat, where no command can say it."""


def bad_commands(parameters: SmParameters) -> Iterator[BadCommand]:
    for queue, op in {"load": Op.STORE, "matrix": Op.TO_SMEM, "vector": max(Op) + 1, "store": Op.LOAD}.items():
        yield BadCommand(queue, [Wait(0, 1)], {"op": op})
    yield BadCommand("vector", [Wait(parameters.barriers - 1, 1), Wait(parameters.barriers, 1)])
    yield BadCommand("store", [Arrive(0, 0)])
    yield BadCommand("matrix", [Commit(0, 0)])
    yield BadCommand("load", [Load(Copy(0), 0, parameters.barriers)])
    yield BadCommand("load", [Load(Copy(LINE_BYTES // 2), 0, 0)])
    yield BadCommand("store", [Store(Copy(0), LINE_BYTES // 2, 0)])
    if not parameters.early_release:
        yield BadCommand("matrix", [Commit(0, early=True)])
    yield from (BadCommand("vector", [move]) for move in _moves(parameters))
    yield from _vectors(parameters)
    yield from _of_matrix_queue(parameters)


def good_commands(parameters: SmParameters) -> Iterator[tuple[str, list[Command]]]:
    """A queue and a short program for each kind of command that has rules. Its last command keeps them all."""
    first, mma, scales = _matrix_commands(parameters)
    yield "load", [Load(Copy(0), 0, 0)]
    yield "store", [Store(Copy(0), 0, 0)]
    yield "vector", [_MOVE]
    yield from (("matrix", [*first, command]) for command in (mma, replace(mma, a=8), Commit(0)))
    if parameters.vector_lanes:
        per_row = replace(_VECTOR, b=PerRow(0), finish=Finish.E4M3)
        for command in (_VECTOR, _QUANTISE, per_row):
            yield "vector", [command]
    if parameters.transposes_b:
        yield "matrix", [replace(mma, transposed_rows=parameters.k_bytes // 2)]
    if parameters.tensor_core.sparse:
        yield "matrix", [replace(mma, sparse=True)]
    if first:
        yield "matrix", [scales]
    for queue in QUEUES:
        yield queue, [Arrive(0)]


def _bad_tiles(parameters: SmParameters) -> list[Tile]:
    """For 8 rows of 32 bytes or more: within a chunk, in a row that is not the first, and ending beyond SMEM."""
    return [Tile(8, 32), Tile(128, 32), Tile(parameters.smem_bytes - 8 * 32 + CHUNK_BYTES, 32)]


def _moves(parameters: SmParameters) -> Iterator[Move]:
    yield from (replace(_MOVE, rows=rows) for rows in (0, 12, parameters.lanes + 8))
    yield from (replace(_MOVE, columns=columns) for columns in (0, 6))
    yield from (replace(_MOVE, column=column) for column in (2, parameters.tmem_columns - 4))
    yield from (replace(_MOVE, to_tmem=True, tile=tile) for tile in _bad_tiles(parameters))


def _vectors(parameters: SmParameters) -> Iterator[BadCommand]:
    if not parameters.vector_lanes:
        yield BadCommand("vector", [_VECTOR])
        return
    end = parameters.tmem_columns
    changes = [
        *({name: column} for name in "abd" for column in (4, end - 8)),
        {"b": PerRow(end)},
        {"finish": Finish.E4M3, "columns": 8},
    ]
    yield from (BadCommand("vector", [replace(_VECTOR, **change)]) for change in changes)
    changes = [{"row_d": 12}, {"row_d": end}, {"columns": 16}, {"columns": 288}]
    if not parameters.compressor:
        changes.append({"finish": Finish.SPARSE_SOFTMAX})
    yield from (BadCommand("vector", [replace(_QUANTISE, **change)]) for change in changes)
    for fields in ({"combine": max(Combine) + 1}, {"finish": max(Finish) + 1}, {"b_kind": 3}):
        yield BadCommand("vector", [_VECTOR], fields)


def _matrix_commands(parameters: SmParameters) -> tuple[list[Command], Mma, Scales]:
    """What a small instruction needs before it, that instruction, and the most scales of A."""
    arithmetic, lanes = parameters.datapath.arithmetic, parameters.lanes
    mode = next((mode for mode in modes(arithmetic) if mode.scale), modes(arithmetic)[0])
    mma = Mma(m=8, n=8, a=Tile(0, 16), b=Tile(0, 16), d=0, mode=mode, accumulate=False)
    scales = Scales(m=2 * lanes, n=16, a=0, b=0)
    if 2 * lanes * CHUNK_BYTES > parameters.smem_bytes:
        scales = replace(scales, m=lanes)
    return [scales] if mode.scale else [], mma, scales


def _of_matrix_queue(parameters: SmParameters) -> Iterator[BadCommand]:
    arithmetic, lanes, columns = parameters.datapath.arithmetic, parameters.lanes, parameters.tmem_columns
    first, mma, scales = _matrix_commands(parameters)
    mode = mma.mode
    a_beyond = (columns - parameters.k_bytes // COLUMN_BYTES) // 8 * 8 + 8
    tiles = _bad_tiles(parameters)[: 3 if parameters.k_bytes >= 32 else 2]
    changes = [
        *({"m": m} for m in (0, 4, lanes + 8)),
        *({"n": n} for n in (0, 12, parameters.max_n + 8)),
        *({"d": d} for d in (4, columns)),
        *({"a": a} for a in (12, a_beyond, *tiles)),
        *({"b": b} for b in (None, *tiles)),
        {"pair": True} if parameters.pair else {"pair": True, "n": 16},
        *({"transposed_rows": rows} for rows in ((8, 20, 264) if parameters.transposes_b else (32,))),
        {"sparse": True, "transposed_rows": 16} if parameters.tensor_core.sparse else {"sparse": True},
    ]
    yield from (BadCommand("matrix", [*first, replace(mma, **change)]) for change in changes)
    yield BadCommand("matrix", [*first, mma, replace(mma, n=16 if parameters.reuses_b else 8, b=None)])
    if parameters.pair:
        yield BadCommand("matrix", [*first, replace(mma, n=16), replace(mma, n=16, b=None, pair=True)])
    counts = {"a": arithmetic.formats, "b": arithmetic.formats, "scale": arithmetic.scale_formats}
    for name, formats in counts.items():
        if len(formats) < (4 if name == "scale" else 8):
            yield BadCommand("matrix", [*first, mma], {f"{name}_format": len(formats)})
    if len(arithmetic.result_formats) == 1:
        yield BadCommand("matrix", [*first, mma], {"result_format": 1})
    if not mode.scale:
        yield BadCommand("matrix", [scales])
        return
    end = parameters.smem_bytes
    changes = [
        *({"m": m} for m in (0, 12, 2 * lanes + 8)),
        *({"n": n} for n in (0, 12, parameters.max_n + 8)),
        *({"m": 16, side: address} for side in "ab" for address in (64, end - LINE_BYTES)),
    ]
    yield from (BadCommand("matrix", [replace(scales, **change)]) for change in changes)
    yield BadCommand("matrix", [mma])
    yield BadCommand("matrix", [replace(scales, m=lanes), replace(mma, scale_block=1)])
    yield BadCommand("matrix", [scales, replace(scales, n=8), replace(mma, n=16)])
    if (count := parameters.datapath.k // mode.scale.elements_per_scale) > 1:
        yield BadCommand("matrix", [scales, replace(mma, scale_offset=CHUNK_BYTES - count + 1)])
