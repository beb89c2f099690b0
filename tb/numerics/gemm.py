"""`gemm`: quantise two real matrices, multiply them as the tensor core does, and measure what that lost."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Unpack

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...common.arguments import public_command
from ...common.errors import InputError, look_up, require_choice, require_range
from ...common.files import PathLike, require_writable
from ...common.formats import FP16, FP32
from ...common.jobs import Progress, silent
from ...common.parameters.matrix import TensorCoreParameters
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ...common.profiles import Mode
from ...common.result import Result
from ...common.rows import row_of
from ...common.short_form import ShortForm
from ...golden.epilogue import PROMOTION_K
from ...golden.quantise.tensors import row_chunks
from ..benches.sm.activity import write_timeline_of_runs
from ..user_rtl.options import RtlOptions, takes_rtl
from .arrays import save_array
from .gemm_formats import AUTO_FORMATS, bits_per_element, schemes_of
from .gemm_kernel import KernelRun, multiply_on_core, run_kernel
from .gemm_notes import core_notes, operand_notes, user_core_notes
from .gemm_operands import Matrix, Source, load_matrix
from .gemm_recipes import Quantiser
from .gemm_sm import SmGemm, SmReport, kernel_sizes
from .products import ENGINES, core_for, utilisation
from .relative_error import relative_error
from .sm_settings import require_product_settings, require_timeline
from .user_core import UserCore

_REFERENCE_CHUNK_ELEMENTS = 1 << 22
_NAME_OF_BLOCK = {"tensor_core": "tensor core", "sm": "SM", "nvfp4_mac": "cell"}


@dataclass(frozen=True)
class Attempt:
    """One format that `format="auto"` tried."""

    format: str
    relative_error: float | None
    note: str | None = None
    """Why the format could not run."""


class GemmResult(Result, BaseModel):
    """The product, and its error."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    d: np.ndarray = Field(exclude=True, repr=False)
    """The product in float32, with the tensor scales applied."""
    format: str
    mode: str
    recipe: str | None
    training: str | None
    seed: int | None
    promotion_k: int | None
    """If the tensor core's sums were added up outside it in FP32, how much of K each covered."""
    bits_per_weight: float
    """What an element of B takes, with its share of the tables and of all scales but the tensor's."""
    on: str
    block: str
    m: int
    n: int
    k: int
    relative_error: float
    """The error in the Frobenius norm against float64, over the outputs that are finite in float64."""
    non_finite: int
    """Outputs that are NaN or infinite."""
    max_error: float | None
    passed: bool
    """False if `max_error` was given and the error is not within it."""
    tried: list[Attempt]
    """What `auto` went through, in order."""
    cycles: int | None
    utilisation: float | None
    cells: tuple[int, int] | None
    """The rows and columns of the simulated array."""
    sm: SmReport | None
    output: Path | None
    timeline: Path | None
    notes: list[str]

    def _short_form(self) -> ShortForm:
        figures = self._figures("relative_error", "bits_per_weight", "non_finite", "cycles", "utilisation")
        tried = [row_of(attempt) for attempt in self.tried]
        status = [] if self.passed else [f"The error is not within {self.max_error}."]
        title = f"A GEMM of {self.m:,} x {self.n:,} x {self.k:,} in {self.format}: {self.block} on {self.on}"
        return ShortForm(title, figures, tried, ("format", "relative_error", "note"), status)


@dataclass(frozen=True)
class _Outcome:
    format: str
    mode: Mode
    core: TensorCoreParameters
    sm: SmGemm | None
    run: KernelRun
    error: float
    recipe: str | None
    bits_per_weight: float
    notes: list[str]


