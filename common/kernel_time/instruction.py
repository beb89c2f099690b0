"""One matrix instruction, alone and in a burst."""

from typing import NamedTuple

from .figures import MatrixEngine


class InstructionCycles(NamedTuple):
    latency: float
    """From its issue to the end of the wait for its commit."""
    interval: float
    """In a burst that takes turns among accumulators."""


def instruction_cycles(
    matrix: MatrixEngine, mode: str, rows: int, columns: int, *, pair: bool = False, a_in_tmem: bool = False
) -> InstructionCycles:
    """In a pair, `rows` is the total over both SMs. A is read first, and then B streams past it."""
    instruction, sms = matrix.instructions[mode], 1 + pair
    of_a = 0 if a_in_tmem else matrix.read_cycles(instruction, rows / sms)
    of_b = matrix.read_cycles(instruction, columns / sms)
    multiplying = matrix.multiply_cycles(instruction, rows / sms, columns, pair=pair)
    return InstructionCycles(
        latency=of_a + max(of_b, multiplying) + instruction.latency_cycles + pair * matrix.link_cycles,
        interval=max(of_a + of_b, multiplying, matrix.issue_cycles),
    )
