"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Preset = Annotated[str, typer.Option(help="rubin, blackwell-ultra, blackwell or hopper.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="BLOCK.KEY=VALUE", help="Override a parameter; may be repeated."),
]
Blocks = Annotated[list[str] | None, typer.Argument(metavar="[BLOCK]...", help="All blocks, if none is named.")]
On = Annotated[str, typer.Option(help="golden, icarus or verilator.")]
FullSize = Annotated[bool, typer.Option("--full-size", help="Simulate arrays at the preset's size; slow to build.")]
RtlFiles = Annotated[list[Path] | None, typer.Option("--rtl", help="Your own Verilog with the block's ports.")]
Top = Annotated[str | None, typer.Option(help="The top module of --rtl.")]
BlocksPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Measurements from `characterize`, in place of the shipped ones.")
]
CalibrationPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Constants from `calibrate`, in place of the shipped ones.")
]
