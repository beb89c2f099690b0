"""Which of a trace's columns or keys hold what, and in which unit its times are."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...common.csv_file import column_name
from ...common.errors import InputError

WANTED = "a trace needs the columns arrival_s (or arrival_ms, or timestamp), input_tokens and output_tokens"

_UNITS_S = {"s|secs?|seconds?": 1.0, "ms|msecs?|millis|milliseconds?": 1e-3, "us|microseconds?": 1e-6, "ns": 1e-9}
_TOKENS = "(?:num|n)?(?:{})(?:tokens?|toks?)?(?:len|lens|length|count|size)?"
# Each role's spellings, without separators, the surest first.
_SPELLINGS = {
    "arrival": [
        rf"(?:{names})(?:in)?(?P<unit>{'|'.join(_UNITS_S)})?(?:utc)?"
        for names in (
            "(?:request)?arriv(?:als?|ed|e)(?:at|time|timestamp)?",
            "timestamp",
            "(?:request|start|send)?time|datetime|start|createdat|offset|ts|t",
        )
    ],
    "input": [_TOKENS.format("input|prompt|prefill|context|isl|in") + "|requesttokens?|tokensin"],
    "output": [_TOKENS.format("output|generated|completion|decode|response|gen|osl|out") + "|tokensout"],
    "prefix": ["hashids"],
}


class Layout(NamedTuple):
    """Titles are as written."""

    arrival: str
    input: str
    output: str
    prefix: str | None
    unit_s: float | None
    """Of times that are plain numbers, where the names tell it."""
    is_calendar: bool
    """Its times are dates even when they are numbers."""
    may_be_ms: bool
    """It has Mooncake's names, which many a table in seconds has too."""
    delimiter: str


def _plain(title: str) -> str:
    return column_name(title).replace("_", "")


def _titles_for(role: str, titles: Sequence[str]) -> list[str]:
    for spelling in _SPELLINGS[role]:
        if found := [title for title in titles if re.fullmatch(spelling, _plain(title))]:
            # Beside prompt_tokens, prompt is the text.
            return [title for title in found if re.search("tok|len", _plain(title))] or found
    return []


def is_header(titles: Sequence[str]) -> bool:
    """Two of the three are enough, so that the third is reported as missing."""
    return sum(bool(_titles_for(role, titles)) for role in ("arrival", "input", "output")) >= 2


def find_layout(titles: Sequence[str], where: str, delimiter: str | None) -> Layout:
    """JSON has no `delimiter`."""
    found = {role: _titles_for(role, titles) for role in _SPELLINGS}
    for role, matches in found.items():
        if len(matches) > 1:
            raise InputError(f"{where}: both {matches[0]!r} and {matches[1]!r} could be the {role}; keep one")
        if not matches and role != "prefix":
            raise InputError(f"{where}: no {role} among {', '.join(titles)!r:.200}; {WANTED}")
    (arrival,), (inputs,), (outputs,), prefix = found.values()
    names = _plain(arrival), _plain(inputs)
    unit = next(match["unit"] for spelling in _SPELLINGS["arrival"] if (match := re.fullmatch(spelling, names[0])))
    unit_s = next((unit_s for spelt, unit_s in _UNITS_S.items() if unit and re.fullmatch(spelt, unit)), None)
    may_be_ms = names == ("timestamp", "inputlength")
    if unit_s is None and ((may_be_ms and delimiter is None) or (prefix and names[0] == "timestamp")):
        unit_s = 1e-3
    is_calendar = names == ("timestamp", "contexttokens") or names[0] in ("datetime", "createdat")
    return Layout(arrival, inputs, outputs, next(iter(prefix), None), unit_s, is_calendar, may_be_ms, delimiter or ",")
