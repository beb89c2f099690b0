"""The scenario's options in words, and as the flags that gave them."""

import os
from collections.abc import Collection, Mapping
from math import inf
from pathlib import Path
from typing import Any

from ...common.options import declared
from ...system_model.commands.lengths import Requests
from ...system_model.commands.options import SweepOptions
from ..command_line import flag

_IN_THE_TITLE = ("model", "system")
_IN_WORDS = ("isl", "osl", "engine", "gpus", "max_ttft_ms", "max_tpot_ms")


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `sweep` that are not at their defaults, but for the model and the system."""
    defaults = {each.parameter.name: each.parameter.default for each in declared(SweepOptions)}
    names = (name for name in defaults if name in options and name not in (*_IN_THE_TITLE, "scheduler"))
    return {name: options[name] for name in names if options[name] not in (defaults[name], None, [])}


def no_effect_notes(options: Mapping[str, Any], read: Collection[str]) -> list[str]:
    """For a section that reads only some of the options."""
    unread = [flag(name) for name in given_options(options) if name not in read]
    return [f"These options have no effect on this section: {', '.join(unread)}."] if unread else []


def limits_text(options: Mapping[str, Any]) -> str:
    limits = {"TTFT": options.get("max_ttft_ms", inf), "TPOT": options.get("max_tpot_ms", inf)}
    held = [f"a {name} of at most {ms:,g} ms" for name, ms in limits.items() if ms < inf]
    return f"with {' and '.join(held) or 'no limit on latency'}"


def gpus_text(options: Mapping[str, Any]) -> str:
    gpus = options.get("gpus")
    return f"{gpus:,} GPU{'s' * (gpus > 1)}" if gpus else "one rack or server"


def scenario_text(options: Mapping[str, Any], requests: Requests) -> str:
    """An option that has no words here is named by its flag, so none is left out."""
    lengths = f"{requests.isl:,} tokens in and {requests.osl:,} out" + (" on average" if requests.summary else "")
    text = f"Requests of {lengths}, served by {options['engine']} on {gpus_text(options)}, {limits_text(options)}."
    others = [_as_flags(name, value) for name, value in given_options(options).items() if name not in _IN_WORDS]
    if others:
        text += f" Also given: {' '.join(others)}."
    return f"{text} Tokens per second count output tokens."


def _as_flags(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(_as_flags(name, each) for each in value)
    if isinstance(value, bool):
        return flag(name)
    return f"{flag(name)} {value:.12g}" if isinstance(value, float) else f"{flag(name)} {forwardable(value)}"


def forwardable(value: Any) -> Any:
    """The page gets forwarded, so a file loses its folders. An object from Python stands as FILE."""
    if isinstance(value, str | os.PathLike):
        return Path(value).name if Path(value).exists() else value
    return value if isinstance(value, int | float | list | tuple) else "FILE"
