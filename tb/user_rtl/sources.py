"""A user's Verilog as text under flat names, with the includes and packages that lie beside it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError
from ...common.files import read_text
from ..sim.verilog import HEADER_SUFFIXES, VERILATOR_SUFFIX
from .file_list import SourceList

WRAPPER_FILE, ADAPTER_FILE = "bit2rack_port_map.sv", "bit2rack_adapter.v"
MAX_SOURCE_BYTES = 256 << 20
NOT_CODE = r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"'

_DEFINES_FILE = "bit2rack_defines.sv"
_RESERVED_NAMES = (WRAPPER_FILE, ADAPTER_FILE, _DEFINES_FILE, "waves.v", "ports.vlt")
_OTHER_LANGUAGES = {".vhd": "VHDL", ".vhdl": "VHDL", ".c": "C", ".cc": "C++", ".cpp": "C++"}
_INCLUDE = re.compile(rf'`include[ \t]*(?:"([^"\n]+)"|`"[^\n]*?`"|`\w+(?:\([^\n]*\))?|<[^>\n]+>)|{NOT_CODE}', re.S)
_INSTANCE = re.compile(r"\b([A-Za-z_]\w*)(?=\s*#\s*\(|\s+[A-Za-z_]\w*\s*(?:\[[^\]]*\]\s*)?\()")


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]
    """The copies, in compile order. Each keeps its original's lines, and its name if a makefile can take that."""
    origins: dict[str, str]

    @classmethod
    def read(cls, listed: SourceList, includes: Mapping[tuple[str, int], Path] = {}) -> "Sources":
        """`includes` gives the file that is meant at a place, where the text there does not spell it out."""
        return _Reader(listed, includes).sources()


class _Reader:
    def __init__(self, listed: SourceList, includes: Mapping[tuple[str, int], Path]) -> None:
        self._listed, self._known_includes = listed, includes
        self._folders = list(dict.fromkeys([*listed.include_dirs, *(path.parent for path in listed.files)]))
        self._names: dict[tuple[Path, bool], str] = {}
        self._origins: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._includes: dict[str, list[str]] = {}

    def sources(self) -> Sources:
        if not self._listed.files:
            raise InputError("--rtl names no source file")
        ordered = [self._defines()] if self._listed.defines else []
        given = [self._copy(path, header=False) for path in self._listed.files]
        declared = {package: name for name in given for package in _declared("package", self._code(name))}
        modules = {module for name in given for module in _declared("module|interface", self._code(name))}
        for path in self._listed.library_files:
            if (name := self._copy(path, header=False)) not in given:
                self._texts[name] = _without_modules(self._texts[name], modules)
                modules.update(_declared("module|interface", self._code(name)))
                given.append(name)
        visited: set[str] = set()

        def place(name: str) -> None:
            """Put a file after the packages that it uses, since both simulators read in order."""
            if name in visited:
                return
            visited.add(name)
            for package in dict.fromkeys(re.findall(r"\b([A-Za-z_]\w*)\s*::", self._code(name))):
                if package not in declared and (path := self._package_file(package)):
                    found = self._copy(path, header=False)
                    declared.update(dict.fromkeys(_declared("package", self._code(found)), found))
                if package in declared:
                    place(declared[package])
            ordered.append(name)

        for name in given:
            place(name)
            for module in _INSTANCE.findall(self._code(name)) if self._listed.library_dirs else ():
                if module not in modules and (path := self._library_file(module)):
                    given.append(self._copy(path, header=False))
                    modules.update([module, *_declared("module|interface", self._code(given[-1]))])
        return Sources({name: self._texts[name] for name in [*ordered, *self._texts]}, self._origins)

    def _defines(self) -> str:
        """They are a file of their own, so every tool takes them alike, and every cache key holds them."""
        text = "".join(f"`define {name} {value}\n" for name, value in self._listed.defines.items())
        self._store(_DEFINES_FILE, "--define", text, Path())
        return _DEFINES_FILE

    def _copy(self, path: Path, *, header: bool) -> str:
        if not header and path.suffix.lower() in _OTHER_LANGUAGES:
            raise InputError(f"{path} is {_OTHER_LANGUAGES[path.suffix.lower()]}; only Verilog and SystemVerilog run")
        key = (path.resolve(), header)
        if key not in self._names:
            self._names[key] = self._free_name(path, header)
            self._store(self._names[key], str(path), read_text(path, max_bytes=MAX_SOURCE_BYTES), path.parent)
        return self._names[key]

    def _store(self, name: str, origin: str, text: str, own_folder: Path) -> None:
        self._origins[name], self._includes[name] = origin, []
        folders = (own_folder, *self._folders, *self._listed.list_folders, *self._listed.library_dirs, Path())

        def redirect(found: re.Match[str]) -> str:
            places = [folder / found[1] for folder in folders] if found[1] else []
            if found[0].startswith("`") and self._known_includes:
                known = self._known_includes.get((origin, 1 + text.count("\n", 0, found.start())))
                places = [known] if known else places
            # One that is nowhere may be under a false `ifdef, so it is the simulator's to report.
            if (included := next(filter(Path.is_file, places), None)) is None:
                return found[0]
            copy = self._copy(included, header=True)
            self._includes[name].append(copy)
            return f'`include "{copy}"'

        self._texts[name] = _INCLUDE.sub(redirect, text) + "\n"

    def _free_name(self, path: Path, header: bool) -> str:
        name = re.sub(r"^\W|[^\w.-]", "_", path.name, flags=re.ASCII)
        if not name.endswith(HEADER_SUFFIXES if header else (".v", ".sv", VERILATOR_SUFFIX)):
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
            if package in _declared("package", _without_comments(path.read_text(errors="replace"))):
                return path
        return None

    def _neighbours(self) -> Iterator[Path]:
        folders = (*self._folders, *self._listed.library_dirs)
        return (path for folder in folders for path in sorted(folder.glob("*.sv")) if path.is_file())

    def _library_file(self, module: str) -> Path | None:
        listed = self._listed
        places = (folder / f"{module}{suffix}" for folder in listed.library_dirs for suffix in listed.library_suffixes)
        return next(filter(Path.is_file, places), None)


def _without_modules(text: str, names: set[str]) -> str:
    """A library yields to a module of the same name that the design declares itself. Every line keeps its number."""
    module = re.compile(rf"\bmodule\s+(\w+)(?>{NOT_CODE}|.)*?\bendmodule\b(?:[ \t]*:[ \t]*\w+)?|{NOT_CODE}", re.S)
    return module.sub(lambda found: "\n" * found[0].count("\n") if found[1] in names else found[0], text)


def _without_comments(text: str) -> str:
    return re.sub(NOT_CODE, " ", text, flags=re.S)


def _declared(keywords: str, code: str) -> list[str]:
    return re.findall(rf"\b(?:{keywords})\s+(?:automatic\s+|static\s+)?(\w+)", code)
