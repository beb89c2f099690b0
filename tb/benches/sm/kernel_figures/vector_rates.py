"""The vector engine's rates, each from two commands of different lengths, so that their ends cancel."""

from dataclasses import replace

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import TMEM_WORD_COLUMNS
from .....common.vector_interface import OUTPUTS, SEGMENT_COLUMNS, Combine, Finish
from .....golden.sm.commands import Vector, constant
from .....golden.sm.program import Program
from ..run import run_on_rtl

_FINISHES = {
    "vector": Finish.FP32,
    "convert": Finish.BF16,
    "reciprocal": Finish.RECIPROCAL,
    "exp": Finish.EXP2,
    "softmax": Finish.SOFTMAX,
    "sparse_softmax": Finish.SPARSE_SOFTMAX,
}
_COLUMNS = 4 * SEGMENT_COLUMNS


def vector_figures(sm: SmParameters) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, finish in _FINISHES.items():
        if finish != Finish.SPARSE_SOFTMAX or sm.compressor:
            short, long = (_cycles(sm, finish, columns) for columns in (_COLUMNS, 2 * _COLUMNS))
            figures[f"{name}_values_per_cycle"] = round(sm.lanes * _COLUMNS / (long - short), 2)
    one, two = (_cycles(sm, Finish.FP32, SEGMENT_COLUMNS, commands) for commands in (1, 2))
    return figures | {"vector_command": two - one}


def _cycles(sm: SmParameters, finish: Finish, columns: int, commands: int = 1) -> int:
    program = Program(sm)
    a, per_row = program.columns(columns), program.columns(TMEM_WORD_COLUMNS)
    command = Vector(rows=sm.lanes, columns=columns, a=a, combine=Combine.MULTIPLY, b=constant(2), finish=finish, d=a)
    program.add("vector", *[replace(command, row_d=per_row if OUTPUTS[finish].per_row else None)] * commands)
    return run_on_rtl(program).cycles
