"""Stored sign-off results. A section is left out until its target has been run."""

from collections import Counter

from ....tb.coverage.results import FeatureResult, Figure
from ..content import Section, Table, without_folders
from ..study import Study
from .verification import fault_notes

_STORED = "From a stored result, which may be older than today's RTL."
_SHOWN_FAULTS = 10


def coverage(study: Study) -> Section | None:
    if study.signoff.coverage is None:
        return None
    blocks = study.signoff.coverage.blocks
    figures = [
        (name, _verdict(each.passed), *map(_share, (each.bins, each.lines, each.toggles)))
        for name, each in blocks.items()
    ]
    features = [(name, *_feature(feature)) for name, each in blocks.items() for feature in each.features]
    excluded = [(name, e.kind, e.reason, f"{e.points:,}") for name, each in blocks.items() for e in each.exclusions]
    met = sum(each.passed for each in blocks.values())
    return Section(
        f"{met} of {len(blocks)} blocks meet their coverage goals",
        f"The goals are every planned bin, and 95% of lines and port toggles. {_STORED}",
        tables=[
            Table("Coverage", ("block", "result", "planned bins", "lines", "port toggles"), figures, (2, 3, 4)),
            Table("Test plans", ("block", "feature", "result", "tests", "bins hit"), features, (4,), folded=True),
            Table("Exclusions", ("block", "of", "reason", "points"), excluded, (3,), folded=True),
        ],
        notes=[without_folders(f"{name}: {e}") for name, each in blocks.items() for e in each.errors][:_SHOWN_FAULTS],
        tone="plain" if met == len(blocks) else "failed",
    )


def mutation(study: Study) -> Section | None:
    if study.signoff.mutation is None:
        return None
    blocks = study.signoff.mutation.blocks
    rows = [(name, _verdict(b.passed), *map(str, (b.killed, b.survived, b.equivalent))) for name, b in blocks.items()]
    survivors = [(name, m.module, m.net, m.mutation) for name, each in blocks.items() for m in each.survivors]
    tables = [Table("Mutants", ("block", "result", "killed", "survived", "proved equivalent"), rows, (2, 3, 4))]
    if survivors:
        tables.append(Table("Survivors", ("block", "module", "net", "mutation"), survivors, (), folded=True))
    killed, survived = sum(each.killed for each in blocks.values()), sum(each.survived for each in blocks.values())
    return Section(
        f"The benches kill {killed:,} of {killed + survived:,} mutants",
        f"Random faults in each block's netlist, without those that were proved to change nothing. {_STORED}",
        tables=tables,
        tone="plain" if all(each.passed for each in blocks.values()) else "failed",
    )


def synthesis(study: Study) -> Section | None:
    if (result := study.signoff.synthesis) is None:
        return None
    rows = [
        (
            name,
            each.size,
            *(f"{count:,}" for count in (each.luts, each.flip_flops, each.gates, each.logic_depth)),
            "" if each.placement is None else str(each.placement.clock_mhz or "doesn't fit"),
        )
        for name, each in result.builds.items()
    ]
    header = ("build", "size", "LUTs", "flip-flops", "gates", "depth", "ECP5, MHz")
    return Section(
        f"The deepest stage has {max(each.logic_depth for each in result.builds.values())} levels of gates",
        f"By Yosys, and placed by nextpnr where a clock rate is given. {_STORED}",
        tables=[Table("Area and depth", header, rows, range(2, 7))],
        notes=[f"Missed: {miss}" for miss in result.missed],
        tone="failed" if result.missed else "plain",
    )


def soak(study: Study) -> Section | None:
    if study.signoff.soak is None:
        return None
    runs = study.signoff.soak.runs
    counts, failed = Counter(run.block for run in runs), Counter(run.block for run in runs if run.fault)
    faults = fault_notes(runs)
    return Section(
        f"{len(runs) - len(faults):,} of {len(runs):,} seeded runs passed",
        _STORED,
        tables=[
            Table("Runs", ("block", "runs", "failed"), [(b, str(n), str(failed[b])) for b, n in counts.items()], (1, 2))
        ],
        notes=faults[:_SHOWN_FAULTS],
        tone="failed" if faults else "plain",
    )


def _verdict(passed: bool) -> str:
    return "pass" if passed else "FAIL"


def _share(figure: Figure) -> str:
    """The share is rounded down, so that 100% means all."""
    return f"{1000 * figure.hit // figure.total / 10:g}% of {figure.total:,}" if figure.total else "none"


def _feature(feature: FeatureResult) -> tuple[str, ...]:
    tests = ", ".join(
        f"{test.name} (not run here)" if test.status == "not_run" else test.name for test in feature.tests
    )
    return (
        feature.says,
        _verdict(feature.passed),
        tests,
        f"{sum(map(bool, feature.bins.values()))} of {len(feature.bins)}",
    )
