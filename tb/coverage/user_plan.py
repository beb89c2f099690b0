"""The test plan of a user's design: the block's own, cut down to one build and to what that supports."""

import re
from collections.abc import Iterable

from ...rtl.toolkit.ports import StreamPort
from ..env.coverage import cover_points
from ..sim.verilog import Verilog
from ..user_rtl.design import UserRtl
from .join import still_holds
from .plan import Build, Feature, Plan, matching
from .points import Point

BUILD = "yours"


def user_bins(user_rtl: UserRtl, streams: Iterable[StreamPort]) -> list[str]:
    points = cover_points(user_rtl.bench, (port.name for port in streams))
    bins = [f"{point}.{name}" for point, names in points.items() for name in names]
    never = matching(bins, ["handshake_*.back_to_back"]) if user_rtl.pipeline.interval > 1 else []
    return [name for name in bins if name not in never]


def user_plan(plan: Plan, bins: list[str], toggles: list[Point]) -> Plan:
    """Our proofs, our pytest checks and the exclusions of our lines say nothing of another design."""
    features = {}
    for name, feature in plan.features.items():
        if feature.builds == ["*"] and (globs := [glob for glob in feature.bins if matching(bins, [glob])]):
            features[name] = Feature(says=feature.says, tests=feature.tests, bins=globs)
    owned = matching(bins, [glob for feature in features.values() for glob in feature.bins])
    if others := [name for name in bins if name not in owned]:
        says = "The formats, modes and results of this build."
        features["this_build"] = Feature(says=says, tests=["directed", "random_*"], bins=others)
    general = [each for each in plan.exclusions if each.ports and each.builds == ["*"]]
    exclusions = [each for each in general if still_holds(each, toggles)]
    return Plan(version=plan.version, builds={BUILD: Build()}, features=features, exclusions=exclusions)


def uncounted(design: Verilog) -> list[str]:
    """A note for each file whose logic the figure for lines says nothing of."""
    has_functions = re.compile(r"\bendfunction\b.*\bendpackage\b", re.S)
    files = [design.origins[name] for name in design.origins if has_functions.search(design.files[name])]
    return [f"Verilator counts no branch inside a package, so the lines leave out those of {file}." for file in files]
