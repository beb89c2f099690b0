"""Every kind of table, in the order of fitting: a later kind builds on the constants of earlier ones."""

from .acceptance import AcceptanceTable
from .attention import AttentionDecode, AttentionPrefill, LatentDecode, LatentPrefill
from .collectives import ExchangeTable, FusedAllReduceTable, NcclTable
from .gemm import GemmTable
from .indexed import IndexedKernels
from .kind import TableKind
from .modules import IndexedModuleDecode, ModuleDecode, ModulePrefill
from .moe import MoeTable
from .recurrent import GatedDeltaTable, KimiDeltaTable, MambaTable
from .serving import ForwardPass, ServingAggregated, ServingDisaggregated
from .small_kernels import HeadMatmulTable, ScaleTable
from .training import Training

KINDS: list[TableKind] = [
    # Kernels
    GemmTable(),
    MoeTable(),
    AttentionPrefill(),
    LatentPrefill(),
    AttentionDecode(),
    LatentDecode(),
    ScaleTable(),
    HeadMatmulTable(),
    GatedDeltaTable(),
    MambaTable(),
    KimiDeltaTable(),
    IndexedKernels(),
    # Whole attention layers
    ModulePrefill(),
    ModuleDecode(),
    IndexedModuleDecode(),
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
