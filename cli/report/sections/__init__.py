"""The page's sections, in order. A new one is a module with a `build`, and a line here."""

from collections.abc import Callable

from ..content import Section
from ..study import Study
from . import (
    accuracy,
    breakdown,
    frontier,
    mechanisms,
    parity,
    serving,
    signoff,
    sm_check,
    sm_timeline,
    summary,
    timings,
    verification,
)

SECTIONS: dict[str, Callable[[Study], Section | None]] = {
    "Summary": summary.build,
    "Frontier": frontier.build,
    "Breakdown": breakdown.build,
    "Mechanisms": mechanisms.build,
    "Serving": serving.build,
    "Timeline": sm_timeline.build,
    "Cycles": sm_check.build,
    "Accuracy": accuracy.build,
    "Measurements": parity.build,
    "Verification": verification.build,
    "Coverage": signoff.coverage,
    "Mutation": signoff.mutation,
    "Synthesis": signoff.synthesis,
    "Soak": signoff.soak,
    "Blocks": timings.build,
}

OF_THE_SCENARIO = ("Summary", "Frontier", "Breakdown", "Mechanisms", "Serving")
"""These follow every option of the scenario, or say themselves which one they cannot follow."""
OPTIONS_READ = {
    "Timeline": ("sparse_attention",),
    "Accuracy": ("calibration",),
    "Measurements": ("calibration",),
    "Blocks": ("blocks", "assume", "without"),
}
"""What the other sections read of the scenario. Each of them names the given options that it does not read."""
