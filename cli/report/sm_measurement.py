"""The SM's timeline, and its cycles beside a real GPU's. This loads the RTL, so a report imports it only on demand."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.csv_file import read_csv
from ...common.errors import InputError
from ...common.formats import BF16
from ...common.jobs import Progress, silent
from ...common.presets import Design
from ...common.sm_interface import QUEUES
from ...common.table import read_table_of, score
from ...common.table_errors import Errors
from ...golden.sm.host_memory import HostMemory
from ...golden.sm.kernels.attention import flash_attention
from ...tb.benches.sm.activity import spans
from ...tb.benches.sm.run import run_on_rtl
from ...tb.numerics.cycle_tables import KINDS
from ...tb.numerics.cycles import cycles
from ...tb.numerics.sm_settings import kernel_sm
from .sm_figures import HEAD_DIM, KEYS, QUERIES, Stretch, Timeline

_QUANTITIES = {
    "latency_cycles": "MMA latency",
    "interval_cycles": "MMA interval",
    "cycles_per_k_tile": "GEMM K tile",
}
_SMS = {1: "one SM", 2: "two SMs"}


@dataclass(frozen=True)
class Comparison:
    """One measured column of a table, over the rows on one number of SMs that have both values."""

    name: str
    gpus: list[str]
    measured: list[float]
    predicted: list[float]
    labels: list[str]
    errors: Errors


def measure_timeline(preset: str, *, sparse: bool = False) -> Timeline:
    """The timing build has the real width and no arithmetic, so the operands' values do not matter."""
    design, memory = Design.of(preset, {"sm.exact": False}), HostMemory()
    sm = kernel_sm(design, narrow=False, sparse="sparse_compressor" in design.blocks)
    q, k, v, out = (memory.zeros(rows, HEAD_DIM, BF16) for rows in (QUERIES, KEYS, KEYS, QUERIES))
    kernel = flash_attention(sm, memory, q, k, v, out, head_dim=HEAD_DIM, scale=1, causal=False, sparse=sparse)
    (program,) = kernel.programs
    run = run_on_rtl(program)
    engines = {
        queue: [Stretch(span.cycles, span.state, span.barrier) for span in spans(program, run, queue)]
        for queue in QUEUES
    }
    return Timeline(preset=preset, sparse=sparse, cycles=run.cycles, engines=engines)


def is_cycle_table(path: Path) -> bool:
    """One that lacks a column counts too, so that its refusal names that column."""

    def is_header(names: list[str]) -> bool:
        given = set(names)
        return any(given & set(kind.measured) or given >= kind.row.model_fields.keys() for kind in KINDS)

    try:
        read_csv(path, is_header)
    except InputError:
        return False
    return True


def compare_cycles(path: Path, on: str, progress: Progress = silent) -> tuple[list[Comparison], list[str]]:
    """What `cycles` answers for a table beside what was measured, and notes on the rest."""
    table = read_table_of(path, KINDS)
    if np.isnan(table.measured).all():
        return [], [f"{path.name} has no measured values."]
    result = cycles(path, on=on, progress=progress)
    predicted = np.array(list(result.predicted.values()), float).T
    sms = np.array([getattr(row, "sms", 1) for row in table.rows])
    found = []
    for count, where in _SMS.items():
        for column, errors in score(table.kind.measured, predicted[sms == count], table.measured[sms == count]).items():
            x, y = (values[:, table.kind.measured.index(column)] for values in (table.measured, predicted))
            rows = np.flatnonzero((sms == count) & ~np.isnan(x * y)).tolist()
            gpus, labels = [table.rows[n].gpu for n in rows], [result.labels[n] for n in rows]
            name = f"{_QUANTITIES[column]}, {where}"
            found.append(Comparison(name, gpus, x[rows].tolist(), y[rows].tolist(), labels, errors))
    notes = [f"{path.name}: {note}" for note in result.notes]
    if result.unanswered:
        line, why = next(iter(result.unanswered.items()))
        count = f"{len(result.unanswered):,} of {result.rows:,} rows"
        notes.append(f"{path.name}: {count} have no prediction, such as line {line}: {why}")
    return found, notes
