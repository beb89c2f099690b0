"""Reading a recorded trace: Azure's, Mooncake's, BurstGPT's, or any table of arrivals and token counts."""

import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from ...common.csv_file import bad_cell, stream_csv
from ...common.errors import InputError, require_counts
from ...common.files import PathLike, TooLarge, decode_json, open_text
from ...common.number_text import Notation, is_number
from .dates import Refusal, seconds_from_dates
from .session import PREFIX_BLOCK_TOKENS, Request, Session
from .trace_layouts import WANTED, Layout, find_layout, is_header

MAX_TRACE_BYTES = 256 << 20
MAX_REQUESTS = 5_000_000
MAX_TOKENS = 10**9
MAX_SPAN_DAYS = 1000
MAX_RECORD_CHARACTERS = 1 << 20

_DAY_S = 86_400
_SERIAL_DAYS = (30_000, 80_000)
_UNIX_S = (9e8, 4e9)
_ADVICE = "take its first requests with --limit"
_COMMENTS = r"(?:\s++|\ufeff|(?:#|//|```).*+)*+"
_JSON_START = re.compile(rf"{_COMMENTS}(?:(\[)(?=\s*+[\[\]{{])|(?=\{{))")
_JSON_GAP = re.compile(rf"{_COMMENTS},?{_COMMENTS}")

_Row = tuple[int, Layout, str, str, str, object]
"""Line, layout, arrival, input tokens, output tokens and prefix blocks."""


def read_trace(path: PathLike, limit: int | None = None) -> list[Session]:
    """One session a request, in order of arrival, from 0 s. With `limit`, only that many rows are read from the top."""
    require_counts(MAX_REQUESTS, limit=limit)
    lines, times, inputs, outputs, prefixes = array("q"), [], [], [], []
    layout = None
    try:
        with open_text(path, max_bytes=None if limit else MAX_TRACE_BYTES) as file:
            start = file.tell()
            is_json = _JSON_START.match(file.read(MAX_RECORD_CHARACTERS))
            file.seek(start)
            rows = _json_rows(file, path) if is_json else _csv_rows(file, path)
            for row in islice(rows, int(limit or MAX_REQUESTS + 1)):
                line, layout, time, input_tokens, output_tokens, prefix = row
                lines.append(line)
                times.append(time)
                inputs.append(sys.intern(input_tokens))
                outputs.append(sys.intern(output_tokens))
                prefixes.append(_prefix_blocks(prefix, path, line, layout) if prefix not in (None, "") else ())
    except TooLarge as error:
        raise InputError(f"{error}; {_ADVICE}") from error
    if layout is None:
        raise InputError(f"{path} has no requests")
    if len(lines) > MAX_REQUESTS:
        raise InputError(f"{path} has more than the limit of {MAX_REQUESTS:,} requests; {_ADVICE}")

    def refuse(title: str, row: int, problem: str) -> InputError:
        return bad_cell(path, lines[row], title.strip(), problem)

    counts = dict.fromkeys(chain(inputs, outputs))
    notation = Notation.of(chain(counts, times), counts, layout.delimiter)
    arrival_s = _arrival_s(times, layout, notation, partial(refuse, layout.arrival))
    times.clear()
    inputs = _token_counts(inputs, notation, partial(refuse, layout.input))
    outputs = _token_counts(outputs, notation, partial(refuse, layout.output))
    for row, (tokens, blocks) in enumerate(zip(inputs, prefixes, strict=True)):
        if len(blocks) > tokens // PREFIX_BLOCK_TOKENS + 1:
            problem = f"{len(blocks)} ids are too many for {tokens} tokens; each stands for {PREFIX_BLOCK_TOKENS}"
            raise refuse(str(layout.prefix), row, problem)
    order = np.argsort(arrival_s, kind="stable")
    return [
        Session(time_s, (Request(inputs[row], outputs[row], prefixes[row]),))
        for row, time_s in zip(order.data, arrival_s[order].data, strict=True)
    ]


def _csv_rows(file: IO[str], path: PathLike) -> Iterator[_Row]:
    header, delimiter, rows = stream_csv(file, path, is_header, WANTED)
    layout = find_layout(header, str(path), delimiter)
    arrival, inputs, outputs = map(header.index, (layout.arrival, layout.input, layout.output))
    prefix = header.index(layout.prefix) if layout.prefix else None
    for line, cells in rows:
        yield line, layout, cells[arrival], cells[inputs], cells[outputs], None if prefix is None else cells[prefix]


def _json_rows(file: IO[str], path: PathLike) -> Iterator[_Row]:
    layouts: dict[tuple[str, ...], Layout] = {}
    for line, record in _json_records(file, path):
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: a request must be a JSON object, not {record!r:.40}")
        if (layout := layouts.get(keys := tuple(record))) is None:
            layout = layouts[keys] = find_layout(keys, f"{path}, line {line}", None)
            if layout.unit_s != (first := next(iter(layouts.values()))).unit_s:
                raise bad_cell(path, line, layout.arrival, f"its unit may not be that of {first.arrival} above")
        time, inputs, outputs = record[layout.arrival], record[layout.input], record[layout.output]
        yield line, layout, _cell(time), _cell(inputs), _cell(outputs), record.get(layout.prefix)


