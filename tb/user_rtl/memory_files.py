"""The files that a design reads with `$readmemh`, made a part of its sources."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...common.errors import InputError
from ...common.files import read_text
from ..sim.cache import digest
from ..sim.verilog import DATA_SUFFIX
from .elaboration import MemoryRead
from .sources import MAX_SOURCE_BYTES, NOT_CODE, Sources

_CALL = re.compile(rf"(\$readmem[hb]\s*\()|{NOT_CODE}", re.S)
_PUNCTUATION = re.compile(rf"[][(){{}},]|{NOT_CODE}", re.S)


def with_memory_files(sources: Sources, reads: Iterable[MemoryRead], folders: Sequence[Path]) -> Sources:
    """Each call reads a copy that is named after its contents, so every key of a build or a result covers them."""
    files, origins = dict(sources.files), dict(sources.origins)
    copies: dict[str, dict[int, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for file, line, name in reads:
        if name:
            path = _find(name, [Path(origins[file]).parent, *folders], f"{origins[file]}:{line}")
            text = read_text(path, max_bytes=MAX_SOURCE_BYTES) + "\n"
            copy = copies[file][line][name] = f"data_{digest(text)}{DATA_SUFFIX}"
            files[copy], origins[copy] = text, str(path)
    for file, by_line in copies.items():
        files[file] = _redirected(files[file], by_line)
    return Sources(files, origins)


def _find(name: str, folders: Sequence[Path], place: str) -> Path:
    places = list(dict.fromkeys(folder / name for folder in folders))
    if path := next(filter(Path.is_file, places), None):
        return path
    where = "" if len(places) == 1 else f" in {', '.join(str(folder) for folder in dict.fromkeys(folders))}"
    raise InputError(f"{place} reads {name} into a memory, but there is no such file{where}")


def _redirected(text: str, by_line: dict[int, dict[str, str]]) -> str:
    """The text with the first argument of each call replaced. Every line keeps its number."""
    for call in reversed([found for found in _CALL.finditer(text) if found[1]]):
        if copies := by_line.get(1 + text.count("\n", 0, call.start())):
            end = _end_of_argument(text, call.end())
            argument = text[call.end() : end]
            *others, (_, last) = copies.items()
            # Instances may read different files. The copies' names are equally long, so `?:` pads none of them.
            on_one_line = " ".join(re.sub(r"\\\n", " ", argument).split())
            choices = "".join(f'({on_one_line}) == "{name}" ? "{copy}" : ' for name, copy in others)
            line_ends = "".join(re.findall(r"\\?\n", argument))
            text = f'{text[: call.end()]}{choices}"{last}"{line_ends}{text[end:]}'
    return text


def _end_of_argument(text: str, start: int) -> int:
    depth = 0
    for mark in _PUNCTUATION.finditer(text, start):
        depth += (mark[0] in ("(", "[", "{")) - (mark[0] in (")", "]", "}"))
        if depth < 0 or (depth == 0 and mark[0] == ","):
            return mark.start()
    return len(text)
