"""The rack model's errors on rows that its fit never saw. Prints the tables of docs/architecture/accuracy.md.

    accuracy.py DATA [folds | gpu | architecture | model]...

DATA holds measured, models and more_models. Each fit starts from no calibration at all, so nothing that was
left out can reach it.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from pathlib import Path

import numpy as np

from bit2rack.common.jobs import run_jobs
from bit2rack.common.table import Row
from bit2rack.common.table_errors import MEASURE_NAMES
from bit2rack.system_model.calibration.fit import Sample, cross_validate, fit_stage, fold_of, in_turn, stages
from bit2rack.system_model.calibration.predict import context_for
from bit2rack.system_model.calibration.samples import read_samples
from bit2rack.system_model.calibration.stages import without
from bit2rack.system_model.calibration.tables.kind import Context
from bit2rack.system_model.constants.calibration_file import Calibration, CalibrationFile

Errors = dict[tuple[str, str], list[float]]
"""By the table's measured column, and by group."""
FOLDS = 5
SAME_NETWORK = {"DeepSeek-R1": "DeepSeek-V3", "GLM-5.1": "GLM-5"}
"""These are left out together."""


def names_of(sample: Sample, index: int, column: int) -> Iterator[str]:
    """The lines of a table that this measurement counts in."""
    kind, row, file = sample.kind, sample.rows[index], Path(sample.files[index])
    measure = MEASURE_NAMES.get(kind.measured[column])
    if kind.name == "training":
        yield "training, 26.06 on" if row.is_current else "training, older"
    elif measure in (None, "watts"):
        yield kind.name
    elif file.parent.name != "serving":
        yield f"older {kind.name} {measure}"
    else:
        yield f"{file.stem} {measure}"
        if measure == "TPOT" and "ttft" not in file.stem:
            yield f"{file.stem} TPOT, {'with' if row.spec_tokens else 'without'} MTP"
            if row.engine == "vllm":
                yield f"{file.stem} TPOT, vLLM"


def collect(errors: Errors, sample: Sample, predicted: np.ndarray, group: Callable[[Row], str]) -> Errors:
    for row, column in np.argwhere((sample.weights > 0) & ~np.isnan(predicted)):
        for name in names_of(sample, row, column):
            for label in ("all", group(sample.rows[row])):
                errors[name, label].append(abs(predicted[row, column] / sample.measured[row, column] - 1))
    return errors


def fitted_on(samples: list[Sample], context: Context) -> Context:
    for stage in in_turn([sample for sample in samples if sample.rows]):
        context = context.with_calibration(Calibration(fit_stage(stage, context)))
    return context


def group_of(way: str, context: Context, row: Row) -> str:
    if way == "architecture" and row.gpu:
        return context.system(row.gpu).parts.gpu.preset
    name = getattr(row, way, "").rpartition("--")[2]
    return SAME_NETWORK.get(name, name)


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
    for sample, predicted in zip(stage, cross_validate(stage, blind, FOLDS), strict=True):
        collect(errors, sample, predicted, lambda row: row.gpu)
    return errors


def steps_in_fold(steps: list[Sample], context: Context, fold: int) -> Errors:
    """Times and watts depend on each other, so a run that is held out is seen by neither fit."""

    def rows(sample: Sample, *, held: bool) -> Sample:
        return sample.where(lambda row: (fold_of(sample, row, FOLDS) == fold) == held)

    fitted = fitted_on([rows(sample, held=False) for sample in steps], context)
    errors: Errors = defaultdict(list)
    for sample in (rows(sample, held=True) for sample in steps):
        if sample.rows:
            collect(errors, sample, sample.predicted(fitted), lambda row: row.gpu)
    return errors


def merged(parts: list[Errors]) -> Errors:
    errors: Errors = defaultdict(list)
    for key, values in (item for part in parts for item in part.items()):
        errors[key] += values
    return errors


def show(title: str, parts: list[Errors], *, groups_as_rows: bool = False) -> None:
    errors = defaultdict(list, {key[::-1] if groups_as_rows else key: each for key, each in merged(parts).items()})
    rows = dict.fromkeys(row for row, _ in errors)
    columns = sorted({column for _, column in errors} - {""})

    def cell(values: list[float]) -> str:
        return "{:.1f} / {:.0f}".format(*100 * np.quantile(values, [0.5, 0.9])) if values else ""

    print(f"\n## {title}\n\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in rows:
        print(f"| {row} | {' | '.join(cell(errors[row, column]) for column in columns)} |", flush=True)


def show_means(parts: list[Errors]) -> None:
    print("\n| Mean error | Rows | % |\n|---|---|---|")
    for (name, label), values in merged(parts).items():
        if label == "all":
            print(f"| {name} | {len(values):,} | {100 * np.mean(values):.1f} |", flush=True)


def main(data: str, *ways: str) -> None:
    measured = Path(data, "measured")
    blank = context_for(CalibrationFile(), [Path(data, "models"), Path(data, "more_models")], None)
    samples, _ = read_samples([measured, measured / "layers", measured / "serving", measured / "power"], blank)
    watts = stages(samples)[-1]
    steps = [sample for sample in samples if sample.kind.is_governed] + watts
    on_kernels = fitted_on([sample for sample in samples if sample.kind not in [each.kind for each in steps]], blank)
    for way in ways or ("folds", "gpu", "architecture", "model"):
        if way == "folds":
            others = [stage for stage in stages(samples) if stage[0].kind not in [each.kind for each in steps]]
            jobs = [partial(steps_in_fold, steps, on_kernels, fold) for fold in range(FOLDS)]
            parts = run_jobs(call, [*jobs, *(partial(in_folds, on_kernels, stage) for stage in others)])
            show("Cross-validated", parts)
            show_means(parts)
            continue
        chosen, start = (steps, on_kernels) if way == "model" else (samples, blank)
        timed = [sample for sample in chosen if sample.kind not in [each.kind for each in watts]]
        names = sorted({group_of(way, blank, row) for sample in timed for row in sample.rows} - {""})
        parts = run_jobs(partial(held_out, chosen, start, way), names)
        show(f"With the {way} left out", parts, groups_as_rows=way == "model")


if __name__ == "__main__":
    main(*sys.argv[1:])
