"""`verify`: each block's pyuvm tests, by configuration, simulator and seed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress, count, product
from pathlib import Path
from typing import Unpack

from ...common.arguments import public_command
from ...common.errors import InputError, require_choice, require_counts, require_range
from ...common.files import PathLike, require_writable
from ...common.jobs import Progress, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ..catalog import BlockArguments, Selection, selected
from ..env.bench import Bench
from ..env.ledger import ALL_TESTS, TestSpec, everyday_tests
from ..sim.builds import SIMULATORS
from ..sim.heartbeat import TIMEOUT_S, require_timeout
from ..sim.resume import run_resumable
from ..user_rtl.design import UserRtl
from ..user_rtl.options import RtlOptions, takes_rtl
from .junit import Case, write_junit
from .results import Run, VerifyResult
from .run import Job, RunReport, simulate
from .run_files import with_files_kept
from .triage import causes_of, checked_across_simulators, checked_against_repeat

_MOST_SEEDS = 100_000


@public_command
@takes_rtl
def verify(
    blocks: BlockArguments = (),
    *,
    sim: str | Iterable[str] = SIMULATORS,
    seed: int = 1,
    seeds: int = 1,
    test: str = ALL_TESTS,
    tests_per_seed: int | None = None,
    repeat_every: int | None = None,
    transactions: int | None = None,
    variants: bool = False,
    full_size: bool = False,
    waves: PathLike | None = None,
    junit: PathLike | None = None,
    logs: PathLike | None = None,
    timeout: float = TIMEOUT_S,
    preset: str | Iterable[str] = DEFAULT_PRESET,
    overrides: Overrides = (),
    scheduler: str | None = None,
    resume: bool = False,
    progress: Progress = silent,
    **mine: Unpack[RtlOptions],
) -> VerifyResult:
    """Test the RTL of blocks against their golden models.

    Run the tests whose names match a glob in `test`, for `seeds` seeds from `seed` on.

    A block is given by its name, or by the Python file that defines it.
    `variants` runs every build of a block and not just the chosen one. `waves` is a folder for VCD files.
    With `tests_per_seed`, the seeds take the tests in turn. A seed that `repeat_every` divides is run twice.
    With no filter, the first seed also gets the endurance tests. `timeout` is the seconds that one cycle may take.
    Each run leaves its simulator's log and its transactions in the folder `logs`, or else in the cache.
    """
    require_writable(junit, logs and Path(logs, "run.log"))
    presets = _distinct(preset) or [DEFAULT_PRESET]
    simulators = _distinct(sim) or list(SIMULATORS)
    for simulator in simulators:
        require_choice("--sim", simulator, SIMULATORS)
    require_range("--seed", seed, 0)
    require_timeout(timeout)
    chosen = everyday_tests(test)
    require_range("--transactions", 1 if transactions is None else transactions, 1)
    require_counts(
        _MOST_SEEDS, **{"--seeds": seeds, "--tests-per-seed": tests_per_seed, "--repeat-every": repeat_every}
    )

    with selected(blocks) as selection:
        selection.check_job_options(scheduler, resume, progress)
        jobs, left_out, notes = [], {}, []
        for design, benches in _benches_by_design(selection, presets, overrides):
            left_out |= selection.left_out(design)
            for note in selection.setting_notes(design):
                progress(note)
            user_rtl = UserRtl.of(mine, design, benches, simulators)
            if user_rtl and variants:
                raise InputError("--rtl is one build, so it cannot go with --variants; choose the build with --set")
            full_size = full_size or user_rtl is not None
            if user_rtl:
                design, builds = user_rtl.design, [user_rtl.bench]
                notes += [*user_rtl.notes, *user_rtl.check_job_options(scheduler, resume)]
            else:
                builds = [bench.of(design, full_size=full_size) for bench in benches]
            if variants:
                builds = [variant for build in builds for variant in build.variants()]
            # Icarus is slow, so it gets the endurance tests only where a user's design would otherwise escape them.
            enduring = "icarus" if user_rtl and "verilator" not in simulators else "verilator"
            for build, each_seed, simulator in product(builds, range(seed, seed + seeds), simulators):
                tests, globs = _tests_of(each_seed, chosen, test, tests_per_seed)
                job = Job(
                    argument=selection.argument(build.name), bench=build, design=design, user_rtl=user_rtl,
                    full_size=full_size, sim=simulator, seed=each_seed, tests=tests, globs=globs,
                    endurance=(globs, each_seed, simulator) == (ALL_TESTS, seed, enduring),
                    transactions=transactions, timeout_s=timeout, waves=waves is not None,
                )  # fmt: skip
                jobs.append(job)
        twice = [n for n, job in enumerate(jobs) if repeat_every and job.seed % repeat_every == 0]
        repeats = [replace(jobs[n], is_repeat=True, waves=False) for n in twice]
        name_preset = len(presets) > 1
        finished = _run_all(jobs + repeats, waves, logs, name_preset, scheduler, resume, progress)
    if test == ALL_TESTS and not any(job.endurance for job in jobs):
        progress("the endurance tests were left out; --test 'endurance*' runs them")
    runs = finished[: len(jobs)]
    for n, again in zip(twice, finished[len(jobs) :], strict=True):
        runs[n] = checked_against_repeat(runs[n], again)
    runs = checked_across_simulators(runs)

    if junit is not None:
        write_junit(junit, [_case(run, name_preset) for run in runs])
    passed, compared = sum(run.passed for run in runs), sum(run.compared for run in runs)
    return VerifyResult(
        passed, len(runs) - passed, compared, len(twice), causes_of(runs), runs, left_out,
        not_tested=_distinct(line for run in runs for line in run.not_tested),
        notes=_distinct([*notes, *(note for run in runs for note in run.notes)]),
    )  # fmt: skip


def _distinct(names: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))


def _benches_by_design(
    selection: Selection, presets: list[str], overrides: Overrides
) -> Iterator[tuple[Design, list[type[Bench]]]]:
    """A preset skips a block that only another has. One that none has stays, to be refused by name."""
    first = selection.design(presets[0], overrides)
    designs = [first, *(selection.design(preset, first.overrides) for preset in presets[1:])]
    anywhere = {block for design in designs for block in design.blocks}
    for design in designs:
        skipped = anywhere.difference(design.blocks)
        if benches := [bench for bench in selection.benches_of(design) if bench.name not in skipped]:
            yield design, benches


def _tests_of(seed: int, tests: list[TestSpec], globs: str, how_many: int | None) -> tuple[list[TestSpec], str]:
    """The tests, and the globs that select them. A seed gets the same ones in any range of seeds."""
    if how_many is None or how_many >= len(tests):
        return tests, globs
    turn = [spec for n, spec in enumerate(tests) if (n - seed * how_many) % len(tests) < how_many]
    return turn, ",".join(spec.name for spec in turn)


def _run_all(
    jobs: list[Job],
    waves: PathLike | None,
    logs: PathLike | None,
    name_preset: bool,
    scheduler: str | None,
    resume: bool,
    progress: Progress,
) -> list[Run]:
    arrivals = count(1)

    def arrived(report: RunReport) -> None:
        run = report.run
        stem = "-".join([run.block, *_words(run, name_preset), str(run.seed), *["again"] * report.is_repeat])
        report.run, report.gzipped = with_files_kept(report, stem, logs, waves), {}
        name = f"{run.block} {_label(run, name_preset)}"
        if report.is_repeat:
            name += " again"
        verdict = "passed" if run.passed else "FAILED"
        progress(f"[{next(arrivals)}/{len(jobs)}] {name}: {verdict}, {run.compared} results compared")

    is_known = [job.bench.is_built_in() and (not job.user_rtl or job.user_rtl.is_self_contained) for job in jobs]
    built_in = {job.bench.name for job in compress(jobs, is_known)}

    def keep(report: RunReport) -> bool:
        return report.run.block in built_in and report.conclusive and "waves" not in report.gzipped

    # Seed by seed, so that a broken block shows early and the workers don't all wait for one build.
    order = sorted(range(len(jobs)), key=lambda n: jobs[n].seed)
    ordered = [jobs[n] for n in order]
    reports = run_resumable(simulate, ordered, arrived, resume=resume, scheduler=scheduler, keep=keep)
    by_position = dict(zip(order, reports, strict=True))
    return [by_position[n].run for n in range(len(jobs))]


def _words(run: Run, name_preset: bool) -> list[str]:
    words = [*run.variant.split(), run.sim]
    return [run.preset, *words] if name_preset else words


def _label(run: Run, name_preset: bool) -> str:
    return " ".join([*_words(run, name_preset), f"seed {run.seed}"])


def _case(run: Run, name_preset: bool) -> Case:
    failure = f"{run.failure}\n{run.rerun}" if run.failure else None
    label = _label(run, name_preset) + ", narrowed" * bool(run.not_tested)
    output = [*(f"Not tested: {line}." for line in run.not_tested), f"Log: {run.log}"]
    return Case(run.block, label, run.seconds, failure, run.broke_off, "\n".join(output))
