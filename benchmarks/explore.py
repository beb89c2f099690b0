"""Do doubled K and the faster exp pay at equal area and power? Prints the tables of docs/explore.md.

explore.py PAGE.html

It first times `explore` from an empty cache and again, and fails if either takes too long.
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from comparison import table
from process import BIT2RACK, run

from bit2rack import explore
from bit2rack.cli.explore.results import DesignPoint
from bit2rack.cli.report.charts import Bar, bars
from bit2rack.cli.report.content import Section, figure
from bit2rack.cli.report.page import render_page
from bit2rack.common.files import write_text

VARY = ["tensor_core.k_fp4=64,128,256", "exp_unit.lanes=4,8"]
MOST_COLD_S, MOST_WARM_S = 15 * 60, 60
LOADS: dict[str, dict[str, Any]] = {
    "Short chat": {"isl": 1024, "osl": 1024, "max_ttft_ms": 2000, "max_tpot_ms": 20},
    "Long prompts": {"isl": 131072, "osl": 1024, "max_ttft_ms": 60_000, "max_tpot_ms": 20},
}
RUBIN = {"tensor_core.k_fp4": 128, "tensor_core.k_fp8": 64, "exp_unit.lanes": 8, "exp_unit.packed": True}
DESIGNS: dict[str, dict[str, Any]] = {
    "Half the K in FP4": {"tensor_core.k_fp4": 64},
    "Half the K in FP8": {"tensor_core.k_fp8": 32},
    "Half the K in both": {"tensor_core.k_fp4": 64, "tensor_core.k_fp8": 32},
    "Twice the K in FP4": {"tensor_core.k_fp4": 256},
    "Half the exp lanes": {"exp_unit.lanes": 4},
    "A quarter of the exp rate": {"exp_unit.lanes": 4, "exp_unit.packed": False},
}
COLOURS = {"tokens/s per GPU": "#34506e", "tokens per joule": "#0b8a5f"}


def timed_s() -> float:
    start_s = time.monotonic()
    run(BIT2RACK, "explore", *(word for each in VARY for word in ("--vary", each)), "--model", "deepseek-r1")
    return time.monotonic() - start_s


def design(changes: dict[str, Any], load: dict[str, Any]) -> DesignPoint:
    (point,) = explore(vary=[f"{name}={value}" for name, value in (RUBIN | changes).items()], **load).points
    return point


def gains(point: DesignPoint, rubin: DesignPoint) -> tuple[float, float]:
    ours, theirs = point.deployments[-1], rubin.deployments[-1]
    return (
        ours.tokens_per_s_per_gpu / theirs.tokens_per_s_per_gpu - 1,
        ours.tokens_per_joule / theirs.tokens_per_joule - 1,
    )


def answer(page: Path) -> None:
    rubins = {title: design({}, load) for title, load in LOADS.items()}
    points = {name: {title: design(each, load) for title, load in LOADS.items()} for name, each in DESIGNS.items()}

    def row(name: str, by_load: dict[str, DesignPoint], cells: list[str]) -> list[str]:
        point = by_load["Short chat"]
        return [name, f"{point.area_mm2 / point.sms:.2f}", str(point.sms), f"{point.clock_ghz:.2f}", *cells]

    own = [figure(x) for each in rubins.values() for x in (each.tokens_per_s_per_gpu, each.tokens_per_joule)]
    rows = [row("Rubin", rubins, own)]
    for name, by_load in points.items():
        rows.append(row(name, by_load, [f"{x:+z.1%}" for title in LOADS for x in gains(by_load[title], rubins[title])]))
    measures = [cell for title in LOADS for cell in (f"{title}: tokens/s per GPU", "tokens per joule")]
    table(["Design", "mm² an SM", "SMs", "GHz", *measures], rows)

    def chart_bars(title: str, index: int, group: str) -> list[Bar]:
        changes = {name: gains(by_load[title], rubins[title])[index] for name, by_load in points.items()}
        return [Bar(name, 100 * change, f"{change:+z.1%}", group) for name, change in changes.items()]

    charts = [
        bars(title, chart_bars(title, index, group), COLOURS, "change from Rubin's design, %")
        for index, group in enumerate(COLOURS)
        for title in LOADS
    ]
    lead = "Each design has the area and the power limit of Rubin's, and its own best deployment."
    write_text(page, render_page("deepseek-r1 on vr-nvl72", lead, {"Designs": Section("What pays", charts=charts)}))


def main(page: str) -> int:
    with TemporaryDirectory() as cache:
        os.environ["BIT2RACK_CACHE"] = cache
        run(BIT2RACK, "setup")
        cold_s, warm_s = timed_s(), timed_s()
        print(f"explore takes {cold_s:.0f} s from an empty cache, and {warm_s:.1f} s again\n")
        answer(Path(page))
    return cold_s > MOST_COLD_S or warm_s > MOST_WARM_S


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
