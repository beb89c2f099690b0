"""The command that a call stands for, and the calls that lead from an estimate to a sweep and back."""

import shlex
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from ..common.options import OptionGroup, declared
from ..system_model.commands.options import ContextOptions, EstimateOptions, SweepOptions

if TYPE_CHECKING:
    from ..system_model.inference.frontier import Point


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def command_line(name: str, kind: type[OptionGroup], arguments: Mapping[str, Any], always: Collection[str] = ()) -> str:
    """Ready to paste into a shell. Defaults are left out, but for the model and the arguments in `always`."""
    parameters = {each.parameter.name: each.parameter for each in declared(kind)}
    positional, flags = [], []
    for key, value in arguments.items():
        parameter = parameters[key]
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            positional.append(str(value))
        elif value != parameter.default or key == "model" or key in always:
            for each in value if isinstance(value, list | tuple) else [value]:
                flags += [flag(key)] if each is True else [flag(key), str(each)]
    return shlex.join(["bit2rack", name, *positional, *flags])


def _shared(arguments: Mapping[str, Any], kind: type[OptionGroup]) -> dict[str, Any]:
    """A prefill degree is left behind, since it would give `estimate` a second pool."""
    known = kind.__dataclass_fields__.keys() - ContextOptions.__dataclass_fields__.keys()
    return {name: value for name, value in arguments.items() if name in known}


def estimate_arguments(point: "Point", of_sweep: Mapping[str, Any]) -> dict[str, Any]:
    """With these, `estimate` explains a point of that sweep."""
    from ..system_model.commands.sweep import estimate_options

    return _shared(of_sweep, EstimateOptions) | estimate_options(point) | {"draft_tokens": point.draft_tokens}


def sweep_arguments(of_estimate: Mapping[str, Any]) -> dict[str, Any]:
    """With these, `sweep` searches the layouts for that estimate's model, system and requests."""
    return _shared(of_estimate, SweepOptions)
