"""The files that the user gives the page. A request names one by a hash, and never by a path."""

from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from ...common.files import replacing

MAX_UPLOAD_BYTES = 16 << 20
_MOST_KEPT = 16
_LONGEST_NAME = 120


class Upload(NamedTuple):
    key: str
    name: str
    """What the user's own file is called. It is only ever shown."""
    path: Path


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept: dict[str, Upload] = {}

    def add(self, name: str, content: bytes) -> Upload:
        name = "".join(filter(str.isprintable, name))[:_LONGEST_NAME] or "upload"
        key = sha256(name.encode() + b"\0" + content).hexdigest()[:16]
        self._kept.pop(key, None)
        upload = Upload(key, name, self._folder / key)
        with replacing(upload.path) as file:
            file.write(content)
        self._kept[key] = upload
        if len(self._kept) > _MOST_KEPT:
            self._kept.pop(next(iter(self._kept))).path.unlink()
        return upload

    def get(self, key: str) -> Upload | None:
        return self._kept.get(key)

    def with_own_names(self, text: str) -> str:
        """A command's messages name the copy, which the user has never seen."""
        for upload in self._kept.values():
            text = text.replace(str(upload.path), upload.name)
        return text
