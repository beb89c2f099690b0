"""Kernels that run both on the SM's RTL and through the rack model's formula, so that the one checks the other."""

from dataclasses import dataclass
from typing import ClassVar

from ....common.formats import BF16
from ....common.kernel_time.attention import TILE_KEYS, AttentionTile, attention_phases
from ....common.kernel_time.figures import SmFigures
from ....common.kernel_time.gemm import gemm_phases
from ....common.kernel_time.launch import chain_cycles
from ....common.kernel_time.main_loop import GemmTile
from ....common.parameters.node import NodeParameters
from ....common.parameters.sm import SmParameters
from ....common.sm_interface import LINE_BYTES
from ....golden.sm.gemm.packing import Packed
from ....golden.sm.host_memory import HostMemory
from ....golden.sm.kernels.attention import flash_attention
from ....golden.sm.kernels.gemm import Tiling, gemm
from ..matrix_stimulus import modes
from .cluster.run import run_on_nodes
from .run import run_on_rtl

_COLD_DESCRIPTORS = 2
"""A cold run has its descriptors in HBM too, where a GPU's launch leaves them in L2. Two fetches are not hidden."""


@dataclass(frozen=True)
class GemmCase:
    """One SM or a pair computes `tiles` output tiles in BF16, each from `k_tiles` stages of 128 bytes a row."""

    kind: ClassVar[str] = "GEMM"

    rows: int
    columns: int
    k_tiles: int
    stages: int
    tiles: int = 1
    cold: bool = False

    def on_rtl(self, sm: SmParameters) -> int:
        memory, mode, k = HostMemory(), modes(sm.datapath.arithmetic)[0], LINE_BYTES // sm.k_bytes * sm.datapath.k
        a, b = (
            Packed.zeros(sm, memory, (rows, self.k_tiles * k), mode.a, mode.scale, tile_k=k)
            for rows in (self.rows, self.tiles * self.columns)
        )
        tiling = Tiling(m=self.rows, n=self.columns, k=k, stages=self.stages)
        (program,) = gemm(sm, memory, a, b, memory.zeros(a.rows, b.rows, BF16), tiling=tiling).programs
        return run_on_rtl(program, cold=self.cold).cycles

    def by_formula(self, figures: SmFigures, sm: SmParameters) -> float:
        mode, k = modes(sm.datapath.arithmetic)[0], LINE_BYTES // sm.k_bytes * sm.datapath.k
        scale_bytes = k / mode.scale.elements_per_scale if mode.scale else 0
        tile = GemmTile(sm.tensor_core.family, self.rows, self.columns, scale_bytes=scale_bytes, pair=sm.pair)
        phases = gemm_phases(figures, tile, self.stages, _miss_cycles(sm, self.cold))
        return phases.cycles(self.k_tiles, self.tiles) + _COLD_DESCRIPTORS * _miss_cycles(sm, self.cold)


@dataclass(frozen=True)
class AttentionCase:
    """One SM computes `tiles` tiles of `rows` queries, each against all the keys."""

    kind: ClassVar[str] = "attention"

    rows: int
    keys: int
    key_dim: int = 128
    value_dim: int = 128
    tiles: int = 1
    sparse: bool = False
    cold: bool = False

    def on_rtl(self, sm: SmParameters) -> int:
        memory = HostMemory()
        shapes = (self.rows, self.key_dim), (self.keys, self.key_dim), (self.keys, self.value_dim)
        q, k, v = (memory.zeros(rows, self.tiles * columns, BF16) for rows, columns in shapes)
        out = memory.zeros(self.rows, v.columns, BF16)
        kernel = flash_attention(sm, memory, q, k, v, out, head_dim=self.key_dim, scale=1, sparse=self.sparse)
        return run_on_rtl(kernel.programs[0], cold=self.cold).cycles

    def by_formula(self, figures: SmFigures, sm: SmParameters) -> float:
        tile = AttentionTile("16bit", self.rows, self.key_dim, self.value_dim, sparse=self.sparse)
        phases = attention_phases(figures, tile, _miss_cycles(sm, self.cold))
        return phases.cycles(self.keys / TILE_KEYS, self.tiles) + _COLD_DESCRIPTORS * _miss_cycles(sm, self.cold)


@dataclass(frozen=True)
class ChainCase:
    """BF16 GEMMs on a node's SMs, in which each tile reads only its own producer."""

    kind: ClassVar[str] = "chain"

    tiles: int
    launch: str
    rows: int
    columns: int = 256
    kernels: int = 4
    stages: int = 4
    sms: int = 4

    def on_rtl(self, sm: SmParameters) -> int:
        memory = HostMemory()
        xs = [memory.zeros(self.tiles * self.rows, self.columns, BF16) for _ in range(self.kernels + 1)]
        weights = [memory.zeros(self.columns, self.columns, BF16) for _ in range(self.kernels)]
        tiling = Tiling(m=self.rows, n=self.columns, stages=self.stages, programs=self.tiles)
        chain = [gemm(sm, memory, xs[n], weights[n], xs[n + 1], tiling=tiling) for n in range(self.kernels)]
        return run_on_nodes([chain], NodeParameters(sms=self.sms), launch=self.launch).cycles

    def by_formula(self, figures: SmFigures, sm: SmParameters) -> float:
        phases = gemm_phases(figures, GemmTile("16bit", self.rows, self.columns), self.stages)
        k_tiles = self.columns * BF16.bits // 8 // LINE_BYTES
        return chain_cycles(
            figures.gaps, self.launch, kernels=self.kernels, tiles=self.tiles, sms=self.sms,
            tile_cycles=phases.cycles(k_tiles), weights_cycles=phases.weights(k_tiles),
        )  # fmt: skip


def _miss_cycles(sm: SmParameters, cold: bool) -> int:
    return cold * (sm.hbm_cycles - sm.l2_cycles)
