"""What `predict` and `calibrate` say of their tables' models, and of options that no row read."""

from collections.abc import Iterator, Sequence

from ...common.table import Row
from ..calibration.tables.kind import Context, TableKind
from ..costs.launch import PERSISTENT_BOUND
from ..costs.settings import EngineSettings
from ..hardware.notes import hardware_notes
from .options import TableOptions


def table_notes(
    options: TableOptions, context: Context, tables: Sequence[tuple[TableKind, Sequence[Row]]]
) -> list[str]:
    hardware = hardware_notes(context.blocks, *context.systems.values())
    of_rows = (note for kind, rows in tables for note in kind.notes(rows))
    kinds = [kind for kind, _ in tables]
    bound = [PERSISTENT_BOUND] if options.launch == "persistent" and any(kind.runs_steps for kind in kinds) else []
    return list(dict.fromkeys([*hardware, *context.model_notes(), *of_rows, *_unread_options(options, kinds), *bound]))


def _unread_options(options: TableOptions, kinds: Sequence[TableKind]) -> Iterator[str]:
    unread = [] if any(kind.fills_memory for kind in kinds) else list(EngineSettings.__dataclass_fields__)
    if any(kind.runs_steps for kind in kinds) and unread:
        unread.remove("launch")
    if not any("model" in kind.row.model_fields for kind in kinds):
        unread.append("models")
    for name in unread:
        if getattr(options, name) is not None:
            yield f"{name} has no effect on a table of {' or '.join(kind.name for kind in kinds)}."
