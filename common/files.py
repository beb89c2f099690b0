"""Reading users' files as people save them, and writing ours without ever leaving half of one."""

import codecs
import errno
import io
import json
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import product
from pathlib import Path
from typing import IO, Any, NamedTuple

from charset_normalizer import from_bytes

from .errors import InputError

PathLike = str | os.PathLike[str]

MAX_DOCUMENT_BYTES = 16 << 20
MAX_NESTING = 64
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_HEAD_BYTES = 4 << 20
_ROOM_BYTES = 64 << 10
_ARCHIVES = {b"PK\3\4": "a workbook or a zip archive; save it as text", b"\x1f\x8b": "compressed; unpack it"}


class TooLarge(InputError):
    """For a caller that can say how to read less."""


class _Files(NamedTuple):
    inputs: set[PathLike]
    outputs: set[PathLike]


_command_files: ContextVar[_Files | None] = ContextVar("command_files", default=None)
# `make blocks` and `make calibration` start from our own data and rewrite it.
_SHIPPED = [Path(__file__).resolve().parents[1] / layer for layer in ("common", "system_model")]


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Inside, no file may be both read and written, whichever comes first and by whatever names."""
    token = _command_files.set(_command_files.get() or _Files(set(), set()))
    try:
        yield
    finally:
        _command_files.reset(token)


def protect_input(path: PathLike) -> None:
    """Every reader of a user's file calls this, as `open_text` does."""
    files = _command_files.get()
    if files and not any(map(Path(os.path.realpath(path)).is_relative_to, _SHIPPED)):
        files.inputs.add(path)
        _require_apart(files.outputs, [path])


