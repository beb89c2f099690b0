"""What each engine did in a run: as totals, and as a timeline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ....common.errors import require_choice, require_range
from ....common.files import PathLike
from ....common.sm_interface import QUEUES, Activity
from ....common.timeline import Event, process_name, thread_name, write_events
from ....golden.sm.program import Program
from .run import SmRun


class Span(NamedTuple):
    """A stretch of cycles in which an engine's state did not change."""

    start_cycle: int
    cycles: int
    state: str
    barrier: str | None
    """The name of the barrier that the engine waited at, if it did."""


def spans(program: Program, run: SmRun, queue: str = "matrix", sm: int = 0) -> Iterator[Span]:
    """They cover the whole run."""
    require_choice("queue", queue, QUEUES)
    require_range("sm", sm, 0, program.parameters.sms - 1)
    engine, names = np.s_[:, sm, QUEUES.index(queue)], dict(enumerate(program.barrier_names))
    beats = np.column_stack([run.activity["cycle"], run.activity["state"][engine], run.activity["barrier"][engine]])
    beats = np.vstack([(0, Activity.IDLE, 0), beats.astype(np.int64)])
    changes = beats[np.diff(beats[:, 1:], axis=0, prepend=-1).any(axis=1)]
    lengths = np.diff(np.minimum(changes[:, 0], run.cycles), append=run.cycles)
    for (start, state, barrier), cycles in zip(changes.tolist(), lengths.tolist(), strict=True):
        if cycles:
            name = names.get(barrier, f"barrier {barrier}") if state == Activity.BARRIER else None
            yield Span(start, cycles, Activity(state).name.lower(), name)


def cycles_by_state(of_engine: Iterable[Span]) -> dict[str, int]:
    totals = {state.name.lower(): 0 for state in Activity}
    for span in of_engine:
        totals[span.state] += span.cycles
    return totals


def cycles_by_barrier(of_engine: Iterable[Span]) -> dict[str, int]:
    """Barriers whose names differ only in an index, such as `full[0]` and `full[1]`, count as one."""
    totals = Counter[str]()
    for span in of_engine:
        if span.barrier is not None:
            totals[span.barrier.partition("[")[0]] += span.cycles
    return dict(totals.most_common())


def write_timeline(path: PathLike, program: Program, run: SmRun) -> None:
    """Write a track for each engine, which Perfetto opens. A microsecond there stands for a cycle."""
    write_timeline_of_runs(path, [(program, run)])


def write_timeline_of_runs(path: PathLike, runs: list[tuple[Program, SmRun]]) -> None:
    """The runs of one SM, end to end."""
    write_events(path, _events(runs))


def _events(runs: list[tuple[Program, SmRun]]) -> Iterator[Event]:
    for sm in range(runs[0][0].parameters.sms):
        process = sm + 1
        yield process_name(process, f"SM {sm}")
        for thread, queue in enumerate(QUEUES, 10 * process):
            yield thread_name(process, thread, queue)
            first_cycle = 0
            for program, run in runs:
                for span in spans(program, run, queue, sm):
                    if span.state != "idle":
                        name = span.state if span.barrier is None else f"wait {span.barrier}"
                        place = {"pid": process, "tid": thread, "ts": first_cycle + span.start_cycle}
                        yield {"ph": "X", "name": name, **place, "dur": span.cycles}
                first_cycle += run.cycles
