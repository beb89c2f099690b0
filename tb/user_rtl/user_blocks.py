"""Finding the bench in a module, and checking that a user's bench describes a whole block."""

import inspect
import pickle
import re
from dataclasses import is_dataclass
from pathlib import Path
from types import ModuleType

from ...common.errors import InputError, require_choice
from ...common.files import protect_input
from ...common.parameters.generations import PRESET_NAMES
from ...common.presets import Design, Setting, overrides_for, settings_of
from ...rtl.toolkit.part import Part
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.sizes import MutationSizes, SynthesisSizes

_NAME = re.compile("[a-z][a-z0-9_]*")
_ATTRIBUTE_TYPES = {"small": dict, "mutation": MutationSizes, "synthesis": SynthesisSizes, "transactions": int}


def bench_in(module: ModuleType) -> type[Bench]:
    """The one bench with a name that the module defines. Those that it imports don't count."""
    classes = [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__]
    benches = list(dict.fromkeys(each for each in classes if issubclass(each, Bench) and hasattr(each, "name")))
    if len(benches) != 1:
        raise InputError(f"it must define one subclass of Bench with a `name`, and it defines {len(benches)}")
    return benches[0]


def require_whole_block(bench: object) -> type[Bench]:
    """Refuse here what would otherwise fail deep in a command, or inside a simulator."""
    if not (isinstance(bench, type) and issubclass(bench, Bench)):
        raise InputError(f"{bench!r:.60} is no subclass of Bench")
    missing = [name for name in ("name", "presets", "rtl", "plan") if not hasattr(bench, name)]
    if missing or inspect.isabstract(bench):
        raise InputError(f"{bench.__name__} has no {', '.join([*missing, *sorted(bench.__abstractmethods__)])}")
    if not (isinstance(bench.name, str) and _NAME.fullmatch(bench.name)):
        raise InputError(f"a block's name is lower-case letters, digits and underscores, not {bench.name!r}")
    for name, kind in _ATTRIBUTE_TYPES.items():
        if not isinstance(value := getattr(bench, name), kind):
            raise InputError(f"the {name} of {bench.name} must be a {kind.__name__}, not {value!r:.60}")
    if not isinstance(bench.plan, str | Path):
        raise InputError(f"the plan of {bench.name} must be a path, not {bench.plan!r:.60}")
    if any(type(size) is not int for size in bench.small.values()):
        raise InputError(f"`small` of {bench.name} holds sizes, which are whole numbers, not {bench.small!r:.60}")
    if not Path(bench.plan).is_file():
        raise InputError(f"the test plan of {bench.name} is missing: there is no {bench.plan}")
    protect_input(bench.plan)
    _check_presets(bench)

    preset, presets = next(iter(bench.presets)), {bench.name: bench.presets}
    for settings in (bench.small, *bench.mutation.builds):
        Design.of(preset, overrides_for(bench.name, settings), presets)
    instance = bench.of(Design.of(preset, (), presets))
    _check_streams(bench.name, instance.block())
    try:
        pickle.dumps(instance)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"{bench.__name__} goes to the simulator as a pickle, and cannot be one: {error}") from error
    return bench


def _check_presets(bench: type[Bench]) -> None:
    if not (isinstance(bench.presets, dict) and bench.presets):
        raise InputError(f"the presets of {bench.name} must be a dictionary, such as `by_preset` returns")
    for preset, parameters in bench.presets.items():
        require_choice(f"a preset of {bench.name}", preset, PRESET_NAMES)
        if not is_dataclass(parameters) or type(parameters).__hash__ is None:
            raise InputError(f"the parameters of {bench.name} must be a frozen dataclass")
        for key, value in settings_of(parameters).items():
            if not isinstance(value, Setting):
                raise InputError(f"{bench.name}.{key} must be a bool, an int or a str, not {value!r:.60}")


def _check_streams(name: str, block: object) -> None:
    if not isinstance(block, Part):
        raise InputError(f"the rtl of {name} must make a Part, not {type(block).__name__}")
    try:
        ports = stream_ports(block).values()
    except (AttributeError, TypeError) as error:
        raise InputError(f"each port of {name} must be a `sink` or a `source` of a `struct`") from error
    if {port.is_input for port in ports} != {False, True}:
        raise InputError(f"{name} needs both an input stream and an output stream")
    for port in ports:
        names = [field.name for field in port.fields]
        sidebands = [each for each in names if each in ("id", "last")]
        if names == sidebands or names[len(names) - len(sidebands) :] != sidebands:
            raise InputError(f"stream {port.name} of {name} needs fields of data, with any `id` and `last` after them")
