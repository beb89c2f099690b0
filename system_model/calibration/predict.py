"""Predicting a table's rows, and finding those that have no answer."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.errors import InputError
from ...common.files import PathLike
from ...common.table import Row
from ..constants.calibration_file import CalibrationFile, load_calibration
from ..costs.settings import DEFAULT_SETTINGS, DeviceSettings, EngineSettings
from .tables.kind import Context, TableKind


def context_for(
    calibration: PathLike | CalibrationFile | None,
    models: PathLike | Iterable[PathLike] | None,
    blocks: PathLike | BlocksFile | None,
    settings: EngineSettings = DEFAULT_SETTINGS,
) -> Context:
    folders = [] if models is None else as_paths(models)
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder of models")
    of_devices = DeviceSettings(**vars(settings.group(EngineSettings)))
    return Context(load_calibration(calibration), folders, given_blocks(blocks), of_devices)


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [*map(Path, given if isinstance(given, Iterable) and not isinstance(given, str) else [given])]


def answer(kind: TableKind, rows: Sequence[Row], context: Context) -> tuple[np.ndarray, dict[int, str]]:
    """The predictions, with NaN for rows that have none, and by index why not. Halving finds those rows."""
    try:
        undefined = [[name in row.undefined for name in kind.measured] for row in rows]
        return np.where(undefined, np.nan, kind.prepare(rows, context)(context.calibration)), {}
    except InputError as error:
        if len(rows) == 1:
            return np.full((1, len(kind.measured)), np.nan), {0: str(error)}
    half = len(rows) // 2
    (first, why_first), (second, why_second) = answer(kind, rows[:half], context), answer(kind, rows[half:], context)
    return np.vstack([first, second]), why_first | {half + index: why for index, why in why_second.items()}
