"""The options of `explore`."""

from collections.abc import Iterable
from typing import Annotated

from ...common.files import PathLike
from ...common.jobs import Progress, silent
from ...common.options import Option
from ...system_model.commands.options import SweepSettings


class ExploreOptions(SweepSettings):
    output: Annotated[
        PathLike | None, Option("Write a CSV row for each design.", flags=("--output", "--csv", "-o"), metavar="FILE")
    ] = None
    scheduler: Annotated[
        str | None,
        Option("Measure and sweep on this Dask scheduler's workers, such as tcp://HOST:8786.", metavar="ADDRESS"),
    ] = None
    vary: Annotated[
        str | Iterable[str], Option("The values to try of a parameter; may be repeated.", metavar="BLOCK.KEY=A,B,...")
    ] = ()
    overrides: Annotated[
        str | Iterable[str],
        Option("Change a parameter in every design; may be repeated.", flags=("--set",), metavar="BLOCK.KEY=VALUE"),
    ] = ()
    plot: Annotated[PathLike | None, Option("Write a page that plots the designs.", metavar="FILE.html")] = None
    save_designs: Annotated[
        PathLike | None,
        Option("Write each design's blocks file and system file here, for the other rack commands.", metavar="DIR"),
    ] = None
    progress: Progress = silent
