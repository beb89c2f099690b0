"""The flags that name a user's design, for every command that takes one."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ..tb.user_rtl.options import flag_of, is_repeated

_FLAGS: dict[str, tuple[type, str, str]] = {
    "rtl": (Path, "FILE", "A source file of your own design, or a .f list of them; may be repeated."),
    "top": (str, "NAME", "Its top module."),
    "port_map": (Path, "FILE", "TOML that joins your ports to the block's; `port-map` drafts it."),
    "include_dirs": (Path, "DIR", "A folder of its include files; may be repeated."),
    "defines": (str, "NAME[=VALUE]", "A macro to define; may be repeated."),
    "icarus_flags": (str, "FLAG", "A word for iverilog's command line; may be repeated."),
    "verilator_flags": (str, "FLAG", "A word for Verilator's command line; may be repeated."),
    "reset_cycles": (int, "CYCLES", "How long reset lasts. Default: 1."),
    "max_latency": (int, "CYCLES", "Extra cycles that the watchdog allows it. Default: 1000."),
    "ulps": (int, "N", "Accept floating-point results this close to the model's."),
    "error_bound": (
        float,
        "SHARE",
        "Accept results within this share of their terms' magnitude.",
    ),
    "reference": (str, "FILE.py:NAME", "A Python function to compare with, in place of the golden model."),
}


def with_rtl_flags(names: Collection[str] = _FLAGS) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A command's `**mine` gets those of the flags that were given."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def front(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in names or value is not None})

        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *map(_parameter, names)]
        vars(front)["__signature__"] = inspect.Signature(parameters)
        front.__annotations__ = {each.name: each.annotation for each in parameters}
        return front

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    kind, metavar, text = _FLAGS[name]
    flag = typer.Option(flag_of(name), metavar=metavar, help=text, rich_help_panel="Your own RTL")
    taken: Any = list[kind] if is_repeated(name) else kind
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[taken | None, flag]
    )
