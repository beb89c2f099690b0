"""`exp`: sweep the exponential unit over the FP32 fractions, and judge its table."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from ...common.arguments import public_command
from ...common.errors import require_choice, require_range
from ...common.files import PathLike
from ...common.formats import FP32, Format
from ...common.jobs import Progress, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ...common.result import Result
from ...common.short_form import ShortForm
from ...golden.exp_unit import exp2
from ..benches.exp_unit.bench import ExpUnitBench
from ..sim.bulk import run_bulk
from .products import ENGINES

FRACTIONS = 1 << FP32.fraction_bits

_GOLDEN_CHUNK = 1 << 14
"""Small enough that the model's temporaries stay in the processor's cache."""


@dataclass(frozen=True)
class ExpResult(Result):
    """The accuracy of the exponential unit over the inputs."""

    on: str
    inputs: int
    max_ulp: float
    """The largest distance from the exact value, in units of 2^-23."""
    monotonic: bool
    """True if no result is below the one before it."""
    sha256: str
    """The hash of the results as little-endian FP32, in the order of their inputs."""
    mismatches: int | None
    """On RTL, how many results differ from the golden model's."""

    @property
    def passed(self) -> bool:
        return not self.mismatches

    def _short_form(self) -> ShortForm:
        figures = self._figures("inputs", "max_ulp", "monotonic", "mismatches", "sha256")
        return ShortForm(f"The exponential unit on {self.on}", figures)


@public_command
def exp(
    *,
    table: PathLike | None = None,
    on: str = "golden",
    stride: int = 1,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> ExpResult:
    """Sweep the exponential unit over FP32's fractions, and measure its error.

    Compute 2^x for x = j / 2^23, with j going from 0 to 2^23 - 1 in steps of `stride`.

    `table` takes the place of the parameter `exp_unit.table`.
    """
    require_choice("--on", on, ENGINES)
    require_range("--stride", stride, 1, FRACTIONS - 1)
    parameters = Design.of(preset, overrides).parameters("exp_unit")
    bench = ExpUnitBench(parameters if table is None else replace(parameters, table=str(table)))

    x = np.arange(0, FRACTIONS, stride, dtype=np.float32) / FRACTIONS
    codes = x.view(np.uint32)
    chunks = np.split(codes, range(_GOLDEN_CHUNK, len(codes), _GOLDEN_CHUNK))
    results = golden = np.concatenate([exp2(chunk, FP32, bench.table) for chunk in chunks])
    if on != "golden":
        hint = "; --stride takes fewer" if on == "icarus" else ""
        progress(f"simulating {len(codes):,} inputs on {on}{hint}")
        results = on_exp_unit(codes, FP32, bench, on)

    y = results.view(np.float32)
    return ExpResult(
        on=on,
        inputs=len(x),
        max_ulp=float(np.abs(np.exp2(x, dtype=np.float64) - y).max() * FRACTIONS),
        monotonic=bool((y[1:] >= y[:-1]).all()),
        sha256=hashlib.sha256(results.astype("<u4").tobytes()).hexdigest(),
        mismatches=None if on == "golden" else int((results != golden).sum()),
    )


def on_exp_unit(codes: np.ndarray, fmt: Format, bench: ExpUnitBench, simulator: str) -> np.ndarray:
    """The RTL's results for a row of codes."""
    beats = bench.beats(codes, fmt)
    result = run_bulk(bench.verilog(), {"i": [beats]}, {"o": len(beats["x"])}, simulator=simulator)
    return bench.codes(result.outputs["o"]["y"], fmt)[: len(codes)]
