"""A picture of a deployment: trays of GPUs, each with its pool, its worker and that worker's load."""

from collections.abc import Sequence
from itertools import zip_longest
from math import ceil
from typing import NamedTuple

from ...system_model.hardware.schema import System

# A compute tray of an NVL72 has two CPUs. A server's GPUs share one board.
_CPUS_PER_TRAY = 2
_CPX_PER_TRAY = 8
_POOL_NAMES = {"worker": "prefill and decode"}


class PoolShape(NamedTuple):
    role: str
    """It is "prefill", "decode", or "worker" for a pool that does both."""
    gpus_per_worker: int
    loads: Sequence[float | None]
    """Each worker's busy share of its time, where that is known."""
    is_cpx: bool = False


class GpuCell(NamedTuple):
    pool: str
    """A role, "cpx" or "idle"."""
    load: float | None = None
    starts_worker: bool = False
    label: str = "idle"


class Tray(NamedTuple):
    gpus: Sequence[GpuCell]
    cpx: Sequence[GpuCell]


class RackPicture(NamedTuple):
    trays: list[Tray]
    legend: dict[str, str]
    """What each pool's colour stands for."""
    has_loads: bool


def rack_picture(system: System, gpus: int, pools: Sequence[PoolShape], cpx_gpus: int = 0) -> RackPicture:
    """The GPUs that no worker takes stand idle. Workers fill the trays in order, since the model places none."""
    rack = system.parts.rack
    per_tray = max(1, _CPUS_PER_TRAY * rack.gpus // rack.cpus) if rack.cpus and system.parts.cpu else rack.gpus
    main = _cells([pool for pool in pools if not pool.is_cpx], gpus)
    cpx = _cells([pool for pool in pools if pool.is_cpx], cpx_gpus)
    trays = [Tray(*pair) for pair in zip_longest(_rows(main, per_tray), _rows(cpx, _CPX_PER_TRAY), fillvalue=())]
    counts = {name: sum(cell.pool == name for cell in (*main, *cpx)) for name in (*map(_colour, pools), "idle")}
    names = {_colour(pool): _pool_name(pool) for pool in pools}
    legend = {name: f"{names.get(name, name)}: {count:,} GPUs" for name, count in counts.items() if count}
    return RackPicture(trays, legend, any(cell.load is not None for cell in (*main, *cpx)))


def _colour(pool: PoolShape) -> str:
    return "cpx" if pool.is_cpx else pool.role


def _pool_name(pool: PoolShape) -> str:
    return _POOL_NAMES.get(pool.role, pool.role) + (" on CPX" if pool.is_cpx else "")


def _cells(pools: Sequence[PoolShape], gpus: int) -> list[GpuCell]:
    cells = []
    for pool in pools:
        for worker, load in enumerate(pool.loads):
            label = f"{_pool_name(pool)}, worker {worker}" + ("" if load is None else f": {load:.0%} busy")
            cells += [GpuCell(_colour(pool), load, n == 0, label) for n in range(pool.gpus_per_worker)]
    return cells + [GpuCell("idle")] * (gpus - len(cells))


def _rows(cells: list[GpuCell], size: int) -> list[list[GpuCell]]:
    return [cells[n * size : (n + 1) * size] for n in range(ceil(len(cells) / size))]
