"""File lists in the form that simulators take with `-f`."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path

from ...common.errors import InputError
from ...common.files import read_text

LIST_SUFFIXES = (".f", ".fl", ".flist", ".filelist", ".files", ".list", ".lst", ".vc")
_COMMENT = re.compile(r'("[^"\n]*")|/\*(?<!\S..).*?\*/|(?<!\S)(?://|#)[^\n]*|(?<=\.v)//[^\n]*|(?<=\.sv)//[^\n]*', re.S)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_DEFINE = re.compile(r"([A-Za-z_]\w*)(?:=(.*))?", re.ASCII)
_TAKE_A_VALUE = ("-f", "-F", "-file", "-v", "-y", "-I", "-incdir", "-D", "-define")
_SOURCE_NAME = re.compile(r".*\.(s?v\w*|\*)\W?|.*\*", re.I)


@dataclass
class SourceList:
    """All that the `--rtl` files and lists name, in their order."""

    files: list[Path] = field(default_factory=list)
    library_files: list[Path] = field(default_factory=list)
    include_dirs: list[Path] = field(default_factory=list)
    defines: dict[str, str] = field(default_factory=dict)
    library_dirs: list[Path] = field(default_factory=list)
    """A module that no file declares is looked for here, in a file of its name."""
    library_suffixes: list[str] = field(default_factory=lambda: [".sv", ".v"])
    list_folders: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls, paths: Iterable[Path], include_dirs: Iterable[Path] = (), defines: Iterable[str] = ()
    ) -> "SourceList":
        """The command line's folders are searched first, and its defines win."""
        found = cls()
        for folder in include_dirs:
            if not folder.is_dir():
                raise InputError(f"--include-dir {folder} is no folder")
            found.include_dirs.append(folder)
        for path in paths:
            if path.suffix.lower() in LIST_SUFFIXES:
                _ListReader(found, path, [path.parent, Path()], ()).read()
            else:
                found.files.append(path)
        for define in defines:
            found.add_define(define, "--define")
        return found

    def add_define(self, text: str, where: str) -> None:
        if not (parts := _DEFINE.fullmatch(text)):
            raise InputError(f"{where}: a define is written NAME or NAME=VALUE, not {text!r:.60}")
        self.defines[parts[1]] = "1" if parts[2] is None else parts[2]


class _ListReader:
    def __init__(self, found: SourceList, path: Path, bases: Sequence[Path], outer: Sequence[Path]) -> None:
        """A relative path is tried against each of `bases`. `outer` are the lists that led to this one."""
        self._found, self._path, self._bases, self._outer = found, path, bases, outer
        self._where = str(path)

    def read(self) -> None:
        if self._path.resolve() in self._outer:
            raise InputError(f"{self._path} includes itself")
        self._found.list_folders.append(self._path.parent)
        words, ignored, may_be_a_value = self._words(), [], False
        for word in words:
            # Another tool's option may have a value, such as the 2 of `--threads 2`, which is no file.
            is_a_value = may_be_a_value and not _SOURCE_NAME.fullmatch(word)
            may_be_a_value = False
            if word == "-sv":  # some tools put it before a file, which is read like any other
                continue
            if word in _TAKE_A_VALUE:
                if (value := next(words, None)) is None:
                    raise InputError(f"{self._where}: {word} needs a value")
                self._take_option(word, value)
            elif word.startswith(("+incdir+", "+define+", "+libext+")):
                _, option, values = word.split("+", 2)
                for value in re.findall(r'(?:"[^"]*"|[^+])+', values):
                    self._take_option(f"+{option}", value)
            elif word[:2] in ("-I", "-D"):
                self._take_option(word[:2], word[2:])
            elif word.startswith(("-", "+")) or is_a_value:
                ignored.append(word)
                may_be_a_value = word.startswith("-") and "=" not in word
            else:
                self._found.files += self._files(word)
        if ignored:
            self._found.notes.append(
                f"These options in {self._path} have no effect: {' '.join(ignored)}. "
                "Give a simulator's own with --verilator-flag or --icarus-flag."
            )

    def _words(self) -> Iterator[str]:
        text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n") + " ", read_text(self._path))
        for number, line in enumerate(text.split("\n"), 1):
            self._where = f"{self._path}, line {number}"
            for word in re.findall(r'(?:\\"|"[^"]*"|\S)+', line):
                if word != "\\":
                    yield _VARIABLE.sub(self._value_of, word)

    def _value_of(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2] or variable[3]
        if name not in os.environ:
            raise InputError(f"{self._where}: the environment variable {name} is not set")
        return os.environ[name]

    def _take_option(self, option: str, value: str) -> None:
        found = self._found
        if option in ("+define", "-D", "-define"):
            found.add_define(value.replace('\\"', '"'), self._where)
        elif option == "+libext":
            found.library_suffixes.append(value)
        elif option in ("+incdir", "-I", "-incdir", "-y"):
            folders = found.library_dirs if option == "-y" else found.include_dirs
            if folder := next(filter(Path.is_dir, self._places(value)), None):
                folders.append(folder)
            else:  # simulators take no notice of one, so lists often have one
                found.notes.append(f"{self._where}: there is no folder {value}, so it has no effect.")
        elif option == "-v":
            found.library_files += self._files(value)
        else:
            for path in self._files(value):
                bases = [path.parent, *self._bases] if option == "-F" else [*self._bases, path.parent]
                _ListReader(found, path, bases, [*self._outer, self._path.resolve()]).read()

    def _places(self, word: str) -> list[Path]:
        name = os.path.expanduser(word.replace('"', "").replace("\\", "/"))  # noqa: PTH111 - Path's own may raise
        return list(dict.fromkeys(base / name for base in self._bases))

    def _files(self, word: str) -> list[Path]:
        for place in self._places(word):
            if os.path.isfile(place):  # noqa: PTH113 - Path's own raises on a name that is too long
                return [place]
            if "*" in word and (matches := sorted(glob(str(place)))):  # noqa: PTH207 - the pattern may be absolute
                return list(map(Path, matches))
        tried = " or ".join(shlex.quote(str(place)) for place in self._places(word))
        raise InputError(f"{self._where}: there is no file {tried}")
