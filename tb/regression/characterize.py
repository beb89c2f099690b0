"""`characterize`: count each block's cycles in simulation, for the rack model."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...common.arguments import public_command
from ...common.blocks_file import BlocksFile, BlockTiming, UserDesign, shipped_blocks
from ...common.errors import CheckFailed, InputError, require_choice
from ...common.files import PathLike, require_writable
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Overrides
from ..benches.sm.kernel_figures.entry import with_kernel_figures
from ..benches.sm.timing import SmTiming
from ..catalog import BlockArguments, selected
from ..env.bench import Bench, Trace, repeats_to_fill
from ..env.ledger import Request, TestSpec
from ..env.run import run_bench
from ..sim.builds import SIMULATORS
from ..sim.cache import cached_json, source_digest
from ..sim.heartbeat import TIMEOUT_S, require_timeout
from ..sim.tools import find_tool
from ..user_rtl.design import RtlFiles, UserRtl, tolerance_for, verilog_for

_BURST_BEATS = 4  # a probe with fewer results times a latency, not a rate


@dataclass(frozen=True)
class _Job:
    bench: Bench
    user_rtl: UserRtl | None
    sim: str
    timeout_s: float
    repeats: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _Measurement:
    label: str
    probes: dict[str, Trace]


@public_command
def characterize(
    blocks: BlockArguments = (),
    *,
    output: PathLike | None = None,
    sim: str = "icarus",
    full_size: bool = False,
    kernels: bool = True,
    rtl: RtlFiles = (),
    top: str | None = None,
    port_map: PathLike | None = None,
    ulps: int | None = None,
    max_latency: int | None = None,
    timeout: float = TIMEOUT_S,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> BlocksFile:
    """Measure the blocks, and write `output` if it is given. The scoreboard checks every result on the way.

    Arrays are simulated small and scaled to their real size, unless `full_size`. `rtl` is never scaled.
    `timeout` is the seconds that one cycle may take. With `kernels`, our own SM also runs whole kernels, which always
    takes Verilator.
    """
    require_writable(output)
    require_choice("--sim", sim, SIMULATORS)
    require_timeout(timeout)
    with selected(blocks) as selection:
        design = selection.design(preset, overrides)
        benches, left_out = selection.benches_of(design), selection.left_out(design)
        for note in selection.setting_notes(design):
            progress(note)
        user_rtl = UserRtl.of(rtl, top, design, benches, [sim], port_map=port_map, ulps=ulps, max_latency=max_latency)
        targets = [bench.of(design, full_size=True) for bench in benches]
        if user_rtl is None:
            timings = _generated_timings(targets, sim, timeout, full_size, progress)
            if kernels and any(isinstance(target, SmTiming) for target in targets):
                timings["sm"] = with_kernel_figures(timings["sm"], design, progress)
        else:
            (target,) = targets
            job = _Job(target, user_rtl, sim, timeout)
            timings = {target.name: _user_timing(job, user_rtl, preset, full_size, progress)}
    result = BlocksFile(preset=preset, overrides=dict(design.overrides), blocks=timings, left_out=left_out)
    if output is not None:
        result.save(output)
    return result


def _generated_timings(
    targets: list[Bench], sim: str, timeout_s: float, full_size: bool, progress: Progress
) -> dict[str, BlockTiming]:
    """Measure the Verilog that the benches themselves generate."""
    benches = [target if full_size else target.shrunk() for target in targets]
    jobs = [_Job(variant, None, sim, timeout_s) for bench in benches for variant in bench.timed_variants()]
    measured = run_jobs(_measure, jobs, lambda result: progress(f"measured {result.label}"))
    timings = {}
    for target, bench in zip(targets, benches, strict=True):
        traces = [result.probes for job, result in zip(jobs, measured, strict=True) if job.bench.name == bench.name]
        timings[bench.name] = timing = bench.timing(target.parameters, traces)
        if not isinstance(timing, BlockTiming):
            raise InputError(f"the `timing` of {bench.name} must return a BlockTiming, not {timing!r:.60}")
    return timings


def _user_timing(job: _Job, user_rtl: UserRtl, preset: str, full_size: bool, progress: Progress) -> BlockTiming:
    """The user's design is the one build that the parameters choose. Any others keep our figures."""
    bench, builds = job.bench, len(job.bench.timed_variants())
    measured = _measure(job)
    # A burst that fits inside a deep pipeline says nothing of the rate that it sustains.
    bursts = {name: trace for name, trace in measured.probes.items() if len(trace.get("o", ())) >= _BURST_BEATS}
    repeats = {name: repeats_to_fill(trace) for name, trace in bursts.items()}
    if any(count > 1 for count in repeats.values()):
        measured = _measure(replace(job, repeats=repeats))
    progress(f"measured {user_rtl.top} as {measured.label}")
    timing = bench.timing(bench.parameters, [measured.probes] * builds)
    changes: dict[str, object] = {
        "user_rtl": UserDesign(top=user_rtl.top, build=bench.variant_settings(), ulps=user_rtl.tolerance.ulps)
    }
    if builds > 1:
        ours = shipped_blocks(preset).blocks.get(bench.name)
        if ours is None or full_size or ours.parameters | bench.variant_settings() != timing.parameters:
            ours = _generated_timings([bench], job.sim, job.timeout_s, full_size, progress)[bench.name]
        for table in ("rates", "cycles"):
            own = {key: value for key, value in getattr(timing, table).items() if key in bench.variant_figures()}
            changes[table] = getattr(ours, table) | own
        changes["scaled_from"] = ours.scaled_from
    return timing.model_copy(update=changes)


def _measure(job: _Job) -> _Measurement:
    """Simulation is deterministic, so a built-in block's build is measured once, whichever presets share it."""
    bench, tolerance = job.bench, tolerance_for(job.user_rtl)
    label = " ".join([bench.name, *bench.variant_words()])
    verilog = verilog_for(bench, job.user_rtl)

    def simulate() -> dict[str, Trace]:
        probes = bench.probes(np.random.default_rng(0))
        tests = [TestSpec(name, "probe", repeats=job.repeats.get(name, 1)) for name in probes]
        request = Request(
            bench, verilog.streams, tests, seed=1, transactions=0, tolerance=tolerance, timeout_s=job.timeout_s
        )
        outcome = run_bench(job.sim, verilog, request)
        if outcome.failure:
            raise CheckFailed(f"{label} failed while it was measured: {outcome.named_failure}")
        return {ledger.test: ledger.handshakes for ledger in outcome.ledgers}

    if not bench.is_built_in():
        return _Measurement(label, simulate())
    code = source_digest("common", "golden", "tb")
    inputs = (verilog.top, verilog.files, bench.block().key, tolerance, job.repeats, find_tool(job.sim), code)
    return _Measurement(label, cached_json(f"traces-{bench.name}", inputs, simulate))
