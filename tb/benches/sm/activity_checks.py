"""What a program's commands and handshakes say about its `activity` and its `cycles`."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, QUEUES, Activity, stream_name
from ....golden.sm.commands import Command, Commit, Load, Mma, Move, Queues, Scales, Store, Vector, Wait
from ....golden.sm.program import round_up
from ...env.checker import Mismatch, Observed

_WORK = (Load, Store, Move, Vector, Mma, Scales, Commit)
_CHANGES_PER_COMMAND = 8


class Span(NamedTuple):
    state: int
    barrier: int
    cycles: int


def start_cycle(first_command_cycle: int, last_status_cycle: int | None) -> int:
    """The program's cycle 0: one after its first command was taken, and two after the status before."""
    return max(first_command_cycle + 1, 0 if last_status_cycle is None else last_status_cycle + 2)


def most_changes(parameters: SmParameters, command: Command) -> int:
    """More than one command can cause. The arrays may stop and go again at every step."""
    return _CHANGES_PER_COMMAND + (2 * _steps(parameters, command) if isinstance(command, Mma) else 0)


def check_clock(start: int, activity: Sequence[Observed], status: Observed) -> None:
    """A change is offered a cycle after it happens, and the status once the work is over and reported."""
    cycles = status.beat["cycles"]
    for seen in activity:
        if seen.beat["cycle"] != (wanted := min(seen.offered_cycle - 1 - start, cycles)):
            raise Mismatch(f"follows an activity beat with the cycle {seen.beat['cycle']}, expected {wanted}")
    if status.offered_cycle != max([start + cycles, *(seen.cycle + 1 for seen in activity)]):
        raise Mismatch(f"has {cycles} cycles, but is offered {status.offered_cycle - start} after the program's start")


def check_activity(
    parameters: SmParameters, queues: Sequence[Queues], activity: Sequence[Observed], status: Observed
) -> None:
    idle = np.zeros((2, parameters.sms, len(QUEUES)), int)
    states = np.array([idle, *((seen.beat["state"], seen.beat["barrier"]) for seen in activity)])
    if any(np.array_equal(old, new) for old, new in pairwise(states)):
        raise Mismatch("follows an activity beat that changes nothing")
    if states[-1].any():
        raise Mismatch("comes before an activity beat with every engine idle")
    lengths = np.diff([0, *(seen.beat["cycle"] for seen in activity), status.beat["cycles"]]).tolist()
    whole = not status.beat["error"] and all(seen.cycle == seen.offered_cycle for seen in activity)
    for sm, commands in enumerate(queues):
        for number, queue in enumerate(QUEUES):
            beats = zip(map(tuple, states[:, :, sm, number].tolist()), lengths, strict=True)
            runs = groupby(beats, key=lambda beat: beat[0])
            spans = [Span(state, barrier, sum(cycles for _, cycles in run)) for (state, barrier), run in runs]
            # The descriptors of stores come the way of loads.
            fetches = [each for each in commands["store"] if isinstance(each, Store) and queue == "load"]
            problem = _impossible([*commands[queue], *fetches], spans)
            if not problem and whole:
                problem = _mistimed(parameters, queue, commands[queue], spans)
            if problem:
                raise Mismatch(f"follows activity in which {stream_name(queue, sm)} {problem}")


def _impossible(commands: Sequence[Command], spans: Sequence[Span]) -> str | None:
    """This holds even where changes were missed."""
    mmas = [command for command in commands if isinstance(command, Mma)]
    possible: dict[int, bool] = {
        Activity.IDLE: True,
        Activity.BUSY: any(isinstance(command, Load | Store | Move | Vector | Mma) for command in commands),
        Activity.BARRIER: True,
        Activity.OPERANDS: bool(mmas),
        Activity.ACCUMULATOR: any(mma.accumulate for mma in mmas),
        Activity.PARTNER: any(mma.pair and mma.b for mma in mmas),
        Activity.PIPELINE: any(isinstance(command, Mma | Scales | Commit) for command in commands),
    }
    for span in spans:
        if not possible.get(span.state) or (span.barrier and span.state != Activity.BARRIER):
            return f"has the state {span.state} and the barrier {span.barrier}, which none of its commands can cause"
    waits = (command.barrier for command in commands if isinstance(command, Wait))
    shown = [barrier for barrier, _ in groupby(span.barrier for span in spans if span.state == Activity.BARRIER)]
    if not all(barrier in waits for barrier in shown):
        return f"waits at the barriers {shown}, which its commands don't do in that order"
    return None


def _mistimed(parameters: SmParameters, queue: str, commands: Sequence[Command], spans: Sequence[Span]) -> str | None:
    """This needs every change of a program that ran to its end."""
    busy_cycles = sum(span.cycles for span in spans if span.state == Activity.BUSY)
    if queue == "matrix":
        steps = sum(_steps(parameters, command) for command in commands if isinstance(command, Mma))
        return None if busy_cycles == steps else f"is busy for {busy_cycles} cycles, expected {steps}"
    if not busy_cycles and any(isinstance(command, _WORK) for command in commands):
        return "is never busy"
    return None


def _steps(parameters: SmParameters, mma: Mma) -> int:
    """One SM's arrays pass over all lanes, and a pair's over those that M reaches into."""
    lanes = round_up(mma.m, GROUP_ROWS * parameters.arrays) if mma.pair else parameters.lanes
    return lanes * mma.n // parameters.dot_products_per_cycle