def _cell(value: object) -> str:
    return "" if value is None else str(value).strip()


def _json_records(file: IO[str], path: PathLike) -> Iterator[tuple[int, Any]]:
    """Values that follow each other, or the items of one array, without holding the whole file."""
    text = file.read(2 * MAX_RECORD_CHARACTERS)
    opening = _JSON_START.match(text)
    assert opening
    in_array, place, counted, line = bool(opening[1]), opening.end(), 0, 1
    while True:
        if len(text) - place <= MAX_RECORD_CHARACTERS and (more := file.read(2 * MAX_RECORD_CHARACTERS)):
            line += text.count("\n", counted, place)
            line_start = text.rfind("\n", 0, place) + 1
            kept = line_start if place - line_start < MAX_RECORD_CHARACTERS else place  # so that columns stay true
            text, place, counted = text[kept:] + more, place - kept, place - kept
        gap = _JSON_GAP.match(text, place)
        assert gap
        if gap.end() == len(text) > place:
            place = gap.end()
            continue
        place = gap.end()
        line, counted = line + text.count("\n", counted, place), place
        if place == len(text):
            if in_array:
                raise InputError(f"{path} is cut short at line {line}: its array is never closed")
            return
        if in_array and text[place] == "]":
            in_array, place = False, place + 1
            continue
        too_long = False
        try:
            record, end = decode_json(text, place, path, line)
            too_long = end - place > MAX_RECORD_CHARACTERS
        except InputError as error:
            cause = error.__cause__
            is_open = getattr(cause, "msg", "").startswith("Unterminated") and len(text) - place > MAX_RECORD_CHARACTERS
            if not is_open and getattr(cause, "pos", 0) - place < MAX_RECORD_CHARACTERS:
                raise
            record, end, too_long = None, place, True
        if too_long:
            raise InputError(
                f"{path}, line {line}: a request is over the limit of {MAX_RECORD_CHARACTERS:,} characters"
            )
        place = end
        yield line, record


def _prefix_blocks(ids: object, path: PathLike, line: int, layout: Layout) -> tuple[int, ...]:
    if isinstance(ids, list) and set(map(type, ids)) <= {int}:
        return tuple(ids)
    words = re.findall(r"[^\s,;\[\]]+", ids) if isinstance(ids, str) else ids
    if isinstance(words, list) and all(re.fullmatch(r"-?\d{1,80}(\.0)?", str(word)) for word in words):
        return tuple(int(str(word).removesuffix(".0")) for word in words)
    raise bad_cell(path, line, str(layout.prefix), f"{ids!r:.40} is not a list of whole numbers")


def _token_counts(cells: list[str], notation: Notation, refuse: Refusal) -> list[int]:
    counts = {}
    for cell in dict.fromkeys(cells):
        try:
            count = notation.number(cell)
        except InputError as error:
            raise refuse(cells.index(cell), str(error)) from error
        if not 0 <= count <= MAX_TOKENS or count % 1:
            raise refuse(cells.index(cell), f"{cell!r:.40} is not a whole number from 0 to {MAX_TOKENS:,}")
        counts[cell] = int(count)
    return [counts[cell] for cell in cells]


def _arrival_s(cells: list[str], layout: Layout, notation: Notation, refuse: Refusal) -> np.ndarray:
    if "" in cells:
        raise refuse(cells.index(""), "it is blank")
    if is_number(cells[0]) or is_number(cells[-1]):
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                numbers[row] = notation.number(cell)
            except InputError as error:
                raise refuse(row, str(error)) from error
        if len(bad := np.flatnonzero((numbers < 0) | (numbers > 1e20))):
            raise refuse(int(bad[0]), f"{cells[bad[0]]!r:.40} is not a time from 0 to 1e20")
        seconds = (numbers - numbers.min()) * _unit_s(numbers, cells, layout, refuse)
    else:
        seconds = seconds_from_dates(cells, refuse)
        seconds -= seconds.min()
    if seconds.max() > MAX_SPAN_DAYS * _DAY_S:
        row = int(np.abs(seconds - np.median(seconds)).argmax())
        raise refuse(row, f"{cells[row]!r:.40} makes the trace longer than the limit of {MAX_SPAN_DAYS} days")
    return seconds


def _unit_s(numbers: np.ndarray, cells: Sequence[str], layout: Layout, refuse: Refusal) -> float:
    """The unit that the names give; failing that, the one in which the numbers are dates of this century."""
    if layout.unit_s:
        return layout.unit_s
    middle = np.median(numbers)
    for unit_s in (1.0, 1e-3, 1e-6, 1e-9):
        if _UNIX_S[0] <= middle * unit_s <= _UNIX_S[1]:
            return unit_s
    if layout.is_calendar and _SERIAL_DAYS[0] <= numbers.min() <= numbers.max() <= _SERIAL_DAYS[1]:
        return _DAY_S
    if layout.is_calendar or layout.may_be_ms or middle > _UNIX_S[1]:
        raise refuse(0, f"the unit of {cells[0]!r:.40} is not clear; name the column arrival_s or arrival_ms")
    return 1.0
