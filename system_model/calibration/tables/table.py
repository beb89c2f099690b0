"""Reading a table of one of the rack model's kinds."""

from ....common.files import PathLike
from ....common.table import Table, read_table_of
from .catalog import KINDS
from .kind import TableKind


def read_table(path: PathLike) -> Table[TableKind]:
    return read_table_of(path, KINDS)
