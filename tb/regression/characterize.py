"""`characterize`: count each block's cycles in simulation, for the rack model."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...common.blocks_file import BlocksFile, BlockTiming, UserDesign, shipped_blocks
from ...common.errors import CheckFailed, require_choice
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ..catalog import bench_for, chosen_blocks
from ..env.bench import Bench, Trace, repeats_to_fill
from ..env.ledger import Request, TestSpec
from ..env.run import run_bench
from ..sim.builds import SIMULATORS
from ..sim.cache import cached_build, source_digest
from ..sim.tools import find_tool
from .design_source import RtlFiles, UserRtl, design_for, leeway_for

_BURST_BEATS = 4  # a probe with fewer results times a latency, not a rate


@dataclass(frozen=True)
class _Job:
    block: str
    bench: Bench
    user_rtl: UserRtl | None
    sim: str
    repeats: dict[str, int] = field(default_factory=dict)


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

    Arrays are simulated small and scaled to their real size, unless `full_size`. `rtl` is never scaled.
    """
    require_choice("--sim", sim, SIMULATORS)
    design = Design.of(preset, overrides)
    names = chosen_blocks(design, blocks)
    user_rtl = UserRtl.of(rtl, top, design, names, [sim], port_map=port_map, ulps=ulps, max_latency=max_latency)
    targets = {name: bench_for(design, name, full_size=True) for name in names}
    if user_rtl is None:
        timings = _our_timings(targets, sim, full_size, progress)
    else:
        ((name, bench),) = targets.items()
        timings = {name: _user_timing(_Job(name, bench, user_rtl, sim), user_rtl, preset, full_size, progress)}
    result = BlocksFile(preset=preset, overrides=dict(design.overrides), blocks=timings)
    if output is not None:
        result.save(output)
    return result


def _our_timings(targets: dict[str, Bench], sim: str, full_size: bool, progress: Progress) -> dict[str, BlockTiming]:
    benches = {name: bench if full_size else bench.shrunk() for name, bench in targets.items()}
    jobs = [_Job(name, variant, None, sim) for name, bench in benches.items() for variant in bench.variants()]
    measured = run_jobs(_measure, jobs, lambda result: progress(f"measured {result[0]}"))
    timings = {}
    for name, bench in benches.items():
        traces = [probes for job, (_, probes) in zip(jobs, measured, strict=True) if job.block == name]
        timings[name] = bench.timing(targets[name].parameters, traces)
    return timings


def _user_timing(job: _Job, user_rtl: UserRtl, preset: str, full_size: bool, progress: Progress) -> BlockTiming:
    """The user's design is the one build that the parameters choose. Any others keep our figures."""
    bench, builds = job.bench, len(job.bench.variants())
    label, probes = _measure(job)
    # A burst that fits inside a deep pipeline says nothing of the rate that it sustains.
    repeats = {
        name: repeats_to_fill(trace) for name, trace in probes.items() if len(trace.get("o", ())) >= _BURST_BEATS
    }
    if any(count > 1 for count in repeats.values()):
        label, probes = _measure(replace(job, repeats=repeats))
    progress(f"measured {user_rtl.top} as {label}")
    timing = bench.timing(bench.parameters, [probes] * builds)
    changes: dict[str, object] = {
        "user_rtl": UserDesign(top=user_rtl.top, build=bench.variant_settings(), ulps=user_rtl.leeway.ulps)
    }
    if builds > 1:
        ours = shipped_blocks(preset).blocks[job.block]
        if full_size or ours.parameters | bench.variant_settings() != timing.parameters:
            ours = _our_timings({job.block: bench}, job.sim, full_size, progress)[job.block]
        for table in ("rates", "cycles"):
            own = {key: value for key, value in getattr(timing, table).items() if key in bench.variant_figures()}
            changes[table] = getattr(ours, table) | own
        changes["scaled_from"] = ours.scaled_from
    return timing.model_copy(update=changes)


def _measure(job: _Job) -> tuple[str, dict[str, Trace]]:
    """Simulation is deterministic, so a build that several presets share is measured once."""
    label = " ".join([job.block, *job.bench.variant_words()])
    verilog = design_for(job.block, job.bench, job.user_rtl)

    def simulate(folder: Path) -> None:
        probes = job.bench.probes(np.random.default_rng(0))
        tests = [TestSpec(name, "probe", repeats=job.repeats.get(name, 1)) for name in probes]
        request = Request(job.bench, verilog.streams, tests, seed=1, transactions=0, leeway=leeway_for(job.user_rtl))
        outcome = run_bench(job.sim, verilog, request)
        if outcome.failure:
            raise CheckFailed(f"{label} failed while it was measured: {outcome.failure}")
        (folder / "traces.json").write_text(json.dumps({ledger.test: ledger.handshakes for ledger in outcome.ledgers}))

    inputs = (
        verilog.top,
        verilog.files,
        job.bench.block().key,
        leeway_for(job.user_rtl),
        job.repeats,
        find_tool(job.sim),
        source_digest("common", "golden", "tb"),
    )
    return label, json.loads((cached_build(f"traces-{job.block}", inputs, simulate) / "traces.json").read_text())
