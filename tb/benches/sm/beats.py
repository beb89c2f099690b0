"""From the golden model's commands to the beats of the SM's queues."""

from collections.abc import Sequence

from amaranth.lib.data import ArrayLayout

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import PITCHES, Op, stream_name
from ....common.vector_interface import OperandKind
from ....golden.sm.commands import (
    Arrive,
    Command,
    Commit,
    Constant,
    Load,
    Mma,
    Move,
    Nop,
    PerRow,
    Queues,
    Scales,
    Store,
    Tile,
    Vector,
    Wait,
)
from ....golden.sm.errors import Listing, Place
from ....golden.sm.fields import misfit
from ....golden.sm.rules import lacks_mode
from ....rtl.sm.layouts import COMMANDS
from ...sim.payload import Beat
from ..tensor_core.tiling import mode_fields
from ..tma.beats import copy_beat

_BLANK = {queue: dict.fromkeys(layout.members, 0) for queue, layout in COMMANDS.items()}
_BITS = {
    queue: {name: field.width for name, field in layout if not isinstance(field.shape, ArrayLayout)}
    for queue, layout in COMMANDS.items()
}
"""The width of each field that is one number. Only a copy has others, and `misfit` judges those."""


class _Unencodable(Exception):
    """No beat can hold a command, and the message says why."""


def program_beats(
    parameters: SmParameters, queues: Sequence[Queues], barrier_names: Sequence[str] = ()
) -> dict[str, list[Beat]]:
    """One packet for every command stream. A command that no beat can hold raises `ProgramError`."""
    streams = {}
    for sm, commands in enumerate(queues):
        for queue in COMMANDS:
            beats = []
            try:
                for command in commands[queue] or [Nop()]:
                    beats.append(_beat(parameters, queue, command))
            except _Unencodable as cause:
                problem = f"no beat can hold a command, because {cause}"
                raise Listing(queues, barrier_names).error(problem, Place(sm, queue, len(beats))) from None
            beats[-1]["last"] = 1
            streams[stream_name(queue, sm)] = beats
    return streams


def _beat(parameters: SmParameters, queue: str, command: Command) -> Beat:
    if problem := misfit(command):
        raise _Unencodable(problem)
    fields, bits = _fields(parameters, command), _BITS[queue]
    for name, value in fields.items():
        if name in bits and int(value) >> bits[name]:
            raise _Unencodable(f"the field {name} holds 0 to {(1 << bits[name]) - 1}, not {value}")
    return _BLANK[queue] | fields


def _fields(parameters: SmParameters, command: Command) -> Beat:
    match command:
        case Nop():
            return {"op": Op.NOP}
        case Wait() | Arrive() | Commit() | Scales():
            return {"op": Op[type(command).__name__.upper()], **vars(command)}
        case Load() | Store():
            op = Op.LOAD if isinstance(command, Load) else Op.STORE
            return {"op": op, "smem": command.smem, "barrier": command.barrier, **copy_beat(command.copy)}
        case Move():
            op = Op.TO_TMEM if command.to_tmem else Op.TO_SMEM
            return {**vars(command), "op": op, "smem": command.tile.address, "pitch": _pitch_code(command.tile)}
        case Vector():
            given = {name: value for name, value in vars(command).items() if value is not None}
            return {**given, "op": Op.VECTOR, "column": command.a, **_operand(command.b)}
        case Mma():
            a = _tile("a", command.a) if isinstance(command.a, Tile) else {"a_in_tmem": 1}
            b = _tile("b", command.b) if command.b else {"b": 0, "reuse_b": 1}
            arithmetic = parameters.datapath.arithmetic
            if not arithmetic.supports(command.mode):
                raise _Unencodable(lacks_mode(parameters, command.mode))
            unused = {} if command.mode.scale else {"scale_offset": 0, "scale_block": 0}
            return {**vars(command), "op": Op.MMA, **a, **b, **mode_fields(arithmetic, command.mode), **unused}


def _operand(b: int | PerRow | Constant | None) -> Beat:
    match b:
        case Constant(code):
            return {"b_kind": OperandKind.CONSTANT, "b": code}
        case PerRow(column):
            return {"b_kind": OperandKind.PER_ROW, "b": column}
        case _:
            return {"b_kind": OperandKind.COLUMNS, "b": b or 0}


def _tile(side: str, tile: Tile) -> Beat:
    return {side: tile.address, f"{side}_pitch": _pitch_code(tile)}


def _pitch_code(tile: Tile) -> int:
    if tile.pitch not in PITCHES:
        raise _Unencodable(f"the pitch {tile.pitch} is none of {PITCHES}")
    return PITCHES.index(tile.pitch)
