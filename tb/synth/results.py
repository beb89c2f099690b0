"""What `synth` returns, and what `make synth` stores for the report. Their JSON has the same keys."""

from dataclasses import dataclass, field

from pydantic import NonNegativeInt

from ...common.presets import Setting
from ...common.result import Result
from ...common.short_form import ShortForm


@dataclass(frozen=True)
class Placement:
    """The outcome of placing and routing the block."""

    device: str
    clock_mhz: float | None
    """The clock rate after routing. It is None if the block doesn't fit."""
    does_not_fit: str | None = None


@dataclass(frozen=True)
class SynthResult(Result):
    """A block's size and logic depth for an FPGA."""

    block: str
    parameters: dict[str, Setting]
    """The parameters that were synthesised."""
    size: str
    """`full`, or `everyday` if an array was made smaller than the preset's."""
    method: str
    """`flat`, or `by module`: each distinct module alone, counted once for every instance."""
    luts: NonNegativeInt
    flip_flops: NonNegativeInt
    block_ram_kbits: int
    gates: NonNegativeInt
    logic_depth: NonNegativeInt
    deepest_module: str
    path_start: str
    path_end: str
    xilinx_cells: dict[str, int]
    placement: Placement | None
    notes: list[str] = field(default_factory=list)

    def _short_form(self) -> ShortForm:
        figures = self._figures("luts", "flip_flops", "block_ram_kbits", "gates", "logic_depth")
        if self.placement:
            figures |= self._figures("placement.device", "placement.clock_mhz", "placement.does_not_fit")
        return ShortForm(f"{self.block} for an FPGA, at {self.size} size, synthesised {self.method}", figures)


@dataclass(frozen=True)
class SynthesisSignoff:
    builds: dict[str, SynthResult]
    missed: list[str]
