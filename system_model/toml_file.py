"""Reading a TOML file, with one readable error."""

import tomllib
from typing import Any

from ..common.errors import InputError
from ..common.files import PathLike, read_text

MAX_TOML_BYTES = 1 << 20


def read_toml(path: PathLike) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is nested too deeply or holds too long a number") from error
