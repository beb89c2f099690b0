"""The cycles, area and energy of some designs. A block or a build that several of them share is measured once."""

from collections.abc import Sequence
from typing import NamedTuple

from ...common.asic_figures import AsicFigures
from ...common.blocks_file import BlocksFile, BlockTiming
from ...common.errors import InputError
from ...common.jobs import Progress
from ...common.presets import Design, Setting, overrides_for, settings_of
from ...tb.regression.characterize import characterize
from ...tb.sim.resume import run_resumable
from ...tb.synth.asic.priced import Build, measure_build, priced_builds

_TIMED_BLOCKS = (
    "tensor_core",
    "exp_unit",
    "softmax",
    "sparse_compressor",
    "tma",
    "counted_write",
    "tile_scheduler",
    "sm",
)


class _Timing(NamedTuple):
    """A block whose cycles are to be counted."""

    preset: str
    block: str
    overrides: tuple[tuple[str, Setting], ...]


class _Job(NamedTuple):
    label: str
    subject: _Timing | Build


def measure_designs(
    designs: Sequence[Design], given: BlocksFile | None, scheduler: str | None, progress: Progress
) -> list[BlocksFile]:
    """Each design's file holds what differs from the preset: the `given` entries, and those that are measured here."""
    preset = Design.of(designs[0].preset)
    start = Design.of(preset.preset, given.overrides if given else ())
    timings = [_changed_blocks(design, start, preset) for design in designs]
    builds = [_changed_builds(design, start if given and given.asic else preset) for design in designs]
    for block in {block for each in timings for block in each} & (given.blocks.keys() if given else set()):
        if given and given.blocks[block].user_rtl:
            raise InputError(f"the blocks file's {block} is your own RTL, whose parameters explore cannot change")

    labels = {each: f"cycles of {name}" for changed in timings for name, each in changed.items()}
    # The netlists take longest, so they start first.
    labels = {each: f"area and energy of {name}" for changed in builds for name, each in changed.items()} | labels
    jobs, done = [_Job(label, subject) for subject, label in labels.items()], []

    def arrived(result: tuple[str, object]) -> None:
        done.append(result)
        progress(f"measured {len(done)} of {len(jobs)}: {result[0]}")

    progress(f"{len(designs)} designs need {len(jobs)} measurements")
    # A kept result knows a table of coefficients only by its path.
    resume = not any("exp_unit.table" in design.overrides for design in designs)
    results = run_resumable(_measure, jobs, arrived, resume=resume, scheduler=scheduler) if jobs else []
    measured = {job.subject: result for job, (_, result) in zip(jobs, results, strict=True)}
    return [
        BlocksFile.model_validate(
            {
                "preset": design.preset,
                "overrides": design.overrides,
                "blocks": (given.blocks if given else {}) | {name: measured[each] for name, each in timed.items()},
                "asic": (given.asic if given else {}) | {name: measured[each] for name, each in built.items()},
            }
        )
        for design, timed, built in zip(designs, timings, builds, strict=True)
    ]


def _changed_blocks(design: Design, start: Design, preset: Design) -> dict[str, _Timing]:
    """The rack model carries a change of an inner block to the SM's figures, so only its own parameters retime it."""
    changed = {}
    for block in (block for block in _TIMED_BLOCKS if block in design.blocks):
        own, before, usual = (_settings(each, block) for each in (design, start, preset))
        if any(own[name] != before[name] for name in own if block != "sm" or name.startswith("sm.")):
            overrides = tuple((name, value) for name, value in own.items() if value != usual[name])
            changed[block] = _Timing(design.preset, block, overrides)
    return changed


def _settings(design: Design, block: str) -> dict[str, Setting]:
    return overrides_for(block, settings_of(design.parameters(block)))


def _changed_builds(design: Design, start: Design) -> dict[str, Build]:
    before = priced_builds(start)
    return {name: build for name, build in priced_builds(design).items() if build != before.get(name)}


def _measure(job: _Job) -> tuple[str, BlockTiming | AsicFigures]:
    subject = job.subject
    if not isinstance(subject, _Timing):
        return job.label, measure_build(subject)
    measured = characterize([subject.block], preset=subject.preset, overrides=dict(subject.overrides))
    return job.label, measured.blocks[subject.block]
