"""`verify`: each block's pyuvm tests, by configuration, simulator and seed."""

import gzip
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from ...common.errors import InputError, require_choice, require_counts, require_range
from ...common.files import PathLike, replacing
from ...common.jobs import Progress, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ..catalog import bench_for, chosen_blocks
from ..env.ledger import TestSpec, matching_tests
from ..sim.builds import SIMULATORS
from ..sim.resume import run_resumable
from .design_source import RtlFiles, UserRtl
from .junit import Case, write_junit
from .run import Job, Reply, Run, simulate
from .triage import Cause, causes_of, checked_across_simulators, checked_against_repeat

_MOST_SEEDS = 100_000


@dataclass(frozen=True)
class VerifyResult:
    passed: int
    failed: int
    compared: int
    repeated: int
    """Runs that were made twice and compared. A repeat counts nowhere else."""
    causes: list[Cause]
    runs: list[Run]


def verify(
    blocks: str | Iterable[str] = (),
    *,
    sim: str | Iterable[str] = SIMULATORS,
    seed: int = 1,
    seeds: int = 1,
    test: str = "*",
    tests_per_seed: int | None = None,
    repeat_every: int | None = None,
    transactions: int | None = None,
    variants: bool = False,
    full_size: bool = False,
    waves: PathLike | None = None,
    junit: PathLike | None = None,
    rtl: RtlFiles = (),
    top: str | None = None,
    port_map: PathLike | None = None,
    ulps: int | None = None,
    max_latency: int | None = None,
    preset: str | Iterable[str] = DEFAULT_PRESET,
    overrides: Overrides = (),
    scheduler: str | None = None,
    resume: bool = False,
    progress: Progress = silent,
) -> VerifyResult:
    """Run the tests whose names match a glob in `test`, for `seeds` seeds from `seed` on.

    `variants` runs every build of a block and not just the chosen one. `waves` is a folder for VCD files.
    With `tests_per_seed`, the seeds take the tests in turn. A seed that `repeat_every` divides is run twice.
    """
    first, *others = _distinct(preset) or [DEFAULT_PRESET]
    designs = [Design.of(first, overrides)]
    designs += [Design.of(other, designs[0].overrides) for other in others]
    simulators = _distinct(sim) or list(SIMULATORS)
    for simulator in simulators:
        require_choice("--sim", simulator, SIMULATORS)
    require_range("--seed", seed, 0)
    require_range("--transactions", 1 if transactions is None else transactions, 1)
    require_counts(
        _MOST_SEEDS, **{"--seeds": seeds, "--tests-per-seed": tests_per_seed, "--repeat-every": repeat_every}
    )

    jobs = []
    for design, names in _blocks_by_design(designs, _distinct(blocks)):
        user_rtl = UserRtl.of(
            rtl, top, design, names, simulators, port_map=port_map, ulps=ulps, max_latency=max_latency
        )
        if user_rtl and variants:
            raise InputError("--rtl is one build, so it cannot go with --variants; choose the build with --set")
        full_size = full_size or user_rtl is not None
        benches = {name: bench_for(design, name, full_size=full_size) for name in names}
        jobs += [
            Job(
                name, variant, design, user_rtl, full_size, simulator, each_seed,
                *_tests_of(each_seed, test, tests_per_seed), transactions, waves is not None,
            )
            for name, bench in benches.items()
            for variant in (bench.variants() if variants else [bench])
            for each_seed in range(seed, seed + seeds)
            for simulator in simulators
        ]  # fmt: skip
    twice = [n for n, job in enumerate(jobs) if repeat_every and job.seed % repeat_every == 0]
    repeats = [replace(jobs[n], is_repeat=True, waves=False) for n in twice]
    finished = _run_all(jobs + repeats, waves, bool(others), scheduler, resume, progress)
    runs = finished[: len(jobs)]
    for n, again in zip(twice, finished[len(jobs) :], strict=True):
        runs[n] = checked_against_repeat(runs[n], again)
    runs = checked_across_simulators(runs)

    if junit is not None:
        write_junit(junit, [_case(run, bool(others)) for run in runs])
    passed, compared = sum(run.passed for run in runs), sum(run.compared for run in runs)
    return VerifyResult(passed, len(runs) - passed, compared, len(twice), causes_of(runs), runs)


def _distinct(names: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))


def _blocks_by_design(designs: list[Design], blocks: list[str]) -> list[tuple[Design, list[str]]]:
    """A preset skips a block that only another has. One that none has stays, to be refused by name."""
    known = {block for design in designs for block in design.blocks}
    chosen = [
        (design, [name for name in chosen_blocks(design, blocks) if name in design.blocks or name not in known])
        for design in designs
    ]
    return [(design, names) for design, names in chosen if names]


def _tests_of(seed: int, globs: str, how_many: int | None) -> tuple[list[TestSpec], str]:
    """They depend on the seed alone, so a run is the same in any range of seeds."""
    tests = matching_tests(globs)
    if how_many is None or how_many >= len(tests):
        return tests, globs
    turn = [spec for n, spec in enumerate(tests) if (n - seed * how_many) % len(tests) < how_many]
    return turn, ",".join(spec.name for spec in turn)


def _run_all(
    jobs: list[Job], waves: PathLike | None, name_preset: bool, scheduler: str | None, resume: bool, progress: Progress
) -> list[Run]:
    arrivals = count(1)

    def arrived(reply: Reply) -> None:
        run = reply.run
        if waves is not None and reply.gzipped_waves is not None:
            path = Path(waves).absolute() / f"{'-'.join([run.block, *_words(run, name_preset), str(run.seed)])}.vcd"
            with replacing(path) as file:
                file.write(gzip.decompress(reply.gzipped_waves))
            reply.run, reply.gzipped_waves = replace(run, waves=path), None
        name = f"{run.block} {_label(run, name_preset)}{' again' * reply.is_repeat}"
        verdict = "passed" if run.passed else "FAILED"
        progress(f"[{next(arrivals)}/{len(jobs)}] {name}: {verdict}, {run.compared} results compared")

    # Seed by seed, so that a broken block shows early and the workers don't all wait for one build.
    order = sorted(range(len(jobs)), key=lambda n: jobs[n].seed)
    replies = run_resumable(
        simulate, [jobs[n] for n in order], arrived, resume=resume, scheduler=scheduler,
        keep=lambda reply: reply.conclusive and reply.gzipped_waves is None,
    )  # fmt: skip
    by_position = dict(zip(order, replies, strict=True))
    return [by_position[n].run for n in range(len(jobs))]


def _words(run: Run, name_preset: bool) -> list[str]:
    return [*[run.preset] * name_preset, *run.variant.split(), run.sim]


def _label(run: Run, name_preset: bool) -> str:
    return " ".join([*_words(run, name_preset), f"seed {run.seed}"])


def _case(run: Run, name_preset: bool) -> Case:
    return Case(run.block, _label(run, name_preset), run.seconds, run.failure and f"{run.failure}\n{run.rerun}")
