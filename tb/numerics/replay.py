"""`replay`: recorded GPU outputs against the golden model or the RTL, bit for bit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from ...common.arguments import public_command
from ...common.errors import InputError, require_choice, require_range
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ...common.profiles import arithmetic_for
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ...golden.mma_sync import mma_sync_fp8
from ...golden.tensor_core import Product, compute
from ..benches.nvfp4_mac.bench import Nvfp4MacBench
from ..user_rtl.options import RtlOptions, takes_rtl
from .products import ENGINES, core_for, on_mac, on_tensor_core
from .user_core import UserCore
from .vector_files import Vectors, find_vector_files, load_vectors


@dataclass(frozen=True)
class FileReplay:
    """The replay of one vector file."""

    path: Path
    mode: str
    profile: str
    total: int
    matched: int
    skipped: int
    note: str | None
    """The first mismatch, or why the file was skipped."""


@dataclass(frozen=True)
class ReplayResult(Result):
    """How many recorded outputs were reproduced bit for bit."""

    total: int
    """The outputs that were compared. Skipped ones are not among them."""
    matched: int
    skipped: int
    files: list[FileReplay]
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.matched == self.total > 0

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `files`."""
        return [row_of(file) for file in self.files]

    def _short_form(self) -> ShortForm:
        mismatched_first = sorted(self.to_rows(), key=lambda row: row["matched"] == row["total"])
        counts = ("total", "matched", "skipped")
        title = f"The replay {'passed' if self.passed else 'failed'}"
        return ShortForm(title, self._figures(*counts), mismatched_first, ("path", "mode", "profile", *counts, "note"))


@dataclass(frozen=True)
class _Job:
    path: Path
    vectors: Vectors
    design: Design
    on: str
    limit: int | None
    mine: UserCore | None


@public_command
@takes_rtl
def replay(
    paths: PathLike | Iterable[PathLike],
    *,
    on: str = "golden",
    limit: int | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
    **mine: Unpack[RtlOptions],
) -> ReplayResult:
    """Replay the vector files in `paths`, at most `limit` outputs of each.

    They run on `tensor_core`; with any `nvfp4_mac` override, FP4 files run on that block. A user's design gets the
    outputs of its own arithmetic and of the formats and values that it supports, and the others are skipped.
    """
    require_choice("--on", on, ENGINES)
    require_range("--limit", 1 if limit is None else limit, 1)
    design = Design.of(preset, overrides)
    found = find_vector_files(paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths])
    core = UserCore.of(mine, design, on)
    jobs = [_Job(path, load_vectors(path), design, on, limit, core) for path in found]
    files = run_jobs(_replay_file, jobs, lambda file: progress(f"{file.path}: {file.matched} of {file.total} match"))
    total, matched, skipped = (sum(getattr(f, count) for f in files) for count in ("total", "matched", "skipped"))
    return ReplayResult(total, matched, skipped, files, core.notes if core else [])


def _replay_file(job: _Job) -> FileReplay:
    vectors = job.vectors
    count = min(vectors.d.size, job.limit or vectors.d.size)
    summary = FileReplay(job.path, str(vectors.product.mode), vectors.profile, total=0, matched=0, skipped=0, note=None)
    if job.mine and (reason := _why_not_for(job.mine, vectors)):
        return replace(summary, skipped=count, note=reason)
    if vectors.through_mma_sync and (job.mine or job.on != "golden"):
        return replace(summary, skipped=count, note="measured through mma.sync, which has no RTL")
    got = np.concatenate([_compute(job, part).reshape(-1) for part in _covering(vectors.product, count)])[:count]
    wanted = vectors.d.reshape(-1)[:count]
    compared, note = np.ones(count, bool), None
    if job.mine:
        compared = job.mine.bench.comparable(vectors.product, vectors.d).reshape(-1)[:count]
        note = None if compared.all() else f"the skipped outputs have values that {job.mine.rtl.top} does not support"
    wrong, total = np.flatnonzero((got != wanted) & compared), int(compared.sum())
    if len(wrong):
        index = [int(n) for n in np.unravel_index(wrong[0], vectors.d.shape)]
        note = f"d{index} is {got[wrong[0]]:#010x}, recorded {wanted[wrong[0]]:#010x}"
    return replace(summary, total=total, matched=total - len(wrong), skipped=count - total, note=note)


def _why_not_for(mine: UserCore, vectors: Vectors) -> str | None:
    """Generations that sum a format alike, as Hopper and Blackwell do FP16, share their files."""
    mode, own = vectors.product.mode, mine.bench.datapath.arithmetic
    if refusal := mine.refusal(mode, vectors.product.a.k):
        return refusal.partition(";")[0]
    recorded = arithmetic_for(vectors.profile, mode)
    if any(getattr(recorded, key) != getattr(own, key) for key in ("block_k", "alignment_bits", "fp32_fraction_bits")):
        return f"{vectors.profile} sums in another way than the {mine.core.profile} profile that {mine.rtl.top} has"
    return None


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
    if job.mine:
        return job.mine.multiply(product)[0]
    if job.vectors.through_mma_sync:
        return mma_sync_fp8(product, job.vectors.profile)
    if arithmetic_for(job.vectors.profile, product.mode).family == "fp4" and job.design.overrides_of("nvfp4_mac"):
        bench = Nvfp4MacBench(job.design.parameters("nvfp4_mac"))
        if not bench.parameters.datapath.arithmetic.supports(product.mode):
            raise InputError(f"{job.path}: a cell with nvfp4_mac.scale={bench.parameters.scale} has no {product.mode}")
        if job.on != "golden":
            return on_mac(product, bench, job.on)[0]
        return compute(product, bench.parameters.datapath)
    core = core_for(job.design, product.mode, job.vectors.profile)
    return compute(product, core.datapath) if job.on == "golden" else on_tensor_core(product, core, job.on).d
