"""The records of a JSON trace, one at a time: JSON lines, or the items of one array."""

import re
from collections.abc import Iterator
from typing import IO, Any

from ...common.errors import InputError
from ...common.files import PathLike, decode_json

_COMMENTS = r"(?:\s++|\ufeff|(?:#|//|```).*+)*+"
JSON_START = re.compile(rf"{_COMMENTS}(?:(\[)(?=\s*+[\[\]{{])|(?=\{{))")
_JSON_GAP = re.compile(rf"{_COMMENTS},?{_COMMENTS}")


def json_records(file: IO[str], path: PathLike, max_characters: int) -> Iterator[tuple[int, Any]]:
    """Values that follow each other, or the items of one array, without holding the whole file."""
    text = file.read(2 * max_characters)
    opening = JSON_START.match(text)
    assert opening
    in_array, place, counted, line = bool(opening[1]), opening.end(), 0, 1
    while True:
        if len(text) - place <= max_characters and (more := file.read(2 * max_characters)):
            line += text.count("\n", counted, place)
            line_start = text.rfind("\n", 0, place) + 1
            kept = line_start if place - line_start < max_characters else place  # so that columns stay true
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
            too_long = end - place > max_characters
        except InputError as error:
            cause = error.__cause__
            is_open = getattr(cause, "msg", "").startswith("Unterminated") and len(text) - place > max_characters
            if not is_open and getattr(cause, "pos", 0) - place < max_characters:
                raise
            record, end, too_long = None, place, True
        if too_long:
            raise InputError(f"{path}, line {line}: a record is over the limit of {max_characters:,} characters")
        place = end
        yield line, record
