"""The rack model's errors on rows that its fit never saw. Prints the tables of docs/accuracy.md.

    accuracy.py MEASURED MODELS [folds | gpu | architecture | model]...

Each fit starts from no calibration at all, so nothing that was left out can reach it.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from bit2rack.common.jobs import run_jobs
from bit2rack.common.table import Row
from bit2rack.system_model.calibration.fit import Sample, cross_validate, fit_stage, stages
from bit2rack.system_model.calibration.predict import context_for
from bit2rack.system_model.calibration.samples import read_samples
from bit2rack.system_model.calibration.stages import without
from bit2rack.system_model.calibration.tables.kind import Context
from bit2rack.system_model.constants.calibration_file import Calibration, CalibrationFile

Errors = dict[tuple[str, str], list[float]]
"""By the table's measured column, and by group."""


def collect(errors: Errors, sample: Sample, predicted: np.ndarray, group: Callable[[Row], str]) -> Errors:
    scored = (sample.weights > 0) & ~np.isnan(predicted)
    for row, column in np.argwhere(scored):
        name = sample.kind.name + f" {sample.kind.measured[column]}" * (len(sample.kind.measured) > 1)
        if sample.kind.name == "training":
            name += ", 26.06 on" if sample.rows[row].is_current else ", older"
        for label in ("all", group(sample.rows[row])):
            errors[name, label].append(abs(predicted[row, column] / sample.measured[row, column] - 1))
    return errors


def fitted_on(samples: list[Sample], context: Context) -> Context:
    for stage in stages([sample for sample in samples if sample.rows]):
        context = context.with_calibration(Calibration(fit_stage(stage, context)))
    return context


def group_of(way: str, context: Context, row: Row) -> str:
    if way == "architecture":
        return context.system(row.gpu).parts.gpu.preset
    # DeepSeek's V3 and R1 are one network, so they are left out together.
    return getattr(row, way, "").rpartition("--")[2].replace("DeepSeek-R1", "DeepSeek-V3")


def held_out(samples: list[Sample], context: Context, way: str, name: str) -> Errors:
    group = partial(group_of, way, context)
    fitted = fitted_on([sample.where(lambda row: group(row) != name) for sample in samples], context)
    errors: Errors = defaultdict(list)
    for sample in (sample.where(lambda row: group(row) == name) for sample in samples):
        if sample.rows:
            collect(errors, sample, sample.predicted(fitted), group)
    return errors


def in_folds(context: Context, stage: list[Sample]) -> Errors:
    blind = context.with_calibration(Calibration(without(context.calibration.file, stage)))
    errors: Errors = defaultdict(list)
    for sample, predicted in zip(stage, cross_validate(stage, blind, 5), strict=True):
        collect(errors, sample, predicted, lambda row: row.gpu)
    return errors


def show(title: str, parts: list[Errors], *, groups_as_rows: bool = False) -> None:
    errors: Errors = defaultdict(list)
    for key, values in (item for part in parts for item in part.items()):
        errors[key[::-1] if groups_as_rows else key] += values
    rows = dict.fromkeys(row for row, _ in errors)
    columns = sorted({column for _, column in errors})

    def cell(values: list[float]) -> str:
        return "{:.1f} / {:.0f}".format(*100 * np.quantile(values, [0.5, 0.9])) if values else ""

    print(f"\n## {title}\n\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in rows:
        print(f"| {row} | {' | '.join(cell(errors[row, column]) for column in columns)} |", flush=True)


def main(measured: str, models: str, *ways: str) -> None:
    blank = context_for(CalibrationFile(), models, None)
    samples, _ = read_samples(measured, blank)
    by_model = [sample for sample in samples if hasattr(sample.rows[0], "model")]
    kernels = [sample for sample in samples if not hasattr(sample.rows[0], "model")]
    for way in ways or ("folds", "gpu", "architecture", "model"):
        if way == "folds":
            show("Cross-validated", run_jobs(partial(in_folds, fitted_on(kernels, blank)), stages(samples)))
            continue
        chosen, start = (by_model, fitted_on(kernels, blank)) if way == "model" else (samples, blank)
        names = sorted({group_of(way, blank, row) for sample in chosen for row in sample.rows})
        parts = run_jobs(partial(held_out, chosen, start, way), names)
        show(f"With the {way} left out", parts, groups_as_rows=way == "model")


if __name__ == "__main__":
    main(*sys.argv[1:])
