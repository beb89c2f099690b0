"""From measured rows to a calibration file, with its errors."""

from collections.abc import Sequence

import numpy as np

from ...common.jobs import Progress
from ...common.table import score
from ...common.table_errors import Errors
from ..constants.calibration_file import Calibration, CalibrationFile, Evidence
from .fit import Sample, cross_validate, fit_stage, in_turn
from .tables.kind import Context

_ONLY_FOLDS = ("config_id", "curve")
"""These columns name a source's own groups of rows, and say nothing of what was measured."""


def fit_samples(
    samples: Sequence[Sample], context: Context, folds: int, progress: Progress
) -> tuple[CalibrationFile, dict[str, dict[str, Errors]]]:
    """Each stage builds on the constants of those before it. The errors of each file's rows come with the result."""
    by_file, turns = {}, in_turn(samples)
    for index, stage in enumerate(turns, 1):
        progress(f"fitting {', '.join(sample.kind.name for sample in stage)}")
        file = fit_stage(stage, context)
        if any(stage is later for later in turns[index:]):
            context = context.with_calibration(Calibration(file))
            continue
        if folds > 1:
            predictions = cross_validate(stage, context.with_calibration(Calibration(without(file, stage))), folds)
        else:
            predictions = [sample.predicted(context.with_calibration(Calibration(file))) for sample in stage]
        evidence = {s.kind.name: _evidence(s, p, folds > 1) for s, p in zip(stage, predictions, strict=True)}
        for sample, predicted in zip(stage, predictions, strict=True):
            for name in dict.fromkeys(sample.files.tolist()):
                own = sample.files == name
                by_file[name] = by_file.get(name, {}) | score(sample.kind.measured, predicted[own], sample.scored[own])
        tables_so_far = dict(sorted((file.tables | evidence).items()))
        context = context.with_calibration(Calibration(file.model_copy(update={"tables": tables_so_far})))
    return context.calibration.file, by_file


def without(file: CalibrationFile, samples: Sequence[Sample]) -> CalibrationFile:
    """The file without the constants that these tables decide, so that no held-out row meets its own fit."""
    families = {kind.family for sample in samples for kind in sample.kind.fits}
    kept = {name: owners for name, owners in file.constants.items() if name.partition(".")[0] not in families}
    return file.model_copy(update={"constants": kept})


def _evidence(sample: Sample, predicted: np.ndarray, cross_validated: bool) -> Evidence:
    names = (name for name in sample.kind.row.model_fields if name not in _ONLY_FOLDS)
    columns = {name: {getattr(row, name) for row in sample.rows} - {None, ""} for name in names}
    is_text = {name: isinstance(next(iter(values)), str) for name, values in columns.items() if values}
    return Evidence(
        errors=score(sample.kind.measured, predicted, sample.scored),
        cross_validated=cross_validated,
        ranges={name: (min(columns[name]), max(columns[name])) for name, text in is_text.items() if not text},
        labels={name: sorted(columns[name]) for name, text in is_text.items() if text},
    )
