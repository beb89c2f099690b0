"""What `synth` returns, and what `make synth` stores for the report. Their JSON has the same keys."""

from dataclasses import dataclass, field

from pydantic import NonNegativeInt

from ...common.presets import Setting


@dataclass(frozen=True)
class Placement:
    device: str
    clock_mhz: float | None
    """The clock rate after routing. It is None if the block doesn't fit."""
    does_not_fit: str | None = None


@dataclass(frozen=True)
class SynthResult:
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


@dataclass(frozen=True)
class SynthesisSignoff:
    builds: dict[str, SynthResult]
    missed: list[str]
