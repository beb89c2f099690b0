"""From the beats of the SM's queues back to the golden model's commands."""

from dataclasses import dataclass
from typing import TypeVar, cast

from ....common.formats import TF32, Format
from ....common.profiles import Arithmetic, Mode
from ....common.sm_interface import PITCHES, Op
from ....common.vector_interface import OUTPUTS, SOFTMAXES, Combine, Finish, OperandKind, Output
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
    Scales,
    Store,
    Tile,
    Vector,
    Wait,
)
from ....rtl.sm.layouts import COMMANDS
from ...sim.payload import Beat
from ..tma.beats import copy_of

T = TypeVar("T")
OWN_OPS = {
    "load": (Op.LOAD,),
    "matrix": (Op.MMA, Op.COMMIT, Op.SCALES),
    "vector": (Op.TO_SMEM, Op.TO_TMEM, Op.VECTOR),
    "store": (Op.STORE,),
}
"""What each queue takes besides `SHARED_OPS`."""
SHARED_OPS = (Op.NOP, Op.WAIT, Op.ARRIVE)
"""What every queue takes."""


@dataclass(frozen=True)
class ForeignOp:
    """A beat whose `op` is no command of its queue."""

    op: int


def command_of(arithmetic: Arithmetic, queue: str, beat: Beat) -> Command:
    op = beat["op"]
    if op not in (*SHARED_OPS, *OWN_OPS[queue]):
        return cast(Command, ForeignOp(op))
    match op:
        case Op.NOP:
            return Nop()
        case Op.WAIT:
            return Wait(beat["barrier"], beat["parity"])
        case Op.ARRIVE:
            return Arrive(beat["barrier"], beat["arrivals"], beat["bytes"])
        case Op.COMMIT:
            return Commit(beat["barrier"], beat["arrivals"], bool(beat["early"]))
        case Op.LOAD | Op.STORE:
            return (Load if op == Op.LOAD else Store)(copy_of(beat), beat["smem"], beat["barrier"])
        case Op.SCALES:
            return Scales(m=beat["m"], n=beat["n"], a=beat["a"], b=beat["b"])
        case Op.MMA:
            return _mma_of(arithmetic, beat)
        case Op.VECTOR:
            return _vector_of(beat)
        case _:
            tile = Tile(beat["smem"], PITCHES[beat["pitch"]])
            return Move(
                to_tmem=op == Op.TO_TMEM, column=beat["column"], tile=tile, rows=beat["rows"], columns=beat["columns"]
            )


def _vector_of(beat: Beat) -> Vector:
    combine, finish = beat["combine"], beat["finish"]
    output = OUTPUTS.get(finish, Output(None))
    operands = {OperandKind.COLUMNS: int, OperandKind.PER_ROW: PerRow, OperandKind.CONSTANT: Constant}
    return Vector(
        rows=beat["rows"],
        columns=beat["columns"],
        a=beat["column"],
        combine=Combine(combine) if combine <= max(Combine) else combine,
        # No TMEM has the column -1, so it stands for a number that names no kind of operand.
        b=None if combine == Combine.COPY else operands.get(beat["b_kind"], lambda _: -1)(int(beat["b"])),
        finish=Finish(finish) if finish in OUTPUTS else finish,
        d=beat["d"] if output.element else None,
        row_d=beat["row_d"] if output.per_row else None,
        offset=beat["offset"] if combine == Combine.MASK else 0,
        ends_rows=finish in SOFTMAXES and bool(beat["ends_rows"]),
    )


def _mma_of(arithmetic: Arithmetic, beat: Beat) -> Mma:
    def chosen(formats: tuple[T, ...], field: str) -> T | Format:
        # No SM has TF32, so it stands for a number that names no format.
        return formats[beat[field]] if beat[field] < len(formats) else TF32

    mode = Mode(
        chosen(arithmetic.formats, "a_format"),
        chosen(arithmetic.formats, "b_format"),
        chosen(arithmetic.scale_formats, "scale_format"),
        chosen(arithmetic.result_formats, "result_format"),
    )
    return Mma(
        m=beat["m"],
        n=beat["n"],
        a=beat["a"] if beat["a_in_tmem"] else Tile(beat["a"], PITCHES[beat["a_pitch"]]),
        b=None if beat["reuse_b"] else Tile(beat["b"], PITCHES[beat["b_pitch"]]),
        d=beat["d"],
        mode=mode,
        accumulate=bool(beat["accumulate"]),
        pair=bool(beat["pair"]),
        scale_offset=beat["scale_offset"],
        scale_block=beat["scale_block"],
        sparse=bool(beat["sparse"]),
        transposed_rows=beat["transposed_rows"],
    )


def used_fields(queue: str, command: Command) -> list[str]:
    """The fields of a beat that the command looks at. The SM must ignore the others."""
    fields = ["op"]
    match command:
        case Wait() | Arrive() | Commit() | Scales():
            fields += vars(command)
        case Load() | Store():
            fields += ["smem", "barrier", "descriptor_address", "start", "override_base", "override_shape"]
            fields += ["invalidate", *["base"] * (command.copy.base is not None)]
            fields += ["sizes", "strides"] * (command.copy.shape is not None)
        case Move():
            fields += ["smem", "pitch", "column", "rows", "columns"]
        case Vector():
            fields += ["rows", "columns", "column", "combine", "finish"]
            fields += [name for name in ("b", "d", "row_d") if getattr(command, name) is not None]
            fields += ["b_kind"] * (command.b is not None) + ["offset"] * (command.combine == Combine.MASK)
            fields += ["ends_rows"] * (command.finish in SOFTMAXES)
        case Mma():
            fields += ["m", "n", "a", "d", "a_in_tmem", "reuse_b", "accumulate", "pair", "sparse", "transposed_rows"]
            fields += [name for name in COMMANDS[queue].members if name.endswith("_format")]
            fields += ["a_pitch"] * isinstance(command.a, Tile) + ["b", "b_pitch"] * (command.b is not None)
            fields += ["scale_offset", "scale_block"] * (command.mode.scale is not None)
    return fields
