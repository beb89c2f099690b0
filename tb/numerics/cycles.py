"""`cycles`: each row of a table of microbenchmarks, run on the SM's timing build or given by the formula."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import cast

import numpy as np

from ...common.arguments import public_command
from ...common.errors import CheckFailed, InputError, require_choice
from ...common.files import PathLike, require_writable
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import Design, Overrides, Setting
from ...common.short_form import ShortForm
from ...common.table import Table, answered_columns, read_table_of, score, write_predictions
from ...common.table_errors import Errors
from ...common.table_result import TableResult
from ..benches.sm.run import build_for
from . import cycle_model
from .cycle_tables import KINDS, PRESET_OF_GPU, CycleTable, Measurement, SmRow
from .sm_settings import require_product_settings, unread_notes

_PROGRESS_EVERY_S = 5


@dataclass(frozen=True)
class CyclesResult(TableResult):
    """The SM's cycles for each row of a table, and their errors where the table has measurements."""

    kind: str
    """The kind of table, which follows from its columns."""
    on: str
    rows: int
    """How many rows the table has."""
    answered: int
    errors: dict[str, Errors]
    """The errors of each measured column that the table has."""
    unanswered: dict[int, str]
    """For each line of the file that has no answer, the reason."""
    predicted: dict[str, list[float | None]]
    """The answers, for each measured column and in the order of the rows."""
    labels: list[str]
    """What each row asked for."""
    output: Path | None
    notes: list[str]
    unused: list[str]
    """The settings that can change no answer."""

    def _short_form(self) -> ShortForm:
        return self._table_form(f"Cycles for a table of {self.kind}, on {self.on}", self.errors, self.unanswered)


@public_command
def cycles(
    table: PathLike,
    *,
    on: str = "verilator",
    overrides: Overrides = (),
    output: PathLike | None = None,
    progress: Progress = silent,
) -> CyclesResult:
    """Give the SM's cycles for each row of a table of microbenchmarks.

    Copy `table` to `output` with a `predicted_` column for each measured one. Measured values are only scored.

    A row is one matrix instruction, or a K tile of the GEMM kernel. Its `gpu` picks the preset.
    `on` is "verilator" for the RTL, or "model" for the formula that the rack model uses.
    """
    require_writable(output)
    require_choice("--on", on, ("verilator", "model"))
    read = read_table_of(table, KINDS)
    rows = cast("list[SmRow]", read.rows)
    settings = _settings(read, overrides)

    measurements: dict[int, Measurement] = {}
    reasons: dict[int, str] = {}
    for index, row in enumerate(rows):
        try:
            measurements[index] = row.measurement(settings)
        except InputError as refusal:
            reasons[index] = str(refusal)
    if not measurements:
        raise InputError(f"{table}, line {read.file.rows[0][0]}: {reasons[0]}")
    predicted = np.full(read.measured.shape, np.nan)
    runnable = list(measurements.values())
    answers = [each.formula() for each in runnable] if on == "model" else _measure_all(runnable, progress)
    for index, answer in zip(measurements, answers, strict=True):
        if isinstance(answer, str):
            reasons[index] = answer
        else:
            predicted[index] = answer

    if output is not None:
        write_predictions(output, read, predicted)
    unread = cycle_model.UNREAD_SETTINGS if on == "model" else ()
    unused = [name for name in settings if name in unread or all(name in each.unread for each in runnable)]
    columns = [[None if np.isnan(x) else x for x in column] for column in predicted.T.tolist()]
    return CyclesResult(
        kind=read.kind.name,
        on=on,
        rows=len(rows),
        answered=len(rows) - len(reasons),
        errors=score(read.kind.measured, predicted, read.measured),
        unanswered={read.file.rows[index][0]: reasons[index] for index in sorted(reasons)},
        predicted=dict(zip(read.kind.measured, columns, strict=True)),
        labels=[" ".join(map(str, row.model_dump().values())) for row in rows],
        output=None if output is None else Path(output),
        notes=[*unread_notes(settings, unused, "on this table"), *_notes(read, [rows[n] for n in measurements])],
        unused=unused,
        _columns=answered_columns(read, predicted, reasons),
    )


def _settings(table: Table[CycleTable], overrides: Overrides) -> Mapping[str, Setting]:
    """A setting that is wrong for the first known GPU is bad input, and not the fault of a row."""
    presets = (PRESET_OF_GPU[row.gpu] for row in table.rows if row.gpu in PRESET_OF_GPU)
    design = Design.of(next(presets, "rubin"), overrides)
    require_product_settings(design)
    for name, column in table.kind.decides.items():
        if name in design.overrides:
            raise InputError(f"the table's {column} column decides {name}; leave the setting out")
    if design.overrides.get("sm.exact"):
        raise InputError("cycles runs the timing build, which counts as the exact one does; leave out sm.exact=true")
    return design.overrides


def _measure_all(measurements: list[Measurement], progress: Progress) -> list[list[float] | str]:
    builds = list(dict.fromkeys(each.parameters for each in measurements))
    progress(f"building {len(builds)} SM{'s' * (len(builds) > 1)} for Verilator, unless the cache has them")
    run_jobs(build_for, builds)
    done, reported_at_s = 0, monotonic()

    def count(_: object) -> None:
        nonlocal done, reported_at_s
        done += 1
        if done == len(measurements) or monotonic() - reported_at_s > _PROGRESS_EVERY_S:
            progress(f"{done:,} of {len(measurements):,} rows")
            reported_at_s = monotonic()

    return run_jobs(_measure, measurements, count)


def _measure(measurement: Measurement) -> list[float] | str:
    """The row's answers, or why it has none."""
    try:
        return [probe() for probe in measurement.probes]
    except CheckFailed as failure:
        return str(failure)


def _notes(table: Table[CycleTable], runnable: list[SmRow]) -> Iterator[str]:
    kind = table.kind
    known = {*kind.row.model_fields, *kind.measured, *(f"predicted_{name}" for name in kind.measured)}
    if others := [name for name in table.file.columns if name and name not in known]:
        yield f"These columns are not read: {', '.join(others)}."
    if unchecked := sorted({row.gpu for row in runnable if row.preset not in ("blackwell", "hopper")}):
        yield f"The SM is calibrated on a B200, so its cycles for {', '.join(unchecked)} are unchecked."
    if any(row.preset == "hopper" for row in runnable):
        yield "Of Hopper's figures, only the intervals of 16-bit instructions are checked, against an H800."
