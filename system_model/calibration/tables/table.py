"""Reading a table of one of the rack model's kinds."""

from ....common.files import PathLike
from ....common.table import Table, read_table_of
from .catalog import READ_KINDS
from .kind import TableKind
from .power import WATTS, WithPower


def read_table(path: PathLike) -> Table[TableKind]:
    """A table of kernels gets watts only if it has their column, which may be blank. One of runs always does."""
    table = read_table_of(path, READ_KINDS)
    if isinstance(kind := table.kind, WithPower) and not kind.runs_steps and WATTS not in table.file.columns:
        return Table(kind.parts[0], table.file, table.rows, table.measured[:, :-1])
    return table


def unread_columns(table: Table[TableKind]) -> list[str]:
    """Further columns are only copied. This one looks like an option, and so gets a note."""
    if "power_cap_w" not in table.file.columns:
        return []
    return [
        f"{table.file.path}: power_cap_w has no effect. For a capped GPU, name a system file with its power_w in gpu."
    ]
