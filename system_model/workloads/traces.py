"""Reading a recorded trace: one of the published layouts, or any table of arrivals and token counts."""

import re
import sys
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from math import isclose
from typing import IO, Any, NamedTuple

import numpy as np

from ...common.csv_file import bad_cell, stream_csv
from ...common.errors import InputError, require_counts
from ...common.files import PathLike, TooLarge, open_text
from ...common.number_text import Notation, is_number
from .arrival_times import arrival_times
from .dates import Refusal
from .json_records import JSON_START, json_records
from .prefix_hashes import hash_block_size, prefix_blocks
from .session import Request, Session
from .trace_layouts import WANTED, Layout, find_layout, is_header
from .trace_options import DEFAULT_TRACE_OPTIONS, TraceOptions
from .vllm_result import MENTIONS_VLLM_KEY, is_vllm_result, vllm_requests

MAX_TRACE_BYTES = 256 << 20
MAX_REQUESTS = 5_000_000
MAX_TOKENS = 10**9
MAX_RECORD_CHARACTERS = 1 << 20

_DIGIT = re.compile(r"\d")
_ADVICE = "take its first requests with --limit"

_Row = tuple[int, Layout, str, str, str, object]
"""Line or place in the arrays, layout, arrival, input tokens, output tokens and hash ids."""


class Trace(NamedTuple):
    sessions: list[Session]
    """In order of arrival, from 0 s."""
    time_unit: str | None
    hash_block_tokens: int | None
    notes: list[str]
    """What was assumed or ignored."""


class _Table(NamedTuple):
    """A trace whose token counts are read, and whose times and hash ids are still to be understood."""

    layout: Layout
    notation: Notation
    times: list[str]
    inputs: list[int]
    outputs: list[int]
    hashes: list[Any]
    ignored: list[str]
    notes: list[str]
    refuse: Callable[[str, int, str], InputError]


def read_trace(path: PathLike, limit: int | None = None, options: TraceOptions = DEFAULT_TRACE_OPTIONS) -> Trace:
    """Each request is a session of its own. With `limit`, only that many rows are read from the top."""
    layout, notation, times, inputs, outputs, hashes, ignored, notes, refuse = _read_table(path, limit, _ADVICE)
    arrivals = arrival_times(times, layout, options.time_unit, notation, partial(refuse, layout.arrival))
    notes += arrivals.notes
    times.clear()
    block_tokens = None
    if any(hashes):
        given, usual = options.hash_block_tokens, layout.usual_hash_tokens
        block_tokens, hash_notes = hash_block_size(inputs, hashes, given, usual, partial(refuse, "hash_ids"))
        notes += hash_notes
        for row, tokens in enumerate(inputs):
            hashes[row] = prefix_blocks(hashes[row], tokens, block_tokens)
    if ignored:
        notes.append(f"These columns of the trace are ignored: {', '.join(ignored):.300}.")
    order = np.argsort(arrivals.seconds, kind="stable")
    sessions = [
        Session(time_s, (Request(inputs[row], outputs[row], hashes[row]),))
        for row, time_s in zip(order.data, arrivals.seconds[order].data, strict=True)
    ]
    return Trace(sessions, arrivals.unit, block_tokens, notes)


def read_lengths(path: PathLike) -> tuple[list[tuple[int, int]], list[str]]:
    """Each request's input and output tokens, and notes. No unit of time or size of a hashed block is needed."""
    table = _read_table(path, None, "save a sample of its requests in a file of their own")
    for row, time in enumerate(table.times):
        if not _DIGIT.search(time):  # such as the label of a spreadsheet's totals
            raise table.refuse(
                table.layout.arrival, row, f"{time!r:.40} is no time, so this row is no request; remove it"
            )
    notes = ["The trace's hash ids are ignored, so every prompt is prefilled whole."] if any(table.hashes) else []
    return list(zip(table.inputs, table.outputs, strict=True)), table.notes + notes


