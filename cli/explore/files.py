"""The files that an exploration can leave: a table, a page of plots, and each design's inputs for the rack model."""

import json
from collections.abc import Mapping
from pathlib import Path

from plotly.colors import qualitative

from ...common.csv_file import write_csv
from ...common.files import PathLike, write_text
from ...system_model.hardware.catalog import system_names
from ..report.charts import Series, dots, lines
from ..report.content import Section, Table, figure
from ..report.page import render_page
from .results import DesignPoint, Exploration

_COLUMNS = (
    "sms", "area_mm2", "period_ps", "clock_ghz", "tokens_per_s_per_gpu", "tokens_per_joule", "tokens_per_s_per_mw",
    "tokens_per_s_per_user", "gpu_power_w",
)  # fmt: skip
HEADER = ("design", "SMs", "mm2 an SM", "GHz", "GPU W", "tokens/s/GPU", "tokens/J", "frontier")


def table_row(point: DesignPoint, result: Exploration) -> list[str]:
    figures = (point.clock_ghz, point.gpu_power_w, point.tokens_per_s_per_gpu, point.tokens_per_joule)
    mark = "yes" if point in result.frontier else ""
    return [point.label, str(point.sms), figure(point.area_mm2 / point.sms), *map(figure, figures), mark]


def write_table(path: PathLike, result: Exploration) -> None:
    names = list(result.points[0].overrides)
    rows = (
        [*point.overrides.values(), *(getattr(point, name) for name in _COLUMNS), point in result.frontier]
        for point in result.points
    )
    write_csv(path, [*names, *_COLUMNS, "on_frontier"], rows)


def write_plot(path: PathLike, result: Exploration) -> None:
    best, curves = [], []
    for index, point in enumerate(each for each in result.points if each.deployments):
        colour, swept = qualitative.D3[index % len(qualitative.D3)], point.deployments
        best.append(Series(point.label, colour, [swept[-1].tokens_per_s_per_gpu], [swept[-1].tokens_per_joule]))
        speeds = [1e3 / each.latency_ms for each in swept]
        curves.append(Series(point.label, colour, speeds, [each.tokens_per_s_per_gpu for each in swept]))
    leading = [point.deployments[-1] for point in result.frontier]
    front = [each.tokens_per_s_per_gpu for each in leading], [each.tokens_per_joule for each in leading]
    speed = "first tokens/s per user" if leading and leading[0].tpot_ms is None else "tokens/s per user"
    charts = [
        dots("Each design's best deployment, and the frontier", best, front, "tokens/s per GPU", "tokens per joule"),
        lines("Throughput against a user's speed", curves, speed, "tokens/s per GPU"),
    ]
    section = Section(
        f"The most tokens/s: {result.frontier[-1].label}" if leading else "No design meets the latency limits",
        charts=charts if leading else [],
        tables=[Table("Every design", HEADER, [table_row(each, result) for each in result.points], range(1, 7))],
        notes=result.notes,
    )
    lead = f"Every design has {result.area_budget_mm2:,.0f} mm² for its SMs, and {result.power_limit_w:,.0f} W."
    write_text(path, render_page(f"{result.model} on {result.system}", lead, {"Designs": section}))


def design_files(folder: Path, designs: int) -> list[tuple[Path, Path]]:
    """Each design's system file and blocks file, numbered in the order of the table's rows."""
    return [(folder / f"design-{number}.toml", folder / f"design-{number}.json") for number in range(1, designs + 1)]


def write_system(path: Path, system: str, figures: Mapping[str, Mapping[str, float]]) -> None:
    """A system file that extends `system` with a design's SMs and clock."""
    parent = system if system.lower() in system_names() else str(Path(system).resolve())
    text = f"version = 1\nextends = {json.dumps(parent, ensure_ascii=False)}\n"
    for title, table in figures.items():
        text += f"\n[{title}]\n" + "".join(f"{key} = {value!r}\n" for key, value in table.items())
    write_text(path, text)
