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
