"""`characterize`: count each block's cycles in simulation, for the rack model."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.blocks_file import BlocksFile
from ...common.errors import CheckFailed, InputError, require_choice
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ..catalog import bench_for, chosen_blocks
from ..env.bench import Bench, Trace
from ..env.ledger import Request, TestSpec
from ..env.run import run_bench
from ..sim.builds import SIMULATORS
from ..sim.cache import cached_build, source_digest
from ..sim.tools import find_tool
from .design_source import RtlFiles, UserRtl, design_for


@dataclass(frozen=True)
class _Job:
    block: str
    bench: Bench
    user_rtl: UserRtl | None
    sim: str


def characterize(
    blocks: str | Iterable[str] = (),
    *,
    output: PathLike | None = None,
    sim: str = "icarus",
    full_size: bool = False,
    rtl: RtlFiles = (),
    top: str | None = None,
    port_map: PathLike | None = None,
    ulps: int | None = None,
    max_latency: int | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> BlocksFile:
    """Measure the blocks, and write `output` if it is given. The scoreboard checks every result on the way.

    Arrays are simulated small and scaled to their real size, unless `full_size`.
    """
    require_choice("--sim", sim, SIMULATORS)
    design = Design.of(preset, overrides)
    names = chosen_blocks(design, blocks)
    user_rtl = UserRtl.of(rtl, top, design, names, port_map=port_map, ulps=ulps, max_latency=max_latency)
    targets = {name: bench_for(design, name, full_size=True) for name in names}
    benches = {name: bench if full_size or user_rtl else bench.shrunk() for name, bench in targets.items()}
    jobs = [_Job(name, variant, user_rtl, sim) for name, bench in benches.items() for variant in bench.variants()]
    if user_rtl and len(jobs) > 1:
        raise InputError(f"{names[0]} is measured in {len(jobs)} builds, and --rtl can stand for only one")

    measured = run_jobs(_measure, jobs, lambda result: progress(f"measured {result[0]}"))
    timings = {}
    for name, bench in benches.items():
        traces = [probes for job, (_, probes) in zip(jobs, measured, strict=True) if job.block == name]
        timings[name] = bench.timing(targets[name].parameters, traces)
    result = BlocksFile(preset=preset, overrides=dict(design.overrides), blocks=timings)
    if output is not None:
        result.save(output)
    return result


def _measure(job: _Job) -> tuple[str, dict[str, Trace]]:
    """Simulation is deterministic, so a build that several presets share is measured once."""
    label = " ".join([job.block, *job.bench.variant_words()])
    verilog = design_for(job.block, job.bench, job.user_rtl)

    def simulate(folder: Path) -> None:
        tests = [TestSpec(name, "probe") for name in job.bench.probes(np.random.default_rng(0))]
        outcome = run_bench(job.sim, verilog, Request(job.bench, verilog.streams, tests, seed=1, transactions=0))
        if outcome.failure:
            raise CheckFailed(f"{label} failed while it was measured: {outcome.failure}")
        (folder / "traces.json").write_text(json.dumps({ledger.test: ledger.handshakes for ledger in outcome.ledgers}))

    inputs = (
        verilog.top,
        verilog.files,
        job.bench.block().key,
        find_tool(job.sim),
        source_digest("common", "golden", "tb"),
    )
    return label, json.loads((cached_build(f"traces-{job.block}", inputs, simulate) / "traces.json").read_text())
