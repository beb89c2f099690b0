"""Reading a TOML file, with one readable error."""

import re
import tomllib
from typing import Any

from .errors import InputError
from .files import MAX_NESTING, PathLike, read_text, require_shallow, too_deep

MAX_TOML_BYTES = 1 << 20
# tomllib takes quadratic time over a dotted key, so a very deep one has to be caught before it.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{MAX_NESTING}}}", re.M)


def read_toml(path: PathLike) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_TOML_BYTES)
    if _DEEP_KEY.search(text):
        raise too_deep(path)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except RecursionError as error:
        raise too_deep(path) from error
    except ValueError as error:
        raise InputError(f"{path} holds too long a number") from error
    require_shallow(document, path)
    return document
