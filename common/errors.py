"""Errors that a user can mend. The command line prints them as one message and exits with 2."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A parameter, a file or a request is wrong; the message names the cause."""


class WrongType(InputError, TypeError):
    """An argument of a Python function is not of the type that it takes."""


class ToolError(InputError):
    """An outside program is missing, too old, or could not build the design."""


class CheckFailed(RuntimeError):
    """A design misbehaved so badly that there is no result to report. The command line exits with 1."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """For a misspelt name: the closest known one, or else all of them."""
    known = list(known)
    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"unknown {kind} {name!r}; {suggestion(name, known)}")


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown_name(kind, name, table)
    return table[name]


def require_choice(name: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def require_range(name: str, value: float, lowest: float, highest: float | None = None) -> None:
    if not (value >= lowest and (highest is None or value <= highest)):
        wanted = f"at least {lowest}" if highest is None else f"from {lowest} to {highest}"
        raise InputError(f"{name} must be {wanted}, not {value!r}")


def require_counts(highest: int, **counts: int | None) -> None:
    """Each that is given must be a whole number from 1 to `highest`."""
    for name, count in counts.items():
        if count is not None:
            require_range(name, count, 1, highest)
            require_whole(name, count)


def require_whole(name: str, value: float) -> None:
    if value % 1:
        raise InputError(f"{name} must be a whole number, not {value!r}")
