"""Whole steps of pre-training."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import gcd

import numpy as np

from ....common.table import Count, Row
from ...constants.calibration_file import Calibration
from ...constants.fitted_engines import TrainingEngine
from ...constants.fitting import FUSED_EXPERTS_RELEASE, OLD_RELEASE_WEIGHT
from ...training.job import Job, Layout, training_dtype
from ...training.memory import fits
from ...training.schedule import price_job, schedule
from .kind import Context, CountOrZero, Predictor, TableKind


class TrainingRow(Row):
    release: str | None = None
    gpus: Count
    model: str
    precision: str
    global_batch: Count
    micro_batch: Count = 1
    seq_tokens: Count
    tp: Count = 1
    pp: Count = 1
    cp: Count = 1
    vp: CountOrZero = 1
    ep: CountOrZero = 1
    fsdp: CountOrZero = 0

    @property
    def is_current(self) -> bool:
        """A row that names no release, or none in the form 26.06, is taken to have today's software."""
        found = re.search(r"(\d\d)[.,](\d\d?)(?!\d)", self.release or "")
        # A spreadsheet turns 25.10 into 25.1.
        return not found or (int(found[1]), int(found[2].ljust(2, "0"))) >= FUSED_EXPERTS_RELEASE


class Training(TableKind[TrainingRow]):
    name = "training"
    row = TrainingRow
    measured = ("step_s",)
    fits = (TrainingEngine,)
    is_governed = True

    def prepare(self, rows: Sequence[TrainingRow], context: Context) -> Predictor:
        priced = [(job, price_job(job)) for job in (job_of(row, context) for row in rows)]

        def predict(calibration: Calibration) -> np.ndarray:
            engine = calibration.get(TrainingEngine)
            return np.array([[schedule(job, work, engine).step_s] for job, work in priced])

        return predict

    def fold(self, row: TrainingRow) -> Hashable:
        return row.gpu, row.model, row.precision, row.gpus, row.tp, row.pp, row.cp, row.ep or 1

    def weights(self, row: TrainingRow) -> tuple[float, ...]:
        return (1.0 if row.is_current else OLD_RELEASE_WEIGHT,)


def job_of(row: TrainingRow, context: Context) -> Job:
    """The run took place, so it is never refused for memory. Rows don't say what was recomputed."""
    device, model = context.device(row.gpu), context.model(row.model)
    context.saw_context(model, row.seq_tokens)
    vp = max(1, row.vp) if row.pp > 1 else 1
    layout = Layout(row.gpus, row.tp, row.pp, row.cp, row.ep or 1, vp, micro_batch=row.micro_batch)
    layout = replace(layout, fsdp=gcd(row.fsdp or 1, layout.dp * layout.cp))
    dtype = training_dtype(device, row.precision)
    job = Job(model, device, dtype, row.global_batch, row.seq_tokens, layout, row.is_current)
    if fits(job):
        return job
    job = replace(job, layout=replace(layout, recompute="selective"))
    if not fits(job):
        context.note(model, f"Some rows on {device.name} seem not to fit in memory, and are priced as if they did.")
    return job
