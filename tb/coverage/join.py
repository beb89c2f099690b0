"""Joining a block's runs to its test plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .plan import Exclusion, Feature, Plan, matching
from .plan_check import TEST_NAMES, plan_faults, planned_bins
from .points import LineCounts, Point, Toggles
from .results import BlockCoverage, ExclusionResult, FeatureResult, Figure, Hole, TestStatus


@dataclass(frozen=True)
class Measured:
    """One build at one seed."""

    block: str
    build: str
    seed: int
    failure: str | None
    bins: dict[str, dict[str, int]]
    """The hits of each `point.bin`, for each test that passed."""
    toggles: Toggles
    line_counts: LineCounts


def join(
    plan: Plan,
    bins: dict[str, list[str]],
    proofs: list[str],
    runs: list[Measured],
    lines: list[Point],
    toggles: list[Point],
) -> BlockCoverage:
    errors = [*plan_faults(plan, bins, proofs), *(f"{r.build}, seed {r.seed}: {r.failure}" for r in runs if r.failure)]
    planned = planned_bins(plan, bins)
    features = [
        _feature(name, feature, matching(plan.builds, feature.builds), planned[name], runs)
        for name, feature in plan.features.items()
    ]
    unhit = {feature.name: [label for label, hits in feature.bins.items() if not hits] for feature in features}
    uncovered = [Hole("bins", None, name, labels) for name, labels in unhit.items() if labels]
    total = len(set().union(*planned.values()))
    figures = {"bins": Figure.of("bins", total - len(set().union(*unhit.values())), total)}

    exclusions = []
    kinds: dict[Literal["lines", "toggles"], list[Point]] = {"lines": lines, "toggles": toggles}
    for kind, points in kinds.items():
        excluded: set[Point] = set()
        for exclusion in plan.exclusions:
            if names := exclusion.lines if kind == "lines" else exclusion.ports:
                chosen, builds = _chosen(exclusion, points), matching(plan.builds, exclusion.builds)
                errors += _staleness(exclusion, builds, chosen)
                exclusions.append(ExclusionResult(kind, names, exclusion.bits, builds, exclusion.reason, len(chosen)))
                excluded.update(chosen)
        counted = [point for point in points if point not in excluded]
        figures[kind] = Figure.of(kind, sum(point.hit for point in counted), len(counted), len(excluded))
        holes = defaultdict(list)
        for point in counted:
            if not point.hit:
                holes[point.build, point.group].append(point.where)
        uncovered += [Hole(kind, build, group, where) for (build, group), where in holes.items()]

    passed = not errors and all(figure.met for figure in figures.values())
    return BlockCoverage(
        passed, list(plan.builds), len(runs), **figures,
        features=features, uncovered=uncovered, exclusions=exclusions, errors=errors,
    )  # fmt: skip


def _feature(name: str, feature: Feature, builds: list[str], planned: list[str], runs: list[Measured]) -> FeatureResult:
    runs = [run for run in runs if run.build in builds]
    hits: Counter[str] = Counter()
    tests = []
    for test in matching(TEST_NAMES, feature.tests):
        good = [run for run in runs if test in run.bins]
        tests.append(TestStatus(test, "bench", "passed" if len(good) == len(runs) else "failed", len(good), len(runs)))
        for run in good:
            hits.update(run.bins[test])
    passed = all(test.status == "passed" for test in tests) and all(hits[label] for label in planned)
    tests += [TestStatus(proof, "proof", "not_run") for proof in feature.proofs]
    tests += [TestStatus(check, "pytest", "not_run") for check in feature.checks]
    return FeatureResult(name, feature.says, passed, builds, tests, {label: hits[label] for label in planned})


def _chosen(exclusion: Exclusion, points: list[Point]) -> list[Point]:
    builds = set(matching({point.build for point in points}, exclusion.builds))
    groups = {g for g in {point.group for point in points} if any(exclusion.picks(name, g) for name in exclusion.names)}
    chosen = [point for point in points if point.build in builds and point.group in groups]
    return [point for point in chosen if not exclusion.bits or point.bit in exclusion.bits]


def still_holds(exclusion: Exclusion, points: list[Point]) -> bool:
    return not any(_staleness(exclusion, [], _chosen(exclusion, points)))


def _staleness(exclusion: Exclusion, builds: list[str], chosen: list[Point]) -> Iterator[str]:
    """Each name and each bit must still stand for some point, and no excluded point may have been hit."""
    groups, bits = {point.group for point in chosen}, {point.bit for point in chosen}
    gone = [name for name in exclusion.names if not any(exclusion.picks(name, group) for group in groups)]
    gone += [f"bit {bit}" for bit in exclusion.bits if bit not in bits]
    if gone:
        yield f"stale exclusion ({exclusion.reason}): {', '.join(gone)} matches nothing in {', '.join(builds)}"
    if hit := next((point for point in chosen if point.hit), None):
        yield f"stale exclusion ({exclusion.reason}): {hit.where} was hit in {hit.build}"
