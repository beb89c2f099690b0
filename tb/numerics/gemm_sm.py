"""`gemm --block sm`: each product runs as a kernel on the SM."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...common.errors import InputError
from ...common.parameters.sm import SmParameters
from ...common.presets import Design
from ...common.profiles import Mode
from ...golden.numbers import Codes
from ...golden.sm.gemm import GemmPlan, gemm_kernel
from ...golden.sm.machine import run_program
from ...golden.sm.program import Program
from ...golden.tensor_core import Product
from ..benches.sm.activity import cycles_by_barrier, cycles_by_state, spans
from ..benches.sm.run import SmRun, run_on_rtl
from .sm_settings import TIMING_SETTINGS, sm_for, starts_in_hbm, unread_notes, unread_settings

_TILE_SIDES = ("tile_m", "tile_n", "tile_k")


@dataclass(frozen=True)
class SmReport:
    """How the kernel ran."""

    tile: tuple[int, int, int]
    stages: int
    smem_bytes: int
    """What the kernel takes of each SM's shared memory."""
    sms: int
    arrays: int | None
    """The simulated arrays of each SM."""
    exact: bool | None
    """False for the timing build, with which D comes from the golden model."""
    matrix_cycles: dict[str, int] | None
    """The first SM's matrix engine, by its state. They add up to `cycles`."""
    barrier_cycles: dict[str, int] | None
    """Its cycles in the state `barrier`, by the barrier's name."""


def kernel_sizes(tile: str | Iterable[int] | None, stages: int | None) -> dict[str, int]:
    """The arguments of the kernel that the user gave."""
    sizes = {} if stages is None else {"stages": stages}
    if tile is not None:
        text = tile if isinstance(tile, str) else "x".join(map(str, tile))
        if not (sides := re.fullmatch(r"[x,]".join([r"\s*([1-9]\d{0,8})\s*"] * 3), text, re.IGNORECASE)):
            raise InputError(f"--tile is written MxNxK, such as 128x256x128, not {text!r:.60}")
        sizes |= zip(_TILE_SIDES, map(int, sides.groups()), strict=True)
    return sizes


@dataclass
class SmGemm:
    """Multiplies on one SM, and keeps the runs. A GEMM whose sums are promoted has several."""

    parameters: SmParameters
    on: str
    sizes: dict[str, int]
    cold: bool
    """Whether the operands start in HBM."""
    plans: list[GemmPlan] = field(default_factory=list)
    runs: list[tuple[Program, SmRun]] = field(default_factory=list)

    @classmethod
    def of(
        cls, design: Design, mode: Mode, on: str, sizes: dict[str, int], *, elements: int, full_size: bool
    ) -> "SmGemm":
        """Only the exact build is too slow to compile at the real width. A and B have `elements` together."""
        sm = sm_for(design, mode, full_size=full_size or not design.parameters("sm").exact)
        return cls(sm, on, sizes, starts_in_hbm(sm, elements * sm.datapath.arithmetic.element_bits // 8))

    def multiply(self, product: Product) -> tuple[Codes, int]:
        from ...golden.fast import compute_fast

        sm = self.parameters
        kernel = gemm_kernel(sm, product, **self.sizes)
        self.plans.append(kernel.plan)
        if self.on == "golden":
            return kernel.result(run_program(kernel.program, multiply=compute_fast)), 0
        run = run_on_rtl(kernel.program, simulator=self.on, cold=self.cold)
        self.runs.append((kernel.program, run))
        return kernel.result(run.memory) if sm.exact else compute_fast(product, sm.datapath), run.cycles

    def report(self) -> SmReport:
        sm, plan, on_rtl = self.parameters, self.plans[0], self.on != "golden"
        of_matrix_engine = [span for program, run in self.runs for span in spans(program, run)]
        return SmReport(
            tile=(plan.tile_m, plan.tile_n, plan.tile_k),
            stages=plan.stages,
            smem_bytes=plan.smem_bytes,
            sms=sm.sms,
            arrays=sm.arrays if on_rtl else None,
            exact=sm.exact if on_rtl else None,
            matrix_cycles=cycles_by_state(of_matrix_engine) if on_rtl else None,
            barrier_cycles=cycles_by_barrier(of_matrix_engine) if on_rtl else None,
        )

    def notes(self, design: Design, *, full_size: bool) -> Iterator[str]:
        sm, given = self.parameters, [*design.overrides, *["--full-size"] * full_size]
        unread = unread_settings(sm, self.plans[0], cold=self.cold)
        if self.on == "golden":
            yield from unread_notes(given, {*unread, *TIMING_SETTINGS, "--full-size"}, "on the golden model")
            return
        yield from unread_notes(given, unread if sm.exact else {*unread, "--full-size"}, "on this run")
        real = Design.of(design.preset).parameters("sm").dot_products_per_cycle
        if not sm.exact:
            yield "The cycles come from the timing build, which has no arithmetic, so D comes from the golden model."
        if sm.dot_products_per_cycle != real:
            hint = "; --set sm.exact=false gives the real one's quickly" if sm.exact else ""
            yield (
                f"This SM does {sm.dot_products_per_cycle} dot products a cycle and the preset's does {real}, "
                f"so these are not the real SM's cycles{hint}."
            )
        if len(self.runs) > 1:
            yield (
                f"The host adds up partial sums, so this is {len(self.runs):,} kernels, each with its own prologue and "
                "epilogue. A kernel that promoted them itself would take far fewer cycles."
            )
        if self.cold:
            yield f"The operands fill {sm.l2_mib} MiB or more, so they start in HBM."
