"""Options that several block commands share. The rack commands' flags are derived in `flags.py`."""

from typing import Annotated

import typer

Preset = Annotated[str, typer.Option(help="rubin, blackwell-ultra, blackwell or hopper.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="BLOCK.KEY=VALUE", help="Override a parameter; may be repeated."),
]
_BLOCK_HELP = "A block's name, or the .py file of a block of your own."
Block = Annotated[str, typer.Argument(metavar="BLOCK", help=_BLOCK_HELP)]
Blocks = Annotated[list[str] | None, typer.Argument(metavar="[BLOCK]...", help=f"{_BLOCK_HELP} Default: all blocks.")]
On = Annotated[str, typer.Option(help="golden, icarus or verilator.")]
FullSize = Annotated[bool, typer.Option("--full-size", help="Simulate arrays at the preset's size; slow to build.")]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="Fail a simulation that spends this long on one cycle.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers, such as tcp://HOST:8786.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Skip jobs that finished before, with the same code and tools.")]
