"""Every kind of table, in the order of fitting: a later kind builds on the constants of earlier ones."""

from .kind import TableKind

KINDS: list[TableKind] = [
    # Kernels
    # Collectives
    # Whole steps
]
