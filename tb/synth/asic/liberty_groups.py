"""The groups, attributes and units of one Liberty file, as Yosys's own parser reads them."""

import gzip
import re
import tempfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from ....common.errors import InputError
from ....common.files import PathLike, protect_input
from .cells import Table

_GZIP_MAGIC = b"\x1f\x8b"
_LAST_ENTRY = "\n/* */ end : of_file;\n"
"""The parser would end the whole process on a file with no entry, such as one of comments alone."""
_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}


class Group:
    """A group such as `cell (INV) { ... }`. `place` names it in a message."""

    def __init__(self, node: Any, outer_place: str) -> None:
        self._node = node
        self.arguments = [text.strip('"') for text in node.args]
        self.name = self.arguments[0] if self.arguments else ""
        self.place = outer_place if node.id == "library" else f"{outer_place}, {node.id} {self.name}".rstrip()

    @cached_property
    def _children(self) -> dict[str, list[Any]]:
        children = defaultdict(list)
        for child in self._node.children:
            children[child.id].append(child)
        return dict(children)

    def __contains__(self, kind: str) -> bool:
        return kind in self._children

    def all(self, kind: str) -> list["Group"]:
        return [Group(child, self.place) for child in self._children.get(kind, ())]

    def one(self, kind: str) -> "Group":
        if kind not in self:
            raise InputError(f"{self.place} has no {kind}")
        return self.all(kind)[0]

    def text(self, attribute: str, default: str = "") -> str:
        return self._children[attribute][0].value.strip('"').strip() if attribute in self else default

    def is_set(self, attribute: str) -> bool:
        return self.text(attribute).lower() == "true"

    def number(self, attribute: str, default: float | None = None) -> float:
        """With no `default`, the attribute must be there."""
        if attribute not in self and default is not None:
            return default
        return self.one(attribute).finite(self.text(attribute))

    def numbers(self) -> list[float]:
        """The numbers of a list such as `values ("1, 2", "3, 4")`."""
        return [self.finite(word) for word in re.findall(r"[^,\s\\]+", ",".join(self.arguments))]

    def finite(self, word: str) -> float:
        try:
            if isfinite(value := float(word)):
                return value
        except ValueError:
            pass
        raise InputError(f"{self.place:.200}: {word!r:.40} is not a number")


@dataclass(frozen=True)
class LibertyFile:
    """The library group of a file, with what one of each of its units is in ours."""

    library: Group
    time_ps: float
    capacitance_ff: float
    voltage_v: float
    leakage_nw: float
    templates: dict[str, Group]

    @classmethod
    def read(cls, path: PathLike) -> "LibertyFile":
        library = _parse(path)
        capacitance = "".join(library.one("capacitive_load_unit").arguments)
        return cls(
            library,
            time_ps=_in_base_unit(library, library.text("time_unit", "1ns"), "s") * 1e12,
            capacitance_ff=_in_base_unit(library, capacitance, "f") * 1e15,
            voltage_v=_in_base_unit(library, library.text("voltage_unit", "1V"), "v"),
            leakage_nw=_in_base_unit(library, library.text("leakage_power_unit", "1nW"), "w") * 1e9,
            templates={
                each.name: each for each in library.all("lu_table_template") + library.all("power_lut_template")
            },
        )

    @property
    def energy_fj(self) -> float:
        """Liberty gives internal energy in its unit of capacitance times the square of its unit of voltage."""
        return self.capacitance_ff * self.voltage_v**2

    def table(self, group: Group, unit: float) -> Table:
        """A table's axes may come in either order, and their points from the table itself or from its template."""
        values = np.array(group.one("values").numbers()) * unit
        if len(values) == 1:
            return Table.constant(float(values[0]))
        if group.name not in self.templates:
            raise InputError(f"{group.place}: the library has no template of that name")
        template, axes = self.templates[group.name], {}
        for n in (1, 2, 3):
            if variable := template.text(f"variable_{n}"):
                points = (group if f"index_{n}" in group else template).one(f"index_{n}").numbers()
                scale = self.capacitance_ff if "capacitance" in variable else self.time_ps
                axes[variable] = tuple(point * scale for point in points)
        shape = [len(points) for points in axes.values()]
        if np.prod(shape) != len(values) or any(min(np.diff(points), default=1) <= 0 for points in axes.values()):
            raise InputError(f"{group.place}: its {len(values)} values do not fit rising indices of the shape {shape}")
        row = next((name for name in axes if name.startswith(("input_", "constrained_"))), None)
        column = next((name for name in axes if name.startswith(("total_output", "related_pin"))), None)
        # Any other axis, such as the load of a second output, stays at its first point.
        kept = [name for name in axes if name in (row, column)]
        grid = values.reshape(shape)[tuple(slice(None) if name in kept else 0 for name in axes)]
        slews, loads = axes.get(row, (0.0,)), axes.get(column, (0.0,))
        grid = (grid.T if kept == [column, row] else grid).reshape(len(slews), len(loads))
        return Table(slews, loads, tuple(map(tuple, grid.tolist())))


def _parse(path: PathLike) -> Group:
    import libparse

    protect_input(path)
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"cannot read {path}: it is not a file")
        content = Path(path).read_bytes()
        if content.startswith(_GZIP_MAGIC):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    # The parser takes only a real file. Liberty is ASCII outside its comments.
    with tempfile.TemporaryFile("w+") as file:
        file.write(content.decode("ascii", "ignore").replace("\r\n", "\n") + _LAST_ENTRY)
        file.seek(0)
        try:
            root = libparse.LibertyParser(file).ast
        except RuntimeError as error:
            raise InputError(f"{path} is not a Liberty file: {' '.join(str(error).split()):.200}") from error
    if root.id != "library":
        raise InputError(f"{path} is not a Liberty file: it does not start with a library group")
    return Group(root, str(path))


def _in_base_unit(library: Group, text: str, symbol: str) -> float:
    """Such as 1e-10 for `100ps`."""
    found = re.fullmatch(rf"(\d+\.?\d*)\s*([munpf]?){symbol}", text.lower())
    if not found or not float(found[1]):
        raise InputError(f"{library.place}: {text!r:.40} is not a unit that Liberty knows")
    return float(found[1]) * _PREFIXES[found[2]]
