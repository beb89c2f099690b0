"""The command that writes a block as IP."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.presets import DEFAULT_PRESET
from .options import Block, Preset, Settings
from .output import AsJson, finish, print_table, say

app = typer.Typer()


@app.command()
def generate(
    block: Block,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("build/verilog"),
    prefix: Annotated[str, typer.Option(help="Starts the name of every module and file.")] = "bit2rack",
    vectors: Annotated[int | None, typer.Option(help="Add this many random transactions and a testbench.")] = None,
    seed: Annotated[int, typer.Option(help="The seed of the vectors.")] = 1,
    dpi: Annotated[bool, typer.Option("--dpi", help="Add a C model, its DPI-C package and a testbench.")] = False,
    sva: Annotated[bool, typer.Option("--sva", help="Add assertions for the streams, and a bind file.")] = False,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Write a block's Verilog, with a file list, a FuseSoC core and lint waivers."""
    from ..tb.ip.api import generate

    result = generate(
        block, output, prefix=prefix, vectors=vectors, seed=seed, dpi=dpi, sva=sva,
        preset=preset, overrides=settings or (),
    )  # fmt: skip
    written = {
        "Verilog": result.files,
        "file list": [result.file_list],
        "FuseSoC core": [result.core],
        "Verilator waivers": [result.waivers],
        "testbench": [result.testbench],
        "vectors": result.vectors,
        "DPI-C model": result.dpi,
        "DPI-C testbench": [result.dpi_testbench],
        "assertions": result.sva,
    }
    rows = [(kind, path) for kind, paths in written.items() for path in paths if path]

    def show(_: object) -> None:
        print_table(f"Top module {result.top}", ["what", "file"], rows, text_columns=2)
        for note in result.notes:
            say(note)

    finish(result, as_json, show)
