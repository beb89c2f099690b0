"""The activity file that Verilator writes."""

import re
from dataclasses import dataclass, field

_NET = re.compile(r"\((\S+) \(T0 (\d+)\) \(T1 (\d+)\)(.*)\(TC (\d+)\)\)")
_DURATION = re.compile(r"(?<=\(DURATION )\d+")
_INSTANCE = re.compile(r"^( +)\(INSTANCE (\S+)$", re.MULTILINE)


@dataclass
class Scope:
    """The nets of one instance."""

    toggles: dict[str, int] = field(default_factory=dict)
    high_ps: dict[str, int] = field(default_factory=dict)
    children: dict[str, "Scope"] = field(default_factory=dict)


def without_first_sample(text: str) -> str:
    """Verilator starts every net at 0, and so counts one toggle too many for each that was high.

    The driver makes every sample but the first last an even time, so those are the nets whose T1 is odd.
    """

    def corrected(net: re.Match[str]) -> str:
        name, low_ps, high_ps, rest, toggles = net.groups()
        was_high = int(high_ps) % 2
        times = f"(T0 {int(low_ps) - 1 + was_high}) (T1 {int(high_ps) - was_high})"
        return f"({name} {times}{rest}(TC {int(toggles) - was_high}))"

    return _NET.sub(corrected, _DURATION.sub(lambda duration: str(int(duration[0]) - 1), text))


def read_top(text: str) -> Scope:
    """The design's top instance, which lies inside Verilator's `TOP`."""
    _, *parts = _INSTANCE.split(text)
    open_scopes = [Scope()]
    for indent, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        scope = Scope()
        for net, _, high_ps, _, toggles in _NET.findall(body.replace("\\", "")):
            scope.toggles[net], scope.high_ps[net] = int(toggles), int(high_ps)
        del open_scopes[len(indent) :]
        open_scopes[-1].children[name.replace("\\", "")] = scope
        open_scopes.append(scope)
    (top,) = open_scopes[0].children["TOP"].children.values()
    return top
