"""Matrix products on a user's own `tensor_core` or `nvfp4_mac`."""

from dataclasses import dataclass, replace
from math import ceil

from ...common.errors import InputError
from ...common.parameters.matrix import TensorCoreParameters
from ...common.presets import Design
from ...common.profiles import Mode
from ...golden.numbers import Codes
from ...golden.tensor_core import Product
from ..benches.nvfp4_mac.bench import Nvfp4MacBench
from ..benches.tensor_core.bench import TensorCoreBench
from ..benches.tensor_core.tiling import k_steps
from ..sim.bulk import Traffic
from ..user_rtl.design import UserRtl, is_given, port_map_of
from ..user_rtl.options import RtlOptions
from .products import on_mac, on_tensor_core

BLOCKS = {bench.name: bench for bench in (TensorCoreBench, Nvfp4MacBench)}


@dataclass(frozen=True)
class UserCore:
    rtl: UserRtl
    bench: TensorCoreBench | Nvfp4MacBench
    simulator: str
    notes: list[str]

    @classmethod
    def of(cls, options: RtlOptions, design: Design, on: str, block: str | None = None) -> "UserCore | None":
        """With no `block`, it is the port map's, or the cell if a setting names that, or else the tensor core."""
        if not is_given(options):
            return None
        block = block or port_map_of(options).block or ("nvfp4_mac" if design.overrides_of("nvfp4_mac") else None)
        if (block := block or "tensor_core") not in BLOCKS:
            raise InputError(f"matrix products run on a {' or a '.join(BLOCKS)} of your own, not on {block!r:.60}")
        simulator = "verilator" if on == "golden" else on
        rtl = UserRtl.of(options, design, [BLOCKS[block]], [simulator])
        assert rtl and isinstance(rtl.bench, TensorCoreBench | Nvfp4MacBench)
        if others := [name for name in rtl.design.overrides if not name.startswith(f"{block}.")]:
            raise InputError(f"{rtl.top} stands for {block}, so {others[0]} would change nothing")
        if rtl.design.parameters("tensor_core").sparse:
            raise InputError("these products are dense, so they cannot run on a sparse core")
        notes = [
            *rtl.support_notes,
            *rtl.notes,
            *["Your RTL needs a simulator, so it ran on Verilator."] * (on == "golden"),
        ]
        if rtl.checked_against:
            notes.append("A tolerance, a profile or a model of your own has an effect on `verify`, and none here.")
        return cls(rtl, rtl.bench, simulator, notes)

    @property
    def core(self) -> TensorCoreParameters:
        """A lone cell counts as an array of one."""
        p = self.bench.parameters
        return p if isinstance(p, TensorCoreParameters) else TensorCoreParameters(rows=1, cols=1, k_fp4=p.k)

    @property
    def runs_step_by_step(self) -> bool:
        return isinstance(self.bench, Nvfp4MacBench) or self.bench.lacks("accumulators")

    def refusal(self, mode: Mode, k: int) -> str | None:
        """Why it cannot compute products of this kind."""
        if mode not in (modes := self.bench.supported_modes()):
            examples = ", ".join(str(each) for each in modes if each.a == each.b or each.lut)
            return f"{self.rtl.top} has no {mode}; it has {examples:.200}"
        if self.runs_step_by_step and self.bench.lacks("c") and ceil(k / self.bench.datapath.k) > 1:
            return (
                f"{self.rtl.top} has neither c nor accumulators, so K can be at most {self.bench.datapath.k}, not {k}"
            )
        return None

    def multiply(self, product: Product) -> tuple[Codes, int]:
        """D, and the cycles. Without accumulators, each K step is a run whose results are the next one's c."""
        rtl, latency = self.rtl, self.rtl.pipeline.latency
        silence = rtl.tolerance.latency_cycles if latency is None else latency + rtl.pipeline.interval
        traffic = Traffic(quiet_cycles=Traffic.quiet_cycles + silence)
        if isinstance(self.bench, Nvfp4MacBench):
            return on_mac(product, self.bench, self.simulator, rtl.verilog, traffic)
        d, cycles = product.c, 0
        for step in k_steps(product, self.bench.datapath.k) if self.runs_step_by_step else [product]:
            run = on_tensor_core(replace(step, c=d), self.core, self.simulator, rtl.verilog, traffic, self.bench.slots)
            d, cycles = run.d, cycles + run.cycles
        return d, cycles
