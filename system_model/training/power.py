"""The power of a job through its steps. Its GPUs work and wait together, so their swings add up."""

from math import ceil
from typing import NamedTuple

import numpy as np

from ..constants.assumed_energy import SETTLING_PERIODS
from ..constants.assumed_training import LEAST_TRACED_S, TRACED_STEPS
from ..hardware.schema import Parts
from ..power.draw import power_model
from ..power.facility import PowerTrace, power_trace
from ..power.wall import around_w
from .job import Job
from .schedule import BUBBLE, DATA_PARALLEL, OPTIMISER, Timing

_MOST_PERIODS = 1000


class Span(NamedTuple):
    start_s: float
    seconds: float
    watts: float
    """Above idle, as a mean over all the job's GPUs."""


def step_spans(job: Job, timing: Timing) -> list[Span]:
    """The stages start one after another and end likewise. All wait for the gradients, and then update."""
    power, stages, seconds = power_model(job.device), job.layout.pp, timing.seconds
    bubble_s, exchange_s, optimiser_s = seconds.get(BUBBLE, 0), seconds.get(DATA_PARALLEL, 0), seconds[OPTIMISER]
    passes_s = timing.step_s - bubble_s - exchange_s - optimiser_s
    passes_w = sum(timing.stage.run.draw(power, timing.stage.work))
    return [
        *(Span(bubble_s * index / max(stages - 1, 1), passes_s, passes_w / stages) for index in range(stages)),
        Span(timing.step_s - optimiser_s, optimiser_s, sum(timing.optimiser.run.draw(power, timing.optimiser.work))),
    ]


def gpu_power_w(job: Job, timing: Timing) -> float:
    above_idle_j = sum(span.seconds * span.watts for span in step_spans(job, timing))
    return power_model(job.device).idle_w + above_idle_j / timing.step_s


def training_trace(job: Job, timing: Timing, parts: Parts) -> PowerTrace:
    """A few whole steps at the wall, once the supplies' store has settled."""
    gpus, step_s = job.layout.gpus, timing.step_s
    traced = max(TRACED_STEPS, ceil(LEAST_TRACED_S / step_s))
    periods = 1 + min(ceil(SETTLING_PERIODS * parts.power.smoothing_s / (traced * step_s)), _MOST_PERIODS)
    steps, spans = periods * traced, np.array(step_spans(job, timing)) * (1, 1, gpus)
    bursts = (spans + np.outer(step_s * np.arange(steps), (1, 0, 0))[:, None]).reshape(-1, len(Span._fields))
    standing_w = gpus * (power_model(job.device).idle_w + sum(around_w(parts).values()))
    whole = power_trace([bursts], standing_w, steps * step_s, gpus, parts.power, periods)
    kept = len(whole.load_w) // periods
    return PowerTrace(whole.sample_s, whole.load_w[-kept:], whole.grid_w[-kept:])
