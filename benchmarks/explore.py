"""Do doubled K and the faster exp pay at equal area and power? Prints the tables of docs/architecture/explore.md.

explore.py PAGE.html

It first times `explore` from an empty cache and again, and fails if either takes too long.
"""

import os
import sys
import time
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from comparison import table
from process import BIT2RACK, run

from bit2rack import explore, sweep
from bit2rack.cli.explore.results import DesignPoint
from bit2rack.cli.report.charts import Bar, bars
from bit2rack.cli.report.content import Chart, Section, figure
from bit2rack.cli.report.page import render_page
from bit2rack.common.files import write_text
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.inference.frontier import Point

VARY = ["tensor_core.k_fp4=64,128,256", "exp_unit.lanes=4,8"]
MOST_COLD_S, MOST_WARM_S = 15 * 60, 60
LOADS: dict[str, dict[str, Any]] = {
    "Short chat": {"isl": 1024, "osl": 1024, "max_ttft_ms": 2000, "max_tpot_ms": 20},
    "Long prompts": {"isl": 131072, "osl": 1024, "max_ttft_ms": 60_000, "max_tpot_ms": 20},
}
RUBIN = {"tensor_core.k_fp4": 128, "tensor_core.k_fp8": 64, "exp_unit.lanes": 8, "exp_unit.packed": True}
DESIGNS: dict[str, dict[str, Any]] = {
    "Rubin": {},
    "Half the K in FP4": {"tensor_core.k_fp4": 64},
    "Half the K in FP8": {"tensor_core.k_fp8": 32},
    "Half the K in both": {"tensor_core.k_fp4": 64, "tensor_core.k_fp8": 32},
    "Twice the K in FP4": {"tensor_core.k_fp4": 256},
    "Half the exp lanes": {"exp_unit.lanes": 4},
    "A quarter of the exp": {"exp_unit.lanes": 4, "exp_unit.packed": False},
}
MEASURES = {
    "tokens_per_s_per_gpu": ("tokens/s per GPU", "#34506e"),
    "tokens_per_joule": ("tokens per joule", "#0b8a5f"),
}


def timed_s() -> float:
    start_s = time.monotonic()
    run(BIT2RACK, "explore", *(word for each in VARY for word in ("--vary", each)), "--model", "deepseek-r1")
    return time.monotonic() - start_s


class Outcome(NamedTuple):
    design: DesignPoint
    clock_ghz: float
    best: Point


def outcomes(name: str, changes: dict[str, Any], load: dict[str, Any]) -> Iterator[tuple[str, Outcome]]:
    """A longer period may be no more than the mapper's luck, so such a design is also swept at the full clock."""
    with TemporaryDirectory() as folder:
        vary = [f"{key}={value}" for key, value in (RUBIN | changes).items()]
        (point,) = explore(vary=vary, save_designs=folder, **load).points
        yield name, Outcome(point, point.clock_ghz, point.deployments[-1])
        system = load_system("vr-nvl72").with_gpu(sms=point.sms)
        if point.clock_ghz < (full_ghz := system.parts.gpu.clock_ghz):
            swept = sweep(system=system, blocks=Path(folder, "design-1.json"), **load)
            yield f"{name}, at the full clock", Outcome(point, full_ghz, swept.frontier[-1])


def answer(page: Path) -> None:
    found = {
        title: dict(each for name, changes in DESIGNS.items() for each in outcomes(name, changes, load))
        for title, load in LOADS.items()
    }

    def gain(title: str, name: str, key: str) -> float:
        return getattr(found[title][name].best, key) / getattr(found[title]["Rubin"].best, key) - 1

    def row(name: str, outcome: Outcome) -> list[str]:
        point = outcome.design
        cells = [
            figure(getattr(found[title][name].best, key)) if name == "Rubin" else f"{gain(title, name, key):+z.1%}"
            for title in LOADS
            for key in MEASURES
        ]
        return [name, f"{point.area_mm2 / point.sms:.2f}", str(point.sms), f"{outcome.clock_ghz:.2f}", *cells]

    measures = [cell for title in LOADS for cell in (f"{title}: tokens/s per GPU", "tokens per joule")]
    table(["Design", "mm² an SM", "SMs", "GHz", *measures], starmap(row, found["Short chat"].items()))

    def chart(title: str, key: str) -> Chart:
        changes, (label, colour) = {name: gain(title, name, key) for name in found[title]}, MEASURES[key]
        rows = [Bar(name, 100 * each, f"{each:+z.1%}", label) for name, each in changes.items() if name != "Rubin"]
        return bars(title, rows, {label: colour}, "change from Rubin's design, %")

    section = Section("What each change gains", charts=[chart(title, key) for key in MEASURES for title in LOADS])
    lead = "Each design has the area and the power limit of Rubin's, and its own best deployment."
    write_text(page, render_page("deepseek-r1 on vr-nvl72", lead, {"Designs": section}))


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
