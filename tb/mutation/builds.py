"""The builds that a block's mutants are spread over, and the modules that get none."""

from contextlib import suppress
from dataclasses import replace

from ...common.errors import InputError
from ...common.identity import defined_in
from ...common.presets import Design, overrides_for
from ...rtl.toolkit.export import module_suffix
from ...rtl.toolkit.part import Part
from ..catalog import BENCHES
from ..env.bench import Bench


def modules_of_other_blocks(bench: Bench) -> list[str]:
    """What belongs to another block is mutated under that block's bench, which alone can reach all of it."""
    others = [other for other in BENCHES.values() if not isinstance(bench, other) and other.name != bench.name]
    names = [name for other in others for name in (other.name, *other.mutation.shared_modules)]
    if bench.is_built_in():
        return names
    # A module is named after its class, and a user's class may have the name of one of ours.
    users = {module_suffix(kind.__name__) for kind in _subclasses(Part) if not defined_in(kind, "rtl")}
    return [name for name in names if f"_{name}" not in users]


def _subclasses(kind: type) -> list[type]:
    return [each for child in kind.__subclasses__() for each in (child, *_subclasses(child))]


def builds_of(design: Design, block: type[Bench]) -> list[Bench]:
    """What the user has set holds in each, and a build that the preset or those settings rule out is dropped."""
    everyday, benches = block.of(design), {}
    for settings in block.mutation.builds:
        overrides = overrides_for(block.name, settings) | dict(design.overrides)
        with suppress(InputError):
            bench = block.of(replace(design, overrides=overrides))
            benches.setdefault(bench.parameters, bench)
    return list(benches.values()) or [everyday]
