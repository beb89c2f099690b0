"""The tables that `--measured` names, sorted into those of the rack model and those of the SM."""

from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError
from .options import ReportOptions

_CYCLES_FOLDER = "cycles"


@dataclass(frozen=True)
class MeasuredFolder:
    path: Path
    rack_tables: list[Path]
    cycle_tables: list[Path]
    unread: list[Path]
    """The other tables in its folder of cycles."""


def read_measured_folder(options: ReportOptions) -> MeasuredFolder | None:
    if options.measured is None:
        if options.models is not None:
            raise InputError("models is where the measured tables' models are found, so it needs measured")
        if options.cycles_on is not None:
            raise InputError("cycles_on predicts the measured tables of cycles, so it needs measured")
        return None
    folder = Path(options.measured)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of measured tables")
    inside, below = _tables_in(folder), _tables_in(folder / _CYCLES_FOLDER)
    if not (inside or below):
        raise InputError(f"{folder} holds no CSV files")
    from .sm_measurement import is_cycle_table

    of_cycles = list(filter(is_cycle_table, inside + below))
    if options.cycles_on is not None and not of_cycles:
        raise InputError(f"cycles_on predicts tables of cycles, and {folder} holds none")
    of_racks, unread = ([path for path in paths if path not in of_cycles] for paths in (inside, below))
    return MeasuredFolder(folder, of_racks, of_cycles, unread)


def _tables_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".csv", ".tsv"))
