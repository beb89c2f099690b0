"""Predicted against measured, for each table in a folder."""

from pathlib import Path
from random import Random

import numpy as np

from ....common.errors import InputError
from ....common.table import score
from ....system_model.calibration.predict import answer, context_for
from ....system_model.calibration.samples import is_power_trace, list_of_rows
from ....system_model.calibration.tables.table import read_table
from ..charts import Series, parity, system_colour
from ..content import Section, Table, does_not_apply, without_folders
from ..study import Study
from .accuracy import quantity

MOST_POINTS = 400
_UNITS = {"us": "µs", "gpu": "tokens/s per GPU", "step": "tokens a step", "w": "W"}


def build(study: Study) -> Section | None:
    folder = study.measured
    if not (folder and folder.rack_tables):
        return None
    beside = folder.path.resolve().parent / "models"
    models = study.options.models or (beside if beside.is_dir() else None)
    context = context_for(study.scenario.calibration, models, None)
    # A folder of cycles holds other microbenchmarks too, which no command reads.
    is_of_cycles = any(path.parent == folder.path for path in folder.cycle_tables)
    charts, rows, notes, errors = [], [], [], []
    for path in folder.rack_tables:
        if list_of_rows(path):
            notes.append(f"{path.name} lists rows of other tables, and has no measurements to plot.")
            continue
        if is_power_trace(path):
            notes.append(f"{path.name} is a trace of power over time, and has no rows to predict.")
            continue
        try:
            table = read_table(path)
        except InputError as error:
            if not is_of_cycles:
                raise
            notes.append(f"Not read: {str(error).replace(str(path), path.name).removesuffix('.')}.")
            continue
        scored = np.flatnonzero(~np.isnan(table.measured).all(axis=1)).tolist()
        if not scored:
            notes.append(f"{path.name} has no measured values.")
            continue
        # Seeded and not strided, since a stride can fall in step with a table's grid.
        kept = sorted(Random(0).sample(scored, min(len(scored), MOST_POINTS)))
        predicted, reasons = answer(table.kind, [table.rows[n] for n in kept], context)
        if reasons:
            why = without_folders(next(iter(reasons.values())))
            notes.append(f"{path.name}: {len(reasons):,} of {len(kept):,} rows have no prediction, such as: {why}")
        measured, gpus = table.measured[kept], np.array([Path(table.rows[n].gpu).name for n in kept])
        for column, each in score(table.kind.measured, predicted, measured).items():
            x, y = (values[:, table.kind.measured.index(column)] for values in (measured, predicted))
            shown = (x > 0) & (y > 0)
            masks = {gpu: shown & (gpus == gpu) for gpu in sorted(set(gpus[shown].tolist()))}
            series = [Series(gpu, system_colour(gpu), x[at].tolist(), y[at].tolist()) for gpu, at in masks.items()]
            name, unit = quantity(path.stem, column), column.rpartition("_")[2]
            charts.append(parity(name, series, _UNITS.get(unit, unit)))
            rows.append((name, f"{len(table.rows):,}", f"{each.rows:,}", f"{each.median:.1%}", f"{each.p90:.1%}"))
            errors += np.abs(y[shown] / x[shown] - 1).tolist()
    if not charts:
        return does_not_apply("No measurement could be plotted", " ".join(notes).removesuffix("."))
    header = ("table", "rows", "plotted", "median", "p90")
    return Section(
        f"Half of {len(errors):,} plotted measurements are predicted within {np.median(errors):.1%}",
        "Tables that the calibration was fitted to are in-sample here, as the reference tables are for the shipped "
        "one: they show the fit, and the cross-validated errors above show its reach. On the diagonal, a prediction "
        "is exact.",
        charts=charts,
        small_charts=True,
        tables=[Table("Absolute error of the plotted points", header, rows, range(1, 5), folded=True)],
        notes=[
            *notes,
            f"A table of more than {MOST_POINTS} rows is thinned to a seeded sample. Each GPU has its shipped blocks.",
        ],
    )
