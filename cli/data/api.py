"""`data`: fetch the public reference sets into a folder."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from ...common.arguments import as_list
from ...common.errors import InputError, unknown_name
from ...common.jobs import Progress
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow
from ...common.short_form import ShortForm
from . import sources
from .folder import Conversion, DataFolder, sha256_of
from .options import SETS, DataOptions
from .sources import Repository, Source

_CONVERSION_VERSION = 1
"""Raise it with any change to the converted files, so that users' folders are converted again."""


@dataclass(frozen=True)
class DataResult(Result):
    """The files of the reference data, and whom to credit for them."""

    folder: Path
    files: list[Path]
    """Every file of the chosen sets, with the notices of their licences."""
    written: list[Path]
    """Those that this run wrote. The others were there, with the right hashes."""
    sources: list[Source]
    notes: list[str]

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `files`, which says whether this run wrote it."""
        return [{"path": str(path), "written": path in self.written} for path in self.files]

    def _short_form(self) -> ShortForm:
        figures = {"files": len(self.files), "written": len(self.written)}
        return ShortForm(f"The reference data in {self.folder}", figures, self.to_rows(), ("path", "written"))


@keyword_front(DataOptions)
def data(options: DataOptions) -> DataResult:
    """Fetch `sets` into the folder `output`, and check each file's hash. Files that are already right are kept."""
    sets, server = _chosen_sets(options), _server(options.mirror)
    if not os.fspath(options.output):
        raise InputError("the folder's name is empty; give -o DIR")
    folder = DataFolder(Path(options.output), force=options.force)
    repositories = [each for each in sources.repositories() if each.set in sets]
    hashes = {pin.path: pin.sha256 for each in repositories for pin in each.pins}
    hashes |= {each.notice_path: sha256_of(each.notice) for each in repositories}

    # Whatever can be refused is refused before the first download.
    missing = folder.missing(hashes)
    conversion = _finished_conversion(folder) if "measured" in sets else None
    must_convert = "measured" in sets and conversion is None
    _require_extra(*(["pooch"] if missing or must_convert else []), *(["pyarrow"] if must_convert else []))

    for repository in repositories:
        _fetch(repository, missing, server, folder, options.progress)
    if must_convert:
        conversion = _convert(folder, options.progress)

    paths, credited, notes = list(hashes), [each.source for each in repositories], []
    if conversion:
        paths += conversion.files
        credited += [sources.TIMINGS, sources.MODEL_CONFIGS]
        notes += conversion.notes
    if options.mirror and not repositories:
        notes.append("--mirror had no effect: pip fetches the set measured, from its own index.")
    files, written = ([folder.root / path for path in sorted(each)] for each in (paths, folder.written))
    return DataResult(folder.root, files, written, credited, notes + folder.notes)


def _chosen_sets(options: DataOptions) -> list[str]:
    names = [] if options.sets is None else as_list(options.sets)
    for name in names:
        if name not in SETS:
            raise unknown_name("set", name, SETS)
    return names or list(SETS)


def _server(mirror: str | None) -> str:
    if mirror is None:
        return sources.GITHUB_FILES
    try:
        parts = urlsplit(mirror)
        is_address = parts.scheme in ("http", "https") and parts.hostname and not (parts.query or parts.fragment)
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError("--mirror must be a folder's http:// or https:// address, such as http://localhost:8000")
    return mirror


def _require_extra(*packages: str) -> None:
    if absent := [name for name in packages if find_spec(name) is None]:
        raise InputError(f"data needs {' and '.join(absent)}: pip install 'bit2rack[data]'")


def _fetch(repository: Repository, missing: list[str], server: str, folder: DataFolder, progress: Progress) -> None:
    pins = [pin for pin in repository.pins if pin.path in missing]
    for number, pin in enumerate(pins, 1):
        from .download import download_file

        progress(f"Fetching {pin.path}, {pin.size_bytes / 1e6:.1f} MB ({number} of {len(pins)})")
        content = download_file(server, pin)
        folder.write(repository.notice_path, repository.notice)  # a run that stops early leaves no data without it
        folder.write(pin.path, content)
    folder.write(repository.notice_path, repository.notice)


def _recipe() -> str:
    return f"{sources.AICONFIGURATOR.sha256}, conversion {_CONVERSION_VERSION}"


def _finished_conversion(folder: DataFolder) -> Conversion | None:
    conversion = folder.conversion
    if conversion and conversion.recipe == _recipe() and not folder.missing(conversion.files):
        return conversion
    return None


def _convert(folder: DataFolder, progress: Progress) -> Conversion:
    from .conversion import convert
    from .download import download_wheel

    wheel = sources.AICONFIGURATOR
    progress(f"Fetching {wheel.project} {wheel.version} with pip")
    with download_wheel(wheel) as archive:
        progress("Converting its tables")
        files, notes = convert(archive)
    hashes = {path: sha256_of(content) for path, content in files.items()}
    for path in sorted(folder.missing(hashes), key=lambda path: "/NOTICE" not in path):
        folder.write(path, files[path])
    conversion = Conversion(recipe=_recipe(), files=hashes, notes=notes)
    folder.finish_conversion(conversion)
    return conversion
