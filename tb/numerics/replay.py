"""`replay`: recorded GPU outputs against the golden model or the RTL, bit for bit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...common.arguments import public_command
from ...common.errors import InputError, require_choice, require_range
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ...common.profiles import arithmetic_for
from ...golden.mma_sync import mma_sync_fp8
from ...golden.tensor_core import Product, compute
from ..benches.nvfp4_mac.bench import Nvfp4MacBench
from .products import ENGINES, core_for, on_mac, on_tensor_core
from .vector_files import Vectors, find_vector_files, load_vectors


@dataclass(frozen=True)
class FileReplay:
    path: Path
    mode: str
    profile: str
    total: int
    matched: int
    skipped: int
    note: str | None
    """The first mismatch, or why the file was skipped."""


@dataclass(frozen=True)
class ReplayResult:
    total: int
    """Outputs compared. Skipped ones are not among them."""
    matched: int
    skipped: int
    files: list[FileReplay]

    @property
    def passed(self) -> bool:
        return self.matched == self.total > 0


@dataclass(frozen=True)
class _Job:
    path: Path
    vectors: Vectors
    design: Design
    on: str
    limit: int | None


@public_command
def replay(
    paths: PathLike | Iterable[PathLike],
    *,
    on: str = "golden",
    limit: int | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> ReplayResult:
    """Replay the vector files in `paths`, at most `limit` outputs of each.

    They run on `tensor_core`; with any `nvfp4_mac` override, FP4 files run on that block.
    """
    require_choice("--on", on, ENGINES)
    require_range("--limit", 1 if limit is None else limit, 1)
    design = Design.of(preset, overrides)
    found = find_vector_files(paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths])
    jobs = [_Job(path, load_vectors(path), design, on, limit) for path in found]
    files = run_jobs(_replay_file, jobs, lambda file: progress(f"{file.path}: {file.matched} of {file.total} match"))
    total, matched, skipped = (sum(getattr(f, count) for f in files) for count in ("total", "matched", "skipped"))
    return ReplayResult(total, matched, skipped, files)


def _replay_file(job: _Job) -> FileReplay:
    vectors = job.vectors
    count = min(vectors.d.size, job.limit or vectors.d.size)
    summary = FileReplay(job.path, str(vectors.product.mode), vectors.profile, total=0, matched=0, skipped=0, note=None)
    if vectors.through_mma_sync and job.on != "golden":
        return replace(summary, skipped=count, note="measured through mma.sync, which has no RTL")
    got = np.concatenate([_compute(job, part).reshape(-1) for part in _covering(vectors.product, count)])[:count]
    wanted = vectors.d.reshape(-1)[:count]
    wrong = np.flatnonzero(got != wanted)
    note = None
    if len(wrong):
        index = [int(n) for n in np.unravel_index(wrong[0], vectors.d.shape)]
        note = f"d{index} is {got[wrong[0]]:#010x}, recorded {wanted[wrong[0]]:#010x}"
    return replace(summary, total=count, matched=count - len(wrong), note=note)


def _covering(product: Product, outputs: int) -> Iterator[Product]:
    """Whole jobs, then whole rows of the next one, that hold the first `outputs` outputs."""
    _, m, n = product.c.shape
    jobs, rows = divmod(-(-outputs // n), m)

    def part(which: slice, height: int) -> Product:
        a, b = product.a.select((which, slice(height))), product.b.select(which)
        return replace(product, a=a, b=b, c=product.c[which, :height])

    if jobs:
        yield part(slice(jobs), m)
    if rows:
        yield part(slice(jobs, jobs + 1), rows)


def _compute(job: _Job, product: Product) -> np.ndarray:
    if job.vectors.through_mma_sync:
        return mma_sync_fp8(product, job.vectors.profile)
    if arithmetic_for(job.vectors.profile, product.mode).family == "fp4" and job.design.overrides_of("nvfp4_mac"):
        bench = Nvfp4MacBench(job.design.parameters("nvfp4_mac"))
        if not bench.parameters.datapath.arithmetic.supports(product.mode):
            raise InputError(f"{job.path}: a cell with nvfp4_mac.scale={bench.parameters.scale} has no {product.mode}")
        if job.on != "golden":
            return on_mac(product, bench, job.on)
        return compute(product, bench.parameters.datapath)
    core = core_for(job.design, product.mode, job.vectors.profile)
    return compute(product, core.datapath) if job.on == "golden" else on_tensor_core(product, core, job.on).d
