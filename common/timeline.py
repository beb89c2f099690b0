"""Timelines in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterable
from typing import Any

from .files import PathLike, replacing

Event = dict[str, Any]


def write_events(path: PathLike, events: Iterable[Event]) -> None:
    with replacing(path) as file:
        file.write(b'{"displayTimeUnit": "ms", "traceEvents": [\n')
        for index, event in enumerate(events):
            if index:
                file.write(b",\n")
            file.write(json.dumps(event, separators=(",", ":")).encode())
        file.write(b"\n]}\n")


def process_name(process: int, name: str) -> Event:
    return {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}


def thread_name(process: int, thread: int, name: str) -> Event:
    return {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": name}}
