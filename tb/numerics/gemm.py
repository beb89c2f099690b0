"""`gemm`: quantise two real matrices, multiply them as the tensor core does, and measure what that lost."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from math import frexp, hypot, inf, ldexp, nan, sqrt
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...common.arguments import public_command
from ...common.errors import InputError, look_up, require_choice, require_range
from ...common.files import PathLike, require_writable
from ...common.formats import FP16, FP32, UE4M3, Format
from ...common.jobs import Progress, silent
from ...common.parameters.matrix import TensorCoreParameters
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ...common.profiles import Mode
from ...golden.quantise.recipes import DEFAULT_RECIPE, RECIPES
from ...golden.quantise.tensors import row_chunks
from ...golden.tensor_core import Product
from .arrays import save_array
from .gemm_formats import AUTO_FORMATS, schemes_of
from .gemm_operands import Matrix, Source, load_matrix
from .products import ENGINES, RtlProduct, core_for, on_tensor_core

_REFERENCE_CHUNK_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Attempt:
    format: str
    relative_error: float | None
    note: str | None = None
    """Why the format could not run."""


class GemmResult(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    d: np.ndarray = Field(exclude=True, repr=False)
    """It is float32, with the tensor scales applied."""
    format: str
    mode: str
    recipe: str | None
    on: str
    m: int
    n: int
    k: int
    relative_error: float
    """The error in the Frobenius norm against float64, over the outputs that are finite in float64."""
    non_finite: int
    """Outputs that are NaN or infinite."""
    max_error: float | None
    passed: bool
    tried: list[Attempt]
    """What `auto` went through, in order."""
    cycles: int | None
    utilisation: float | None
    cells: tuple[int, int] | None
    """The rows and columns of the simulated array."""
    output: Path | None


@dataclass(frozen=True)
class _Candidate:
    format: str
    error: float
    d: np.ndarray


@dataclass(frozen=True)
class _Problem:
    a: Matrix
    b: Matrix
    design: Design
    recipe: str
    result: Format
    full_size: bool

    def mode(self, name: str) -> Mode:
        a, b = schemes_of(name)
        return Mode(a.element, b.element, a.scale, self.result)

    def core(self, name: str) -> TensorCoreParameters:
        core = core_for(self.design, self.mode(name), full_size=self.full_size)
        if (family := self.design.overrides_of("tensor_core").get("family", core.family)) != core.family:
            raise InputError(f"{name} needs tensor_core.family={core.family}, not {family}")
        return core

    def multiply(self, name: str, on: str) -> tuple[np.ndarray, RtlProduct | None]:
        core, pairs = self.core(name), zip(schemes_of(name), (self.a, self.b), strict=True)
        a, b = (scheme.quantise(matrix, self.recipe, self.result) for scheme, matrix in pairs)
        product = Product.of(a.operand.select(np.newaxis), b.operand.select(np.newaxis), result=self.result)
        if on == "golden":
            from ...golden.fast import compute_fast

            run, codes = None, compute_fast(product, core.datapath)
        else:
            run = on_tensor_core(product, core, on)
            codes = run.d
        return _scaled(codes[0].view(f"f{self.result.bits // 8}"), a.tensor_scale * b.tensor_scale), run

    @cached_property
    def reference(self) -> np.ndarray:
        a, b = self.a.values, self.b.values
        exact = np.empty((len(a), len(b)))
        with np.errstate(all="ignore"):
            for rows, columns in itertools.product(*(row_chunks(x.shape, _REFERENCE_CHUNK_ELEMENTS) for x in (a, b))):
                exact[rows, columns] = a[rows].astype(np.float64) @ b[columns].astype(np.float64).T
        return exact


@public_command
def gemm(
    a: Source,
    b: Source,
    *,
    format: str = "nvfp4",
    on: str = "golden",
    output: PathLike | None = None,
    max_error: float | None = None,
    recipe: str = DEFAULT_RECIPE,
    result: str = "fp32",
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    full_size: bool = False,
    progress: Progress = silent,
) -> GemmResult:
    """D [..., N] = A [..., K] x B [N, K] transposed. An operand is an array, `FILE` or `FILE:NAME`.

    `format="auto"` takes the narrowest format within `max_error`, or else the most accurate, with `passed` false.
    """
    require_writable(output)
    require_choice("--on", on, ENGINES)
    look_up("recipe", recipe, RECIPES)
    accumulator = look_up("result format", result, {"fp32": FP32, "fp16": FP16})
    format = format.lower()
    if max_error is not None:
        require_range("--max-error", max_error, 0)
    if format != "auto":
        schemes_of(format)
    elif max_error is None:
        raise InputError("--format auto needs --max-error, such as 0.05 for 5%")
    design = _dense_design(preset, overrides)
    problem = _Problem(*_matching(load_matrix("A", a), load_matrix("B", b)), design, recipe, accumulator, full_size)

    d, run, tried = None, None, []
    if format == "auto" and max_error is not None:
        format, d, tried = _search(problem, max_error, progress)
    if on != "golden":
        progress(f"{format}: building and running the tensor core on {on}")
    if d is None or on != "golden":
        d, run = problem.multiply(format, on)
    error = relative_error(d, problem.reference)
    (m, n), mode, core = d.shape, problem.mode(format), problem.core(format)
    d = d.reshape(problem.a.shape[:-1] + problem.b.shape[:-1])
    if output is not None:
        save_array(output, d)
    return GemmResult(
        d=d, format=format, mode=str(mode), recipe=recipe if mode.scale == UE4M3 else None, on=on,
        m=m, n=n, k=problem.a.shape[-1], relative_error=error, non_finite=d.size - int(np.isfinite(d).sum()),
        max_error=max_error, passed=max_error is None or error <= max_error, tried=tried,
        cycles=run.cycles if run else None, utilisation=run.utilisation if run else None,
        cells=(core.rows, core.cols) if run else None, output=None if output is None else Path(output),
    )  # fmt: skip


def relative_error(d: np.ndarray, reference: np.ndarray) -> float:
    """The error is infinite if D lost a finite output, and NaN if the reference has none."""
    lost = total = compared = 0.0
    for rows in row_chunks(d.shape):
        finite = np.isfinite(reference[rows])
        got, exact = d[rows][finite], reference[rows][finite]
        if not np.isfinite(got).all():
            return inf
        compared += exact.size
        lost, total = hypot(lost, _norm(got - exact)), hypot(total, _norm(exact))
    if not compared:
        return nan
    if not total:
        return inf if lost else 0.0
    return lost / total


def _norm(values: np.ndarray) -> float:
    """The values are scaled first, so that no square overflows or vanishes."""
    largest = float(np.abs(values).max(initial=0))
    return largest * sqrt(np.square(values / largest).sum()) if largest else 0.0


def _dense_design(preset: str, overrides: Overrides) -> Design:
    design = Design.of(preset, overrides)
    for name in design.overrides:
        if not name.startswith("tensor_core."):
            raise InputError(f"gemm runs on tensor_core, so {name} would change nothing")
    if design.parameters("tensor_core").sparse:
        raise InputError("gemm multiplies dense matrices and prunes nothing; leave out tensor_core.sparse=true")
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
    return a, b


def _search(problem: _Problem, max_error: float, progress: Progress) -> tuple[str, np.ndarray, list[Attempt]]:
    """The search runs on the golden model, which gives the RTL's bits without a build for each family."""
    tried: list[Attempt] = []
    best: _Candidate | None = None
    for name in AUTO_FORMATS:
        progress(f"trying {name}")
        try:
            d, _ = problem.multiply(name, "golden")
        except InputError as refusal:
            tried.append(Attempt(name, None, str(refusal)))
            continue
        error = relative_error(d, problem.reference)
        tried.append(Attempt(name, error))
        if best is None or error < best.error:
            best = _Candidate(name, error, d)
        if error <= max_error:
            break
    if best is None:
        raise InputError(f"no format can run: {tried[0].note}")
    return best.format, best.d, tried


def _scaled(sums: np.ndarray, scale: float) -> np.ndarray:
    """The epilogue's FP32 multiply. The scale is rounded to FP32's precision, but may lie outside its range."""
    fraction, exponent = frexp(scale)
    alpha = np.float64(ldexp(float(np.float32(fraction)), exponent))
    with np.errstate(all="ignore"):
        return np.multiply(sums, alpha, out=np.empty(sums.shape, np.float32), dtype=np.float64, casting="same_kind")
