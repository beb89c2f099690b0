"""Whether a command's fields have their types, and whether a copy fits the instruction of `tma`.

Building a command checks nothing, so that long programs are built quickly. Whatever runs a program asks here first.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_args

import numpy as np

from ...common.formats import Format
from ...common.parameters.tma import MAX_RANK
from ...common.profiles import Mode
from ...common.vector_interface import OUTPUTS, SOFTMAXES, Combine, Finish
from ..tma import Copy, Shape
from .commands import Command, Constant, PerRow, Tile, Vector

_WHOLE = (int, np.integer)


def is_whole(value: object) -> bool:
    return isinstance(value, _WHOLE)


def is_mode(value: object) -> bool:
    if not isinstance(value, Mode):
        return False
    operands = isinstance(value.a, Format) and isinstance(value.b, Format)
    return operands and isinstance(value.result, Format) and (value.scale is None or isinstance(value.scale, Format))


def shown(value: object) -> str:
    """A wrong value, short enough for a message."""
    return f"{' '.join(repr(value).split()):.60}"


def _is_switch(value: object) -> bool:
    return isinstance(value, (*_WHOLE, np.bool_)) and value in (0, 1)


def _is_tile(value: object) -> bool:
    return isinstance(value, Tile) and is_whole(value.address) and is_whole(value.pitch)


def _is_operand(value: object) -> bool:
    if isinstance(value, PerRow | Constant):
        return is_whole(value.column if isinstance(value, PerRow) else value.code)
    return value is None or is_whole(value)


_TYPES: dict[object, tuple[Callable[[Any], bool], str]] = {
    int: (is_whole, "an integer"),
    bool: (_is_switch, "True or False"),
    Tile: (_is_tile, "a Tile of integers"),
    Tile | int: (lambda value: _is_tile(value) or is_whole(value), "a Tile of integers, or a column of TMEM"),
    Tile | None: (lambda value: value is None or _is_tile(value), "a Tile of integers, or None"),
    int | None: (lambda value: value is None or is_whole(value), "a column of TMEM, or None"),
    int | PerRow | Constant | None: (_is_operand, "a column of TMEM, a PerRow(column), a constant(value) or None"),
    Combine: (is_whole, "a Combine, such as Combine.ADD"),
    Finish: (is_whole, "a Finish, such as Finish.SUM"),
    Mode: (is_mode, "a Mode of formats, such as Mode(BF16, BF16)"),
    Copy: (lambda value: isinstance(value, Copy), "a Copy, such as a tensor's box_at(0, 0)"),
}
_FIELDS = {kind: [(field.name, *_TYPES[field.type]) for field in fields(kind)] for kind in get_args(Command)}
_HINTS = {"barrier": ", such as a barrier's .index", "smem": ", such as a tile's .address"}


def misfit(command: object) -> str | None:
    """What is wrong with the first field that holds something it cannot."""
    for name, accepts, words in _FIELDS.get(type(command), ()):
        value = getattr(command, name)
        if not accepts(value):
            return f"{name} must be {words}{_HINTS.get(name, '')}, not {shown(value)}"
        if isinstance(value, Copy) and (problem := _of_copy(value)):
            return f"the copy's {problem}"
    return _of_vector(command) if isinstance(command, Vector) else None


def _of_vector(command: Vector) -> str | None:
    """A beat has no way to leave an operand out, or to say that one has no use."""
    if isinstance(command.combine, Finish) or isinstance(command.finish, Combine):
        return "combine must be a Combine, and finish a Finish"
    if command.finish not in OUTPUTS or command.combine not in list(Combine):
        return None
    output, combine, finish = OUTPUTS[command.finish], Combine(command.combine).name, Finish(command.finish).name
    for name, user, is_needed, is_given in (
        ("b", combine, command.combine != Combine.COPY, command.b is not None),
        ("d", finish, output.element is not None, command.d is not None),
        ("row_d", finish, output.per_row, command.row_d is not None),
        ("offset", combine, command.combine == Combine.MASK and bool(command.offset), bool(command.offset)),
        ("ends_rows", finish, command.finish in SOFTMAXES and bool(command.ends_rows), bool(command.ends_rows)),
    ):
        if is_needed != is_given:
            return f"{user} needs {name}" if is_needed else f"{user} has no use for {name}"
    return None


def _of_copy(copy: Copy) -> str | None:
    if not _is_switch(copy.invalidate):
        return f"invalidate must be True or False, not {shown(copy.invalidate)}"
    problem = (
        _of_number("descriptor_address", copy.descriptor_address, 0, 64)
        or _of_numbers("start", copy.start, MAX_RANK, -(2**31), 31)
        or (None if copy.base is None else _of_number("base", copy.base, 0, 64))
    )
    if problem or copy.shape is None:
        return problem
    if not isinstance(copy.shape, Shape):
        return f"shape must be a Shape or None, not {shown(copy.shape)}"
    sizes, strides = copy.shape
    return _of_numbers("sizes", sizes, MAX_RANK, 0, 32) or _of_numbers("strides", strides, MAX_RANK - 1, 0, 64)


def _of_number(name: str, value: Any, lowest: int, bits: int) -> str | None:
    if is_whole(value) and lowest <= int(value) < 1 << bits:
        return None
    return f"{name} must be an integer from {lowest} to 2^{bits} - 1, not {shown(value)}"


def _of_numbers(name: str, values: object, most: int, lowest: int, bits: int) -> str | None:
    if not isinstance(values, tuple | list) or len(values) > most:
        return f"{name} must be a tuple of at most {most} integers, not {shown(values)}"
    for dimension, value in enumerate(values):
        if problem := _of_number("", value, lowest, bits):
            return f"{name}[{dimension}]{problem}"
    return None
