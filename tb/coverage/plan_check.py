"""Holds a plan to its bench, without simulating."""

from collections.abc import Iterator

from ...rtl.toolkit.ports import stream_ports
from ..catalog import PROOFS
from ..env.bench import Bench
from ..env.coverage import cover_points
from ..env.ledger import SHORT_TESTS
from .plan import Plan, matching

TEST_NAMES = [spec.name for spec in SHORT_TESTS]


def bins_by_build(block: type[Bench], plan: Plan) -> dict[str, list[str]]:
    benches = {name: build.bench(block) for name, build in plan.builds.items()}
    points = {name: cover_points(bench, stream_ports(bench.block())) for name, bench in benches.items()}
    return {name: [f"{point}.{label}" for point in own for label in own[point]] for name, own in points.items()}


def proof_names(block: type[Bench]) -> list[str]:
    """The proofs that the block's plan may name."""
    return [f"{group}.{proof.name}" for group, each in (PROOFS | {block.name: block.proofs}).items() for proof in each]


def planned_bins(plan: Plan, bins: dict[str, list[str]]) -> dict[str, list[str]]:
    """The bins of each feature."""
    return {
        name: matching(dict.fromkeys(b for build in matching(bins, feature.builds) for b in bins[build]), feature.bins)
        for name, feature in plan.features.items()
    }


def plan_faults(plan: Plan, bins: dict[str, list[str]], proofs: list[str]) -> Iterator[str]:
    """Names that match nothing, and bins that no feature owns. pytest's ids are left to the project's own tests."""
    planned = planned_bins(plan, bins)
    for name, feature in plan.features.items():
        for kind, globs, known in (
            ("test", feature.tests, TEST_NAMES),
            ("build", feature.builds, list(bins)),
            ("bin", feature.bins, planned[name]),
            ("proof", feature.proofs, proofs),
        ):
            yield from (f"feature {name}: no {kind} matches {glob}" for glob in globs if not matching(known, [glob]))
    for glob in (glob for exclusion in plan.exclusions for glob in exclusion.builds):
        if not matching(bins, [glob]):
            yield f"an exclusion: no build matches {glob}"
    orphans = {label for own in bins.values() for label in own}.difference(*planned.values())
    yield from (f"no feature has the bin {label}" for label in sorted(orphans))