@dataclass(frozen=True)
class _Problem:
    a: Matrix
    b: Matrix
    design: Design
    quantiser: Quantiser
    promote: bool
    full_size: bool
    sm_sizes: dict[str, int] | None
    """The arguments of the SM's kernel, or None to run on the tensor core alone."""
    mine: UserCore | None

    def solve(self, name: str, on: str) -> _Outcome:
        of_a, of_b = schemes_of(name)
        mode = Mode(of_a.element, of_b.element, of_a.scale, self.quantiser.result, of_b.lut)
        sm = None
        if self.sm_sizes is not None:
            elements = self.a.values.size + self.b.values.size
            sm = SmGemm.of(self.design, mode, on, self.sm_sizes, elements=elements, full_size=self.full_size)
        if self.mine:
            core = self.mine.core
        else:
            core = sm.parameters.tensor_core if sm else core_for(self.design, mode, full_size=self.full_size)
        if (family := self.design.overrides_of("tensor_core").get("family", core.family)) != core.family:
            raise InputError(f"{name} needs tensor_core.family={core.family}, not {family}")
        k = self.a.shape[-1]
        summed_k = min(k, PROMOTION_K) if self.promote else k
        if self.mine and (refusal := self.mine.refusal(mode, summed_k)):
            raise InputError(f"--format {name} cannot run: {refusal}")
        a = self.quantiser.quantise("A", self.a, of_a, summed_k=summed_k, looks_up_b=of_b.lut)
        b = self.quantiser.quantise("B", self.b, of_b, summed_k=summed_k, looks_up_b=of_b.lut)
        multiply = sm.multiply if sm else self.mine.multiply if self.mine else partial(multiply_on_core, core, on)
        run = run_kernel(a, b, multiply, mode, promoted=self.promote)

        notes = [*operand_notes("A", self.a, a, of_a, name), *operand_notes("B", self.b, b, of_b, name)]
        # Tables are fitted together with their scales, by no library's recipe.
        used_recipe = a is not self.a.stored or (b is not self.b.stored and not of_b.lut)
        recipe = self.quantiser.recipe(of_a) if used_recipe else None
        if (named := self.quantiser.named_recipe) not in (None, recipe):
            notes.append(f"--recipe {named} had no effect: it chose no block scale here.")
        if self.promote and not run.promotion_k:
            notes.append(f"--promote had no effect: K is no longer than {PROMOTION_K}.")
        if sm:
            notes += sm.notes(self.design, full_size=self.full_size)
        elif self.mine:
            notes += user_core_notes(self.mine, a, b, full_size=self.full_size)
        else:
            notes += core_notes(self.design, core, on, full_size=self.full_size)
        error = relative_error(run.d, self.reference)
        return _Outcome(name, mode, core, sm, run, error, recipe, bits_per_element(b, lut=of_b.lut), notes)

    @cached_property
    def reference(self) -> np.ndarray:
        a, b = self.a.values, self.b.values
        exact = np.empty((len(a), len(b)))
        with np.errstate(all="ignore"):
            for rows, columns in itertools.product(*(row_chunks(x.shape, _REFERENCE_CHUNK_ELEMENTS) for x in (a, b))):
                exact[rows, columns] = a[rows].astype(np.float64) @ b[columns].astype(np.float64).T
        return exact


@public_command
@takes_rtl
def gemm(
    a: Source,
    b: Source,
    *,
    format: str = "nvfp4",
    on: str = "golden",
    output: PathLike | None = None,
    max_error: float | None = None,
    recipe: str | None = None,
    training: str | None = None,
    seed: int | None = None,
    promote: bool = False,
    result: str = "fp32",
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    full_size: bool = False,
    block: str = "tensor_core",
    tile: str | Iterable[int] | None = None,
    stages: int | None = None,
    timeline: PathLike | None = None,
    progress: Progress = silent,
    **mine: Unpack[RtlOptions],
) -> GemmResult:
    """Quantise two tensors, multiply them as the tensor core does, and measure the error.

    D [..., N] = A [..., K] x B [N, K] transposed. An operand is an array, `FILE` or `FILE:NAME`.

    `format="auto"` takes the narrowest format within `max_error`, or else the most accurate, with `passed` false.
    `recipe` sets block scales: by default `modelopt` for NVFP4 and `ocp` for MX. `training` names a pass of Transformer
    Engine's NVFP4 recipe, whose stochastic rounding takes `seed`. `promote` adds up sums in FP32 every 128 of K.

    `block="sm"` runs a kernel on the SM, with a `tile` such as `"128x256x128"` or `(128, 256, 128)`, in `stages`.
    On RTL, `timeline` takes what each of its engines did. With `rtl`, your own tensor core or cell multiplies.
    """
    require_writable(output, timeline)
    require_choice("--on", on, ENGINES)
    _require_block(block, on, output, tile=tile, stages=stages, timeline=timeline)
    sm_sizes = kernel_sizes(tile, stages) if block == "sm" else None
    accumulator = look_up("result format", result, {"fp32": FP32, "fp16": FP16})
    format = format.lower().replace("_", "-")
    if max_error is not None:
        require_range("--max-error", max_error, 0)
    if format != "auto":
        schemes_of(format)
    elif max_error is None:
        raise InputError("--format auto needs --max-error, such as 0.05 for 5%")
    quantiser = Quantiser.of(format, recipe, training, seed, accumulator)
    # The tensor core is the default, so it cannot overrule a port map.
    mine_core = UserCore.of(mine, Design.of(preset, overrides), on, None if block == "tensor_core" else block)
    if mine_core:
        design, on, block = mine_core.rtl.design, mine_core.simulator, mine_core.bench.name
    else:
        design = _dense_design(preset, overrides, block)
    operands = _matching(load_matrix("A", a), load_matrix("B", b))
    problem = _Problem(*operands, design, quantiser, promote, full_size, sm_sizes, mine_core)

    outcome, tried = None, []
    if format == "auto" and max_error is not None:
        outcome, tried = _search(problem, max_error, progress)
        format = outcome.format
    if on != "golden":
        progress(f"{format}: building and running the {_NAME_OF_BLOCK[block]} on {on}")
    if outcome is None or (on != "golden" and not mine_core):
        outcome = problem.solve(format, on)
    run, core, sm = outcome.run, outcome.core, outcome.sm
    (m, n), k = run.d.shape, problem.a.shape[-1]
    d = run.d.reshape(problem.a.shape[:-1] + problem.b.shape[:-1])
    if output is not None:
        save_array(output, d)
    if sm and timeline is not None:
        write_timeline_of_runs(timeline, sm.runs)
    arrays = sm.parameters.sms * sm.parameters.arrays if sm else 1
    return GemmResult(
        d=d, format=format, mode=str(outcome.mode), recipe=outcome.recipe, training=training, seed=quantiser.seed,
        promotion_k=run.promotion_k, bits_per_weight=outcome.bits_per_weight, on=on, block=block, m=m, n=n, k=k,
        relative_error=outcome.error, non_finite=d.size - int(np.isfinite(d).sum()),
        max_error=max_error, passed=max_error is None or outcome.error <= max_error, tried=tried,
        cycles=run.cycles, utilisation=utilisation(m * n * k, core, run.cycles) / arrays if run.cycles else None,
        cells=(core.rows, core.cols) if run.cycles else None, output=None if output is None else Path(output),
        sm=sm.report() if sm else None, timeline=None if timeline is None else Path(timeline), notes=outcome.notes,
    )  # fmt: skip


