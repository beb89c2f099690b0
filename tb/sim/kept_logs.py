"""Where the logs of simulations are kept for their user to read."""

import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from ...common.files import write_text
from .cache import cache_folder, digest

_KEPT_DAYS = 7


def logs_folder() -> Path:
    folder = cache_folder("logs")
    _drop_old_logs(folder)
    return folder


@cache
def _drop_old_logs(folder: Path) -> None:
    oldest = time.time() - _KEPT_DAYS * 86_400
    for path in folder.glob("*.log"):
        with suppress(OSError):  # another command may be doing the same
            if path.stat().st_mtime < oldest:
                path.unlink()


def keep_log(name: str, text: str) -> Path:
    path = logs_folder() / f"{name}-{digest(text)}.log"
    write_text(path, text)
    return path
