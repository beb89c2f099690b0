"""`characterize`: count each block's cycles in simulation, for the rack model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Unpack

import numpy as np

from ...common.arguments import public_command
from ...common.blocks_file import BlocksFile, BlockTiming, UserDesign, shipped_blocks
from ...common.errors import CheckFailed, InputError, require_choice
from ...common.files import PathLike, require_writable
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ..benches.sm.kernel_figures.entry import with_kernel_figures
from ..benches.sm.timing import SmTiming
from ..catalog import BlockArguments, selected
from ..env.bench import Bench, Trace
from ..env.ledger import Request, TestSpec
from ..env.rates import times_to_settle
from ..env.run import run_bench
from ..sim.builds import SIMULATORS
from ..sim.cache import cached_json, source_digest
from ..sim.heartbeat import TIMEOUT_S, require_timeout
from ..sim.kept_logs import keep_log
from ..sim.tools import find_tool
from ..user_rtl.design import UserRtl, tolerance_for, verilog_for
from ..user_rtl.options import RtlOptions, takes_rtl
from .array_size import sized

_BURST_BEATS = 4  # a probe with fewer results times a latency, not a rate


@dataclass(frozen=True)
class _Job:
    bench: Bench
    user_rtl: UserRtl | None
    sim: str
    timeout_s: float
    times: dict[str, int] = field(default_factory=dict)
    """The probes that are made longer, and by what factor."""


@dataclass(frozen=True)
class _Measurement:
    label: str
    probes: dict[str, Trace]


@public_command
@takes_rtl
def characterize(
    blocks: BlockArguments = (),
    *,
    output: PathLike | None = None,
    sim: str = "icarus",
    full_size: bool = False,
    kernels: bool = True,
    timeout: float = TIMEOUT_S,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
    **mine: Unpack[RtlOptions],
) -> BlocksFile:
    """Measure the blocks, and write `output` if it is given. The scoreboard checks every result on the way.

    Arrays are simulated small and scaled to their real size, unless `full_size`. A size in `overrides` is the real
    one, except that a small array in `rtl` stands for the preset's unless `full_size`.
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
        user_rtl = UserRtl.of(mine, design, benches, [sim])
        if user_rtl:
            design, benches, left_out = user_rtl.design, [type(user_rtl.bench)], {}
            for note in user_rtl.notes:
                progress(note)
        targets = [user_rtl.bench] if user_rtl else [bench.of(design, full_size=True) for bench in benches]
        sizes = {
            bench.name: sized(bench, design, is_users=user_rtl is not None, full_size=full_size) for bench in benches
        }
        if user_rtl is None:
            timings = _generated_timings(targets, sim, timeout, full_size, progress)
            if kernels and any(isinstance(target, SmTiming) for target in targets):
                timings["sm"] = with_kernel_figures(timings["sm"], design, progress)
        else:
            (bench,) = targets
            if full_size and not bench.array_size:
                progress(f"--full-size has no effect: your {bench.name} is always measured at its own size")
            design = sizes[bench.name].design
            timings = {bench.name: _user_timing(_Job(bench, user_rtl, sim, timeout), user_rtl, design, progress)}
    timings = {name: timing.model_copy(update={"sizing": sizes[name].sizing}) for name, timing in timings.items()}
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


def _user_timing(job: _Job, user_rtl: UserRtl, design: Design, progress: Progress) -> BlockTiming:
    """The entry for `design`. The user's RTL is the one build that the parameters choose, and any others are ours."""
    bench, target = job.bench, job.bench.of(design, full_size=True)
    # Our own pipelines are short and have no reserves, but this one may keep up a burst that it cannot sustain.
    probes = _measure(job).probes
    times = {name: times_to_settle(probes[name]) for name in _rate_probes(bench, probes)}
    measured = _measure(replace(job, times=times))
    progress(f"measured {user_rtl.top} as {measured.label}")
    timing, unscaled = (_build_timing(bench, size, measured) for size in (target, bench))
    own_rates = None if timing == unscaled else _of_build(unscaled.rates, bench)
    mine = UserDesign(
        top=user_rtl.top, build=bench.variant_settings(), ulps=user_rtl.tolerance.ulps, rates=own_rates,
        checked_against=user_rtl.checked_against, not_tested=user_rtl.not_tested,
    )  # fmt: skip
    rates, cycles = dict(timing.rates), dict(timing.cycles)
    for build, ours in _other_builds(job, target, design.preset, progress):
        rates |= _of_build(ours.rates, build)
        cycles |= _of_build(ours.cycles, build)
    return timing.model_copy(update={"rates": rates, "cycles": cycles, "user_rtl": mine})


