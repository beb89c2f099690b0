"""`system`: a system's derived peaks and totals, beside the published ones."""

from collections import Counter
from dataclasses import dataclass

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.errors import look_up
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..constants.calibration_file import Calibration, load_calibration
from ..costs.achieved import Transfer, achieved_transfers
from ..costs.device import Device
from ..hardware.catalog import load_system
from ..hardware.given_figures import unused_figures
from ..hardware.matrix_figures import macs_per_cycle
from ..hardware.measured import MeasuredChip
from ..hardware.notes import hardware_notes
from ..hardware.schema import Chip, Figure, System
from ..models.dtypes import BF16, FP8, NVFP4
from .options import SystemOptions

Peaks = dict[str, float | None]
"""PFLOPS by dtype; None where the GPU lacks it."""


@dataclass(frozen=True)
class Pool:
    """The GPUs of one type."""

    name: str
    preset: str
    gpus: int
    dense_pflops_per_gpu: Peaks
    sparse_pflops_per_gpu: Peaks

    def peaks(self) -> Peaks:
        """Both kinds, under keys such as "dense_fp8_pflops"."""
        kinds = {"dense": self.dense_pflops_per_gpu, "sparse": self.sparse_pflops_per_gpu}
        return {f"{kind}_{dtype}_pflops": kinds[kind][dtype] for kind in kinds for dtype in kinds[kind]}


@dataclass(frozen=True)
class Check:
    """A derived figure beside the published one."""

    derived: float | None
    published: float
    residual: float | None
    """`derived / published - 1`."""


@dataclass(frozen=True)
class SystemSummary(Result):
    """A system's derived peaks and totals, beside the published ones."""

    name: str
    description: str
    gpus: int
    """The GPUs of every type."""
    dense_pflops_per_gpu: Peaks
    """The peaks of the GPUs on NVLink. `pools` also has the prefill GPUs."""
    totals: dict[str, float]
    """The sums over the whole system. Those of links count both directions, as NVIDIA's do."""
    pools: dict[str, Pool]
    checks: dict[str, Check]
    transfers: dict[str, Transfer]
    """The transfers' times, as the calibrated model predicts them."""
    figures: dict[str, Figure]
    """The system file's figures, each with its status and source."""
    notes: tuple[str, ...]
    unused: list[str]
    """The figures of `blocks` that differ from the shipped ones and can change no answer, as BLOCK.FIGURE."""

    def to_rows(self) -> list[FlatRow]:
        """One row, so that those of many systems make a table. It leaves out `figures`."""
        return [row_of(self, without=("figures",))]

    def _short_form(self) -> ShortForm:
        peaks = {f"dense_pflops_per_gpu.{dtype}": peak for dtype, peak in self.dense_pflops_per_gpu.items()}
        totals = {f"totals.{name}": self.totals[name] for name in ("memory_tb", "memory_tb_per_s")}
        counts = Counter(figure.status for figure in self.figures.values())
        status = f"Its figures: {', '.join(f'{count} {status}' for status, count in counts.most_common())}."
        return ShortForm(f"{self.name}: {self.description}", self._figures("gpus") | peaks | totals, status=[status])


@keyword_front(SystemOptions)
def system(options: SystemOptions) -> SystemSummary:
    """A system's peaks and totals, beside the published ones. `name` is built in, or a TOML file.

    The entries of `blocks` replace the shipped measurements of those blocks; the rest stay.
    """
    return _summarise(load_system(options.name), given_blocks(options.blocks), load_calibration(options.calibration))


def _summarise(system: System, blocks: BlocksFile | None, calibration: Calibration) -> SystemSummary:
    parts = system.parts
    chips: dict[str, tuple[Chip, int]] = {"gpu": (parts.gpu, parts.rack.gpus)}
    if parts.prefill_gpu and parts.rack.prefill_gpus:
        chips["prefill_gpu"] = (parts.prefill_gpu, parts.rack.prefill_gpus)
    pools = {role: _pool(MeasuredChip(chip, blocks), count) for role, (chip, count) in chips.items()}

    totals: dict[str, float] = {}
    per_gpu: Peaks = {}
    for role, pool in pools.items():
        for key, pflops in pool.peaks().items():
            per_gpu[f"{role}_{key}"] = pflops
            if pflops is not None:
                totals[key] = totals.get(key, 0) + pool.gpus * pflops
    totals |= _datasheet_totals(system, list(chips.values()))

    # A blocks file may drop a mode whose peak is published; that row then has nothing derived.
    derived = dict.fromkeys(pools["gpu"].peaks()) | per_gpu | totals
    checks = {}
    for key, published in parts.published.items():
        value = look_up("published figure", key, derived)
        checks[key] = Check(value, published, None if value is None else value / published - 1)
    solved = [
        f"{pool.name}'s clock is solved from its dense NVFP4 peak, so that residual checks nothing."
        for role, pool in pools.items()
        if system.figures[f"{role}.clock_ghz"].status == "inferred" and f"{role}_dense_nvfp4_pflops" in checks
    ]
    return SystemSummary(
        name=system.name,
        description=system.description,
        gpus=sum(pool.gpus for pool in pools.values()),
        dense_pflops_per_gpu=pools["gpu"].dense_pflops_per_gpu,
        totals=totals,
        pools=pools,
        checks=checks,
        transfers=achieved_transfers(Device(system, blocks, calibration)),
        figures=system.figures,
        notes=(*hardware_notes(blocks, system), *solved, *calibration.notes()),
        unused=unused_figures(blocks, system, with_peaks=True),
    )


def _pool(measured: MeasuredChip, gpus: int) -> Pool:
    def peaks(suffix: str) -> Peaks:
        macs = {dtype.name: macs_per_cycle(measured, dtype.mode + suffix) for dtype in (NVFP4, FP8, BF16)}
        sm_cycles_per_s = measured.chip.sms * measured.clock_hz
        return {name: None if each is None else 2 * each * sm_cycles_per_s / 1e15 for name, each in macs.items()}

    return Pool(measured.chip.name, measured.chip.preset, gpus, peaks(""), peaks("_sparse"))


def _datasheet_totals(system: System, chips: list[tuple[Chip, int]]) -> dict[str, float]:
    gpu, cpu, rack = system.parts.gpu, system.parts.cpu, system.parts.rack
    totals = {}
    if gpu.fp64_tflops:
        totals["fp64_pflops"] = sum(count * (chip.fp64_tflops or 0) for chip, count in chips) / 1e3
    totals["memory_tb"] = sum(count * chip.memory_gb for chip, count in chips) / 1e3
    totals["memory_tb_per_s"] = sum(count * chip.memory_tb_per_s for chip, count in chips)
    totals["nvlink_tb_per_s"] = 2 * rack.gpus * gpu.nvlink_gb_per_s / 1e3
    totals["network_tb_per_s"] = 2 * rack.gpus * gpu.network_gb_per_s / 1e3
    totals["gpu_power_kw"] = sum(count * chip.power_w for chip, count in chips) / 1e3
    if cpu and rack.cpus:
        totals["c2c_tb_per_s"] = 2 * rack.cpus * cpu.c2c_gb_per_s / 1e3
        totals["cpu_cores"] = rack.cpus * cpu.cores
        totals["cpu_memory_tb"] = rack.cpus * cpu.memory_tb
        totals["fast_memory_tb"] = totals["memory_tb"] + totals["cpu_memory_tb"]
    return totals
