"""The user's folder, in which only missing files and our own may be written."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ...common.errors import InputError
from ...common.files import replacing, require_writable, write_text

_RECORD = ".bit2rack-data.json"


def sha256_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Conversion(BaseModel):
    recipe: str
    """It changes with the wheel, and with the code that converts it."""
    files: dict[str, str]
    notes: list[str]


class _Record(BaseModel):
    written: dict[str, str] = {}
    """Each file's hash, so that a later release can tell an outdated file from one that the user changed."""
    conversion: Conversion | None = None


class DataFolder:
    """Its files are named by their paths below `root`."""

    def __init__(self, root: Path, *, force: bool) -> None:
        require_writable(root / _RECORD)
        self.root, self._force = root, force
        self.written: list[str] = []
        self.notes: list[str] = []
        try:
            self._record = _Record.model_validate_json((root / _RECORD).read_bytes())
        except (OSError, ValidationError):  # without it, every file that differs counts as the user's
            self._record = _Record()

    @property
    def conversion(self) -> Conversion | None:
        return self._record.conversion

    def missing(self, wanted: Mapping[str, str]) -> list[str]:
        """Of the `wanted` paths and hashes, the paths to write. It refuses all if a user's file is in the way."""
        found = {path: self._sha256(path) for path in wanted}
        missing = [path for path in wanted if found[path] != wanted[path]]
        require_writable(*(self.root / path for path in missing))
        theirs = [path for path in missing if self._is_users(path, found[path])]
        if theirs and not self._force:
            others = f" (and {len(theirs) - 1} more)" if theirs[1:] else ""
            raise InputError(
                f"{self.root / theirs[0]}{others} differs from the public data; "
                "move it, choose another folder with -o, or add --force to replace it"
            )
        return missing

    def write(self, path: str, content: bytes) -> None:
        if not self.missing({path: sha256_of(content)}):  # the user may have saved a file there during the download
            return
        if self._is_users(path, self._sha256(path)):
            self.notes.append(f"Replaced {self.root / path}, which differed from the public data.")
        with replacing(self.root / path) as file:
            file.write(content)
        self.written.append(path)
        self._record.written[path] = sha256_of(content)
        self._save()

    def finish_conversion(self, conversion: Conversion) -> None:
        self._record.conversion = conversion
        self._save()

    def _is_users(self, path: str, sha256: str | None) -> bool:
        return sha256 is not None and sha256 != self._record.written.get(path)

    def _sha256(self, path: str) -> str | None:
        target = self.root / path
        if not os.path.exists(target):  # noqa: PTH110 - Path's own raises on a name that is too long
            return None
        if not target.is_file():
            raise InputError(f"cannot write {target}: it is not a file")
        try:
            with target.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"cannot read {target}: {error.strerror}") from error

    def _save(self) -> None:
        write_text(self.root / _RECORD, json.dumps(self._record.model_dump(), indent=1))
