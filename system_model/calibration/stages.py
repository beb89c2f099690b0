"""From folders of measured tables to a calibration file, with its errors."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.files import PathLike
from ...common.jobs import Progress
from ...common.table import score
from ..constants.calibration_file import Calibration, CalibrationFile, Evidence
from .fit import Sample, cross_validate, fit_stage, stages
from .predict import answer
from .tables.catalog import KINDS
from .tables.kind import Context
from .tables.table import read_table


def fit_samples(samples: Sequence[Sample], context: Context, folds: int, progress: Progress) -> CalibrationFile:
    """Each stage builds on the constants of those before it."""
    for stage in stages(samples):
        progress(f"fitting {', '.join(sample.kind.name for sample in stage)}")
        file = fit_stage(stage, context)
        if folds > 1:
            predictions = cross_validate(stage, context.with_calibration(Calibration(without(file, stage))), folds)
        else:
            predictions = [sample.predicted(context.with_calibration(Calibration(file))) for sample in stage]
        evidence = {s.kind.name: _evidence(s, p, folds > 1) for s, p in zip(stage, predictions, strict=True)}
        tables_so_far = dict(sorted((file.tables | evidence).items()))
        context = context.with_calibration(Calibration(file.model_copy(update={"tables": tables_so_far})))
    return context.calibration.file


def without(file: CalibrationFile, samples: Sequence[Sample]) -> CalibrationFile:
    """The file without the constants that these tables decide, so that no held-out row meets its own fit."""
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
        _, reasons = answer(table.kind, table.rows, context)
        if reasons:
            index, why = next(iter(reasons.items()))
            line, _ = table.file.rows[index]
            raise InputError(f"{table.file.path}, line {line}: {why}")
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
