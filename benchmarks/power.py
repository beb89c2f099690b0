"""The tables of docs/architecture/power.md that no fit prints: sustained GEMMs, and smoothing in training.

power.py DATA
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from comparison import table

from bit2rack import train
from bit2rack.system_model.calibration.predict import context_for
from bit2rack.system_model.costs.gemm import gemm
from bit2rack.system_model.costs.operations.compute import Matmul
from bit2rack.system_model.costs.slowing import clocked_seconds
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.models.dtypes import BF16, FP8, NVFP4, Dtype
from bit2rack.system_model.power.draw import power_model
from bit2rack.system_model.power.facility import smoothed
from bit2rack.system_model.power.governor import Demand, govern
from bit2rack.system_model.power.wall import wall_w

SHAPE = (16384, 8192, 16384)
JOBS: dict[str, dict[str, Any]] = {
    "Llama-3.1-8B on 8 H100": {"model": "llama-3.1-8b", "system": "h100", "gpus": 8, "fsdp": 8, "global_batch": 32},
    "Llama-3.1-405B on 576 Rubin": {"model": "llama-3.1-405b", "gpus": 576, "global_batch": 1152, "seq": 8192},
    "DeepSeek-R1 on 576 Rubin": {"model": "deepseek-r1", "gpus": 576, "global_batch": 4608},
    "Llama-3.1-405B on 9,216 Rubin, a small batch": {"model": "llama-3.1-405b", "gpus": 9216, "global_batch": 1152},
}
BUSY_SHARE = 0.8
"""A sample of the measured trace counts as training if it has this share of the trace's peak."""


def sustained() -> None:
    context = context_for(None, None, None)

    def cells(gpu: str, dtype: Dtype) -> str:
        device, matmul = context.device(gpu), Matmul("", "", *SHAPE, dtype)
        if dtype.mode not in device.peak_flops:
            return ""
        free, alone = (gemm(device, *SHAPE, dtype, alone=each) for each in (False, True))
        run = govern(power_model(device), Demand(matmul.work(device), clocked_seconds([(free, 1)])), free.seconds, 1)
        return f"{matmul.flops / run.seconds / 1e12:,.0f} ({alone.seconds / run.seconds - 1:+.0%})"

    dtypes = (BF16, FP8, NVFP4)
    rows = ([gpu.upper(), *(cells(gpu, dtype) for dtype in dtypes)] for gpu in ("h100", "b200", "gb200"))
    table(["TFLOPS at the limit", *(dtype.name.upper() for dtype in dtypes)], rows)


def swing_cells(load_w: np.ndarray, grid_w: np.ndarray) -> list[str]:
    mean_w = load_w.mean()
    shares = (load_w.min() / mean_w, load_w.max() / mean_w)
    changes = (grid_w.max() / load_w.max() - 1, np.ptp(grid_w) / np.ptp(load_w) - 1, grid_w.mean() / mean_w - 1)
    return [*(f"{share:.0%}" for share in shares), *(f"{change:+z.0%}" for change in changes)]


def smoothing(data: Path, scratch: Path) -> None:
    parts = load_system("h100").parts
    time_s, gpu_w = np.loadtxt(data / "measured/power/h100_training_trace.csv", delimiter=",", skiprows=1).T[:2]
    busy = np.flatnonzero(gpu_w > BUSY_SHARE * gpu_w.max())
    breaks = np.flatnonzero(np.diff(busy) > 1)
    longest = max(np.split(busy, breaks + 1), key=len)

    def measured(first: int, last: int) -> list[str]:
        load_w = [wall_w(parts, watts) for watts in gpu_w[first:last]]
        sample_s = float(np.median(np.diff(time_s)))
        grid_w = smoothed(load_w, sample_s, parts.power.stored_j_per_gpu, parts.power.smoothing_s)
        return ["", *swing_cells(np.array(load_w), np.array(grid_w))]

    rows = [
        ["Measured on 8 H100, between its pauses", *measured(longest[0], longest[-1])],
        ["Measured on 8 H100, with its pauses", *measured(busy[0], busy[-1])],
    ]
    for name, job in JOBS.items():
        step = train(**job, power_csv=scratch)
        load_w, grid_w = np.loadtxt(scratch, delimiter=",", skiprows=1).T[2:]
        rows.append([name, f"{step.step_s:.1f}", *swing_cells(load_w, grid_w)])
    table(["Job", "Step, s", "Trough", "Peak", "Peak, smoothed", "Swing, smoothed", "Mean, smoothed"], rows)


if __name__ == "__main__":
    sustained()
    with TemporaryDirectory() as folder:
        smoothing(Path(sys.argv[1]), Path(folder, "power.csv"))
