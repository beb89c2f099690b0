"""Every kind of table, in the order of fitting: a later kind builds on the constants of earlier ones."""

from .acceptance import AcceptanceTable
from .attention import AttentionDecode, AttentionPrefill, LatentDecode, LatentPrefill
from .collectives import ExchangeTable, FusedAllReduceTable, NcclTable
from .gemm import GemmTable
from .kind import TableKind
from .moe import MoeTable
from .serving import ForwardPass, ServingAggregated, ServingDisaggregated
from .training import Training

KINDS: list[TableKind] = [
    # Kernels
    GemmTable(),
    MoeTable(),
    AttentionPrefill(),
    LatentPrefill(),
    AttentionDecode(),
    LatentDecode(),
    # Collectives
    NcclTable(),
    FusedAllReduceTable(),
    ExchangeTable(),
    # Whole steps
    AcceptanceTable(),
    ServingAggregated(),
    ServingDisaggregated(),
    ForwardPass(),
    Training(),
]
