"""The page's sections, in order. A new one is a module with a `build`, and a line here."""

from collections.abc import Callable

from ..content import Section
from ..study import Study
from . import accuracy, breakdown, frontier, mechanisms, parity, serving, signoff, summary, timings, verification

SECTIONS: dict[str, Callable[[Study], Section | None]] = {
    "Summary": summary.build,
    "Frontier": frontier.build,
    "Breakdown": breakdown.build,
    "Mechanisms": mechanisms.build,
    "Serving": serving.build,
    "Accuracy": accuracy.build,
    "Measurements": parity.build,
    "Verification": verification.build,
    "Coverage": signoff.coverage,
    "Mutation": signoff.mutation,
    "Synthesis": signoff.synthesis,
    "Soak": signoff.soak,
    "Blocks": timings.build,
}
