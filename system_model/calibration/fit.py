"""Fitting one stage's constants to measured rows, and cross-validating them."""

import zlib
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from ...common.table import Row
from ..constants.calibration_file import Calibration, CalibrationFile, Slot
from ..constants.fitted import Fitted
from ..constants.fitted_energy import Energy
from ..constants.fitted_engines import ENGINES
from ..constants.fitting import PRIOR_WEIGHT, ROBUST_SCALE
from .tables.kind import Context, Predictor, TableKind

Kinds = Collection[type[Fitted]]


@dataclass(frozen=True)
class Sample:
    """Rows of one kind, with what was measured."""

    kind: TableKind
    rows: Sequence[Row]
    measured: np.ndarray
    files: np.ndarray
    """The file that each row came from."""

    def where(self, keep: Callable[[Row], bool]) -> "Sample":
        chosen = [index for index, row in enumerate(self.rows) if keep(row)]
        return Sample(self.kind, [self.rows[index] for index in chosen], self.measured[chosen], self.files[chosen])

    @property
    def weights(self) -> np.ndarray:
        weights = np.array([self.kind.weights(row) for row in self.rows]).reshape(self.measured.shape)
        return np.where(np.isnan(self.measured), 0, weights)

    @property
    def scored(self) -> np.ndarray:
        """What was measured, with NaN where the fit leaves it out."""
        return np.where(self.weights > 0, self.measured, np.nan)

    def predicted(self, context: Context) -> np.ndarray:
        return self.kind.prepare(self.rows, context)(context.calibration)


def stages(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Neighbours that share any constants are fitted together."""
    grouped: list[list[Sample]] = []
    for sample in samples:
        if grouped and any(set(sample.kind.fits) & set(other.kind.fits) for other in grouped[-1]):
            grouped[-1].append(sample)
        else:
            grouped.append([sample])
    return grouped


def in_turn(samples: Sequence[Sample]) -> list[list[Sample]]:
    """The stages as they are fitted. Watts follow from times and also change them, so they come before and after."""
    grouped = stages(samples)
    governed = [index for index, stage in enumerate(grouped) if stage[0].kind.is_governed]
    if governed and Energy in grouped[-1][0].kind.fits:
        grouped.insert(governed[0], grouped[-1])
    return grouped


def fit_stage(samples: Sequence[Sample], context: Context) -> CalibrationFile:
    """The context's calibration with these rows' constants fitted. It always starts from the declared defaults."""
    file = context.calibration.file
    parts = [
        [(sample, sample.kind.prepare(sample.rows, context)) for sample in part]
        for part in _independent_parts(samples, context)
    ]
    kinds = {kind for sample in samples for kind in sample.kind.fits}
    first = {kind for kind in kinds if kind.scope == "engine"} or kinds
    # What the engines share is fitted between two fits of them, so that each stays a problem of its own.
    # That needs rows of them all.
    later = kinds - first if len(parts) == len(ENGINES) else set()

    def with_parts_fitted(file: CalibrationFile, at_default: Kinds = ()) -> CalibrationFile:
        return _with_constants(file, dict(ChainMap(*(_solve(part, file, first, at_default) for part in parts))))

    file = with_parts_fitted(file, later)
    if later:
        file = with_parts_fitted(_with_constants(file, _solve([each for part in parts for each in part], file, later)))
    return file


def _with_constants(file: CalibrationFile, fitted: dict[Slot, Fitted]) -> CalibrationFile:
    constants = {family: dict(owners) for family, owners in file.constants.items()}
    for slot, values in fitted.items():
        limits = slot.kind.limits()
        rounded = {name: float(np.clip(float(f"{value:.4g}"), *limits[name])) for name, value in vars(values).items()}
        constants.setdefault(slot.family, {})[slot.owner] = rounded
    return file.model_copy(update={"constants": {k: dict(sorted(v.items())) for k, v in sorted(constants.items())}})


def _independent_parts(samples: Sequence[Sample], context: Context) -> list[list[Sample]]:
    """Architectures or engines that share no constant are separate problems, and much quicker apart."""
    scopes = {kind.scope for sample in samples for kind in sample.kind.fits}

    def owner(row: Row) -> str:
        if scopes == {"architecture"}:
            return context.system(row.gpu).parts.gpu.preset
        return getattr(row, "engine", "") if "engine" in scopes else ""

    counted = [sample.where(lambda row, sample=sample: any(sample.kind.weights(row))) for sample in samples]
    owners = sorted({owner(row) for sample in counted for row in sample.rows})
    parts = [[sample.where(lambda row, name=name: owner(row) == name) for sample in counted] for name in owners]
    return [[sample for sample in part if sample.rows] for part in parts]


def _solve(
    prepared: Sequence[tuple[Sample, Predictor]], file: CalibrationFile, decided: Kinds, at_default: Kinds = ()
) -> dict[Slot, Fitted]:
    samples, predictors = [sample for sample, _ in prepared], [predict for _, predict in prepared]
    probe = Calibration(file)
    for predict in predictors:
        predict(probe)
    held = {slot: slot.kind() for slot in probe.used if slot.kind in at_default}
    slots = sorted((slot for slot in probe.used if slot.kind in decided), key=lambda slot: (slot.family, slot.owner))
    if not slots:
        return {}
    start = np.log([value for slot in slots for value in vars(slot.kind()).values()])
    limits = np.log([pair for slot in slots for pair in slot.kind.limits().values()]).T
    weights = np.concatenate([sample.weights.ravel() for sample in samples])
    targets = np.log(np.nan_to_num(np.concatenate([sample.measured.ravel() for sample in samples]), nan=1.0))

    def unpack(logs: np.ndarray) -> dict[Slot, Fitted]:
        values = iter(np.exp(logs).tolist())
        return {slot: slot.kind(**{name: next(values) for name in slot.kind.limits()}) for slot in slots}

    def residuals(logs: np.ndarray) -> np.ndarray:
        trial = Calibration(file, held | unpack(logs))
        errors = np.log(np.concatenate([predict(trial).ravel() for predict in predictors])) - targets
        return np.concatenate([weights * errors, PRIOR_WEIGHT * (logs - start)])

    solution = least_squares(
        residuals, start, bounds=tuple(limits), loss="soft_l1", f_scale=ROBUST_SCALE, ftol=1e-4, xtol=1e-4, max_nfev=40
    )
    return unpack(solution.x)


def fold_of(sample: Sample, row: Row, folds: int) -> int:
    return zlib.crc32(repr(sample.kind.fold(row)).encode()) % folds


def cross_validate(samples: Sequence[Sample], context: Context, folds: int) -> list[np.ndarray]:
    """For each sample, every row as predicted by a fit that never saw its fold."""
    predictions = [np.full(sample.measured.shape, np.nan) for sample in samples]
    for fold in range(folds):
        training = [s.where(lambda row, s=s, fold=fold: fold_of(s, row, folds) != fold) for s in samples]
        fitted = context.with_calibration(Calibration(fit_stage(training, context)))
        for sample, predicted in zip(samples, predictions, strict=True):
            if held_out := [index for index, row in enumerate(sample.rows) if fold_of(sample, row, folds) == fold]:
                predict = sample.kind.prepare([sample.rows[n] for n in held_out], fitted)
                predicted[held_out] = predict(fitted.calibration)
    return predictions
