"""Where a model's kernels run: on the golden SM, or on a build of the RTL that gives the same bits."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ....common.errors import InputError
from ....common.jobs import Progress
from ....common.parameters.sm import SmParameters
from ....common.presets import Design
from ....golden.fast import compute_fast
from ....golden.sm.kernels.kernel import Kernel, programs_of, run_kernels
from ...benches.sm.run import build_for, run_all_on_rtl
from ..sm_settings import TIMING_SETTINGS, kernel_sm, require_sm_settings, starts_in_hbm, unread_notes, unread_settings

_WIDE_ARRAY = {"rows": 4, "cols": 8}
_WIDE_FROM_BYTES = 16 << 20
"""With this many bytes of weights, a wider array saves more time in the run than it costs to compile."""
_REPORT_EVERY_S = 5.0


def model_sm(design: Design, on: str) -> SmParameters:
    """The golden model is fastest at the real width, and the RTL when it is narrow."""
    require_sm_settings(design)
    sm = kernel_sm(design, narrow=on != "golden")
    if not sm.exact:
        raise InputError("the timing build has no arithmetic, so it can pick no token; leave out sm.exact=false")
    if sm.pair or not sm.vector_lanes:
        raise InputError("run-model needs sm.pair=false and some sm.vector_lanes")
    return sm


class Engine:
    """It runs one pass after another over `weight_bytes` of weights, and adds up their cycles."""

    def __init__(self, design: Design, on: str, weight_bytes: int, progress: Progress) -> None:
        self._design, self._on, self._progress = design, on, progress
        self.sm = sm = model_sm(design, on)
        if on != "golden" and weight_bytes >= _WIDE_FROM_BYTES:
            sides = {side: size for side, size in _WIDE_ARRAY.items() if f"tensor_core.{side}" not in design.overrides}
            self.sm = replace(sm, tensor_core=replace(sm.tensor_core, **sides))
        self._cold = starts_in_hbm(sm, weight_bytes)
        self.cycles_by_kernel = Counter[str]()
        if on != "golden":
            progress("building the SM's simulator, which takes minutes the first time")
            build_for(self.sm)

    def run(self, kernels: list[Kernel], title: str) -> np.ndarray:
        """`title` begins each line of progress."""
        names = [kernel.name for kernel in kernels for _ in kernel.programs]
        reported_s, reported = time.monotonic(), 0

        def report(ended: int) -> None:
            nonlocal reported_s, reported
            if ended > reported and time.monotonic() - reported_s >= _REPORT_EVERY_S:
                reported_s, reported = time.monotonic(), ended
                self._progress(f"{title}: {ended} of {len(names)} kernels have run")

        if self._on == "golden":
            # One instruction is too small to share among threads.
            return run_kernels(kernels, multiply=partial(compute_fast, threads=1), on_progress=report)
        runs = run_all_on_rtl(programs_of(kernels), simulator=self._on, cold=self._cold, on_progress=report)
        for name, run in zip(names, runs, strict=True):
            self.cycles_by_kernel[name] += run.cycles
        return runs[-1].memory

    def notes(self) -> Iterator[str]:
        sm, given = self.sm, self._design.overrides
        # Whether a GEMM releases A early depends on its tile, so that setting may well be read.
        unread = unread_settings(sm, cold=self._cold) - {"sm.early_release"}
        unread |= {"tensor_core.sparse", *(name for name in given if name.startswith("sparse_compressor."))}
        if self._on == "golden":
            yield from unread_notes(given, unread | TIMING_SETTINGS, "on the golden model")
            return
        yield from unread_notes(given, unread, "on this run")
        real = Design.of(self._design.preset).parameters("sm").dot_products_per_cycle
        if sm.dot_products_per_cycle != real:
            yield (
                f"This SM does {sm.dot_products_per_cycle} dot products a cycle and the preset's does {real}, "
                "so these are not the real SM's cycles."
            )
