"""Whether the size that `characterize` was given stands for the preset's array, or is another array."""

from typing import NamedTuple

from ...common.blocks_file import Sizing
from ...common.presets import Design, overrides_for
from ..env.bench import Bench


class SizedDesign(NamedTuple):
    design: Design
    """The design that the figures are for."""
    sizing: Sizing | None


def sized(bench: type[Bench], design: Design, *, is_users: bool, full_size: bool) -> SizedDesign:
    """Our RTL is scaled anyway, so a size that is set is meant. A user must set the size just to fit the ports."""
    if bench.is_cell:
        return SizedDesign(design, "one_cell" if is_users else None)
    names = overrides_for(bench.name, dict.fromkeys(bench.array_size, 0))
    others = {name: value for name, value in design.overrides.items() if name not in names}
    whole = Design(design.preset, others, design.more_blocks)
    given, presets = design.parameters(bench.name), whole.parameters(bench.name)
    if given == presets:
        return SizedDesign(design, None)
    if is_users and not full_size and all(getattr(given, key) <= getattr(presets, key) for key in bench.array_size):
        return SizedDesign(whole, "scaled_to_preset")
    return SizedDesign(design, "another_size")
