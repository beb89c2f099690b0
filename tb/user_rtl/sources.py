"""A user's Verilog as text under flat names, with the includes and packages that lie beside it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...common.files import read_text
from ..sim.verilog import HEADER_SUFFIXES

WRAPPER_FILE = "bit2rack_port_map.sv"
_MAX_SOURCE_BYTES = 256 << 20
_RESERVED_NAMES = (WRAPPER_FILE, "waves.v")
_NOT_CODE = r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"'
_INCLUDE = re.compile(rf'`include[ \t]*"([^"\n]+)"|{_NOT_CODE}', re.S)


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]
    """The copies, in compile order. Each keeps its original's lines, and its name if a makefile can take that."""
    origins: dict[str, str]

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "Sources":
        return _Reader(list(paths)).sources()


class _Reader:
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._folders = list(dict.fromkeys(path.parent for path in paths))
        self._names: dict[tuple[Path, bool], str] = {}
        self._origins: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._includes: dict[str, list[str]] = {}

    def sources(self) -> Sources:
        given = [self._copy(path, header=False) for path in self._paths]
        declared = {package: name for name in given for package in _packages_declared(self._code(name))}
        ordered: list[str] = []
        visited: set[str] = set()

        def place(name: str) -> None:
            """Put a file after the packages that it uses, since both simulators read in order."""
            if name in visited:
                return
            visited.add(name)
            for package in dict.fromkeys(re.findall(r"\b([A-Za-z_]\w*)\s*::", self._code(name))):
                if package not in declared and (path := self._package_file(package)):
                    found = self._copy(path, header=False)
                    declared.update(dict.fromkeys(_packages_declared(self._code(found)), found))
                if package in declared:
                    place(declared[package])
            ordered.append(name)

        for name in given:
            place(name)
        return Sources({name: self._texts[name] for name in [*ordered, *self._texts]}, self._origins)

    def _copy(self, path: Path, *, header: bool) -> str:
        key = (path.resolve(), header)
        if key not in self._names:
            name = self._names[key] = self._free_name(path, header)
            self._origins[name], self._includes[name] = str(path), []

            def redirect(found: re.Match[str]) -> str:
                places = [folder / found[1] for folder in (path.parent, *self._folders, Path())] if found[1] else []
                # One that is nowhere may be under a false `ifdef, so it is the simulator's to report.
                if (included := next(filter(Path.is_file, places), None)) is None:
                    return found[0]
                copy = self._copy(included, header=True)
                self._includes[name].append(copy)
                return f'`include "{copy}"'

            self._texts[name] = _INCLUDE.sub(redirect, read_text(path, max_bytes=_MAX_SOURCE_BYTES)) + "\n"
        return self._names[key]

    def _free_name(self, path: Path, header: bool) -> str:
        name = re.sub(r"^\W|[^\w.-]", "_", path.name, flags=re.ASCII)
        if not name.endswith(HEADER_SUFFIXES if header else (".v", ".sv")):
            name += ".svh" if header else ".sv"
        while name.lower() in map(str.lower, [*self._origins, *_RESERVED_NAMES]):
            name = f"_{name}"
        return name

    def _code(self, name: str) -> str:
        """The text of a file and of all that it includes, without comments and strings."""
        names = [name]
        for each in names:
            names += [included for included in dict.fromkeys(self._includes[each]) if included not in names]
        return "\n".join(_without_comments(self._texts[each]) for each in names)

    def _package_file(self, package: str) -> Path | None:
        """A file named after the package comes first."""
        for path in sorted(self._neighbours(), key=lambda path: path.stem != package):
            if package in _packages_declared(_without_comments(path.read_text(errors="replace"))):
                return path
        return None

    def _neighbours(self) -> Iterator[Path]:
        return (path for folder in self._folders for path in sorted(folder.glob("*.sv")) if path.is_file())


def _without_comments(text: str) -> str:
    return re.sub(_NOT_CODE, " ", text, flags=re.S)


def _packages_declared(code: str) -> list[str]:
    return re.findall(r"\bpackage\s+(?:automatic\s+|static\s+)?(\w+)\s*;", code)
