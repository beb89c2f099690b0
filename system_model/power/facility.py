"""From what the parts draw to what the building must supply and cool."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...common.csv_file import write_csv
from ...common.files import PathLike
from ..constants.assumed_energy import POWER_SAMPLE_S, STORE_TOP_UP_SLOWDOWN
from ..hardware.schema import Power

_MOST_SAMPLES = 1_000_000
SUMMARY_SAMPLES = 400
"""A result holds its trace thinned to this many samples."""


@dataclass(frozen=True)
class PowerTrace:
    """Mean watts at the wall over each `sample_s`."""

    sample_s: float
    load_w: list[float]
    grid_w: list[float]
    """What the grid supplies, after smoothing by stored energy."""

    def thinned(self, most: int) -> "PowerTrace":
        """Fewer and longer samples that hold the same energy."""
        count = min(most, len(self.load_w))
        edges = np.linspace(0, len(self.load_w), count + 1)

        def means(watts: list[float]) -> list[float]:
            sums = np.interp(edges, np.arange(len(watts) + 1), np.concatenate([[0], np.cumsum(watts)]))
            return (np.diff(sums) / edges[1]).tolist()

        return PowerTrace(self.sample_s * float(edges[1]), means(self.load_w), means(self.grid_w))


def write_power(path: PathLike, trace: PowerTrace) -> None:
    samples = enumerate(zip(trace.load_w, trace.grid_w, strict=True))
    rows = ((f"{n * trace.sample_s:.6f}", trace.sample_s, f"{load:.3f}", f"{grid:.3f}") for n, (load, grid) in samples)
    write_csv(path, ("start_s", "seconds", "load_w", "grid_w"), rows)


def power_trace(
    bursts: Iterable[np.ndarray], standing_w: float, duration_s: float, gpus: int, power: Power, periods: int = 1
) -> PowerTrace:
    """Each of `bursts` has rows of start, seconds and watts, which come on top of `standing_w`.

    A load that repeats gets a whole number of samples in each of its `periods`.
    """
    samples = periods * int(np.clip(np.ceil(duration_s / periods / POWER_SAMPLE_S), 1, _MOST_SAMPLES // periods))
    edges, sample_s = np.linspace(0, duration_s, samples + 1), duration_s / samples
    joules = np.full(samples, standing_w * sample_s)
    for start_s, seconds, watts in (each.T for each in bursts if len(each)):
        moments = np.concatenate([start_s, start_s + seconds])
        order = np.argsort(moments, kind="stable")
        moments, drawn_w = moments[order], np.cumsum(np.concatenate([watts, -watts])[order])
        so_far_j = np.concatenate([[0], np.cumsum(drawn_w[:-1] * np.diff(moments))])
        joules += np.diff(np.interp(edges, moments, so_far_j))
    load_w = (joules / sample_s / power.supply_efficiency).tolist()
    return PowerTrace(sample_s, load_w, smoothed(load_w, sample_s, power.stored_j_per_gpu * gpus, power.smoothing_s))


def smoothed(load_w: list[float], sample_s: float, capacity_j: float, smoothing_s: float) -> list[float]:
    """The grid follows the load's moving mean and tops the store up to half. The store makes up the rest, if it can."""
    follow = min(sample_s / smoothing_s, 1)
    grid_w, mean_w, stored_j, peak_w = [], load_w[0], capacity_j / 2, 0.0
    for watts in load_w:
        mean_w += follow * (watts - mean_w)
        # Topping up must not make a peak of its own.
        peak_w = max(peak_w, watts)
        wanted_w = min(max(mean_w + (capacity_j / 2 - stored_j) * follow / STORE_TOP_UP_SLOWDOWN / sample_s, 0), peak_w)
        after_j = min(max(stored_j + (wanted_w - watts) * sample_s, 0), capacity_j)
        grid_w.append(watts + (after_j - stored_j) / sample_s)
        stored_j = after_j
    return grid_w


def coolant_litres_per_min(heat_w: float, power: Power) -> float:
    return 60 * heat_w / (1e3 * power.coolant_kj_per_litre_k * power.coolant_rise_k)
