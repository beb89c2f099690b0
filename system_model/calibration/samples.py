"""From a user's files and folders to the rows that are fitted."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.csv_file import CsvFile, read_csv
from ...common.errors import InputError
from ...common.files import PathLike
from ...common.number_text import is_number
from ...common.table import Table
from ..constants.fitting import PLAUSIBLE_POWER_SHARES
from .fit import Sample
from .predict import answer, as_paths
from .tables.catalog import KINDS
from .tables.kind import Context, TableKind
from .tables.power import WATTS, WithPower
from .tables.table import read_table, unread_columns

_LIST_COLUMNS = ("table", "line")
"""A file with these columns that is no table of measurements is a list of other tables' rows to leave out."""


def read_samples(tables: PathLike | Iterable[PathLike], context: Context) -> tuple[list[Sample], list[str]]:
    """One sample for each kind that occurs, in the order of fitting, and notes on what was left out."""
    given = as_paths(tables)
    paths = list(dict.fromkeys(path for each in given for path in _files_of(each)))
    lists = {path: found for path in paths if (found := list_of_rows(path))}
    traces = [path for path in paths if is_power_trace(path)]
    read = [_checked(read_table(path), context) for path in paths if path not in (*lists, *traces)]
    if not read:
        raise InputError(f"there is no table of measurements among {', '.join(map(str, given)) or 'no files'}")
    notes = [note for each in lists.values() for note in _leave_out(each, read)]
    notes += [f"{path} is a trace of power over time, to which no constant is fitted." for path in traces]
    notes += [note for table in read for note in unread_columns(table)]
    parts, repeats = _parts(read)
    if repeats:
        notes.append(f"{repeats:,} rows with watts repeat the times of another table's rows, which are fitted once.")
    by_kind = [(kind, [table for table in parts if table.kind is kind]) for kind in KINDS]
    return [_sample(kind, found) for kind, found in by_kind if found], [*notes, *_unread_folders(given)]


def _parts(tables: list[Table[TableKind]]) -> tuple[list[Table[TableKind]], int]:
    """Times and watts as tables of their own, and the count of runs whose times came both with watts and without."""
    parts, repeats, timed = [], 0, set()
    # The tables without watts come first, and keep all their rows.
    for table in sorted(tables, key=_has_watts):
        if not isinstance(table.kind, WithPower):
            timed.update(zip(table.rows, map(np.ndarray.tobytes, table.measured), strict=True))
            parts.append(table)
            continue
        times, watts = np.hsplit(table.measured, [-1])
        runs = [(row, each.tobytes()) for row, each in zip(table.rows, times, strict=True)]
        if not _has_watts(table):
            timed.update(runs)
            parts.append(Table(table.kind.parts[0], table.file, table.rows, times))
            continue
        is_new = np.array([run not in timed for run in runs])
        repeats += int((~is_new).sum())
        for kind, measured, is_kept in zip(table.kind.parts, (times, watts), (is_new, True), strict=True):
            if len(kept := np.flatnonzero(is_kept & ~np.isnan(measured).all(axis=1))):
                parts.append(Table(kind, table.file, [table.rows[n] for n in kept], measured[kept]))
    return parts, repeats


def _has_watts(table: Table[TableKind]) -> bool:
    return isinstance(table.kind, WithPower) and not np.isnan(table.measured[:, -1]).all()


def _tables_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("*") if p.suffix.lower() in (".csv", ".tsv") and not p.name.startswith("."))


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (inside := _tables_in(path)):
        raise InputError(f"{path} holds no CSV files")
    return inside


def _unread_folders(given: list[Path]) -> Iterator[str]:
    for folder in filter(Path.is_dir, given):
        if unread := [each.name for each in sorted(folder.iterdir()) if _tables_in(each) and each not in given]:
            yield f"These folders inside {folder} were not named, and so are not read: {', '.join(unread)}."


def _checked(table: Table[TableKind], context: Context) -> Table[TableKind]:
    if np.isnan(table.measured).all():
        raise InputError(f"{table.file.path} has no {' or '.join(table.kind.measured)} to fit to")
    _, reasons = answer(table.kind, table.rows, context)
    if reasons:
        index, why = next(iter(reasons.items()))
        raise InputError(f"{table.file.path}, line {table.file.rows[index][0]}: {why}")
    least, most = PLAUSIBLE_POWER_SHARES
    for (line, _), row, values in zip(table.file.rows, table.rows, table.measured, strict=True):
        if table.kind.measured[-1] == WATTS and not np.isnan(watts := values[-1]):
            gpu = context.system(row.gpu).parts.gpu
            if not least <= watts / gpu.power_w <= most:
                raise InputError(
                    f"{table.file.path}, line {line}: {WATTS} is the watts of one GPU, and {watts:g} cannot be those "
                    f"of a {gpu.name} whose limit is {gpu.power_w:,.0f} W"
                )
    return table


def list_of_rows(path: Path) -> CsvFile | None:
    """None for a whole table, which may have columns of those names too, and for a file that is neither."""
    try:
        listed = read_csv(path, lambda names: set(_LIST_COLUMNS) <= set(names))
    except InputError:
        return None
    with suppress(InputError):
        read_table(path)
        return None
    return listed


def is_power_trace(path: Path) -> bool:
    """A folder of measured watts may hold one. It names no GPU, and so is no table."""
    try:
        read_csv(path, lambda names: {"time_s", WATTS} <= set(names) and "gpu" not in names)
    except InputError:
        return False
    return True


def _leave_out(listed: CsvFile, tables: list[Table[TableKind]]) -> Iterator[str]:
    """Blanks the measurements of the listed rows. A listed row's other cells must be the table's, as lines can move."""
    entries = [(line, dict(zip(listed.columns, cells, strict=True))) for line, cells in listed.rows]
    for name in dict.fromkeys(entry["table"] for _, entry in entries):
        named = [table for table in tables if name in (Path(table.file.path).stem, Path(table.file.path).name)]
        own = [(line, entry) for line, entry in entries if entry["table"] == name]
        if not named:
            yield f"{listed.path} lists rows of {name}, which is not among the tables, so they have no effect."
        for table in named:
            index_of = {line: index for index, (line, _) in enumerate(table.file.rows)}
            left_out = set[int]()
            for line, entry in own:
                index = index_of.get(listed.number(entry["line"], line, "line"))  # pyright: ignore[reportArgumentType]
                if index is None or not _same_row(listed, entry, table.file, index):
                    raise InputError(f"{listed.path}, line {line}: {table.file.path} has no such line {entry['line']}")
                left_out.add(index)
            table.measured[list(left_out)] = np.nan
            if np.isnan(table.measured).all():
                raise InputError(f"{listed.path} leaves no row of {table.file.path} to fit to")
            yield f"As {listed.path} asks, the fit leaves out {len(left_out):,} of the rows of {table.file.path}."


def _same_row(listed: CsvFile, entry: dict[str, str], file: CsvFile, index: int) -> bool:
    def value(of: CsvFile, cell: str) -> float | str:
        return of.notation.number(cell) if is_number(cell) else cell.lower()

    cells = zip(file.columns, file.rows[index][1], strict=True)
    return all(value(file, cell) == value(listed, entry[name]) for name, cell in cells if entry.get(name))


def _sample(kind: TableKind, tables: list[Table[TableKind]]) -> Sample:
    rows, measured = [row for table in tables for row in table.rows], np.vstack([table.measured for table in tables])
    files = np.array([str(table.file.path) for table in tables for _ in table.rows])
    return Sample(kind, rows, measured, files)
