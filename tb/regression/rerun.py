"""The command line that repeats one result."""

import shlex
from collections.abc import Iterable, Mapping

from ...common.presets import Setting


def design_options(preset: str, overrides: Mapping[str, Setting]) -> list[object]:
    options: list[object] = ["--preset", preset]
    for name, value in overrides.items():
        options += ["--set", f"{name}={value}"]
    return options


def command_line(command: str, block: str, options: Iterable[object]) -> str:
    return shlex.join(["bit2rack", command, block, *map(str, options)])
