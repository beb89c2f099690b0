"""The arguments that name a user's design. Every command that takes one has them all."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypedDict, TypeVar, get_args, get_origin

from ...common.files import PathLike

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

Paths = PathLike | Iterable[PathLike]
Words = str | Iterable[str]
Defines = str | Mapping[str, str | int] | Iterable[str]
"""`{"WIDTH": 8}`, or as on the command line, `["WIDTH=8"]`."""


class RtlOptions(TypedDict, total=False):
    """The options in docs/verification/your-rtl.md."""

    rtl: Paths
    top: str | None
    port_map: PathLike | None
    include_dirs: Paths
    defines: Defines
    icarus_flags: Words
    verilator_flags: Words
    reset_cycles: int | None
    max_latency: int | None
    ulps: int | None
    error_bound: float | None
    reference: str | None


def flag_of(name: str) -> str:
    """A flag that may be repeated is in the singular."""
    return "--" + (name.removesuffix("s") if is_repeated(name) else name).replace("_", "-")


def is_repeated(name: str) -> bool:
    return any(get_origin(each) is Iterable for each in get_args(RtlOptions.__annotations__[name]))


def values_of(options: RtlOptions, name: str) -> list[Any]:
    """None, one or several."""
    value: Any = options.get(name)
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def takes_rtl(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    """Spell out a function's `**mine: Unpack[RtlOptions]`, so that `help` shows each argument and each is checked."""
    own = inspect.signature(function)
    spelt = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=() if is_repeated(name) else None, annotation=t)
        for name, t in RtlOptions.__annotations__.items()
    ]
    signature = own.replace(parameters=[*list(own.parameters.values())[:-1], *spelt])

    @wraps(function)
    def front(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ResultT:
        if unknown := kwargs.keys() - signature.parameters.keys():
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}")
        return function(*args, **kwargs)

    vars(front)["__signature__"] = signature
    front.__annotations__ = {each.name: each.annotation for each in signature.parameters.values()}
    front.__annotations__["return"] = own.return_annotation
    return front
