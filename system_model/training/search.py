"""Filling in what the user left open of a layout: the fastest choice that fits."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import isqrt
from typing import NamedTuple

from ...common.errors import InputError
from ..constants.fitted_engines import TrainingEngine
from ..constants.search import (
    LEAST_TOKENS_PER_CP_RANK,
    RECOMPUTE,
    TRAINING_MAX_STAGES,
    TRAINING_MICRO_BATCHES,
    TRAINING_TP,
    TRAINING_VP,
)
from ..models.layers.experts import MixtureOfExperts
from .job import Job, Layout
from .memory import fits, memory, usable_bytes
from .schedule import Totals, price_job, schedule


class Constraints(NamedTuple):
    """What the user fixed of a layout. None leaves the choice to the search."""

    tp: int | None = None
    pp: int | None = None
    cp: int | None = None
    ep: int | None = None
    vp: int | None = None
    fsdp: int | None = None
    micro_batch: int | None = None
    recompute: str | None = None

    @property
    def names_parallelism(self) -> bool:
        return any((self.tp, self.pp, self.cp, self.ep, self.fsdp))


def choose_layout(job: Job, given: Constraints) -> Job:
    """`job` gives all but the layout, of which only the GPU count is read."""
    engine = job.device.calibration.get(TrainingEngine)
    priced: dict[tuple[object, ...], tuple[Totals, Totals]] = {}

    def rank(each: Job) -> tuple[bool, float]:
        layout = each.layout
        key = layout.tp, layout.cp, layout.ep, layout.micro_batch, layout.recompute
        work = price_job(each, priced.get(key))
        priced[key] = work.layers, work.head
        return not each.divides_batch, schedule(each, work, engine).step_s

    fitting, too_large, faults = [], [], []
    for degrees in _choices(job, given):
        try:
            # Recomputing more than is needed only adds time.
            for recompute in [given.recompute] if given.recompute else RECOMPUTE:
                candidate = replace(job, layout=Layout(job.layout.gpus, **degrees, recompute=recompute))
                _require_batch(candidate, exactly=given.names_parallelism)
                if fits(candidate):
                    fitting.append(candidate)
                    break
                too_large.append(candidate)
        except InputError as fault:
            faults.append(fault)
    if fitting:
        return min(fitting, key=rank)
    if too_large:
        raise _too_large(min(too_large, key=lambda each: sum(memory(each))))
    if given.names_parallelism:
        raise faults[0]
    raise InputError(
        f"no layout divides {job.model.name} over {job.layout.gpus:,} GPUs; the simplest fails: {faults[0]}"
    )


def _choices(job: Job, given: Constraints) -> Iterator[dict[str, int]]:
    """The simplest comes first. Once any parallelism is named, only EP and the schedule are left to choose."""
    gpus, free = job.layout.gpus, not given.names_parallelism
    counts = {each.experts for each in job.model.sublayers if isinstance(each, MixtureOfExperts)}
    tps = TRAINING_TP if free else [given.tp or 1]
    pps = _divisors(gpus, min(TRAINING_MAX_STAGES, len(job.model.layers))) if free else [given.pp or 1]
    cps = [2**n for n in range(max(1, (job.seq // LEAST_TOKENS_PER_CP_RANK).bit_length()))] if free else [given.cp or 1]
    for tp, pp, cp in product(tps, pps, cps):
        if free and gpus % (tp * pp * cp):
            continue
        stage_gpus = max(1, gpus // pp)
        eps = [given.ep] if given.ep else _ep_choices(stage_gpus, min(counts, default=1), job.device.domain_gpus)
        vps = [given.vp] if given.vp else TRAINING_VP
        fsdps = {1, stage_gpus // tp} if free and pp == 1 else [given.fsdp or 1]
        micro_batches = [given.micro_batch] if given.micro_batch else TRAINING_MICRO_BATCHES
        for ep, vp, fsdp, micro_batch in product(eps, vps, sorted(fsdps), micro_batches):
            yield {"tp": tp, "pp": pp, "cp": cp, "ep": ep, "vp": vp, "fsdp": fsdp, "micro_batch": micro_batch}


def _ep_choices(stage_gpus: int, experts: int, domain_gpus: int) -> list[int]:
    """EP of 1, the widest inside a domain, and the widest of all, with and without an even split of the experts."""
    degrees = _divisors(stage_gpus, experts)
    even = [each for each in degrees if experts % each == 0]
    return sorted(
        {1} | {max(n for n in some if n <= limit) for some in (degrees, even) for limit in (domain_gpus, experts)}
    )


def _divisors(number: int, highest: int) -> list[int]:
    small = [n for n in range(1, isqrt(number) + 1) if number % n == 0]
    return sorted(n for n in {*small, *(number // n for n in small)} if n <= highest)


def _require_batch(job: Job, *, exactly: bool) -> None:
    dp, micro_batch = job.layout.dp, job.layout.micro_batch
    if dp * micro_batch > job.global_batch or (exactly and not job.divides_batch):
        raise InputError(f"dp x micro-batch = {dp:,} x {micro_batch} does not divide a batch of {job.global_batch:,}")


def _too_large(job: Job) -> InputError:
    held = memory(job)
    parts = ", ".join(f"{name} {size / 1e9:,.0f}" for name, size in held._asdict().items())
    return InputError(
        f"{job.model.name} does not fit: at best, on {job.layout} with recompute {job.layout.recompute}, a GPU needs "
        f"{sum(held) / 1e9:,.0f} GB ({parts}) and can use {usable_bytes(job) / 1e9:,.0f}; "
        "add GPUs, or split the model further"
    )
