"""The `attention` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.presets import DEFAULT_PRESET
from .options import On, Preset, Settings
from .output import AsJson, finish, print_table, progress, say

if TYPE_CHECKING:
    from ..tb.numerics.attention import AttentionResult

app = typer.Typer()


@app.command()
def attention(
    tensors: Annotated[Path, typer.Argument(metavar="QKV.npz", help="Holds q, k and v [..., tokens, head_dim].")],
    causal: Annotated[bool, typer.Option("--causal", help="A query sees no later key.")] = False,
    sparse: Annotated[bool, typer.Option("--sparse", help="Keep two of every four scores; lossy.")] = False,
    scale: Annotated[float | None, typer.Option(help="Multiplies the scores. Default: 1 / sqrt(head_dim).")] = None,
    on: On = "golden",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .npy file to write.")] = None,
    block: Annotated[str, typer.Option(help="attention, or sm to run flash attention on the SM.")] = "attention",
    timeline: Annotated[
        Path | None, typer.Option(help="With --block sm on RTL: a trace for Perfetto to write.")
    ] = None,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Run attention heads on the golden model or the RTL, and compare them with float64."""
    from ..tb.numerics.attention import attention

    result = attention(
        tensors, causal=causal, sparse=sparse, scale=scale, on=on, output=output, block=block, timeline=timeline,
        preset=preset, overrides=settings or (), progress=progress,
    )  # fmt: skip
    finish(result, as_json, _show)


def _show(result: "AttentionResult") -> None:
    rows = [(head, f"{error:.2%}") for head, error in enumerate(result.relative_error)]
    print_table(f"Attention on {result.on}", ["head", "error against dense float64"], rows)
    if result.sparse:
        say("2:4 compression is on: it drops half of the scores, and is lossy.")
    if result.cycles is not None:
        say(f"{result.cycles:,} cycles")
    for note in result.notes:
        say(note)
    for path in filter(None, (result.output, result.timeline)):
        say(f"Wrote {path}")
