"""Which of a trace's columns or keys hold what, and in which unit its times are."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...common.csv_file import column_name
from ...common.errors import InputError

WANTED = "a trace needs the columns arrival_s (or arrival_ms, or timestamp), input_tokens and output_tokens"

_MOONCAKE_HASH_TOKENS = 512
_BAILIAN_HASH_TOKENS = 16

_UNITS = {"s|secs?|seconds?": "s", "ms|msecs?|millis|milliseconds?": "ms", "us|microseconds?": "us", "ns": "ns"}
_TOKENS = "(?:num|n)?(?:{})(?:tokens?|toks?)?(?:len|lens|length|count|size)?"
# Each role's spellings, without separators, the surest first.
_SPELLINGS = {
    "arrival": [
        rf"(?:{names})(?:in)?(?P<unit>{'|'.join(_UNITS)})?(?:utc)?"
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
    ignored: tuple[str, ...]
    named_unit: str | None
    """Of times that are plain numbers, where their title tells it."""
    usual_unit: str | None
    """That of the published traces whose titles these are."""
    usual_hash_tokens: int
    is_calendar: bool
    """Its times are dates even when they are numbers."""
    may_be_ms: bool
    """It has Mooncake's names, which many a table in seconds has too."""
    delimiter: str
    is_arrays: bool = False
    """Each column is a JSON array, so a request has no line of its own."""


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
    # A last s is the unit in arrival_s, and a plural in timestamps.
    if re.search("_s(_utc)?$", column_name(arrival)):
        unit = "s"
    elif unit == "s":
        unit, names = None, (names[0].removesuffix("s"), names[1])
    may_be_ms = names == ("timestamp", "inputlength")
    is_bailian = may_be_ms and any(_plain(title) in ("chatid", "parentchatid") for title in titles)
    is_mooncake = (may_be_ms and delimiter is None) or (prefix and names[0] == "timestamp")
    used = {arrival, inputs, outputs, *prefix}
    return Layout(
        arrival=arrival,
        input=inputs,
        output=outputs,
        prefix=next(iter(prefix), None),
        ignored=tuple(title.strip() for title in titles if title not in used and title.strip()),
        named_unit=next((name for spelt, name in _UNITS.items() if unit and re.fullmatch(spelt, unit)), None),
        usual_unit="s" if is_bailian else "ms" if is_mooncake else None,
        usual_hash_tokens=_BAILIAN_HASH_TOKENS if is_bailian else _MOONCAKE_HASH_TOKENS,
        is_calendar=names == ("timestamp", "contexttokens") or names[0] in ("datetime", "createdat"),
        may_be_ms=may_be_ms,
        delimiter=delimiter or ",",
    )
