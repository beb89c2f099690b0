"""Commands that run numbers through the golden models or the RTL."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.presets import DEFAULT_PRESET
from .options import On, Preset, Settings
from .output import AsJson, finish, print_table, progress, say
from .rtl_flags import with_rtl_flags

if TYPE_CHECKING:
    from ..tb.numerics.replay import ReplayResult

app = typer.Typer()


@app.command()
@with_rtl_flags()
def replay(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Vector files, or folders of them.")],
    on: On = "golden",
    limit: Annotated[int | None, typer.Option(help="At most this many outputs of each file.")] = None,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Compare recorded GPU outputs with the golden model or the RTL, bit for bit."""
    from ..tb.numerics.replay import replay

    result = replay(paths, on=on, limit=limit, preset=preset, overrides=settings or (), progress=progress, **mine)
    finish(result, as_json, _show_replay, passed=result.passed)


def _show_replay(result: "ReplayResult") -> None:
    rows = [(f.path, f.mode, f.profile, f.total, f.matched, f.skipped) for f in result.files]
    print_table("Replay", ["file", "formats", "profile", "compared", "matched", "skipped"], rows, text_columns=3)
    for note in [*(f"{file.path}: {file.note}" for file in result.files if file.note), *result.notes]:
        say(note)
    say(f"{result.matched:,} of {result.total:,} outputs match; {result.skipped:,} skipped.")