def _read_table(path: PathLike, limit: int | None, advice: str) -> _Table:
    require_counts(MAX_REQUESTS, limit=limit)
    lines, times, inputs, outputs, hashes = array("q"), [], [], [], []
    layout, notes = None, []
    layouts: dict[Layout, None] = {}
    try:
        with open_text(path, max_bytes=None if limit else MAX_TRACE_BYTES) as file:
            for row in islice(_rows(file, path, notes), int(limit or MAX_REQUESTS + 1)):
                if row[1] is not layout:
                    layouts[row[1]] = None
                line, layout, time, input_tokens, output_tokens, ids = row
                lines.append(line)
                times.append(time)
                inputs.append(sys.intern(input_tokens))
                outputs.append(sys.intern(output_tokens))
                hashes.append(_hash_ids(ids, path, line, layout) if ids not in (None, "") else ())
    except TooLarge as error:
        raise InputError(f"{error}; {advice}") from error
    if layout is None:
        raise InputError(f"{path} has no requests")
    if len(lines) > MAX_REQUESTS:
        raise InputError(f"{path} has more than the limit of {MAX_REQUESTS:,} requests; {advice}")

    def refuse(title: str, row: int, problem: str) -> InputError:
        if layout.is_arrays:
            return InputError(f"{path}, entry {lines[row]} of {title}: {problem}")
        return bad_cell(path, lines[row], title.strip(), problem)

    counts = dict.fromkeys(chain(inputs, outputs))
    notation = Notation.of(chain(counts, times), counts, layout.delimiter)
    inputs = _token_counts(inputs, notation, partial(refuse, layout.input))
    outputs = _token_counts(outputs, notation, partial(refuse, layout.output))
    if layout.ignored and _ends_with_totals(times, inputs, outputs, notation):
        raise refuse(layout.input, -1, "this row holds the totals of those above it, and is no request; remove it")
    ignored = list(dict.fromkeys(title for each in layouts for title in each.ignored))
    return _Table(layout, notation, times, inputs, outputs, hashes, ignored, notes, refuse)


def _rows(file: IO[str], path: PathLike, notes: list[str]) -> Iterator[_Row]:
    """Adds to `notes` as it reads."""
    start = file.tell()
    head = file.read(MAX_RECORD_CHARACTERS)
    file.seek(start)
    if not JSON_START.match(head):
        return _csv_rows(file, path)
    if not MENTIONS_VLLM_KEY.search(head):
        return _json_rows(json_records(file, path, MAX_RECORD_CHARACTERS), path)
    # A whole run is one record, with every answer's text.
    records = json_records(file, path, MAX_TRACE_BYTES)
    line, first = next(records)
    if not (isinstance(first, dict) and is_vllm_result(first)):
        return _json_rows(chain([(line, first)], records), path)
    if more := sum(1 for _ in records):
        raise InputError(f"{path} holds {more + 1} runs of `vllm bench serve`; save the one to replay in its own file")
    arrays, run_notes = vllm_requests(first, str(path))
    notes += run_notes
    layout = find_layout(list(arrays), str(path), None)._replace(is_arrays=True)
    requests = enumerate(zip(*arrays.values(), strict=True), 1)
    return ((n, layout, _cell(time), _cell(inputs), _cell(outputs), None) for n, (time, inputs, outputs) in requests)


def _csv_rows(file: IO[str], path: PathLike) -> Iterator[_Row]:
    header, delimiter, rows = stream_csv(file, path, is_header, WANTED)
    layout = find_layout(header, str(path), delimiter)
    arrival, inputs, outputs = map(header.index, (layout.arrival, layout.input, layout.output))
    prefix = header.index(layout.prefix) if layout.prefix else None
    for line, cells in rows:
        yield line, layout, cells[arrival], cells[inputs], cells[outputs], None if prefix is None else cells[prefix]


def _json_rows(records: Iterator[tuple[int, Any]], path: PathLike) -> Iterator[_Row]:
    layouts: dict[tuple[str, ...], Layout] = {}
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: a request must be a JSON object, not {record!r:.40}")
        if (layout := layouts.get(keys := tuple(record))) is None:
            layout = layouts[keys] = find_layout(keys, f"{path}, line {line}", None)
            first = next(iter(layouts.values()))
            if (layout.named_unit or layout.usual_unit) != (first.named_unit or first.usual_unit):
                raise bad_cell(path, line, layout.arrival, f"its unit may not be that of {first.arrival} above")
            if isinstance(record[layout.arrival], list | dict):
                raise bad_cell(path, line, layout.arrival, "it holds many times; write one record for each request")
        time, inputs, outputs = record[layout.arrival], record[layout.input], record[layout.output]
        yield line, layout, _cell(time), _cell(inputs), _cell(outputs), record.get(layout.prefix)


def _cell(value: object) -> str:
    return "" if value is None else str(value).strip()


def _ends_with_totals(times: list[str], inputs: list[int], outputs: list[int], notation: Notation) -> bool:
    """A spreadsheet's last row reads as one huge request if its label stands in a column that is ignored."""
    if len(times) < 3 or not all(0 < 2 * counts[-1] == sum(counts) for counts in (inputs, outputs)):
        return False
    return is_number(times[-1]) and isclose(
        notation.number(times[-1]), sum(map(notation.number, times[:-1])), rel_tol=1e-3
    )


def _hash_ids(ids: object, path: PathLike, line: int, layout: Layout) -> tuple[int, ...]:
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
