"""Every kind of table, in the order of fitting: a later kind builds on the constants of earlier ones."""

from .attention import AttentionDecode, AttentionPrefill, LatentDecode, LatentPrefill
from .kind import TableKind

KINDS: list[TableKind] = [
    # Kernels
    AttentionPrefill(),
    LatentPrefill(),
    AttentionDecode(),
    LatentDecode(),
    # Collectives
    # Whole steps
]
