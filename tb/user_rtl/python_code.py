"""Importing a user's Python for the length of one command.

Each command imports it afresh and forgets it afterwards. Otherwise a notebook would go on building the design that it
first imported, while the simulator, which is a new process, ran the edited bench.
"""

import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib.machinery import ModuleSpec, NamespaceLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Self

from ...common.errors import CheckFailed, InputError, WrongType
from ...common.files import protect_input

_OUR_LAYERS = ("bit2rack", "cli", "common", "golden", "rtl", "system_model", "tb")
_FRAME = re.compile(r'^ *File "(.+)", line (\d+)', re.MULTILINE)


class UserCode:
    """A context manager. An exception from the user's code leaves it as an `InputError` that names the line."""

    def __init__(self) -> None:
        self._places: list[Path] = []
        """The folders and the single modules that hold the user's code."""
        self._on_path: list[Path] = []
        self._set_aside: dict[str, ModuleType] = {}

    def __enter__(self) -> Self:
        self._old_modules, self._old_path = set(sys.modules), list(sys.path)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        if not self._places:
            return
        sys.meta_path.remove(self)
        imported = self._imported()
        for name in imported:
            del sys.modules[name]
        sys.modules.update(self._set_aside)
        sys.path[:] = self._old_path
        if error is None:
            _protect(imported)  # a method may have imported more
        explains_itself = isinstance(error, InputError | CheckFailed) and not isinstance(error, WrongType)
        if not isinstance(error, Exception) or explains_itself:
            return
        if place := self._place_of(error):
            raise InputError(f"{place}: {_describe(error)}") from error

    def import_file(self, path: Path) -> ModuleType:
        """The file can import its neighbours, as it could if it were run. In a package, it is imported as a part."""
        if path.suffix != ".py" or "." in path.stem:
            raise InputError(f"{path} cannot be imported: a block's file is named NAME.py, with no other dot")
        if not path.is_file():
            raise InputError(f"cannot read {path}: there is no such file")
        file = path.resolve()
        folder = file.parent
        while (folder / "__init__.py").is_file() and folder != folder.parent:
            folder = folder.parent
        parts = [part for part in file.relative_to(folder).with_suffix("").parts if part != "__init__"]
        if folder not in self._places:
            self._add_to_path(folder)
        module = self._import(".".join(parts), str(path))
        if module.__file__ is None or Path(module.__file__).resolve() != file:
            raise InputError(f"{path} has the name of another Python module, {parts[0]}; rename it")
        return module

    def import_installed(self, name: str, origin: str) -> ModuleType:
        spec = find_spec(name.partition(".")[0])
        if spec is None:
            raise InputError(f"{origin}: there is no module {name}")
        for place in spec.submodule_search_locations or filter(None, [spec.origin]):
            if Path(place).resolve() not in self._places:
                self._add_place(Path(place).resolve())
        return self._import(name, origin)

    def _imported(self) -> dict[str, Path]:
        return {name: file for name, file in _source_files().items() if self._is_new(name) and self._is_users(file)}

    def _is_new(self, module: str) -> bool:
        return module not in self._old_modules or module in self._set_aside

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Python's import hook. Bytecode is dated only to the second and could hide an edit, so a user's is deleted."""
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if (
                    spec.origin
                    and spec.cached
                    and spec.cached != spec.origin
                    and self._is_users(_resolved(spec.origin))
                ):
                    with suppress(OSError):
                        Path(spec.cached).unlink()
                return spec
        return None

    def _add_to_path(self, folder: Path) -> None:
        """One process has one module of each name, so no other module may stand in for one of this folder's."""
        for other in self._on_path:
            if name := _common_module(other, folder):
                raise InputError(f"{other} and {folder} both hold the module {name}; give each block its own command")
        self._on_path.append(folder)
        sys.path.insert(0, str(folder))  # simulators inherit the path
        self._add_place(folder)
        names = _importable(folder)
        self._set_aside_if(lambda name, _: name.partition(".")[0] in names)

    def _add_place(self, place: Path) -> None:
        """What the caller had imported from there may have been edited since."""
        if not self._places:
            sys.meta_path.insert(0, self)
        self._places.append(place)
        self._set_aside_if(lambda _, file: file.is_relative_to(place))

    def _set_aside_if(self, test: Callable[[str, Path], bool]) -> None:
        for name, file in _source_files().items():
            if not self._is_new(name) and test(name, file) and self._is_users(file):
                self._set_aside[name] = sys.modules.pop(name)

    def _import(self, name: str, origin: str) -> ModuleType:
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self._place_of(error) or origin}: {_describe(error)}") from error
        _protect(self._imported())
        return module

    @cached_property
    def _libraries(self) -> list[Path]:
        """The standard library, the folders of installed packages, and bit2rack itself."""
        packages = [Path(entry) for entry in self._old_path if any(Path(entry).glob("*.dist-info"))]
        ours = [Path(__file__).parents[2] / layer for layer in _OUR_LAYERS]
        return [folder.resolve() for folder in (Path(sysconfig.get_path("stdlib")), *packages, *ours)]

    def _is_users(self, file: Path) -> bool:
        """A virtual environment may lie in the user's folder, and their package in one, so the nearest decides."""
        around = [folder for folder in (*self._places, *self._libraries) if file.is_relative_to(folder)]
        return not around or max(around, key=lambda folder: len(folder.parts)) not in self._libraries

    def _place_of(self, error: BaseException) -> str | None:
        """The last line of the user's that the error passed. A worker's traceback arrives only as text."""
        for file, line in reversed(_FRAME.findall("".join(traceback.format_exception(error)))):
            if Path(file).is_file() and self._is_users(Path(file).resolve()):
                return f"{file}, line {line}"
        return None


def _protect(modules: dict[str, Path]) -> None:
    for file in modules.values():
        protect_input(file)


def _importable(folder: Path) -> dict[str, Path]:
    """The modules and the folders that `import` finds there, by name."""
    paths = [*folder.glob("*/"), *folder.glob("*.py")]
    return {path.stem: path for path in paths if path.name.removesuffix(".py").isidentifier()}


def _common_module(one: Path, other: Path) -> str | None:
    """A dotted name that both folders offer. Folders with no `__init__.py` merge, so only their contents can clash."""
    first, second = _importable(one), _importable(other)
    for name in sorted(first.keys() & second.keys()):
        if any(path.is_file() or (path / "__init__.py").is_file() for path in (first[name], second[name])):
            return name
        if inner := _common_module(first[name], second[name]):
            return f"{name}.{inner}"
    return None


def _source_files() -> dict[str, Path]:
    """The file of each module that could be imported again, or the folder of a package that has no file."""
    found = {}
    for name, module in list(sys.modules.items()):
        if not isinstance(module, ModuleType) or name in ("__main__", "__mp_main__"):
            continue
        file = vars(module).get("__file__")
        if isinstance(vars(module).get("__loader__"), NamespaceLoader):
            found[name] = _resolved(next(iter(module.__path__)))
        elif file and file.endswith(".py"):
            found[name] = _resolved(file)
    return found


@cache
def _resolved(file: str) -> Path:
    """Thousands of modules are looked at several times in a command."""
    return Path(file).resolve()


def _describe(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    return " ".join([f"{type(error).__name__}:", *message.split()]).removesuffix(":")
