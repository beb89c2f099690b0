"""The `coverage` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.presets import DEFAULT_PRESET
from .options import Blocks, Preset, Resume, Scheduler, Settings
from .output import AsJson, finish, print_table, progress, say, say_narrowed
from .rtl_flags import with_rtl_flags

if TYPE_CHECKING:
    from ..tb.coverage.results import CoverageResult, Figure

app = typer.Typer()

_HOLES_SHOWN = 10


@app.command()
@with_rtl_flags()
def coverage(
    blocks: Blocks = None,
    seeds: Annotated[int, typer.Option(help="How many seeds to run on each build.")] = 2,
    resume: Resume = False,
    scheduler: Scheduler = None,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Measure planned bins, lines and port toggles under Verilator, against each block's test plan."""
    from ..tb.coverage.api import coverage

    result = coverage(
        blocks or (), seeds=seeds, resume=resume, scheduler=scheduler, preset=preset, overrides=settings or (),
        progress=progress, **mine,
    )  # fmt: skip
    finish(result, as_json, _show, passed=not result.failed)


def _cell(figure: "Figure") -> str:
    text = f"{figure.hit}/{figure.total} {figure.percent:.1f}%"
    return text if figure.met else f"{text} (short)"


def _show(result: "CoverageResult") -> None:
    rows = []
    for name, block in result.blocks.items():
        features = f"{sum(feature.passed for feature in block.features)}/{len(block.features)}"
        figures = map(_cell, (block.bins, block.lines, block.toggles))
        excluded = block.lines.excluded + block.toggles.excluded
        rows.append((name, "pass" if block.passed else "FAIL", len(block.builds), features, *figures, excluded))
    header = ["block", "result", "builds", "features", "bins", "lines", "port toggles", "excluded"]
    print_table("Coverage", header, rows, text_columns=2)
    for name, block in result.blocks.items():
        for error in block.errors:
            say(f"{name}: {error}")
        short = [hole for hole in block.uncovered if not getattr(block, hole.kind).met]
        for hole in short[:_HOLES_SHOWN]:
            more = f" and {len(hole.where) - 1} more" if len(hole.where) > 1 else ""
            say(f"{' '.join(filter(None, [name, hole.build]))}: {hole.what} misses {hole.where[0]}{more}")
    say_narrowed(result.not_tested, notes=result.notes)
    say(f"Blocks passed: {result.passed}. Blocks failed: {result.failed}. --json lists every hole and exclusion.")
