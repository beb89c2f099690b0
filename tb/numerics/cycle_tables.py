"""The kinds of table that `cycles` answers, and the measurement on the SM that each row stands for."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ...common.errors import InputError, look_up, require_choice
from ...common.formats import BF16, E2M1, E4M3, FP16, UE4M3, UE8M0
from ...common.parameters.sm import SmParameters
from ...common.presets import Design, Overrides
from ...common.profiles import Mode
from ...common.sm_interface import GROUP_ROWS
from ...common.table import Count, Kind, Row
from ...golden.sm.gemm import GemmPlan
from ..benches.sm.probes import MmaProbe, k_tile_cycles
from . import cycle_model
from .sm_settings import MEMORY_SETTINGS, require_product_settings, sm_for, starts_in_hbm, unread_settings

PRESET_OF_GPU = {
    "rubin": "rubin",
    **dict.fromkeys(("b300", "gb300"), "blackwell-ultra"),
    **dict.fromkeys(("b200", "gb200"), "blackwell"),
    **dict.fromkeys(("h100", "h200", "h800"), "hopper"),
}
MODE_OF_DTYPE = {
    "bf16": Mode(BF16, BF16),
    "fp16": Mode(FP16, FP16),
    "fp8": Mode(E4M3, E4M3),
    "mxfp8": Mode(E4M3, E4M3, UE8M0),
    "nvfp4": Mode(E2M1, E2M1, UE4M3),
}
MEASURED_K = 131_072
"""The K of the real runs behind a table of GEMMs. It decides whether their operands fit L2."""


@dataclass(frozen=True)
class Measurement:
    parameters: SmParameters
    probes: Sequence[Callable[[], float]]
    """One for each measured column."""
    formula: Callable[[], list[float]]
    """Gives them all without a simulation."""
    unread: set[str]
    """The settings that cannot change the answer."""


class SmRow(Row):
    dtype: str

    @abstractmethod
    def measurement(self, overrides: Overrides) -> Measurement:
        """Raises InputError if the SM cannot run this row."""

    @property
    def preset(self) -> str:
        return look_up("gpu", self.gpu, PRESET_OF_GPU)

    @property
    def mode(self) -> Mode:
        return look_up("dtype", self.dtype, MODE_OF_DTYPE)

    def sm(self, overrides: Overrides, *, pair: bool = False) -> SmParameters:
        design = Design.of(self.preset, overrides)
        require_product_settings(design)
        return sm_for(design, self.mode, full_size=True, exact=False, pair=pair)


class MmaRow(SmRow):
    a_from: str
    sms: Count
    m: Count
    n: Count

    def measurement(self, overrides: Overrides) -> Measurement:
        require_choice("a_from", self.a_from, ("smem", "tmem"))
        require_choice("sms", self.sms, (1, 2))
        sm = self.sm(overrides, pair=self.sms == 2)
        unit = GROUP_ROWS * sm.sms
        for name, side, most in (("m", self.m, sm.lanes * sm.sms), ("n", self.n, sm.max_n)):
            if side % unit or side > most:
                raise InputError(f"this instruction's {name} is a multiple of {unit} up to {most}, not {side}")
        probe = MmaProbe(parameters=sm, mode=self.mode, m=self.m, n=self.n, a_in_tmem=self.a_from == "tmem")
        unread = unread_settings(sm) | MEMORY_SETTINGS | {"sm.tmem_cycles"}
        return Measurement(
            sm, [probe.latency_cycles, probe.interval_cycles], partial(cycle_model.mma_cycles, probe), unread
        )


class GemmRow(SmRow):
    tile_m: Count
    tile_n: Count
    tile_k: Count
    stages: Count

    def measurement(self, overrides: Overrides) -> Measurement:
        sm = self.sm(overrides)
        sizes = self.model_dump(include={"tile_m", "tile_n", "tile_k", "stages"})
        plan = GemmPlan(parameters=sm, mode=self.mode, stores_d=False, **sizes)
        plan.require_runnable()
        element_bits = sm.datapath.arithmetic.element_bits
        cold = starts_in_hbm(sm, (self.tile_m + self.tile_n) * MEASURED_K * element_bits // 8)
        unread = unread_settings(sm, plan, cold=cold) | {"sm.tmem_cycles"}
        formula = partial(cycle_model.k_tile_cycles, plan, cold=cold)
        return Measurement(sm, [partial(k_tile_cycles, plan, cold=cold)], formula, unread)


class CycleTable(Kind):
    decides: ClassVar[dict[str, str]] = {"tensor_core.family": "dtype"}
    """The settings that a column takes the place of."""


class MmaTable(CycleTable):
    name = "mma"
    row = MmaRow
    measured = ("latency_cycles", "interval_cycles")
    decides = CycleTable.decides | {"sm.pair": "sms"}


class GemmTable(CycleTable):
    name = "one_sm_gemm"
    row = GemmRow
    measured = ("cycles_per_k_tile",)


KINDS: list[CycleTable] = [MmaTable(), GemmTable()]
