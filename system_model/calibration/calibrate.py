"""`calibrate`: fit the model's constants to a folder of measured tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.blocks_file import BlocksFile
from ...common.errors import InputError, require_range
from ...common.files import PathLike, require_writable
from ...common.jobs import Progress, silent
from ..tables.catalog import KINDS
from ..tables.kind import Context
from ..tables.predict import answer, context_for
from ..tables.table import read_table, score
from .fit import Sample, cross_validate, fit_stage, stages
from .store import Calibration, CalibrationFile, Errors, Evidence


@dataclass(frozen=True)
class CalibrateResult:
    errors: dict[str, dict[str, Errors]]
    """By kind of table, then by measured column."""
    cross_validated: bool
    calibration: CalibrationFile
    output: Path | None


def calibrate(
    tables: PathLike | Iterable[PathLike],
    *,
    models: PathLike | None = None,
    output: PathLike | None = None,
    folds: int = 5,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
    progress: Progress = silent,
) -> CalibrateResult:
    """Fit to the CSV files in `tables`. What they do not decide stays as in `calibration`, or as shipped.

    The errors are cross-validated over `folds` folds; with 1 they are those of the fit itself.
    """
    require_range("--folds", folds, 1, 100)
    require_writable(output)
    context = context_for(calibration, models, blocks)
    samples = read_samples(tables, context)
    for stage in stages(samples):
        progress(f"fitting {', '.join(sample.kind.name for sample in stage)}")
        file = fit_stage(stage, context)
        if folds > 1:
            predictions = cross_validate(stage, context.under(Calibration(without(file, stage))), folds)
        else:
            predictions = [sample.predicted(context.under(Calibration(file))) for sample in stage]
        evidence = {s.kind.name: _evidence(s, p, folds > 1) for s, p in zip(stage, predictions, strict=True)}
        tables_so_far = dict(sorted((file.tables | evidence).items()))
        context = context.under(Calibration(file.model_copy(update={"tables": tables_so_far})))
    file = context.calibration.file
    if output is not None:
        file.save(output)
    errors = {sample.kind.name: file.tables[sample.kind.name].errors for sample in samples}
    return CalibrateResult(errors, folds > 1, file, None if output is None else Path(output))


def without(file: CalibrationFile, samples: Sequence[Sample]) -> CalibrationFile:
    """With nothing left that these kinds of table decide, so that no held-out row is answered from its own fit."""
    families = {kind.family for sample in samples for kind in sample.kind.fits}
    kept = {name: owners for name, owners in file.constants.items() if name.partition(".")[0] not in families}
    return file.model_copy(update={"constants": kept})


def read_samples(tables: PathLike | Iterable[PathLike], context: Context) -> list[Sample]:
    """One for each kind that occurs, in the order of fitting."""
    paths = []
    for path in map(Path, tables if isinstance(tables, Iterable) and not isinstance(tables, str) else [tables]):
        inside = sorted(
            p for p in path.glob("*") if p.suffix.lower() in (".csv", ".tsv") and not p.name.startswith(".")
        )
        if path.is_dir() and not inside:
            raise InputError(f"{path} holds no CSV files")
        paths += inside if path.is_dir() else [path]
    read = [read_table(path) for path in paths]
    for table in read:
        if np.isnan(table.measured).all():
            raise InputError(f"{table.file.path} has no {' or '.join(table.kind.measured)} to fit to")
        for index, why in answer(table.kind, table.rows, context)[1].items():
            raise InputError(f"{table.file.path}, line {table.file.rows[index][0]}: {why}")
    by_kind = [(kind, [table for table in read if table.kind is kind]) for kind in KINDS]
    return [
        Sample(kind, [row for table in found for row in table.rows], np.vstack([table.measured for table in found]))
        for kind, found in by_kind
        if found
    ]


def _evidence(sample: Sample, predicted: np.ndarray, cross_validated: bool) -> Evidence:
    columns = {name: {getattr(row, name) for row in sample.rows} - {None} for name in sample.kind.row.model_fields}
    is_text = {name: isinstance(next(iter(values)), str) for name, values in columns.items() if values}
    return Evidence(
        errors=score(sample.kind.measured, predicted, np.where(sample.weights > 0, sample.measured, np.nan)),
        cross_validated=cross_validated,
        ranges={name: (min(columns[name]), max(columns[name])) for name, text in is_text.items() if not text},
        labels={name: sorted(columns[name]) for name, text in is_text.items() if text},
    )