def _rate_probes(bench: Bench, probes: dict[str, Trace]) -> Sequence[str]:
    """Only a plain pipeline, from `i` to `o`, is sure to take a longer probe that its bench did not ask for."""
    plain = [name for name, trace in probes.items() if trace.keys() == {"i", "o"}]
    return bench.rate_probes or [name for name in plain if len(probes[name]["o"]) >= _BURST_BEATS]


def _other_builds(job: _Job, target: Bench, preset: str, progress: Progress) -> list[tuple[Bench, BlockTiming]]:
    """Each build that the user did not supply, with an entry that has its figures.

    That is the shipped one, unless a setting has changed the build's hardware.
    """
    builds = [build for build in target.timed_variants() if build.variant_settings() != target.variant_settings()]
    shipped = []
    if builds and target.is_built_in():
        shipped = [build.block().key for build in target.of(Design.of(preset), full_size=True).timed_variants()]
    kept = [build for build in builds if build.block().key in shipped]
    changed = [build for build in builds if build not in kept]
    jobs = [_Job(build.shrunk(), None, job.sim, job.timeout_s) for build in changed]
    measured = run_jobs(_measure, jobs, lambda result: progress(f"measured {result.label}"))
    return [(build, shipped_blocks(preset).blocks[target.name]) for build in kept] + [
        (build, _build_timing(build.shrunk(), build, result)) for build, result in zip(changed, measured, strict=True)
    ]


def _build_timing(bench: Bench, target: Bench, measured: _Measurement) -> BlockTiming:
    """An entry from one build's probes. Of its rates and cycles, only those of that build have a meaning."""
    return bench.timing(target.parameters, [measured.probes] * len(bench.timed_variants()))


def _of_build(figures: dict[str, float], build: Bench) -> dict[str, float]:
    return {key: value for key, value in figures.items() if key in build.variant_figures()}


def _measure(job: _Job) -> _Measurement:
    """Simulation is deterministic, so a built-in block's build is measured once, whichever presets share it."""
    bench, tolerance = job.bench, tolerance_for(job.user_rtl)
    label = " ".join([bench.name, *bench.variant_words()])
    verilog = verilog_for(bench, job.user_rtl)

    def simulate() -> dict[str, Trace]:
        probes = bench.probes(np.random.default_rng(0))
        tests = [TestSpec(name, "probe", times=job.times.get(name, 1)) for name in probes]
        request = Request(
            bench, verilog.streams, tests, seed=1, transactions=0, tolerance=tolerance, timeout_s=job.timeout_s
        )
        outcome = run_bench(job.sim, verilog, request)
        if outcome.failure:
            log = keep_log(f"{verilog.name}-{job.sim}", outcome.log)
            raise CheckFailed(f"{label} failed while it was measured: {outcome.named_failure}\nLog: {log}")
        return {ledger.test: ledger.handshakes for ledger in outcome.ledgers}

    if not bench.is_built_in() or (job.user_rtl and not job.user_rtl.is_self_contained):
        return _Measurement(label, simulate())
    code = source_digest("common", "golden", "tb")
    design = (verilog.top, verilog.files, verilog.flags, verilog.reset_cycles, vars(bench).get("contract"))
    inputs = (*design, bench.block().key, tolerance, job.times, find_tool(job.sim), code)
    return _Measurement(label, cached_json(f"traces-{bench.name}", inputs, simulate))
