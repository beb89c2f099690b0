"""The `run-model` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..common.presets import DEFAULT_PRESET
from .options import Preset, Settings
from .output import AsJson, finish, print_table, progress, say

if TYPE_CHECKING:
    from ..tb.numerics.language_model.api import RunModelResult

app = typer.Typer()


@app.command("run-model")
def run_model(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Llama checkpoint: a folder or a Hugging Face id.")],
    prompt: Annotated[
        str, typer.Option(metavar="TEXT", help="What the model continues; no chat template is applied.")
    ] = "The capital of France is",
    tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens to generate.")] = 1,
    layers: Annotated[int | None, typer.Option(metavar="N", help="Run only the first N layers. Default: all.")] = None,
    on: Annotated[str, typer.Option(help="golden or verilator.")] = "golden",
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Generate a language model's next tokens on the SM: on its golden model, or on its RTL."""
    from ..tb.numerics.language_model.api import run_model

    result = run_model(
        model, prompt=prompt, tokens=tokens, layers=layers, on=on,
        preset=preset, overrides=settings or (), progress=progress,
    )  # fmt: skip
    finish(result, as_json, _show)


def _show(result: "RunModelResult") -> None:
    say(result.prompt + result.text)
    say()
    say(f"Tokens from {result.on}: {', '.join(map(str, result.token_ids))}")
    say(f"SHA-256 of the logits: {result.logits_sha256}")
    if result.cycles and result.cycles_by_kernel:
        rows = [(name, f"{each:,}", f"{each / result.cycles:.1%}") for name, each in result.cycles_by_kernel.items()]
        print_table(f"{result.cycles:,} cycles", ["kernel", "cycles", "share"], rows)
    for note in result.notes:
        say(note)
