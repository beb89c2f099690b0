"""From the golden model's commands to the beats of the SM's queues."""

from collections.abc import Sequence

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import PITCHES, Op, stream_name
from ....golden.sm.commands import Arrive, Command, Commit, Load, Mma, Move, Nop, Queues, Scales, Store, Tile, Wait
from ....rtl.sm.layouts import COMMANDS
from ...sim.payload import Beat
from ..tensor_core.tiling import mode_fields
from ..tma.beats import copy_beat

_BLANK = {queue: dict.fromkeys(layout.members, 0) for queue, layout in COMMANDS.items()}


def program_beats(parameters: SmParameters, queues: Sequence[Queues]) -> dict[str, list[Beat]]:
    """One packet for every command stream."""
    streams = {}
    for sm, commands in enumerate(queues):
        for queue, blank in _BLANK.items():
            beats = [blank | _fields(parameters, command) for command in commands[queue] or [Nop()]]
            beats[-1]["last"] = 1
            streams[stream_name(queue, sm)] = beats
    return streams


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
            return {**vars(command), "op": op, "smem": command.tile.address, "pitch": PITCHES.index(command.tile.pitch)}
        case Mma():
            a = _tile("a", command.a) if isinstance(command.a, Tile) else {"a_in_tmem": 1}
            b = _tile("b", command.b) if command.b else {"b": 0, "reuse_b": 1}
            return {
                **vars(command),
                "op": Op.MMA,
                **a,
                **b,
                **mode_fields(parameters.datapath.arithmetic, command.mode),
            }


def _tile(side: str, tile: Tile) -> Beat:
    return {side: tile.address, f"{side}_pitch": PITCHES.index(tile.pitch)}
