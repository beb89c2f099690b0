"""`cycles --on model`: the rack model's formula, on the figures that an SM's parameters imply.

Nothing is simulated. A test holds these figures to the ones that `characterize` measures.
"""

from ...common.kernel_time.figures import CopyEngine, Instruction, MatrixEngine
from ...common.kernel_time.instruction import instruction_cycles
from ...common.kernel_time.main_loop import GemmTile, main_loop
from ...common.parameters.sm import SmParameters
from ...common.sm_interface import LINE_BYTES
from ...golden.sm.gemm import GemmPlan
from ...rtl.tensor_core.core import core_latency_cycles
from ..benches.sm.probes import MmaProbe

UNREAD_SETTINGS = frozenset({"tma.cache_entries", "tma.lookahead"})
"""They can change a row on the RTL, but the formula has no term for them."""

_LOOP_STAGES = 4
"""The registers between the end of an array and its start, by way of TMEM."""
_INSTRUCTION_STAGES = 7
_LOAD_STAGES = 14
"""The registers on an instruction's and on a load's way, which no latency parameter counts."""


def matrix_engine_of(sm: SmParameters) -> MatrixEngine:
    datapath = sm.datapath
    core_cycles = core_latency_cycles(sm.tensor_core)
    instruction = Instruction(
        k=datapath.k,
        element_bytes=datapath.arithmetic.element_bits / 8,
        macs_per_cycle=sm.dot_products_per_cycle * datapath.k,
        loop_cycles=core_cycles + _LOOP_STAGES,
        latency_cycles=core_cycles + 2 * sm.smem_cycles + sm.commit_cycles + _INSTRUCTION_STAGES,
    )
    return MatrixEngine(
        instructions={sm.tensor_core.family: instruction},
        lanes=sm.lanes,
        arrays=sm.arrays,
        tmem_columns=sm.tmem_columns,
        smem_bytes_per_cycle=LINE_BYTES,
        issue_cycles=sm.mma_issue_cycles,
        link_cycles=sm.link_cycles,
        reuses_b=sm.b_collector,
        releases_a_early=sm.early_release,
    )


def copy_engine_of(sm: SmParameters) -> CopyEngine:
    return CopyEngine(
        rows_per_cycle=1,
        issue_cycles=sm.copy_issue_cycles,
        wait_cycles=sm.smem_cycles,
        round_trip_cycles=sm.l2_cycles + sm.copy_cycles + sm.smem_cycles + _LOAD_STAGES,
        arrival_cycles=sm.barrier_cycles,
        descriptor_cycles=sm.l2_cycles + sm.smem_cycles,
        l2_cycles=sm.l2_cycles,
        rows_in_flight=sm.copies_in_flight,
        lookahead=sm.tma.lookahead,
    )


def mma_cycles(probe: MmaProbe) -> list[float]:
    sm = probe.parameters
    shape = sm.tensor_core.family, probe.m, probe.n
    return list(instruction_cycles(matrix_engine_of(sm), *shape, pair=sm.pair, a_in_tmem=probe.a_in_tmem))


def k_tile_cycles(plan: GemmPlan, *, cold: bool) -> list[float]:
    sm = plan.parameters
    scale_bytes = plan.steps * plan.scales_per_step
    tile = GemmTile(sm.tensor_core.family, plan.tile_m, plan.tile_n, plan.row_bytes, scale_bytes, sm.pair)
    miss_cycles = cold * (sm.hbm_cycles - sm.l2_cycles)
    return [main_loop(matrix_engine_of(sm), copy_engine_of(sm), tile, plan.stages, miss_cycles).step]
