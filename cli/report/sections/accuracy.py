"""The errors that the calibration file records."""

from ....common.table_errors import MEASURE_NAMES
from ..charts import Bar, bars
from ..content import Section, Table, does_not_apply, spoken
from ..study import Study

_KIND = {True: "cross-validated", False: "of the fit itself"}
_COLOURS = {_KIND[True]: "#34506e", _KIND[False]: "#d9b23a"}


def quantity(table: str, column: str) -> str:
    """A kernel's table has one latency, and needs no more than its own name."""
    return (
        f"{spoken(table.removesuffix('_power'))} {MEASURE_NAMES[column]}" if column in MEASURE_NAMES else spoken(table)
    )


def build(study: Study) -> Section:
    found = [
        (quantity(table, column), errors, evidence)
        for table, evidence in study.scenario.calibration.tables.items()
        for column, errors in evidence.errors.items()
    ]
    if not found:
        return does_not_apply("The model's errors are unknown", "the calibration file records none")
    found.sort(key=lambda each: each[1].median)
    (easiest, best, _), (hardest, worst, _) = found[0], found[-1]
    rows = [
        (
            name,
            ", ".join(evidence.labels.get("gpu", ())),
            _KIND[evidence.cross_validated],
            f"{errors.rows:,}",
            f"{errors.median:.1%}",
            f"{errors.p90:.1%}",
        )
        for name, errors, evidence in found
    ]
    charts = [
        bars(
            title,
            [
                Bar(name, 100 * getattr(errors, key), f"{getattr(errors, key):.1%}", _KIND[evidence.cross_validated])
                for name, errors, evidence in found
            ],
            _COLOURS,
            "absolute error, %",
        )
        for title, key in (("Median error", "median"), ("90th percentile", "p90"))
    ]
    gpus = sorted({gpu for *_, evidence in found for gpu in evidence.labels.get("gpu", ())})
    header = ("table", "GPUs measured", "error", "rows", "median", "p90")
    return Section(
        f"Median errors run from {best.median:.0%} ({easiest}) to {worst.median:.0%} ({hardest})",
        f"Measured on {', '.join(gpus) or 'unnamed GPUs'}; no error band applies to other GPUs. "
        "A cross-validated error is of rows that were held out of the fit.",
        charts=charts,
        tables=[Table("Errors by table", header, rows, (3, 4, 5), folded=True)],
    )