def _require_apart(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    for output, source in product(outputs, inputs):
        with suppress(OSError):  # an output that is not there yet is no input
            target = Path(os.path.realpath(output))  # as `replacing` finds it, even through a folder that is missing
            if target.is_file() and target.samefile(source):
                other_name = "" if Path(output) == Path(source) else f" {source}"
                raise InputError(f"cannot write {output}: it is this command's input{other_name}; choose another name")


@contextmanager
def open_text(path: PathLike, *, max_bytes: int | None) -> Iterator[IO[str]]:
    """UTF-8, UTF-16, UTF-32 or Windows-1252. Line ends become LF."""
    protect_input(path)
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise InputError(f"cannot read {path}: it is {kind}, not a file")
        if max_bytes is not None and status.st_size > max_bytes:
            raise TooLarge(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
        with Path(path).open("rb") as file:
            whole = max_bytes is not None or status.st_size <= _HEAD_BYTES
            content = file.read() if whole else _first_lines(file)
            encoding = _encoding(content, path)
            # UTF-8's mark is never text, even where a later byte makes the file Windows-1252.
            file.seek(len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0)
            del content  # a whole trace would stay in memory while it is parsed
            yield io.TextIOWrapper(file, encoding, "strict" if whole else "replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not a text file") from error


def _first_lines(file: IO[bytes]) -> bytes:
    lines = file.read(_HEAD_BYTES) + file.readline(_HEAD_BYTES)
    return lines + bytes(-len(lines) % 4)  # completes the last line end in UTF-16 and UTF-32


def _encoding(content: bytes, path: PathLike) -> str:
    for magic, advice in _ARCHIVES.items():
        if content.startswith(magic):
            raise InputError(f"{path} is not a text file: it is {advice}")
    # The first candidate that fits wins: by its scores, the library takes a UTF-8 table with one µ for Windows-1252.
    candidates = [json.detect_encoding(content).removesuffix("-sig"), "cp1252", "latin_1"]
    match = from_bytes(content, cp_isolation=candidates, steps=1, chunk_size=0, preemptive_behaviour=False)[0]
    if "\0" in content[:4096].decode(match.encoding, "ignore"):
        raise InputError(f"{path} is not a text file")
    return match.encoding


def read_text(path: PathLike, *, max_bytes: int = MAX_DOCUMENT_BYTES) -> str:
    with open_text(path, max_bytes=max_bytes) as file:
        text = file.read(max_bytes)
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return text


def require_shallow(document: object, source: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        holders = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not holders:
            return
        level = [each for holder in holders for each in holder]
    raise too_deep(source)


def too_deep(source: object) -> InputError:
    return InputError(f"{source} is nested too deeply; the limit is {MAX_NESTING} levels")


class _RepeatedKey(Exception):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        for key, value in pairs:
            if value is not table[key] and value != table[key]:
                raise _RepeatedKey(key)
    return table


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def decode_json(text: str, start: int, path: PathLike, line: int) -> tuple[Any, int]:
    """The value at `start`, which is on `line`, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        problem = error.msg.removesuffix(" at")
        raise InputError(f"{path} is not valid JSON: {problem} at line {line}, column {error.colno}") from error
    except _RepeatedKey as error:
        key = error.args[0]
        places = [match.start() for match in re.compile(rf'"{re.escape(key)}"\s*:').finditer(text, start)]
        line += text.count("\n", start, places[1]) if len(places) == 2 else 0
        where = f"line {line}" if len(places) == 2 else f"from line {line}"
        raise InputError(f"{path}, {where}: the key {key!r:.60} is given twice, with different values") from error
    except RecursionError as error:
        raise too_deep(f"{path}, line {line},") from error
    except ValueError as error:
        raise InputError(f"{path}, from line {line}: too long a number") from error
    if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
        require_shallow(value, f"{path}, line {line},")
    return value, end


def read_json_object(path: PathLike, *, max_bytes: int = MAX_DOCUMENT_BYTES) -> dict[str, Any]:
    text = read_text(path, max_bytes=max_bytes)
    start = len(text) - len(text.lstrip())
    document, end = decode_json(text, start, path, 1 + text.count("\n", 0, start))
    if rest := text[end:].lstrip():
        place = json.JSONDecodeError("", text, len(text) - len(rest))
        raise InputError(f"{path} is not valid JSON: Extra data at line {place.lineno}, column {place.colno}")
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object, not a {type(document).__name__}")
    return document


def require_writable(*paths: PathLike | None) -> None:
    """Before a long run, so that its result is not lost at the end. From here on, reading one of them is refused."""
    for path in (Path(each) for each in paths if each is not None):
        _check_output(path)
        if files := _command_files.get():
            files.outputs.add(path)


def distinct_outputs(*outputs: PathLike | None) -> list[Path]:
    """`require_writable` for a command with several outputs. It gives those that were asked for."""
    require_writable(*outputs)
    paths = [Path(path) for path in outputs if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("each output needs a file of its own")
    return paths


def _check_output(path: Path) -> None:
    if os.path.isdir(path):  # noqa: PTH112 - Path's own raises on a name that is too long
        raise InputError(f"cannot write {path}: it is a directory")
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110
        return
    if files := _command_files.get():
        _require_apart([path], files.inputs)
    folder = next(each for each in Path(os.path.realpath(path)).parents if os.path.exists(each))  # noqa: PTH110
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is not a directory")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: {folder} is not writable")


def require_room(folder: PathLike) -> None:
    """After another program wrote to `folder`: on a full disk it may leave a short file, and say nothing of it."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_ROOM_BYTES))
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """Inside, a full disk is an `InputError`, even under a temporary file."""
    try:
        yield
    except OSError as error:
        if "No usable temporary directory" in str(error):  # how `tempfile` says that it could write in none
            raise InputError("cannot write a temporary file: no folder has room; make some, or set TMPDIR") from error
        if error.errno not in DISK_FULL:
            raise
        place = error.filename or "a temporary file"
        raise InputError(f"cannot write {place}: {error.strerror}; make room, or set TMPDIR") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    _check_output(Path(path))
    target = Path(os.path.realpath(path))
    try:
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe must not be renamed over
            with Path(path).open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name:.50}.{secrets.token_hex(4)}")
        try:
            with partial.open("xb") as file:
                with suppress(OSError):  # there is no old file, or the file system has no permissions
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
