"""What every public function does with its arguments: it holds each to its annotation."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import cache, wraps
from itertools import chain, repeat
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, ParamSpec, SupportsFloat, TypeVar, Union, get_args, get_origin

from .errors import InputError, WrongType, unknown_name
from .files import protecting_inputs, reporting_full_disk

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

_Fit = Callable[[Any], Any]
"""It returns the value as the function should get it, or raises `_Misfit`."""

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "None",
    os.PathLike: "a path",
    Callable: "a function",
    Mapping: "a dictionary",
    dict: "a dictionary",
}


class _Misfit(Exception):
    pass


class Accepts(NamedTuple):
    """The second half of an `Annotated` type that `isinstance` cannot judge, such as numpy's `ArrayLike`."""

    words: str
    test: Callable[[Any], bool]


def is_path(value: object) -> bool:
    """No name or path holds a NUL, and the system's calls raise on one."""
    return isinstance(value, str | os.PathLike) and "\0" not in str(value)


def as_list(given: str | Iterable[str]) -> list[str]:
    """For an option that may be repeated, or given as one piece of text."""
    return [given] if isinstance(given, str) else list(given)


def fits_a_float(value: SupportsFloat) -> bool:
    """Python's integers have no limit."""
    try:
        float(value)
    except OverflowError:
        return False
    return True


def checked(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    """An argument of the wrong type raises `InputError`. numpy's scalars arrive as Python's."""
    parameters = inspect.signature(function).parameters
    positional = [each for each in parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    # Python itself refuses an argument that no parameter takes.
    rest = {each.kind: each for each in parameters.values()}
    more_positional = rest.get(inspect.Parameter.VAR_POSITIONAL)
    more_named = rest.get(inspect.Parameter.VAR_KEYWORD)
    fitter = cache(lambda name: _fitter(parameters[name].annotation))

    def fitted(parameter: inspect.Parameter | None, value: Any) -> Any:
        if parameter is None or value is parameter.default:
            return value
        if value is None and inspect.isfunction(parameter.default):  # as in progress=None
            return parameter.default
        try:
            return fitter(parameter.name)(value)
        except _Misfit:
            raise _refusal(parameter, value) from None

    @wraps(function)
    def front(*args: Any, **kwargs: Any) -> Any:
        by_position = map(fitted, chain(positional, repeat(more_positional)), args)
        by_name = {name: fitted(parameters.get(name, more_named), value) for name, value in kwargs.items()}
        return function(*by_position, **by_name)  # pyright: ignore[reportCallIssue]

    return front


def checked_fields(kind: type[ResultT]) -> type[ResultT]:
    """The same for the fields of a dataclass."""
    kind.__init__ = checked(kind.__init__)
    return kind


def public_command(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    """A command's function: its arguments are `checked`, it writes over no input, and it reports a full disk."""
    command = reporting_full_disk()(protecting_inputs()(checked(function)))
    command.__annotations__ = function.__annotations__  # from Python 3.14, `wraps` drops those that were assigned
    return command


def _refusal(parameter: inspect.Parameter, value: object) -> InputError:
    if get_origin(parameter.annotation) is Literal and isinstance(value, str):
        return unknown_name(parameter.name, value, get_args(parameter.annotation))
    shown = " ".join(repr(value).split())
    return WrongType(f"{parameter.name} must be {_words(parameter.annotation)}, not {shown:.60}")


def _fitter(annotation: Any) -> _Fit:
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _where(inner[1].test) if isinstance(inner[1], Accepts) else _fitter(inner[0])
    if kind in (Union, UnionType):
        return _first_of([_fitter(member) for member in inner])
    if kind is Literal:
        return _where(lambda value: isinstance(value, str) and value in inner)
    if kind in (Iterable, list):
        return _each(_fitter(inner[0]))
    if kind in (Mapping, dict):  # its values are the function's to judge, since it can name their keys
        return _where(lambda value: isinstance(value, Mapping) and all(isinstance(key, inner[0]) for key in value))
    if kind in (str, os.PathLike):
        return _where(lambda value: isinstance(value, kind) and is_path(value))
    if kind in (bool, int, float):
        return {bool: _switch, int: _whole, float: _float}[kind]
    return _where(lambda value: kind in (Any, inspect.Parameter.empty) or isinstance(value, kind))


def _where(accepts: Callable[[Any], bool]) -> _Fit:
    def fit(value: Any) -> Any:
        if not accepts(value):
            raise _Misfit
        return value

    return fit


def _first_of(fits: list[_Fit]) -> _Fit:
    def fit(value: Any) -> Any:
        for each in fits:
            try:
                return each(value)
            except _Misfit:
                continue
        raise _Misfit

    return fit


def _each(fit_item: _Fit) -> _Fit:
    def fit(value: Any) -> Any:
        if isinstance(value, str):  # it is one item, and not its letters
            return fit_item(value)
        try:
            items = iter(value)
        except TypeError:
            raise _Misfit from None
        return [fit_item(item) for item in items]

    return fit


def _scalar(value: Any) -> Any:
    return value.item() if hasattr(value, "ndim") and value.size == 1 else value


def _switch(value: Any) -> bool:
    value = _scalar(value)
    if not isinstance(value, int) or value not in (0, 1):
        raise _Misfit
    return bool(value)


def _number(value: Any) -> Any:
    value = float(value) if isinstance(value, Decimal) else _scalar(value)
    if isinstance(value, bool) or not isinstance(value, Real) or value != value:
        raise _Misfit
    return value


def _float(value: Any) -> Any:
    if not fits_a_float(value := _number(value)):
        raise _Misfit
    return value


def _whole(value: Any) -> int:
    value = _number(value)
    if value % 1 != 0:  # an infinity leaves NaN
        raise _Misfit
    return int(value)


def _words(annotation: Any) -> str:
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return inner[1].words if isinstance(inner[1], Accepts) else _words(inner[0])
    if kind in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(_words, inner)))
    if kind is Literal:
        return " or ".join(map(repr, inner))
    if kind in (Iterable, list):
        return f"a list of which each is {_words(inner[0])}"
    return _WORDS.get(kind, f"of type {kind.__name__}")
