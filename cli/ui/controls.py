"""A control of the page, and the reading of an address's query into checked values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...common.errors import InputError, require_range, require_whole, unknown_name
from .uploads import Uploads


class BadChoice(InputError):
    """An error that belongs to one control."""

    def __init__(self, control: str, message: str) -> None:
        super().__init__(message)
        self.control = control


class When(NamedTuple):
    """A control acts only while another has this text, or only while it has not."""

    control: str
    text: str
    equal: bool = True


@dataclass(frozen=True)
class Control:
    name: str
    """Its key in the address. Where a command has the option, it is that option's name."""
    label: str
    kind: Literal["select", "count", "amount", "switch", "switches_off", "upload"]
    default: str = ""
    """Empty text leaves the choice to the command."""
    choices: Mapping[str, str] = field(default_factory=dict)
    """The labels, by value. For `switches_off`, the address lists the values that are off."""
    limits: tuple[float, float] = (1, 10**9)
    placeholder: str = ""
    slider: Literal["linear", "factor"] | None = None
    """A `factor` slider scales the measured value."""
    when: When | None = None

    def value(self, texts: Sequence[str], uploads: Uploads) -> Any:
        """Only listed names and numbers come out, so a request can name no file."""
        if self.kind == "switches_off":
            return [self._choice(text) for text in dict.fromkeys(texts)] or None
        if len(texts) > 1:
            raise InputError(f"the address gives {self.name} twice")
        if not (text := texts[0] if texts else self.default):
            return None
        if self.kind == "select":
            return self._choice(text)
        if self.kind == "switch":
            if text != "on":
                raise InputError(f"{self.name} must be on, or be left out, not {text!r:.40}")
            return True
        if self.kind == "upload":
            if upload := uploads.get(text):
                return upload
            raise InputError("this file is not on the server, which keeps uploads only while it runs; upload it again")
        return self._number(text)

    def _choice(self, text: str) -> str:
        if text not in self.choices:
            raise unknown_name(self.name, text[:60], filter(None, self.choices))
        return text

    def _number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            raise InputError(f"{self.name} must be a number, not {text!r:.40}") from None
        number = int(number) if number.is_integer() and abs(number) < 1e15 else number
        require_range(self.name, number, *self.limits)
        if self.kind == "count":
            require_whole(self.name, number)
        return number


class Group(NamedTuple):
    title: str
    controls: Sequence[Control]
    groups: Sequence["Group"] = ()
    is_open: bool = True
    note: str = ""

    def all_controls(self) -> list[Control]:
        return [*self.controls, *(control for group in self.groups for control in group.all_controls())]


def read_choices(controls: Sequence[Control], query: Iterable[tuple[str, str]], uploads: Uploads) -> dict[str, Any]:
    """The value of each control that has one."""
    by_name = {control.name: control for control in controls}
    texts: dict[str, list[str]] = {name: [] for name in by_name}
    for name, text in query:
        if name not in by_name:
            raise InputError(f"the address has an {unknown_name('setting', name[:60], by_name)}")
        texts[name] += [text.strip()] if text.strip() else []

    chosen = {}
    for control in controls:
        if when := control.when:
            other = by_name[when.control]
            if ((texts[other.name] or [other.default])[0] == when.text) != when.equal:
                if texts[control.name]:
                    raise BadChoice(other.name, f"with this choice, the address's {control.name} would have no effect")
                continue
        try:
            if (value := control.value(texts[control.name], uploads)) is not None:
                chosen[control.name] = value
        except InputError as error:
            raise BadChoice(control.name, str(error)) from None
    return chosen


def mentioned(controls: Sequence[Control], message: str) -> list[str]:
    """The controls that a command's refusal names, in its order."""
    words = re.findall(r"[a-z_0-9.]*[a-z0-9]", message.replace("-", "_").replace("__", ""))
    names = {control.name for control in controls}
    return [word for word in dict.fromkeys(words) if word in names]
