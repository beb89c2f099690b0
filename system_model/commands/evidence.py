"""How far to trust an estimate: where its inputs come from, and whether anything like it was measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...common.table_errors import MEASURE_NAMES, Errors
from ..constants.calibration_file import CalibrationFile
from ..hardware.figure_effects import Figure
from ..hardware.schema import System
from ..models.model import Model


@dataclass(frozen=True)
class Accuracy:
    """How far a result can be trusted. `str` gives it as a sentence."""

    status: str
    """One of "validated", "fitted" (the errors are not cross-validated) and "extrapolated"."""
    errors: dict[str, Errors]
    """The errors on the measured runs, by column. An extrapolated estimate has none."""
    reasons: tuple[str, ...]
    """What lies outside the measured runs."""

    def __str__(self) -> str:
        if self.reasons:
            return f"Extrapolated, so no error band applies: {'; '.join(self.reasons)}."
        bands = ", ".join(
            f"{MEASURE_NAMES.get(name, name.rpartition('_')[0].upper())} {errors.median:.0%} / {errors.p90:.0%}"
            for name, errors in self.errors.items()
        )
        kind = "Cross-validated error" if self.status == "validated" else "Error of the fit itself"
        return f"{kind} on measured runs (median / p90): {bands}."


def assess_accuracy(
    file: CalibrationFile, table: str, system: System, model: Model, columns: Mapping[str, str | int], others: list[str]
) -> Accuracy:
    """`columns` is the estimate as a row of that table, and `others` are reasons that no column shows."""
    evidence = file.tables.get(table)
    if evidence is None:
        return Accuracy("extrapolated", {}, (f"the calibration has no {table} table",))
    reasons = []
    if not {system.name, system.name.removesuffix("-nvl72")} & set(evidence.labels.get("gpu", ())):
        reasons.append(f"{system.name} was not measured")
    if _short_name(model.name) not in map(_short_name, evidence.labels.get("model", ())):
        reasons.append(f"{model.name} was not measured")
    for name, value in columns.items():
        if isinstance(value, str):
            if value not in evidence.labels.get(name, [value]):
                reasons.append(f"{name} {value} was not measured")
            continue
        low, high = evidence.ranges.get(name, (value, value))
        if not low <= value <= high:
            measured = f"{low:,.0f}" if low == high else f"{low:,.0f} to {high:,.0f}"
            reasons.append(f"{name} is {value:,}, measured at {measured}")
    if reasons := reasons + others:
        return Accuracy("extrapolated", {}, tuple(reasons))
    return Accuracy("validated" if evidence.cross_validated else "fitted", evidence.errors, ())


def input_statuses(system: System, assumed: Iterable[Figure] = ()) -> dict[str, list[str]]:
    """The names of the inputs, by how they are known."""
    statuses = {"measured": ["the blocks' rates and latencies, in RTL simulation"]}
    for key, figure in system.figures.items():
        if not key.startswith("published.") and not key.endswith(".operand_feed_factor"):
            statuses.setdefault(figure.status, []).append(key)
    for block, key in assumed:
        statuses.setdefault("assumed", []).append(f"{block}.{key}")
    return statuses


def _short_name(name: str) -> str:
    """A preset, its hub id and its folder all come to the same."""
    return name.lower().replace("--", "/").rpartition("/")[2].removeprefix("meta-").removesuffix("-instruct")
