"""The options of `data`."""

from collections.abc import Iterable
from dataclasses import field
from typing import Annotated

from ...common.files import PathLike
from ...common.jobs import Progress, silent
from ...common.options import Option, OptionGroup

SETS = ("silicon", "traces", "cells", "measured")


class DataOptions(OptionGroup):
    sets: Annotated[
        str | Iterable[str] | None, Option(f"Any of {', '.join(SETS)}; all of them by default.", metavar="[SET]...")
    ] = field(default=None, kw_only=False)
    output: Annotated[PathLike, Option("The folder to fill.", flags=("--output", "-o"), metavar="DIR")] = "data"
    mirror: Annotated[
        str | None, Option("Fetch GitHub's files from URL/OWNER/REPOSITORY/COMMIT/PATH instead.", metavar="URL")
    ] = None
    force: Annotated[bool, Option("Replace files that you changed, or that this command did not write.")] = False
    progress: Progress = silent
