"""The SM's cycles against a real B200's, and against the tables of cycles that `--measured` holds."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ....common.table_errors import Errors
from ..charts import Bar, Series, bars, parity, system_colour
from ..content import Chart, Section, Table, without_folders
from ..measured_folder import MeasuredFolder
from ..sm_figures import shipped_sm_figures
from ..study import Study

if TYPE_CHECKING:
    from ..sm_measurement import Comparison

_PREDICTORS = {"model": "the rack model's formula", "verilator": "the RTL"}


def build(study: Study) -> Section:
    shipped, folder = shipped_sm_figures().b200_errors, study.measured
    worst = max(errors.median for errors in shipped.values())
    notes = [
        "No row was held out: these tables set three of the SM's latencies, and three more values were fitted to the "
        "GEMMs. How the cycles change with the shape, the stages and the place of A comes from the RTL."
    ]
    if study.preset != "blackwell":
        notes.append(f"The SM of {study.chosen.name} has the {study.preset} preset, which these tables do not check.")
    elif study.changed_blocks:
        notes.append(f"The check is of the preset as it is shipped, and not of {study.chosen.name}'s changed blocks.")
    on = study.options.cycles_on or "model"
    compared, of_folder = _compared(study, folder, on) if folder else ([], [])
    tables = [_table("The RTL's absolute error against a B200", shipped.items(), folded=not compared)]
    if compared:
        charts = [_parity(each, on) for each in compared]
        title = f"The absolute error of {_PREDICTORS[on]} on the plotted tables"
        tables.append(_table(title, ((each.name, each.errors) for each in compared), folded=False))
        if on == "model":
            notes.append("The plots are of the formula, which needs no simulator. --cycles-on verilator plots the RTL.")
    else:
        charts = [_errors_chart(shipped, *each) for each in (("Median error", "median"), ("90th percentile", "p90"))]
        notes.append("To plot each row's prediction against its measurement, give --measured the tables of cycles.")
    return Section(
        f"The SM's median error against a real B200's cycles is {worst:.1%} at most",
        "Matrix instructions (MMA) and a GEMM's main loop run on the RTL of the blackwell preset, in each shape that "
        "was timed on a B200. The RTL's errors were measured on Verilator and are shipped with bit2rack.",
        charts=charts,
        small_charts=bool(compared),
        tables=tables,
        notes=[*notes, *of_folder],
    )


def _compared(study: Study, folder: MeasuredFolder, on: str) -> tuple[list["Comparison"], list[str]]:
    from ..sm_measurement import compare_cycles

    compared, notes = [], []
    for path in folder.cycle_tables:
        found, of_table = compare_cycles(path, on, study.options.progress)
        compared += found
        notes += map(without_folders, of_table)
    if folder.unread:
        names = ", ".join(path.name for path in folder.unread)
        notes.append(f"These are no tables that bit2rack cycles answers, and are not read: {names}.")
    return compared, notes


def _table(title: str, errors: Iterable[tuple[str, Errors]], *, folded: bool) -> Table:
    rows = [(name, f"{each.rows:,}", f"{each.median:.1%}", f"{each.p90:.1%}") for name, each in errors]
    return Table(title, ("cycles of", "rows", "median", "p90"), rows, (1, 2, 3), folded)


def _errors_chart(errors: dict[str, Errors], title: str, key: str) -> Chart:
    rows = [Bar(name, 100 * getattr(each, key), f"{getattr(each, key):.1%}") for name, each in errors.items()]
    return bars(title, rows, {"": system_colour("b200")}, "absolute error, %")


def _parity(compared: "Comparison", on: str) -> Chart:
    series = []
    for gpu in sorted(set(compared.gpus)):
        rows = [n for n, each in enumerate(compared.gpus) if each == gpu]
        x, y = ([values[n] for n in rows] for values in (compared.measured, compared.predicted))
        series.append(Series(gpu, system_colour(gpu), x, y, [compared.labels[n] for n in rows]))
    return parity(f"{compared.name}: {'formula' if on == 'model' else 'RTL'}", series, "cycles")
