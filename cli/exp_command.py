"""The `exp` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.presets import DEFAULT_PRESET
from .options import On, Preset, Settings
from .output import AsJson, finish, print_table, progress

if TYPE_CHECKING:
    from ..tb.numerics.exp import ExpResult

app = typer.Typer()


@app.command()
def exp(
    table: Annotated[Path | None, typer.Option(help="A CSV file of c0, c1 and c2, in place of our own fit.")] = None,
    on: On = "golden",
    stride: Annotated[int, typer.Option(help="Take only every Nth fraction; Icarus is slow without it.")] = 1,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Run all 2^23 FP32 fractions through the exponential unit, and report its error and a hash."""
    from ..tb.numerics.exp import exp

    result = exp(table=table, on=on, stride=stride, preset=preset, overrides=settings or (), progress=progress)
    finish(result, as_json, _show, passed=result.passed)


def _show(result: "ExpResult") -> None:
    rows = [
        ("inputs", f"{result.inputs:,}"),
        ("largest error", f"{result.max_ulp:.3f} ulp"),
        ("never decreases", "yes" if result.monotonic else "no"),
        ("SHA-256", result.sha256),
    ]
    if result.mismatches is not None:
        rows.append(("differ from golden", f"{result.mismatches:,}"))
    print_table(f"2^x for x in [0, 1), on {result.on}", ["measure", "value"], rows, text_columns=2)
