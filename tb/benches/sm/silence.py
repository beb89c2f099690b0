"""How long a working SM can go with no handshake. A longer silence means that the program never ends."""

from collections import Counter
from heapq import nlargest
from math import ceil, prod

import numpy as np

from ....common.parameters.sm import SmParameters
from ....common.parameters.tma import MAX_RANK
from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, TMEM_WORD_COLUMNS
from ....common.vector_interface import SEGMENT_COLUMNS
from ....golden.sm.commands import Command, Load, Mma, Move, Scales, Store, Vector
from ....golden.sm.descriptors import descriptor_in
from ....golden.sm.program import Program, round_up
from ...sim.bulk import Traffic

_HELD_INSTRUCTIONS = 32
"""More matrix commands than an SM can hold."""
_HELD_VECTOR_COMMANDS = 2
_UNCUT_COPIES = 16
"""The copies that wait to be cut into pieces, besides `tma.lookahead`: 12 in the engine and 2 in each queue."""
_COMPLETIONS = 8
"""The copies that can be on their way to their barriers at once."""
_PIPELINE_CYCLES = 200
"""More than all the stages that no parameter sets."""
_UNLUCKY_WAITS = 40
"""A random stall lasts this many times its mean with a chance of e^-40."""


def longest_silence_cycles(program: Program, traffic: Traffic) -> int:
    """The sum of all the work that the SM can hold, of every latency, and of the longest stall."""
    p = program.parameters
    commands = [command for queues in program.queues for queue in queues.values() for command in queue]
    # Memory's answer is a handshake, so its latency counts only once.
    memory = max(p.l2_cycles, p.hbm_cycles)
    latencies = sum(value for name, value in vars(p).items() if name.endswith("_cycles")) - p.l2_cycles - p.hbm_cycles
    stall = ceil(_UNLUCKY_WAITS / max(1 - max(traffic.idle, traffic.stall), 0.001))
    work = _arithmetic_cycles(p, commands) + _copy_cycles(p, commands, program.memory)
    return work + memory + 4 * latencies + _PIPELINE_CYCLES + stall


def _arithmetic_cycles(p: SmParameters, commands: list[Command]) -> int:
    kinds = Counter(map(type, commands))
    reads = (2 * p.lanes + p.max_n) // GROUP_ROWS * 2 * p.k_chunks
    instruction = p.lanes * p.max_n // p.dot_products_per_cycle + reads + p.mma_issue_cycles
    move = 4 * p.lanes * p.tmem_columns // (GROUP_ROWS * TMEM_WORD_COLUMNS)
    return (
        min(kinds[Mma] + kinds[Scales], _HELD_INSTRUCTIONS) * instruction
        + min(kinds[Move], _HELD_VECTOR_COMMANDS) * move
        + (longest_vector_cycles(p) if kinds[Vector] else 0)
    )


def longest_vector_cycles(p: SmParameters) -> int:
    """For the commands that the vector engine holds. No unit takes more than a cycle for a value."""
    values = p.lanes // p.arrays * round_up(p.tmem_columns, SEGMENT_COLUMNS)
    return _HELD_VECTOR_COMMANDS * (values + _PIPELINE_CYCLES) if p.vector_lanes else 0


def _copy_cycles(p: SmParameters, commands: list[Command], memory: np.ndarray) -> int:
    """A piece that is all fill takes a cycle and no bus transaction, and any copy may consist of those."""
    addresses = [command.copy.descriptor_address for command in commands if isinstance(command, Load | Store)]
    pieces_at = {address: _pieces(p, memory[address : int(address) + LINE_BYTES]) for address in set(addresses)}
    pieces = [pieces_at[address] for address in addresses]
    uncut = nlargest(p.tma.lookahead + _UNCUT_COPIES, pieces)
    # Pieces that have been cut can pile up behind one that waits for memory, and each may be a whole copy.
    cut = min(sum(pieces), 2 * p.copies_in_flight)
    rounds = ceil(min(len(pieces), len(uncut) + cut) / _COMPLETIONS)
    return sum(uncut) + cut + rounds * (p.copy_cycles + _COMPLETIONS)


def _pieces(p: SmParameters, line: np.ndarray) -> int:
    """A box that is larger than SMEM stops at its end, and one without a sound descriptor stops at once."""
    descriptor = descriptor_in(line.tobytes())
    if not 1 <= descriptor.rank <= MAX_RANK:
        return 1
    columns, *outer = descriptor.box[: descriptor.rank]
    return min(prod(outer) * ceil(columns * descriptor.element_bytes / LINE_BYTES), p.smem_bytes // CHUNK_BYTES)
