"""Every kind of table, in the order of fitting: a later kind builds on the constants of earlier ones.

The watts come last, and yet set the clocks of whole steps. So `calibrate` also fits them before those.
"""

from .acceptance import AcceptanceTable
from .attention import AttentionDecode, AttentionPrefill, LatentDecode, LatentPrefill
from .collectives import ExchangeTable, FusedAllReduceTable, NcclTable
from .gemm import GemmTable
from .indexed import IndexedKernels
from .kind import MeteredKind, TableKind
from .modules import IndexedModuleDecode, ModuleDecode, ModulePrefill
from .moe import MoeTable
from .power import KernelPower, PowerKind, ServingPower, WithPower
from .recurrent import GatedDeltaTable, KimiDeltaTable, MambaTable
from .serving import ForwardPass, LoopKind, ServingAggregated, ServingDisaggregated
from .small_kernels import HeadMatmulTable, ScaleTable
from .steady_batch import SteadyBatchPower
from .training import Training

_TIMED: list[TableKind] = [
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
_POWER: dict[TableKind, PowerKind] = {kind: KernelPower(kind) for kind in _TIMED if isinstance(kind, MeteredKind)}
_POWER |= {kind: ServingPower(kind) for kind in _TIMED if isinstance(kind, LoopKind)}
_ONLY_WATTS = SteadyBatchPower()

KINDS: list[TableKind] = [*_TIMED, *_POWER.values(), _ONLY_WATTS]
READ_KINDS: list[TableKind] = [WithPower(_POWER[kind]) if kind in _POWER else kind for kind in (*_TIMED, _ONLY_WATTS)]
"""A file is one of these. It may hold the measurements of two of `KINDS`."""
