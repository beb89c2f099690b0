"""All that a program of your own for the SM needs. docs/reference/sm/programs.md describes the commands."""

from .common.arguments import checked, public_command
from .common.formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, FP16, FP32, UE4M3, UE8M0
from .common.parameters.sm import SmParameters
from .common.presets import DEFAULT_PRESET, Design, Overrides
from .common.profiles import Mode
from .common.vector_interface import Combine, Finish, SoftmaxColumn
from .golden.sm import commands, machine
from .golden.sm.commands import (
    Arrive,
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
from .golden.sm.errors import ProgramError
from .golden.sm.program import Program
from .golden.tma import Copy, Shape
from .tb.benches.sm import activity, run
from .tb.numerics.sm_settings import require_sm_settings

constant = checked(commands.constant)
run_program = checked(machine.run_program)
run_on_rtl = checked(run.run_on_rtl)
write_timeline = public_command(activity.write_timeline)


@checked
def parameters(preset: str = DEFAULT_PRESET, overrides: Overrides = ()) -> SmParameters:
    """The SM of a preset, at its real width. `tensor_core.family` picks the formats that it is built for."""
    design = Design.of(preset, overrides)
    require_sm_settings(design)
    return design.parameters("sm")


__all__ = [
    "BF16",
    "E2M1",
    "E2M3",
    "E3M2",
    "E4M3",
    "E5M2",
    "FP16",
    "FP32",
    "UE4M3",
    "UE8M0",
    "Arrive",
    "Combine",
    "Commit",
    "Constant",
    "Copy",
    "Finish",
    "Load",
    "Mma",
    "Mode",
    "Move",
    "Nop",
    "PerRow",
    "Program",
    "ProgramError",
    "Scales",
    "Shape",
    "SoftmaxColumn",
    "Store",
    "Tile",
    "Vector",
    "Wait",
    "constant",
    "parameters",
    "run_on_rtl",
    "run_program",
    "write_timeline",
]