def _require_block(block: str, on: str, output: PathLike | None, *, timeline: PathLike | None, **sizes: object) -> None:
    require_choice("--block", block, _NAME_OF_BLOCK)
    for name, value in sizes.items():
        if value is not None and block != "sm":
            raise InputError(f"--{name} belongs to the SM's kernel; add --block sm")
    require_timeline(timeline, block, on, output)


def _dense_design(preset: str, overrides: Overrides, block: str) -> Design:
    design = Design.of(preset, overrides)
    if block == "nvfp4_mac":
        raise InputError("--block nvfp4_mac is for a cell of your own, and needs --rtl")
    if block == "sm":
        require_product_settings(design)
    elif others := [name for name in design.overrides if not name.startswith("tensor_core.")]:
        hint = " without --block sm" if others[0].startswith(("sm.", "tma.")) else ""
        raise InputError(f"gemm runs on tensor_core, so {others[0]} would change nothing{hint}")
    if design.parameters("tensor_core").sparse:
        raise InputError("gemm multiplies dense matrices and prunes nothing; leave out tensor_core.sparse=true")
    if "tensor_core.fp4_sparsity" in design.overrides:
        raise InputError("gemm multiplies dense matrices, so tensor_core.fp4_sparsity can have no effect")
    return design


def _matching(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix]:
    if len(b.shape) > 2:
        raise InputError(f"B must have the shape [N, K], not {b.shape}")
    if (k := a.values.shape[1]) != b.values.shape[1]:
        hint = "; transpose B" if k == len(b.values) else ""
        raise InputError(
            f"the shapes of A {a.shape} and B {b.shape} do not match: "
            f"D = A x B transposed needs the same last axis, K{hint}"
        )
    return _smoothed(a, b.pre_quant_scale), _smoothed(b, a.pre_quant_scale)


def _smoothed(matrix: Matrix, factors: np.ndarray | None) -> Matrix:
    """AWQ stores a weight with each input channel divided by a factor, which the activations must make up for."""
    if factors is None:
        return matrix
    with np.errstate(over="ignore", invalid="ignore"):
        return replace(matrix, values=matrix.values.astype(np.float64) * factors.astype(np.float64), stored=None)


def _search(problem: _Problem, max_error: float, progress: Progress) -> tuple[_Outcome, list[Attempt]]:
    """The search runs on the golden model, which gives the RTL's bits without a build for each family.

    A user's design has one build and perhaps its own arithmetic, so the search runs on that.
    """
    tried: list[Attempt] = []
    best: _Outcome | None = None
    for name in AUTO_FORMATS:
        progress(f"trying {name}")
        try:
            outcome = problem.solve(name, "golden")
        except InputError as refusal:
            tried.append(Attempt(name, None, str(refusal)))
            continue
        tried.append(Attempt(name, outcome.error))
        if best is None or outcome.error < best.error:
            best = outcome
        if outcome.error <= max_error:
            break
    if best is None:
        raise InputError(f"no format can run: {tried[0].note}")
    return best, tried
